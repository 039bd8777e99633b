//! A project's rules for all its containers: egress, the private network, gVisor and CPU caps.

use super::{Capabilities, Container, Cpu, Invalid, Isolation, NetworkSpec, resources};
use crate::model::sparse::sparse;
use crate::model::vocabulary::Capability;
use serde::{Deserialize, Serialize};

/// How much CPU each of a project's containers may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {default: 1, ceiling: 4}")]
pub struct CpuRule {
    /// The `resources.cpu_max` of a container whose spec has none; by default the ceiling. One that reserves more gets
    /// what it reserves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<Cpu>,
    /// The most that a spec may give as `resources.cpu` or `resources.cpu_max`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Cpu>,
}

impl CpuRule {
    pub(super) fn check(&self, invalid: &mut Invalid) {
        let Self { default, ceiling } = *self;
        invalid.require_between("cpu_max.ceiling", ceiling, resources::MIN_CPU, resources::MAX_CPU);
        invalid.require_between("cpu_max.default", default, resources::MIN_CPU, ceiling.unwrap_or(resources::MAX_CPU));
    }
}

sparse! {
    pub struct ProjectRules {
        pub network: NetworkSpec,
        pub private_network: Option<bool>,
        pub isolation: Isolation,
        pub cpu_max: CpuRule,
    }

    /// What a container runs under, by its spec and its project's rules together.
    #[derive(Copy)]
    pub struct Confinement {
        pub isolation: Isolation,
        pub cpu_limit: Option<Cpu>,
    }
}

/// What one container's spec asks for that its project may forbid.
#[derive(Clone, Debug)]
pub struct Ask {
    /// What the paths of the container's fields begin with.
    pub(super) prefix: String,
    pub(super) cpu: Option<Cpu>,
    pub(super) cpu_max: Option<Cpu>,
    pub(super) isolation: Option<Isolation>,
}

impl ProjectRules {
    /// The rules to go by in place of some that cannot be read.
    pub fn strictest() -> Self {
        let network = NetworkSpec::denying_all();
        Self { network, private_network: Some(false), isolation: Isolation::Gvisor, ..Self::default() }
    }

    /// What a node needs for any of the project's containers.
    pub fn capabilities(&self) -> Capabilities {
        Capabilities::of([
            (Capability::CpuMax, self.cpu_max != CpuRule::default()),
            (Capability::Egress, self.network.needs_enforcing()),
            (Capability::Gvisor, self.isolation == Isolation::Gvisor),
        ])
    }

    /// The error has a field's path, and why the field is refused.
    pub fn admit(&self, Ask { prefix, cpu, cpu_max, isolation }: &Ask) -> Result<(), (String, String)> {
        for (field, asked) in [("cpu_max", cpu_max), ("cpu", cpu)] {
            if let Some((asked, ceiling)) = asked.zip(self.cpu_max.ceiling).filter(|(asked, ceiling)| asked > ceiling) {
                let why = format!("the project's ceiling for one container is {ceiling}, and this asks for {asked}");
                return Err((format!("{prefix}resources.{field}"), why));
            }
        }
        match isolation.is_some_and(|asked| asked < self.isolation) {
            true => Err((format!("{prefix}isolation"), "the project requires `gvisor`".into())),
            false => Ok(()),
        }
    }

    /// The rules also hold for a spec that was accepted before they were made.
    pub fn confine(&self, spec: &Container) -> Confinement {
        let CpuRule { default, ceiling } = self.cpu_max;
        let by_default = default.map(|default| default.max(Cpu { millicores: spec.shape.millicores }));
        let cpu_limit = spec.cpu_limit.or(by_default).into_iter().chain(ceiling).min();
        Confinement { isolation: spec.isolation.max(self.isolation), cpu_limit }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::Blueprint;

    #[test]
    fn a_cap_is_the_specs_or_else_the_default_and_never_over_the_ceiling() {
        let cap = |rule: &str, resources: &str| {
            let rules = ProjectRules { cpu_max: serde_json::from_str(rule).unwrap(), ..ProjectRules::default() };
            let spec = Blueprint::from_stored(&format!(r#"{{"image": "a", "resources": {resources}}}"#)).unwrap();
            rules.confine(&spec.resolve().unwrap()).cpu_limit.map(|cpu| cpu.millicores)
        };
        let both = r#"{"default": 1, "ceiling": 4}"#;
        assert_eq!([cap("{}", "{}"), cap(both, "{}"), cap(r#"{"ceiling": 4}"#, "{}")], [None, Some(1000), Some(4000)]);
        let asked = [r#"{"cpu_max": "500m"}"#, r#"{"cpu": 2}"#, r#"{"cpu_max": 8}"#, r#"{"cpu": 8}"#];
        assert_eq!(asked.map(|resources| cap(both, resources).unwrap()), [500, 2000, 4000, 4000]);
    }
}
