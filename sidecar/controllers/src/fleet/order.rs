//! Buying one server. Hetzner has no idempotency key, but its names are unique. So the name is stored first,
//! and an order whose answer was unclear is placed again only under the same name.

use super::caught;
use super::pass::{CALL_BACKOFF, Pass};
use super::state::{FleetState, MINUTE, Offering, Pause, Site, Tracked, place, recipe};
use davit_engine::WorkError;
use davit_hetzner::calls::{self, NewServer};
use davit_hetzner::{Error, Remedy};
use davit_shared::model::access::token_digest;
use davit_shared::model::id::random_secret;
use davit_shared::model::spec::HetznerSpec;
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::ServerState;
use davit_shared::policy::backoff::Backoff;
use davit_shared::policy::bootstrap::Bootstrap;
use davit_shared::store::FleetChange;
use serde_json::json;
use std::time::Duration;

const SOLD_OUT_PAUSE: Duration = Duration::from_secs(300);
/// The pauses before an order is tried again, after a refusal that someone has to mend.
const REFUSED_BACKOFF: Backoff = Backoff::new(Duration::from_secs(15), Duration::from_secs(300));

impl Pass<'_> {
    /// Orders a server, and returns its name if it now exists. Otherwise the fleet state says why not.
    pub(super) async fn order(
        &mut self,
        spec: &HetznerSpec,
        site: &Site,
        offering: &Offering,
    ) -> Result<Option<String>, WorkError> {
        let unanswered = self.fleet_state.servers.iter().position(|tracked| tracked.is(ServerState::Ordered));
        let before = unanswered.map(|index| self.fleet_state.servers.remove(index));
        let fresh_name =
            || format!("{}-{:.8}", format!("{:.54}", self.fleet.name).trim_end_matches('-'), random_secret());
        let name = before.as_ref().map_or_else(fresh_name, |before| before.shown.name.clone());
        let callback = self.fleet_settings.callback.as_ref();
        let token = callback.map(|callback| callback.token(&self.fleet.installation, &name));

        let (now, index) = (self.now(), self.fleet_state.servers.len());
        let reordered_at = before.is_some().then_some(now);
        let wanted = Tracked {
            reordered_at,
            recipe: recipe(&self.fleet.spec),
            reports: callback.is_some(),
            network: site.network,
            firewall: site.firewall,
            join_timeout: self.join_timeout(),
            ..Tracked::ordered(name.clone(), offering, now)
        };
        // Until this order is answered, a server of that name may be the earlier order's.
        let doubted = |before: &Tracked| Tracked {
            shown: wanted.shown.clone(),
            retry: Pause::default(),
            reordered_at,
            ..before.clone()
        };
        self.fleet_state.servers.push(before.as_ref().map_or_else(|| wanted.clone(), doubted));
        self.fleet_state.ordered.retain(|at| *at + MINUTE > now);
        self.fleet_state.ordered.extend(before.is_none().then_some(now));
        let ticket =
            token.as_ref().map(|token| FleetChange::Ticket { name: name.clone(), digest: token_digest(token) });
        self.store(ticket.unwrap_or(FleetChange::Nothing), None).await?;

        let bootstrap = Bootstrap {
            name: &name,
            login: "root",
            keys: &self.fleet_settings.public_keys,
            setup: self.fleet.spec.setup.as_ref(),
            makes_disk_quota: true,
            installs_gvisor: self.fleet.spec.gvisor,
            report_to: callback.map(|callback| &callback.url).zip(token.as_deref()),
        };
        let new = NewServer {
            name: &name,
            server_type: &offering.server_type,
            location: &offering.location,
            image: spec.image(),
            labels: self.server_labels(false),
            user_data: bootstrap.cloud_config(),
            ssh_keys: [site.ssh_key_name.clone()],
            firewalls: [json!({"firewall": site.firewall})],
            networks: site.network.into_iter().collect(),
        };
        let mut error = match caught(calls::create_server(self, &new).await)? {
            Ok((server, actions)) => {
                self.fleet_state.servers[index] = wanted;
                return self.adopt(index, &server, &actions).await.map(|()| Some(name));
            }
            Err(error) => error,
        };
        // Hetzner's complaint about `user_data` may quote the join token, so the token is masked.
        error.message = token.iter().fold(error.message, |message, token| message.replace(token, "…"));
        let (now, remedy) = (self.now(), error.remedy_for_order());
        match remedy {
            Remedy::Elsewhere => self.note_sold_out(index, &error),
            Remedy::Retry | Remedy::Wait | Remedy::Adopt => {
                self.fleet_state.buying.back_off(now, CALL_BACKOFF, Some(error));
                self.wake_at(now);
            }
            Remedy::Quota | Remedy::None => {
                // The cause may be that someone has deleted the key or the firewall.
                self.fleet_state.audit.until = Moment::default();
                self.fleet_state.buying.back_off(now, REFUSED_BACKOFF, Some(error));
            }
        }
        if matches!(remedy, Remedy::Elsewhere | Remedy::Quota | Remedy::None) {
            self.fleet_state.servers.pop();
            match before {
                Some(before) => self.fleet_state.servers.push(before),
                None => drop(self.fleet_state.ordered.pop()),
            }
        }
        self.store(FleetChange::Nothing, None).await.map(|()| None)
    }

    /// Leaves the server's type and location out of the next orders.
    pub(super) fn note_sold_out(&mut self, index: usize, error: &Error) {
        let (shown, now) = (&self.fleet_state.servers[index].shown, self.now());
        tracing::info!(server_type = shown.server_type, location = shown.location, %error, "it cannot be had");
        let key = place(&shown.server_type, &shown.location);
        let FleetState { sold_out, refusals, .. } = &mut self.fleet_state;
        sold_out.retain(|other, until| *until > now && *other != key);
        refusals.retain(|other, _| sold_out.contains_key(other));
        refusals.extend((!error.is_sold_out()).then(|| (key.clone(), error.message.clone())));
        sold_out.insert(key, now + SOLD_OUT_PAUSE);
    }
}
