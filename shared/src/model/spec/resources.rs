//! How much of a node a container asks for.

use super::inherit::Inherit;
use super::{Cpu, Invalid, Memory};
use serde::{Deserialize, Serialize};

const DEFAULT_CPU: Cpu = Cpu { millicores: 100 };
const DEFAULT_MEMORY: Memory = Memory { mib: 256 };
pub(super) const MIN_CPU: Cpu = Cpu { millicores: 10 };
pub(super) const MAX_CPU: Cpu = Cpu { millicores: 96_000 };
/// Docker refuses less than 6 MiB.
const MIN_MEMORY: Memory = Memory { mib: 8 };
const MAX_MEMORY: Memory = Memory { mib: 512 * 1024 };
/// The limit of a sandbox whose spec has none.
pub const DEFAULT_DISK: Memory = Memory { mib: 10 * 1024 };
/// The guest takes a few MiB.
const MIN_DISK: Memory = Memory { mib: 16 };
pub(super) const MAX_DISK: Memory = Memory { mib: 16 * 1024 * 1024 };

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {cpu: 500m, memory: 512Mi}")]
pub struct Resources {
    /// The CPU that is reserved on the node, which is also the container's weight when CPUs are busy; 100m by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cpu: Option<Cpu>,
    /// The most CPU that the container may use. By default it may use any that is idle, unless its project says otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_max: Option<Cpu>,
    /// The memory that is reserved on the node; 256Mi by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Memory>,
    /// The memory use at which the container is killed; `memory` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    memory_max: Option<Memory>,
    /// The most that the container may write outside its volumes; by default 10Gi for a sandbox, and otherwise no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Memory>,
}

/// What is reserved on a node, beside one slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub millicores: u32,
    pub mib: u32,
}

impl Shape {
    pub fn plus(self, other: Self) -> Self {
        Self { millicores: self.millicores + other.millicores, mib: self.mib + other.mib }
    }

    /// The smallest shape that holds either shape.
    pub fn peak(self, other: Self) -> Self {
        Self { millicores: self.millicores.max(other.millicores), mib: self.mib.max(other.mib) }
    }
}

impl Inherit for Resources {
    /// `memory` and `memory_max` are taken as a pair, since one spec's `memory` might not fit the other's `memory_max`.
    /// An inherited `cpu` or `cpu_max` gives way to the spec's own, so that a cap is never below the reservation.
    fn inherit(self, base: Self) -> Self {
        Self {
            cpu: self.cpu.or(base.cpu.map(|cpu| self.within_cap(cpu))),
            cpu_max: self.cpu_max.or(base.cpu_max.map(|cap| self.cpu.map_or(cap, |cpu| cap.max(cpu)))),
            disk: self.disk.or(base.disk),
            ..if self.has_memory() { self } else { base }
        }
    }
}

impl Resources {
    /// The default reservation, with a limit that is as near to `limit` as is allowed.
    pub(super) fn with_limit(limit: Memory) -> Self {
        Self { memory_max: Some(limit.clamp(DEFAULT_MEMORY, MAX_MEMORY)), ..Self::default() }
    }

    /// Resources with these limits. All of `memory` is reserved.
    pub fn limited_to(cpu_max: Option<Cpu>, memory: Option<Memory>, disk: Option<Memory>) -> Self {
        Self { cpu_max, memory, disk, ..Self::default() }
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn shape(&self) -> Shape {
        Shape { millicores: self.cpu.unwrap_or(self.within_cap(DEFAULT_CPU)).millicores, mib: self.memory().mib }
    }

    fn within_cap(&self, cpu: Cpu) -> Cpu {
        self.cpu_max.map_or(cpu, |cap| cap.min(cpu))
    }

    /// With only `memory_max` given, the reservation is never above it.
    fn memory(&self) -> Memory {
        self.memory.unwrap_or(self.memory_max.map_or(DEFAULT_MEMORY, |limit| limit.min(DEFAULT_MEMORY)))
    }

    pub fn memory_limit(&self) -> Memory {
        self.memory_max.unwrap_or(self.memory())
    }

    /// The millicores and MiB that count against a quota. With `inherits`, a figure that the spec leaves out is `None`.
    pub(super) fn charge(&self, inherits: bool) -> (Option<u32>, Option<u32>) {
        let millicores = (!inherits || self.cpu.is_some()).then(|| self.shape().millicores);
        (millicores, (!inherits || self.has_memory()).then(|| self.memory_limit().mib))
    }

    fn has_memory(&self) -> bool {
        self.memory.or(self.memory_max).is_some()
    }

    pub fn check(&self, invalid: &mut Invalid) {
        invalid.require_between("resources.cpu", self.cpu, MIN_CPU, MAX_CPU);
        let least = self.cpu.unwrap_or(MIN_CPU).clamp(MIN_CPU, MAX_CPU);
        invalid.require_between("resources.cpu_max", self.cpu_max, least, MAX_CPU);
        invalid.require_between("resources.memory", self.memory, MIN_MEMORY, MAX_MEMORY);
        invalid.require_between("resources.memory_max", self.memory_max, MIN_MEMORY, MAX_MEMORY);
        invalid.require_between("resources.disk", self.disk, MIN_DISK, MAX_DISK);
        let (memory, limit) = (self.memory(), self.memory_limit());
        invalid.require(
            limit >= memory,
            "resources.memory_max",
            format_args!("must be at least `memory` ({memory}), not {limit}"),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_is_never_below_the_reservation() {
        let merged = |own: &str, base: &str| {
            let [own, base] = [own, base].map(|json| serde_json::from_str::<Resources>(json).unwrap());
            let merged = own.inherit(base);
            (merged.shape().millicores, merged.cpu_max.unwrap().millicores)
        };
        assert_eq!(merged(r#"{"cpu": 4}"#, r#"{"cpu_max": 1}"#), (4000, 4000));
        assert_eq!(merged(r#"{"cpu_max": 1}"#, r#"{"cpu": 4}"#), (1000, 1000));
        assert_eq!(merged(r#"{"cpu_max": "20m"}"#, "{}"), (20, 20));
        assert_eq!(merged(r#"{"cpu": 1}"#, r#"{"cpu": 2, "cpu_max": 3}"#), (1000, 3000));
    }
}
