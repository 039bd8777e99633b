//! How a sandbox's volumes reach a new group.
//!
//! A sandbox's *pending volumes* are those that are in none of its groups: archived, recovered, attached or from a
//! snapshot. A group that `takes_over` from another gets that group's volumes too. Each volume is listed with a `source`
//! until it has been filled. In the write that ends the filling, the old group is given up: its containers never run
//! again, and it lists the volumes that it had as `left`.

use super::{get, home, owned, place, review, snapshot};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::record::{CopyKind, Group, GroupVolume, Record, Source};
use crate::model::spec::Purpose;
use crate::model::vocabulary::State;
use crate::policy::kinds::node;
use crate::policy::transaction::{Handle, Transaction};
use crate::policy::{event, timer};
use std::collections::BTreeMap;

/// All of a resource's groups.
#[derive(Debug)]
pub struct Regrouped {
    pub groups: Vec<Group>,
}

#[derive(Debug)]
pub enum Archiving {
    Waiting(String),
    Failed(Failure),
    Done(Regrouped),
}

pub fn has(owner: &Record, volume: &Record) -> bool {
    owner.as_sandbox().is_some_and(|sandbox| sandbox.pending_volumes.get(&volume.name) == Some(&volume.id))
}

pub fn add(tx: &mut Transaction, sandbox: Handle, volume: Handle) {
    let (name, id) = (tx[volume].name.clone(), tx[volume].id.clone());
    tx[sandbox].sandbox_mut().pending_volumes.insert(name, id);
    review(tx, volume, None);
}

pub fn remove(tx: &mut Transaction, owner: Handle, volume: Handle) {
    if has(&tx[owner], &tx[volume]) {
        let name = tx[volume].name.clone();
        tx[owner].sandbox_mut().pending_volumes.remove(&name);
    }
}

/// The volumes that a new group is to have, by name.
pub fn for_new_group(tx: &Transaction, owner: Handle, predecessor: Option<&Group>) -> BTreeMap<String, Handle> {
    let pending = tx[owner].as_sandbox().into_iter().flat_map(|sandbox| &sandbox.pending_volumes);
    let inherited = predecessor.into_iter().flat_map(|group| &group.volumes).filter(|(_, listed)| listed.made);
    let all = pending.chain(inherited.map(|(name, listed)| (name, &listed.id)));
    all.filter_map(|(name, id)| Some((name.clone(), get(tx, owner, id)?))).collect()
}

pub fn assign(tx: &mut Transaction, owner: Handle, group: &mut Group, volumes: &BTreeMap<String, Handle>) {
    for (name, &volume) in volumes {
        let elsewhere =
            home(&tx[volume]).filter(|home| home.node.id != group.node.id).map(|home| Source::Node(home.node.clone()));
        let source = elsewhere.or_else(|| Some(Source::Snapshot(tx[volume].volume().restore_source.as_ref()?.id())));
        match source {
            Some(_) => place(tx, volume, &group.node, Some(CopyKind::Filling)),
            None => remove(tx, owner, volume),
        }
        group.volumes.insert(name.clone(), GroupVolume { id: tx[volume].id.clone(), made: source.is_none(), source });
    }
}

pub fn give_up(group: &mut Group) {
    let had = std::mem::take(&mut group.volumes);
    if group.left.is_empty() {
        group.left = had;
    }
    group.given_up = true;
}

fn give_up_one(owner: &mut Record, group: &Id) {
    owner.groups.iter_mut().filter(|held| held.id == *group).for_each(give_up);
}

/// The group's copies are whole, and from now on are the volumes themselves.
pub fn arrive(tx: &mut Transaction, owner: Handle, group: &Id) -> Regrouped {
    let Some(mut group) = tx[owner].group(group).cloned() else {
        return Regrouped { groups: tx[owner].groups.clone() };
    };
    let predecessor = group.takes_over.take().filter(|id| tx[owner].group(id).is_some());
    for listed in group.volumes.values_mut() {
        let Some(volume) = get(tx, owner, &listed.id) else { continue };
        if listed.source.take().is_some() {
            let former = home(&tx[volume]).map(|home| home.node.clone());
            if let Some(node) = &former {
                place(tx, volume, node, Some(if predecessor.is_some() { CopyKind::Left } else { CopyKind::Stale }));
            }
            event::note(tx, volume, if former.is_some() { "moved" } else { "restored" }, None);
            snapshot::set_restore_source(tx, volume, None);
            place(tx, volume, &group.node, None);
            remove(tx, owner, volume);
            tx[volume].volume_mut().made = true;
            listed.made = true;
        }
        review(tx, volume, Some(owner));
    }
    tx[owner].put_group(group);
    predecessor.iter().for_each(|id| give_up_one(&mut tx[owner], id));
    Regrouped { groups: tx[owner].groups.clone() }
}

/// The snapshot that the volume is being archived in, which is begun if there is none.
fn archive_snapshot(tx: &mut Transaction, volume: Handle) -> Handle {
    let begun = tx[volume].volume().archiving.as_ref().and_then(|snapshot| tx.brief(snapshot));
    begun.filter(|snapshot| !tx[*snapshot].is_deleted()).unwrap_or_else(|| {
        let snapshot = snapshot::take(tx, volume, Purpose::Archive);
        tx[volume].volume_mut().archiving = Some(tx[snapshot].reference.clone());
        snapshot
    })
}

/// Archives the volumes of a stopped sandbox's group, or with no group the record itself, which is a volume that has no
/// owner. This is called until their snapshots are ready, and then gives up their copies on the node.
pub fn archive(tx: &mut Transaction, record: Handle, group: Option<&Id>) -> Archiving {
    let listed = group.and_then(|id| tx[record].group(id)).into_iter().flat_map(|group| group.volumes.values());
    let made = listed.filter(|listed| listed.made).filter_map(|listed| get(tx, record, &listed.id));
    let (volumes, mut ready, mut waiting) =
        (Vec::from_iter(made.chain(group.is_none().then_some(record))), Vec::new(), None);
    for volume in volumes {
        let snapshot = archive_snapshot(tx, volume);
        match tx[snapshot].state {
            State::Ready => ready.push((volume, snapshot)),
            State::Failed => {
                let failure =
                    tx[snapshot].error.clone().unwrap_or(Failure::bare("cancelled", "its snapshot was cancelled"));
                snapshot::call_off_archive(tx, volume);
                return Archiving::Failed(failure);
            }
            _ => {
                let why = tx[snapshot].waiting_for.as_ref().map(|what| format!(", which waits for {what}"));
                waiting = Some(format!("a snapshot of volume `{}`{}", tx[volume].name, why.unwrap_or_default()));
            }
        }
    }
    if let Some(reason) = waiting {
        return Archiving::Waiting(reason);
    }
    for (volume, snapshot) in ready {
        snapshot::set_restore_source(tx, volume, Some(snapshot));
        if let Some(node) = home(&tx[volume]).map(|home| home.node.clone()) {
            place(tx, volume, &node, Some(if group.is_some() { CopyKind::Left } else { CopyKind::Stale }));
        }
        let details = tx[volume].volume_mut();
        details.archiving = None;
        details.node = None;
        details.is_away = false;
        group.into_iter().for_each(|_| add(tx, record, volume));
    }
    group.into_iter().for_each(|id| give_up_one(&mut tx[record], id));
    Archiving::Done(Regrouped { groups: tx[record].groups.clone() })
}

/// The volume that the owner last had by this name.
pub fn current(tx: &Transaction, owner: Handle, name: &str) -> Option<Handle> {
    owned(tx, owner)
        .into_iter()
        .rfind(|it| tx[*it].name == name && tx[*it].volume().kept.is_none() && !tx[*it].is_deleted())
}

/// The newest snapshot of the owner's volume of this name, if that volume is lost or is on a node that is gone.
pub fn snapshot_of_lost(tx: &Transaction, owner: Handle, name: &str) -> Option<Handle> {
    let is_lost = |volume: &Record| {
        volume.state == State::Lost
            || !volume.is_deleted() && home(volume).is_some_and(|it| node::is_gone(tx, &it.node.id))
    };
    let lost = owned(tx, owner).into_iter().filter(|volume| tx[*volume].name == name && is_lost(&tx[*volume]));
    lost.rev().find_map(|volume| snapshot::newest(tx, volume))
}

/// Whether a sandbox's volumes are being copied away, so that a file that was written now might not be in the copy.
pub fn is_leaving(record: &Record) -> bool {
    let is_copied =
        record.groups.iter().any(|group| group.takes_over.as_ref().is_some_and(|id| record.group(id).is_some()));
    !timer::is_running(&record.state) && (is_copied || record.as_sandbox().is_some_and(|sandbox| sandbox.archive))
}
