//! A command to run in a sandbox.

use super::container::{User, check_variable_name};
use super::{Command, Fields, Invalid, Span, Text, UniqueMap, unknown_word};
use data_encoding::BASE64;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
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
}

/// An [`ExecSpec`] with its defaults filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exec {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub workdir: Option<String>,
    pub user: Option<String>,
    pub timeout: Span,
}

impl Exec {
    pub fn plain(command: Vec<String>, timeout: Span) -> Self {
        Self { command, env: BTreeMap::new(), workdir: None, user: None, timeout }
    }
}

impl ExecSpec {
    /// The command, its input, and how its output is to be written.
    pub fn from_request(body: &[u8]) -> Result<(Exec, Vec<u8>, Encoding), Invalid> {
        let mut fields = Fields::parse(body)?;
        let Self { command, env, workdir, user, stdin, timeout, encoding } = Self {
            command: fields.take("command"),
            env: fields.take_or_default("env"),
            workdir: fields.take("workdir"),
            user: fields.take("user"),
            stdin: fields.take("stdin"),
            timeout: fields.take("timeout"),
            encoding: fields.take("encoding"),
        };
        let mut invalid = fields.finish();
        invalid.require(command.is_some(), "command", "is required");
        env.0.keys().for_each(|name| check_variable_name("env", name, &mut invalid));
        let absolute = workdir.as_ref().is_none_or(|path| path.as_str().starts_with('/'));
        invalid.require(absolute, "workdir", "must be an absolute path");
        invalid.require_between("timeout", timeout, Span::millis(100), LONGEST_TIMEOUT);
        let (encoding, stdin) = (encoding.unwrap_or_default(), stdin.unwrap_or_default().into_bytes());
        let stdin = match encoding {
            Encoding::Utf8 => stdin,
            Encoding::Base64 => BASE64
                .decode(&stdin)
                .map_err(|why| invalid.note("stdin", format_args!("is not base64: {why}")))
                .unwrap_or_default(),
        };
        let exec = Exec {
            command: command.as_ref().map(Command::argv).unwrap_or_default(),
            env: env.0.into_iter().map(|(name, value)| (name, value.to_string())).collect(),
            workdir: workdir.as_ref().map(ToString::to_string),
            user: user.as_ref().map(ToString::to_string),
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        };
        let size = serde_json::to_string(&exec).expect("an exec is plain data").len();
        invalid.require(size <= MAX_EXEC_BYTES, "command", "the limit is 128 KiB, with `env`; send more as `stdin`");
        invalid.or((exec, stdin, encoding))
    }
}
