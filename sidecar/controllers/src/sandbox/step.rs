//! What the planner may answer.

use super::root::Root;
use crate::allocation::Op;
use davit_shared::model::api::Failure;
use davit_shared::model::id::Id;
use davit_shared::model::record::Stage;
use davit_shared::model::spec::{Constraints, Container, Shape};
use davit_shared::store::{GroupRequest, Migration};
use std::time::Duration;

/// What a group needs of a node. A group that is already placed keeps its node, whatever its needs are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    pub shape: Shape,
    pub constraints: Constraints,
}

impl Needs {
    /// The placement request for `group`, or for a new group if that is `None`.
    pub fn request(self, group: Option<Id>, migration: Migration) -> GroupRequest {
        let (Self { shape, constraints }, id) = (self, group.unwrap_or_else(|| Id::random("group")));
        GroupRequest { id, shape, constraints, own_network: false, migration }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Reserve capacity for a group, or for a new group, and perhaps add a container to it.
    Place {
        group: Option<Id>,
        needs: Needs,
        container: Option<Box<Container>>,
    },
    /// Give a group's reservation back. An empty group is forgotten, unless `keep` is set.
    Release {
        group: Id,
        keep: bool,
    },
    /// Reserve capacity on another node, for a group that is to take over.
    Depart {
        from: Id,
        needs: Needs,
    },
    /// Like `Depart`, for a sleeping sandbox that may as well stay.
    LeaveSurplus {
        from: Id,
        needs: Needs,
    },
    /// See that a sleeping sandbox would wake on this group's node as it would where it is.
    CheckTarget(Id),
    /// Keep the group on its node if the spec still asks for that node, and otherwise have another group take over.
    Relocate {
        group: Id,
        needs: Needs,
    },
    /// Give a container that keeps running this spec.
    Amend(Id, Box<Container>),
    /// Give a container that has never run its root filesystem.
    LayRoot(Id, Root),
    /// Store that the root filesystem is lost, or with `false` that it is back.
    SetRootLost(bool),
    /// Wait for the commands that are running in this container, for at most this long.
    AwaitCommands(Id, Duration),
    /// Wait until the group's volumes may be filled.
    AwaitTurn(Id),
    Fill(Id),
    /// Have the group's volumes live only in the store.
    Archive(Id),
    /// Take a pool member over for the request that claimed it.
    Claim(Id),
    /// Ask the container's guest, and its `idle.busy` probe, whether it is at work.
    AskBusy(Id),
    Drive(Id, Op),
    /// Wait for a starting container that is slow to pass its checks.
    AwaitHealth {
        allocation: Id,
        reason: String,
        look_again: Duration,
    },
    Wait {
        reason: String,
        look_again: Duration,
    },
    /// Fail the job, with this allocation's last lines.
    Fail(Id, Failure),
    Park(Failure),
    /// Park the generation, and move the allocation to `stage`.
    Retire {
        allocation: Id,
        stage: Stage,
        error: Option<Failure>,
    },
    Done {
        look_again: Option<Duration>,
    },
}
