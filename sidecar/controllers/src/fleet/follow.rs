//! The states that a server goes through in the fleet state.
//!
//! ```text
//! ordered --> booting --> joined --> deleting --> forgotten, once Hetzner says that it is gone
//!    |           +-------------------^
//!    +--> forgotten, once it is known not to exist
//! ```
//!
//! `deleting` is stored in the write that removes the server's node. The server is deleted only when that node is gone.

use super::pass::Pass;
use super::state::Pause;
use crate::node::BOOTSTRAP_FAILED;
use davit_engine::WorkError;
use davit_hetzner::Error;
use davit_shared::model::record::FleetServer;
use davit_shared::model::spec::{Capacity, Cpu, Memory, NodeSpec, Span, Spec, Ssh, digest};
use davit_shared::model::vocabulary::{Desired, FleetAction, ServerState, State};
use davit_shared::policy::backoff::Backoff;
use davit_shared::store::{FleetChange, ForceLevel, NodeView, Request, Verb};
use std::time::Duration;

/// The longest pause in buying after servers fail to join. Each server that never joins costs an hour's price.
const LONGEST_BOOT_PAUSE: Duration = Duration::from_secs(3600);
/// The longest that a server may take to join, which stops short of a second billed hour.
const LONGEST_JOIN: Duration = Duration::from_secs(55 * 60);
/// The wait after a pass by a sidecar with no Hetzner token, in case another sidecar has a token.
const HAND_OVER: Duration = Duration::from_secs(5);
/// Extra time for a late server's node to be checked once more, in case the delay was the sidecars being away.
const LAST_CHANCE: Duration = Duration::from_secs(20);

/// Whether the node has joined. A node that was reached but is unhealthy from the start, as with a full disk, has not.
pub(super) fn has_joined(node: &NodeView) -> bool {
    node.state == State::Healthy || node.used
}

impl Pass<'_> {
    pub(super) async fn follow(&mut self, index: usize) -> Result<(), WorkError> {
        let (tracked, node) = (&self.fleet_state.servers[index], self.node_of(index));
        let is_removed = node.as_ref().map_or(tracked.enlisted.is_some(), |node| node.leaving);
        let is_alive = tracked.is(ServerState::Booting) || tracked.is(ServerState::Joined);
        let is_fleet_deleted = self.fleet.desired == Desired::Deleted;
        if is_alive && (is_removed || is_fleet_deleted) {
            let reason = if is_fleet_deleted { "its fleet is being deleted" } else { "its node was removed" };
            self.mark_for_deletion(index, ForceLevel::Nothing, reason.into()).await?;
        }
        let is_due = self.needs_look(index) && self.may_call(self.fleet_state.servers[index].retry.until);
        if is_due && !self.look(index, None).await? {
            return Ok(());
        }
        if self.fleet_state.servers[index].is(ServerState::Booting) {
            self.await_join(index, node.as_ref()).await?;
        }
        if !self.fleet_settings.has_token {
            self.wake_at(self.now() + HAND_OVER);
        } else if self.needs_look(index) {
            self.wake_at(self.fleet_state.servers[index].retry.until.max(self.fleet_state.calls.until));
        }
        self.register_node(index, node.as_ref()).await
    }

    async fn await_join(&mut self, index: usize, node: Option<&NodeView>) -> Result<(), WorkError> {
        let (now, predates_restore) = (self.now(), self.predates_restore(self.fleet_state.servers[index].created_at()));
        let tracked = &mut self.fleet_state.servers[index];
        let timeout = tracked.join_timeout.max(self.fleet.spec.scale.join_timeout.0);
        if node.is_some_and(has_joined) {
            tracked.enter(ServerState::Joined);
            tracked.joined_at = Some(now);
            if !predates_restore {
                self.fleet_state.last_boot = now.since(tracked.created_at());
            }
            self.fleet_state.booting = Pause::default();
            return Ok(());
        }
        let error = node.and_then(|node| node.error.as_ref());
        if let Some(error) = error.filter(|error| error.code == BOOTSTRAP_FAILED) {
            return self.give_up(index, &format!("did not join: {}", error.message)).await;
        }
        if predates_restore {
            return Ok(());
        }
        let mut deadline = tracked.created_at() + timeout;
        if deadline <= now {
            deadline = *tracked.overdue_since.get_or_insert(now) + LAST_CHANCE.min(timeout / 4);
        }
        if deadline > now {
            self.wake_at(deadline);
            return Ok(());
        }
        let awaited = node.and_then(|node| node.waiting_for.as_ref()).map(|what| format!("it was waiting for {what}"));
        let why = error.map(|error| error.message.clone()).or(awaited);
        let why = why.unwrap_or_else(|| "Hetzner did not finish making it".into());
        self.give_up(index, &format!("did not join in {}; {why}", Span::seconds(timeout.as_secs()))).await
    }

    /// How long a new server may take to join. The time grows while servers are slow, so that they are not bought and
    /// deleted in a loop.
    pub(super) fn join_timeout(&self) -> Duration {
        let given = self.fleet.spec.scale.join_timeout.0;
        let grown = Backoff::new(given, LONGEST_JOIN).after(self.fleet_state.booting.failures + 1);
        grown.max(self.fleet_state.last_boot * 2).min(LONGEST_JOIN)
    }

    /// Gives up on a server that has not joined. Servers that were bought together and fail together count
    /// as one failure.
    pub(super) async fn give_up(&mut self, index: usize, what: &str) -> Result<(), WorkError> {
        let detail = format!("server {} {what}", self.fleet_state.servers[index].shown.name);
        let (now, first_pause) = (self.now(), self.fleet.spec.scale.join_timeout.0 / 10);
        let booting = &mut self.fleet_state.booting;
        if booting.is_over(now) {
            booting.back_off(
                now,
                Backoff::new(first_pause, LONGEST_BOOT_PAUSE),
                Some(Error::new("never_joined", &detail)),
            );
        }
        self.mark_for_deletion(index, ForceLevel::Nothing, detail.clone()).await?;
        self.decide(FleetAction::ScaleUpFailed, format!("{detail}. It is being deleted")).await
    }

    pub(super) async fn mark_for_deletion(
        &mut self,
        index: usize,
        force: ForceLevel,
        reason: String,
    ) -> Result<(), WorkError> {
        let tracked = &mut self.fleet_state.servers[index];
        tracked.enter(ServerState::Deleting);
        (tracked.actions, tracked.is_missing) = (Vec::new(), false);
        let change = self.node_of(index).map(|node| FleetChange::Remove { node: node.id, force });
        self.wake_at(self.now());
        self.store(change.unwrap_or(FleetChange::Nothing), Some(reason)).await
    }

    /// Adds the server's node, or brings it up to date.
    async fn register_node(&mut self, index: usize, node: Option<&NodeView>) -> Result<(), WorkError> {
        let (tracked, fleet) = (&self.fleet_state.servers[index], self.fleet);
        let known = tracked.shown.id.zip(tracked.shown.address);
        let Some((id, address)) = known.filter(|_| tracked.is_up && !tracked.is(ServerState::Deleting)) else {
            return Ok(());
        };
        let spec = NodeSpec {
            ssh: Some(Ssh::to(address.into())),
            nomad: None,
            local: false,
            firewall: None,
            private_address: tracked.private_address,
            region: tracked.shown.location.parse().ok(),
            fleet: fleet.name.parse().ok(),
            capacity: Capacity {
                slots: fleet.spec.nodes.map(|nodes| nodes.slots()),
                cpu: Some(Cpu { millicores: tracked.size.millicores }),
                memory: Some(Memory { mib: tracked.size.mib }),
                disk: u32::try_from(tracked.disk).ok().filter(|mib| *mib > 0).map(|mib| Memory { mib }),
            },
            spare_networks: None,
            labels: fleet.spec.labels.clone(),
        };
        let (outdated, precedence) = (tracked.shown.outdated, tracked.precedence());
        let server = FleetServer { id, outdated, reports: tracked.reports, precedence: Some(precedence) };
        let given =
            Some(digest(&format!("{} {outdated} {} {}", spec.canonical(), precedence.price, precedence.created_at.0)));
        if tracked.enlisted == given {
            return Ok(());
        }
        // An existing node is addressed by id, so that a node which a user has just removed is not made again.
        let (verb, target) = node.map_or((Verb::Post, &*tracked.shown.name), |node| (Verb::Put, node.id.as_str()));
        let request = Box::new(Request::with_spec(verb, Some(target), &spec));
        self.fleet_state.servers[index].enlisted = given;
        self.store(FleetChange::RegisterNode { request, server }, None).await
    }
}
