//! How much may go on at once on one node, across all sidecars. Each activity has its own semaphore, so slow pulls or
//! stops never hold up starts. Whoever finds a semaphore full gives the lease back, so a sick node can tie up only this
//! many of a sidecar's leases. Work that lasts as long as a tenant likes is bounded by project instead, so that it
//! holds up no other project.

use super::Op;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, NodeName, Project};
use davit_shared::model::spec::Image;
use davit_shared::store::{Semaphore, start_semaphore};

const STARTS: u32 = 8;
const STOPS: u32 = 8;
const PROBES: u32 = 12;
const PAUSES: u32 = 12;
const PULLS: u32 = 3;
/// A project's limit of probes or pulls is this many times less than the node's.
const PROJECTS_AT_FULL_PACE: u32 = 4;
const COPIES: u32 = 2;
const LOCAL_COPIES: u32 = 4;
const SNAPSHOTS: u32 = 2;
const HOOKS: u32 = 16;
const QUESTIONS: u32 = 8;

fn semaphore(node: &NodeName, activity: &str, limit: u32, what: &str) -> (Semaphore, String) {
    (Semaphore { name: format!("{}:{activity}", node.id), limit }, format!("{what} on node {}", node.name))
}

fn of_start(node: &NodeName) -> (Semaphore, String) {
    (Semaphore { name: start_semaphore(&node.id), limit: STARTS }, format!("its turn to start on node {}", node.name))
}

/// The semaphores for a wait that a tenant can lengthen. One project fills only its own semaphore,
/// and a part of the node's.
fn shared_semaphores(
    node: &NodeName,
    project: &Project,
    activity: &str,
    limit: u32,
    what: &str,
) -> Vec<(Semaphore, String)> {
    let own = semaphore(node, &format!("{activity}:{}", project.as_str()), limit, what);
    vec![own, semaphore(node, activity, limit * PROJECTS_AT_FULL_PACE, what)]
}

/// The semaphores for an op, and what to say while waiting for each.
pub fn of(op: Op, allocation: &Allocation, project: &Project) -> Vec<(Semaphore, String)> {
    let node = &allocation.node;
    match op {
        Op::Pull | Op::Fetch | Op::Mount | Op::Create | Op::BeforeStart | Op::Files | Op::Start | Op::Restart => {
            vec![of_start(node)]
        }
        Op::OnClaim => vec![of_project(project, "hook", HOOKS, "its turn to run `on_claim`")],
        Op::Probe(_) | Op::CallUnhealthy => shared_semaphores(node, project, "probe", PROBES, "its turn to be probed"),
        Op::Pause | Op::Resume => vec![semaphore(node, "pause", PAUSES, "its turn to pause or resume")],
        Op::Stop | Op::KeepStopped | Op::Remove | Op::Abandon => vec![of_removal(node)],
    }
}

fn of_project(project: &Project, activity: &str, limit: u32, what: &str) -> (Semaphore, String) {
    (Semaphore { name: format!("project:{}:{activity}", project.as_str()), limit }, what.into())
}

/// The semaphore for starting a guest along with its container.
pub fn of_guest(project: &Project) -> (Semaphore, String) {
    of_project(project, "guest", HOOKS, "its turn to start a guest")
}

/// The semaphore for asking a busy probe, or a registry.
pub fn of_lookup(project: &Project) -> (Semaphore, String) {
    of_project(project, "question", QUESTIONS, "its turn among the project's probes and look-ups")
}

/// The semaphores for talking to a build's sandbox. Copying files into it takes long, so only some of the turns may.
pub fn of_build(project: &Project, copies_files: bool) -> Vec<(Semaphore, String)> {
    let copying = copies_files.then(|| of_project(project, "build_files", COPIES, "its turn to copy files"));
    copying
        .into_iter()
        .chain([of_project(project, "build", 2 * COPIES, "its turn among the project's builds")])
        .collect()
}

pub fn of_removal(node: &NodeName) -> (Semaphore, String) {
    semaphore(node, "stop", STOPS, "its turn to stop")
}

pub fn of_pull(node: &NodeName, project: &Project) -> Vec<(Semaphore, String)> {
    shared_semaphores(node, project, "pull", PULLS, "its turn to pull")
}

/// The semaphores for a download. The first lets one holder pull an image while the others wait for it.
pub fn of_download(node: &NodeName, image: &Image, project: &Project) -> Vec<(Semaphore, String)> {
    let image = image.with_tag();
    [vec![semaphore(node, &format!("image:{image}"), 1, &format!("the pull of {image}"))], of_pull(node, project)]
        .concat()
}

/// The semaphores for making a network. Old engines would let two networks that are made at once share a name.
pub fn of_network(node: &NodeName) -> [(Semaphore, String); 2] {
    [semaphore(node, "network", 1, "its turn to make a network"), of_start(node)]
}

/// The semaphore for moving or restoring a volume, to the node or from it.
pub fn of_copy(node: &NodeName) -> (Semaphore, String) {
    semaphore(node, "copy", COPIES, "its turn to copy volumes")
}

/// Moves that nobody has asked for take one of a node's turns to copy, and leave the rest to those that someone waits for.
pub fn of_optional_copy(node: &NodeName) -> (Semaphore, String) {
    semaphore(node, "optional_copy", 1, "its turn to copy volumes")
}

/// The semaphores for copying files from one place on a node to another, as an update and a fork do.
pub fn of_local_copy(node: &NodeName, project: &Project) -> Vec<(Semaphore, String)> {
    shared_semaphores(node, project, "local_copy", LOCAL_COPIES, "its turn to copy files")
}

pub fn of_snapshot(node: &NodeName) -> (Semaphore, String) {
    semaphore(node, "snapshot", SNAPSHOTS, "its turn to take a snapshot")
}

/// One holder at a time reads, fills or removes a volume, on whichever node.
pub fn of_volume(id: &Id) -> (Semaphore, String) {
    (Semaphore { name: format!("volume:{id}"), limit: 1 }, format!("other work on volume {id} to end"))
}
