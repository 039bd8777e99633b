//! Snapshots: taking them, finding them, and keeping them for as long as something needs them.
//!
//! A snapshot has a *part* for each volume that it holds, and for a sandbox's root filesystem. It belongs to the volume or
//! the sandbox that it was asked of.

use super::{archive, backup, home, owned, root};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::record::Record;
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::Capabilities;
use crate::model::spec::{Admission, Purpose, SnapshotFields, SnapshotSpec};
use crate::model::vocabulary::{Capability, Kind, State};
use crate::policy::kinds::Rules;
use crate::policy::placement::check_capabilities;
use crate::policy::queue;
use crate::policy::request::{self, Checked, Request, Submission, Verb, absence};
use crate::policy::transaction::{Depth, Handle, Transaction};

const MAX_MANUAL: usize = 100;

pub struct Snapshot;

pub fn get(tx: &Transaction, record: Handle, id: &Id) -> Option<Handle> {
    tx.brief(&tx[record].sibling(&Kind::Snapshot, id))
}

/// The snapshots that belong to a volume or a sandbox, for this purpose and in this state if one is given, oldest first.
pub(super) fn of_purpose(tx: &Transaction, owner: Handle, purpose: Purpose, state: Option<State>) -> Vec<Handle> {
    let is_wanted = |it: &Handle| {
        tx[*it].snapshot().purpose == purpose && state.as_ref().is_none_or(|state| tx[*it].state == *state)
    };
    tx.owned(owner, &Kind::Snapshot).into_iter().filter(is_wanted).collect()
}

fn is_stored(snapshot: &Record) -> bool {
    snapshot.state == State::Ready && snapshot.snapshot().purpose != Purpose::Fork
}

/// The newest snapshot in the store that has this part of a sandbox, or of one of a service's indexes. One that was
/// taken of a volume after it was replaced does not count, since its files are older than its time says.
pub fn newest(tx: &Transaction, workload: Handle, part: &str, index: Option<u32>) -> Option<Handle> {
    let time = |snapshot: &Handle| tx[*snapshot].snapshot().begun_at.unwrap_or(tx[*snapshot].created_at);
    let of_volume = |volume: Handle| {
        let replaced_at = tx[volume].volume().replaced_at;
        tx.owned(volume, &Kind::Snapshot).into_iter().filter(move |it| replaced_at.is_none_or(|at| time(it) <= at))
    };
    let volumes = owned(tx, workload).into_iter().filter(|volume| tx[*volume].volume().index == index);
    let all = volumes.flat_map(of_volume).chain(tx.owned(workload, &Kind::Snapshot));
    let fitting = all.filter(|it| is_stored(&tx[*it]) && tx[*it].snapshot_parts().iter().any(|name| *name == part));
    fitting.max_by_key(time)
}

/// The snapshot whose chunks a new one of this part can share.
pub(super) fn base(tx: &Transaction, workload: Handle, part: &str, index: Option<u32>) -> Option<Handle> {
    let of = |workload: Handle| {
        let restored_from = || tx.brief(tx[workload].workload.base_snapshot.as_ref()?).filter(|it| is_stored(&tx[*it]));
        newest(tx, workload, part, index).or_else(restored_from)
    };
    of(workload).or_else(|| of(parent(tx, workload)?))
}

/// The sandbox that this one was forked from.
fn parent(tx: &Transaction, workload: Handle) -> Option<Handle> {
    tx.brief(&tx[workload].sibling(&Kind::Sandbox, tx[workload].as_sandbox()?.forked_from.as_ref()?))
}

pub fn restore_source(tx: &Transaction, volume: Handle) -> Option<Handle> {
    tx.brief(tx[volume].volume().restore_source.as_ref()?)
}

/// A snapshot that something still needs is deleted only once nothing does.
pub fn discard(tx: &mut Transaction, snapshot: Handle) {
    match tx[snapshot].snapshot().users {
        0 => request::order(tx, snapshot, Verb::Delete),
        _ => tx[snapshot].snapshot_mut().doomed = true,
    }
}

/// Has something need `new` in place of `former`.
pub fn change_use(tx: &mut Transaction, former: Option<Handle>, new: Option<Handle>) {
    new.into_iter().for_each(|snapshot| tx[snapshot].snapshot_mut().users += 1);
    let Some(former) = former else { return };
    let details = tx[former].snapshot_mut();
    details.users = details.users.saturating_sub(1);
    if details.doomed {
        discard(tx, former);
    }
}

/// Has a record need the snapshot `new` as its image, in place of `former`.
pub fn change_image(tx: &mut Transaction, record: Handle, former: Option<&Id>, new: Option<&Id>) {
    if former != new {
        let [former, new] = [former, new].map(|id| get(tx, record, id?));
        change_use(tx, former, new);
    }
}

/// Checks that a snapshot can be an image.
pub fn check_image(tx: &Transaction, project: &crate::model::record::Project, id: Option<&Id>) -> Result<(), Refusal> {
    let Some(id) = id else { return Ok(()) };
    let found = tx.find(project, &Kind::Snapshot, id.as_str()).filter(|found| !tx[*found].is_deleted());
    match found.filter(|found| is_stored(&tx[*found]) && tx[*found].snapshot().image.is_some()) {
        Some(_) => Ok(()),
        None => Err(Refused::SnapshotMissing.because(absence(&Kind::Snapshot, id.as_str())).at("image")),
    }
}

/// Has the volume be restored from a part of a snapshot. With `None`, lets go of the volume's current source.
pub fn set_restore_source(tx: &mut Transaction, volume: Handle, source: Option<(Handle, &str)>) {
    let (former, snapshot) = (restore_source(tx, volume), source.map(|(snapshot, _)| snapshot));
    tx[volume].volume_mut().restore_source = snapshot.map(|snapshot| tx[snapshot].reference.clone());
    tx[volume].volume_mut().restore_part = source.map(|(_, part)| part.into());
    change_use(tx, former, snapshot);
}

/// Begins a snapshot of a volume or a sandbox.
pub fn take(tx: &mut Transaction, owner: Handle, purpose: Purpose) -> Handle {
    let live = purpose == Purpose::Backup && backup::policy(&tx[owner]).live == Some(true);
    let fields = SnapshotFields { kind: tx[owner].kind.clone(), target: tx[owner].id.to_string(), live, purpose };
    let request = Request::with_spec(Verb::Post, None, &SnapshotSpec::default());
    let request = Request { admission: Admission::Snapshot(fields), ..request };
    let mut request = Submission::own(tx[owner].project.clone(), &request);
    // An archive is retried without limit, since its sandbox is only asleep meanwhile.
    request.max_attempts = request.max_attempts.filter(|_| purpose != Purpose::Archive);
    let (snapshot, _) = request::apply(tx, request, Checked::new(None));
    if purpose == Purpose::Archive {
        tx[snapshot].snapshot_mut().replication_id = tx.replication_id();
    }
    snapshot
}

pub(super) fn keep_newest(tx: &mut Transaction, mut snapshots: Vec<Handle>, count: usize) {
    snapshots.truncate(snapshots.len().saturating_sub(count));
    snapshots.into_iter().for_each(|snapshot| discard(tx, snapshot));
}

/// The sandbox or the service that a snapshot is of.
pub(super) fn workload_of(tx: &Transaction, snapshot: Handle) -> Option<Handle> {
    let owner = tx.owner(snapshot)?;
    if tx[owner].kind == Kind::Volume { tx.owner(owner) } else { Some(owner) }
}

fn owner_of(tx: &Transaction, request: &Submission) -> Option<Handle> {
    let Admission::Snapshot(fields) = &request.admission else { return None };
    tx.find_at(&request.project, &fields.kind, &fields.target, Depth::Whole).filter(|it| !tx[*it].is_deleted())
}

/// Why a volume or a sandbox can have no snapshot now.
fn unavailability(tx: &Transaction, owner: Handle) -> Option<String> {
    let record = &tx[owner];
    let is_as =
        |source: &crate::model::record::Ref| format!("it is on no node, and is the same as snapshot {}", source.id());
    if record.kind == Kind::Sandbox {
        let source = record.sandbox().restore_root.as_ref().and_then(|root| root.snapshot.as_ref());
        return match source.filter(|_| record.state == State::Archived) {
            Some(source) => Some(is_as(source)),
            None if !root::is_kept(record) && record.volume_policies().is_none() => {
                Some("it has no volumes, and its `filesystem` is `discard`".into())
            }
            None => (!root::has_files(tx, owner) && queue::job::unfinished(tx, owner).is_none())
                .then(|| format!("it is {}, and has no files on any node", record.state)),
        };
    }
    if let Some(source) = &record.volume().restore_source {
        Some(is_as(source))
    } else if record.owner.as_ref().is_some_and(|owner| owner.kind == Kind::Flow) {
        Some("a flow's volumes have no snapshots".into())
    } else {
        (!record.volume().made || home(record).is_none()).then(|| "it is on no node".into())
    }
}

impl Rules for Snapshot {
    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        if checked.record.is_some_and(|snapshot| tx[snapshot].snapshot().users > 0) {
            let why = "something is archived in it, has yet to be restored from it, or has it as its image";
            return Err(Refused::SnapshotInUse.because(why));
        }
        let Admission::Snapshot(SnapshotFields { kind, target, .. }) = &request.admission else { return Ok(()) };
        let owner = owner_of(tx, request).ok_or_else(|| Refused::NotFound.because(absence(kind, target)))?;
        if let Some(why) = unavailability(tx, owner) {
            return Err(Refused::VolumeUnavailable.because(why));
        }
        check_capabilities(tx, owner, &Capabilities::from_iter([Capability::Snapshots]))?;
        let too_many = format!("a {kind} may have {MAX_MANUAL} snapshots beside its backups");
        let is_full = of_purpose(tx, owner, Purpose::Manual, None).len() >= MAX_MANUAL;
        if is_full { Err(Refused::LimitReached.because(too_many)) } else { Ok(()) }
    }

    fn after(&self, tx: &mut Transaction, snapshot: Handle, request: &Submission, _: Checked) {
        if let Some(volume) = tx[snapshot].snapshot().packed_in.as_ref().and_then(|id| super::get(tx, snapshot, id)) {
            request::order(tx, volume, Verb::Delete);
        }
        let (Admission::Snapshot(fields), Some(owner)) = (&request.admission, owner_of(tx, request)) else { return };
        let is_of_volume = tx[owner].kind == Kind::Volume;
        let workload = if is_of_volume { tx.unchecked(|| tx.owner(owner)) } else { Some(owner) };
        let mut labels = workload.map(|workload| tx[workload].labels.clone()).unwrap_or_default();
        labels.extend(request.labels.clone());
        tx[snapshot].labels = labels;
        tx[snapshot].owner = Some(tx[owner].resource_name());
        if !is_of_volume {
            tx[owner].workload.has_snapshots = true;
        }
        let taken_of = if is_of_volume { tx[owner].owner.clone() } else { Some(tx[owner].resource_name()) };
        let details = tx[snapshot].snapshot_mut();
        details.taken_of = taken_of;
        details.purpose = fields.purpose;
        details.live = fields.live;
        details.is_whole = !is_of_volume || fields.purpose == Purpose::Backup;
    }

    fn observed(&self, tx: &mut Transaction, snapshot: Handle, _: &State, _: Option<&Failure>) {
        for waiter in std::mem::take(&mut tx[snapshot].snapshot_mut().waiters) {
            queue::wake_ref(tx, &waiter);
        }
        // A snapshot that has failed is of no use to its forks, and what it wrote would keep its node from leaving.
        if tx[snapshot].state == State::Failed
            && let Some(id) = tx[snapshot].snapshot_mut().packed_in.take()
        {
            super::get(tx, snapshot, &id).into_iter().for_each(|volume| request::order(tx, volume, Verb::Delete));
        }
        let parent_of_forks = tx.owner(snapshot).filter(|_| tx[snapshot].snapshot().purpose == Purpose::Fork);
        if let Some(waiting) =
            parent_of_forks.filter(|it| !tx[*it].finalized && super::hold::is_giving_up_files(&tx[*it]))
        {
            queue::wake(tx, waiting);
        }
        let Some(owner) = tx.owner(snapshot).filter(|_| !tx[snapshot].is_deleted()) else { return };
        if tx[owner].is_deleted() {
            return;
        }
        // Forks of a sandbox that has no snapshot share the chunks of the first of them to have one.
        let workload = workload_of(tx, snapshot).filter(|_| is_stored(&tx[snapshot]));
        if let Some(parent) = workload.and_then(|it| parent(tx, it)).filter(|it| !tx[*it].finalized) {
            let has_base = tx[parent].workload.base_snapshot.as_ref().and_then(|it| tx.brief(it));
            if has_base.is_none_or(|base| !is_stored(&tx[base])) {
                tx[parent].workload.base_snapshot = Some(tx[snapshot].reference.clone());
            }
        }
        match tx[snapshot].snapshot().purpose {
            Purpose::Backup => backup::note_end(tx, owner, snapshot),
            Purpose::Archive => archive::note_end(tx, owner, snapshot),
            Purpose::Manual | Purpose::Fork => {}
        }
    }

    fn finalized(&self, tx: &mut Transaction, snapshot: Handle) {
        let image = tx[snapshot].snapshot().image.as_ref().and_then(|image| image.snapshot());
        change_image(tx, snapshot, image.as_ref(), None);
    }
}
