//! A command to run in a sandbox.

use super::container::{User, check_variable_name};
use super::scalar::checked_string;
use super::{Command, Fields, Invalid, Span, Text, UniqueMap, unknown_word};
use data_encoding::BASE64;
use davit_guest_protocol::{Exec, ProcessConfig};
use serde::{Deserialize, Serialize};
use std::str::FromStr;
use utoipa::ToSchema;

const DEFAULT_TIMEOUT: Span = Span::seconds(120);
const LONGEST_TIMEOUT: Span = Span::seconds(24 * 3600);
/// The size limit of the command and its variables together.
const MAX_EXEC_BYTES: usize = 128 * 1024;

/// How bytes are written in JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    /// Bytes that are not UTF-8 become U+FFFD.
    #[default]
    Utf8,
    Base64,
}

impl FromStr for Encoding {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "utf8" => Ok(Self::Utf8),
            "base64" => Ok(Self::Base64),
            _ => Err(unknown_word("encoding", text, &["utf8", "base64"])),
        }
    }
}

#[derive(ToSchema)]
pub struct ExecSpec {
    #[schema(required, nullable = false)]
    command: Option<Command>,
    /// Variables to set on top of the sandbox's own.
    #[schema(value_type = BTreeMap<String, Text>, required = false)]
    env: UniqueMap<Text>,
    /// The working directory, as an absolute path; by default that of the container.
    workdir: Option<Text>,
    /// The user to run the command as; by default the container's user.
    user: Option<User>,
    /// What is written to the command's standard input, which is then closed.
    stdin: Option<String>,
    /// How long the command may run before it and its children are killed; 120s by default, and up to 24h.
    timeout: Option<Span>,
    /// The encoding of `stdin` and of the output; `utf8` by default.
    encoding: Option<Encoding>,
    /// Runs the command in this session, which keeps its working folder and variables from one command to the next.
    session: Option<SessionName>,
}

checked_string!(SessionName, check_session_name, [String, Number], "Up to 64 letters, digits, `-` and `_`.");

fn check_session_name(name: &str) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_plain && (1..=64).contains(&name.len()) {
        Ok(())
    } else {
        Err("must be 1 to 64 letters, digits, `-` and `_`".into())
    }
}

/// The fields that an exec and a process share.
pub(super) struct Launch {
    pub command: Option<Command>,
    pub env: UniqueMap<Text>,
    pub workdir: Option<Text>,
    pub user: Option<User>,
    pub timeout: Option<Span>,
}

impl Launch {
    pub fn into_config(self, invalid: &mut Invalid) -> ProcessConfig {
        let Self { command, env, workdir, user, timeout } = self;
        env.0.keys().for_each(|name| check_variable_name("env", name, invalid));
        let absolute = workdir.as_ref().is_none_or(|path| path.as_str().starts_with('/'));
        invalid.require(absolute, "workdir", "must be an absolute path");
        let config = ProcessConfig {
            command: command.as_ref().map(Command::argv).unwrap_or_default(),
            env: env.to_strings(),
            workdir: workdir.as_ref().map(ToString::to_string),
            user: user.as_ref().map(ToString::to_string),
            timeout_ms: timeout.map(|timeout| timeout.0.as_millis() as u64),
            ..ProcessConfig::default()
        };
        let size = serde_json::to_string(&(&config.command, &config.env, &config.workdir)).expect("it is text").len();
        invalid.require(size <= MAX_EXEC_BYTES, "command", "the limit is 128 KiB, with `env`; send more as `stdin`");
        config
    }
}

/// The bytes that a field holds.
pub(super) fn decode(field: &str, text: Option<String>, encoding: Encoding, invalid: &mut Invalid) -> Vec<u8> {
    let bytes = text.unwrap_or_default().into_bytes();
    match encoding {
        Encoding::Utf8 => bytes,
        Encoding::Base64 => BASE64
            .decode(&bytes)
            .map_err(|why| invalid.note(field, format_args!("is not base64: {why}")))
            .unwrap_or_default(),
    }
}

impl ExecSpec {
    /// The command, its input, and how its output is to be written.
    pub fn from_request(body: &[u8]) -> Result<(Exec, Vec<u8>, Encoding), Invalid> {
        let mut fields = Fields::parse(body)?;
        let Self { command, env, workdir, user, stdin, timeout, encoding, session } = Self {
            command: fields.take("command"),
            env: fields.take_or_default("env"),
            workdir: fields.take("workdir"),
            user: fields.take("user"),
            stdin: fields.take("stdin"),
            timeout: fields.take("timeout"),
            encoding: fields.take("encoding"),
            session: fields.take("session"),
        };
        let mut invalid = fields.finish();
        invalid.require(command.is_some(), "command", "is required");
        invalid.require_between("timeout", timeout, Span::millis(100), LONGEST_TIMEOUT);
        let (encoding, timeout) = (encoding.unwrap_or_default(), timeout.or(Some(DEFAULT_TIMEOUT)));
        let config = Launch { command, env, workdir, user, timeout }.into_config(&mut invalid);
        let input = decode("stdin", stdin, encoding, &mut invalid);
        let config = ProcessConfig { stdin: !input.is_empty(), ..config };
        invalid.or((Exec { config, session: session.map(|name| name.to_string()), ..Exec::default() }, input, encoding))
    }
}
