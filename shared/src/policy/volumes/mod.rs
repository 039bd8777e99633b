//! Volumes. Each is a resource with an unreserved group on every node that has a copy of it. That group reserves the
//! volume's `size` of disk and keeps the node from leaving. The group with no `copy` is the volume's *home*. Any other
//! copy is being filled, left behind with a container that still mounts it, or stale, which has the volume's holder
//! remove it. A volume with no home has a restore source: the snapshot that it is to be filled from. The group that
//! mounts a volume lists it by name. A replica's volumes belong to its service.
//!
//! - `volume`, `snapshot`: the rules of those two kinds. `adopt`: taking over those of an earlier installation.
//! - `root`: a sandbox's root filesystem. `pending`: how volumes reach a new group.
//! - `origin`, `fork`, `recovery`, `loss`: what files begin as, by request or after a loss. `newer`: after a restore.
//! - `hold`: what a snapshot reads. `backup`, `archive`: the snapshots that Davit takes by itself.

pub mod adopt;
pub mod archive;
pub mod backup;
pub mod fork;
pub mod hold;
pub mod loss;
pub mod newer;
pub mod origin;
pub mod pending;
pub mod recovery;
pub mod root;
pub mod snapshot;
pub mod volume;

use super::kinds::{node, pool, replica};
use super::request::{self, Verb};
use super::transaction::{Handle, Read, Transaction, keys};
use super::{disk_quota, event, queue, retention, timer, usage};
use crate::model::id::Id;
use crate::model::record::{CopyKind, Group, GroupVolume, GroupVolumes, NodeName, Record, Source, VolumeRecord};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Policies, Policy, ROOT};
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, State};
use std::collections::BTreeMap;

/// The volume with this id, in the project of `record`.
pub fn get(tx: &Transaction, record: Handle, id: &Id) -> Option<Handle> {
    tx.brief(&tx[record].sibling(&Kind::Volume, id))
}

/// The owner's volumes, oldest first.
pub fn owned(tx: &Transaction, owner: Handle) -> Vec<Handle> {
    if tx[owner].workload.owns_volumes { tx.owned(owner, &Kind::Volume) } else { Vec::new() }
}

pub fn copy_on<'a>(volume: &'a Record, node: &Id) -> Option<&'a Group> {
    volume.groups.iter().find(|copy| copy.node.id == *node)
}

pub fn home(volume: &Record) -> Option<&Group> {
    volume.groups.iter().find(|copy| copy.copy.is_none())
}

/// The MiB that the volume reserves.
pub fn size(volume: &Record) -> u32 {
    volume.volume().policy.size.unwrap_or(0)
}

/// The record that the volumes which `holder` mounts belong to.
fn owner_for(tx: &Transaction, holder: Handle) -> Option<Handle> {
    if tx[holder].kind == Kind::Replica { tx.owner(holder) } else { Some(holder) }
}

/// A volume's policy, as the spec of whoever mounts it has it.
pub fn policy(tx: &Transaction, holder: Handle, name: &str) -> Policy {
    owner_for(tx, holder).and_then(|owner| tx[owner].volume_policies()?.get(name).copied()).unwrap_or_default()
}

/// Whether a group, an allocation or a service's home has the volume among its own.
pub fn is_listed(volume: &Record, listed: &GroupVolumes) -> bool {
    listed.get(&volume.name).is_some_and(|listed| listed.id == volume.id)
}

/// The sandbox, replica or flow that has the volume in a group.
pub fn holder(tx: &Transaction, volume: Handle) -> Option<Handle> {
    let owner = tx[volume].volume().kept.is_none().then(|| tx.owner(volume))??;
    let holders = if tx[owner].kind == Kind::Service { tx.owned(owner, &Kind::Replica) } else { vec![owner] };
    holders.into_iter().find(|holder| tx[*holder].groups.iter().any(|group| is_listed(&tx[volume], &group.volumes)))
}

pub fn note_usage(tx: &mut Transaction, volume: Handle) {
    tx.owner(volume).into_iter().for_each(|owner| usage::note(tx, owner));
}

/// A group for the volume's home on a node.
pub fn new_copy(volume: &Record, node: &NodeName) -> Group {
    let id = format!("{}@{}", volume.id, node.id).as_str().into();
    Group { id, node: node.clone(), disk: size(volume), ..Group::default() }
}

/// Records a copy of the volume on the node: its home, or the kind of copy that `copy` names.
pub fn place(tx: &mut Transaction, volume: Handle, node: &NodeName, copy: Option<CopyKind>) {
    // The volume's holder may be about to remove this copy, so it is interrupted.
    if copy_on(&tx[volume], &node.id).is_some_and(|held| held.copy == Some(CopyKind::Stale)) {
        queue::interrupt(tx, volume);
    }
    let record = &mut tx[volume];
    record.put_group(Group { copy, ..new_copy(record, node) });
    match copy {
        None => record.volume_mut().node = Some(node.name.clone()),
        Some(CopyKind::Stale) => queue::wake(tx, volume),
        Some(CopyKind::Filling | CopyKind::Left) => {}
    }
    note_usage(tx, volume);
}

pub fn set_policy(tx: &mut Transaction, volume: Handle, policy: Policy) {
    tx[volume].volume_mut().is_spare = false;
    if std::mem::replace(&mut tx[volume].volume_mut().policy, policy).every != policy.every {
        backup::schedule(tx, volume);
    }
    tx[volume].groups.iter_mut().for_each(|copy| copy.disk = policy.size.unwrap_or(0));
    timer::arm(tx, volume);
}

/// Called after the owner's admission fields have changed. A volume that they no longer name keeps the policy that it had.
pub fn apply_policies(tx: &mut Transaction, owner: Handle) {
    for volume in owned(tx, owner) {
        let policy = tx[owner].volume_policies().and_then(|policies| policies.get(&tx[volume].name)).copied();
        if tx[volume].is_deleted() || tx[volume].volume().kept.is_some() {
            continue;
        }
        if let Some(policy) = policy {
            tx[owner].workload.has_new_sizes |=
                policy.size != tx[volume].volume().policy.size && tx[volume].volume().made;
            set_policy(tx, volume, policy);
        }
        let replicas = if tx[owner].kind == Kind::Service { tx[owner].service().admission.replicas } else { 1 };
        let is_spare = disk_quota::is_spare(&tx[volume], tx[owner].volume_policies(), replicas);
        tx[volume].volume_mut().is_spare = is_spare && size(&tx[volume]) > 0;
    }
    usage::note(tx, owner);
}

/// Checks that the volumes' nodes have the disk for them to grow to these policies. Each volume comes with the name that
/// it would go by.
fn check_disk(tx: &Transaction, named: &[(Handle, &str)], policies: Option<&Policies>) -> Result<(), Refusal> {
    let mut more = BTreeMap::<&Id, i64>::new();
    for (volume, name) in named {
        let wanted = policies.and_then(|policies| policies.get(*name)?.size).unwrap_or(0);
        let growth = wanted.saturating_sub(size(&tx[*volume]));
        let Some(Group { node, .. }) = home(&tx[*volume]).filter(|_| growth > 0) else { continue };
        let (sum, [.., disk]) = (more.entry(&node.id).or_default(), node::AMOUNTS);
        *sum += i64::from(growth);
        let free = || Read::field(&keys::free(&node.id), disk);
        // A rollout grows several sandboxes' volumes in one transaction.
        let on_node = |group: &&Group| group.node.id == node.id;
        let taken = tx.growth(|record| record.groups.iter().filter(on_node).map(|group| u64::from(group.disk)).sum());
        if !tx.holds(Read::at_least(*sum + taken, [free()])) {
            let free = (tx.read(free()).number() - taken).max(0);
            let why = format!("node {} has {free}Mi left to reserve, and `{name}` would grow by {growth}Mi", node.name);
            return Err(Refused::DiskFull.because(why).at("volumes"));
        }
    }
    Ok(())
}

pub fn check_growth(tx: &Transaction, owner: Handle, policies: Option<&Policies>) -> Result<(), Refusal> {
    let current = owned(tx, owner).into_iter().filter(|volume| tx[*volume].volume().kept.is_none());
    check_disk(tx, &current.map(|volume| (volume, tx[volume].name.as_str())).collect::<Vec<_>>(), policies)
}

/// The record of a volume that is on no node yet.
pub fn new(owner: &Record, id: &Id, name: &str, policy: Policy, now: Moment) -> Record {
    let (reference, hidden) = (owner.sibling(&Kind::Volume, id), owner.hidden);
    let mut volume =
        Record { owner: Some(owner.resource_name()), hidden, generation: 1, ..Record::new(reference, name, now) };
    let backup_at = policy.every.map(|_| now);
    *volume.volume_mut() = VolumeRecord { policy, backup_at, ..VolumeRecord::default() };
    volume
}

/// Makes a volume for `holder` to mount.
fn create(tx: &mut Transaction, holder: Handle, name: &str) -> Handle {
    create_for(tx, owner_for(tx, holder).unwrap_or(holder), index_of(&tx[holder]), name)
}

/// A replica's index. Any other holder has none.
fn index_of(holder: &Record) -> Option<u32> {
    (holder.kind == Kind::Replica).then(|| holder.replica().index)
}

/// Makes a volume of a sandbox's or a flow's, or of one of a service's indexes.
fn create_for(tx: &mut Transaction, owner: Handle, index: Option<u32>, name: &str) -> Handle {
    let mut volume = new(&tx[owner], &Id::random(Kind::Volume.id_prefix()), name, policy(tx, owner, name), tx.now);
    volume.volume_mut().index = index;
    tx[owner].workload.owns_volumes = true;
    let volume = retention::create(tx, volume);
    timer::arm(tx, volume);
    volume
}

/// Sets the volume's state by what `holder` mounts.
pub fn review(tx: &mut Transaction, volume: Handle, holder: Option<Handle>) {
    let (record, details) = (&tx[volume], tx[volume].volume());
    if record.is_deleted() || record.state == State::Lost {
        return;
    }
    let mounts = |holder: Handle| tx.body(holder).allocations.values().any(|it| is_listed(record, &it.volumes));
    let state = match &details.kept {
        Some(kept) => kept.clone(),
        None if details.restore_source.is_some() => State::Archived,
        None if holder.is_some_and(mounts) => State::Attached,
        None => State::Detached,
    };
    event::set_state(tx, volume, state);
}

pub fn review_all(tx: &mut Transaction, holder: Handle, listed: &GroupVolumes) {
    for listed in listed.values() {
        get(tx, holder, &listed.id).into_iter().for_each(|volume| review(tx, volume, Some(holder)));
    }
}

/// The group's volumes of these names, for a new allocation. Those that the group lacks are created.
pub fn mount(tx: &mut Transaction, holder: Handle, group: &mut Group, names: &[String]) -> GroupVolumes {
    let mut mounted = GroupVolumes::new();
    for name in names {
        let listed = group.volumes.entry(name.clone()).or_insert_with(|| {
            let snapshot = loss::first_contents(tx, holder, name);
            let volume = create(tx, holder, name);
            snapshot::set_restore_source(tx, volume, snapshot.map(|snapshot| (snapshot, name.as_str())));
            place(tx, volume, &group.node, snapshot.map(|_| CopyKind::Filling));
            let source = snapshot.map(|snapshot| Source::Snapshot(tx[snapshot].id.clone()));
            GroupVolume { id: tx[volume].id.clone(), made: false, is_blank: source.is_none(), source }
        });
        get(tx, holder, &listed.id).into_iter().for_each(|volume| hold::interrupt(tx, volume));
        mounted.insert(name.clone(), GroupVolume { source: None, ..listed.clone() });
    }
    mounted
}

fn note_made(tx: &mut Transaction, volume: Handle) {
    tx[volume].volume_mut().made = true;
    loss::replace_others(tx, volume);
    backup::schedule_first(tx, volume);
}

/// The allocation's volumes exist on the node, and from now on may hold a user's files.
pub fn mark_made(tx: &mut Transaction, holder: Handle, allocation: &Id) {
    let Some(allocation) = tx.body(holder).allocations.get(allocation) else { return };
    let Some(mut group) = tx[holder].group(&allocation.group).cloned() else { return };
    let names = allocation.volumes.clone();
    for (_, listed) in
        group.volumes.iter_mut().filter(|(name, listed)| names.contains_key(*name) && listed.source.is_none())
    {
        listed.made = true;
        get(tx, holder, &listed.id).into_iter().for_each(|volume| note_made(tx, volume));
    }
    tx[holder].put_group(group);
}

/// The allocation has been ready, so what its volumes hold is the user's doing, even if that is nothing.
pub fn mark_used(tx: &mut Transaction, holder: Handle, allocation: &Id) {
    let Some(allocation) = tx.body(holder).allocations.get(allocation) else { return };
    let Some(group) = tx[holder].group(&allocation.group) else { return };
    if allocation.volumes.keys().any(|name| group.volumes.get(name).is_some_and(|listed| listed.is_blank)) {
        let mut group = group.clone();
        group.volumes.iter_mut().for_each(|(name, listed)| listed.is_blank &= !allocation.volumes.contains_key(name));
        tx[holder].put_group(group);
    }
}

/// Returns true if the volume outlives the group.
fn leave(tx: &mut Transaction, holder: Handle, group: &Group, listed: &GroupVolume) -> bool {
    let Some(volume) = get(tx, holder, &listed.id) else { return false };
    let copy = copy_on(&tx[volume], &group.node.id).and_then(|copy| copy.copy);
    if copy == Some(CopyKind::Left) || copy == Some(CopyKind::Filling) && listed.source.is_some() {
        place(tx, volume, &group.node, Some(CopyKind::Stale));
    }
    let is_pending = tx.owner(volume).is_some_and(|owner| pending::has(&tx[owner], &tx[volume]));
    if tx[volume].hidden || !(listed.made || tx[volume].volume().made || is_pending) {
        request::order(tx, volume, Verb::Delete);
        return false;
    }
    // A root filesystem that is left at its home is one that the sandbox has gone on without.
    let is_home =
        home(&tx[volume]).is_some_and(|home| home.node.id == group.node.id && node::is_gone(tx, &home.node.id));
    if tx[volume].name == ROOT && is_home && !tx[volume].is_deleted() && tx[volume].volume().kept.is_none() {
        tx[volume].volume_mut().kept = Some(State::Retained);
        tx[volume].volume_mut().replaced_at = Some(tx.now);
        timer::set_ttl(tx, volume, Some(backup::KEPT_MS));
        timer::arm(tx, volume);
        review(tx, volume, None);
    }
    queue::wake(tx, volume);
    true
}

/// Called when a group is being forgotten. A volume that may hold files is kept until its owner, or a user, deletes it.
pub fn leave_behind(tx: &mut Transaction, holder: Handle, group: &Group) {
    group.left.values().for_each(|listed| _ = leave(tx, holder, group, listed));
    let mut kept = group.volumes.clone();
    kept.retain(|_, listed| leave(tx, holder, group, listed));
    // A sandbox goes back to its old volumes if their node returns before it has been ready with the new ones.
    let staying = tx[holder].groups.iter().filter(|it| !it.given_up).flat_map(|it| &it.volumes);
    let rivals = staying.filter(|(name, it)| it.made && kept.get(*name).is_some_and(|left| left.id != it.id));
    for volume in rivals.filter_map(|(_, listed)| get(tx, holder, &listed.id)).collect::<Vec<_>>() {
        loss::replace_others(tx, volume);
    }
    let Some(service) = (tx[holder].kind == Kind::Replica).then(|| tx.owner(holder)).flatten() else { return };
    if group.unfilled().next().is_none() {
        return replica::leave_home(tx, holder, group, kept);
    }
    // A group that was never filled is no home. A volume that was attached on its node waits for the next replica.
    let attached = kept.values().filter(|listed| listed.made).filter_map(|listed| get(tx, holder, &listed.id));
    attached.collect::<Vec<_>>().into_iter().for_each(|volume| pending::add(tx, service, volume));
    replica::note_failed_move(tx, holder);
}

/// Lists a pool member's volumes.
pub fn reveal(tx: &mut Transaction, member: Handle) {
    let listed = tx[member].groups.iter().flat_map(|group| group.volumes.values());
    for volume in listed.filter_map(|listed| get(tx, member, &listed.id)).collect::<Vec<_>>() {
        tx[volume].owner = Some(tx[member].resource_name());
        pool::reveal(tx, volume);
    }
}

/// Deletes the volumes of an owner that is gone. A volume with `retain` stays for that long.
pub fn delete_all(tx: &mut Transaction, owner: Handle) {
    if tx[owner].workload.has_snapshots {
        backup::outlast(tx, owner);
    }
    for volume in owned(tx, owner) {
        let retain = tx[volume].volume().policy.retain.filter(|_| tx[volume].volume().made && !tx[volume].is_deleted());
        if retain.is_none() {
            request::order(tx, volume, Verb::Delete);
            continue;
        }
        tx[volume].volume_mut().kept = Some(State::Retained);
        timer::set_ttl(tx, volume, retain);
        timer::arm(tx, volume);
        review(tx, volume, None);
        queue::wake(tx, volume);
    }
}
