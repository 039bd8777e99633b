//! What a sandbox's spec asks for, with its template's filled in.

use crate::allocation::Setup;
use davit_shared::api::TemplateRevision;
use davit_shared::spec::{Arch, Blueprint, Check, Container, Idle, Name, Restart, SecretName, Variables};

#[derive(Clone, Debug)]
pub struct Wanted {
    pub container: Container,
    /// The sandbox's own, without its template's.
    pub variables: Variables,
    pub setup: Setup,
    pub registry_secret: Option<SecretName>,
    pub region: Option<Name>,
    pub arch: Option<Arch>,
    pub restart: Restart,
    pub reschedule: bool,
    pub busy_probe: Option<Check>,
}

impl Wanted {
    pub fn of(own: &Blueprint, whole: &Blueprint, template: Option<&TemplateRevision>) -> Option<Self> {
        let inherits_image = own.container.image.is_none();
        let digest = template.filter(|_| inherits_image).and_then(|template| template.digest.clone());
        Some(Self {
            container: Container { digest, ..whole.resolve()? },
            variables: own.container.variables(),
            setup: Setup::of(own, whole, template.is_some())?,
            registry_secret: whole.container.registry_secret.clone(),
            region: whole.region.clone(),
            arch: whole.arch,
            restart: whole.container.restart.unwrap_or_default(),
            reschedule: whole.reschedule.unwrap_or(false),
            busy_probe: whole.idle.as_ref().and_then(Idle::busy_probe),
        })
    }
}
