//! A sandbox's root filesystem: its changes to its image.
//!
//! They are in the container that was last ready, its *holder*. Between nodes they are packed in the volume [`ROOT`].
//! Off any node they are in the snapshot that `restore_root` names. A new container is given them before it first
//! starts, and once it is ready it is the holder, and the volume and the snapshot are let go.

use super::{backup, create, get, loss, owned, place, review, snapshot};
use crate::model::id::Id;
use crate::model::record::{
    Allocation, Condition, Group, GroupVolume, NodeName, Progress, Record, Reset, RootRestore, Source, Stage,
};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{EARLIER, Filesystem, Image, Memory, Policy, ROOT};
use crate::model::vocabulary::{Kind, State};
use crate::policy::kinds::node;
use crate::policy::request::{self, Verb};
use crate::policy::transaction::{Handle, Transaction};
use crate::policy::{event, retention, timer};
use std::collections::BTreeMap;

const MAX_EARLIER: usize = 10;

/// Whether the record is a sandbox whose root filesystem outlasts its container. A pool member has nobody's files.
pub fn is_kept(record: &Record) -> bool {
    !record.hidden && record.as_sandbox().is_some_and(|it| it.admission.filesystem != Some(Filesystem::Discard))
}

/// Of a sandbox's allocations, the one whose container has its root filesystem.
pub fn holder_among<'a>(allocations: &'a [Allocation], groups: &[Group]) -> Option<&'a Allocation> {
    let is_current = |held: &&Allocation| groups.iter().any(|group| group.id == held.group && !group.given_up);
    let has_files = |held: &&Allocation| held.progress.used && held.progress.stage != Stage::Removing;
    allocations.iter().filter(is_current).filter(has_files).max_by_key(|held| held.progress.start.map(|it| it.at))
}

pub(super) fn holder(tx: &Transaction, sandbox: Handle) -> Option<Allocation> {
    let allocations: Vec<_> = tx.body(sandbox).allocations.values().filter_map(|stored| stored.parse()).collect();
    holder_among(&allocations, &tx[sandbox].groups).cloned()
}

/// Whether a container has the sandbox's files. One that has moved while it was stopped has none until it starts.
pub fn has_container(tx: &Transaction, sandbox: Handle) -> bool {
    holder(tx, sandbox).is_some()
}

/// Whether a later container has the root filesystem that this allocation's had.
pub fn is_superseded(tx: &Transaction, record: Handle, allocation: &Id) -> bool {
    is_kept(&tx[record]) && holder(tx, record).is_some_and(|held| held.id != *allocation)
}

/// The group that has a sandbox's files.
pub(super) fn group_with_files<'a>(tx: &'a Transaction, sandbox: Handle) -> Option<&'a Group> {
    let (record, holder) = (&tx[sandbox], holder(tx, sandbox));
    let is_filled = |group: &&Group| group.volumes.values().any(|it| it.made) && group.unfilled().next().is_none();
    let group = holder.and_then(|held| record.group(&held.group)).or_else(|| record.groups.iter().rfind(is_filled));
    group.filter(|_| {
        record.sandbox().restore_root.as_ref().is_none_or(|root| root.is_stand_in) || record.sandbox().archive
    })
}

pub fn has_files(tx: &Transaction, sandbox: Handle) -> bool {
    group_with_files(tx, sandbox).is_some()
}

/// The image that the sandbox's changes were made to.
pub(super) fn image(tx: &Transaction, sandbox: Handle) -> Option<Image> {
    let packed = || get(tx, sandbox, &group_with_files(tx, sandbox)?.volumes.get(ROOT)?.id);
    holder(tx, sandbox).map(|held| held.spec.image_by_digest()).or_else(|| tx[packed()?].volume().image.clone())
}

/// How much the root filesystem of a sandbox may hold, or the one in a volume or a snapshot.
pub fn limit_of(record: &Record) -> Option<Memory> {
    match record.kind {
        Kind::Sandbox => record.sandbox().disk_limit().filter(|_| is_kept(record)),
        Kind::Volume => record.volume().root_limit,
        Kind::Snapshot => record.snapshot().root_limit,
        _ => None,
    }
}

/// Has the sandbox's next container begin with a snapshot's root filesystem, or with none because it has been lost.
pub fn restore(tx: &mut Transaction, sandbox: Handle, snapshot: Option<Handle>, is_stand_in: bool) {
    let reference = snapshot.map(|snapshot| tx[snapshot].reference.clone());
    let root = RootRestore { id: Id::random("root"), snapshot: reference, is_stand_in };
    set_restore(tx, sandbox, Some(root));
}

/// The snapshot that the sandbox's next container is to begin with.
pub(super) fn restore_source(tx: &Transaction, sandbox: Handle) -> Option<Handle> {
    tx.brief(tx[sandbox].sandbox().restore_root.as_ref()?.snapshot.as_ref()?)
}

pub fn set_restore(tx: &mut Transaction, sandbox: Handle, root: Option<RootRestore>) {
    let former = restore_source(tx, sandbox);
    tx[sandbox].sandbox_mut().restore_root = root;
    snapshot::change_use(tx, former, restore_source(tx, sandbox));
}

/// Called when the root filesystem is out of reach for good, or for longer than the sandbox may wait; and with `false`
/// when it is back. Meanwhile the newest snapshot stands in for it.
pub fn set_lost(tx: &mut Transaction, sandbox: Handle, is_lost: bool) -> Option<RootRestore> {
    match is_lost {
        true => restore(tx, sandbox, snapshot::newest(tx, sandbox, ROOT, None), true),
        false => set_restore(tx, sandbox, None),
    }
    tx[sandbox].sandbox().restore_root.clone()
}

/// The holder in a group that the sandbox is leaving, if its root filesystem has to be taken out of it.
pub fn to_carry(tx: &Transaction, record: Handle, predecessor: &Group) -> Option<Allocation> {
    let is_in_container = is_kept(&tx[record]) && !predecessor.volumes.contains_key(ROOT);
    is_in_container.then(|| holder(tx, record)).flatten().filter(|held| held.group == predecessor.id)
}

/// Gives a group that takes over a volume for the root filesystem.
pub(super) fn carry(tx: &mut Transaction, sandbox: Handle, from: &Allocation, group: &mut Group) {
    let volume = create(tx, sandbox, ROOT);
    tx[volume].volume_mut().image = Some(from.spec.image_by_digest());
    tx[volume].volume_mut().root_limit = from.spec.disk_limit;
    place(tx, volume, &group.node, Some(crate::model::record::CopyKind::Filling));
    let source = Some(Source::Container(from.node.clone()));
    group.volumes.insert(ROOT.into(), GroupVolume { id: tx[volume].id.clone(), made: false, is_blank: false, source });
}

/// Whether a volume of this name has been added, and no container has been ready with it. Its files are then those that
/// the root filesystem has at its path.
pub(super) fn stands_in_for(record: &Record, volume: &str) -> bool {
    is_kept(record) && record.sandbox().new_volumes.contains(volume)
}

/// Called with the progress that a sandbox's holder writes. A container that has become ready needs its sources no more.
pub fn note_progress(tx: &mut Transaction, sandbox: Handle, progress: &BTreeMap<Id, Progress>) {
    for (id, Progress { new_volumes, used, .. }) in progress {
        let Some(mounted) = tx.body(sandbox).allocations.get(id).map(|held| &held.volumes) else { continue };
        let mut all = tx[sandbox].sandbox().new_volumes.clone();
        all.extend(new_volumes.iter().filter(|name| mounted.get(*name).is_some_and(|it| it.is_blank)).cloned());
        all.retain(|name| !used || !mounted.contains_key(name));
        if all != tx[sandbox].sandbox().new_volumes {
            tx[sandbox].sandbox_mut().new_volumes = all;
        }
    }
    for key in progress.values().filter(|it| it.used).filter_map(|it| it.root.as_deref()) {
        let record = tx[sandbox].sandbox();
        let is_reset = record.reset.as_ref().is_some_and(|reset| reset.id.as_str() == key);
        let restored = record.restore_root.clone().filter(|root| root.id.as_str() == key);
        let packed: Vec<_> =
            tx[sandbox].groups.iter().filter_map(|it| Some(it.volumes.get(ROOT)?.id.clone())).collect();
        if !is_reset && restored.is_none() && packed.iter().all(|id| id.as_str() != key) {
            continue;
        }
        match restored.map(|root| root.snapshot) {
            Some(None) => loss::note_empty(tx, sandbox, "its root filesystem was lost, and had no snapshot".into()),
            Some(snapshot) => loss::note_base(tx, sandbox, snapshot),
            None => {}
        }
        tx[sandbox].sandbox_mut().reset.take_if(|_| is_reset);
        set_restore(tx, sandbox, None);
        for volume in packed.iter().filter_map(|id| get(tx, sandbox, id)).collect::<Vec<_>>() {
            request::order(tx, volume, Verb::Delete);
        }
    }
}

/// The sandbox's earlier filesystems, oldest first.
fn earlier(tx: &Transaction, sandbox: Handle) -> Vec<Handle> {
    let is_earlier = |it: &Handle| tx[*it].name.starts_with(EARLIER) && tx[*it].volume().kept.is_none();
    owned(tx, sandbox).into_iter().filter(is_earlier).filter(|it| !tx[*it].is_deleted()).collect()
}

fn earlier_name(allocation: &Id) -> String {
    format!("{EARLIER}-{}", allocation.as_str().rsplit('_').next().unwrap_or_default())
}

/// Adds the volume that is to keep the root filesystem as it was before this allocation's new image.
pub fn add_earlier(tx: &mut Transaction, sandbox: Handle, allocation: &Allocation) -> (String, Id) {
    let (name, mut group) =
        (earlier_name(&allocation.id), tx[sandbox].group(&allocation.group).cloned().unwrap_or_default());
    if let Some(listed) = group.volumes.get(&name) {
        return (name, listed.id.clone());
    }
    let volume = create(tx, sandbox, &name);
    tx[volume].volume_mut().root_limit = limit_of(&tx[sandbox]);
    place(tx, volume, &group.node, None);
    timer::set_ttl(tx, volume, Some(backup::KEPT_MS));
    timer::arm(tx, volume);
    review(tx, volume, None);
    group
        .volumes
        .insert(name.clone(), GroupVolume { id: tx[volume].id.clone(), made: false, is_blank: false, source: None });
    tx[sandbox].put_group(group);
    (name, tx[volume].id.clone())
}

/// Called once that volume is whole. `conflicts` are the first of the paths where the image has won, and how many there are.
pub fn note_rebased(tx: &mut Transaction, sandbox: Handle, allocation: &Id, (paths, count): (&[String], u64)) {
    let name = earlier_name(allocation);
    let listed = tx[sandbox].groups.iter_mut().find_map(|group| group.volumes.get_mut(&name));
    let Some(id) = listed.map(|listed| (listed.made = true, listed.id.clone()).1) else { return };
    get(tx, sandbox, &id).into_iter().for_each(|volume| tx[volume].volume_mut().made = true);
    let all = earlier(tx, sandbox);
    all[..all.len().saturating_sub(MAX_EARLIER)].iter().for_each(|volume| request::order(tx, *volume, Verb::Delete));
    let more = Some(count - paths.len() as u64).filter(|more| *more > 0).map(|more| format!(", and {more} more"));
    let outcome = match paths {
        [] => "the new image changes none of the sandbox's files".into(),
        paths => {
            format!("the new image's files replace the sandbox's at {}{}", paths.join(", "), more.unwrap_or_default())
        }
    };
    event::note(tx, sandbox, "rebased", Some(format!("{outcome}; the earlier filesystem is kept for 7 days as {id}")));
}

/// Called when an allocation that was never ready is forgotten. The filesystem that it was to replace is still in use.
pub fn forget_earlier(tx: &mut Transaction, sandbox: Handle, allocation: &Id) {
    let name = earlier_name(allocation);
    let listed = tx[sandbox].groups.iter().find_map(|group| get(tx, sandbox, &group.volumes.get(&name)?.id));
    listed.into_iter().for_each(|volume| request::order(tx, volume, Verb::Delete));
}

/// Plans a reset to the bare image, or to an earlier filesystem: a volume's id, or `earlier` for the newest.
pub fn plan_reset(tx: &Transaction, sandbox: Handle, to: Option<&str>) -> Result<Reset, Refusal> {
    let find = |to: &str| {
        let is_named = |it: &Handle| tx[*it].volume().made && (to == "earlier" || tx[*it].id.as_str() == to);
        let id = if to == "earlier" { String::new() } else { format!(" `{to}`") };
        let missing = || format!("sandbox `{}` keeps no earlier filesystem{id}", tx[sandbox].name);
        let volume = earlier(tx, sandbox).into_iter().rfind(is_named);
        volume.map(|it| tx[it].id.clone()).ok_or_else(|| Refused::VolumeMissing.because(missing()).at("to"))
    };
    Ok(Reset { id: Id::random("root"), to: to.map(find).transpose()? })
}

/// The id of the volume that a container's root filesystem is put in when its node comes back.
pub fn salvage_id(allocation: &Id) -> Id {
    allocation.as_str().replacen("alloc", Kind::Volume.id_prefix(), 1).as_str().into()
}

/// Keeps a place for the root filesystem of a container that is being given up.
pub fn strand(tx: &mut Transaction, sandbox: Handle, held: &Allocation, state: State) {
    let (id, NodeName { id: node, .. }) = (salvage_id(&held.id), &held.node);
    let condition = node::condition_of(tx, node);
    if condition == Some(Condition::Removed)
        || !is_kept(&tx[sandbox])
        || tx[sandbox].is_deleted()
        || get(tx, sandbox, &id).is_some()
    {
        return;
    }
    tx[sandbox].workload.owns_volumes = true;
    let volume = retention::create(tx, super::new(&tx[sandbox], &id, ROOT, Policy::default(), tx.now));
    timer::set_ttl(tx, volume, (state == State::Retained).then_some(backup::KEPT_MS));
    let (now, details) = (tx.now, tx[volume].volume_mut());
    details.made = true;
    details.is_away = condition == Some(Condition::Lost);
    details.image = Some(held.spec.image_by_digest());
    details.root_limit = held.spec.disk_limit;
    details.kept = Some(state);
    details.replaced_at = Some(now);
    place(tx, volume, &held.node, None);
    timer::arm(tx, volume);
    review(tx, volume, None);
}
