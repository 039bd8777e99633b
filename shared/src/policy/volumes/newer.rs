//! Files that are newer than a restored record: those of a sandbox that has been updated, moved or claimed since the backup.

use super::origin::{self, Chosen};
use super::{backup, home, loss, owned, pending, place, recovery, review, root, snapshot, volume};
use crate::model::record::CopyKind;
use crate::model::spec::{Policy, ROOT};
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, State};
use crate::policy::kinds::replica;
use crate::policy::queue;
use crate::policy::request::{self, Verb};
use crate::policy::restore::{self, Sightings};
use crate::policy::transaction::{Handle, Transaction};
use std::collections::BTreeSet;

/// Takes a member that may have been claimed out of its pool, so that nobody else gets it. Its volumes are listed, and
/// will outlast it.
pub fn leave_pool(tx: &mut Transaction, sandbox: Handle) {
    let Some(member) = tx[sandbox].as_sandbox().and_then(|it| it.member.clone()) else { return };
    tx[sandbox].sandbox_mut().member = None;
    tx[sandbox].workload.charge = None;
    queue::wake_ref(tx, &member.template);
    super::reveal(tx, sandbox);
    for volume in owned(tx, sandbox) {
        tx[volume].volume_mut().made = true;
        super::set_policy(tx, volume, Policy { retain: Some(backup::KEPT_MS), ..Policy::default() });
    }
}

/// Records a volume on the node that has it. Returns whether that is news.
fn follow(tx: &mut Transaction, volume: Handle, sightings: &Sightings) -> bool {
    let Some(node) = sightings.new_home(&tx[volume]) else { return false };
    if let Some(former) = home(&tx[volume]).map(|home| home.node.clone()) {
        place(tx, volume, &former, Some(CopyKind::Stale));
    }
    snapshot::set_restore_source(tx, volume, None);
    place(tx, volume, node, None);
    review(tx, volume, None);
    true
}

/// The root filesystems that have been adopted for a sandbox since the restore.
fn adopted_roots(tx: &Transaction, sandbox: Handle, since: Moment) -> Vec<Handle> {
    let is_adopted = |it: &Handle| tx[*it].volume().kept == Some(State::Retained) && tx[*it].created_at >= since;
    tx.owned(sandbox, &Kind::Volume).into_iter().filter(|it| tx[*it].name == ROOT).filter(is_adopted).collect()
}

/// Has a sandbox, or one of a service's indexes, give up its group, and begin a new one with the volumes that it has.
fn regroup(tx: &mut Transaction, owner: Handle, index: Option<u32>) {
    let is_kept = |it: &Handle| loss::is_in_service(&tx[*it], index) && tx[*it].volume().made;
    let volumes: Vec<_> = owned(tx, owner).into_iter().filter(is_kept).collect();
    volumes.iter().for_each(|it| volume::disown(tx, *it));
    // A replica that is on hold would take no order to go.
    let replicas = if index.is_some() { replica::all(tx, owner) } else { Vec::new() };
    replicas.into_iter().for_each(|it| restore::release(tx, &tx[it].reference.clone()));
    recovery::give_up_groups(tx, owner, index);
    volumes.into_iter().for_each(|it| pending::add(tx, owner, it));
}

fn is_root_in_use(tx: &Transaction, volume: Handle) -> bool {
    tx[volume].name == ROOT && loss::is_in_service(&tx[volume], None)
}

fn take_root(tx: &mut Transaction, sandbox: Handle, newer: Handle) {
    for older in owned(tx, sandbox).into_iter().filter(|it| is_root_in_use(tx, *it)).collect::<Vec<_>>() {
        tx[older].on_hold = None;
        request::order(tx, older, Verb::Delete);
    }
    root::set_restore(tx, sandbox, None);
    origin::apply(tx, sandbox, None, &[(ROOT.into(), Chosen::Volume(newer))].into());
}

/// `since` is when Redis was restored.
pub fn take_files(tx: &mut Transaction, record: Handle, sightings: &Sightings, since: Moment) {
    match tx[record].kind {
        Kind::Volume if tx[record].volume().kept.is_some() => _ = follow(tx, record, sightings),
        // Most pool members were never claimed, so their files are not kept for good.
        Kind::Sandbox if tx[record].hidden => {
            for volume in tx.owned(record, &Kind::Volume) {
                super::set_policy(tx, volume, Policy { retain: Some(backup::KEPT_MS), ..Policy::default() });
                tx[record].workload.owns_volumes = true;
            }
        }
        Kind::Sandbox => {
            // While the recorded container is there, a newer one may have been given only a part of its files.
            let is_superseded = root::holder(tx, record).is_none_or(|it| sightings.is_gone(&tx[record].reference, &it));
            let newer = adopted_roots(tx, record, since).into_iter().next();
            // An earlier try at finishing may have given it the newest of them.
            let has_one = owned(tx, record).into_iter().any(|it| is_root_in_use(tx, it) && tx[it].created_at >= since);
            let newer = newer.filter(|_| is_superseded && !has_one && root::is_kept(&tx[record]));
            let moved = owned(tx, record).into_iter().filter(|it| follow(tx, *it, sightings)).count();
            if newer.is_some() || moved > 0 && is_superseded {
                regroup(tx, record, None);
            }
            newer.into_iter().for_each(|newer| take_root(tx, record, newer));
        }
        Kind::Service => {
            let moved: Vec<_> = owned(tx, record).into_iter().filter(|it| follow(tx, *it, sightings)).collect();
            let indexes: BTreeSet<_> = moved.iter().filter_map(|it| tx[*it].volume().index).collect();
            indexes.into_iter().for_each(|index| regroup(tx, record, Some(index)));
        }
        _ => {}
    }
}
