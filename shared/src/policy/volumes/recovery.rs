//! `recover`: a sandbox, or one of a service's indexes, gives up its lost node and begins again from snapshots.

use super::origin::{self, Chosen, Origins};
use super::{archive, home, loss, owned, pending, place, review, root, snapshot};
use crate::model::record::{CopyKind, Record, VolumeRecord};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Policies, ROOT, RecoveryFields, is_packed};
use crate::model::vocabulary::{Kind, Phase, State};
use crate::policy::kinds::{node, replica};
use crate::policy::request::{self, Verb};
use crate::policy::timer;
use crate::policy::transaction::{Handle, Transaction};
use std::collections::{BTreeMap, BTreeSet};

/// What is to be restored, for a sandbox or by a service's index.
pub type Recoveries = BTreeMap<Option<u32>, Origins>;

fn sandbox_is_lost(tx: &Transaction, sandbox: &Record) -> bool {
    let mut running = sandbox.groups.iter().filter(|group| !group.given_up && group.takes_over.is_none());
    let details = sandbox.sandbox();
    let has_no_files = !details.pending_volumes.is_empty()
        || details.restore_root.is_some()
        || sandbox.error.as_ref().is_some_and(|error| error.phase == Some(Phase::Volume));
    sandbox.state == State::Lost
        || sandbox.state == State::Failed && has_no_files
        || running.any(|group| node::is_gone(tx, &group.node.id))
}

/// The volumes that a sandbox, or one of a service's indexes, has.
fn current(tx: &Transaction, owner: Handle, index: Option<u32>) -> BTreeMap<String, Handle> {
    let all = owned(tx, owner).into_iter().filter(|it| loss::is_in_service(&tx[*it], index));
    all.map(|it| (tx[it].name.clone(), it)).collect()
}

/// The indexes whose volumes are on a node that is gone, or have yet to be restored.
fn lost_indexes(tx: &Transaction, service: Handle) -> BTreeSet<u32> {
    let is_lost = |volume: Handle| loss::is_lost(tx, volume) || tx[volume].volume().restore_source.is_some();
    let indexes: BTreeSet<_> = owned(tx, service).into_iter().filter_map(|volume| tx[volume].volume().index).collect();
    indexes.into_iter().filter(|index| current(tx, service, Some(*index)).values().any(|it| is_lost(*it))).collect()
}

fn choose(tx: &Transaction, owner: Handle, index: Option<u32>, recovery: &RecoveryFields) -> Result<Origins, Refusal> {
    let (record, volumes) = (&tx[owner], current(tx, owner, index));
    let mut chosen = origin::resolve(tx, &record.project, &recovery.origins, record.volume_policies())?;
    if !root::is_kept(record) {
        chosen.remove(ROOT);
    }
    if recovery.empty {
        return Ok(chosen);
    }
    let missing =
        |what: String| Refused::SnapshotMissing.because(what + "; give `empty: true` to start it without its files");
    let newest = |name: &str| Some(Chosen::Snapshot(snapshot::newest(tx, owner, name, index)?, name.into()));
    for name in record
        .volume_policies()
        .into_iter()
        .flat_map(Policies::keys)
        .filter(|it| !chosen.contains_key(*it) && !root::stands_in_for(record, it))
        .collect::<Vec<_>>()
    {
        let source = volumes.get(name).and_then(|volume| {
            let part = tx[*volume].volume().restore_part.as_ref().unwrap_or(name);
            Some(Chosen::Snapshot(snapshot::restore_source(tx, *volume)?, part.clone()))
        });
        let none = || missing(format!("{} has no snapshot", loss::describe(name, index)));
        chosen.insert(name.clone(), source.or_else(|| newest(name)).ok_or_else(none)?);
    }
    if root::is_kept(record) && !chosen.contains_key(ROOT) {
        let source = root::restore_source(tx, owner);
        let source = source.map(|snapshot| Chosen::Snapshot(snapshot, ROOT.into())).or_else(|| newest(ROOT));
        chosen.extend(source.map(|source| (ROOT.to_owned(), source)));
    }
    if chosen.is_empty() { Err(missing("it has no snapshot".into())) } else { Ok(chosen) }
}

pub fn plan(tx: &Transaction, owner: Handle, recovery: &RecoveryFields) -> Result<Recoveries, Refusal> {
    let Record { kind, name, state, .. } = &tx[owner];
    let mut indexes: Vec<_> = match kind {
        Kind::Service => lost_indexes(tx, owner).into_iter().map(Some).collect(),
        _ => sandbox_is_lost(tx, &tx[owner]).then_some(None).into_iter().collect(),
    };
    indexes.retain(|index| recovery.replica.is_none() || *index == recovery.replica);
    if indexes.is_empty() {
        return Err(Refused::NotLost.because(format!("{kind} `{name}` is {state}, and its node is not lost")));
    }
    if indexes.len() > 1 && !recovery.origins.is_empty() {
        let why = "several replicas are lost; name the one that `from_snapshot` is for";
        return Err(Refused::SnapshotMissing.because(why).at("replica"));
    }
    indexes.into_iter().map(|index| Ok((index, choose(tx, owner, index, recovery)?))).collect()
}

/// If a volume has only just migrated to the node that is gone, the copy that it came from is what there is to keep.
/// Returns whether there was such a copy.
fn fall_back(tx: &mut Transaction, volume: Handle) -> bool {
    let Some(gone) = home(&tx[volume]).map(|home| home.node.clone()).filter(|node| node::is_gone(tx, &node.id)) else {
        return false;
    };
    let left =
        tx[volume].groups.iter().find(|copy| copy.copy == Some(CopyKind::Left) && !node::is_gone(tx, &copy.node.id));
    let Some(left) = left.map(|copy| copy.node.clone()) else { return false };
    place(tx, volume, &gone, Some(CopyKind::Stale));
    place(tx, volume, &left, None);
    true
}

fn strand(tx: &mut Transaction, volume: Handle) {
    let (is_away, now) = (!fall_back(tx, volume), tx.now);
    let details = tx[volume].volume_mut();
    details.replaced_at.get_or_insert(now);
    details.kept = Some(State::Stranded);
    details.is_away = is_away;
    details.backup_at = None;
    archive::call_off(tx, volume);
    timer::arm(tx, volume);
    review(tx, volume, None);
}

pub(super) fn give_up_groups(tx: &mut Transaction, owner: Handle, index: Option<u32>) {
    let Some(index) = index else {
        tx[owner].groups.iter_mut().for_each(pending::give_up);
        tx[owner].sandbox_mut().pending_volumes.clear();
        return;
    };
    tx[owner].service_mut().homes.remove(&index);
    tx[owner].service_mut().pending_volumes.remove(&index);
    for replica in replica::all(tx, owner).into_iter().filter(|it| tx[*it].replica().index == index).collect::<Vec<_>>()
    {
        tx[replica].groups.iter_mut().for_each(pending::give_up);
        request::order(tx, replica, Verb::Delete);
        crate::policy::queue::interrupt(tx, replica);
    }
}

/// The old volumes are kept, but their snapshots pass to the new volumes.
fn recover_one(tx: &mut Transaction, owner: Handle, index: Option<u32>, chosen: &Origins) {
    let former: Vec<_> = owned(tx, owner).into_iter().filter(|it| tx[*it].volume().index == index).collect();
    let replaced = current(tx, owner, index);
    if let Some(held) = index.is_none().then(|| root::holder(tx, owner)).flatten() {
        root::strand(tx, owner, &held, State::Stranded);
    }
    give_up_groups(tx, owner, index);
    for volume in origin::apply(tx, owner, index, chosen) {
        tx[volume].volume_mut().made = true;
        for own in replaced.get(&tx[volume].name).map(|old| tx.owned(*old, &Kind::Snapshot)).unwrap_or_default() {
            match tx[own].state {
                State::Ready => tx[own].owner = Some(tx[volume].resource_name()),
                _ => snapshot::discard(tx, own),
            }
        }
    }
    if root::is_kept(&tx[owner]) && !chosen.contains_key(ROOT) {
        root::restore(tx, owner, None, false);
    }
    for name in replaced.keys().filter(|name| !chosen.contains_key(*name) && !is_packed(name)) {
        let is_named = tx[owner].names_volume(name);
        if is_named && !root::stands_in_for(&tx[owner], name) {
            loss::note_empty(tx, owner, format!("{} was recovered with `empty`", loss::describe(name, index)));
        }
    }
    for volume in former {
        let VolumeRecord { made, kept, restore_source, .. } = tx[volume].volume().clone();
        if made && kept.is_none() && !tx[volume].is_deleted() {
            strand(tx, volume);
        }
        // An old volume that was never made, or that lived only in a snapshot which its replacement now has, is deleted.
        let is_replaced = replaced.get(&tx[volume].name) == Some(&volume) && chosen.contains_key(&tx[volume].name);
        if !made || restore_source.is_some() && is_replaced {
            request::order(tx, volume, Verb::Delete);
        }
    }
}

pub fn recover(tx: &mut Transaction, owner: Handle, recoveries: &Recoveries) {
    recoveries.iter().for_each(|(index, chosen)| recover_one(tx, owner, *index, chosen));
}
