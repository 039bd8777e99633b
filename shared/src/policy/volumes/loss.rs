//! What a new volume begins as when it stands in for one that is lost, and saying so when that is nothing.
//!
//! After a loss, an owner may have several volumes of one name. The one with its files is *current*, and the others are
//! *replaced*.

use super::{holder, home, is_listed, owned, owner_for, root, snapshot};
use crate::model::record::{Record, Ref};
use crate::model::spec::is_packed;
use crate::model::vocabulary::{Kind, State};
use crate::policy::event;
use crate::policy::kinds::node;
use crate::policy::transaction::{Handle, Transaction, command, keys};

/// How long the status warns of something that has started empty.
pub const WARNED_MS: u64 = 24 * 3600 * 1000;

/// Gives a sandbox or a service the event `started_empty`, and its project a warning.
pub fn note_empty(tx: &mut Transaction, workload: Handle, why: String) {
    let (key, Record { kind, name, hidden, .. }) = (keys::started_empty(&tx[workload].project), &tx[workload]);
    if *hidden || *kind == Kind::Flow {
        return;
    }
    tx.write(command!["ZADD", key, tx.now, format!("{kind} `{name}`")]);
    tx.write(command!["ZREMRANGEBYSCORE", key, 0, tx.now.0 - WARNED_MS as i64]);
    tx.write(command!["PEXPIRE", key, WARNED_MS]);
    event::note(tx, workload, "started_empty", Some(why));
}

/// Notes the snapshot that a workload has been restored from, so that its next can share that one's chunks.
pub fn note_base(tx: &mut Transaction, workload: Handle, snapshot: Option<Ref>) {
    let is_stored = |it: &Ref| tx.brief(it).is_some_and(|it| tx[it].snapshot().packed_in.is_none());
    if let Some(snapshot) = snapshot.filter(is_stored).filter(|_| !tx[workload].hidden) {
        tx[workload].workload.base_snapshot = Some(snapshot);
    }
}

/// How a volume is named in an event.
pub fn describe(name: &str, index: Option<u32>) -> String {
    format!("volume `{name}`{}", index.map(|index| format!(" of replica {index}")).unwrap_or_default())
}

/// Whether the volume is for this index, and its owner has not gone on without it.
pub(super) fn is_in_service(volume: &Record, index: Option<u32>) -> bool {
    let details = volume.volume();
    details.index == index && details.kept.is_none() && details.replaced_at.is_none() && !volume.is_deleted()
}

/// The volume of this name that has the files of a sandbox, or of one of a service's indexes.
pub(super) fn current(tx: &Transaction, owner: Handle, name: &str, index: Option<u32>) -> Option<Handle> {
    if root::stands_in_for(&tx[owner], name) {
        return None;
    }
    let mut all = owned(tx, owner);
    all.retain(|it| tx[*it].name == name && tx[*it].volume().made && is_in_service(&tx[*it], index));
    // The first release marked none as replaced, and the newest may be from a move that was called off.
    let is_at_home = |volume: Handle| {
        index.and_then(|it| tx[owner].service().homes.get(&it)).is_some_and(|it| is_listed(&tx[volume], &it.volumes))
    };
    match all[..] {
        [only] => Some(only),
        _ => all.into_iter().max_by_key(|volume| (holder(tx, *volume).is_some(), is_at_home(*volume))),
    }
}

/// The owner that needs the volume's files at its next start, if there is one.
pub(super) fn dependent(tx: &Transaction, volume: Handle) -> Option<Handle> {
    let (owner, name) = (tx.owner(volume)?, &tx[volume].name);
    let is_named = tx[owner].names_volume(name);
    let is_current = || current(tx, owner, name, tx[volume].volume().index) == Some(volume);
    (is_named && !tx[owner].is_deleted() && is_current()).then_some(owner)
}

/// Makes this volume the current one of its name.
pub(super) fn replace_others(tx: &mut Transaction, volume: Handle) {
    if is_packed(&tx[volume].name) || tx[volume].volume().kept.is_some() {
        return;
    }
    // A service's other replicas add volumes all the while, and none of those has this index.
    let all = tx.unchecked(|| tx.owner(volume).map(|owner| owned(tx, owner))).unwrap_or_default();
    let is_namesake = |it: &Record| it.name == tx[volume].name && it.volume().index == tx[volume].volume().index;
    for namesake in tx.unchecked(|| all.into_iter().filter(|it| is_namesake(&tx[*it])).collect::<Vec<_>>()) {
        let replaced_at = tx[namesake].volume().replaced_at;
        let wanted = (namesake != volume).then(|| replaced_at.unwrap_or(tx.now));
        if replaced_at != wanted {
            tx[namesake].volume_mut().replaced_at = wanted;
        }
    }
}

pub(super) fn is_lost(tx: &Transaction, volume: Handle) -> bool {
    tx[volume].state == State::Lost || home(&tx[volume]).is_some_and(|it| node::is_gone(tx, &it.node.id))
}

/// The volumes that `holder` let go of when their node was lost, if the node is back before any others have been made.
pub(super) fn returned(tx: &Transaction, holder: Handle) -> Vec<Handle> {
    let Some(owner) = owner_for(tx, holder).filter(|owner| tx[*owner].kind != Kind::Flow) else { return Vec::new() };
    let names = tx[owner].volume_policies().into_iter().flat_map(|named| named.keys());
    let all = names.filter_map(|name| current(tx, owner, name, super::index_of(&tx[holder])));
    all.filter(|it| home(&tx[*it]).is_some() && !is_lost(tx, *it) && self::holder(tx, *it).is_none()).collect()
}

/// The snapshot that a volume of this name begins as, which `holder` is about to be given: the newest of the volume
/// that it has lost, or else the one that is its image.
pub(super) fn first_contents(tx: &mut Transaction, holder: Handle, name: &str) -> Option<Handle> {
    let owner = owner_for(tx, holder).filter(|owner| tx[*owner].kind != Kind::Flow)?;
    let index = super::index_of(&tx[holder]);
    if current(tx, owner, name, index).is_none() {
        let image = snapshot::get(tx, owner, tx[owner].as_sandbox()?.admission.snapshot_image.as_ref()?)?;
        return tx[image].snapshot_parts().iter().any(|part| *part == name).then_some(image);
    }
    let newest = snapshot::newest(tx, owner, name, index);
    if newest.is_none() {
        note_empty(tx, owner, format!("{} was lost, and had no snapshot", describe(name, index)));
    }
    newest
}
