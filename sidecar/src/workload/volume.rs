//! A volume. Its sandbox's containers make it and use it; all that is left to do here is to remove it.

use crate::allocation::gates;
use crate::engine::{Halt, Handler, Work};
use crate::node::VolumeOwner;
use davit_shared::api::Failure;
use davit_shared::store::{Condition, Contents, Group, Outcome, Record};
use davit_shared::vocabulary::{Desired, Phase, State};
use std::time::Duration;

/// It is woken when its node returns or is forced out.
const LOST_RECHECK: Duration = Duration::from_secs(600);

pub struct VolumeWork {
    record: Record,
    /// What pins it to its node, until it is gone from there.
    group: Option<Group>,
}

impl VolumeWork {
    pub fn new(Contents { snapshot, mut groups, .. }: Contents) -> Self {
        Self { record: snapshot.record, group: groups.pop() }
    }

    async fn remove(&self, work: &mut Work, group: &Group) -> Result<(), Halt> {
        let node = &group.node;
        if group.condition == Some(Condition::Lost) {
            return Err(Halt::waiting(format!("node {} to return, or to be forced out", node.name), LOST_RECHECK));
        }
        work.enter(Some(Phase::Remove), &[gates::of_removal(node)]).await?;
        let volume =
            VolumeOwner { installation: &work.installation, project: &self.record.project, id: &self.record.id };
        let removed = match work.reach(&node.id).await? {
            Ok(runtime) => work.outside(runtime.remove_volume(&volume)).await?,
            Err(fault) => Err(fault),
        };
        removed.map_err(|fault| Halt::failed(fault.failure(Phase::Remove, &node.name), false))
    }
}

impl Handler for VolumeWork {
    async fn run(&mut self, work: &mut Work) -> Result<Outcome, Halt> {
        let is_deleted = self.record.desired == Desired::Deleted;
        if let Some(group) = &self.group {
            match group.condition {
                Some(Condition::Removed) => {}
                _ if is_deleted => self.remove(work, group).await?,
                _ => return Ok(Outcome::Done { look_again: None }),
            }
            work.write(async |store, lease, changes| store.release(lease, changes, &group.id, false).await).await?;
        }
        work.changes.state = Some(if is_deleted { State::Deleted } else { State::Lost });
        Ok(Outcome::Done { look_again: None })
    }

    /// Only its removal can fail, and that is retried without limit.
    fn park(&mut self, _: Failure) {}
}
