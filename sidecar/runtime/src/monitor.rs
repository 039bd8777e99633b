//! The optional part that holds containers to their disk limits, and counts the CPU time that they use.

use crate::{Fault, Program};
use davit_monitor::CpuBatch;
use davit_shared::model::id::Id;
use davit_shared::model::spec::Memory;
use std::collections::BTreeMap;

/// Each call that takes the monitor's `program` starts the monitor, if the node has none running.
#[async_trait::async_trait]
pub trait Monitor: Send + Sync {
    /// Puts a container that is about to start under a limit on its root filesystem. The container may start only if
    /// this succeeds.
    async fn admit(&self, program: Program, id: &str, limit: Option<Memory>) -> Result<(), Fault>;

    /// Changes a container's limit, whether or not it is running.
    async fn set_limit(&self, program: Program, id: &str, limit: Option<Memory>) -> Result<(), Fault>;

    /// Has the monitor watch those of these containers that it does not know. `limits` is by container id.
    async fn watch(
        &self,
        program: Program,
        installation: &Id,
        limits: &BTreeMap<String, Option<Memory>>,
    ) -> Result<(), Fault>;

    /// The CPU time that has yet to be stored, if any. The same batch is given until a call names it as `stored`.
    async fn cpu_used(&self, installation: &Id, stored: Option<String>) -> Result<Option<CpuBatch>, Fault>;
}
