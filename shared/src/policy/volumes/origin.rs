//! What the files of a new sandbox or service begin as, when it is created with `from_snapshot` or `attach`.

use super::{check_disk, create_for, home, pending, policy, root, set_policy, snapshot, volume};
use crate::model::record::{Project, VolumeRecord};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Origin, Policies, Policy, Purpose, ROOT, is_input_volume, is_packed};
use crate::model::vocabulary::{Kind, State};
use crate::policy::kinds::node;
use crate::policy::queue;
use crate::policy::request::absence;
use crate::policy::transaction::{Handle, Transaction};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub enum Chosen {
    /// A snapshot, and the name of one of its parts.
    Snapshot(Handle, String),
    Volume(Handle),
}

/// What each volume begins as, by the volume's name; and what the root filesystem does, by [`ROOT`].
pub type Origins = BTreeMap<String, Chosen>;

/// The volumes that are taken over.
pub fn attached(origins: &Origins) -> impl Iterator<Item = Handle> {
    origins.values().filter_map(|chosen| if let Chosen::Volume(volume) = chosen { Some(*volume) } else { None })
}

/// The snapshot or the volume that the root filesystem begins as.
pub fn of_root(origins: &Origins) -> Option<Handle> {
    origins.get(ROOT).map(|(Chosen::Snapshot(source, _) | Chosen::Volume(source))| *source)
}

/// The origins as one text, by which a later spec is told to have the same ones.
pub fn as_text(origins: &[Origin]) -> Option<String> {
    let word = |it: &Origin| format!("{}:{}:{}", it.field, it.volume.as_deref().unwrap_or_default(), it.target);
    (!origins.is_empty()).then(|| origins.iter().map(word).collect::<Vec<_>>().join(" "))
}

/// Checks that the spec of something that exists gives no origins but those that it was created with.
pub fn check_unchanged(kind: &Kind, origins: &[Origin], stored: &Option<String>) -> Result<(), Refusal> {
    match origins.first().filter(|_| as_text(origins) != *stored) {
        Some(first) => {
            Err(Refused::Immutable.because(format!("is only for a new {kind}, and this one exists")).at(first.field))
        }
        None => Ok(()),
    }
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
        let is_only_for_forks = record.snapshot().purpose == Purpose::Fork;
        return match record.state == State::Ready {
            true if is_only_for_forks => Err(missing.because(format!("snapshot `{target}` is only for its forks"))),
            is_ready => is_ready.then_some(found).ok_or_else(unready),
        };
    }
    let is_reachable = || record.volume().made && home(record).is_some_and(|home| !node::is_gone(tx, &home.node.id));
    if record.volume().restore_source.is_none() && !is_reachable() {
        return Err(missing.because(format!("volume `{target}` is on no node that can be reached")));
    }
    volume::check_unused(tx, found).map(|()| found)
}

/// The name in the spec for a volume that is called `own`: the one that the origin gives, or its own, or the only one.
fn name_for(origin: &Origin, own: &String, is_alone: bool, policies: Option<&Policies>) -> Result<String, Refusal> {
    let wanted = origin.volume.as_ref().unwrap_or(own);
    // A writable input's name says which source its files came from, so it stands in for no other.
    let declared = Vec::from_iter(policies.into_iter().flat_map(Policies::keys).filter(|name| !is_input_volume(name)));
    match declared[..] {
        _ if policies.is_some_and(|all| all.contains_key(wanted)) => Ok(wanted.clone()),
        _ if is_input_volume(wanted) => {
            Err(Refused::VolumeMissing
                .because(format!("`inputs` lacks the writable input that `{wanted}` is a copy of")))
        }
        [only] if origin.volume.is_none() && is_alone => Ok(only.clone()),
        _ => Err(Refused::VolumeMissing.because(format!("there is no `{wanted}` in `volumes`"))),
    }
}

/// What one origin gives, by the names in the spec. An origin that names its volume gives only that.
fn spread(tx: &Transaction, origin: &Origin, found: Handle, policies: Option<&Policies>) -> Result<Origins, Refusal> {
    let record = &tx[found];
    if record.kind == Kind::Volume {
        let name = if is_packed(&record.name) { ROOT.into() } else { name_for(origin, &record.name, true, policies)? };
        return Ok([(name, Chosen::Volume(found))].into());
    }
    let (packed, mut volumes): (Vec<_>, Vec<_>) = record.snapshot_parts().into_iter().partition(|it| is_packed(it));
    if let Some(name) = origin.volume.as_ref().filter(|_| volumes.len() != 1) {
        volumes.retain(|part| *part == name);
        if volumes.is_empty() {
            return Err(Refused::VolumeMissing.because(format!("snapshot `{}` has no volume `{name}`", record.name)));
        }
    }
    let mut chosen = Origins::new();
    for part in &volumes {
        chosen.insert(name_for(origin, part, volumes.len() == 1, policies)?, Chosen::Snapshot(found, (*part).clone()));
    }
    if origin.volume.is_none() && packed.iter().any(|part| *part == ROOT) {
        chosen.insert(ROOT.into(), Chosen::Snapshot(found, ROOT.into()));
    }
    Ok(chosen)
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
        let given = find(tx, project, origin).and_then(|found| spread(tx, origin, found, policies));
        for (name, one) in given.map_err(|refusal| refusal.at(&path))? {
            let is_attached_twice = matches!(one, Chosen::Volume(_)) && chosen.values().any(|other| *other == one);
            if chosen.insert(name, one).is_some() || is_attached_twice {
                return Err(Refused::VolumeInUse.because("is given twice").at(path));
            }
        }
    }
    let attached =
        chosen.iter().filter_map(|(name, it)| if let Chosen::Volume(it) = it { Some((*it, &**name)) } else { None });
    check_disk(tx, &attached.collect::<Vec<_>>(), policies)?;
    Ok(chosen)
}

/// Checks that a workload with no root filesystem of its own has been given something else, and takes that one out.
pub fn without_root(mut chosen: Origins, why: &str) -> Result<Origins, Refusal> {
    let refusal = |field| Refused::VolumeMissing.because(format!("has only a root filesystem, and {why}")).at(field);
    match chosen.remove(ROOT) {
        Some(Chosen::Volume(_)) => Err(refusal("attach")),
        Some(_) if chosen.is_empty() => Err(refusal("from_snapshot")),
        _ => Ok(chosen),
    }
}

fn attach(tx: &mut Transaction, owner: Handle, index: Option<u32>, name: &str, handle: Handle) {
    volume::warn_owner(tx, handle, &format!("attached to {} `{}`", tx[owner].kind, tx[owner].name));
    volume::disown(tx, handle);
    tx[owner].workload.owns_volumes = true;
    tx[owner].workload.has_new_sizes |= tx[handle].volume().policy.size.is_some();
    tx[handle].owner = Some(tx[owner].resource_name());
    tx[handle].name = name.into();
    tx[handle].expires_at = None;
    let details = tx[handle].volume_mut();
    *details = VolumeRecord {
        kept: None,
        index,
        is_away: false,
        policy: Policy::default(),
        backup_at: None,
        saved_at: None,
        replaced_at: None,
        ..details.clone()
    };
    set_policy(tx, handle, policy(tx, owner, name));
    queue::interrupt(tx, handle);
    pending::add(tx, owner, handle);
}

/// Gives a sandbox, or one of a service's indexes, what has been chosen for it. Returns the volumes that are new.
pub fn apply(tx: &mut Transaction, owner: Handle, index: Option<u32>, chosen: &Origins) -> Vec<Handle> {
    let mut new = Vec::new();
    for (name, one) in chosen {
        if index.is_none() {
            tx[owner].sandbox_mut().new_volumes.remove(name);
        }
        match one {
            Chosen::Volume(volume) if index.unwrap_or(0) == 0 => attach(tx, owner, index, name, *volume),
            Chosen::Volume(_) => {}
            Chosen::Snapshot(snapshot, _) if name == ROOT => root::restore(tx, owner, Some(*snapshot), false),
            Chosen::Snapshot(snapshot, part) => {
                let volume = create_for(tx, owner, index, name);
                snapshot::set_restore_source(tx, volume, Some((*snapshot, part)));
                pending::add(tx, owner, volume);
                new.push(volume);
            }
        }
    }
    new
}
