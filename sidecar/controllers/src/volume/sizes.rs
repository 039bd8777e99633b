//! Gives volumes their `size` on their nodes. Only a start of a container makes a size hard, since that is when no
//! container is writing to the volume. A change that is missed here is mended by the task `volumes`, or at the next start.

use crate::Work;
use crate::node::reach;
use davit_engine::WorkError;
use davit_shared::model::record::Record;
use davit_shared::model::vocabulary::{Desired, Phase};

/// Applies the sizes that a sandbox's or a service's job has changed, so that they hold when the job ends. A node that
/// cannot be reached is left to the job's other steps.
pub async fn apply_changed_sizes(work: &Work, owner: &Record) -> Result<(), WorkError> {
    if !owner.workload.has_new_sizes || owner.desired == Desired::Deleted {
        return Ok(());
    }
    for (volume, node, size) in work.services.store.volume_homes(&owner.reference).await? {
        let runtime = reach(work, &node.id).await?;
        match work.outside(async { runtime?.volumes()?.resize(&volume, size).await }).await? {
            Err(fault) if !fault.blames_node() && !fault.is_permanent() => {
                return Err(WorkError::failed(fault.failure(Phase::Volume, &node.name), false));
            }
            _ => {}
        }
    }
    Ok(())
}
