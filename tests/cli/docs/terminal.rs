//! Types a page's commands into one shell, as a reader would. CONTRIBUTING.md says how a page marks them.

use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use regex::Regex;

use super::page::{Page, ROOT};
use crate::support::{BINARY, Sandbox};

const PATIENCE: Duration = Duration::from_secs(90);
/// The pages' ports, in place of which free ones are used.
const PORTS: [&str; 3] = ["8080", "8081", "8082"];
/// These change nothing, so they can be repeated until a job in the background has caught up.
const LOOKS: [&str; 3] = ["shardmill query ", "shardmill status", "curl -s "];

pub fn follow(page: &str) {
    let listeners = PORTS.map(|_| TcpListener::bind("127.0.0.1:0").unwrap());
    let ports = listeners.map(|listener| format!(":{}", listener.local_addr().unwrap().port()));
    let mut terminal = Terminal::open();
    for (kind, mut code) in Page::read(page).blocks {
        for (shown, free) in PORTS.iter().zip(&ports) {
            code = code.replace(&format!(":{shown}"), free);
        }
        match (kind.as_str(), kind.split_once(" file=")) {
            (_, Some((_, name))) => terminal.run(&format!("cat >{name} <<'END'\n{code}\nEND")),
            // Building and testing are what has led here.
            ("sh", _) => code.lines().filter(|line| !line.starts_with("cargo ")).for_each(|line| terminal.run(line)),
            ("console", _) => format!("\n{code}").split("\n$ ").skip(1).for_each(|exchange| terminal.check(exchange)),
            _ => panic!("{page} has a block of the kind {kind:?}, which would not be tested"),
        }
    }
    assert!(terminal.commands > 0);
}

struct Terminal {
    shell: Child,
    sandbox: Sandbox,
    commands: usize,
    has_background: bool,
}

impl Terminal {
    fn open() -> Self {
        let sandbox = Sandbox::new();
        assert!(sandbox.command("cp", &["-R", &format!("{ROOT}/examples"), "."]).status().unwrap().success());
        let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let errors = File::create(sandbox.path(".shell")).unwrap();
        let mut shell = sandbox.command("bash", &[]);
        shell.env("PATH", path).env("TMPDIR", sandbox.path("")).env("no_proxy", "*");
        let shell = shell.stderr(errors).process_group(0).spawn().unwrap();
        Self { shell, sandbox, commands: 0, has_background: false }
    }

    /// Returns the path of the file that has its output, and whether it has succeeded.
    fn enter(&mut self, command: &str) -> (String, bool) {
        self.commands += 1;
        let file = |kind| self.sandbox.path(format!(".{kind}-{}", self.commands)).display().to_string();
        let [output, status] = ["output", "status"].map(file);
        let script = format!("{{ {command}\n}} </dev/null >'{output}' 2>&1; echo $? >'{status}'\n");
        self.shell.stdin.as_ref().unwrap().write_all(script.as_bytes()).unwrap();
        let has_ended = || std::fs::metadata(&status).is_ok_and(|file| file.len() > 0);
        assert!(eventually(has_ended), "{command}\n{}", self.sandbox.read(".shell"));
        (output, ["0\n", "3\n"].contains(&self.sandbox.read(&status).as_str()))
    }

    fn run(&mut self, command: &str) {
        let (output, is_done) = self.enter(command);
        assert!(is_done, "$ {command}\n{}", self.sandbox.read(&output));
    }

    /// An exchange is a command, perhaps with continued lines, and then its output. It fails just if that has `error:`.
    fn check(&mut self, exchange: &str) {
        let lines: Vec<_> = exchange.lines().collect();
        let (command, shown) = lines.split_at(1 + lines.iter().take_while(|line| line.ends_with(['\\', '|'])).count());
        let (command, expected) = (command.join("\n"), pattern(shown));
        let is_background = command.ends_with('&');
        let is_repeated = self.has_background && LOOKS.iter().any(|look| command.starts_with(look));
        self.has_background |= is_background;

        let ((mut output, mut is_done), mut said) = (self.enter(&command), String::new());
        let mut is_as_shown = false;
        eventually(|| {
            said = self.sandbox.read(&output);
            is_as_shown = expected.is_match(&steady(&said)) && is_done != said.contains("error:");
            if !is_as_shown && is_repeated {
                (output, is_done) = self.enter(&command);
            }
            is_as_shown || !(is_background || is_repeated)
        });
        assert!(is_as_shown, "the page shows\n$ {exchange}\nbut it said, with success {is_done},\n{said}");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.sandbox.shell(&format!("kill -KILL -{}", self.shell.id()));
        let _ = self.shell.wait();
    }
}

/// `...` stands for any lines or, within a line, any text.
fn pattern(shown: &[&str]) -> Regex {
    let line = |line: &&str| match *line {
        "..." => "(?:.*\n)*".to_owned(),
        line => regex::escape(&steady(line)).replace(r"\.\.\.", ".*"),
    };
    Regex::new(&format!("^{}$", shown.iter().map(line).collect::<String>())).unwrap()
}

/// Without the durations and sizes, which differ from run to run.
fn steady(text: &str) -> String {
    let varying = Regex::new(r"\b[\d.]+ (s|ms|B|kB)\b").unwrap();
    text.lines().map(|line| varying.replace_all(line.trim_end(), "some").into_owned() + "\n").collect()
}

fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !holds() {
        if started.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    true
}
