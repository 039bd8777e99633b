//! A resource with all that the store returns beside its record.

use super::{Charge, FleetSummary, JobRecord, Record, ServiceView};
use crate::model::spec::{Blueprint, SandboxSpec, Spec};
use crate::model::time::Moment;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// A resource and a job of its, as of one instant.
#[derive(Clone, Debug, Deserialize)]
pub struct ResourceView {
    pub record: Record,
    /// Canonical JSON, written by the edge alone.
    pub spec: Option<String>,
    /// JSON, written by sidecars alone.
    pub status: Option<String>,
    pub job: Option<JobRecord>,
    /// A sandbox's copy of its template's blueprint, a service's target release, or what a replica's revision pins.
    pub base: Option<String>,
    /// A template's.
    pub pool: Option<PoolSummary>,
    /// A fleet's.
    pub fleet: Option<FleetSummary>,
    /// A service's.
    pub service: Option<ServiceView>,
    /// That of the gateways, for a flow with ports.
    pub domain: Option<String>,
    /// Where its `gateway_ports` are reached.
    pub tcp_host: Option<String>,
    /// It has left its route, and a gateway has yet to let go of it. After this, that no longer counts.
    pub draining_until: Option<Moment>,
    /// What the fleets can do about the room that it is waiting for.
    pub outlook: Option<String>,
    /// Says that its node is out of reach.
    pub node_note: Option<String>,
    /// A project's.
    pub used: Option<Charge>,
}

impl ResourceView {
    /// A sandbox's. `None` if a later release wrote them.
    pub fn blueprints(&self) -> Option<Blueprints> {
        let own = SandboxSpec::from_stored(self.spec.as_deref()?).ok()?.blueprint;
        let base = self.base.as_deref().map(Blueprint::from_stored).transpose().ok()?.unwrap_or_default();
        let has_templates_image = own.container.image.is_none() || own.container.image == base.container.image;
        let digest =
            self.record.template.as_ref().filter(|_| has_templates_image).and_then(|template| template.digest.clone());
        Some(Blueprints { whole: own.clone().over(base), own, has_template: self.base.is_some(), digest })
    }

    /// The default until a sidecar has written one.
    pub fn status<T: DeserializeOwned + Default>(&self) -> serde_json::Result<T> {
        self.status.as_deref().map_or_else(|| Ok(T::default()), serde_json::from_str)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct PoolSummary {
    pub ready: u32,
    pub starting: u32,
    pub waiting_for: Option<String>,
    pub outlook: Option<String>,
}

pub struct Blueprints {
    pub own: Blueprint,
    /// With its template's fields filled in.
    pub whole: Blueprint,
    pub has_template: bool,
    /// What the image is pinned to.
    pub digest: Option<String>,
}
