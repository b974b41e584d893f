//! A scratch folder in which to run the binary.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_shardmill");

/// With the variables that its commands get.
pub struct Sandbox(TempDir, Vec<(String, String)>);

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), Vec::new())
    }

    pub fn set(&mut self, variable: &str, value: &str) {
        self.1.push((variable.to_owned(), value.to_owned()));
    }

    /// With the dataset `t`, loaded from a file of this name and content.
    pub fn with_table(file: &str, content: &str) -> Self {
        let sandbox = Self::new();
        sandbox.load("t", file, content);
        sandbox
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The sorted names in a folder, hidden ones too.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn load(&self, dataset: &str, file: &str, content: &str) {
        self.write(file, content);
        self.ok(&["load", dataset, file]);
    }

    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.0.path()).env_remove("SHARDMILL_STORE").env_remove("SHARDMILL_MEMORY");
        command.envs(self.1.iter().cloned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.run_with_input(arguments, "")
    }

    pub fn run_with_input(&self, arguments: &[&str], input: &str) -> Outcome {
        finish(self.command(BINARY, arguments), input)
    }

    /// Runs a shell script in which `$0` is the binary.
    pub fn shell(&self, script: &str) -> Outcome {
        finish(self.command("sh", &["-c", script, BINARY]), "")
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        let outcome = self.run(arguments);
        assert_eq!(outcome.status, Some(0), "{arguments:?}: {outcome:?}");
        outcome.stdout
    }

    /// Checks that a command ends with this status, says `message` on stderr, and prints no result.
    #[track_caller]
    pub fn fails(&self, arguments: &[&str], status: i32, message: &str) {
        let outcome = self.run(arguments);
        let as_expected = outcome.status == Some(status) && outcome.stderr.contains(message);
        assert!(as_expected && outcome.stdout.is_empty(), "{arguments:?}: {outcome:?}");
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(arguments)).unwrap()
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Value {
        self.json(&["query", sql, "--format", "json"])["rows"].take()
    }
}

fn finish(mut command: Command, input: &str) -> Outcome {
    let mut child = command.spawn().unwrap();
    // The command may end without reading it.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    Outcome { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// A CSV file with `n` from `first` upwards, and text that does not compress well.
pub fn numbered_csv(first: u64, rows: u64) -> String {
    let row = |n: u64| format!("{n},x{:x}\n", n.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    std::iter::once("n,noise\n".to_owned()).chain((first..first + rows).map(row)).collect()
}
