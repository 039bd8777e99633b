//! A project, which is a tenant, and its keys.

use super::name::check_labels;
use super::{
    Admission, Cpu, CpuRule, Fields, Invalid, Isolation, Labels, Limits, Memory, Name, NetworkSpec, ProjectRules, Span,
    Spec, Text,
};
use crate::model::access::Scope;
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A project's limits. A field that is left out has no limit, except for `stored`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {sandboxes: 100, cpu: 20, memory: 40Gi}")]
pub struct Quota {
    /// How many sandboxes the project may have, in any state but `deleted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandboxes: Option<u32>,
    /// The sum of `resources.cpu`, over the sandboxes that are not stopped or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Cpu>,
    /// The sum of `resources.memory_max`, over the sandboxes that are not stopped or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    /// The sum of `resources.disk` and of volumes' `size`. With this, each volume and container must have its limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Memory>,
    /// How much the project's specs, secrets and other records may take in Redis; 256Mi by default, and 4Gi for
    /// the project `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored: Option<Memory>,
}

impl Quota {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// A project may make `requests` at once, and earns them back evenly over `per`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {requests: 600, per: 1m}")]
pub struct RateLimit {
    pub requests: u32,
    pub per: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct ProjectSpec {
    #[serde(skip_serializing_if = "Quota::is_default")]
    quota: Quota,
    /// The rate limit for all the project's keys together, except an operator's keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    rate_limit: Option<RateLimit>,
    /// Egress rules that all the project's containers are under, beside their own. They cannot have `inject`.
    #[serde(skip_serializing_if = "NetworkSpec::is_default")]
    network: NetworkSpec,
    /// Whether the project's containers and image pulls may reach private addresses. By default only those of the
    /// project `default` may.
    #[serde(skip_serializing_if = "Option::is_none")]
    private_network: Option<bool>,
    /// With `gvisor`, all the project's containers run under gVisor.
    #[serde(skip_serializing_if = "Option::is_none")]
    isolation: Option<Isolation>,
    #[serde(skip_serializing_if = "crate::model::sparse::is_default")]
    cpu_max: CpuRule,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    labels: Labels,
}

impl Spec for ProjectSpec {
    const KIND: Kind = Kind::Project;

    fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            quota: fields.take_or_default("quota"),
            rate_limit: fields.take("rate_limit"),
            network: fields.take_or_default("network"),
            private_network: fields.take("private_network"),
            isolation: fields.take("isolation"),
            cpu_max: fields.take_or_default("cpu_max"),
            labels: fields.take_or_default("labels"),
        }
    }

    fn check(&self, invalid: &mut Invalid) {
        invalid.require(self.quota.stored.is_none_or(|stored| stored.mib > 0), "quota.stored", "must be at least 1Mi");
        if let Some(RateLimit { requests, per }) = self.rate_limit {
            invalid.require_between("rate_limit.requests", Some(requests), 1, 100_000);
            invalid.require_between("rate_limit.per", Some(per), Span::seconds(1), Span::seconds(24 * 3600));
        }
        self.cpu_max.check(invalid);
        self.network.check(invalid);
        self.network.check_whole(invalid);
        let why = "is not for a project; put it in a template, a sandbox, a service or a flow";
        invalid.require(self.network.injections().is_empty(), "network.inject", why);
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn admission(&self) -> Admission {
        let Quota { sandboxes, cpu, memory, disk, stored } = self.quota;
        let Self { private_network, cpu_max, .. } = *self;
        let (network, isolation) = (self.network.clone(), self.isolation.unwrap_or_default());
        let rules = ProjectRules { network, private_network, isolation, cpu_max };
        Admission::Project(Limits {
            sandboxes: sandboxes.map(u64::from),
            millicores: cpu.map(|cpu| cpu.millicores.into()),
            mib: memory.map(|memory| memory.mib.into()),
            disk_mib: disk.map(|disk| disk.mib.into()),
            stored_mib: stored.map(|stored| stored.mib.into()),
            rate: self.rate_limit.map(|rate| (rate.requests, rate.per.0.as_millis() as u64)),
            rules: (rules != ProjectRules::default())
                .then(|| serde_json::to_string(&rules).expect("a spec is plain data")),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct KeySpec {
    #[schema(required, nullable = false)]
    pub scope: Option<Scope>,
    /// The project that the key is for; by default the caller's project. Only an operator may name another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<Name>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    labels: Labels,
}

impl Spec for KeySpec {
    const KIND: Kind = Kind::Key;

    fn read(fields: &mut Fields<'_>) -> Self {
        Self { scope: fields.take("scope"), project: fields.take("project"), labels: fields.take_or_default("labels") }
    }

    fn check(&self, invalid: &mut Invalid) {
        invalid.require(self.scope.is_some(), "scope", "is required: `read`, `write`, `admin` or `operator`");
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }
}
