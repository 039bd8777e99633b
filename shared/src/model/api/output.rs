//! What comes out of a container.

use crate::model::spec::Encoding;
use crate::model::time::Timestamp;
use davit_guest_protocol::{Ending, Position};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The most that Cloudflare lets into a Worker on every plan is 100 MB.
pub const MAX_FILE_BYTES: u64 = 100 * 1024 * 1024;
/// An archive's limit allows for the headers around a file that is just at the file limit.
pub const MAX_ARCHIVE_BYTES: u64 = MAX_FILE_BYTES + 64 * 1024;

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
    /// For a process: the `offset` to ask for next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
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
    /// For a process: the `offset` at which its output goes on after this piece.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stats {
    /// Cores in use, over about a second.
    pub cpu: f64,
    /// The memory in use, without the file cache that the kernel would give up first.
    pub memory_bytes: u64,
    pub memory_limit_bytes: u64,
    /// The file cache that `memory_bytes` leaves out.
    #[serde(default)]
    pub cache_bytes: u64,
    /// What the container has written outside its volumes. Null on a node that lacks the capability `disk`.
    pub disk_bytes: Option<u64>,
    /// The container's `resources.disk`, if it has one.
    pub disk_limit_bytes: Option<u64>,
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

/// A way into one container through the gateway, for terminals, forwarded ports and large files.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Connection {
    /// Add a route to it, such as `/exec`, `/files` or `/terminal`.
    pub url: String,
    /// Send it as a bearer token, or as `?davit_token=`. It is shown only here.
    pub token: String,
    /// After this time the token opens nothing new. What it has opened lasts as long as the API key that asked for it.
    pub expires_at: Timestamp,
    /// For a service: which container the token is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<super::ReplicaTask>,
}

/// A text message on one of the gateway's WebSockets.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum SocketMessage {
    /// A terminal's first message. Each byte that follows adds one to the offset.
    Attached {
        process: String,
        offset: u64,
    },
    Gap(Position),
    /// From a terminal's client.
    Resize {
        cols: u16,
        rows: u16,
    },
    End(Ending),
    Error {
        problem: super::Problem,
    },
}

impl SocketMessage {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it is plain data")
    }
}
