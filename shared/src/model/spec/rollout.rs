//! A request to move a template's sandboxes to one of its revisions.

use super::name::check_labels;
use super::scalar::Count;
use super::{Fields, Invalid, Labels, RolloutFields, Span, Spec, Text};
use crate::model::vocabulary::Kind;

const MAX_UNAVAILABLE: u32 = 100;
const DEFAULT_DRAIN_TIMEOUT: Span = Span::seconds(60);

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
pub struct RolloutSpec {
    /// The template's revision to move the sandboxes to; the newest by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    /// Only the sandboxes that have all these labels are updated.
    #[schema(value_type = BTreeMap<String, Text>, required = false)]
    pub selector: Labels,
    /// How many sandboxes are updated at once; 1 by default.
    #[schema(minimum = 1, maximum = 100, required = false)]
    pub max_unavailable: u32,
    /// The rollout stops when more than this many sandboxes have failed; 0 by default.
    #[schema(required = false)]
    pub max_failures: u32,
    /// How long a sandbox whose processes must restart is given to finish its running commands; 1m by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain_timeout: Option<Span>,
    /// The labels of the rollout itself.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    labels: Labels,
}

impl RolloutSpec {
    pub fn admission_for(&self, template: String) -> RolloutFields {
        RolloutFields {
            template,
            revision: self.revision.map(u64::from),
            selector: self.selector.to_strings(),
            drain_timeout: self.drain_timeout.unwrap_or(DEFAULT_DRAIN_TIMEOUT).0.as_millis() as u64,
        }
    }
}

impl Spec for RolloutSpec {
    const KIND: Kind = Kind::Rollout;

    fn read(fields: &mut Fields<'_>) -> Self {
        let mut count = |name| fields.take(name).map(|Count(count)| count);
        let (revision, max_unavailable, max_failures) =
            (count("revision"), count("max_unavailable"), count("max_failures"));
        Self {
            revision,
            max_unavailable: max_unavailable.unwrap_or(1),
            max_failures: max_failures.unwrap_or(0),
            drain_timeout: fields.take("drain_timeout"),
            selector: fields.take_or_default("selector"),
            labels: fields.take_or_default("labels"),
        }
    }

    fn check(&self, invalid: &mut Invalid) {
        invalid.require_between("max_unavailable", Some(self.max_unavailable), 1, MAX_UNAVAILABLE);
        invalid.require_between("drain_timeout", self.drain_timeout, Span::seconds(0), Span::seconds(3600));
        check_labels("selector", &self.selector, invalid);
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }
}
