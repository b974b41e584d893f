//! One running copy of a program, with pipes that never block.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Program, terminal};

/// It leads the program's process group, and kills the group when its stdin closes. The kernel closes that
/// however Shardmill ends.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";
const STDERR_TAIL: usize = 2000;
const USUAL_PIPE: usize = 64 << 10;
const MOST_PER_READ: u64 = 1 << 20;

/// What a program's stdout is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outlet {
    /// Answers come one by one, at the cost of a system call for each.
    Terminal,
    /// The program may buffer.
    Pipe,
    /// For Arrow, whose batches are large enough to be worth a call.
    UnbufferedPipe,
}

/// Dropping it kills the program and all that it has started.
pub(crate) struct Process {
    child: Child,
    group: Group,
    stdin: Option<File>,
    /// The program's end of its stdin, which shows how much it has yet to read.
    unread: PipeReader,
    stdout: Option<File>,
    stderr: Option<File>,
    stderr_tail: Vec<u8>,
    /// How much of the tail came since [`Self::take_recent_stderr`].
    recent: usize,
    /// How many bytes can wait in each direction.
    pub capacity: usize,
}

struct Group(Child);

impl Group {
    fn id(&self) -> i32 {
        self.0.id() as i32
    }

    fn kill(&self) {
        // SAFETY: it takes no pointer. The id cannot have been reused, as its leader has not been waited for.
        unsafe { libc::killpg(self.id(), libc::SIGKILL) };
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
        self.0.wait().ok();
    }
}

impl Process {
    pub fn start(program: &Program, worker: usize, outlet: Outlet) -> io::Result<Self> {
        let shell = |script: &str, group: i32| {
            let mut command = Command::new("/bin/sh");
            command.arg("-c").arg(script).process_group(group);
            command
        };
        let group =
            Group(shell(WATCHDOG, 0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        let ((unread, stdin), (stderr, their_stderr)) = (io::pipe()?, io::pipe()?);
        // Where there are no terminals, the program is treated like any other that buffers.
        let (stdout, their_stdout): (OwnedFd, OwnedFd) = match (outlet == Outlet::Terminal).then(terminal::open) {
            Some(Ok((ours, theirs))) => (ours.into(), theirs.into()),
            _ => io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()))?,
        };
        let capacity = enlarge(&stdin).min(enlarge(&stdout));
        let (stdin, stdout, stderr) = (unblock(stdin.into())?, unblock(stdout)?, unblock(stderr.into())?);

        let mut command = shell(&program.command, group.id());
        command.env("SHARDMILL_WORKER", worker.to_string());
        command.env("SHARDMILL_WORKERS", program.options.workers().to_string());
        if outlet != Outlet::Pipe {
            command.env("PYTHONUNBUFFERED", "1");
        }
        if !program.folder.as_os_str().is_empty() {
            command.current_dir(&program.folder);
        }
        let child = command.stdin(unread.try_clone()?).stdout(their_stdout).stderr(their_stderr).spawn()?;
        let (stdin, stdout, stderr) = (Some(stdin), Some(stdout), Some(stderr));
        Ok(Self { child, group, stdin, unread, stdout, stderr, stderr_tail: Vec::new(), recent: 0, capacity })
    }

    /// Writes as much as fits, and returns how much that was.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.stdin.as_mut().filter(|_| !bytes.is_empty()).map_or(Ok(0), |stdin| stdin.write(bytes)) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
            written => written,
        }
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// The bytes that have been written and that the program has not read.
    pub fn unread(&self) -> io::Result<usize> {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the descriptor is open, and FIONREAD writes one int.
        checked(unsafe { libc::ioctl(self.unread.as_raw_fd(), libc::FIONREAD, &mut bytes) })?;
        Ok(bytes as usize)
    }

    /// Waits for output, or for room to write. Appends what came to `output`, and returns how much that was.
    pub fn read(&mut self, output: &mut Vec<u8>, wants_to_write: bool, wait: Duration) -> io::Result<usize> {
        let watch =
            |file: Option<&File>, events| libc::pollfd { fd: file.map_or(-1, File::as_raw_fd), events, revents: 0 };
        let mut watched = [
            watch(self.stdout.as_ref(), libc::POLLIN),
            watch(self.stderr.as_ref(), libc::POLLIN),
            watch(self.stdin.as_ref().filter(|_| wants_to_write), libc::POLLOUT),
        ];
        // With its stdout closed, the program is about to end.
        let millis = wait.as_millis().min(if self.stdout.is_some() { 1000 } else { 1 }) as i32;
        // SAFETY: the length passed is that of the array.
        match checked(unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, millis) }) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        if watched[1].revents != 0 {
            self.recent += drain(&mut self.stderr, &mut self.stderr_tail);
            self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_TAIL));
        }
        Ok(if watched[0].revents != 0 { drain(&mut self.stdout, output) } else { 0 })
    }

    pub fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    /// What has been written before this can still be read.
    pub fn kill(&mut self) {
        self.group.kill();
        self.child.kill().ok();
        self.child.wait().ok();
    }

    /// The resident memory of the whole process group.
    pub fn memory(&self) -> io::Result<u64> {
        let mut system = System::new().map_err(|error| io::Error::other(error.to_string()))?;
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        // SAFETY: it takes no pointer.
        let is_member = |pid: u32| unsafe { libc::getpgid(pid as i32) } == self.group.id();
        let members = system.processes().iter().filter(|(pid, _)| is_member(pid.as_u32()));
        Ok(members.map(|(_, process)| process.memory()).sum())
    }

    /// The end of its stderr, to follow a message. Empty if it wrote none.
    pub fn stderr(&self) -> String {
        quoted(&self.stderr_tail)
    }

    /// Likewise, but only what came since the last call.
    pub fn take_recent_stderr(&mut self) -> String {
        quoted(&self.stderr_tail[self.stderr_tail.len().saturating_sub(std::mem::take(&mut self.recent))..])
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn quoted(stderr: &[u8]) -> String {
    let mut plain = stderr.to_vec();
    terminal::remove_colours(&mut plain);
    match String::from_utf8_lossy(&plain).trim() {
        "" => String::new(),
        text => format!("; its stderr ends with:\n{text}"),
    }
}

/// Reads what is there, and closes the file at its end. A terminal reports that as an error.
fn drain(file: &mut Option<File>, into: &mut Vec<u8>) -> usize {
    let before = into.len();
    match file.as_mut().map(|file| file.take(MOST_PER_READ).read_to_end(into)) {
        Some(Ok(count)) if count as u64 == MOST_PER_READ => {}
        Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
        _ => *file = None,
    }
    into.len() - before
}

fn unblock(end: OwnedFd) -> io::Result<File> {
    // SAFETY: the descriptor is open, and the call takes no pointer.
    checked(unsafe { libc::fcntl(end.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) })?;
    Ok(end.into())
}

/// Returns the pipe's capacity.
#[cfg(target_os = "linux")]
fn enlarge(pipe: &impl AsRawFd) -> usize {
    // SAFETY: the descriptor is open, and the call takes no pointer.
    usize::try_from(unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, 1 << 20) }).unwrap_or(USUAL_PIPE)
}

#[cfg(not(target_os = "linux"))]
fn enlarge(_: &impl AsRawFd) -> usize {
    USUAL_PIPE
}

pub(crate) fn checked(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
