//! Quotas. A sandbox's *charge* is its part of what its project uses: 1 sandbox and its disk until it is gone, and its CPU
//! and memory from when it is asked to run until it is seen not to. Pool members are counted apart, since they make way for real
//! sandboxes. Each of a service's replicas counts as a sandbox.

use super::kinds::pool;
use super::transaction::{Handle, Read, Transaction, keys, read};
use super::{budget, disk_quota};
use crate::model::record::{Charge, Project, QuotaAmounts, Record, SandboxRecord};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Limits, SandboxFields};
use crate::model::vocabulary::Kind;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
enum Amount {
    Sandboxes,
    Millicores,
    Mib,
    Disk,
}

impl Amount {
    const ALL: [Self; 4] = [Self::Sandboxes, Self::Millicores, Self::Mib, Self::Disk];

    /// The counter's field, and the amount's name and unit in a message.
    fn words(self) -> [&'static str; 3] {
        match self {
            Self::Sandboxes => ["sandboxes", "sandboxes", ""],
            Self::Millicores => ["millicores", "cpu", "m"],
            Self::Mib => ["mib", "memory", "Mi"],
            Self::Disk => ["disk", "disk", "Mi"],
        }
    }

    fn of(self, charge: Option<Charge>) -> u64 {
        let Charge { sandboxes, millicores, mib, disk } = charge.unwrap_or_default();
        [sandboxes, millicores, mib, disk][self as usize]
    }

    /// The amounts that have a limit, each with that limit.
    fn limited(limits: Limits) -> impl Iterator<Item = (Self, i64)> {
        let limits = [limits.sandboxes, limits.millicores, limits.mib, limits.disk_mib];
        Self::ALL.into_iter().zip(limits).filter_map(|(amount, limit)| Some((amount, limit? as i64)))
    }

    fn counter(self, usage: &str) -> Read {
        Read::field(usage, self.words()[0])
    }

    /// The amount that this transaction has added to the project's use, with or without its pools'.
    fn growth(self, tx: &Transaction, project: &Project, with_pools: bool) -> i64 {
        let counts = |record: &Record| record.project == *project && (with_pools || !record.hidden);
        tx.growth(|record| self.of(charge_of(record).filter(|_| counts(record))))
    }
}

/// What the record counts against its project's quota.
pub fn charge_of(record: &Record) -> Option<Charge> {
    let of_volume = Some(disk_quota::of_volume(record)).filter(|disk| *disk > 0);
    record.workload.charge.or(of_volume.map(|disk| Charge { disk, ..Charge::default() }))
}

pub fn limits(tx: &Transaction, project: &Project) -> Limits {
    let record = tx.find(&Project::system(), &Kind::Project, project.as_str());
    record.map(|record| tx[record].limits().clone()).unwrap_or_default()
}

pub fn used_read(project: &Project) -> Read {
    read!["HGETALL", keys::usage(project)]
}

pub fn used(tx: &Transaction, project: &Project) -> QuotaAmounts {
    let stored = BTreeMap::from_iter(tx.read(used_read(project)).pairs());
    let amount = |name: &str| Some(stored.get(name).and_then(|amount| amount.parse().ok()).unwrap_or(0));
    QuotaAmounts {
        sandboxes: amount("sandboxes"),
        millicores: amount("millicores"),
        mib: amount("mib"),
        disk: amount("disk"),
        stored: amount("stored"),
    }
}

pub fn allowed(tx: &Transaction, project: &Project) -> QuotaAmounts {
    let Limits { sandboxes, millicores, mib, disk_mib: disk, .. } = limits(tx, project);
    QuotaAmounts { sandboxes, millicores, mib, disk, stored: Some(budget::limit(tx, project) as u64) }
}

/// The charge of a sandbox with these admission fields, running or not.
pub fn charge_under(sandbox: &SandboxRecord, fields: &SandboxFields, runs: bool) -> Charge {
    let root = sandbox.disk_limit_under(fields).map_or(0, |limit| u64::from(limit.mib));
    let [millicores, mib] = [fields.millicores, fields.mib].map(|amount| amount.filter(|_| runs).map_or(0, u64::from));
    Charge { sandboxes: 1, millicores, mib, disk: root + disk_quota::of_volumes(fields.volumes.as_ref()) }
}

/// The charge of a new sandbox that runs.
pub fn charge_for(fields: &SandboxFields) -> Charge {
    charge_under(&SandboxRecord::default(), fields, true)
}

pub fn charge_of_sandbox(record: &Record, runs: bool) -> Charge {
    charge_under(record.sandbox(), &record.sandbox().admission, runs)
}

/// Checks that the project's quota has enough left for `wanted`. What the `holders` already have is never refused: they
/// are the record itself, and those that it replaces.
pub fn check(tx: &Transaction, project: &Project, wanted: Charge, holders: &[Handle]) -> Result<(), Refusal> {
    for (amount, limit) in Amount::limited(limits(tx, project)) {
        let held: u64 = holders.iter().map(|holder| amount.of(charge_of(&tx[*holder]))).sum();
        let (more, growth) = (amount.of(Some(wanted)) as i64 - held as i64, amount.growth(tx, project, false));
        let counter = || amount.counter(&keys::usage(project));
        if more > 0 && !tx.holds(Read::at_most(limit - more - growth, [counter()])) {
            let (used, [_, name, unit]) = (tx.read(counter()).number() + growth, amount.words());
            return Err(Refused::QuotaExceeded.because(format!(
                "the project's quota of {name} is {limit}{unit}; it uses {used}{unit}, and this needs {more}{unit} more"
            )));
        }
    }
    Ok(())
}

fn counters_with_pools(amount: Amount, project: &Project) -> [Read; 2] {
    [keys::usage(project), keys::pooled_usage(project)].map(|usage| amount.counter(&usage))
}

/// How many more pool members with this charge fit; below zero if there are too many; `None` with no quota.
pub fn pool_allowance(tx: &Transaction, project: &Project, each: Charge) -> Option<i64> {
    let fitting = |(amount, limit): (Amount, i64)| {
        let stored: i64 =
            tx.unchecked(|| counters_with_pools(amount, project).map(|it| tx.read(it).number())).iter().sum();
        (limit - stored - amount.growth(tx, project, true)).div_euclid(amount.of(Some(each)).max(1) as i64)
    };
    Amount::limited(limits(tx, project)).map(fitting).min()
}

/// An older, larger container may go on running, so the charge falls only when the work has settled. Disk falls at
/// once, since a volume that the spec drops counts by itself from then on.
pub fn raise(tx: &mut Transaction, record: Handle, wanted: Charge) {
    let held = tx[record].workload.charge.unwrap_or_default();
    tx[record].workload.charge = Some(Charge {
        sandboxes: held.sandboxes.max(wanted.sandboxes),
        millicores: held.millicores.max(wanted.millicores),
        mib: held.mib.max(wanted.mib),
        disk: wanted.disk,
    });
    let project = tx[record].project.clone();
    let pools_fit = |(amount, limit): (Amount, i64)| {
        tx.holds(Read::at_most(limit - amount.growth(tx, &project, true), counters_with_pools(amount, &project)))
    };
    if !tx[record].hidden && !tx.unchecked(|| Amount::limited(limits(tx, &project)).all(pools_fit)) {
        pool::wake_all(tx, &project);
    }
}

/// Lowers a sandbox's charge to what it has come to use.
pub fn settle(tx: &mut Transaction, sandbox: Handle) {
    let record = &mut tx[sandbox];
    if !record.groups.iter().any(|group| group.reserved) {
        record.workload.charge = Some(charge_of_sandbox(record, false));
    } else if record.is_to_run() {
        record.workload.charge = Some(charge_of_sandbox(record, true));
    }
}
