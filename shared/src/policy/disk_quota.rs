//! A workload's disk, as it counts against its project's quota: the limits of its root filesystems, and the sizes of its
//! volumes. That is counted whether or not a sandbox runs, since its files stay.

use super::quota;
use super::transaction::Transaction;
use crate::model::record::{Project, Record};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::Policies;
use crate::model::vocabulary::{Kind, State};

/// The MiB of the volumes that have a `size`.
pub fn of_volumes(policies: Option<&Policies>) -> u64 {
    policies.into_iter().flat_map(Policies::values).filter_map(|policy| policy.size).map(u64::from).sum()
}

/// The MiB that a volume counts by itself, which it does when no workload's spec counts it.
pub fn of_spare(record: &Record) -> u64 {
    let volume =
        (record.kind == Kind::Volume && !matches!(record.state, State::Deleted | State::Lost)).then(|| record.volume());
    volume.filter(|it| it.kept.is_some() || it.is_spare).and_then(|it| it.policy.size).map_or(0, u64::from)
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
        Some((name, _)) => ("volumes", format!("volume `{name}` needs a `size`")),
        None if has_root_limits => return Ok(()),
        None => ("resources.disk", "each container needs `resources.disk`".into()),
    };
    match quota::limits(tx, project).disk_mib {
        Some(_) => Err(Refused::QuotaExceeded.because(format!("the project has a quota of disk, so {lack}")).at(field)),
        None => Ok(()),
    }
}
