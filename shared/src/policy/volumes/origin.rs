//! The first contents of a sandbox's volumes: when it is created with `from_snapshot` or `attach`, and when it is recovered.

use super::{check_disk, create, home, owned, pending, place, policy, review, set_policy, snapshot, volume};
use crate::model::record::{CopyKind, Project, Record, VolumeRecord};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Origin, Policies, Policy, RecoveryFields};
use crate::model::vocabulary::{Kind, State};
use crate::policy::kinds::node;
use crate::policy::request::{self, Verb, absence};
use crate::policy::transaction::{Handle, Transaction};
use crate::policy::{queue, timer};
use std::collections::BTreeMap;

/// The snapshot or the volume that each volume begins as, by the volume's name.
pub type Origins = BTreeMap<String, Handle>;

/// The origins as one text, by which a later spec is told to have the same ones.
pub fn as_text(origins: &[Origin]) -> Option<String> {
    let word = |it: &Origin| format!("{}:{}:{}", it.field, it.volume.as_deref().unwrap_or_default(), it.target);
    (!origins.is_empty()).then(|| origins.iter().map(word).collect::<Vec<_>>().join(" "))
}

fn find(tx: &Transaction, project: &Project, Origin { field, target, .. }: &Origin) -> Result<Handle, Refusal> {
    let (kind, missing) = match *field {
        "from_snapshot" => (Kind::Snapshot, Refused::SnapshotMissing),
        _ => (Kind::Volume, Refused::VolumeMissing),
    };
    let found = tx.find(project, &kind, target.as_str()).filter(|found| !tx[*found].is_deleted());
    let found = found.ok_or_else(|| missing.because(absence(&kind, target.as_str())))?;
    let record = &tx[found];
    if kind == Kind::Snapshot {
        let unready = || missing.because(format!("snapshot `{target}` is {}", record.state));
        return (record.state == State::Ready).then_some(found).ok_or_else(unready);
    }
    let is_reachable = || record.volume().made && home(record).is_some_and(|home| !node::is_gone(tx, &home.node.id));
    if record.volume().restore_source.is_none() && !is_reachable() {
        return Err(missing.because(format!("volume `{target}` is on no node that can be reached")));
    }
    volume::check_unused(tx, found).map(|()| found)
}

/// The name in the sandbox's spec that an origin is for: the one that it gives, or its own, or the only one.
fn name_for(origin: &Origin, found: &Record, policies: Option<&Policies>) -> Result<String, Refusal> {
    let own = found.owner.as_ref().filter(|_| found.kind == Kind::Snapshot).map_or(&found.name, |volume| &volume.name);
    let (wanted, names) =
        (origin.volume.as_ref().unwrap_or(own), Vec::from_iter(policies.into_iter().flat_map(Policies::keys)));
    match names[..] {
        _ if names.contains(&wanted) => Ok(wanted.clone()),
        [only] if origin.volume.is_none() => Ok(only.clone()),
        _ => Err(Refused::VolumeMissing.because(format!("the sandbox has no `{wanted}` in its `volumes`"))),
    }
}

pub fn resolve(
    tx: &Transaction,
    project: &Project,
    origins: &[Origin],
    policies: Option<&Policies>,
) -> Result<Origins, Refusal> {
    let mut chosen = Origins::new();
    for origin in origins {
        let path = origin.volume.as_ref().map_or(origin.field.into(), |volume| format!("{}.{volume}", origin.field));
        let found = find(tx, project, origin).map_err(|refusal| refusal.at(&path))?;
        let name = name_for(origin, &tx[found], policies).map_err(|refusal| refusal.at(&path))?;
        let is_attached_twice = tx[found].kind == Kind::Volume && chosen.values().any(|other| *other == found);
        if chosen.insert(name, found).is_some() || is_attached_twice {
            return Err(Refused::VolumeInUse.because("is given twice").at(path));
        }
    }
    let attached = chosen.iter().filter(|(_, found)| tx[**found].kind == Kind::Volume);
    check_disk(tx, &attached.map(|(name, volume)| (*volume, name.as_str())).collect::<Vec<_>>(), policies)?;
    Ok(chosen)
}

fn from_snapshot(tx: &mut Transaction, sandbox: Handle, name: &str, snapshot: Handle) -> Handle {
    let volume = create(tx, sandbox, name);
    snapshot::set_restore_source(tx, volume, Some(snapshot));
    pending::add(tx, sandbox, volume);
    volume
}

fn attach(tx: &mut Transaction, sandbox: Handle, name: &str, handle: Handle) {
    volume::disown(tx, handle);
    tx[sandbox].workload.owns_volumes = true;
    tx[handle].owner = Some(tx[sandbox].resource_name());
    tx[handle].name = name.into();
    tx[handle].expires_at = None;
    let details = tx[handle].volume_mut();
    *details = VolumeRecord {
        kept: None,
        index: None,
        is_away: false,
        policy: Policy::default(),
        backup_at: None,
        ..details.clone()
    };
    set_policy(tx, handle, policy(tx, sandbox, name));
    queue::interrupt(tx, handle);
    pending::add(tx, sandbox, handle);
}

pub fn apply(tx: &mut Transaction, sandbox: Handle, chosen: &Origins) {
    for (name, &found) in chosen {
        match tx[found].kind {
            Kind::Snapshot => _ = from_snapshot(tx, sandbox, name, found),
            _ => attach(tx, sandbox, name, found),
        }
    }
}

fn needs_recovery(tx: &Transaction, sandbox: &Record) -> bool {
    let mut running = sandbox.groups.iter().filter(|group| !group.given_up && group.takes_over.is_none());
    sandbox.state == State::Lost
        || sandbox.state == State::Failed && !sandbox.sandbox().pending_volumes.is_empty()
        || running.any(|group| node::is_gone(tx, &group.node.id))
}

/// The snapshot that each volume is to be restored from.
pub fn plan_recovery(tx: &Transaction, sandbox: Handle, recovery: &RecoveryFields) -> Result<Origins, Refusal> {
    let record = &tx[sandbox];
    if !needs_recovery(tx, record) {
        return Err(Refused::NotLost
            .because(format!("sandbox `{}` is {}, and its node is not lost", record.name, record.state)));
    }
    let mut chosen = resolve(tx, &record.project, &recovery.origins, record.volume_policies())?;
    if recovery.empty {
        return Ok(chosen);
    }
    let missing =
        |what: String| Refused::SnapshotMissing.because(what + "; give `empty: true` to start it without its files");
    for name in record.volume_policies().into_iter().flat_map(Policies::keys) {
        let latest = || {
            pending::current(tx, sandbox, name)
                .and_then(|it| snapshot::restore_source(tx, it).or_else(|| snapshot::newest(tx, it)))
        };
        let snapshot = chosen
            .get(name)
            .copied()
            .or_else(latest)
            .ok_or_else(|| missing(format!("volume `{name}` has no snapshot")))?;
        chosen.insert(name.clone(), snapshot);
    }
    if chosen.is_empty() { Err(missing("it has no volumes, and so no snapshot".into())) } else { Ok(chosen) }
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
    let (is_away, details) = (!fall_back(tx, volume), tx[volume].volume_mut());
    details.kept = Some(State::Stranded);
    details.is_away = is_away;
    details.backup_at = None;
    snapshot::call_off_archive(tx, volume);
    timer::arm(tx, volume);
    review(tx, volume, None);
}

/// The old volumes are kept, but their snapshots pass to the new volumes.
pub fn recover(tx: &mut Transaction, sandbox: Handle, chosen: &Origins) {
    let former = owned(tx, sandbox);
    let replaced: Origins =
        chosen.keys().filter_map(|name| Some((name.clone(), pending::current(tx, sandbox, name)?))).collect();
    tx[sandbox].groups.iter_mut().for_each(pending::give_up);
    tx[sandbox].sandbox_mut().pending_volumes.clear();
    for (name, &snapshot) in chosen {
        let volume = from_snapshot(tx, sandbox, name, snapshot);
        tx[volume].volume_mut().made = true;
        for own in replaced.get(name).map(|old| tx.owned(*old, &Kind::Snapshot)).unwrap_or_default() {
            match tx[own].state {
                State::Ready => tx[own].owner = Some(tx[volume].resource_name()),
                _ => snapshot::discard(tx, own),
            }
        }
    }
    for volume in former {
        let VolumeRecord { made, kept, restore_source, .. } = tx[volume].volume().clone();
        if made && kept.is_none() {
            strand(tx, volume);
        }
        // An old volume that was never made, or that lived only in a snapshot which its replacement now has, is deleted.
        if !made || restore_source.is_some() && replaced.get(&tx[volume].name) == Some(&volume) {
            request::order(tx, volume, Verb::Delete);
        }
    }
}
