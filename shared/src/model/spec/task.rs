//! One of a replica's containers.

use super::inherit::Part;
use super::{Check, Container, ContainerSpec, Fields, Invalid, Name, Restart, SecretName, Shape, Span};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const DEFAULT_INIT_TIMEOUT: Span = Span::seconds(300);

/// `init` tasks run to their end, in order. Then each `helper` starts, and last the `main` one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Init,
    Helper,
    #[default]
    Main,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct TaskSpec {
    #[schema(required, nullable = false)]
    pub(super) name: Option<Name>,
    /// The task's role in the replica; `main` by default.
    #[schema(required = false)]
    pub(super) role: Role,
    /// How long an `init` task may run; 5m by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<Span>,
    #[serde(flatten)]
    #[schema(inline)]
    pub(super) container: ContainerSpec,
}

/// A [`TaskSpec`] with its defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub name: String,
    pub role: Role,
    pub container: Container,
    pub registry_secret: Option<SecretName>,
    /// The restart policy, which applies to a helper task.
    pub restart: Restart,
    /// How long the task may run, which applies to an init task.
    pub timeout: Span,
}

impl TaskSpec {
    pub(super) fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            name: fields.take("name"),
            role: fields.take_or_default("role"),
            timeout: fields.take("timeout"),
            container: ContainerSpec::read(fields),
        }
    }

    pub(super) fn main(name: &str, container: ContainerSpec) -> Self {
        Self { name: name.parse().ok(), role: Role::Main, timeout: None, container }
    }

    pub(super) fn check(&self, invalid: &mut Invalid) {
        let container = &self.container;
        invalid.require(self.name.is_some(), "name", "is required");
        invalid.require(container.image.is_some(), "image", "is required");
        container.check(invalid);
        container.refuse_inline_secrets(invalid);
        invalid.require(self.timeout.is_none() || self.role == Role::Init, "timeout", "is only for an `init` task");
        invalid.require_between("timeout", self.timeout, Span::seconds(1), Span::seconds(24 * 3600));
        if self.role == Role::Init {
            let given = [
                ("ports", !container.ports().is_empty()),
                ("health", container.has_health_check()),
                ("restart", container.restart.is_some()),
                // No other task could see what it wrote there.
                ("inputs.writable", !self.input_volumes().is_empty()),
            ];
            given.iter().for_each(|(field, is_given)| invalid.require(!is_given, field, "is not for an `init` task"));
        }
        let is_kept_up = self.role != Role::Main || container.restart.is_none_or(|policy| policy == Restart::Always);
        invalid.require(is_kept_up, "restart", "can only be `always`: a replica that exits is replaced");
    }

    pub(super) fn input_volumes(&self) -> Vec<String> {
        self.container.input_volumes(self.name.as_ref().map_or("", Name::as_str))
    }

    /// `None` if the task has no name or no image. A task with ports and no check is ready when its first port is open.
    pub(super) fn resolve(&self, health_timeout: Span) -> Option<Task> {
        let mut container = self.container.resolve_as(self.name.as_ref()?.as_str())?;
        container.checks = self.container.checks_within(health_timeout);
        if container.checks.is_empty() {
            container.checks.extend(container.ports.first().map(|first| Check::of_port(first.port, health_timeout)));
        }
        Some(Task {
            name: self.name.as_ref()?.to_string(),
            role: self.role,
            container,
            registry_secret: self.container.registry_secret.clone(),
            restart: self.container.restart.unwrap_or(Restart::Always),
            timeout: self.timeout.unwrap_or(DEFAULT_INIT_TIMEOUT),
        })
    }
}

impl Task {
    /// The most CPU and memory that the tasks need at once: init tasks run alone, and the rest together.
    pub fn peak(tasks: &[Self], need: impl Fn(&Self) -> Shape) -> Shape {
        let of_role = |is_init| tasks.iter().filter(move |task| (task.role == Role::Init) == is_init).map(&need);
        let together = of_role(false).fold(Shape::default(), Shape::plus);
        of_role(true).fold(together, Shape::peak)
    }
}
