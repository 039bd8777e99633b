//! Starts a command with the user, the variables and the folder that the engine's own exec would give it.

use super::child::{self, Child};
use super::descriptor::{Reader, Writer};
use super::family::MARK;
use crate::account::{Account, can_change_user};
use crate::fs::cause;
use crate::server::{Guest, Outcome};
use davit_guest_protocol::{Code, ProcessConfig, Refusal, Startup, Tag, TerminalSize};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Gid, Pid, Signal, Uid};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, InputModes, OptionalActions, Winsize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

type Variables = BTreeMap<OsString, OsString>;

/// What a command gets unless its request says otherwise.
pub struct Defaults {
    pub user: String,
    pub workdir: String,
    env: Variables,
}

impl Defaults {
    /// The engine gave the guest the container's variables, and root's `HOME` if there was none.
    pub fn of(startup: &Startup) -> Self {
        let inherited = std::env::vars_os().filter(|(name, _)| name != "HOME");
        let home = startup.home.iter().map(|home| ("HOME".into(), home.into()));
        let workdir = if startup.workdir.is_empty() { "/" } else { &startup.workdir };
        Self { user: startup.user.clone(), workdir: workdir.into(), env: inherited.chain(home).collect() }
    }
}

/// A command with its defaults filled in.
pub struct Launch {
    pub id: String,
    pub command: Vec<String>,
    pub account: Account,
    pub env: Variables,
    pub workdir: String,
    stdin: bool,
    tty: Option<TerminalSize>,
    /// Whether the command is killed if the guest is.
    pub dies_with_guest: bool,
}

/// The descriptors that a command gets as its input, stdout and stderr, and the guest's ends of them.
struct Streams {
    theirs: (Stdio, Stdio, Stdio),
    input: Option<Writer>,
    outputs: Vec<(Tag, Reader)>,
}

pub fn set_size(terminal: impl AsFd, TerminalSize { cols, rows }: TerminalSize) -> io::Result<()> {
    Ok(termios::tcsetwinsize(terminal, Winsize { ws_col: cols, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 })?)
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

pub fn random_id(prefix: &str) -> String {
    format!("{prefix}_{:016x}", fastrand::u64(..))
}

/// Has the command run as this account, in a session of its own.
pub fn enter_session_as(command: &mut Command, account: &Account) {
    before_exec(command, account, false, false);
}

/// Sets what the new process does before it becomes the command.
fn before_exec(command: &mut Command, account: &Account, has_terminal: bool, dies_with_guest: bool) {
    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    let groups: Vec<_> = account.groups.iter().copied().map(Gid::from_raw).collect();
    let prepare = move || {
        // A container's first process already leads a session.
        if !process::getpid().is_init() {
            process::setsid()?;
        }
        if has_terminal {
            process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        if can_change_user() {
            rustix::thread::set_thread_groups(&groups)?;
            rustix::thread::set_thread_res_gid(gid, gid, gid)?;
            rustix::thread::set_thread_res_uid(uid, uid, uid)?;
        }
        // A change of user clears this signal, so it is set last.
        Ok(process::set_parent_process_death_signal(dies_with_guest.then_some(Signal::KILL))?)
    };
    // SAFETY: the closure only makes system calls. It takes no lock and allocates nothing.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(prepare);
    }
}

impl Launch {
    pub fn of(guest: &Guest, id: String, config: &ProcessConfig) -> Outcome<Self> {
        let account = Account::find(config.user.as_ref().unwrap_or(&guest.defaults.user))?;
        let mut env = guest.defaults.env.clone();
        env.entry("HOME".into()).or_insert_with(|| account.home.clone().into());
        if config.tty.is_some() {
            env.entry("TERM".into()).or_insert_with(|| "xterm-256color".into());
        }
        env.extend(guest.setup().env.iter().chain(&config.env).map(|(name, value)| (name.into(), value.into())));
        env.insert(MARK.into(), id.clone().into());
        let mut launch = Self {
            id,
            command: config.command.clone(),
            account,
            env,
            workdir: config.workdir.clone().unwrap_or_else(|| guest.defaults.workdir.clone()),
            stdin: config.stdin,
            tty: config.tty,
            dies_with_guest: false,
        };
        if launch.command.is_empty() {
            launch.command = vec![launch.users_shell()?];
        }
        Ok(launch)
    }

    fn find_program(&self, name: &str) -> Option<PathBuf> {
        if name.contains('/') {
            return Some(Path::new(&self.workdir).join(name));
        }
        let folders = std::env::split_paths(self.env.get(std::ffi::OsStr::new("PATH"))?);
        folders.map(|folder| Path::new(&self.workdir).join(folder).join(name)).find(|path| is_program(path))
    }

    /// The path of `bash`, or else of `sh`.
    pub fn standard_shell(&self) -> Outcome<String> {
        let names = ["bash", "/bin/bash", "sh", "/bin/sh"].into_iter();
        let shell = names.filter_map(|name| self.find_program(name)).find(|path| is_program(path));
        let none = || Code::ExecRejected.because("the container has no shell: neither `bash` nor `sh`");
        Ok(shell.ok_or_else(none)?.to_string_lossy().into())
    }

    /// A user who may not log in, or who has only the `sh` that `useradd` gives, gets the standard shell.
    fn users_shell(&self) -> Outcome<String> {
        let is_chosen = |shell: &String| shell.ends_with("sh") && !shell.ends_with("/sh") && is_program(shell.as_ref());
        self.account.shell.clone().filter(is_chosen).map_or_else(|| self.standard_shell(), Ok)
    }

    /// A command opens `/dev/stdout` anew, which it may do only if it owns the pipe or the terminal.
    fn hand_over(&self, descriptor: impl AsFd) -> io::Result<()> {
        fchown(descriptor, Some(self.account.uid), None)
    }

    fn pipes(&self) -> io::Result<Streams> {
        let ours = |end: OwnedFd| self.hand_over(&end).map(|()| end);
        let (stdin, (stdout, stderr)) = (self.stdin.then(io::pipe).transpose()?, (io::pipe()?, io::pipe()?));
        let (their_input, input) = stdin.unzip();
        Ok(Streams {
            theirs: (their_input.map_or_else(Stdio::null, Into::into), stdout.1.into(), stderr.1.into()),
            input: input.map(|end| Writer::new(ours(end.into())?)).transpose()?,
            outputs: vec![
                (Tag::Stdout, Reader::new(ours(stdout.0.into())?)?),
                (Tag::Stderr, Reader::new(ours(stderr.0.into())?)?),
            ],
        })
    }

    fn terminal(&self, size: TerminalSize) -> io::Result<Streams> {
        let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        pty::unlockpt(&ours)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let theirs = rustix::fs::open(pty::ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
        self.hand_over(&theirs)?;
        set_size(&ours, size)?;
        // Without this mode, a backspace erases one byte of a character.
        let mut modes = termios::tcgetattr(&theirs)?;
        modes.input_modes |= InputModes::IUTF8;
        termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
        Ok(Streams {
            theirs: (theirs.try_clone()?.into(), theirs.try_clone()?.into(), theirs.into()),
            input: Some(Writer::new(ours.try_clone()?)?),
            outputs: vec![(Tag::Stdout, Reader::new(ours)?)],
        })
    }

    fn check_workdir(&self) -> Outcome {
        let found = Path::new(&self.workdir).metadata();
        let found = found.and_then(|found| if found.is_dir() { Ok(()) } else { Err(Errno::NOTDIR.into()) });
        let refuse = |error| format!("`workdir`: cannot enter {}: {}", self.workdir, cause(&error));
        found.map_err(|error| Code::ExecRejected.because(refuse(error)))
    }

    /// The inner error is for a program that cannot be run, which an exec reports as a shell would.
    pub fn start(self, guest: &Guest) -> Outcome<Result<Child, Refusal>> {
        self.check_workdir()?;
        let name = &self.command[0];
        let cannot_run = |cause: &str| Ok(Err(Code::ExecRejected.because(format!("cannot run {name:.200?}: {cause}"))));
        let Some(program) = self.find_program(name) else { return cannot_run("executable file not found in $PATH") };
        let Streams { theirs, input, outputs } = self.tty.map_or_else(|| self.pipes(), |size| self.terminal(size))?;
        let mut command = Command::new(program);
        command.arg0(name).args(&self.command[1..]).env_clear().envs(&self.env).current_dir(&self.workdir);
        command.stdin(theirs.0).stdout(theirs.1).stderr(theirs.2);
        before_exec(&mut command, &self.account, self.tty.is_some(), self.dies_with_guest);
        let oom_kills = child::oom_kills();
        match command.spawn().map(|started| Pid::from_child(&started)) {
            Ok(pid) => Ok(Ok(Child::new(self.id, pid, guest.reaper.watch(pid), input, outputs, oom_kills))),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::AGAIN) => {
                cannot_run("the container has as many processes as it may")
            }
            Err(error) => cannot_run(&cause(&error)),
        }
    }
}
