//! One pass over a fleet, and what its parts share.

use super::state::{FleetState, Pause, recipe};
use super::{CloudError, labels};
use davit_engine::WorkError;
use davit_hetzner::{Call, Cloud, Labels};
use davit_shared::model::api::{Decision, Failure};
use davit_shared::model::id::Id;
use davit_shared::model::spec::{FleetSpec, HetznerSpec};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Desired, FleetAction, Phase, ServerState, State};
use davit_shared::policy::backoff::Backoff;
use davit_shared::policy::bootstrap::Callback;
use davit_shared::store::{FleetChange, NodeView, Outcome, Survey};
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;

/// The pauses after a call to Hetzner fails.
pub(super) const CALL_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), LONGEST_PAUSE);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The longest time between passes, even if nothing is due.
const LONGEST_REST: Duration = Duration::from_secs(300);

/// A pass's access to Redis, the clock and Hetzner.
#[async_trait::async_trait]
pub trait Host: Cloud<CloudError> {
    fn now(&self) -> Moment;

    /// Whether little is left of Hetzner's rate limit.
    fn is_short_of_calls(&self) -> bool;

    async fn survey(&mut self) -> Result<Survey, WorkError>;

    /// Stores the fleet state and `change` in one fenced write. `reason` goes on the events that the write causes.
    async fn store(
        &mut self,
        fleet_state: &FleetState,
        change: &FleetChange,
        reason: Option<String>,
    ) -> Result<(), WorkError>;
}

/// The sidecar's settings, as far as they concern fleets.
pub struct FleetSettings {
    pub has_token: bool,
    /// The SSH keys that new servers are to accept. Empty if the sidecar has no key to log in with.
    pub public_keys: Vec<String>,
    pub callback: Option<Callback>,
    /// The time between lists of the servers, if there is one fleet and its servers fit one page.
    pub listing_interval: Duration,
    /// The time between checks of the site, if there is one fleet.
    pub audit_interval: Duration,
}

impl FleetSettings {
    /// The name of a missing setting without which nothing can be bought, if any.
    pub(super) fn lacking(&self) -> Option<&'static str> {
        let key = self.public_keys.is_empty().then_some("DAVIT_SSH_KEY or DAVIT_SSH_KEY_PATH");
        (!self.has_token).then_some("HCLOUD_TOKEN").or(key)
    }
}

/// The fleet, as it was claimed.
pub struct Subject {
    pub installation: Id,
    pub id: Id,
    pub name: String,
    pub desired: Desired,
    pub forced: bool,
    pub generation: u64,
    pub has_job: bool,
    pub spec: FleetSpec,
}

pub struct Pass<'a> {
    host: &'a mut dyn Host,
    pub(super) fleet: &'a Subject,
    pub(super) fleet_settings: &'a FleetSettings,
    pub(super) fleet_state: FleetState,
    pub(super) survey: Survey,
    /// Whether something has been done since the survey was read.
    is_stale: bool,
    pub(super) has_decided: bool,
    look_again: Moment,
}

impl<'a> Pass<'a> {
    pub fn new(
        host: &'a mut dyn Host,
        fleet: &'a Subject,
        fleet_settings: &'a FleetSettings,
        fleet_state: FleetState,
    ) -> Self {
        let look_again = host.now() + LONGEST_REST;
        Self {
            host,
            fleet,
            fleet_settings,
            fleet_state,
            survey: Survey::default(),
            is_stale: true,
            has_decided: false,
            look_again,
        }
    }

    /// Runs the pass, and returns the state that the fleet is to show together with the outcome.
    pub async fn run(mut self) -> Result<(State, Outcome), WorkError> {
        let (fleet, recipe) = (self.fleet, recipe(&self.fleet.spec));
        self.fleet_state.open_for(fleet.generation);
        for tracked in &mut self.fleet_state.servers {
            tracked.shown.outdated = tracked.is_outdated(&fleet.spec, &recipe);
        }
        self.refresh().await?;
        self.notice_restore();
        if let Some(hetzner) = &fleet.spec.hetzner {
            self.reconcile_servers(hetzner).await?;
        }
        self.clear_nodes().await?;
        let (awaited, outlook) = match fleet.desired {
            Desired::Deleted => (self.wind_up().await?, BTreeMap::new()),
            _ => (self.unprepared(), self.scale().await?),
        };
        let failure = self.fleet_state.failure();
        let error =
            failure.map(|error| Failure::new(Phase::Provision, &format!("hetzner_{}", error.code), &error.message));
        self.store(FleetChange::Conclude { error, outlook }, None).await?;
        let (state, look_again) = (self.state(awaited.is_some()), self.look_again.since(self.now()));
        Ok(match awaited {
            Some(reason) => (state, Outcome::Waiting { reason, look_again, in_wait_queue: false }),
            None => {
                let is_watched = state != State::Deleted && fleet.spec.hetzner.is_some();
                (state, Outcome::Done { look_again: is_watched.then_some(look_again) })
            }
        })
    }

    async fn reconcile_servers(&mut self, hetzner: &HetznerSpec) -> Result<(), WorkError> {
        self.audit_if_due(hetzner).await?;
        self.list_if_due().await?;
        self.poll_actions_if_due().await?;
        // The loop runs from the end, since following a server may remove it from the list.
        for index in (0..self.fleet_state.servers.len()).rev() {
            self.follow(index).await?;
        }
        self.refresh().await
    }

    /// What the fleet's job is waiting for, if its spec has not yet been checked against Hetzner.
    fn unprepared(&self) -> Option<String> {
        let is_owed = self.fleet.has_job && self.fleet_state.site.is_none() && self.fleet_state.failure().is_none();
        self.fleet_state.audit.cause.as_ref().filter(|_| is_owed).map(|error| format!("another try: {error}"))
    }

    fn state(&self, is_waiting: bool) -> State {
        let joined = self.fleet_state.servers.iter().filter(|tracked| tracked.is(ServerState::Joined)).count();
        match self.fleet.desired {
            Desired::Deleted if is_waiting => State::Deleting,
            Desired::Deleted => State::Deleted,
            Desired::Paused => State::Suspended,
            _ if self.fleet_state.failure().is_some() => State::Failed,
            _ if is_waiting || joined < self.fleet.spec.nodes.unwrap_or_default().min as usize => State::Provisioning,
            _ => State::Active,
        }
    }

    pub(super) fn now(&self) -> Moment {
        self.host.now()
    }

    pub(super) fn is_active(&self) -> bool {
        self.fleet.desired == Desired::Running
    }

    pub(super) fn labels(&self) -> Labels {
        labels::of_fleet(&self.fleet.installation, &self.fleet.id)
    }

    /// The number of fleets. Routine calls are spaced by this factor, so that all fleets together make no more calls
    /// than one fleet would.
    pub(super) fn fleet_count(&self) -> u32 {
        self.survey.fleets.len() as u32 + 1
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &NodeView> {
        self.survey.nodes.iter().filter(|node| node.is_in(&self.fleet.id))
    }

    pub(super) fn node_of(&self, index: usize) -> Option<NodeView> {
        self.nodes().find(|node| node.name == self.fleet_state.servers[index].shown.name).cloned()
    }

    pub(super) fn wake_at(&mut self, at: Moment) {
        self.look_again = self.look_again.min(at);
    }

    /// Whether a call that is due at `due` may be made now. If not, another pass is asked for at the time when it may.
    pub(super) fn may_call(&mut self, due: Moment) -> bool {
        let at = due.max(self.fleet_state.calls.until);
        if self.fleet_settings.has_token && at > self.now() {
            self.wake_at(at);
        }
        self.fleet_settings.has_token && at <= self.now()
    }

    /// Like [`Self::may_call`], for a check. A check that only repeats a successful one waits while the
    /// rate limit is nearly spent.
    pub(super) fn may_check(&mut self, last: Pause) -> bool {
        let is_routine = last.until != Moment::default() && last.failures == 0;
        let is_put_off = is_routine && self.host.is_short_of_calls();
        self.may_call(if is_put_off { last.until.max(self.now() + LONGEST_PAUSE) } else { last.until })
    }

    pub(super) async fn refresh(&mut self) -> Result<(), WorkError> {
        if std::mem::take(&mut self.is_stale) {
            self.survey = self.host.survey().await?;
        }
        Ok(())
    }

    /// Stores the fleet state as it now is, with the change.
    pub(super) async fn store(&mut self, change: FleetChange, reason: Option<String>) -> Result<(), WorkError> {
        self.is_stale = true;
        self.host.store(&self.fleet_state, &change, reason).await
    }

    /// Records a decision. A decision that only repeats the last causes no event, and nor does one `noop`
    /// after another.
    pub(super) async fn decide(&mut self, action: FleetAction, detail: String) -> Result<(), WorkError> {
        self.has_decided = true;
        let last = self.fleet_state.last_decision.as_mut().filter(|last| last.action == action);
        if let Some(last) = last.filter(|last| last.detail == detail || action == FleetAction::Noop) {
            last.detail = detail;
            return Ok(());
        }
        match action {
            FleetAction::ScaleUpFailed | FleetAction::DrainFailed => tracing::warn!(%action, detail, "decided"),
            _ => tracing::info!(%action, detail, "decided"),
        }
        self.fleet_state.last_decision =
            Some(Decision { action: action.clone(), detail: detail.clone(), at: self.now().into() });
        self.store(FleetChange::Announce { action }, Some(detail)).await
    }
}

#[async_trait::async_trait]
impl Cloud<CloudError> for Pass<'_> {
    async fn call(&mut self, call: Call) -> Result<Value, CloudError> {
        self.is_stale = true;
        let answer = self.host.call(call).await;
        match &answer {
            Err(CloudError::Hetzner(error)) if error.stops_all_calls() => {
                self.fleet_state.calls.back_off(self.host.now(), CALL_BACKOFF, Some(error.clone()));
            }
            _ => self.fleet_state.calls = Pause::default(),
        }
        answer
    }
}
