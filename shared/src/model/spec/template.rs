//! A template: a named blueprint for sandboxes, and perhaps a pool of them that are already running.

use super::inherit::Part;
use super::name::check_labels;
use super::origin::Reference;
use super::{
    Admission, Blueprint, EventFilter, Fields, Invalid, Labels, Name, Receiver, SecretReference, Span, Spec, Text,
};
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A pool's size is limited because a change of template discards every member in one script.
const MAX_MEMBERS: u32 = 200;
const DEFAULT_IDLE_TTL: Span = Span::seconds(1800);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {min: 2, max: 20, idle_ttl: 30m}")]
pub struct PoolSpec {
    /// How many members are kept ready even when there is no demand; 0 by default.
    #[serde(default)]
    #[schema(maximum = 200)]
    pub min: u32,
    /// The most members that demand can raise the pool to; `min` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 200)]
    max: Option<u32>,
    /// How long a member that demand no longer calls for may stay unclaimed; 30m by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    idle_ttl: Option<Span>,
}

impl PoolSpec {
    pub fn max(&self) -> u32 {
        self.max.unwrap_or(self.min)
    }

    pub fn idle_ttl(&self) -> Span {
        self.idle_ttl.unwrap_or(DEFAULT_IDLE_TTL)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct TemplateSpec {
    #[serde(flatten)]
    #[schema(inline)]
    pub blueprint: Blueprint,
    /// In place of `image`: a snapshot of a sandbox, whose files each of the template's sandboxes begins with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_snapshot: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolSpec>,
    /// The labels of the template itself. Its sandboxes do not get them.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    labels: Labels,
}

impl Spec for TemplateSpec {
    const KIND: Kind = Kind::Template;

    fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            blueprint: Blueprint::read(fields),
            from_snapshot: fields.take("from_snapshot"),
            pool: fields.take("pool"),
            labels: fields.take_or_default("labels"),
        }
    }

    fn check(&self, invalid: &mut Invalid) {
        invalid.require(
            self.blueprint.container.image.is_some(),
            "image",
            "is required, unless `from_snapshot` is given",
        );
        self.blueprint.check(false, invalid);
        self.blueprint.container.refuse_inline_secrets(invalid);
        if let Some(pool) = self.pool {
            invalid.require_between("pool.min", Some(pool.min), 0, MAX_MEMBERS);
            invalid.require_between("pool.max", pool.max, pool.min.min(MAX_MEMBERS), MAX_MEMBERS);
            invalid.require_between("pool.idle_ttl", pool.idle_ttl, Span::seconds(1), Span::seconds(7 * 24 * 3600));
        }
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn hashed_part(&self) -> Option<String> {
        Some(self.blueprint.canonical())
    }

    fn secret_references(&self) -> Vec<SecretReference> {
        self.blueprint.secret_references()
    }

    fn asks(&self) -> Vec<super::Ask> {
        vec![self.blueprint.container.ask("")]
    }

    fn fleet(&self) -> Option<&Name> {
        self.blueprint.fleet.as_ref()
    }

    fn subscription(&self) -> Option<EventFilter> {
        self.blueprint.webhook.as_ref().map(Receiver::filter)
    }

    fn admission(&self) -> Admission {
        let mut workload = self.blueprint.workload(false);
        workload.pool_max = self.pool.map_or(0, |pool| pool.max());
        Admission::Workload(Box::new(workload))
    }
}
