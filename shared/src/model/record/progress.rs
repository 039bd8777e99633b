//! How far an allocation's container has come.

use crate::model::api::CheckResult;
use crate::model::sparse::sparse;
use crate::model::spec::Variables;
use crate::model::time::Moment;
use crate::model::vocabulary::ExitCause;
use davit_fetcher_protocol::Cached;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How far an allocation has come. The stages that end in -ing are intents, stored before the act:
/// whoever finds one finishes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Nothing has been made on the node.
    #[default]
    Placed,
    /// The image is on the node, and a container that fetches the allocation's inputs may be.
    Fetching,
    /// The image and the inputs are on the node, and the allocation's volumes may be.
    Mounting,
    /// The image and the volumes are on the node, and a container may be.
    Creating,
    Created,
    Starting,
    /// The container has started, and is not yet healthy.
    Started,
    /// The container is healthy for the first time, or just claimed, and is not ready until it has been provisioned.
    Claiming,
    /// The container has been healthy since it started. Its checks say whether it still is.
    Running,
    Pausing,
    Paused,
    Resuming,
    /// The container ended by itself, and keeps its reservation until its planner decides.
    Exited,
    Stopping,
    Stopped,
    Removing,
}

sparse! {
    pub struct Progress {
        pub stage: Stage,
        pub container_id: Option<String>,
        /// The latest start that was asked for.
        pub start: Option<Start>,
        /// The engine's mark of the run that last ended. Any other mark means a start has happened.
        pub ended_run: Option<String>,
        /// Whether the container has been ready. If so, it may hold a user's files and is never thrown away unasked.
        pub used: bool,
        pub checks: Vec<CheckResult>,
        pub last_exit: Option<Exit>,
        /// Starts that no user asked for.
        pub restarts: u32,
        /// Runs in a row that were short, for the back-off.
        pub short_runs: u32,
        /// The secrets that the allocation's container is made with, by name.
        pub secrets: BTreeMap<String, super::SecretVersionId>,
        /// The generation whose restart found that one of `secrets` had changed, and so replaces the allocation.
        pub replaced_in: Option<u64>,
        /// Whether the allocation was placed under a parked generation, to take over from one whose node is going.
        pub is_successor: bool,
        /// The variables that a claim brought to a container that was already running.
        pub overlay: Variables,
        /// A digest of each file that has been written into the container, by path.
        pub files: BTreeMap<String, String>,
        /// A digest of what the container's `on_claim` hook last ran for.
        pub claim_hook_ran: Option<String>,
        /// The version of each input by its path, as its source last gave it.
        pub inputs: BTreeMap<String, Cached>,
        /// How many fetchers have found another version than they were given.
        pub input_misses: u32,
        pub before_start: HookStage,
        pub hook_started: Option<Moment>,
        /// Whether the sandbox was a pool member, and its claim has been seen.
        pub claimed: bool,
        /// After a failed migration, the next try is not before this time, since each try stops the container.
        pub stays_until: Option<Moment>,
        pub stays_because: Option<String>,
        /// The container has had its stop signal, and is killed if it still runs at this time.
        pub kill_at: Option<Moment>,
        /// Names the root filesystem that the container is being given, or has been.
        pub root: Option<String>,
        pub has_root: bool,
        /// The volumes that were made for this container. They take what the root filesystem has at their paths.
        pub new_volumes: Vec<String>,
        /// Whether the container may have other limits than its spec, since they were being changed.
        pub is_resizing: bool,
        /// Whether each start of the container begins from the bare image, and its limits cannot change.
        pub is_ephemeral: bool,
        /// The `host:port` of each service that the spec requires, by variable, as of when the container was made.
        pub addresses: BTreeMap<String, String>,
        /// What the container was made to run under, or has since been changed to. `None` until a create is tried.
        pub confinement: Option<crate::model::spec::Confinement>,
        /// Whether egress rules can be in place before the container starts. They cannot if the first release made it.
        pub takes_rules: bool,
        /// Whether the node may have other egress rules for the container than its spec, since they were being changed.
        pub is_changing_rules: bool,
        /// Whether the container was made before its spec had `inject`, and so lacks the variables that go with that.
        pub lacks_trust: bool,
        /// On a node of several machines: where the container's last start was published.
        pub published: Option<Published>,
    }
}

/// The address and the ports that a node of several machines has chosen for one start of a container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    pub guest: std::net::SocketAddr,
    /// The host port of each container port, on the guest's address.
    pub ports: BTreeMap<u16, u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookStage {
    /// The hook's container may exist, and may have run.
    #[default]
    Owed,
    /// The hook has passed, and its container may still exist.
    Passed,
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub at: Moment,
    pub code: i64,
    pub cause: ExitCause,
    pub logs: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub at: Moment,
    /// The generation that asked for the start. A restart by policy keeps the generation of the start before it.
    pub generation: u64,
    /// Whether the container became ready. A restart by policy keeps this too.
    pub succeeded: bool,
}
