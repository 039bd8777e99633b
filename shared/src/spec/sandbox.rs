//! A sandbox: one container with a life of its own.

use super::name::check_labels;
use super::{Arch, ContainerSpec, EventFilter, Fields, Invalid, Labels, Name, Receiver, SecretReference, Spec, Text};
use crate::vocabulary::Kind;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
pub struct SandboxSpec {
    #[serde(flatten)]
    #[schema(inline)]
    pub container: ContainerSpec,
    /// Only nodes in this region are considered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<Name>,
    /// Only nodes of this architecture are considered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    /// Lets it start again on another node, without its files, when its own is lost or drained.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reschedule: bool,
    /// Where this sandbox's events go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<Receiver>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub labels: Labels,
}

impl Spec for SandboxSpec {
    const KIND: Kind = Kind::Sandbox;

    fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            container: ContainerSpec::read(fields),
            region: fields.take("region"),
            arch: fields.take("arch"),
            reschedule: fields.take_or_default("reschedule"),
            webhook: fields.take("webhook"),
            labels: fields.take_or_default("labels"),
        }
    }

    fn check(&self, invalid: &mut Invalid) {
        self.container.check(invalid);
        self.webhook.iter().for_each(|webhook| webhook.check("webhook.", invalid));
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn essence(&self) -> Option<String> {
        Some(Self { labels: Labels::default(), webhook: None, ..self.clone() }.canonical())
    }

    fn secret_references(&self) -> Vec<SecretReference> {
        let signing = self.webhook.as_ref().and_then(|webhook| webhook.secret_reference("webhook."));
        self.container.secret_references().into_iter().chain(signing).collect()
    }

    fn subscription(&self) -> Option<EventFilter> {
        self.webhook.as_ref().map(Receiver::filter)
    }
}
