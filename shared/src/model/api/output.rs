//! What comes out of a container.

use crate::model::spec::Encoding;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An answer that is not streamed has up to this much of stdout, and of stderr.
pub const MAX_BUFFERED_BYTES: usize = 1024 * 1024;
/// The most that Cloudflare lets into a Worker on every plan is 100 MB.
pub const MAX_FILE_BYTES: u64 = 100 * 1024 * 1024;
/// An archive's limit allows for the headers around a file that is just at the file limit.
pub const MAX_ARCHIVE_BYTES: u64 = MAX_FILE_BYTES + 64 * 1024;

/// How an exec or a stream of logs ended. It is also the last message of a stream, `end`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Ending {
    /// An exec's exit code; 124 if it timed out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
    /// Whether the exec or stream was still going at its time limit, and was ended.
    pub timed_out: bool,
    /// Whether there was more than 1 MiB of stdout or of stderr. An exec keeps the start, and logs keep the end.
    pub truncated: bool,
    /// Logs only: lines may be missing, since the node has dropped its oldest or only the last have been kept.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gap: bool,
    /// An exec only: whether the command was killed because its container ran out of memory.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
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
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Output {
    #[serde(flatten)]
    #[schema(inline)]
    pub ending: Ending,
    pub stdout: String,
    pub stderr: String,
    pub encoding: Encoding,
    /// Whether bytes that are not UTF-8 were replaced. Ask for `base64` to have them as they are.
    pub lossy: bool,
    /// For a service: which container the output is from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<super::ReplicaTask>,
    /// Set if Davit lost the command after the response had begun, which happens after 3 s. There is then no
    /// `exit_code`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<super::Problem>,
}

/// The data of a stream's `stdout` and `stderr` messages.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Piece {
    pub data: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stats {
    /// Cores in use, over about a second.
    pub cpu: f64,
    /// The memory in use, without the file cache that the kernel would give up first.
    pub memory_bytes: u64,
    pub memory_limit_bytes: u64,
    pub processes: u64,
    /// The time since the container last started.
    pub uptime_seconds: f64,
}

/// A file that was written.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WrittenFile {
    pub path: String,
    pub size: u64,
}
