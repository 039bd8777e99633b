//! Requests about the processes that outlive their clients.

use super::container::User;
use super::exec::{Launch, decode};
use super::{Command, Encoding, Fields, Invalid, Span, Text, UniqueMap, unknown_word};
use davit_guest_protocol::{ProcessConfig, TerminalSize};
use utoipa::ToSchema;

const LONGEST_TIMEOUT: Span = Span::seconds(365 * 24 * 3600);
const LARGEST_SIDE: u16 = 10_000;
/// Linux's signals, in the order of their numbers from 1. They are the same on amd64 and arm64.
const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

#[derive(ToSchema)]
pub struct ProcessSpec {
    /// It is required, except with `tty`, where the default is the user's shell.
    command: Option<Command>,
    /// Variables to set on top of the sandbox's own.
    #[schema(value_type = BTreeMap<String, Text>, required = false)]
    env: UniqueMap<Text>,
    /// The working directory, as an absolute path; by default that of the container.
    workdir: Option<Text>,
    /// The user to run the command as; by default the container's user.
    user: Option<User>,
    /// With `true`, the process's standard input stays open for you to write to.
    stdin: Option<bool>,
    /// Gives the process a terminal of this size. Its output is then all `stdout`.
    tty: Option<TerminalSize>,
    /// How long the process may run before it and its children are killed. By default there is no limit.
    timeout: Option<Span>,
}

/// `prefix` is the path of the map that has the size.
pub fn check_terminal_size(prefix: &str, TerminalSize { cols, rows }: TerminalSize, invalid: &mut Invalid) {
    invalid.require_between(&format!("{prefix}cols"), Some(cols), 1, LARGEST_SIDE);
    invalid.require_between(&format!("{prefix}rows"), Some(rows), 1, LARGEST_SIDE);
}

impl ProcessSpec {
    pub fn from_request(body: &[u8]) -> Result<ProcessConfig, Invalid> {
        let mut fields = Fields::parse(body)?;
        let Self { command, env, workdir, user, stdin, tty, timeout } = Self {
            command: fields.take("command"),
            env: fields.take_or_default("env"),
            workdir: fields.take("workdir"),
            user: fields.take("user"),
            stdin: fields.take("stdin"),
            tty: fields.take("tty"),
            timeout: fields.take("timeout"),
        };
        let mut invalid = fields.finish();
        invalid.require(command.is_some() || tty.is_some(), "command", "is required, unless `tty` is given");
        invalid.require_between("timeout", timeout, Span::millis(100), LONGEST_TIMEOUT);
        tty.into_iter().for_each(|size| check_terminal_size("tty.", size, &mut invalid));
        let config = Launch { command, env, workdir, user, timeout }.into_config(&mut invalid);
        invalid.or(ProcessConfig { stdin: stdin.unwrap_or(false), tty, ..config })
    }
}

#[derive(ToSchema)]
pub struct InputSpec {
    /// What to write to the process's standard input, or to type in its terminal.
    data: Option<String>,
    /// The encoding of `data`; `utf8` by default.
    encoding: Option<Encoding>,
    /// Closes the input after `data`. In a terminal, it types Ctrl-D.
    close: Option<bool>,
}

impl InputSpec {
    /// The bytes, and whether to close the input.
    pub fn from_request(body: &[u8]) -> Result<(Vec<u8>, bool), Invalid> {
        let mut fields = Fields::parse(body)?;
        let Self { data, encoding, close } =
            Self { data: fields.take("data"), encoding: fields.take("encoding"), close: fields.take("close") };
        let mut invalid = fields.finish();
        invalid.require(data.is_some() || close == Some(true), "data", "is required, unless `close` is true");
        let bytes = decode("data", data, encoding.unwrap_or_default(), &mut invalid);
        invalid.or((bytes, close.unwrap_or(false)))
    }
}

#[derive(ToSchema)]
pub struct SignalSpec {
    /// A name such as `SIGTERM` or `INT`, or a number.
    #[schema(required, nullable = false)]
    signal: Option<Text>,
}

impl SignalSpec {
    /// The signal's number.
    pub fn from_request(body: &[u8]) -> Result<i32, Invalid> {
        let mut fields = Fields::parse(body)?;
        let Self { signal } = Self { signal: fields.take("signal") };
        let mut invalid = fields.finish();
        invalid.require(signal.is_some(), "signal", "is required");
        let name = signal.map_or_else(|| "TERM".into(), |name| name.as_str().to_uppercase());
        let name = name.strip_prefix("SIG").unwrap_or(&name);
        let found = (1..).zip(SIGNALS).find(|(number, known)| *known == name || name.parse() == Ok(*number));
        invalid.require(found.is_some(), "signal", unknown_word("signal", name, &SIGNALS));
        invalid.or(found.map_or(0, |(number, _)| number))
    }
}

/// Reads the body of a request to resize a terminal.
pub fn terminal_size(body: &[u8]) -> Result<TerminalSize, Invalid> {
    let mut fields = Fields::parse(body)?;
    let (cols, rows) = (fields.take("cols"), fields.take("rows"));
    let mut invalid = fields.finish();
    invalid.require(cols.is_some(), "cols", "is required");
    invalid.require(rows.is_some(), "rows", "is required");
    let size = TerminalSize { cols: cols.unwrap_or(1), rows: rows.unwrap_or(1) };
    check_terminal_size("", size, &mut invalid);
    invalid.or(size)
}
