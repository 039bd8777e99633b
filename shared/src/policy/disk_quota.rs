//! A workload's disk, as it counts against its project's quota: the limits of its root filesystems, and the sizes of its
//! volumes. That is counted whether or not a sandbox runs, since its files stay.

use super::quota;
use super::transaction::{Handle, Transaction};
use super::volumes::origin::{self, Origins};
use super::volumes::{owned, root};
use crate::model::record::{Charge, Project, Record, VolumeRecord};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Memory, Policies, is_input_volume};
use crate::model::vocabulary::{Kind, State};

/// The MiB of the volumes that have a `size`.
pub fn of_volumes(policies: Option<&Policies>) -> u64 {
    policies.into_iter().flat_map(Policies::values).filter_map(|policy| policy.size).map(u64::from).sum()
}

/// The MiB that a volume with this `size` counts by itself: all that it holds beyond that, and the `size` too if it is spare.
fn own_part(volume: &VolumeRecord, size: Option<u32>, is_spare: bool) -> u64 {
    let Some(size) = size.map(u64::from) else { return 0 };
    volume.used.unwrap_or(0).saturating_sub(size) + if is_spare { size } else { 0 }
}

/// The MiB that a volume counts by itself now. Any other record has none.
pub fn of_volume(record: &Record) -> u64 {
    if record.kind != Kind::Volume || matches!(record.state, State::Deleted | State::Lost) {
        return 0;
    }
    let volume = record.volume();
    own_part(volume, volume.policy.size, volume.kept.is_some() || volume.is_spare)
}

/// Whether a spec with these volumes and replicas has no place for one of its owner's volumes.
pub fn is_spare(volume: &Record, policies: Option<&Policies>, replicas: u32) -> bool {
    policies.is_none_or(|all| !all.contains_key(&volume.name)) || volume.volume().index.is_some_and(|it| it >= replicas)
}

pub fn has_quota(tx: &Transaction, project: &Project) -> bool {
    quota::limits(tx, project).disk_mib.is_some()
}

/// A workload's new spec, as the quota sees it.
pub struct Demand<'a> {
    pub charge: Charge,
    pub volumes: Option<&'a Policies>,
    pub replicas: u32,
}

/// Checks the quota for a workload, which is `own` if it exists. The volumes that it will no longer have a place for stay
/// counted, and so do those that the workloads which it `replaces` retain.
pub fn check(
    tx: &Transaction,
    project: &Project,
    Demand { mut charge, volumes, replicas }: Demand<'_>,
    (own, replaces): (Option<Handle>, &[Handle]),
    origins: &Origins,
) -> Result<(), Refusal> {
    let mut holders = Vec::from_iter(own.into_iter().chain(replaces.iter().copied()));
    if has_quota(tx, project) {
        let is_current = |volume: &Handle| !tx[*volume].is_deleted() && tx[*volume].volume().kept.is_none();
        for handle in own.into_iter().flat_map(|own| owned(tx, own)).filter(is_current) {
            let (volume, policy) = (&tx[handle], volumes.and_then(|all| all.get(&tx[handle].name)));
            let size = policy.unwrap_or(&volume.volume().policy).size;
            charge.disk += own_part(volume.volume(), size, is_spare(volume, volumes, replicas));
            holders.push(handle);
        }
        let policies = replaces.iter().flat_map(|it| tx[*it].volume_policies()).flat_map(Policies::values);
        charge.disk += policies.filter(|it| it.retain.is_some()).filter_map(|it| it.size).map(u64::from).sum::<u64>();
        // A service with no replicas has its first volumes all the same.
        charge.disk += if replicas == 0 && !origins.is_empty() { of_volumes(volumes) } else { 0 };
        holders.extend(origin::attached(origins));
    }
    quota::check(tx, project, charge, &holders)
}

/// Checks a sandbox's new `limit` against that of `source`, which has the files that it is to have. A lower limit deletes
/// no file, so under a quota it would only hide them.
pub fn check_not_lowered(tx: &Transaction, source: &Record, limit: Option<Memory>) -> Result<(), Refusal> {
    match root::limit_of(source).zip(limit) {
        Some((old, new)) if new < old && has_quota(tx, &source.project) => {
            let kind = &source.kind;
            let why = format!(
                "the project has a quota of disk, and the {kind}'s files may take {old}, so that cannot be lowered"
            );
            Err(Refused::QuotaExceeded.because(why).at("resources.disk"))
        }
        _ => Ok(()),
    }
}

/// A quota would mean nothing if a spec could leave a limit out. `has_root_limits` is whether each container has one.
pub fn check_bounded(
    tx: &Transaction,
    project: &Project,
    volumes: Option<&Policies>,
    has_root_limits: bool,
) -> Result<(), Refusal> {
    let unsized_volume = volumes.into_iter().flatten().find(|(_, policy)| policy.size.is_none());
    let (field, lack) = match unsized_volume {
        Some((name, _)) if is_input_volume(name) => ("inputs", "no input can be `writable`".into()),
        Some((name, _)) => ("volumes", format!("volume `{name}` needs a `size`")),
        None if has_root_limits => return Ok(()),
        None => ("resources.disk", "each container needs `resources.disk`".into()),
    };
    match quota::limits(tx, project).disk_mib {
        Some(_) => Err(Refused::QuotaExceeded.because(format!("the project has a quota of disk, so {lack}")).at(field)),
        None => Ok(()),
    }
}
