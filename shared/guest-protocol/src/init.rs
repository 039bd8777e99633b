//! What the guest is given where it is a container's first process, as on Nomad. It then holds the container's own
//! command back until [`crate::Request::Launch`].

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The folder that has Nomad's three folders in it. Only root may enter it.
pub const FOLDER: &str = "/.davit-task";
/// The [`Task`], as JSON.
pub const TASK_PATH: &str = "/.davit-task/secrets/task.json";
/// A file that belongs to the container's user. The loader writes it, and says what is in it.
pub const USER_PATH: &str = "/.davit-task/alloc/data/user";
/// The folder in which Nomad keeps the container's output.
pub const LOGS_PATH: &str = "/.davit-task/alloc/logs";

/// The exit code of a container that could not be set up. Its stderr has the cause.
pub const SETUP_FAILED: u8 = 125;

/// The parts of a container's description that are users' text, which Nomad would interpolate. It has no `Debug`, since
/// it has secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    /// The guest's key.
    pub key: String,
    /// The words that replace the last word of the container's command line.
    pub command: Option<Vec<String>>,
    pub env: BTreeMap<String, String>,
    pub workdir: Option<String>,
    /// The paths at which volumes are mounted.
    pub volumes: Vec<String>,
    /// With `false`, the container's own command becomes PID 1.
    pub init: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Usage {
    /// The cores in use, over a second.
    pub cores: f64,
    /// The memory in use, without the file cache that the kernel would give up first.
    pub memory_bytes: u64,
    #[serde(default)]
    pub cache_bytes: u64,
    pub processes: u64,
    /// When this was read, in milliseconds since 1970 by the machine's clock.
    pub at_ms: i64,
}
