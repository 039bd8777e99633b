//! Metering. Whatever runs or reserves something has an open meter in `meters:PROJECT`, with its *rate*,
//! `class:millicores:mib:disk`, and then `:root` if it has a limit on its root filesystem. When a meter closes, its time is
//! added to `metered:PROJECT:DAY`. It closes when the use ends,
//! when the labels change, and at the second change of rate; so a start, which has two rates, closes none. Usage
//! is recorded with each state change, so it survives a crash.

use super::transaction::{Handle, Read, Transaction, command, keys, to_json};
use super::{budget, volumes};
use crate::model::api::ResourceName;
use crate::model::id::Id;
use crate::model::record::{Project, Record, Ref};
use crate::model::spec::{Shape, digest};
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, State};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const HOUR_MS: i64 = 3_600_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;
pub const KEPT_DAYS: i64 = 90;
/// An entry has the milliseconds of CPU time that were used as if they were time at this rate.
pub const CPU_USED: &str = "cpu_used";
/// An entry is charged to the stored bytes only for what a tenant can add to it: large labels, and each change of them.
const PLAIN_ENTRY_BYTES: usize = 1024;

/// Whose use is metered. For a replica, `resource` and `labels` are its service's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Subject {
    /// The metered record's id, which may be left out where that record is `resource`.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Id>,
    pub resource: ResourceName,
    pub labels: BTreeMap<String, String>,
}

impl Subject {
    pub fn id(&self) -> &Id {
        self.id.as_ref().unwrap_or(&self.resource.id)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Meter {
    #[serde(flatten)]
    pub subject: Subject,
    pub rate: String,
    pub since: i64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_relabelled: bool,
    /// The rate until `since`, and when that began.
    #[serde(skip_serializing_if = "Option::is_none")]
    earlier: Option<(String, i64)>,
}

impl Meter {
    /// Each of the meter's rates, with the times from which and to which it held.
    pub fn periods(&self, now: i64) -> impl Iterator<Item = (&str, i64, i64)> {
        let earlier = self.earlier.as_ref().map(|(rate, since)| (rate.as_str(), *since, self.since));
        earlier.into_iter().chain([(self.rate.as_str(), self.since, now)])
    }

    /// The day on which the meter's first rate began.
    pub fn day(&self) -> i64 {
        self.earlier.as_ref().map_or(self.since, |(_, since)| *since) / DAY_MS
    }
}

/// One subject's use on one day, under one set of labels.
#[derive(Serialize, Deserialize)]
pub struct Metered {
    #[serde(flatten)]
    pub subject: Subject,
    /// The milliseconds in each hour, by rate.
    pub rates: BTreeMap<String, [i64; 24]>,
    /// The time up to which the entry has been counted.
    pub to: i64,
}

/// The milliseconds from `from` to `to` that fall in each hour of the day that starts at `begins`.
pub fn by_hour(begins: i64, from: i64, to: i64) -> [i64; 24] {
    std::array::from_fn(|hour| {
        let start = begins + hour as i64 * HOUR_MS;
        ((start + HOUR_MS).min(to) - start.max(from)).max(0)
    })
}

/// Has the record's meter looked at when the transaction concludes.
pub fn note(tx: &mut Transaction, record: Handle) {
    if matches!(tx[record].kind, Kind::Sandbox | Kind::Replica | Kind::Flow | Kind::Service) {
        tx.pending.meters.insert(record);
    }
}

/// A service is metered only for its volumes; its replicas are metered for the rest.
fn rate_of(tx: &Transaction, handle: Handle) -> Option<String> {
    let record = &tx[handle];
    let runs_itself = record.kind != Kind::Service;
    let class = match record.state {
        _ if record.hidden => return None,
        State::Deleted | State::Lost => return None,
        State::Ready | State::Unhealthy | State::Running | State::Draining if runs_itself => "running",
        State::Paused if runs_itself => "paused",
        _ => "other",
    };
    let reserved = record.groups.iter().filter(|group| group.reserved && runs_itself);
    let Shape { millicores, mib } = reserved.fold(Shape::default(), |sum, group| sum.plus(group.shape));
    let is_reserved = |volume: &Handle| {
        let (record, details) = (&tx[*volume], tx[*volume].volume());
        details.node.is_some() && details.kept.is_none() && !record.is_deleted() && record.state != State::Lost
    };
    let disk: u32 = volumes::owned(tx, handle).into_iter().filter(is_reserved).map(|it| volumes::size(&tx[it])).sum();
    let root = Some(root_disk(record)).filter(|mib| *mib > 0).map(|mib| format!(":{mib}")).unwrap_or_default();
    let is_in_use = class != "other" || millicores + mib + disk > 0 || !root.is_empty();
    is_in_use.then(|| format!("{class}:{millicores}:{mib}:{disk}{root}"))
}

/// The limits of the record's root filesystems, in MiB. A sandbox's stays on its node while it is stopped.
fn root_disk(record: &Record) -> u64 {
    let mut groups = record.groups.iter().filter(|group| !group.given_up);
    match record.kind {
        Kind::Sandbox if groups.next().is_some() => record.sandbox().disk_limit().map_or(0, |limit| limit.mib.into()),
        Kind::Replica if groups.any(|group| group.reserved) => record.replica().disk,
        Kind::Flow if groups.any(|group| group.reserved) => record.flow().admission.disk.mib,
        _ => 0,
    }
}

fn entry_field(id: &Id, labels: &BTreeMap<String, String>) -> String {
    format!("{id}:{:.12}", digest(&to_json(labels)))
}

/// The reads that closing the record's meter needs, beside the entries of later days, which cannot exist yet.
pub fn closing_reads(record: &Record) -> Vec<Read> {
    let Some(day) = record.workload.meter_day else { return Vec::new() };
    let entry = Read::field(&keys::metered(&record.project, day), &entry_field(&record.id, &record.labels));
    vec![Read::field(&keys::meters(&record.project), record.id.as_str()), entry]
}

/// Changes the subject's entry for a day.
fn amend_entry(
    tx: &mut Transaction,
    (project, day): (&Project, i64),
    subject: &Subject,
    is_relabelled: bool,
    amend: impl FnOnce(&mut Metered),
) {
    let (key, field) = (keys::metered(project, day), entry_field(subject.id(), &subject.labels));
    let stored = tx.field(&key, &field);
    let mut entry =
        stored.json().unwrap_or_else(|| Metered { subject: subject.clone(), rates: BTreeMap::new(), to: 0 });
    amend(&mut entry);
    let (json, expires_at) = (to_json(&entry), (day + 1 + KEPT_DAYS) * DAY_MS);
    let allowed = stored.as_str().len().max(if is_relabelled { 0 } else { PLAIN_ENTRY_BYTES });
    budget::charge_until(tx, project, json.len().saturating_sub(allowed), Moment(expires_at));
    tx.set_field(&key, &field, Some(json));
    tx.write(command!["PEXPIRE", key, expires_at - tx.now.0]);
}

fn add_period(tx: &mut Transaction, project: &Project, meter: &Meter, (rate, from, to): (&str, i64, i64)) {
    let from = from.max((tx.now.0 / DAY_MS - KEPT_DAYS) * DAY_MS);
    for day in (from / DAY_MS..=(to - 1) / DAY_MS).filter(|_| from < to) {
        amend_entry(tx, (project, day), &meter.subject, meter.is_relabelled, |entry| {
            let hours = entry.rates.entry(rate.into()).or_default();
            hours.iter_mut().zip(by_hour(day * DAY_MS, from, to)).for_each(|(sum, more)| *sum += more);
            entry.to = to.min((day + 1) * DAY_MS);
        });
    }
}

fn subject_of(tx: &Transaction, record: Handle) -> Option<Subject> {
    let owner = if tx[record].kind == Kind::Replica { tx.owner(record)? } else { record };
    let id = (owner != record).then(|| tx[record].id.clone());
    Some(Subject { id, resource: tx[owner].resource_name(), labels: tx[owner].labels.clone() })
}

/// Counts CPU time that a node has reported, in the present hour.
pub fn add_cpu_used(tx: &mut Transaction, resource: &Ref, milliseconds: u64) {
    let record = tx.brief(resource).filter(|it| !tx[*it].hidden && milliseconds > 0);
    let Some(subject) = record.and_then(|record| subject_of(tx, record)) else { return };
    let (day, hour) = (tx.now.0 / DAY_MS, (tx.now.0 % DAY_MS / HOUR_MS) as usize);
    amend_entry(tx, (&resource.project(), day), &subject, false, |entry| {
        entry.rates.entry(CPU_USED.into()).or_default()[hour] += milliseconds as i64;
    });
}

fn review(tx: &mut Transaction, record: Handle) {
    let (rate, was_metered) = (rate_of(tx, record), tx[record].workload.meter_day.is_some());
    if rate.is_none() && !was_metered {
        return;
    }
    let Some(subject) = subject_of(tx, record) else { return };
    let (project, id) = (tx[record].project.clone(), tx[record].id.clone());
    let meters = keys::meters(&project);
    let open: Option<Meter> = was_metered.then(|| tx.field(&meters, id.as_str()).json()).flatten();
    let is_relabelled = open.as_ref().is_some_and(|open| open.subject.labels != subject.labels);
    if open.as_ref().map(|open| &open.rate) == rate.as_ref() && !is_relabelled {
        return;
    }
    let kept = open.as_ref().filter(|open| open.earlier.is_none() && !open.is_relabelled && !is_relabelled);
    let earlier = kept.filter(|_| rate.is_some()).map(|open| (open.rate.clone(), open.since));
    if let Some(open) = open.as_ref().filter(|_| earlier.is_none()) {
        open.periods(tx.now.0).for_each(|period| add_period(tx, &project, open, period));
    }
    // Another process may have opened the meter by a clock that was a little ahead of this transaction's.
    let since = open.map_or(0, |open| open.since).max(tx.now.0);
    let meter = rate.map(|rate| Meter { subject, rate, since, is_relabelled, earlier });
    tx[record].workload.meter_day = meter.as_ref().map(Meter::day);
    tx.set_field(&meters, id.as_str(), meter.as_ref().map(to_json));
}

pub fn flush(tx: &mut Transaction) {
    for record in std::mem::take(&mut tx.pending.meters) {
        review(tx, record);
    }
}

/// A new tenant must not see the usage of an old tenant of the same name.
pub fn erase(tx: &mut Transaction, project: &Project) {
    for days_ago in 0..=KEPT_DAYS {
        tx.write(command!["DEL", keys::metered(project, tx.now.0 / DAY_MS - days_ago)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::installation;
    use serde_json::json;

    #[test]
    fn a_meter_is_closed_into_each_hour_and_day_that_it_ran_in() {
        let mut tx = installation();
        let day = tx.now.0 / DAY_MS;
        tx.now = Moment((day + 1) * DAY_MS - HOUR_MS - 1000);
        let sandbox = tx.ready_sandbox("a", json!({}));
        tx.now = Moment((day + 1) * DAY_MS + 2000);
        tx.settle(sandbox, State::Stopped);
        let field = entry_field(&tx[sandbox].id, &BTreeMap::new());
        let hours =
            |day| tx.field(&keys::metered("default", day), &field).json::<Metered>().unwrap().rates["running:0:0:0"];
        assert_eq!((&hours(day)[21..], &hours(day + 1)[..2]), (&[0, 1000, HOUR_MS][..], &[2000, 0][..]));
        assert_eq!(tx[sandbox].workload.meter_day, None);
    }

    #[test]
    fn a_meter_keeps_one_earlier_rate_and_both_are_counted_once() {
        let mut tx = installation();
        let day = tx.now.0 / DAY_MS;
        tx.now = Moment((day + 1) * DAY_MS - 1000);
        let sandbox = tx.ready_sandbox("a", json!({}));
        let field = entry_field(&tx[sandbox].id, &BTreeMap::new());
        let totals = |tx: &Transaction, day| {
            let rates = tx.field(&keys::metered("default", day), &field).json::<Metered>().map(|entry| entry.rates);
            Vec::from_iter(
                rates.into_iter().flatten().map(|(rate, hours)| format!("{rate} {}", hours.iter().sum::<i64>())),
            )
        };
        tx.now = Moment((day + 1) * DAY_MS + 2000);
        tx.settle(sandbox, State::Paused);
        assert_eq!((totals(&tx, day), tx[sandbox].workload.meter_day), (vec![], Some(day)));
        tx.now = Moment((day + 1) * DAY_MS + 7000);
        tx.settle(sandbox, State::Ready);
        assert_eq!(totals(&tx, day), ["running:0:0:0 1000"]);
        assert_eq!(totals(&tx, day + 1), ["paused:0:0:0 5000", "running:0:0:0 2000"]);
    }
}
