//! Starts `driver.py` under spark-submit, and has it run rounds of tasks. They talk in JSON lines over a Unix socket.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use shardmill_write::{Figures, Json, Result, to_json};
use tempfile::TempDir;

use super::order::{Order, TaskResult};
use super::{Error, Notify};

const DRIVER: &str = include_str!("driver.py");
const TICK: Duration = Duration::from_millis(100);
const TIME_TO_END: Duration = Duration::from_secs(30);
const LAST_LINES: usize = 20;
/// Spark waits for executors for ever, and says so only in its log.
const NO_EXECUTORS: &str = "has not accepted any resources";
/// What a worker needs in order to reach the stores and servers that this process reaches.
const PASSED_ON: [&str; 4] = ["AWS_", "HADOOP_USER_NAME", "SHARDMILL_INSTANCE_CREDENTIALS", "HBASE_"];

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Request<'a> {
    /// The variables travel inside the tasks, and never in a command line or a setting that Spark would show.
    Start {
        binary: PathBuf,
        variables: BTreeMap<String, String>,
    },
    Round {
        order: &'a str,
        tasks: Vec<&'a str>,
        program: Option<(PathBuf, Vec<PathBuf>)>,
    },
    Cancel {},
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Event {
    Running(usize, Figures),
    Done(usize, TaskResult),
    /// The round is over, and this is why if it has failed.
    Ended(Option<String>),
}

pub(super) struct Spark {
    master: String,
    settings: Vec<String>,
    notify: Notify,
    session: Mutex<Option<Session>>,
}

pub(super) fn parse_setting(written: &str) -> std::result::Result<String, &'static str> {
    let is_setting = written.split_once('=').is_some_and(|(key, _)| key.starts_with("spark."));
    is_setting.then(|| written.to_owned()).ok_or("expected KEY=VALUE, such as spark.executor.memory=1g")
}

impl Spark {
    pub fn new(master: &str, settings: &[String], notify: Notify) -> std::result::Result<Self, Error> {
        if !master.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return Err(Error::Master(master.to_owned()));
        }
        Ok(Self { master: master.to_owned(), settings: settings.to_vec(), notify, session: Mutex::default() })
    }

    /// Gives `hear` each event, and `None` whenever there is a pause.
    pub fn run(
        &self,
        order: &Order,
        tasks: &[Json],
        program: Option<(PathBuf, Vec<PathBuf>)>,
        mut hear: impl FnMut(Option<Event>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut kept = self.session.lock();
        let mut session = match kept.take() {
            Some(session) => session,
            None => match self.start(|| hear(None))? {
                Some(session) => session,
                None => return Ok(()),
            },
        };
        let (order, tasks) = (to_json(order)?, tasks.iter().map(|task| task.get()).collect());
        session.send(&Request::Round { order: order.get(), tasks, program })?;
        let (mut heard, mut paused_at) = (Ok(ControlFlow::Continue(())), Instant::now());
        let failure = loop {
            let event = match session.events.recv_timeout(TICK.saturating_sub(paused_at.elapsed())) {
                Ok(Event::Ended(failure)) => break failure,
                Ok(event) => Some(event),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return Err(session.submit.last_words().into()),
            };
            paused_at = if event.is_none() { Instant::now() } else { paused_at };
            if matches!(heard, Ok(ControlFlow::Continue(()))) {
                heard = hear(event);
                if !matches!(heard, Ok(ControlFlow::Continue(()))) {
                    session.send(&Request::Cancel {})?;
                }
            }
        };
        *kept = Some(session);
        match (heard?, failure) {
            (ControlFlow::Continue(()), Some(failure)) => Err(Error::TaskFailed(failure).into()),
            _ => Ok(()),
        }
    }

    /// `None` if `go_on` has broken off before the driver was up.
    fn start(&self, mut go_on: impl FnMut() -> Result<ControlFlow<()>>) -> Result<Option<Session>> {
        let prepare = || {
            let private = std::fs::Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix("shardmill-").permissions(private).tempdir()?;
            std::fs::write(folder.path().join("shardmill_driver.py"), DRIVER)?;
            let listener = UnixListener::bind(folder.path().join("socket"))?;
            listener.set_nonblocking(true)?;
            Ok((folder, listener, std::env::current_exe()?))
        };
        let (folder, listener, binary) = prepare().map_err(Error::Channel)?;
        let mut submit = self.submit(folder)?;
        let socket = loop {
            match listener.accept() {
                Ok((socket, _)) => break socket,
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(Error::Channel(error).into()),
                Err(_) if !matches!(submit.child.try_wait(), Ok(None)) => return Err(submit.last_words().into()),
                Err(_) if go_on()?.is_break() => return Ok(None),
                Err(_) => std::thread::sleep(TICK / 5),
            }
        };
        let input = socket.set_nonblocking(false).and_then(|()| socket.try_clone()).map_err(Error::Channel)?;
        let (sender, events) = mpsc::channel();
        std::thread::spawn(move || {
            let lines = BufReader::new(input).lines().map_while(io::Result::ok);
            lines.map_while(|line| serde_json::from_str(&line).ok()).try_for_each(|event| sender.send(event))
        });
        let mut session = Session { socket, events, submit };
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let variables = variables.filter(|(name, _)| PASSED_ON.iter().any(|start| name.starts_with(start))).collect();
        session.send(&Request::Start { binary, variables })?;
        Ok(Some(session))
    }

    fn submit(&self, folder: TempDir) -> Result<Submit> {
        let home = std::env::var_os("SPARK_HOME").filter(|home| !home.is_empty());
        let program = home.map_or("spark-submit".into(), |home| Path::new(&home).join("bin/spark-submit"));
        let spawn = || {
            let (output, writer) = io::pipe()?;
            let mut command = Command::new(&program);
            command.args(["--master", &self.master, "--deploy-mode", "client", "--name", "shardmill"]);
            command.args(self.settings.iter().flat_map(|setting| ["--conf", setting]));
            command.args(["shardmill_driver.py", "socket"].map(|name| folder.path().join(name)));
            // In a group of its own it is spared Ctrl-C, and ends when the socket closes.
            command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
            Ok((command.spawn()?, output))
        };
        let (child, output) =
            spawn().map_err(|cause| Error::NoSpark { program: program.display().to_string(), cause })?;
        let (last_lines, mut notify) = (Arc::<Mutex<VecDeque<String>>>::default(), Some(self.notify.clone()));
        let lines = last_lines.clone();
        let reader = std::thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(io::Result::ok) {
                let (line, mut lines) = (String::from_utf8_lossy(&line).into_owned(), lines.lock());
                if let Some(notify) = notify.take_if(|_| line.contains(NO_EXECUTORS)) {
                    notify(
                        "Spark has given this job no executor yet; check that its workers have free cores and memory",
                    );
                }
                // Java's stacks and Spark's chatter would push the cause out.
                if !line.starts_with('\t') && !line.contains(" INFO ") {
                    lines.push_back(line);
                }
                if lines.len() > LAST_LINES {
                    lines.pop_front();
                }
            }
        });
        Ok(Submit { child, reader, last_lines, _folder: folder })
    }
}

/// Its fields are dropped in this order, so the driver hears that it is to end before it is waited for.
struct Session {
    socket: UnixStream,
    events: Receiver<Event>,
    submit: Submit,
}

impl Session {
    fn send(&mut self, request: &Request) -> Result<()> {
        let mut out = BufWriter::with_capacity(1 << 20, &self.socket);
        let sent = serde_json::to_writer(&mut out, request).map_err(io::Error::from);
        sent.and_then(|()| writeln!(out)).and_then(|()| out.flush()).map_err(|_| self.submit.last_words().into())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        self.submit.wait();
    }
}

struct Submit {
    child: Child,
    reader: std::thread::JoinHandle<()>,
    last_lines: Arc<Mutex<VecDeque<String>>>,
    _folder: TempDir,
}

impl Submit {
    /// Until it has said all that it will, within reason.
    fn wait(&self) {
        let since = Instant::now();
        while !self.reader.is_finished() && since.elapsed() < TIME_TO_END {
            std::thread::sleep(TICK / 10);
        }
    }

    fn last_words(&self) -> Error {
        self.wait();
        Error::SparkEnded(Vec::from_iter(self.last_lines.lock().iter().map(|line| format!("  | {line}"))).join("\n"))
    }
}

impl Drop for Submit {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let group = rustix::process::Pid::from_child(&self.child);
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
