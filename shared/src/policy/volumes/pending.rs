//! How volumes reach a new group.
//!
//! The *pending volumes* of a sandbox, or of one of a service's indexes, are those that are in no group: archived,
//! recovered, attached or from a snapshot. A group that `takes_over` from another gets that group's volumes too. Each
//! volume is listed with a `source` until it has been filled. In the write that ends the filling, the old group is given
//! up: its containers never run again, and it lists the volumes that it had as `left`.

use super::{get, home, loss, note_made, owner_for, place, review, root, snapshot};
use crate::model::id::Id;
use crate::model::record::{CopyKind, Details, Group, GroupVolume, Record, RootRestore, Source};
use crate::model::spec::is_packed;
use crate::model::vocabulary::Kind;
use crate::policy::kinds::replica;
use crate::policy::transaction::{Handle, Transaction};
use crate::policy::{event, timer};
use std::collections::BTreeMap;

/// What a write has changed of where a resource's files are.
#[derive(Debug)]
pub struct Regrouped {
    pub groups: Vec<Group>,
    pub restore_root: Option<RootRestore>,
}

impl Regrouped {
    pub fn of(record: &Record) -> Self {
        Self { groups: record.groups.clone(), restore_root: record.as_sandbox().and_then(|it| it.restore_root.clone()) }
    }
}

fn of(owner: &Record, index: Option<u32>) -> Option<&BTreeMap<String, Id>> {
    match &owner.details {
        Details::Sandbox(sandbox) => Some(&sandbox.pending_volumes),
        Details::Service(service) => service.pending_volumes.get(&index?),
        _ => None,
    }
}

pub fn has(owner: &Record, volume: &Record) -> bool {
    of(owner, volume.volume().index).is_some_and(|pending| pending.get(&volume.name) == Some(&volume.id))
}

pub fn add(tx: &mut Transaction, owner: Handle, volume: Handle) {
    let (name, id) = (tx[volume].name.clone(), tx[volume].id.clone());
    match tx[volume].volume().index {
        Some(index) => tx[owner].service_mut().pending_volumes.entry(index).or_default().insert(name, id),
        None => tx[owner].sandbox_mut().pending_volumes.insert(name, id),
    };
    review(tx, volume, None);
}

pub fn remove(tx: &mut Transaction, volume: Handle) {
    let Some(owner) = tx.owner(volume).filter(|owner| has(&tx[*owner], &tx[volume])) else { return };
    let name = tx[volume].name.clone();
    match tx[volume].volume().index {
        Some(index) => tx[owner].service_mut().pending_volumes.retain(|at, pending| {
            pending.retain(|other, _| *at != index || *other != name);
            !pending.is_empty()
        }),
        None => _ = tx[owner].sandbox_mut().pending_volumes.remove(&name),
    }
}

/// The volumes that a new group is to have, by name.
pub fn for_new_group(tx: &Transaction, holder: Handle, predecessor: Option<&Group>) -> BTreeMap<String, Handle> {
    let index =
        (tx[holder].kind == Kind::Replica && tx[holder].replica().has_volumes).then(|| tx[holder].replica().index);
    let owner = if index.is_some() { owner_for(tx, holder) } else { Some(holder) };
    let pending = owner.and_then(|owner| of(&tx[owner], index)).into_iter().flatten();
    let inherited = predecessor.into_iter().flat_map(|group| &group.volumes).filter(|(_, listed)| listed.made);
    let all = pending.chain(inherited.map(|(name, listed)| (name, &listed.id)));
    let may_return = predecessor.is_none() && (index.is_some() || tx[holder].kind == Kind::Sandbox);
    let returned = may_return.then(|| loss::returned(tx, holder)).into_iter().flatten();
    let returned = returned.map(|volume| (tx[volume].name.clone(), volume));
    returned.chain(all.filter_map(|(name, id)| Some((name.clone(), get(tx, holder, id)?)))).collect()
}

pub fn assign(tx: &mut Transaction, owner: Handle, group: &mut Group, volumes: &BTreeMap<String, Handle>) {
    for (name, &volume) in volumes {
        let elsewhere =
            home(&tx[volume]).filter(|home| home.node.id != group.node.id).map(|home| Source::Node(home.node.clone()));
        let source = elsewhere.or_else(|| Some(Source::Snapshot(tx[volume].volume().restore_source.as_ref()?.id())));
        match source {
            Some(_) => place(tx, volume, &group.node, Some(CopyKind::Filling)),
            None => remove(tx, volume),
        }
        let inherited = group.takes_over.as_ref().and_then(|old| tx[owner].group(old)?.volumes.get(name));
        let is_archived = tx[volume].volume().restore_source.is_some();
        let is_blank = inherited.map_or(is_archived && root::stands_in_for(&tx[owner], name), |it| it.is_blank);
        // A writable input that is brought along has its files, and must not be given them again ahead of its move.
        let is_blank = is_blank && !crate::model::spec::is_input_volume(name);
        let id = tx[volume].id.clone();
        group.volumes.insert(name.clone(), GroupVolume { id, made: source.is_none(), is_blank, source });
    }
    let predecessor = group.takes_over.as_ref().filter(|_| tx[owner].group(&group.id).is_none());
    if let Some(from) = predecessor.and_then(|id| root::to_carry(tx, owner, tx[owner].group(id)?)) {
        root::carry(tx, owner, &from, group);
    }
}

pub fn give_up(group: &mut Group) {
    let had = std::mem::take(&mut group.volumes);
    if group.left.is_empty() {
        group.left = had;
    }
    group.given_up = true;
}

pub(super) fn give_up_one(owner: &mut Record, group: &Id) {
    owner.groups.iter_mut().filter(|held| held.id == *group).for_each(give_up);
}

/// The group's copies are whole, and from now on are the volumes themselves.
pub fn arrive(tx: &mut Transaction, owner: Handle, group: &Id) -> Regrouped {
    let Some(mut group) = tx[owner].group(group).cloned() else { return Regrouped::of(&tx[owner]) };
    let predecessor = group.takes_over.take().filter(|id| tx[owner].group(id).is_some());
    group.is_optional = false;
    for listed in group.volumes.values_mut() {
        let Some(volume) = get(tx, owner, &listed.id) else { continue };
        if listed.source.take().is_some() {
            let former = home(&tx[volume]).map(|home| home.node.clone());
            if let Some(node) = &former {
                place(tx, volume, node, Some(if predecessor.is_some() { CopyKind::Left } else { CopyKind::Stale }));
            }
            if !is_packed(&tx[volume].name) {
                event::note(tx, volume, if former.is_some() { "moved" } else { "restored" }, None);
            }
            let restored_from = tx[volume].volume().restore_source.clone();
            tx.owner(volume).into_iter().for_each(|workload| loss::note_base(tx, workload, restored_from.clone()));
            snapshot::set_restore_source(tx, volume, None);
            place(tx, volume, &group.node, None);
            remove(tx, volume);
            note_made(tx, volume);
            listed.made = true;
        }
        review(tx, volume, Some(owner));
    }
    if tx[owner].kind == Kind::Replica {
        let mut made = group.volumes.clone();
        made.retain(|_, listed| listed.made);
        replica::leave_home(tx, owner, &group, made);
    }
    tx[owner].put_group(group);
    predecessor.iter().for_each(|id| give_up_one(&mut tx[owner], id));
    Regrouped::of(&tx[owner])
}

/// Whether a sandbox's files are being copied away, or a new container has yet to be given them. A file that was written
/// now might then be lost.
pub fn is_leaving(tx: &Transaction, handle: Handle) -> bool {
    let record = &tx[handle];
    let is_copied =
        record.groups.iter().any(|group| group.takes_over.as_ref().is_some_and(|id| record.group(id).is_some()));
    let is_replaced = || {
        let mut allocations = tx.body(handle).allocations.values().filter_map(|stored| stored.parse());
        root::is_kept(record) && record.is_to_run() && allocations.any(|held| held.progress.start.is_none())
    };
    !timer::is_running(&record.state)
        && (is_copied || record.as_sandbox().is_some_and(|it| it.archive) || is_replaced())
}
