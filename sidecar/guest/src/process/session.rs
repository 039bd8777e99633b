//! Named sessions, which keep a shell's folder, variables and functions from one command to the next.
//!
//! Each command has a shell of its own, which reads the session's state as it starts and writes it as it exits. So a
//! command that exits, hangs or is killed cannot break its session, as it could break one long-lived shell.

use super::family::MARK;
use super::spawn::Launch;
use crate::account::{Account, can_change_user};
use crate::server::Outcome;
use davit_guest_protocol::{Code, ProcessConfig};
use std::collections::HashMap;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::fchown;
use std::sync::{Arc, Mutex};
use tempfile::NamedTempFile;
use tokio::sync::OwnedMutexGuard;

const MAX_SESSIONS: usize = 64;
const MAX_STATE_BYTES: u64 = 1024 * 1024;
/// The state is handed over in a file here, since this folder is in memory and only root can write to it.
const STATE_FOLDER: &str = "/dev";
/// The folder for a guest that is not root.
const USERS_STATE_FOLDER: &str = "/dev/shm";
/// The last line of a state that was written whole.
const COMPLETE: &str = "# saved";

#[derive(Default)]
struct Session {
    /// The session's user. Another user must not run its state, which is a script.
    account: Option<Account>,
    state: Vec<u8>,
}

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Session>>>>);

/// A command's hold on its session. Other commands wait until it is dropped.
pub struct Turn {
    session: OwnedMutexGuard<Session>,
    file: NamedTempFile,
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn is_shell_name(name: &str) -> bool {
    !name.starts_with(|c: char| c.is_ascii_digit()) && name.chars().all(|c| c == '_' || c.is_ascii_alphanumeric())
}

/// The script that runs `$1` between reading the state at `path` and writing it there. The state is written from a trap
/// for a command that calls `exit`, and directly for one that sets a trap of its own.
fn script(shell: &str, path: &str) -> String {
    let dump = if shell.ends_with("bash") { "shopt -p; declare -p; declare -f" } else { "set; export -p" };
    let save = format!("{{ set +eux; export PWD; {dump}; echo \"{COMPLETE}\"; }} 2>/dev/null >|{path}");
    let is_gone = "echo \"the session's folder, $PWD, cannot be entered; give another as \\`workdir\\`\" >&2; exit 126";
    format!(
        ". {path} 2>/dev/null; cd \"$PWD\" 2>/dev/null || {{ {is_gone}; }}; trap '{save}' EXIT; \
        eval \"set --; $1\"; {{ set -- $?; {save}; exit $1; }} 2>/dev/null"
    )
}

impl Sessions {
    fn get(&self, name: &str) -> Outcome<Arc<tokio::sync::Mutex<Session>>> {
        let mut sessions = self.0.lock().expect("no holder panics");
        if sessions.len() >= MAX_SESSIONS && !sessions.contains_key(name) {
            return Err(Code::LimitReached.because(format!("a container may have {MAX_SESSIONS} sessions; delete one")));
        }
        Ok(sessions.entry(name.into()).or_default().clone())
    }

    pub fn end(&self, name: &str) -> Outcome {
        let ended = self.0.lock().expect("no holder panics").remove(name);
        ended.map(drop).ok_or_else(|| Code::SessionNotFound.because(format!("there is no session `{name}`")))
    }

    /// Waits for the session's earlier commands, and changes `launch` to run in the session.
    pub async fn enter(&self, name: &str, config: &ProcessConfig, launch: &mut Launch) -> Outcome<Turn> {
        let shell = launch.standard_shell()?;
        let mut session = self.get(name)?.lock_owned().await;
        let account = session.account.get_or_insert_with(|| launch.account.clone());
        if config.user.is_some() && account.uid != launch.account.uid {
            return Err(Code::ExecRejected.because(format!("`user`: session `{name}` was begun as another user")));
        }
        launch.account = account.clone();
        let mut state = session.state.clone();
        if !state.is_empty() {
            // The state alone has the variables from now on, so that one which was unset stays unset.
            launch.env.retain(|name, _| name == MARK || !name.to_str().is_some_and(is_shell_name));
            let given = config.env.iter().map(|(name, value)| (name.as_str(), value));
            let given = given.chain(config.workdir.iter().map(|folder| ("PWD", folder))).chain([(MARK, &launch.id)]);
            for (name, value) in given.filter(|(name, _)| is_shell_name(name)) {
                writeln!(state, "export {name}={}", quoted(value))?;
            }
            launch.workdir = config.workdir.clone().unwrap_or_else(|| "/".into());
        }
        let file = state_file(&state, &launch.account)?;
        let text = match &launch.command[..] {
            [shell, flag, text] if shell == "sh" && flag == "-c" => text.clone(),
            words => words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "),
        };
        let script = script(&shell, &file.path().to_string_lossy());
        let shell_name = shell.rsplit('/').next().unwrap_or_default().to_owned();
        launch.command = vec![shell, "-c".into(), script, shell_name, text];
        Ok(Turn { session, file })
    }
}

/// Only the session's user can read or write the file.
fn state_file(state: &[u8], user: &Account) -> io::Result<NamedTempFile> {
    let folder = if can_change_user() { STATE_FOLDER } else { USERS_STATE_FOLDER };
    let mut file = tempfile::Builder::new().prefix(".davit-session-").tempfile_in(folder)?;
    file.write_all(state)?;
    fchown(&file, Some(user.uid), None)?;
    Ok(file)
}

impl Turn {
    /// Keeps the state that the command's shell wrote. A shell that was killed wrote none, and changes nothing.
    pub fn leave(mut self) -> Result<(), String> {
        let mut state = Vec::new();
        let mut file = self.file.as_file();
        let read = file.rewind().and_then(|()| file.take(MAX_STATE_BYTES + 1).read_to_end(&mut state));
        if read.is_ok_and(|size| size as u64 > MAX_STATE_BYTES) {
            return Err("the session's variables and functions came to over 1 MiB, so it is as it was before".into());
        }
        if state.trim_ascii_end().ends_with(COMPLETE.as_bytes()) {
            self.session.state = state;
        }
        Ok(())
    }
}
