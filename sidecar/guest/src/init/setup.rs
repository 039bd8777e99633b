//! How a container's own command is run: with the user, the variables and the folder that the engine would give it.

use crate::account::Account;
use crate::fs::cause;
use crate::process::enter_session_as;
use davit_guest_protocol::Startup;
use davit_guest_protocol::init::{FOLDER, TASK_PATH, Task, USER_PATH};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, fchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const MAX_OPEN_FILES: u64 = 1 << 20;
/// The variables that are Nomad's or the loader's begin with one of these.
const FOREIGN: [&str; 2] = ["NOMAD_", "DAVIT_GUEST_SHA256"];

pub struct Container {
    pub startup: Startup,
    pub env: BTreeMap<OsString, OsString>,
    pub has_init: bool,
    account: Account,
    command: Option<Vec<String>>,
    volumes: Vec<String>,
}

/// The user as a spec would name it. Naming a group drops the user's others.
fn user_of(uid: u32, gid: u32, has_other_groups: bool) -> String {
    let is_plain = |account: Account| account.gid == gid && (has_other_groups || account.groups.len() == 1);
    if Account::find(&uid.to_string()).is_ok_and(is_plain) { uid.to_string() } else { format!("{uid}:{gid}") }
}

/// A mount below one of the volumes that is not a volume itself. `table` is the text of `/proc/self/mounts`.
fn mount_inside<'a>(table: &str, volumes: &'a [PathBuf]) -> Option<(PathBuf, &'a Path)> {
    let unescape = |path: &str| path.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\");
    let mounts = table.lines().filter_map(|line| Some(PathBuf::from(unescape(line.split(' ').nth(1)?))));
    let mut others = mounts.filter(|mount| !volumes.contains(mount) && mount.is_dir());
    others.find_map(|mount| Some((mount.clone(), volumes.iter().find(|volume| mount.starts_with(volume))?.as_path())))
}

impl Container {
    pub fn read() -> io::Result<Self> {
        let Task { key, command, env: own, workdir, volumes, init } =
            serde_json::from_slice(&fs::read(TASK_PATH)?).map_err(|_| io::Error::other("its task cannot be read"))?;
        let (note, noted) = (fs::metadata(USER_PATH)?, fs::read_to_string(USER_PATH)?);
        let (user, users_home) =
            (user_of(note.uid(), note.gid(), noted.starts_with('+')), noted.get(1..).unwrap_or("/").to_owned());
        let account = Account::find(&user).map_err(|refusal| io::Error::other(refusal.message))?;
        // The engine sets `HOME` from the user's account unless the image has one.
        let home = own.get("HOME").cloned().or(Some(users_home.clone()).filter(|home| *home != account.home));
        let is_foreign = |name: &OsString| FOREIGN.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()));
        let mut env: BTreeMap<_, _> = std::env::vars_os().filter(|(name, _)| !is_foreign(name)).collect();
        env.insert("HOME".into(), users_home.into());
        env.extend(own.into_iter().map(|(name, value)| (name.into(), value.into())));
        let workdir = workdir.map_or_else(|| std::env::current_dir().map(|it| it.display().to_string()), Ok)?;
        let startup = Startup { key, user, workdir, home, is_published: true };
        Ok(Self { startup, env, has_init: init, account, command, volumes })
    }

    fn hand_over(&self, path: &Path) -> io::Result<()> {
        chown(path, Some(self.account.uid), Some(self.account.gid))
    }

    fn make_workdir(&self) -> io::Result<()> {
        let missing: Vec<_> = Path::new(&self.startup.workdir).ancestors().take_while(|it| !it.exists()).collect();
        missing.into_iter().rev().try_for_each(|folder| fs::create_dir(folder).and_then(|()| self.hand_over(folder)))
    }

    fn prepare_volumes(&self) -> io::Result<()> {
        let volumes = self.volumes.iter().map(fs::canonicalize).collect::<io::Result<Vec<_>>>()?;
        if let Some((inner, volume)) = mount_inside(&fs::read_to_string("/proc/self/mounts")?, &volumes) {
            let (inner, volume) = (inner.display(), volume.display());
            return Err(io::Error::other(format!(
                "the image declares `VOLUME {inner}`, so the volume at {volume} would not keep that folder; mount a volume there"
            )));
        }
        // Root needs no folder handed to it, and an image that starts as root may have set its own up.
        for volume in volumes.iter().filter(|_| self.account.uid != 0) {
            if fs::metadata(volume)?.uid() != self.account.uid {
                self.hand_over(volume).and_then(|()| fs::set_permissions(volume, Permissions::from_mode(0o750)))?;
            }
        }
        Ok(())
    }

    pub fn prepare(&self) -> io::Result<()> {
        // Nomad lets every user write in its folders.
        fs::set_permissions(FOLDER, Permissions::from_mode(0o700))?;
        let limit = getrlimit(Resource::Nofile);
        let current = Some(limit.maximum.map_or(MAX_OPEN_FILES, |maximum| maximum.min(MAX_OPEN_FILES)));
        setrlimit(Resource::Nofile, Rlimit { current, ..limit })?;
        // A command opens `/dev/stdout` anew, which it may do only if it owns the pipe.
        fchown(io::stdout(), Some(self.account.uid), None).and(fchown(io::stderr(), Some(self.account.uid), None))?;
        self.prepare_volumes()?;
        let workdir = &self.startup.workdir;
        self.make_workdir().map_err(|error| io::Error::other(format!("cannot make {workdir}: {}", cause(&error))))
    }

    /// Starts the command, or becomes it if the container has no init. The error is the exit code that a shell would give.
    pub fn launch(&self, mut words: Vec<String>) -> Result<Pid, i32> {
        if let Some(own) = &self.command {
            words.pop();
            words.extend(own.iter().cloned());
        }
        let (program, arguments) = words.split_first().map_or(("", &[][..]), |(first, rest)| (first, rest));
        let start = |program: &str, arguments: &[String]| {
            let mut command = Command::new(program);
            command.args(arguments).env_clear().envs(&self.env).current_dir(&self.startup.workdir);
            enter_session_as(&mut command, &self.account);
            if self.has_init { command.spawn().map(|it| Pid::from_child(&it)) } else { Err(command.exec()) }
        };
        let started = match start(program, arguments) {
            // Docker's init has a shell run a script that has no `#!`.
            Err(error) if self.has_init && Errno::from_io_error(&error) == Some(Errno::NOEXEC) => {
                start("/bin/sh", &[&["-c".into(), r#"exec "$0" "$@""#.into()], &words[..]].concat())
            }
            started => started,
        };
        started.map_err(|error| {
            eprintln!("cannot run {program:.200?}: {}", cause(&error));
            if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
        })
    }
}
