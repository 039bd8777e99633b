//! Backups: the snapshots that are taken at the interval of a volume's `backup`, or of a sandbox's.

use super::snapshot::{self, keep_newest, of_purpose};
use super::{holder, home, root};
use crate::model::record::Record;
use crate::model::spec::{Policy, Purpose};
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, State};
use crate::policy::timer;
use crate::policy::transaction::{Handle, Transaction};

const AFTER_FAILURE_MS: u64 = 10 * 60 * 1000;
/// How long backups outlast what they are of, and how long a sandbox's earlier filesystem is kept.
pub const KEPT_MS: u64 = 7 * 24 * 3600 * 1000;

/// The `backup` of a volume or a sandbox.
pub fn policy(owner: &Record) -> Policy {
    match owner.as_sandbox() {
        Some(sandbox) => sandbox.admission.backup.unwrap_or_default(),
        None => owner.volume().policy,
    }
}

pub fn due_at(record: &Record) -> Option<Moment> {
    match record.kind {
        Kind::Volume => record.volume().backup_at,
        _ => record.as_sandbox()?.backup_at,
    }
}

fn set_due(tx: &mut Transaction, owner: Handle, at: Option<Moment>) {
    match tx[owner].kind {
        Kind::Volume => tx[owner].volume_mut().backup_at = at,
        _ => tx[owner].sandbox_mut().backup_at = at,
    }
    timer::arm(tx, owner);
}

/// When the newest good backup began.
fn saved_at(owner: &Record) -> Option<Moment> {
    owner.as_sandbox().map_or_else(|| owner.volume().saved_at, |sandbox| sandbox.saved_at)
}

fn set_saved(tx: &mut Transaction, owner: Handle, at: Option<Moment>) {
    match tx[owner].kind {
        Kind::Volume => tx[owner].volume_mut().saved_at = at,
        _ => tx[owner].sandbox_mut().saved_at = at,
    }
}

/// Called when the interval has changed, and when there may be files to back up for the first time. The first backup is
/// due at once.
pub fn schedule(tx: &mut Transaction, owner: Handle) {
    if policy(&tx[owner]).every.is_none() {
        set_saved(tx, owner, None);
    }
    let wait = policy(&tx[owner]).every.map(|every| if saved_at(&tx[owner]).is_some() { every } else { 0 });
    set_due(tx, owner, wait.map(|wait| tx.now.plus_ms(wait)));
}

pub fn schedule_first(tx: &mut Transaction, owner: Handle) {
    if policy(&tx[owner]).every.is_some() && saved_at(&tx[owner]).is_none() {
        schedule(tx, owner);
    }
}

fn may_have_changed(tx: &Transaction, owner: Handle) -> bool {
    let saved_at = saved_at(&tx[owner]).unwrap_or_default();
    let may_have_written = |holder: Handle| {
        let is_at_rest = matches!(tx[holder].state, State::Stopped | State::Paused | State::Failed);
        !is_at_rest || tx[holder].updated_at.max(timer::active_at(tx, holder).unwrap_or_default()) >= saved_at
    };
    match tx[owner].kind {
        Kind::Volume => {
            tx[owner].updated_at >= saved_at
                || tx[owner].state == State::Attached && holder(tx, owner).is_some_and(may_have_written)
        }
        _ => may_have_written(owner),
    }
}

/// Called when a backup is due.
pub fn back_up(tx: &mut Transaction, owner: Handle) {
    set_due(tx, owner, policy(&tx[owner]).every.map(|every| tx.now.plus_ms(every)));
    let has_files = match tx[owner].kind {
        Kind::Volume => tx[owner].volume().made && home(&tx[owner]).is_some(),
        _ => root::has_files(tx, owner),
    };
    if has_files
        && of_purpose(tx, owner, Purpose::Backup, Some(State::Pending)).is_empty()
        && may_have_changed(tx, owner)
    {
        snapshot::take(tx, owner, Purpose::Backup);
    }
}

pub(super) fn note_end(tx: &mut Transaction, owner: Handle, snapshot: Handle) {
    let (has_failed, begun_at) = (tx[snapshot].state == State::Failed, tx[snapshot].snapshot().begun_at);
    match has_failed {
        true => set_due(tx, owner, due_at(&tx[owner]).map(|at| at.min(tx.now.plus_ms(AFTER_FAILURE_MS)))),
        false => set_saved(tx, owner, begun_at),
    }
    let keep = policy(&tx[owner]).keep.map_or(usize::MAX, |keep| keep as usize);
    keep_newest(tx, of_purpose(tx, owner, Purpose::Backup, Some(State::Ready)), keep);
    keep_newest(tx, of_purpose(tx, owner, Purpose::Backup, Some(State::Failed)), has_failed.into());
}

/// Called when a volume or a sandbox is deleted. Its backups stay for a while, and its manual snapshots for good.
pub fn outlast(tx: &mut Transaction, owner: Handle) {
    for snapshot in tx.owned(owner, &Kind::Snapshot) {
        match (tx[snapshot].snapshot().purpose, &tx[snapshot].state) {
            (Purpose::Manual | Purpose::Fork, _) => {}
            (Purpose::Backup, State::Ready) => {
                timer::set_ttl(tx, snapshot, Some(KEPT_MS));
                timer::arm(tx, snapshot);
            }
            _ => snapshot::discard(tx, snapshot),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::refusal::Refused;
    use crate::policy::request::Verb;
    use crate::policy::testing::{code, installation};
    use serde_json::json;

    #[test]
    fn backups_are_kept_by_count_but_one_that_a_volume_is_to_be_restored_from_waits() {
        let mut tx = installation();
        let volumes = json!([{"name": "data", "path": "/data", "backup": {"every": "1h", "keep": 1}}]);
        let (sandbox, node) = (tx.ready_sandbox("a", json!({"volumes": volumes})), tx.healthy_node("n"));
        let volume = tx.run_on(sandbox, node)[0];
        let [first, second, third] = [(); 3].map(|()| snapshot::take(&mut tx, volume, Purpose::Backup));
        tx.settle(first, State::Ready);
        snapshot::set_restore_source(&mut tx, volume, Some((first, "data")));
        assert_eq!(code(tx.act(Verb::Delete, first)), Some(Refused::SnapshotInUse));
        [second, third].into_iter().for_each(|snapshot| tx.settle(snapshot, State::Ready));
        assert_eq!([first, second, third].map(|it| tx[it].is_deleted()), [false, true, false]);
        snapshot::set_restore_source(&mut tx, volume, None);
        assert!(tx[first].is_deleted());
    }

    #[test]
    fn a_backup_is_due_at_once_for_a_new_sandbox_and_when_it_is_asked_for_again() {
        let (mut tx, backup) = (installation(), json!({"every": "1h"}));
        let sandbox = tx.ready_sandbox("a", json!({"backup": backup}));
        assert_eq!(due_at(&tx[sandbox]), Some(tx.now));
        tx[sandbox].sandbox_mut().saved_at = Some(tx.now);
        tx.ready_sandbox("a", json!({}));
        tx.ready_sandbox("a", json!({"backup": backup}));
        assert_eq!(due_at(&tx[sandbox]), Some(tx.now));
    }

    #[test]
    fn the_first_backup_is_due_at_once_and_outlasts_its_sandbox_by_a_week() {
        let mut tx = installation();
        let volumes = json!([{"name": "data", "path": "/data", "backup": {"every": "1h"}}]);
        let (sandbox, node) = (tx.ready_sandbox("a", json!({"volumes": volumes})), tx.healthy_node("n"));
        let volume = tx.run_on(sandbox, node)[0];
        tx.fire_timer(volume);
        let [backup] = tx.owned(volume, &Kind::Snapshot)[..] else { panic!("there is not one backup") };
        tx.settle(backup, State::Ready);
        tx.act(Verb::Delete, sandbox).unwrap();
        tx.settle(sandbox, State::Deleted);
        for (wait, is_deleted) in [(KEPT_MS - 1, false), (1, true)] {
            tx.now = tx.now.plus_ms(wait);
            tx.fire_timer(backup);
            assert_eq!(tx[backup].is_deleted(), is_deleted);
        }
    }
}
