//! What happens to a sandbox that nobody is using.

use super::health::CheckSpec;
use super::{Capabilities, Check, IdleRule, Invalid, Probe, Span};
use crate::model::vocabulary::Capability;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const LONGEST: Span = Span::seconds(365 * 24 * 3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum IdleAction {
    #[default]
    Pause,
    Stop,
    Archive,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {after: 10m, action: pause}")]
pub struct Idle {
    /// How long without activity before the action is taken; `0s` for never.
    pub after: Span,
    /// What is done once `after` has passed; `pause` by default.
    #[serde(default)]
    pub action: IdleAction,
    /// A probe that runs before the action is taken. If it passes, or does not answer in time, that counts as activity.
    #[serde(skip_serializing_if = "Option::is_none")]
    busy: Option<CheckSpec>,
}

impl Idle {
    pub fn busy_probe(&self) -> Option<Check> {
        self.busy.as_ref()?.resolve()
    }

    /// The capabilities that the action and the probe need of a node.
    pub fn capabilities(&self) -> Capabilities {
        let probe = self.busy_probe().map(|check| check.probe);
        let needed = [
            (Capability::Pause, self.action == IdleAction::Pause),
            (Capability::Exec, matches!(probe, Some(Probe::Exec(_)))),
        ];
        if self.after.0.is_zero() { Capabilities::default() } else { Capabilities::of(needed) }
    }

    pub(super) fn rule(&self) -> IdleRule {
        IdleRule {
            after: self.after.0.as_millis() as u64,
            action: self.action,
            has_probe: self.busy_probe().is_some(),
            capabilities: self.capabilities(),
        }
    }

    pub(super) fn check(&self, invalid: &mut Invalid) {
        check_lifetime("idle.after", Some(self.after), invalid);
        if let Some(busy) = &self.busy {
            busy.check("idle.busy", invalid);
            let message = "takes only `http`, `websocket`, `tcp` or `exec`, and `timeout`";
            invalid.require(busy.is_bare(), "idle.busy", message);
        }
    }
}

/// Checks a duration after which something is done to a sandbox. Zero means never.
pub fn check_lifetime(path: &str, span: Option<Span>, invalid: &mut Invalid) {
    invalid.require_between(path, span.filter(|span| !span.0.is_zero()), Span::seconds(1), LONGEST);
}
