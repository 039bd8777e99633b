//! What a sandbox's spec asks for, with its template's fields filled in.

use crate::allocation::Setup;
use davit_shared::model::record::{Blueprints, Record};
use davit_shared::model::spec::{Check, Constraints, Container, Filesystem, Idle, Restart, SecretName, Variables};
use davit_shared::model::vocabulary::Phase;

#[derive(Clone, Debug)]
pub struct Wanted {
    pub container: Container,
    /// The sandbox's own variables, without its template's.
    pub variables: Variables,
    pub setup: Setup,
    pub registry_secret: Option<SecretName>,
    pub constraints: Constraints,
    pub restart: Restart,
    pub reschedule: bool,
    /// Whether the root filesystem outlasts each container.
    pub keeps_root: bool,
    pub busy_probe: Option<Check>,
}

impl Wanted {
    pub fn of(blueprints: Blueprints, record: &Record) -> Option<Self> {
        let (container, Blueprints { own, whole, has_template, .. }) = (blueprints.container()?, blueprints);
        // A container that has to move under a failed generation must not be given what made it fail.
        let failed_in = record.error.as_ref().and_then(|error| error.phase.as_ref());
        let is_spoilt = matches!(failed_in, Some(Phase::Files | Phase::OnClaim));
        Some(Self {
            container: Container { disk_limit: record.sandbox().disk_limit(), ..container },
            variables: own.container.variables(),
            setup: if is_spoilt { Setup::NONE } else { Setup::of(&own, &whole, has_template)? },
            registry_secret: whole.container.registry_secret.clone(),
            constraints: whole.constraints(has_template),
            restart: whole.container.restart.unwrap_or_default(),
            // A pool member is replaced instead, so it is never claimed halfway through a move.
            reschedule: whole.reschedule.unwrap_or(false) && !record.hidden,
            keeps_root: whole.filesystem != Some(Filesystem::Discard) && !record.hidden,
            busy_probe: whole.idle.as_ref().and_then(Idle::busy_probe),
        })
    }
}
