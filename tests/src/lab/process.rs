//! Child processes: those that run to their end, and those that serve until dropped.

use crate::{eventually, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

const LINES_SHOWN_ON_FAILURE: usize = 25;

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    fn of(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Standard output, after checking that the command succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Standard error, after checking that the command exited with 1.
    #[track_caller]
    pub fn failed(self) -> String {
        assert_eq!(self.code, Some(1), "{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

#[track_caller]
pub fn run(command: &mut Command) -> Ran {
    Ran::of(command.output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program())))
}

/// Runs a command as [`run`] does, while the test's own servers go on.
pub async fn run_beside(command: &mut Command) -> Ran {
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    Ran::of(tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap())
}

/// A child process that is killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program())), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id().try_into().unwrap()), signal).unwrap();
    }

    /// Signals the only child of the process's only child, and so on, this many generations down.
    pub fn signal_descendant(&self, generations: usize, signal: Signal) {
        let child = |pid, _| {
            std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().parse().unwrap()
        };
        kill(Pid::from_raw((0..generations).fold(self.id().try_into().unwrap(), child)), signal).unwrap();
    }

    /// The most memory that the process has had resident.
    pub fn peak_mib(&self) -> f64 {
        self.mib("VmHWM:")
    }

    /// The peak memory without the process's own code, which is several times as large when it is not optimised.
    pub fn peak_data_mib(&self) -> f64 {
        self.peak_mib() - self.mib("RssFile:")
    }

    fn mib(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let kib = status.split(field).nth(1).unwrap().split_whitespace().next().unwrap();
        kib.parse::<f64>().unwrap() / 1024.0
    }

    /// The CPU time that the threads which it still has have used.
    pub fn cpu_time(&self) -> Duration {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
        stats.map(|stat| Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap())).sum()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("a process to exit", async || self.child.try_wait().unwrap()).await
    }

    /// Asks the process to end, and waits until it has.
    pub fn terminate(&mut self) {
        if !self.has_exited() {
            self.signal(Signal::SIGTERM);
            let _ = self.child.wait();
        }
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// What the process has written to stdout and stderr so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into_owned()
    }

    pub async fn until_logged(&self, words: &str) {
        until(&format!("`{words}` in {}", self.log.display()), async || self.log().contains(words)).await;
    }

    pub async fn until_listening(&mut self, host: &str, port: u16) {
        until(&format!("port {port} to open"), async || {
            assert!(!self.has_exited(), "it exited before it listened:\n{}", self.log());
            tokio::net::TcpStream::connect((host, port)).await.is_ok()
        })
        .await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The lab's files are about to vanish, so a failure shows the end of each log.
pub fn print_logs(folder: &Path) {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "log")) {
        let log = std::fs::read_to_string(&path).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        eprintln!("--- {}\n{}", path.display(), lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..].join("\n"));
    }
}
