//! Runs the functions of `host.sh` on the host. It uses the user's own `ssh`, so that their keys, their agent and their
//! `~/.ssh/config` all apply.

use anyhow::{Context, Result, bail, ensure};
use davit_shared::model::shell::quoted;
use std::process::{Command, Stdio};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

const SCRIPT: &str = include_str!("host.sh");
/// The login's own shell may be any, so it is only asked to start `sh`.
const AS_ROOT: &str = r#"[ "$(id -u)" = 0 ] || sudo="sudo -n"; exec $sudo bash -c "$0" davit "$SSH_CONNECTION" "$@""#;
/// The exit code of `ssh` itself, when it cannot log in.
const SSH_FAILED: i32 = 255;
const LINES_SHOWN: usize = 30;

pub struct Remote {
    /// The arguments of `ssh`, up to and with the destination.
    arguments: Vec<String>,
    folder: String,
    /// Holds the socket through which all calls share one login.
    _control: TempDir,
}

impl Remote {
    /// `target` is `[USER@]HOST[:PORT]`, and `options` are as `ssh -o` takes them.
    pub fn new(target: &str, options: &[String], folder: &str) -> Result<Self> {
        let url = reqwest::Url::parse(&format!("ssh://{target}"))
            .ok()
            .filter(|url| url.path().is_empty() && url.password().is_none());
        let url =
            url.filter(|url| url.has_host()).context("the host must be like root@203.0.113.7, or admin@box:2222")?;
        let control = tempfile::Builder::new().prefix("davit").tempdir_in("/tmp")?;
        let shared = format!("ControlPath={}/ssh", control.path().display());
        let own = [&shared, "ControlMaster=auto", "ControlPersist=300", "ConnectTimeout=60", "ServerAliveInterval=30"];
        let mut arguments: Vec<_> = options.iter().map(String::as_str).chain(own).map(|it| format!("-o{it}")).collect();
        arguments.extend(url.port().map(|port| format!("-p{port}")));
        arguments.extend(Some(url.username()).filter(|user| !user.is_empty()).map(|user| format!("-l{user}")));
        arguments.extend(["--", url.host_str().unwrap_or_default().trim_matches(['[', ']'])].map(String::from));
        Ok(Self { arguments, folder: folder.into(), _control: control })
    }

    /// The name or the address that `ssh` dials, which an entry in `~/.ssh/config` may have given.
    pub fn host_name(&self) -> Result<String> {
        let settings = Command::new("ssh").arg("-G").args(&self.arguments).output().context("cannot run ssh")?.stdout;
        let name = String::from_utf8_lossy(&settings)
            .lines()
            .find_map(|line| line.strip_prefix("hostname ").map(String::from));
        name.context("ssh does not take these options")
    }

    pub async fn call(&self, words: &[&str]) -> Result<String> {
        self.feed(words, &[]).await
    }

    /// Runs a function with this on its standard input, and answers with what it printed.
    pub async fn feed(&self, words: &[&str], input: &[u8]) -> Result<String> {
        let words = ["sh", "-c", AS_ROOT, SCRIPT, &self.folder].into_iter().chain(words.iter().copied());
        let mut ssh = tokio::process::Command::new("ssh");
        ssh.arg("-T").args(&self.arguments).arg(Vec::from_iter(words.map(quoted)).join(" "));
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut ssh = ssh.spawn().context("cannot run ssh")?;
        let mut stdin = ssh.stdin.take().expect("it is piped");
        // A function that fails reads no further, and its own words say more than the broken pipe would.
        let (_, ended) = tokio::join!(async move { stdin.write_all(input).await }, ssh.wait_with_output());
        let ended = ended?;
        let said = String::from_utf8_lossy(&ended.stderr);
        let lines: Vec<_> = said.lines().collect();
        let said = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
        if ended.status.code() == Some(SSH_FAILED) {
            bail!("ssh cannot log in: {said}");
        }
        ensure!(!said.starts_with("sudo: a password"), "the user must be root, or have sudo with no password");
        ensure!(ended.status.success(), "{said}");
        Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        _ = Command::new("ssh").arg("-Oexit").args(&self.arguments).output();
    }
}
