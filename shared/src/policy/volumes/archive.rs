//! Archives: a stopped sandbox, or a volume that has no owner, is put in one snapshot and gives up its node.

use super::pending::{self, Regrouped};
use super::snapshot::{self, keep_newest, of_purpose};
use super::{get, hold, home, place, root};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::record::{CopyKind, Record, Ref};
use crate::model::spec::{Purpose, ROOT};
use crate::model::vocabulary::{Kind, State};
use crate::policy::queue;
use crate::policy::request::{self, Verb};
use crate::policy::transaction::{Handle, Transaction};

#[derive(Debug)]
pub enum Archiving {
    Waiting(String),
    Failed(Failure),
    Done(Box<Regrouped>),
}

fn begun(record: &Record) -> Option<&Ref> {
    record.as_sandbox().map_or_else(|| record.volume().archiving.as_ref(), |sandbox| sandbox.archiving.as_ref())
}

fn set_begun(record: &mut Record, snapshot: Option<Ref>) {
    match record.kind {
        Kind::Volume => record.volume_mut().archiving = snapshot,
        _ => record.sandbox_mut().archiving = snapshot,
    }
}

/// Called when the files may be about to change. A doubtful snapshot is kept, since lost writes may have made it the
/// files' only copy.
pub fn call_off(tx: &mut Transaction, record: Handle) {
    let Some(snapshot) = begun(&tx[record]).map(|snapshot| tx.brief(snapshot)) else { return };
    set_begun(&mut tx[record], None);
    let Some(snapshot) = snapshot else { return };
    // Where Redis withholds its replication id, any archive may be the only copy.
    let is_spare = tx.replication_id().is_some() && !tx.is_doubtful(tx[snapshot].snapshot().replication_id.as_deref());
    if tx[snapshot].state == State::Failed || is_spare {
        snapshot::discard(tx, snapshot);
    }
}

pub(super) fn note_end(tx: &mut Transaction, owner: Handle, snapshot: Handle) {
    let has_failed = tx[snapshot].state == State::Failed;
    keep_newest(tx, of_purpose(tx, owner, Purpose::Archive, Some(State::Ready)), 1);
    keep_newest(tx, of_purpose(tx, owner, Purpose::Archive, Some(State::Failed)), has_failed.into());
    if begun(&tx[owner]) == Some(&tx[snapshot].reference) {
        queue::wake(tx, owner);
    }
}

/// The record's archive, which is begun if there is none. The error is for while it is not ready.
fn ready_snapshot(tx: &mut Transaction, record: Handle) -> Result<Handle, Archiving> {
    let snapshot = begun(&tx[record]).and_then(|snapshot| tx.brief(snapshot)).filter(|it| !tx[*it].is_deleted());
    let snapshot = snapshot.unwrap_or_else(|| snapshot::take(tx, record, Purpose::Archive));
    let reference = tx[snapshot].reference.clone();
    match tx[snapshot].state {
        State::Ready => {
            set_begun(&mut tx[record], None);
            Ok(snapshot)
        }
        State::Failed => {
            let failure =
                tx[snapshot].error.clone().unwrap_or(Failure::bare("cancelled", "its snapshot was cancelled"));
            call_off(tx, record);
            Err(Archiving::Failed(failure))
        }
        _ => {
            set_begun(&mut tx[record], Some(reference));
            let why = tx[snapshot].waiting_for.as_ref().map(|what| format!(", which waits for {what}"));
            Err(Archiving::Waiting(format!("a snapshot of its files{}", why.unwrap_or_default())))
        }
    }
}

fn leave_node(tx: &mut Transaction, volume: Handle, source: (Handle, &str), copy: CopyKind) {
    snapshot::set_restore_source(tx, volume, Some(source));
    if let Some(node) = home(&tx[volume]).map(|home| home.node.clone()) {
        place(tx, volume, &node, Some(copy));
    }
    tx[volume].volume_mut().node = None;
    tx[volume].volume_mut().is_away = false;
}

/// Archives a volume that has no owner. This is called until its snapshot is ready.
pub fn archive_volume(tx: &mut Transaction, volume: Handle) -> Archiving {
    match ready_snapshot(tx, volume) {
        Ok(snapshot) => {
            leave_node(tx, volume, (snapshot, &tx[volume].name.clone()), CopyKind::Stale);
            Archiving::Done(Regrouped::of(&tx[volume]).into())
        }
        Err(unfinished) => unfinished,
    }
}

/// Archives a stopped sandbox's group. This is called until its snapshot is ready, and then gives the group up.
pub fn archive_group(tx: &mut Transaction, sandbox: Handle, group: &Id) -> Archiving {
    let held = tx[sandbox].group(group).cloned().unwrap_or_default();
    let is_out_of_reach = tx[sandbox].sandbox().restore_root.as_ref().is_some_and(|root| root.is_stand_in);
    if is_out_of_reach && (root::holder(tx, sandbox).is_some() || held.volumes.contains_key(ROOT)) {
        return Archiving::Waiting(format!("node {} to return, or to be forced out", held.node.name));
    }
    let parts = hold::parts_of(tx, sandbox, &held, Purpose::Archive);
    if !parts.is_empty() {
        let snapshot = match ready_snapshot(tx, sandbox) {
            Ok(snapshot) => snapshot,
            Err(unfinished) => return unfinished,
        };
        if !parts.keys().all(|name| tx[snapshot].snapshot().parts.contains(name)) {
            return Archiving::Waiting("another snapshot, since the first lacks some of its files".into());
        }
        for name in parts.into_keys() {
            let volume = held.volumes.get(&name).and_then(|listed| get(tx, sandbox, &listed.id));
            if name == ROOT {
                root::restore(tx, sandbox, Some(snapshot), false);
                volume.into_iter().for_each(|volume| request::order(tx, volume, Verb::Delete));
            } else if let Some(volume) = volume {
                leave_node(tx, volume, (snapshot, &name), CopyKind::Left);
                pending::add(tx, sandbox, volume);
            }
        }
    }
    pending::give_up_one(&mut tx[sandbox], group);
    Archiving::Done(Regrouped::of(&tx[sandbox]).into())
}
