//! What a sidecar asks of the *monitor*, and what it answers. The monitor is a static program that runs in a helper
//! container on each node. It kills a container that outgrows its disk limit or is filling the node's disk, and it counts
//! the CPU time that containers use. Its source is in `program`.
//!
//! Each message is one line of JSON, on the monitor's stdin or stdout. Every sidecar that is attached sees every answer.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Debug, Serialize, Deserialize)]
pub struct Message<T> {
    /// An answer has the id of its request.
    pub id: u64,
    pub body: T,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Watches a container, or changes its limit. Answered with `()`.
    Watch(Watched),
    /// Watches a container that is about to start. Answered with an `Option<Refusal>`.
    Admit(Watched),
    /// Answered with the ids of the containers that are watched.
    List,
    /// Answered with a container's [`Report`], and has the container measured again.
    Report(String),
    /// Answered with a `Result` of the seccomp profile that Docker has given the monitor, which is null if it gives none.
    Seccomp,
    /// Answered with an `Option<CpuBatch>`. The same batch is given until a request names it as `stored`.
    Collect { stored: Option<String> },
}

/// A container, with the node's folders that it can write to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watched {
    pub id: String,
    /// The resource that the container's CPU time counts for.
    pub resource: String,
    /// The most bytes that its root filesystem may take.
    pub limit: Option<u64>,
    /// The upper folder of its overlay. Without this, the monitor looks for it among the node's mounts.
    pub layer: Option<String>,
    /// The mounts that count as its root filesystem: the volumes that its image declares, and files such as `/etc/hosts`.
    pub mounted_in_root: Vec<String>,
    pub volumes: Vec<String>,
}

/// Why a container may not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The node's disk is nearly full, and the container is over its limit or has been killed for filling it.
    NoSpace,
    /// The monitor is still freeing the space that its last run set aside.
    Busy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KillReason {
    OverLimit,
    FillingNode,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The bytes that the root filesystem took when it was last measured.
    pub root: Option<u64>,
    pub limit: Option<u64>,
    /// Set if the monitor ended the container's last run.
    pub killed: Option<KillReason>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuBatch {
    pub id: String,
    /// The milliseconds of CPU time that no earlier batch has, by resource.
    pub milliseconds: BTreeMap<String, u64>,
}
