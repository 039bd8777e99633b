//! Fleets: buying servers when work needs them, and giving them back.
//!
//! Each lease on a fleet is one `pass`, which has these parts:
//!
//! - `site`: the server types, SSH key, firewall and network that an order needs. `catalogue` picks the types.
//! - `watch`: what Hetzner has, compared with the `fleet_state`. `mend` undoes drift.
//! - `follow`: each server's way from an order to a node, and on to being gone.
//! - `scale`: carries out what the planner, in `plan`, decides. `order` buys one server, and `actions` waits for it.
//! - `wind_up`: the fleet's deletion. `restored`: what differs after Redis has been restored.
//!
//! A pass reaches Redis and Hetzner through [`Host`], so the benchmark can run it on a simulated clock.
//! `strays` deals with servers that are in no fleet's state.

mod actions;
mod catalogue;
mod error;
mod follow;
mod labels;
mod mend;
mod order;
mod pass;
mod plan;
mod restored;
mod scale;
mod site;
mod state;
pub mod strays;
mod watch;
mod wind_up;

pub use error::CloudError;
pub use pass::{FleetSettings, Host, Pass, Subject};
pub use state::FleetState;

use crate::Work;
use davit_engine::WorkError;
use davit_hetzner::{Api, Call, Cloud};
use davit_shared::model::id::Id;
use davit_shared::model::record::ResourceView;
use davit_shared::model::spec::{FleetSpec, Spec};
use davit_shared::model::time::Moment;
use davit_shared::store::{FleetChange, Outcome, Survey};
use error::caught;
use serde_json::Value;

/// The Hetzner client and the settings with which a sidecar buys servers.
pub struct Buyer {
    pub client: Option<Box<dyn Api>>,
    pub fleet_settings: FleetSettings,
}

pub async fn reconcile(work: &mut Work, view: ResourceView) -> Result<Outcome, WorkError> {
    let spec = view.spec.as_deref().and_then(|spec| FleetSpec::from_stored(spec).ok());
    let (spec, fleet_state) = spec.zip(view.status().ok()).ok_or_else(WorkError::needs_newer_sidecar)?;
    let (record, services) = (view.record, work.services.clone());
    let subject = Subject {
        installation: work.installation.clone(),
        id: record.id.clone(),
        name: record.name,
        desired: record.desired,
        forced: record.forced,
        generation: record.generation,
        has_job: work.has_job,
        spec,
    };
    let mut host = Leased { work, fleet: record.id };
    let (state, outcome) = Pass::new(&mut host, &subject, &services.buyer.fleet_settings, fleet_state).run().await?;
    work.changes.state = Some(state);
    Ok(outcome)
}

struct Leased<'a> {
    work: &'a mut Work,
    fleet: Id,
}

#[async_trait::async_trait]
impl Cloud<CloudError> for Leased<'_> {
    async fn call(&mut self, call: Call) -> Result<Value, CloudError> {
        let client = self.work.services.buyer.client.as_ref().expect("a pass makes no call without a token");
        Ok(self.work.outside(client.send(call)).await??)
    }
}

#[async_trait::async_trait]
impl Host for Leased<'_> {
    fn now(&self) -> Moment {
        self.work.now()
    }

    fn is_short_of_calls(&self) -> bool {
        self.work.services.buyer.client.as_ref().is_some_and(|client| client.is_short_of_calls())
    }

    async fn survey(&mut self) -> Result<Survey, WorkError> {
        Ok(self.work.services.store.survey(&self.fleet).await?)
    }

    async fn store(
        &mut self,
        fleet_state: &FleetState,
        change: &FleetChange,
        reason: Option<String>,
    ) -> Result<(), WorkError> {
        self.work.changes.status = Some(serde_json::to_string(fleet_state).expect("the fleet state is plain data"));
        self.work.changes.reason = reason;
        self.work.write(async |store, lease, changes| store.reconcile_fleet(lease, changes, change).await).await
    }
}
