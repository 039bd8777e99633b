//! Compares what Hetzner has with the fleet state, and acts on each server that differs.

use super::actions::QUICKEST_POLL;
use super::pass::{CALL_BACKOFF, LONGEST_PAUSE, Pass};
use super::state::{Pause, Tracked};
use super::{CloudError, caught, labels};
use davit_engine::WorkError;
use davit_hetzner::{Action, Error, Remedy, Server, calls};
use davit_shared::model::vocabulary::{FleetAction, ServerState, State};
use davit_shared::policy::backoff::Backoff;
use davit_shared::store::{FleetChange, ForceLevel, NodeView};
use std::collections::HashMap;
use std::time::Duration;

/// How long after an order that got no answer its server may still appear.
const DOUBT: Duration = Duration::from_secs(60);
/// How many `locked` errors in a row go unreported: about a minute's worth. A server is locked for a while
/// as a matter of course.
const QUIET_LOCKS: u32 = 7;
const LONGEST_MEND_PAUSE: Duration = Duration::from_secs(900);

impl Pass<'_> {
    pub(super) async fn list_if_due(&mut self) -> Result<(), WorkError> {
        if !self.fleet_state.has_footprint || !self.may_check(self.fleet_state.listing.clone()) {
            return Ok(());
        }
        let (listed, now) = (caught(self.compare_all().await)?, self.now());
        match listed {
            Ok(()) if self.fleet_state.servers.is_empty() && self.fleet_state.strays == 0 => {
                self.fleet_state.listing =
                    Pause::resting(now + self.fleet_settings.audit_interval * self.fleet_count());
            }
            Ok(()) => self.fleet_state.listing = Pause::resting(now + self.listing_interval()),
            Err(error) => {
                tracing::warn!(%error, "could not list the servers");
                self.fleet_state.listing.back_off(now, CALL_BACKOFF, Some(error));
            }
        }
        self.wake_at(self.fleet_state.listing.until);
        Ok(())
    }

    pub(super) fn listing_interval(&self) -> Duration {
        let pages = self.fleet_state.servers.len() / calls::PAGE + 1;
        self.fleet_settings.listing_interval * self.fleet_count() * pages as u32
    }

    pub(super) async fn compare_all(&mut self) -> Result<(), CloudError> {
        let labels = self.labels();
        let mut listed: HashMap<_, _> =
            calls::servers(self, &labels).await?.into_iter().map(|server| (server.id, server)).collect();
        for index in (0..self.fleet_state.servers.len()).rev() {
            let shown = &self.fleet_state.servers[index].shown;
            let by_name = || listed.values().find(|server| server.name == shown.name).map(|server| server.id);
            let found = shown.id.or_else(by_name).and_then(|id| listed.remove(&id));
            // A server that needs a look gets it anyway, at its own pace.
            let is_resting = found.is_some() && !self.fleet_state.servers[index].retry.is_over(self.now());
            if !self.needs_look(index) && !is_resting && self.may_call(self.now()) {
                self.look(index, found).await?;
            }
        }
        listed.retain(|_, server| !self.take_back(server));
        self.fleet_state.strays = listed.len() as u32;
        if !listed.is_empty() {
            self.store(FleetChange::Sweep, None).await?;
        }
        Ok(())
    }

    pub(super) fn needs_look(&self, index: usize) -> bool {
        let tracked = &self.fleet_state.servers[index];
        match tracked.shown.state {
            ServerState::Ordered => true,
            ServerState::Deleting if self.node_of(index).is_none() => true,
            ServerState::Booting if !tracked.is_up => tracked.actions.is_empty(),
            _ => tracked.is_missing,
        }
    }

    /// Asks Hetzner about one server, unless it has just been `listed`, and acts on the answer. Returns false if the
    /// server was forgotten.
    pub(super) async fn look(&mut self, index: usize, listed: Option<Server>) -> Result<bool, WorkError> {
        let count = self.fleet_state.servers.len();
        let error = caught(self.compare(index, listed).await)?.err();
        if self.fleet_state.servers.len() < count {
            return Ok(false);
        }
        let (now, looks_again) = (self.now(), self.needs_look(index));
        let tracked = &mut self.fleet_state.servers[index];
        let is_passing = |error: &Error| error.remedy() == Remedy::Wait && tracked.retry.failures < QUIET_LOCKS;
        tracked.shown.error = error.as_ref().filter(|error| !is_passing(error)).map(ToString::to_string);
        match (looks_again, &tracked.shown.error) {
            (true, _) => tracked.retry.back_off(now, Backoff::new(QUICKEST_POLL, LONGEST_PAUSE), error),
            (false, Some(_)) => tracked.retry.back_off(
                now,
                Backoff::new(self.fleet_settings.listing_interval, LONGEST_MEND_PAUSE),
                error,
            ),
            (false, None) => tracked.retry = Pause::default(),
        }
        if let Some(error) = &tracked.shown.error {
            tracing::warn!(server = tracked.shown.name, error, "a call about a server failed");
        }
        Ok(true)
    }

    async fn compare(&mut self, index: usize, listed: Option<Server>) -> Result<(), CloudError> {
        let shown = self.fleet_state.servers[index].shown.clone();
        let found = match (listed, shown.id) {
            (Some(server), _) => Some(server),
            (None, Some(id)) => calls::server(self, id).await?,
            (None, None) => calls::server_named(self, &shown.name).await?,
        };
        let Some(found) = found else { return self.note_absence(index).await };
        if !labels::are_ours(&found.labels, &self.fleet.installation) {
            return Ok(self.disown(index).await?);
        }
        if shown.state == ServerState::Ordered {
            let actions = calls::actions_of_server(self, found.id).await?;
            return Ok(self.adopt(index, &found, &actions).await?);
        }
        let tracked = &mut self.fleet_state.servers[index];
        tracked.describe(&found, self.fleet_state.site.as_ref());
        let has_addresses = found.address().is_some() && tracked.network.is_some() == tracked.private_address.is_some();
        tracked.is_up |= found.status == "running" && tracked.actions.is_empty() && has_addresses;
        tracked.is_missing = false;
        let is_settled = tracked.actions.is_empty();
        match shown.state {
            ServerState::Deleting if self.node_of(index).is_none() => self.delete(index, &found).await,
            ServerState::Booting | ServerState::Joined if self.is_active() && is_settled => {
                self.mend(index, &found).await
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn adopt(&mut self, index: usize, found: &Server, actions: &[Action]) -> Result<(), WorkError> {
        let (listing_due, tracked) = (self.now() + self.listing_interval(), &mut self.fleet_state.servers[index]);
        tracked.describe(found, self.fleet_state.site.as_ref());
        tracked.actions = actions.iter().map(|action| action.id).collect();
        tracked.enter(ServerState::Booting);
        self.fleet_state.buying = Pause::default();
        self.fleet_state.listing.until = self.fleet_state.listing.until.min(listing_due);
        self.wake_at(self.now() + QUICKEST_POLL);
        self.store(FleetChange::Nothing, None).await
    }

    async fn note_absence(&mut self, index: usize) -> Result<(), CloudError> {
        let (tracked, node) = (self.fleet_state.servers[index].clone(), self.node_of(index));
        let name = &tracked.shown.name;
        match (&tracked.shown.state, node) {
            (ServerState::Ordered, _) if self.now().since(tracked.created_at()) < DOUBT => {}
            (ServerState::Deleting, None) if !tracked.is_cancelled && !self.is_in_project_of(&tracked).await? => {
                let doubt = "Hetzner has neither it nor its firewall. If HCLOUD_TOKEN is not another project's, \
                    delete the fleet with --force";
                return Err(Error::new("not_found", doubt).into());
            }
            (ServerState::Ordered, _) | (ServerState::Deleting, None) => {
                self.fleet_state.servers.remove(index);
                self.store(FleetChange::Nothing, None).await?;
            }
            // A token of another Hetzner project must not cost the fleet its nodes.
            (_, Some(node)) if node.capacity.is_some() && !is_dead(&node) => {
                self.fleet_state.servers[index].is_missing = true;
                self.store(FleetChange::Check { node: node.id }, None).await?;
                let doubt =
                    "Hetzner does not have it, but its node is not yet lost; is HCLOUD_TOKEN another project's?";
                return Err(Error::new("not_found", doubt).into());
            }
            (ServerState::Booting, _) => self.give_up(index, "was deleted before it joined").await?,
            (_, node) => {
                self.fleet_state.servers[index].is_cancelled |= node.is_some();
                self.mark_for_deletion(
                    index,
                    ForceLevel::Everything,
                    format!("server {name} has been deleted at Hetzner"),
                )
                .await?;
            }
        }
        Ok(())
    }

    /// Whether the token is of the server's Hetzner project. If not, `not_found` says nothing of whether
    /// the server is still billed.
    async fn is_in_project_of(&mut self, tracked: &Tracked) -> Result<bool, CloudError> {
        let labels = self.labels();
        Ok(self.fleet.forced || calls::firewalls(self, &labels).await?.iter().any(|found| found.id == tracked.firewall))
    }

    /// Forgets a server that someone has taken our labels off, which makes it theirs. Its node is drained and removed.
    async fn disown(&mut self, index: usize) -> Result<(), WorkError> {
        let node = self.node_of(index);
        let tracked = self.fleet_state.servers.remove(index);
        let detail = format!("server {} does not have Davit's labels, so it is left running", tracked.shown.name);
        let change = node.map(|node| FleetChange::Remove { node: node.id, force: ForceLevel::Nothing });
        self.store(change.unwrap_or(FleetChange::Nothing), Some(detail.clone())).await?;
        if tracked.shown.id.is_some() { self.decide(FleetAction::DrainFailed, detail).await } else { Ok(()) }
    }

    /// Deletes the server at Hetzner. The server stays in the fleet state until a later look finds it gone.
    async fn delete(&mut self, index: usize, found: &Server) -> Result<(), CloudError> {
        // A repeat of the server's order may still arrive, and Hetzner refuses it only while the server holds the name.
        let may_be_ordered_again =
            self.fleet_state.servers[index].reordered_at.is_some_and(|at| self.now().since(at) < DOUBT);
        if found.status == "deleting" || may_be_ordered_again && !self.fleet.forced {
            return Ok(());
        }
        let has_outlived_one = self.fleet_state.servers[index].is_cancelled;
        calls::delete_server(self, found.id).await?;
        self.fleet_state.servers[index].is_cancelled = true;
        match has_outlived_one {
            true => Err(Error::new("action_failed", "Hetzner accepted its delete, but it is still there").into()),
            false => Ok(()),
        }
    }
}

/// Whether the node's machine is known to be gone. One failed check is not enough to give up a user's files.
fn is_dead(node: &NodeView) -> bool {
    let is_another_machine = node.error.as_ref().is_some_and(|error| error.code == "host_key_changed");
    node.lost || is_another_machine || node.state == State::Offline && !node.used
}
