//! Snapshots: taking them, keeping them, and holding a workload still for one.

use super::{holder, home, is_listed};
use crate::model::api::Failure;
use crate::model::record::{Allocation, Condition, NodeName};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Admission, Purpose, SnapshotFields, SnapshotSpec};
use crate::model::vocabulary::{Kind, State};
use crate::policy::kinds::{Rules, node};
use crate::policy::queue::{self, job};
use crate::policy::request::{self, Checked, Request, Submission, Verb, absence};
use crate::policy::timer;
use crate::policy::transaction::{Handle, Transaction};

const MAX_MANUAL: usize = 100;
const AFTER_FAILED_BACKUP_MS: u64 = 10 * 60 * 1000;

/// Where a snapshot's volume is.
#[derive(Debug)]
pub struct VolumeLocation {
    pub node: NodeName,
    pub condition: Option<Condition>,
    /// Whether the workload that mounts the volume is being worked on, and cannot be held still now.
    pub busy: bool,
    /// The allocations to freeze.
    pub allocations: Vec<Allocation>,
}

pub struct Snapshot;

/// The volume's snapshots for this purpose, and in this state if one is given, oldest first.
fn of_purpose(tx: &Transaction, volume: Handle, purpose: Purpose, state: Option<State>) -> Vec<Handle> {
    let is_wanted = |it: &Handle| {
        tx[*it].snapshot().purpose == purpose && state.as_ref().is_none_or(|state| tx[*it].state == *state)
    };
    tx.owned(volume, &Kind::Snapshot).into_iter().filter(is_wanted).collect()
}

pub fn newest(tx: &Transaction, volume: Handle) -> Option<Handle> {
    tx.owned(volume, &Kind::Snapshot).into_iter().rfind(|snapshot| tx[*snapshot].state == State::Ready)
}

pub fn restore_source(tx: &Transaction, volume: Handle) -> Option<Handle> {
    tx.brief(tx[volume].volume().restore_source.as_ref()?)
}

/// A snapshot that a volume has yet to be filled from is deleted only once the volume has been filled.
pub fn discard(tx: &mut Transaction, snapshot: Handle) {
    match tx[snapshot].snapshot().users {
        0 => request::order(tx, snapshot, Verb::Delete),
        _ => tx[snapshot].snapshot_mut().doomed = true,
    }
}

/// Makes a snapshot the volume's restore source. With no snapshot, lets go of the volume's current source.
pub fn set_restore_source(tx: &mut Transaction, volume: Handle, snapshot: Option<Handle>) {
    let former = restore_source(tx, volume);
    tx[volume].volume_mut().restore_source = snapshot.map(|snapshot| tx[snapshot].reference.clone());
    snapshot.into_iter().for_each(|snapshot| tx[snapshot].snapshot_mut().users += 1);
    let Some(former) = former else { return };
    let details = tx[former].snapshot_mut();
    details.users = details.users.saturating_sub(1);
    if details.doomed {
        discard(tx, former);
    }
}

pub fn take(tx: &mut Transaction, volume: Handle, purpose: Purpose) -> Handle {
    let live = purpose == Purpose::Backup && tx[volume].volume().policy.live == Some(true);
    let admission = Admission::Snapshot(SnapshotFields { volume: tx[volume].id.to_string(), live, purpose });
    let request = Request { admission, ..Request::with_spec(Verb::Post, None, &SnapshotSpec::default()) };
    let mut request = Submission::own(tx[volume].project.clone(), &request);
    // An archive is retried without limit, since its sandbox is only asleep meanwhile.
    request.max_attempts = request.max_attempts.filter(|_| purpose != Purpose::Archive);
    let (snapshot, _) = request::apply(tx, request, Checked::new(None));
    if purpose == Purpose::Archive {
        tx[snapshot].snapshot_mut().replication_id = tx.replication_id();
    }
    snapshot
}

/// Called when the volume's files may be about to change. A doubtful snapshot is kept, since lost writes may have made
/// it the files' only copy.
pub fn call_off_archive(tx: &mut Transaction, volume: Handle) {
    let Some(snapshot) = tx[volume].volume_mut().archiving.take().and_then(|snapshot| tx.brief(&snapshot)) else {
        return;
    };
    // Where Redis withholds its replication id, any archive may be the only copy.
    let is_spare = tx.replication_id().is_some() && !tx.is_doubtful(tx[snapshot].snapshot().replication_id.as_deref());
    if tx[snapshot].state == State::Failed || is_spare {
        discard(tx, snapshot);
    }
}

fn may_have_changed(tx: &Transaction, volume: Handle) -> bool {
    let saved_at = tx[volume].volume().saved_at.unwrap_or_default();
    let may_have_written = |holder: Handle| {
        let is_at_rest = matches!(tx[holder].state, State::Stopped | State::Paused | State::Failed);
        !is_at_rest || tx[holder].updated_at.max(timer::active_at(tx, holder).unwrap_or_default()) >= saved_at
    };
    tx[volume].updated_at >= saved_at
        || tx[volume].state == State::Attached && holder(tx, volume).is_some_and(may_have_written)
}

/// Called when the volume's `backup_at` has come.
pub fn back_up(tx: &mut Transaction, volume: Handle) {
    tx[volume].volume_mut().backup_at = tx[volume].volume().policy.every.map(|every| tx.now.plus_ms(every));
    timer::arm(tx, volume);
    let is_on_a_node = tx[volume].volume().made && home(&tx[volume]).is_some();
    if is_on_a_node
        && of_purpose(tx, volume, Purpose::Backup, Some(State::Pending)).is_empty()
        && may_have_changed(tx, volume)
    {
        take(tx, volume, Purpose::Backup);
    }
}

/// While a snapshot holds a sandbox or a replica still, that resource is not handed to a sidecar, so nothing thaws its
/// containers. A request on the resource comes first, and has the snapshot begin again. When the hold ends the resource
/// is woken, and its own holder thaws it. Returns false if the resource cannot be held now.
fn hold(tx: &mut Transaction, snapshot: Handle, holder: Handle) -> bool {
    let is_free = tx[holder].workload.held_by.is_none() && job::unfinished(tx, holder).is_none();
    let can_hold = is_free && !queue::is_leased(tx, &tx[holder].reference);
    if can_hold {
        tx[holder].workload.held_by = Some(tx[snapshot].reference.clone());
        tx[snapshot].snapshot_mut().holds = Some(tx[holder].reference.clone());
    }
    can_hold
}

/// Ends a snapshot's hold, so that whatever mounts its volume may run again.
pub fn end_hold(tx: &mut Transaction, snapshot: Handle) {
    let Some(holder) = tx[snapshot].snapshot_mut().holds.take().and_then(|holder| tx.brief(&holder)) else { return };
    if tx[holder].workload.held_by.as_ref() == Some(&tx[snapshot].reference) {
        tx[holder].workload.held_by = None;
    }
    queue::wake(tx, holder);
}

/// Whether a resource that is due has to wait, because a snapshot holds it still.
pub fn keeps_waiting(tx: &Transaction, record: Handle) -> bool {
    tx[record].workload.held_by.as_ref().and_then(|snapshot| tx.brief(snapshot)).is_some()
        && job::unfinished(tx, record).is_none()
}

/// Called when a resource is handed to a sidecar, in case a snapshot holds it.
pub fn break_hold(tx: &mut Transaction, record: Handle) {
    let Some(snapshot) = tx[record].workload.held_by.clone() else { return };
    tx[record].workload.held_by = None;
    tx.brief(&snapshot).into_iter().for_each(|snapshot| queue::interrupt(tx, snapshot));
}

/// Tells a snapshot's holder where its volume is, and with `begin` holds still whatever mounts the volume. `None` if the
/// volume is on no node.
pub fn locate(tx: &mut Transaction, snapshot: Handle, begin: bool) -> Option<VolumeLocation> {
    let volume = tx.owner(snapshot).filter(|volume| !tx[*volume].is_deleted())?;
    let node = home(&tx[volume])?.node.clone();
    let condition = node::condition(node::get(tx, &node.id).map(|node| &tx[node]));
    // A sandbox that is being archived needs no hold: it is stopped, and calls the snapshot off before it starts again.
    let needs_hold = !tx[snapshot].snapshot().live && tx[snapshot].snapshot().purpose != Purpose::Archive;
    let holder = needs_hold.then(|| holder(tx, volume)).flatten();
    if !begin {
        let busy = holder.is_some_and(|holder| job::unfinished(tx, holder).is_some());
        return Some(VolumeLocation { node, condition, busy, allocations: Vec::new() });
    }
    tx[snapshot].snapshot_mut().begun_at = Some(tx.now);
    let stored = holder.iter().flat_map(|holder| tx.body(*holder).allocations.values());
    let mounting =
        stored.filter(|allocation| is_listed(&tx[volume], &allocation.volumes) && allocation.node.id == node.id);
    let allocations: Option<Vec<_>> = mounting.map(|allocation| allocation.parse()).collect();
    // This release cannot freeze a sandbox whose allocations a later release wrote.
    let busy = holder.is_some_and(|holder| allocations.is_none() || !hold(tx, snapshot, holder));
    Some(VolumeLocation { node, condition, busy, allocations: allocations.unwrap_or_default() })
}

fn keep_newest(tx: &mut Transaction, mut snapshots: Vec<Handle>, count: usize) {
    snapshots.truncate(snapshots.len().saturating_sub(count));
    snapshots.into_iter().for_each(|snapshot| discard(tx, snapshot));
}

fn volume_of(tx: &Transaction, request: &Submission) -> Option<Handle> {
    let Admission::Snapshot(fields) = &request.admission else { return None };
    tx.find(&request.project, &Kind::Volume, &fields.volume).filter(|volume| !tx[*volume].is_deleted())
}

impl Rules for Snapshot {
    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        if checked.record.is_some_and(|snapshot| tx[snapshot].snapshot().users > 0) {
            return Err(Refused::SnapshotInUse.because("a volume is archived in it, or has yet to be restored from it"));
        }
        let Admission::Snapshot(fields) = &request.admission else { return Ok(()) };
        let volume =
            volume_of(tx, request).ok_or_else(|| Refused::NotFound.because(absence(&Kind::Volume, &fields.volume)))?;
        let record = &tx[volume];
        let why = if let Some(source) = &record.volume().restore_source {
            format!("it is on no node, and is the same as snapshot {}", source.id())
        } else if record.owner.as_ref().is_some_and(|owner| owner.kind == Kind::Flow) {
            "a flow's volumes have no snapshots".into()
        } else if !record.volume().made || home(record).is_none() {
            "it is on no node".into()
        } else if of_purpose(tx, volume, Purpose::Manual, None).len() >= MAX_MANUAL {
            return Err(
                Refused::LimitReached.because(format!("a volume may have {MAX_MANUAL} snapshots beside its backups"))
            );
        } else {
            return Ok(());
        };
        Err(Refused::VolumeUnavailable.because(why))
    }

    fn after(&self, tx: &mut Transaction, snapshot: Handle, request: &Submission, _: Checked) {
        let (Admission::Snapshot(fields), Some(volume)) = (&request.admission, volume_of(tx, request)) else { return };
        let mut labels = tx.unchecked(|| tx.owner(volume)).map(|owner| tx[owner].labels.clone()).unwrap_or_default();
        labels.extend(request.labels.clone());
        tx[snapshot].labels = labels;
        tx[snapshot].owner = Some(tx[volume].resource_name());
        tx[snapshot].snapshot_mut().taken_of = tx[volume].owner.clone();
        tx[snapshot].snapshot_mut().purpose = fields.purpose;
        tx[snapshot].snapshot_mut().live = fields.live;
    }

    fn observed(&self, tx: &mut Transaction, snapshot: Handle, _: &State, _: Option<&Failure>) {
        let Some(volume) = tx.owner(snapshot).filter(|volume| !tx[*volume].is_deleted()) else { return };
        let (purpose, state) = (tx[snapshot].snapshot().purpose, tx[snapshot].state.clone());
        if purpose == Purpose::Backup && state == State::Ready {
            tx[volume].volume_mut().saved_at = tx[snapshot].snapshot().begun_at;
        } else if purpose == Purpose::Backup && state == State::Failed {
            let soon = tx.now.plus_ms(AFTER_FAILED_BACKUP_MS);
            tx[volume].volume_mut().backup_at.iter_mut().for_each(|at| *at = soon.min(*at));
            timer::arm(tx, volume);
        }
        if purpose != Purpose::Manual && !tx[snapshot].is_deleted() {
            let backups = tx[volume].volume().policy.keep.map_or(usize::MAX, |keep| keep as usize);
            keep_newest(
                tx,
                of_purpose(tx, volume, purpose, Some(State::Ready)),
                if purpose == Purpose::Backup { backups } else { 1 },
            );
            keep_newest(tx, of_purpose(tx, volume, purpose, Some(State::Failed)), usize::from(state == State::Failed));
        }
        if tx[volume].volume().archiving.as_ref() == Some(&tx[snapshot].reference) {
            queue::wake(tx, holder(tx, volume).unwrap_or(volume));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::{code, installation};
    use serde_json::json;

    #[test]
    fn backups_are_kept_by_count_but_one_that_a_volume_is_to_be_restored_from_waits() {
        let mut tx = installation();
        let volumes = json!([{"name": "data", "path": "/data", "backup": {"every": "1h", "keep": 1}}]);
        let (sandbox, node) = (tx.ready_sandbox("a", json!({"volumes": volumes})), tx.healthy_node("n"));
        let volume = tx.run_on(sandbox, node)[0];
        let [first, second, third] = [(); 3].map(|()| take(&mut tx, volume, Purpose::Backup));
        tx.settle(first, State::Ready);
        set_restore_source(&mut tx, volume, Some(first));
        assert_eq!(code(tx.act(Verb::Delete, first)), Some(Refused::SnapshotInUse));
        [second, third].into_iter().for_each(|snapshot| tx.settle(snapshot, State::Ready));
        assert_eq!([first, second, third].map(|it| tx[it].is_deleted()), [false, true, false]);
        set_restore_source(&mut tx, volume, None);
        assert!(tx[first].is_deleted());
    }

    #[test]
    fn a_snapshot_holds_a_sandbox_still_until_there_is_a_request_for_it() {
        let mut tx = installation();
        let volumes = json!([{"name": "data", "path": "/data"}]);
        let (sandbox, node) = (tx.ready_sandbox("a", json!({"volumes": volumes})), tx.healthy_node("n"));
        let volume = tx.run_on(sandbox, node)[0];
        let [snapshot, other] = [(); 2].map(|()| take(&mut tx, volume, Purpose::Manual));
        assert_eq!([snapshot, other].map(|it| locate(&mut tx, it, true).unwrap().busy), [false, true]);
        assert!(keeps_waiting(&tx, sandbox));
        tx.act(Verb::Stop, sandbox).unwrap();
        assert!(!keeps_waiting(&tx, sandbox));
    }
}
