//! How a service's replicas follow its load.

use super::scalar::Count;
use super::{AutoscaleRule, Invalid, MAX_REPLICAS, Span};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const DEFAULT_COOLDOWN: Span = Span::seconds(300);
/// A shorter cooldown could end between two of a gateway's reports.
const SHORTEST_COOLDOWN: Span = Span::seconds(5);
const LONGEST_COOLDOWN: Span = Span::seconds(24 * 3600);
const MAX_REQUESTS: u32 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {min: 2, max: 10, requests: 20}")]
pub struct Autoscale {
    /// The fewest replicas; 1 by default. To run none, give the service `idle`.
    #[serde(skip_serializing_if = "Option::is_none")]
    min: Option<Count>,
    /// The most replicas. The quota counts this many.
    max: Count,
    /// How many requests each replica is to have in flight, on average.
    requests: Count,
    /// How long a replica stays after the load last called for it; 5m by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    cooldown: Option<Span>,
}

impl Autoscale {
    pub fn rule(&self) -> AutoscaleRule {
        AutoscaleRule {
            min: self.min.map_or(1, |Count(min)| min),
            max: self.max.0,
            requests: self.requests.0,
            cooldown: self.cooldown.unwrap_or(DEFAULT_COOLDOWN).0.as_millis() as u64,
        }
    }

    pub(super) fn check(&self, invalid: &mut Invalid) {
        let AutoscaleRule { min, max, requests, .. } = self.rule();
        invalid.require(min > 0, "autoscale.min", "must be at least 1; to scale to zero, give the service `idle`");
        invalid.require(min <= max.max(1), "autoscale.min", "must not be more than `max`");
        invalid.require_between("autoscale.max", Some(max), 1, MAX_REPLICAS);
        invalid.require_between("autoscale.requests", Some(requests), 1, MAX_REQUESTS);
        invalid.require_between("autoscale.cooldown", self.cooldown, SHORTEST_COOLDOWN, LONGEST_COOLDOWN);
    }
}
