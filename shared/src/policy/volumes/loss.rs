//! What a new volume begins as when it stands in for one that is lost, and saying so when that is nothing.

use super::{home, owned, owner_for, snapshot};
use crate::model::record::{Record, Ref};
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

/// The snapshot that a volume of this name begins as, which `holder` is about to be given: the newest of the volume
/// that it has lost, or else the one that is its image.
pub(super) fn first_contents(tx: &mut Transaction, holder: Handle, name: &str) -> Option<Handle> {
    let owner = owner_for(tx, holder).filter(|owner| tx[*owner].kind != Kind::Flow)?;
    let index = super::index_of(&tx[holder]);
    let is_former = |it: &Record| it.name == name && it.volume().index == index && it.volume().made && !it.is_deleted();
    let Some(former) = owned(tx, owner).into_iter().rfind(|volume| is_former(&tx[*volume])) else {
        let image = snapshot::get(tx, owner, tx[owner].as_sandbox()?.admission.snapshot_image.as_ref()?)?;
        return tx[image].snapshot_parts().iter().any(|part| *part == name).then_some(image);
    };
    let is_gone = tx[former].state == State::Lost || home(&tx[former]).is_some_and(|it| node::is_gone(tx, &it.node.id));
    // A volume that `recover` has stranded was given up on purpose.
    if !is_gone || tx[former].volume().kept.is_some() {
        return None;
    }
    let newest = snapshot::newest(tx, owner, name, index);
    if newest.is_none() {
        note_empty(tx, owner, format!("{} was lost, and had no snapshot", describe(name, index)));
    }
    newest
}
