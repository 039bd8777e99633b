//! How much may go on at once on one node, across all sidecars. Each activity has its own gate, so
//! slow pulls or stops never hold up starts. Whoever finds a gate full gives the lease back, so a
//! sick node can tie up only this many of a sidecar's hands.

use super::Op;
use davit_shared::store::{Allocation, Gate};

const STARTS: u32 = 8;
const STOPS: u32 = 8;
const PROBES: u32 = 12;
const PULLS: u32 = 3;

fn gate(allocation: &Allocation, activity: &str, limit: u32, what: &str) -> (Gate, String) {
    let node = &allocation.node;
    (Gate { name: format!("{}:{activity}", node.id), limit }, format!("{what} on node {}", node.name))
}

/// The gate for an op, and what to say while waiting for it.
pub fn of(op: Op, allocation: &Allocation) -> (Gate, String) {
    match op {
        Op::Pull | Op::Create | Op::Start | Op::Restart => gate(allocation, "start", STARTS, "its turn to start"),
        Op::Probe(_) | Op::CallUnhealthy => gate(allocation, "probe", PROBES, "its turn to be probed"),
        Op::Stop | Op::KeepStopped | Op::Remove | Op::Abandon => gate(allocation, "stop", STOPS, "its turn to stop"),
    }
}

/// The first lets one holder pull an image while the others wait for it.
pub fn of_download(allocation: &Allocation) -> [(Gate, String); 2] {
    let image = allocation.spec.image.with_tag();
    [
        gate(allocation, &format!("image:{image}"), 1, &format!("the pull of {image}")),
        gate(allocation, "pull", PULLS, "its turn to pull"),
    ]
}
