//! The requests that a gateway makes for E2B's SDKs. They are Davit's own operations, done for a named user.
//!
//! - `entry` describes files and lists folders.
//! - `watch` reports changes as the SDKs expect them.

mod entry;
mod watch;

pub use watch::Watches;

use crate::account::{Account, can_change_user};
use crate::fs;
use crate::server::{Guest, Outcome, on_thread, reply};
use davit_guest_protocol::channel::{Receiver, Sender};
use davit_guest_protocol::envd::{Entry, METADATA_PREFIX, Metadata, Operation, Request};
use davit_guest_protocol::{Code, ProcessConfig, Refusal};
use entry::Describer;
use std::path::{Component, Path, PathBuf};

/// The user that a request acts for.
struct User {
    account: Account,
    /// The container's working folder, or else the user's home.
    workdir: String,
}

impl User {
    fn find(guest: &Guest, name: Option<&String>) -> Outcome<Self> {
        let unknown = |refusal: Refusal| match can_change_user() {
            true => Code::UserNotFound.because("the sandbox has no such user"),
            false => refusal,
        };
        let account = Account::find(name.unwrap_or(&guest.defaults.user)).map_err(unknown)?;
        let is_home = guest.defaults.workdir == "/" && Path::new(&account.home).is_dir();
        Ok(Self { workdir: if is_home { &account.home } else { &guest.defaults.workdir }.clone(), account })
    }

    /// The absolute path, with no `..`. An empty path is the working folder.
    fn resolve(&self, path: &str) -> String {
        let path = Path::new(if path.is_empty() { self.workdir.as_str() } else { path });
        let mut resolved = PathBuf::from(&self.account.home);
        for part in path.strip_prefix("~").unwrap_or(path).components() {
            match part {
                Component::ParentDir => drop(resolved.pop()),
                Component::CurDir => {}
                part => resolved.push(part),
            }
        }
        resolved.to_string_lossy().into()
    }

    /// Gives a command the folder and the variables that a login would.
    fn log_in(&self, mut config: ProcessConfig) -> ProcessConfig {
        let Account { name, home, .. } = &self.account;
        let home = config.user.is_some().then_some(("HOME", home));
        for (variable, value) in [("USER", name), ("LOGNAME", name)].into_iter().chain(home) {
            config.env.entry(variable.into()).or_insert_with(|| value.clone());
        }
        ProcessConfig { workdir: Some(self.resolve(config.workdir.as_deref().unwrap_or_default())), ..config }
    }
}

pub async fn answer(guest: &Guest, request: Request, sender: &Sender, receiver: Receiver) -> Outcome {
    let processes = &guest.processes;
    match request {
        Request::Run { config, tag } => {
            let launched = User::find(guest, config.user.as_ref())?.log_in(config.clone());
            processes.start_listed(guest, &launched, config, tag)?.follow(sender).await
        }
        Request::Follow { pid } => processes.get(&pid.to_string())?.follow(sender).await,
        Request::ListRunning => reply(sender, Ok(processes.running())).await,
        Request::File { user, path, operation } => {
            let user = User::find(guest, user.as_ref())?;
            on_file(guest, user.resolve(&path), user, operation, sender, receiver).await
        }
        Request::PollWatch { id } => reply(sender, guest.watches.poll(&id).await).await,
        Request::EndWatch { id } => reply(sender, guest.watches.end(&id)).await,
    }
}

async fn on_file(
    guest: &Guest,
    path: String,
    user: User,
    operation: Operation,
    sender: &Sender,
    receiver: Receiver,
) -> Outcome {
    let to_host = sender.clone();
    match operation {
        Operation::Stat => reply(sender, on_thread(move || stat(&path)).await).await,
        Operation::List { depth } => reply(sender, on_thread(move || entry::list(path.as_ref(), depth)).await).await,
        Operation::MakeFolder => reply(sender, on_thread(move || make_folder(&path, &user.account)).await).await,
        Operation::Move { to } => {
            let to = user.resolve(&to);
            reply(sender, on_thread(move || fs::rename(&path, &to, true, &user.account).and_then(|_| stat(&to))).await)
                .await
        }
        Operation::Remove => reply(sender, on_thread(move || remove(&path, &user.account)).await).await,
        Operation::Read => on_thread(move || fs::download_any(&path, to_host)).await,
        Operation::Write { metadata } => {
            reply(sender, on_thread(move || write(&path, metadata, &user.account, receiver)).await).await
        }
        Operation::Watch(options) => watch::stream(path.as_ref(), options, sender).await,
        Operation::StartWatch(options) => reply(sender, guest.watches.start(path.as_ref(), options).await).await,
    }
}

fn stat(path: &str) -> Outcome<Entry> {
    Describer::new().describe(path.as_ref()).map_err(fs::not_found(path.as_ref()))
}

fn make_folder(path: &str, owner: &Account) -> Outcome<Entry> {
    if Path::new(path).is_dir() {
        return Err(Code::FileExists.because(format!("the folder {path} is already there")));
    }
    fs::make_folder(path, None, owner).and_then(|_| stat(path))
}

fn remove(path: &str, user: &Account) -> Outcome {
    match fs::remove(path, true, user) {
        Err(refusal) if refusal.code != Code::FileNotFound => Err(refusal),
        _ => Ok(()),
    }
}

fn write(path: &str, metadata: Metadata, owner: &Account, receiver: Receiver) -> Outcome<Entry> {
    let attributes = metadata.into_iter().map(|(key, value)| (format!("{METADATA_PREFIX}{key}"), value)).collect();
    fs::upload(path, fs::Properties { mode: None, attributes }, owner, receiver).and_then(|()| stat(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_path_is_from_the_users_home_and_an_empty_one_is_the_working_folder() {
        let account = Account { home: "/home/ada".into(), ..Account::find("0").unwrap() };
        let user = User { account, workdir: "/app".into() };
        let paths = ["", "a/./b/", "~", "~/a", "~a", "../../../etc", "/tmp/../var"].map(|path| user.resolve(path));
        assert_eq!(paths, ["/app", "/home/ada/a/b", "/home/ada", "/home/ada/a", "/home/ada/~a", "/etc", "/var"]);
    }
}
