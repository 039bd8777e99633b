//! A resource with all that the store returns beside its record.

use super::{FleetSummary, JobRecord, Record, ServiceView, TemplateCopy};
use crate::model::spec::{Blueprint, Container, SandboxSpec, Spec};
use crate::model::time::Moment;
use serde::de::DeserializeOwned;

/// A resource and one of its jobs, as of one instant.
#[derive(Clone, Debug)]
pub struct ResourceView {
    pub record: Record,
    /// The resource's spec as canonical JSON, written by the edge alone.
    pub spec: Option<String>,
    /// The resource's status as JSON, written by sidecars alone.
    pub status: Option<String>,
    pub job: Option<JobRecord>,
    /// A sandbox's copy of its template's blueprint, a service's target release, a replica's `ReplicaBase`, or a
    /// build's draft.
    pub base: Option<String>,
    /// For a template: a summary of its pool.
    pub pool: Option<PoolSummary>,
    /// For a fleet: a summary of its nodes.
    pub fleet: Option<FleetSummary>,
    /// For a service: its revisions and replicas.
    pub service: Option<ServiceView>,
    /// For a flow with ports: the gateways' domain.
    pub domain: Option<String>,
    /// The host at which the record's `gateway_ports` are reached.
    pub tcp_host: Option<String>,
    /// Set if the resource has left its route and a gateway has yet to let go of it. After this time, the gateway is no
    /// longer waited for.
    pub draining_until: Option<Moment>,
    /// What the fleets can do about the capacity that the resource is waiting for.
    pub outlook: Option<String>,
    /// A note that the resource's node is out of reach.
    pub node_note: Option<String>,
    /// For a project: what counts against its quota.
    pub used: Option<QuotaAmounts>,
}

impl ResourceView {
    /// A sandbox's blueprints. `None` if a later release wrote them.
    pub fn blueprints(&self) -> Option<Blueprints> {
        Blueprints::of(self.spec.as_deref()?, self.base.as_deref(), self.record.sandbox().template.as_ref())
    }

    /// Parses the resource's status, which is the default until a sidecar has written one.
    pub fn status<T: DeserializeOwned + Default>(&self) -> serde_json::Result<T> {
        self.status.as_deref().map_or_else(|| Ok(T::default()), serde_json::from_str)
    }
}

#[derive(Clone, Debug, Default)]
pub struct PoolSummary {
    pub ready: u32,
    pub starting: u32,
    pub waiting_for: Option<String>,
    pub outlook: Option<String>,
}

pub struct Blueprints {
    pub own: Blueprint,
    /// The sandbox's blueprint with its template's fields filled in.
    pub whole: Blueprint,
    pub has_template: bool,
    /// The digest that the template's image was resolved to, if the sandbox uses that image.
    pub digest: Option<String>,
}

impl Blueprints {
    /// `base` is the blueprint of the template's revision `template`.
    pub fn of(spec: &str, base: Option<&str>, template: Option<&TemplateCopy>) -> Option<Self> {
        let (own, has_template) = (SandboxSpec::from_stored(spec).ok()?.blueprint, base.is_some());
        let base = base.map(Blueprint::from_stored).transpose().ok()?.unwrap_or_default();
        let has_templates_image = own.container.image.is_none() || own.container.image == base.container.image;
        let digest = template.filter(|_| has_templates_image).and_then(|template| template.digest.clone());
        Some(Self { whole: own.clone().over(base), own, has_template, digest })
    }

    /// The container that the sandbox is to have.
    pub fn container(&self) -> Option<Container> {
        Some(Container { digest: self.digest.clone(), ..self.whole.resolve()? })
    }
}

/// Amounts that count against a project's quota: either its usage or its limits.
#[derive(Clone, Copy, Debug, Default)]
pub struct QuotaAmounts {
    pub sandboxes: Option<u64>,
    pub millicores: Option<u64>,
    pub mib: Option<u64>,
    /// In MiB.
    pub disk: Option<u64>,
    /// The bytes that are stored in Redis.
    pub stored: Option<u64>,
}
