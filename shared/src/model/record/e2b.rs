//! The fields of a sandbox's record that only E2B's SDKs need.

use crate::model::access::KeyRef;
use crate::model::sparse::sparse;
use serde::{Deserialize, Serialize};

sparse! {
    pub struct E2bRecord {
        /// The API keys that have been given an access token, newest first.
        pub keys: Vec<KeyRef>,
        /// Set if the sandbox was created through E2B's API.
        pub timeout: Option<Timeout>,
    }

    /// A limit on each run of a sandbox. Unlike a `ttl`, it does not count while the sandbox is paused or stopped.
    pub struct Timeout {
        /// The length of the first run, in milliseconds.
        pub run_ms: u64,
        pub action: TimeoutAction,
        /// Whether a request wakes the sandbox from a pause.
        pub auto_resume: bool,
        /// How long the sandbox is kept while it is paused or stopped, in milliseconds. `None` is for ever.
        pub retention_ms: Option<u64>,
        pub stage: RunStage,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeoutAction {
    #[default]
    Delete,
    Pause,
    Stop,
}

/// Where a sandbox is in its run, which says what its record's `expires_at` is the time of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStage {
    /// The sandbox has never been ready. It is deleted when it expires.
    #[default]
    Creating,
    /// The timeout's action is taken when the sandbox expires.
    Running,
    /// The sandbox is paused or stopped. It expires at the end of its retention. Its run had this much time left.
    Suspended { left_ms: u64 },
    /// A run of this length begins once the sandbox is ready. Until then it does not expire.
    Resuming { run_ms: u64 },
}
