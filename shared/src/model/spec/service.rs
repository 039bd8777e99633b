//! A service: replicas of a [`Release`], and how they are deployed and reached.

use super::idle::IdleAction;
use super::name::check_labels;
use super::scalar::Count;
use super::{
    Admission, Autoscale, Fields, Host, Idle, Invalid, Labels, Name, Origins, Release, ReleaseFields, SecretReference,
    ServiceFields, Span, Spec, Text, origin,
};
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Replicas are limited because a service's planner is shown them all at once.
pub const MAX_REPLICAS: u32 = 100;
const DEFAULT_DRAIN_TIMEOUT: Span = Span::seconds(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    #[default]
    Rolling,
    Bluegreen,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {strategy: bluegreen, health_timeout: 60s}")]
pub struct Deploy {
    /// How a deploy replaces the replicas; `rolling` by default.
    #[serde(default)]
    pub strategy: Strategy,
    /// How many replicas a rolling deploy may add beyond `replicas`; 1 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_surge: Option<Count>,
    /// How many replicas a rolling deploy may take out before their replacements are ready; 0 by default, or 1
    /// if `max_surge` is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_unavailable: Option<Count>,
    /// How long a replica has to pass its checks; 60s by default, or the longest `grace` if that is more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_timeout: Option<Span>,
    /// How long a replica's requests have to end before the replica gets its stop signal; 30s by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    drain_timeout: Option<Span>,
}

impl Deploy {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn max_surge(&self) -> u32 {
        self.max_surge.map_or(1, |Count(count)| count)
    }

    pub fn max_unavailable(&self) -> u32 {
        self.max_unavailable.map_or(u32::from(self.max_surge() == 0), |Count(count)| count)
    }

    fn check(&self, release: &Release, invalid: &mut Invalid) {
        for (path, bound) in [("deploy.max_surge", self.max_surge), ("deploy.max_unavailable", self.max_unavailable)] {
            invalid.require(bound.is_none() || self.strategy == Strategy::Rolling, path, "is only for `rolling`");
            invalid.require_between(path, bound.map(|Count(count)| count), 0, MAX_REPLICAS);
        }
        let can_move = self.max_surge() > 0 || self.max_unavailable() > 0;
        invalid.require(can_move, "deploy.max_unavailable", "must be at least 1 when `max_surge` is 0");
        let hour = Span::seconds(3600);
        invalid.require_between("deploy.health_timeout", self.health_timeout, Span::seconds(1), hour);
        invalid.require_between("deploy.drain_timeout", self.drain_timeout, Span::seconds(0), hour);
        if self.strategy == Strategy::Bluegreen {
            let why = "`bluegreen` cannot be used with `volumes`, since two replicas would mount each";
            invalid.require(!release.has_volumes(), "deploy.strategy", why);
            invalid.require(release.has_health_check(), "health", "is required by `deploy.strategy: bluegreen`");
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct ServiceSpec {
    #[serde(flatten)]
    #[schema(inline)]
    pub release: Release,
    /// How many replicas to run; 1 by default. It cannot be given with `autoscale`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 100)]
    pub replicas: Option<u32>,
    /// Has the number of replicas follow the requests that are in flight through the gateways.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscale: Option<Autoscale>,
    /// Host names of your own that the gateway routes to the service's first HTTP port.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<Host>,
    /// `false` gives the service no URL, so that it is reached only at its `address`.
    #[serde(skip_serializing_if = "Option::is_none")]
    public: Option<bool>,
    #[serde(skip_serializing_if = "Deploy::is_default")]
    pub deploy: Deploy,
    /// What happens when the service is idle: `action` is `pause` or `stop`. The next request wakes the service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<Idle>,
    /// How many replicas stay up while the service is idle; 0 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_running: Option<u32>,
    /// Lets a replica start again on another node when its own is lost, from its volumes' newest snapshot or else empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reschedule: Option<bool>,
    /// With `true`, the service cannot be deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    protected: Option<bool>,
    /// The snapshots that the volumes of each of a new service's replicas are restored from.
    #[serde(skip_serializing_if = "Option::is_none")]
    from_snapshot: Option<Origins>,
    /// Volumes that nothing mounts, for a new service's first replica to take over.
    #[serde(skip_serializing_if = "Option::is_none")]
    attach: Option<Origins>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    labels: Labels,
}

impl ServiceSpec {
    fn check_hosts(&self, invalid: &mut Invalid) {
        super::host::check_hosts(&self.hosts, invalid);
        if !self.hosts.is_empty() {
            invalid.require(self.public.is_none(), "hosts", "cannot be given with `public: false`");
            let has_port = self.release.has_http_port() || invalid.has("ports");
            invalid.require(has_port, "hosts", "need an HTTP port in `ports` to be routed to");
        }
    }

    fn check_scaling(&self, invalid: &mut Invalid) {
        invalid.require_between("replicas", self.replicas, 0, MAX_REPLICAS);
        let Some(autoscale) = &self.autoscale else { return };
        autoscale.check(invalid);
        let why = "cannot be set while the service has `autoscale`; change its `min` and `max`, or remove it";
        invalid.require(self.replicas.is_none(), "replicas", why);
        let has_load = !self.release.ports().is_empty() || invalid.has("ports");
        invalid.require(has_load, "autoscale", "needs a port in `ports`, since it follows the requests to them");
    }

    fn check_idleness(&self, invalid: &mut Invalid) {
        invalid.require_between("min_running", self.min_running, 0, MAX_REPLICAS);
        let Some(idle) = &self.idle else {
            return invalid.require(self.min_running.is_none() || invalid.has("idle"), "min_running", "needs `idle`");
        };
        idle.check(invalid);
        invalid.require(
            matches!(idle.action, IdleAction::Pause | IdleAction::Stop),
            "idle.action",
            "is `pause` or `stop` for a service",
        );
        invalid.require(idle.busy_probe().is_none(), "idle.busy", "is only for a sandbox");
        let can_wake = !self.release.ports().is_empty() || invalid.has("ports");
        invalid.require(can_wake, "idle", "needs a port in `ports`, since only a request wakes a service");
    }
}

impl Spec for ServiceSpec {
    const KIND: Kind = Kind::Service;

    fn read(fields: &mut Fields<'_>) -> Self {
        let release = Release::read(fields);
        let (replicas, autoscale) = (fields.take("replicas").map(|Count(count)| count), fields.take("autoscale"));
        Self {
            release,
            replicas: replicas.or(Option::is_none(&autoscale).then_some(1)),
            autoscale,
            hosts: fields.take_or_default("hosts"),
            public: fields.take::<bool>("public").filter(|public| !public),
            deploy: fields.take_or_default("deploy"),
            idle: fields.take("idle"),
            min_running: fields.take("min_running").map(|Count(count)| count).filter(|count| *count > 0),
            reschedule: fields.take("reschedule").filter(|on| *on),
            protected: fields.take("protected").filter(|on| *on),
            from_snapshot: fields.take("from_snapshot"),
            attach: fields.take("attach"),
            labels: fields.take_or_default("labels"),
        }
    }

    fn check(&self, invalid: &mut Invalid) {
        self.release.check(invalid);
        self.check_scaling(invalid);
        self.check_hosts(invalid);
        self.deploy.check(&self.release, invalid);
        self.check_idleness(invalid);
        origin::check(&origin::both(&self.from_snapshot, &self.attach), invalid);
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    fn hashed_part(&self) -> Option<String> {
        let (labels, hosts, public, protected, from_snapshot, attach) = Default::default();
        Some(Self { labels, hosts, public, protected, from_snapshot, attach, ..self.clone() }.canonical())
    }

    fn secret_references(&self) -> Vec<SecretReference> {
        self.release.secret_references()
    }

    fn admission(&self) -> Admission {
        let autoscale = self.autoscale.as_ref().map(Autoscale::rule);
        let fields = ServiceFields {
            replicas: autoscale.map(|rule| rule.max).or(self.replicas).unwrap_or_default(),
            autoscale,
            hosts: self.hosts.iter().map(Host::to_string).collect(),
            ports: self.release.ports(),
            volumes: self.release.policies(),
            public: self.public.is_none(),
            reschedule: self.reschedule.is_some(),
            protected: self.protected.is_some(),
            idle: self.idle.as_ref().map(Idle::rule),
            drain_timeout: self.deploy.drain_timeout.unwrap_or(DEFAULT_DRAIN_TIMEOUT).0.as_millis() as u64,
            health_timeout: self.deploy.health_timeout,
        };
        let origins = origin::both(&self.from_snapshot, &self.attach);
        Admission::Service(Box::new(fields), Box::new(ReleaseFields { origins, ..self.release.fields() }))
    }

    fn asks(&self) -> Vec<super::Ask> {
        self.release.asks()
    }

    fn fleet(&self) -> Option<&Name> {
        self.release.fleet.as_ref()
    }
}
