//! What a service's replicas run, and where. Each change to the release is a revision.

use super::health::DEFAULT_GRACE;
use super::inherit::{Inherit, Part};
use super::name::check_labels;
use super::task::TaskSpec;
use super::volume::policies;
use super::{
    Arch, Ask, Constraints, ContainerSpec, Fields, Invalid, Labels, Name, NodeSelector, Policies, Port, PortNumber,
    Protocol, ReleaseFields, Requirement, Role, SecretReference, Shape, Span, Task, Text, UniqueMap, requirement,
};
use crate::model::vocabulary::Capability;
use serde::Serialize;
use std::collections::BTreeSet;
use utoipa::ToSchema;

const MAX_TASKS: usize = 8;
const MAX_REGIONS: usize = 20;
/// The task that a service's own container fields describe.
const MAIN: &str = "main";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Release {
    /// The task `main`, unless `tasks` has the main one.
    #[serde(flatten)]
    #[schema(inline)]
    container: ContainerSpec,
    /// More containers in each replica. They reach each other by their names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tasks: Vec<TaskSpec>,
    /// The regions to run in. Replicas are assigned to them in turn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    regions: Vec<Name>,
    /// Only nodes of this architecture are considered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    /// Only this fleet's nodes are considered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<Name>,
    /// Only nodes with all these labels are considered.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    node_labels: Labels,
    /// Variables, each set to another service's `host:port` on the gateway. A deploy waits until that service is up.
    #[serde(skip_serializing_if = "UniqueMap::is_empty")]
    #[schema(value_type = BTreeMap<String, Requirement>)]
    pub requires: UniqueMap<Requirement>,
}

impl Release {
    pub(super) fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            container: ContainerSpec::read(fields),
            tasks: fields.each("tasks", MAX_TASKS, TaskSpec::read),
            regions: fields.take_or_default("regions"),
            arch: fields.take("arch"),
            fleet: fields.take("fleet"),
            node_labels: fields.take_or_default("node_labels"),
            requires: fields.take_or_default("requires"),
        }
    }

    pub fn from_stored(stored: &str) -> Result<Self, Invalid> {
        Fields::read_stored(stored, Self::read)
    }

    fn has_main_task(&self) -> bool {
        self.tasks.iter().any(|task| task.role == Role::Main)
    }

    /// The service's own `network` and `isolation` are for all its tasks, so that none is left open by an oversight.
    fn for_all_tasks(&self) -> ContainerSpec {
        ContainerSpec::of_group(self.container.network.clone(), self.container.isolation)
    }

    pub(super) fn asks(&self) -> Vec<Ask> {
        self.listed().iter().map(|(path, task)| task.container.ask(path)).chain([self.container.ask("")]).collect()
    }

    /// Every task, with the path of its fields.
    fn listed(&self) -> Vec<(String, TaskSpec)> {
        let own = (!self.has_main_task()).then(|| (String::new(), TaskSpec::main(MAIN, self.container.clone())));
        let others = self.tasks.iter().enumerate().map(|(index, task)| (format!("tasks[{index}]"), task.clone()));
        own.into_iter().chain(others).collect()
    }

    pub(super) fn check(&self, invalid: &mut Invalid) {
        let (mut names, mut ports, mut mains) = (BTreeSet::new(), BTreeSet::new(), 0);
        for (path, task) in self.listed() {
            let mut own = Invalid::default();
            task.check(&mut own);
            own.require(names.insert(task.name.clone()), "name", "another task has this name");
            if task.role == Role::Main {
                mains += 1;
                let is_only = mains == 1 && (path.is_empty() || self.container == self.for_all_tasks());
                let why = "must be `init` or `helper`, since the main container is given elsewhere";
                own.require(is_only, "role", why);
            }
            for PortNumber(port) in task.container.ports().iter().map(|port| port.port).collect::<BTreeSet<_>>() {
                own.require(ports.insert(port), "ports", format_args!("another task has port {port}"));
            }
            task.container.clone().inherit(self.for_all_tasks()).network.check_whole(&mut own);
            invalid.absorb(&path, own);
        }
        invalid.require(self.regions.len() <= MAX_REGIONS, "regions", format_args!("the limit is {MAX_REGIONS}"));
        check_labels("node_labels", &self.node_labels, invalid);
        let variables = Vec::from_iter(self.listed().iter().map(|(_, task)| task.container.variables()));
        requirement::check(&self.requires, &variables, invalid);
        if self.has_main_task() {
            self.container.network.check(invalid);
        }
    }

    pub(super) fn secret_references(&self) -> Vec<SecretReference> {
        let of_task = |(path, task): (String, TaskSpec)| {
            task.container.secret_references().into_iter().map(move |secret| secret.within(&path))
        };
        let own = self.container.network.secret_references().filter(|_| self.has_main_task());
        self.listed().into_iter().flat_map(of_task).chain(own).collect()
    }

    pub(super) fn policies(&self) -> Option<Policies> {
        let tasks = self.listed();
        let copies = tasks.iter().flat_map(|(_, task)| task.input_volumes());
        super::volume::with_copies(policies(tasks.iter().flat_map(|(_, task)| &task.container.volumes)), copies)
    }

    pub fn has_volumes(&self) -> bool {
        self.listed().iter().any(|(_, task)| task.container.has_volumes())
    }

    pub(super) fn has_health_check(&self) -> bool {
        self.listed().iter().any(|(_, task)| task.container.has_health_check())
    }

    /// The ports of all tasks, with the main task's ports first.
    pub fn ports(&self) -> Vec<Port> {
        let mut tasks = self.listed();
        tasks.sort_by_key(|(_, task)| task.role != Role::Main);
        tasks.iter().flat_map(|(_, task)| task.container.ports()).collect()
    }

    pub(super) fn has_http_port(&self) -> bool {
        self.ports().iter().any(|port| port.protocol != Protocol::Tcp)
    }

    pub fn region(&self, index: u32) -> Option<Name> {
        self.regions.iter().cycle().nth(index as usize).cloned()
    }

    /// The constraints of the replica with this index.
    pub fn constraints(&self, index: u32) -> Constraints {
        let tasks = self.listed();
        let for_tasks =
            tasks.iter().flat_map(|(_, task)| task.container.capabilities()).chain(self.container.capabilities());
        Constraints {
            region: self.region(index),
            arch: self.arch,
            selector: NodeSelector { fleet: self.fleet.clone(), labels: self.node_labels.to_strings() },
            capabilities: for_tasks.chain((tasks.len() > 1).then_some(Capability::Networks)).collect(),
        }
    }

    /// How long a replica has to pass its checks.
    pub fn health_timeout(&self, given: Option<Span>) -> Span {
        let checks = self.listed().into_iter().filter_map(|(_, task)| task.container.resolve());
        given.unwrap_or_else(|| {
            checks.flat_map(|task| task.checks).map(|check| check.grace).fold(DEFAULT_GRACE, Span::max)
        })
    }

    /// The tasks in the order that they start: init tasks, helpers, and the main task.
    pub fn tasks(&self, health_timeout: Option<Span>) -> Vec<Task> {
        let limit = self.health_timeout(health_timeout);
        let resolve = |(_, mut task): (String, TaskSpec)| {
            task.container = task.container.inherit(self.for_all_tasks());
            task.resolve(limit)
        };
        let mut tasks: Vec<_> = self.listed().into_iter().filter_map(resolve).collect();
        tasks.sort_by_key(|task| task.role);
        tasks
    }

    pub(super) fn fields(&self) -> ReleaseFields {
        let tasks = self.tasks(None);
        let charged = |task: &Task| Shape { mib: task.container.memory_limit.mib, ..task.container.shape };
        let secrets = tasks.iter().flat_map(|task| task.container.variables.secrets.values());
        ReleaseFields {
            text: serde_json::to_string(self).expect("a spec is plain data"),
            charged: Task::peak(&tasks, charged),
            disk: tasks.iter().map(|task| task.container.disk_limit).collect(),
            shape: Task::peak(&tasks, |task| task.container.shape),
            tasks: tasks.iter().map(|task| task.name.to_string()).collect(),
            origins: Vec::new(),
            has_volumes: self.has_volumes(),
            requires: self.requires.0.values().map(|required| required.service.to_string()).collect(),
            secrets: secrets.map(ToString::to_string).collect(),
        }
    }
}
