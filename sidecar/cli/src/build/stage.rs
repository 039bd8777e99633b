//! Carries out a Dockerfile's steps in a sandbox.

use super::context::Context;
use super::dockerfile::{Action, CommandLine, Copy, CopySource};
use super::words::{Expander, Variables};
use crate::client::Client;
use crate::copy::Remote;
use crate::{container, output};
use anyhow::{Context as _, Result, bail, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use std::io::{self, Cursor, Write};
use std::path::Path;

/// Where uploads wait. A snapshot leaves out the names at the top that begin with `.davit-`.
const STAGING: &str = "/.davit-build";
const STEP_TIMEOUT: &str = "6h";
const TAR_ENDINGS: [&str; 7] = [".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz"];

/// Defines `make_folder PATH OWNER`, which gives only the folders that it makes to the owner.
const MAKE_FOLDER: &str = r#"make_folder() {
  [ -d "$1" ] || { make_folder "$(dirname "$1")" "$2" && mkdir -m 755 "$1" && chown "$2" "$1"; }
}"#;

/// Moves an upload into place. The arguments are the upload, its kind, its destination, its owner and its mode.
const PLACE: &str = r#"set -e
chown -hR "$4" "$1"
[ -z "$5" ] || chmod -R "$5" "$1"
case $2 in
  file) make_folder "$(dirname "$3")" "$4"; cp -af "$1" "$3" ;;
  into) make_folder "$3" "$4"; cp -af "$1" "$3/" ;;
  tar) make_folder "$3" "$4"; tar -xpf "$1" -C "$3" ;;
  folder)
    make_folder "$3" "$4"
    for item in "$1"/* "$1"/.[!.]* "$1"/..?*; do
      if [ -e "$item" ] || [ -L "$item" ]; then cp -af "$item" "$3/"; fi
    done ;;
esac
rm -rf "$1""#;

/// What the steps so far have set for the template.
#[derive(Default)]
pub struct Settings {
    pub env: Variables,
    pub user: Option<String>,
    pub workdir: Option<String>,
    pub command: Option<Vec<String>>,
    pub entrypoint: Option<Vec<String>>,
    pub stop_signal: Option<String>,
}

/// Reads `ARG`s. One with no default of its own takes it from `defaults`.
pub fn declare(words: Vec<String>, given: &Variables, defaults: &Variables) -> Variables {
    let argument = |word: String| {
        let (name, default) = word.split_once('=').map_or((&*word, None), |(name, default)| (name, Some(default)));
        let value = given.get(name).map(String::as_str).or(default).or(defaults.get(name).map(String::as_str))?;
        Some((name.to_owned(), value.to_owned()))
    };
    words.into_iter().filter_map(argument).collect()
}

pub struct Stage<'a> {
    pub client: &'a Client,
    pub sandbox: &'a str,
    pub context: &'a Context,
    pub escape: char,
    /// The values of `--build-arg`, and of the `ARG`s before `FROM`.
    pub given: (&'a Variables, &'a Variables),
    pub image_env: Variables,
    pub image_workdir: String,
    pub arguments: Variables,
    pub shell: Vec<String>,
    pub settings: Settings,
}

impl Stage<'_> {
    async fn exec(&self, mut body: Value, take: impl FnMut(bool, &[u8]) -> io::Result<()>) -> Result<()> {
        (body["timeout"], body["encoding"]) = (STEP_TIMEOUT.into(), "base64".into());
        let request = self.client.slow_request(Method::POST, &["sandboxes", self.sandbox, "exec"]).json(&body);
        let ending = container::read_stream(self.client, request, take).await?;
        ending.hint.inspect(|hint| output::progress(&format!("davit: {hint}")));
        match ending.exit_code {
            Some(0) => Ok(()),
            code => bail!("the step exited with code {}", output::or_dash(code)),
        }
    }

    async fn run(&self, body: Value) -> Result<()> {
        self.exec(body, |_, bytes| io::stderr().write_all(bytes)).await
    }

    async fn run_as_root(&self, script: &str, arguments: &[&str]) -> Result<()> {
        let script = format!("{MAKE_FOLDER}\n{script}");
        self.run(json!({"command": ([&["sh", "-c", &script, "sh"], arguments].concat()), "user": "0", "workdir": "/"}))
            .await
    }

    /// Learns the image's own variables and working directory, which the steps may build on.
    pub async fn begin(&mut self) -> Result<()> {
        let mut printed = Vec::new();
        let command = ["sh", "-c", r#"printf '%s\0' "$(pwd)"; cat /proc/$$/environ"#];
        self.exec(json!({"command": command}), |_, bytes| printed.write_all(bytes)).await?;
        let printed = String::from_utf8_lossy(&printed);
        let mut fields = printed.split('\0');
        self.image_workdir = fields.next().unwrap_or("/").into();
        self.image_env =
            fields.filter_map(|it| it.split_once('=')).map(|(name, it)| (name.into(), it.into())).collect();
        self.run_as_root(r#"mkdir -m 777 "$1""#, &[STAGING]).await
    }

    /// The variables that the steps have set. As in Docker, any `ENV` wins over an `ARG`.
    fn own_variables(&self) -> Variables {
        self.arguments.iter().chain(&self.settings.env).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    fn expand<T>(&self, read: impl FnOnce(Expander) -> Result<T>) -> Result<T> {
        let variables = self.image_env.clone().into_iter().chain(self.own_variables()).collect();
        read(Expander { variables: &variables, escape: self.escape })
    }

    fn word(&self, text: &str) -> Result<String> {
        self.expand(|it| it.whole(text))
    }

    fn absolute(&self, path: &str) -> String {
        let base = self.settings.workdir.as_ref().unwrap_or(&self.image_workdir);
        Path::new(base).join(path).components().as_path().to_string_lossy().into()
    }

    fn words_of(&self, command: &CommandLine) -> Vec<String> {
        match command {
            CommandLine::List(words) => words.clone(),
            CommandLine::Script(text) | CommandLine::Program(text) => {
                [&self.shell[..], std::slice::from_ref(text)].concat()
            }
        }
    }

    fn remote<'a>(&'a self, path: &'a str) -> Remote<'a> {
        Remote { client: self.client, subject: self.sandbox.to_owned().into(), path }
    }

    async fn run_step(&self, command: &CommandLine) -> Result<()> {
        let mut words = self.words_of(command);
        if let CommandLine::Program(text) = command {
            words = vec![format!("{STAGING}/program")];
            self.remote(&words[0]).put_file(&[("path", &words[0]), ("mode", "755")], Cursor::new(text.clone())).await?;
        }
        let Settings { user, workdir, .. } = &self.settings;
        self.run(json!({"command": words, "env": self.own_variables(), "user": user, "workdir": workdir})).await
    }

    async fn copy(&self, copy: &Copy) -> Result<()> {
        let written = self.word(&copy.destination)?;
        let (destination, is_folder) = (self.absolute(&written), written.ends_with('/') || written.ends_with('.'));
        let owner = self.word(copy.owner.as_deref().unwrap_or("0"))?;
        let owner = if owner.contains(':') { owner } else { format!("{owner}:{owner}") };
        let mode = self.word(copy.mode.as_deref().unwrap_or_default())?;
        let place = async |upload: &str, kind: &str| {
            self.run_as_root(PLACE, &[upload, kind, &destination, &owner, &mode]).await
        };
        let mut found = Vec::new();
        for source in &copy.sources {
            match source {
                CopySource::Path(path) => found.extend(self.context.find(&self.word(path)?)?),
                CopySource::Text { text, has_variables } => {
                    let text = if *has_variables { self.expand(|it| it.document(text))? } else { text.clone() };
                    let upload = &format!("{STAGING}/text");
                    self.remote(upload).put_file(&[("path", upload), ("mode", "644")], Cursor::new(text)).await?;
                    place(upload, "file").await?;
                }
            }
        }
        ensure!(is_folder || found.len() <= 1, "with several sources, the destination must end in `/`");
        for (name, path) in found {
            let name = name.to_str().with_context(|| format!("{} has no name in UTF-8", path.display()))?;
            let kind = match () {
                () if path.is_dir() => "folder",
                () if copy.unpacks && TAR_ENDINGS.iter().any(|ending| name.ends_with(ending)) => "tar",
                () if is_folder => "into",
                () => "file",
            };
            let upload = &format!("{STAGING}/{}", if kind == "folder" { "folder" } else { name });
            self.remote(upload).upload(&path, &|path| self.context.has(path)).await?;
            place(upload, kind).await?;
        }
        Ok(())
    }

    fn set_env(&mut self, text: &str) -> Result<()> {
        let pairs = match text.split_once(char::is_whitespace) {
            Some((name, value)) if !name.contains('=') => vec![format!("{name}={}", self.word(value.trim_start())?)],
            _ => self.expand(|it| it.words(text))?,
        };
        for pair in pairs {
            let (name, value) = pair.split_once('=').context("`ENV` takes NAME=VALUE")?;
            self.settings.env.insert(name.into(), value.into());
        }
        Ok(())
    }

    pub async fn take(&mut self, action: &Action) -> Result<()> {
        match action {
            Action::Arg(text) => {
                let declared = declare(self.expand(|it| it.words(text))?, self.given.0, self.given.1);
                self.arguments.extend(declared);
            }
            Action::Env(text) => self.set_env(text)?,
            Action::Run(command) => self.run_step(command).await?,
            Action::Copy(copy) => self.copy(copy).await?,
            Action::Workdir(path) => {
                let path = self.absolute(&self.word(path)?);
                self.run_as_root(r#"make_folder "$@""#, &[&path, self.settings.user.as_deref().unwrap_or("0")]).await?;
                self.settings.workdir = Some(path);
            }
            Action::User(user) => self.settings.user = Some(self.word(user)?),
            Action::Shell(words) => self.shell.clone_from(words),
            Action::Cmd(command) => self.settings.command = Some(self.words_of(command)),
            Action::Entrypoint(command) => self.settings.entrypoint = Some(self.words_of(command)),
            Action::StopSignal(signal) => self.settings.stop_signal = Some(self.word(signal)?),
            Action::Skip => output::progress("davit: this instruction has no effect on a template"),
        }
        Ok(())
    }
}
