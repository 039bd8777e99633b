//! What a guest answers with. Most of these are the API's own types too.

use serde::{Deserialize, Serialize};
use std::ops::Not;

/// How an exec, a process or a stream of logs ended. It is also the last message of a stream, `end`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Ending {
    /// The command's exit code; 124 if it timed out. Logs have none, nor has a process that is still running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
    /// Whether the command or stream was still going at its time limit, and was ended.
    pub timed_out: bool,
    /// Whether there was more than 1 MiB of stdout or of stderr. An exec keeps the start, and logs keep the end.
    pub truncated: bool,
    /// Whether some output may be missing, since only the newest is kept. An exec has no gaps.
    #[serde(skip_serializing_if = "Not::not")]
    pub gap: bool,
    /// Whether the command was killed because its container ran out of memory.
    #[serde(skip_serializing_if = "Not::not")]
    pub oom_killed: bool,
    /// For people: why an exec failed, and the field of the spec that would help, where Davit can tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

/// The exit codes that the API gives a command that has none of its own. They are those of `timeout` and of a shell.
impl Ending {
    pub const TIMED_OUT: i64 = 124;
    pub const NOT_STARTED: i64 = 126;
    pub const KILLED: i64 = 137;

    pub fn with_code(code: i64) -> Self {
        Self { exit_code: Some(code), ..Self::default() }
    }

    pub fn timed_out() -> Self {
        Self { timed_out: true, ..Self::with_code(Self::TIMED_OUT) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ProcessState {
    Running,
    Exited,
}

/// A command that runs whether or not a client is connected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Process {
    pub id: String,
    /// The process's id inside its container.
    pub pid: u32,
    /// The program and its arguments, cut to about 1 KiB.
    pub command: Vec<String>,
    pub state: ProcessState,
    /// The exit code, once the process has ended: 124 if it timed out, and 128 plus the number of a signal that ended it.
    pub exit_code: Option<i64>,
    pub timed_out: bool,
    /// Whether the process was killed because its container ran out of memory.
    pub oom_killed: bool,
    /// The size of the process's terminal, if it has one.
    pub tty: Option<crate::TerminalSize>,
    #[cfg_attr(feature = "schema", schema(format = DateTime))]
    pub started_at: String,
    /// How many bytes the process has printed, which is the `offset` of its next output.
    pub offset: u64,
}

/// A place in a process's output. It is the data of a stream's `gap` message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Position {
    /// How many bytes of stdout and stderr together come before it.
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Directory,
    Symlink,
    /// A pipe, a socket or a device.
    Other,
}

/// A file, a folder or a link. A link is described itself, and not followed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct FileInfo {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: FileKind,
    /// In bytes.
    pub size: u64,
    /// The permissions, in octal.
    pub mode: String,
    pub uid: u32,
    pub gid: u32,
    #[cfg_attr(feature = "schema", schema(format = DateTime))]
    pub modified_at: String,
    /// Where a link points.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Whether the name or the target is not UTF-8, so that some of its bytes are shown as U+FFFD.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub lossy: bool,
}

/// One page of what is in a folder, in the order of the names' bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Folder {
    pub items: Vec<FileInfo>,
    /// Give this as `cursor` for the next page. It is null on the last.
    pub next_cursor: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Match {
    pub path: String,
    #[serde(rename = "type")]
    pub kind: FileKind,
    /// In a search by content, the line's number, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// In a search by content, up to 1 KiB of the line, from just before the match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Whether the path is not UTF-8, so that some of its bytes are shown as U+FFFD.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub lossy: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Matches {
    pub items: Vec<Match>,
    /// Whether there may be more: the search reached its `limit`, ran for 30 s, or could not read all of some file.
    pub truncated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum FileEventKind {
    Created,
    Modified,
    Removed,
    /// Changes came too fast, and some were lost. List the folder again.
    Overflow,
}

/// The data of a watch's `change` message. A move is a removal and a creation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct FileEvent {
    #[serde(rename = "type")]
    pub kind: FileEventKind,
    pub path: String,
}

/// A download's size and mode, which are sent before its bytes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileHead {
    /// `None` for an archive that is made as it is sent.
    pub size: Option<u64>,
    pub mode: u32,
}

/// A TCP port on which something in the container is listening.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Listener {
    pub port: u16,
    /// The address that the port is bound to, such as `127.0.0.1` or `0.0.0.0`.
    pub address: String,
    /// For a sandbox: the port's URL on the gateway.
    pub url: Option<String>,
}

/// How hard the processes that the guest started are working.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CpuUse {
    /// Cores in use, over about a second.
    pub cores: f64,
}
