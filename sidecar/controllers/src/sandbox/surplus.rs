//! Takes a sleeping sandbox off a node that its fleet could do without.
//!
//! Nobody has asked for such a move, so it gives way to everything: it is dropped when the sandbox is woken or changed,
//! and when the node is needed again. It is called off if the sandbox might notice it.

use super::SandboxWork;
use super::plan::{Situation, is_up};
use super::step::{Needs, Step};
use super::wanted::Wanted;
use crate::Work;
use crate::node::reach;
use davit_engine::WorkError;
use davit_runtime::Fault;
use davit_shared::model::api::{Disk, Failure};
use davit_shared::model::id::Id;
use davit_shared::model::record::{Group, NodeName};
use davit_shared::model::spec::{Container, Shape};
use davit_shared::model::vocabulary::Phase;
use davit_shared::policy::disk::could_take_all_of;
use davit_shared::store::{Migration, Outcome};
use std::time::Duration;

/// How soon a sandbox that found no other node looks for one again.
const LOOK_AGAIN: Duration = Duration::from_secs(300);

impl<'a> Situation<'a> {
    /// A sandbox that has moved wakes in a new container, so it stays if that would be set up again.
    pub fn sleeps_on_surplus(&self, group: &Group) -> bool {
        let has_setup = |Wanted { setup, container, .. }: &Wanted| {
            setup.changes_new_containers() || container.before_start.is_some() || !container.inputs.is_empty()
        };
        self.surplus_nodes.contains(&group.node.id) && group.condition.is_none() && !self.wanted.is_none_or(has_setup)
    }

    /// The group that is to leave a surplus node, if none has begun to take over from it.
    pub fn group_on_surplus(&self) -> Option<&'a Group> {
        let is_due = |group: &&'a Group| self.sleeps_on_surplus(group) && self.may_migrate(group);
        self.groups.iter().find(is_due).filter(|_| self.groups.len() == 1 && !self.allocations.iter().any(is_up))
    }

    pub fn drop_optional_move(&self) -> Option<Step> {
        let is_wanted = |group: &Group| !self.has_job && self.successor().is_some_and(|it| it.id == group.id);
        let dropped = self.groups.iter().find(|group| group.is_optional && !is_wanted(group))?;
        Some(Step::Release { group: dropped.id.clone(), keep: false })
    }

    /// Begins a move off a surplus node. Call this once the sandbox has come to rest.
    pub fn leave_surplus(&self) -> Option<Step> {
        let has_just_failed = self.allocations.iter().any(|held| held.progress.stays_until > Some(self.now));
        let old = self.group_on_surplus().filter(|_| !self.has_job && self.may_depart && !has_just_failed)?;
        let needs = Needs { shape: Shape::default(), constraints: self.wanted?.constraints.clone() };
        Some(Step::LeaveSurplus { from: old.id.clone(), needs })
    }

    pub fn check_target(&self, group: &Group) -> Option<Step> {
        (group.is_optional && !self.is_target_checked).then(|| Step::CheckTarget(group.id.clone()))
    }
}

impl SandboxWork {
    pub(super) async fn leave_surplus(&mut self, work: &mut Work, from: Id, needs: Needs) -> Result<(), WorkError> {
        let migration = Migration { takes_over: Some(from), is_optional: true, ..Migration::default() };
        match self.place(work, needs.request(None, migration), None).await {
            Err(WorkError::Requeue(_)) => self.held_up = Some(Outcome::Done { look_again: Some(LOOK_AGAIN) }),
            placed => placed?,
        }
        Ok(())
    }

    pub(super) async fn check_target(&mut self, work: &mut Work, id: &Id) -> Result<(), WorkError> {
        match self.compare_nodes(work, &self.group(id).clone()).await {
            Ok(()) => self.is_target_checked = true,
            Err(WorkError::Failed { failure, permanent }) => self.call_off(work, id, *failure, permanent).await?,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Fails unless the new node has the same image as the old, and ample disk. A root filesystem reserves no disk, and
    /// its size is not known, so the new node must be able to take all that is on the old.
    async fn compare_nodes(&mut self, work: &mut Work, new: &Group) -> Result<(), WorkError> {
        let old = self.group(new.takes_over.as_ref().expect("an optional group takes over")).clone();
        let spec = self.wanted.as_ref().expect("only a delete has no spec").container.clone();
        let refuse = |why: String| Err(WorkError::failed(Failure::new(Phase::Place, "unsupported", why), true));
        let container = self.situation(work).holder().and_then(|held| held.progress.container_id.clone());
        let (old_image, old_disk) = look_at(work, &old.node, &spec, container.as_deref()).await?;
        self.driver.fetch_image(work, new, &spec).await?;
        let (new_image, new_disk) = look_at(work, &new.node, &spec, None).await?;
        if old_image.is_some() && old_image != new_image {
            return refuse(format!("node {} has another build of {}", new.node.name, spec.image));
        }
        match new_disk.zip(old_disk).is_none_or(|(new, old)| could_take_all_of(new, old)) {
            true => Ok(()),
            false => refuse(format!("node {} has too little free disk", new.node.name)),
        }
    }
}

/// The id of the image that the sandbox would wake with on this node, and the node's disk.
async fn look_at(
    work: &Work,
    node: &NodeName,
    spec: &Container,
    container: Option<&str>,
) -> Result<(Option<String>, Option<Disk>), WorkError> {
    let runtime = reach(work, &node.id).await?;
    let look = async {
        let runtime = runtime?;
        let image = match container {
            Some(id) => runtime.inspect(id).await?.and_then(|found| found.image_id),
            None => runtime.images()?.id(&spec.image_by_digest()).await?,
        };
        Ok((image, runtime.snapshots()?.disk().await?))
    };
    work.while_wanted(look)
        .await?
        .map_err(|fault: Fault| WorkError::failed(fault.failure(Phase::Place, &node.name), false))
}
