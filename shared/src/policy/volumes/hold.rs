//! Tells a snapshot's holder what to read, and holds a workload still meanwhile.
//!
//! While a snapshot holds a sandbox or a replica still, that resource is not handed to a sidecar, so nothing thaws its
//! containers. A request on the resource comes first, and has the snapshot begin again. When the hold ends the resource
//! is woken, and its own holder thaws it. A volume that no workload has is held itself, until something mounts it.

use super::{holder, home, is_listed, place, root, snapshot};
use crate::model::id::Id;
use crate::model::record::{Allocation, Condition, CopyKind, Group, NodeName, Record};
use crate::model::spec::{Image, Policy, Purpose, ROOT, is_packed};
use crate::model::vocabulary::{Kind, State};
use crate::policy::kinds::node;
use crate::policy::queue::{self, job};
use crate::policy::retention;
use crate::policy::transaction::{Depth, Handle, Transaction};
use std::collections::BTreeMap;

/// The name of the volume that holds a snapshot which stays on its node.
pub const PACKED_SNAPSHOT: &str = ".snapshot";

/// Where one part of a snapshot is read from.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Volume(Id),
    /// A volume that holds a root filesystem.
    Packed(Id),
    /// The root filesystem of the container with this id.
    Container(String),
}

/// The files that a snapshot is to be taken of, and their node.
#[derive(Debug)]
pub struct Subject {
    pub node: NodeName,
    pub condition: Option<Condition>,
    /// Whether the workload is being worked on, and cannot be held still now.
    pub busy: bool,
    pub parts: BTreeMap<String, Part>,
    /// The allocations to freeze.
    pub allocations: Vec<Allocation>,
    /// The image that the root filesystem is the changes to.
    pub image: Option<Image>,
    /// The snapshot whose chunks can be shared.
    pub base: Option<Id>,
    /// The volume that is to hold the snapshot, if it stays on the node.
    pub packed_in: Option<Id>,
}

/// Whether a sandbox has been asked to delete, reset or archive its files.
pub(super) fn is_giving_up_files(record: &Record) -> bool {
    record.as_sandbox().is_some_and(|it| record.is_deleted() || it.reset.is_some() || it.archive)
}

/// Whether such a request has to wait, because an earlier fork has yet to get those files.
fn yields_to_fork(tx: &Transaction, record: Handle) -> bool {
    let Some(job) = is_giving_up_files(&tx[record]).then(|| job::unfinished(tx, record)).flatten() else {
        return false;
    };
    let is_earlier = |snapshot: &Handle| tx[*snapshot].created_at <= tx[job].created_at && !tx[*snapshot].is_deleted();
    tx[record].workload.has_snapshots
        && snapshot::of_purpose(tx, record, Purpose::Fork, Some(State::Pending)).iter().any(is_earlier)
        && root::has_files(tx, record)
}

fn has_request(tx: &Transaction, record: Handle) -> bool {
    job::unfinished(tx, record).is_some() && !yields_to_fork(tx, record)
}

/// Returns false if the resource cannot be held now.
fn hold(tx: &mut Transaction, snapshot: Handle, holder: Handle) -> bool {
    let is_free = tx[holder].workload.held_by.is_none() && !has_request(tx, holder);
    let can_hold = is_free && !queue::is_leased(tx, &tx[holder].reference);
    if can_hold {
        tx[holder].workload.held_by = Some(tx[snapshot].reference.clone());
        tx[snapshot].snapshot_mut().holds = Some(tx[holder].reference.clone());
    }
    can_hold
}

/// Ends a snapshot's hold, so that its workload may run again.
pub fn end(tx: &mut Transaction, snapshot: Handle) {
    let Some(holder) = tx[snapshot].snapshot_mut().holds.take().and_then(|holder| tx.brief(&holder)) else { return };
    if tx[holder].workload.held_by.as_ref() == Some(&tx[snapshot].reference) {
        tx[holder].workload.held_by = None;
    }
    queue::wake(tx, holder);
}

/// Whether a resource that is due has to wait, because a snapshot holds it still.
pub fn keeps_waiting(tx: &Transaction, record: Handle) -> bool {
    let is_held = tx[record].workload.held_by.as_ref().and_then(|snapshot| tx.brief(snapshot)).is_some();
    is_held && job::unfinished(tx, record).is_none() || yields_to_fork(tx, record)
}

/// Called when a resource is handed to a sidecar, or a volume is mounted, in case a snapshot holds it.
pub fn interrupt(tx: &mut Transaction, record: Handle) {
    let Some(snapshot) = tx[record].workload.held_by.clone() else { return };
    tx[record].workload.held_by = None;
    tx.brief(&snapshot).into_iter().for_each(|snapshot| queue::interrupt(tx, snapshot));
}

fn part_in(name: &str, volume: &Id) -> Part {
    if is_packed(name) { Part::Packed(volume.clone()) } else { Part::Volume(volume.clone()) }
}

/// The parts of a whole snapshot of a sandbox's or a replica's group. Only an archive has the volumes that the spec no
/// longer names.
pub(super) fn parts_of(tx: &Transaction, holder: Handle, group: &Group, purpose: Purpose) -> BTreeMap<String, Part> {
    let named = super::owner_for(tx, holder).and_then(|owner| tx[owner].volume_policies());
    let has_root = root::is_kept(&tx[holder]) && tx[holder].sandbox().restore_root.is_none();
    let is_wanted = |name: &String| match name == ROOT {
        true => has_root,
        false => purpose == Purpose::Archive || named.is_some_and(|named| named.contains_key(name)),
    };
    let is_in_root = |name: &String| has_root && purpose != Purpose::Archive && root::stands_in_for(&tx[holder], name);
    let volumes = group.volumes.iter().filter(|(name, listed)| listed.made && is_wanted(name) && !is_in_root(name));
    let mut parts: BTreeMap<_, _> = volumes.map(|(name, listed)| (name.clone(), part_in(name, &listed.id))).collect();
    let container = has_root.then(|| root::holder(tx, holder)).flatten().filter(|held| held.group == group.id);
    if let Some(id) = container.and_then(|held| held.progress.container_id) {
        parts.entry(ROOT.into()).or_insert(Part::Container(id));
    }
    parts
}

/// The snapshot's node and parts, and the sandbox or the replica that may be writing to them.
fn find(tx: &Transaction, snapshot: Handle) -> Option<(NodeName, BTreeMap<String, Part>, Option<Handle>)> {
    let (details, owner) = (tx[snapshot].snapshot(), tx.get_at(&tx[snapshot].owner_ref()?, Depth::Whole)?);
    if tx[owner].is_deleted() && details.purpose != Purpose::Fork {
        return None;
    }
    if tx[owner].kind == Kind::Sandbox {
        let group = root::group_with_files(tx, owner)?;
        return Some((group.node.clone(), parts_of(tx, owner, group, details.purpose), Some(owner)));
    }
    let (volume, holder) = (&tx[owner], holder(tx, owner));
    let (node, mut parts) = (home(volume)?.node.clone(), BTreeMap::new());
    for holder in holder.into_iter().filter(|_| details.is_whole) {
        let at_home = tx[holder].groups.iter().find(|it| it.node.id == node.id && is_listed(volume, &it.volumes));
        parts.extend(at_home.into_iter().flat_map(|group| parts_of(tx, holder, group, details.purpose)));
    }
    parts.insert(volume.name.clone(), part_in(&volume.name, &volume.id));
    Some((node, parts, holder))
}

/// The volume that holds a fork's snapshot on its node. As any volume does, it keeps the node from leaving.
fn pack_on(tx: &mut Transaction, snapshot: Handle, node: &NodeName) -> Id {
    let known = tx[snapshot].snapshot().packed_in.as_ref().and_then(|id| super::get(tx, snapshot, id));
    let volume = known.unwrap_or_else(|| {
        let id = Id::random(Kind::Volume.id_prefix());
        let mut volume = super::new(&tx[snapshot], &id, PACKED_SNAPSHOT, Policy::default(), tx.now);
        volume.hidden = true;
        tx[snapshot].snapshot_mut().packed_in = Some(id);
        retention::create(tx, volume)
    });
    if let Some(former) = home(&tx[volume]).map(|home| home.node.clone()).filter(|former| former != node) {
        place(tx, volume, &former, Some(CopyKind::Stale));
    }
    place(tx, volume, node, None);
    super::review(tx, volume, None);
    tx[volume].id.clone()
}

/// Says what a snapshot is to be taken of, and with `begin` holds that still. `None` if it is on no node.
pub fn locate(tx: &mut Transaction, snapshot: Handle, begin: bool) -> Option<Subject> {
    let (live, purpose) = (tx[snapshot].snapshot().live, tx[snapshot].snapshot().purpose);
    let Some((node, parts, writer)) = find(tx, snapshot).filter(|(_, parts, _)| !parts.is_empty()) else {
        // A sandbox that is starting is about to have files.
        let starting = tx.owner(snapshot).filter(|it| !tx[*it].is_deleted() && job::unfinished(tx, *it).is_some());
        let (node, condition, parts, allocations, image, base, packed_in) = Default::default();
        let subject = Subject { node, condition, busy: true, parts, allocations, image, base, packed_in };
        return starting.filter(|_| purpose != Purpose::Archive).map(|_| subject);
    };
    let condition = node::condition_of(tx, &node.id);
    // A sandbox that is being archived needs no hold: it is stopped, and calls the snapshot off before it starts again.
    let holder = writer.or_else(|| tx.owner(snapshot)).filter(|_| purpose != Purpose::Archive);
    let stored = holder.iter().filter(|_| !live).flat_map(|holder| tx.body(*holder).allocations.values());
    let allocations: Option<Vec<_>> = stored.filter(|it| it.node.id == node.id).map(|it| it.parse()).collect();
    let busy = match holder {
        // This release cannot freeze a sandbox whose allocations a later release wrote.
        Some(holder) if begin && !live => allocations.is_none() || !hold(tx, snapshot, holder),
        holder => !begin && holder.is_some_and(|holder| has_request(tx, holder)),
    };
    let image = writer.filter(|_| parts.contains_key(ROOT)).and_then(|sandbox| root::image(tx, sandbox));
    let index = tx.owner(snapshot).filter(|it| tx[*it].kind == Kind::Volume).and_then(|it| tx[it].volume().index);
    let base = tx.unchecked(|| {
        let workload = snapshot::workload_of(tx, snapshot)?;
        parts.keys().rev().find_map(|part| snapshot::base(tx, workload, part, index)).map(|it| tx[it].id.clone())
    });
    if begin && !busy {
        let former = tx[snapshot].snapshot().image.as_ref().and_then(Image::snapshot);
        snapshot::change_image(tx, snapshot, former.as_ref(), image.as_ref().and_then(Image::snapshot).as_ref());
        let root_limit = tx.owner(snapshot).and_then(|owner| root::limit_of(&tx[owner]));
        let (now, details) = (tx.now, tx[snapshot].snapshot_mut());
        details.root_limit = root_limit;
        details.begun_at = Some(now);
        details.parts = parts.keys().cloned().collect();
        details.image = image.clone();
    }
    let packed_in = (purpose == Purpose::Fork).then(|| pack_on(tx, snapshot, &node));
    Some(Subject { node, condition, busy, parts, allocations: allocations.unwrap_or_default(), image, base, packed_in })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::request::Verb;
    use crate::policy::testing::installation;
    use serde_json::json;

    fn sandbox_with_a_volume() -> (Transaction<'static>, Handle, Handle) {
        let mut tx = installation();
        let volumes = json!([{"name": "data", "path": "/data"}]);
        let (sandbox, node) = (tx.ready_sandbox("a", json!({"volumes": volumes})), tx.healthy_node("n"));
        let volume = tx.run_on(sandbox, node)[0];
        (tx, sandbox, volume)
    }

    #[test]
    fn a_snapshot_holds_a_sandbox_still_until_there_is_a_request_for_it() {
        let (mut tx, sandbox, volume) = sandbox_with_a_volume();
        let [snapshot, other] = [(); 2].map(|()| snapshot::take(&mut tx, volume, Purpose::Manual));
        assert_eq!([snapshot, other].map(|it| locate(&mut tx, it, true).unwrap().busy), [false, true]);
        assert!(keeps_waiting(&tx, sandbox));
        tx.act(Verb::Stop, sandbox).unwrap();
        assert!(!keeps_waiting(&tx, sandbox));
    }

    #[test]
    fn a_snapshot_of_a_volume_that_nothing_has_loses_its_hold_when_that_is_mounted() {
        let (mut tx, sandbox, volume) = sandbox_with_a_volume();
        let mut group = tx[sandbox].groups.remove(0);
        let snapshot = snapshot::take(&mut tx, volume, Purpose::Manual);
        assert!(!locate(&mut tx, snapshot, true).unwrap().busy && keeps_waiting(&tx, volume));
        crate::policy::volumes::mount(&mut tx, sandbox, &mut group, &["data".into()]);
        assert!(!keeps_waiting(&tx, volume));
    }

    #[test]
    fn a_forks_snapshot_that_fails_leaves_no_volume_on_its_node() {
        let (mut tx, sandbox, _) = sandbox_with_a_volume();
        let snapshot = snapshot::take(&mut tx, sandbox, Purpose::Fork);
        let id = locate(&mut tx, snapshot, false).unwrap().packed_in.unwrap();
        let volume = crate::policy::volumes::get(&tx, snapshot, &id).unwrap();
        tx.settle(snapshot, State::Failed);
        assert!(tx[volume].is_deleted());
    }

    #[test]
    fn a_backup_has_all_of_a_sandboxs_volumes_and_a_snapshot_of_one_volume_has_that_one() {
        let mut tx = installation();
        let volumes = json!([{"name": "a", "path": "/a"}, {"name": "b", "path": "/b"}]);
        let (sandbox, node) = (tx.ready_sandbox("a", json!({"volumes": volumes})), tx.healthy_node("n"));
        let volume = tx.run_on(sandbox, node)[0];
        let counts = [Purpose::Backup, Purpose::Manual].map(|purpose| {
            let snapshot = snapshot::take(&mut tx, volume, purpose);
            locate(&mut tx, snapshot, false).unwrap().parts.len()
        });
        assert_eq!(counts, [2, 1]);
    }
}
