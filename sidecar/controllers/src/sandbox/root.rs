//! The part of the sandbox planner that gives each new container the sandbox's root filesystem.
//!
//! The files are laid into a container after it has been made and the one before it has stopped, and before it first
//! starts. The container before it keeps its own until the new one is ready, so a failed update loses nothing.

use super::plan::{Situation, is_up};
use super::step::Step;
use crate::allocation::Op;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, Condition, Group, Reset, RootRestore, Stage};
use davit_shared::model::spec::ROOT;
use davit_shared::model::vocabulary::Desired;
use davit_shared::store::holder_among;

/// What a container's root filesystem is to begin as.
#[derive(Clone, Debug, PartialEq)]
pub struct Root {
    /// Tells these files from any others that the sandbox has had.
    pub key: String,
    pub source: RootSource,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RootSource {
    Bare,
    /// The stopped container with this id, on the same node.
    Container(String),
    /// A volume of the group's, with the files that the sandbox last had.
    Packed(Id),
    /// A volume of the group's, with an earlier filesystem that the sandbox has been reset to.
    Earlier(Id),
    Snapshot(Id),
}

impl<'a> Situation<'a> {
    pub fn keeps_root(&self) -> bool {
        self.wanted.is_some_and(|wanted| wanted.keeps_root)
    }

    /// The allocation whose container has the root filesystem, if that is to be kept.
    pub fn holder(&self) -> Option<&'a Allocation> {
        holder_among(self.allocations, self.groups).filter(|_| self.keeps_root())
    }

    /// Whether a later container has taken the files over from this one, which must then never run again.
    pub fn is_superseded(&self, held: &Allocation) -> bool {
        held.progress.used && !self.is_given_up(held) && self.holder().is_some_and(|holder| holder.id != held.id)
    }

    /// The record was read at the start of the lease, so it may still name a source that has since been used up.
    fn is_unused(&self, key: &Id) -> bool {
        !self.allocations.iter().any(|held| held.progress.used && held.progress.root.as_deref() == Some(key.as_str()))
    }

    pub fn pending_reset(&self) -> Option<&'a Reset> {
        self.record.sandbox().reset.as_ref().filter(|reset| !self.record.parked && self.is_unused(&reset.id))
    }

    pub fn restore_root(&self) -> Option<&'a RootRestore> {
        self.record.sandbox().restore_root.as_ref().filter(|root| self.is_unused(&root.id))
    }

    /// The files that take the place of those of any container that the sandbox has.
    fn replacement_root(&self, group: Option<&Group>) -> Option<Root> {
        let root = |key: &Id, source: Option<RootSource>| Root {
            key: key.to_string(),
            source: source.unwrap_or(RootSource::Bare),
        };
        if let Some(reset) = self.pending_reset() {
            return Some(root(&reset.id, reset.to.clone().map(RootSource::Earlier)));
        }
        let kept = |source: Option<RootSource>| source.filter(|_| self.keeps_root());
        if let Some(restore) = self.restore_root() {
            return Some(root(&restore.id, kept(restore.snapshot.as_ref().map(|it| RootSource::Snapshot(it.id())))));
        }
        let packed = group?.volumes.get(ROOT).filter(|packed| self.is_unused(&packed.id))?;
        Some(root(&packed.id, kept(Some(RootSource::Packed(packed.id.clone())))))
    }

    /// What an allocation's container has to begin with, if that is not just its image.
    pub fn root_for(&self, held: &Allocation) -> Option<Root> {
        self.replacement_root(self.group_of(held)).or_else(|| {
            let holder = self.holder().filter(|holder| holder.id != held.id && holder.group == held.group)?;
            let key = format!("{} {}", holder.id, holder.progress.ended_run.as_deref().unwrap_or_default());
            Some(Root { key, source: RootSource::Container(holder.progress.container_id.clone()?) })
        })
    }

    /// Whether the allocation's container has the right files, or can still be given them.
    pub fn has_right_root(&self, held: &Allocation) -> bool {
        if held.progress.used {
            return !self.is_superseded(held) && self.replacement_root(self.group_of(held)).is_none();
        }
        match (&held.progress.root, self.root_for(held)) {
            (None, wanted) => wanted.is_none() || held.progress.start.is_none(),
            (Some(key), wanted) => wanted.is_some_and(|wanted| wanted.key == *key),
        }
    }

    /// The next step in giving a container that has been made its files, or `None` once it has them.
    pub fn lay_root(&self, held: &Allocation) -> Option<Step> {
        let root = self.root_for(held).filter(|_| held.progress.stage == Stage::Created && !held.progress.has_root)?;
        // Something else may have started the old container again, or removed it.
        let is_source =
            |it: &&Allocation| matches!(root.source, RootSource::Container(_)) && !self.looks_at(it).seen_stopped;
        Some(match self.holder().filter(is_source) {
            Some(holder) => Step::Drive(holder.id.clone(), Op::KeepStopped),
            None => Step::LayRoot(held.id.clone(), root),
        })
    }

    /// Whether the root filesystem is lost. `None` if nothing has it.
    fn is_root_lost(&self) -> Option<bool> {
        let has_packed = |group: &&Group| group.volumes.get(ROOT).is_some_and(|it| it.made && self.is_unused(&it.id));
        let group = self.groups.iter().find(has_packed).or_else(|| self.group_of(self.holder()?))?;
        let is_gone = group.condition == Some(Condition::Removed) || group.is_lost() && !self.keeps(group);
        Some(is_gone || self.holder().is_some_and(|holder| self.looks_at(holder).missing))
    }

    /// Has the newest snapshot stand in for a root filesystem that is lost, for as long as it is.
    pub fn mind_lost_root(&self) -> Option<Step> {
        let is_lost = self.is_root_lost().filter(|_| self.keeps_root() && self.record.desired != Desired::Deleted)?;
        match self.restore_root() {
            None if is_lost => Some(Step::SetRootLost(true)),
            Some(root) if root.is_stand_in && !is_lost => Some(Step::SetRootLost(false)),
            _ => self
                .holder()
                .filter(|held| self.looks_at(held).missing && (!is_up(held) || held.progress.stage == Stage::Starting))
                .map(|held| self.after_missing(held)),
        }
    }
}
