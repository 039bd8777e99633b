//! A sandbox: one container with a life of its own.

use super::inherit::Part;
use super::name::check_labels;
use super::origin::{Origin, Origins};
use super::{
    Admission, Blueprint, EventFilter, Fields, Host, InlineSecret, Invalid, Labels, Name, Receiver, SecretReference,
    Spec, Text, origin,
};
use crate::model::vocabulary::Kind;

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, utoipa::ToSchema)]
pub struct SandboxSpec {
    /// The template that supplies what this spec leaves out, at the revision that it had when the sandbox first
    /// named it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<Name>,
    /// `false` starts a new container even if the template's pool has one ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm: Option<bool>,
    /// The snapshot that a new sandbox's files are restored from. Without `image` or `template`, it gives the image too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_snapshot: Option<Origins>,
    /// Volumes that nothing mounts, for a new sandbox to take over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attach: Option<Origins>,
    /// Host names of your own, for the sandbox's first HTTP port.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Host>,
    #[serde(flatten)]
    #[schema(inline)]
    pub blueprint: Blueprint,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub labels: Labels,
}

impl SandboxSpec {
    fn origins(&self) -> Vec<Origin> {
        origin::both(&self.from_snapshot, &self.attach)
    }

    /// The spec of a fork, before the fork's own changes. It has none of its parent's own secrets.
    pub fn for_fork(mut self) -> Self {
        self.blueprint.container.drop_inline_secrets();
        self.for_fork_with_secrets()
    }

    pub fn for_fork_with_secrets(mut self) -> Self {
        self.blueprint.protected = self.template.as_ref().map(|_| false);
        Self { from_snapshot: None, attach: None, hosts: Vec::new(), warm: Some(false), ..self }
    }
}

impl Spec for SandboxSpec {
    const KIND: Kind = Kind::Sandbox;

    fn read(fields: &mut Fields<'_>) -> Self {
        let (template, mut blueprint) = (fields.take::<Name>("template"), Blueprint::read(fields));
        // With no template to override, a spec is the same whether or not it spells out the default.
        blueprint.reschedule = blueprint.reschedule.filter(|on| *on || template.is_some());
        blueprint.public = blueprint.public.filter(|open| *open != super::Public::None || template.is_some());
        blueprint.protected = blueprint.protected.filter(|on| *on || template.is_some());
        blueprint.filesystem = blueprint.filesystem.filter(|it| *it != super::Filesystem::Keep || template.is_some());
        let (from_snapshot, attach) = (fields.take("from_snapshot"), fields.take("attach"));
        let warm = fields.take::<bool>("warm").filter(|warm| !warm);
        let (hosts, labels) = (fields.take_or_default("hosts"), fields.take_or_default("labels"));
        Self { template, warm, from_snapshot, attach, hosts, blueprint, labels }
    }

    fn check(&self, invalid: &mut Invalid) {
        let has_image = self.template.is_some() || self.blueprint.container.image.is_some();
        invalid.require(has_image || invalid.has("template"), "image", "is required, unless `template` is given");
        self.blueprint.check(self.template.is_some(), invalid);
        origin::check(&self.origins(), invalid);
        super::host::check_hosts(&self.hosts, invalid);
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    fn hashed_part(&self) -> Option<String> {
        let blueprint = Blueprint {
            webhook: None,
            ttl: None,
            idle: None,
            public: None,
            protected: None,
            backup: None,
            ..self.blueprint.clone()
        };
        Some(Self { template: self.template.clone(), blueprint, ..Self::default() }.canonical())
    }

    fn secret_references(&self) -> Vec<SecretReference> {
        self.blueprint.secret_references()
    }

    fn inline_secrets(&self) -> Vec<InlineSecret<'_>> {
        self.blueprint.container.inline_secrets()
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
        let mut workload = self.blueprint.workload(self.template.is_some());
        (workload.template, workload.origins) = (self.template.clone(), self.origins());
        workload.warm = self.warm.is_none() && workload.origins.is_empty();
        Admission::Workload(Box::new(workload))
    }
}
