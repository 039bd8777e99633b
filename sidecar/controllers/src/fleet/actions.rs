//! Waits for the actions that make a server.

use super::caught;
use super::pass::{CALL_BACKOFF, Pass};
use super::state::Pause;
use davit_engine::WorkError;
use davit_hetzner::{Action, Error, Remedy, calls};
use davit_shared::model::vocabulary::ServerState;
use std::time::Duration;

pub(super) const QUICKEST_POLL: Duration = Duration::from_millis(500);
const SLOWEST_POLL: Duration = Duration::from_secs(8);

impl Pass<'_> {
    /// Polls the actions of every server that is being made, in one call. A failed action can leave a server that is
    /// billed but powered off.
    pub(super) async fn poll_actions_if_due(&mut self) -> Result<(), WorkError> {
        let waiting = || {
            self.fleet_state
                .servers
                .iter()
                .filter(|tracked| tracked.is(ServerState::Booting) && !tracked.actions.is_empty())
        };
        let ids: Vec<_> = waiting().flat_map(|tracked| tracked.actions.clone()).collect();
        let Some(oldest) = waiting().map(|tracked| tracked.created_at()).min() else { return Ok(()) };
        if !self.may_call(self.fleet_state.polling.until) {
            return Ok(());
        }
        let (polled, now) = (caught(calls::actions(self, &ids).await)?, self.now());
        match polled {
            Ok(actions) => {
                let interval = (now.since(oldest) / 2).clamp(QUICKEST_POLL, SLOWEST_POLL);
                self.fleet_state.polling = Pause::resting(now + interval * self.fleet_count());
                self.note_actions(&actions).await?;
            }
            Err(error) => self.fleet_state.polling.back_off(now, CALL_BACKOFF, Some(error)),
        }
        self.wake_at(self.fleet_state.polling.until);
        Ok(())
    }

    async fn note_actions(&mut self, actions: &[Action]) -> Result<(), WorkError> {
        for index in 0..self.fleet_state.servers.len() {
            let tracked = &mut self.fleet_state.servers[index];
            let own: Vec<_> = actions.iter().filter(|action| tracked.actions.contains(&action.id)).collect();
            tracked.actions.retain(|id| own.iter().any(|action| action.id == *id && action.status == "running"));
            let Some(Action { command, error, .. }) = own.into_iter().find(|action| action.status == "error") else {
                continue;
            };
            let error = error.clone().unwrap_or_else(|| Error::new("action_failed", "no cause was given"));
            if error.remedy_for_order() == Remedy::Elsewhere {
                self.note_sold_out(index, &error);
            }
            self.give_up(index, &format!("failed in `{command}`: {error}")).await?;
        }
        Ok(())
    }
}
