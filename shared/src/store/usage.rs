//! Reads a project's meters, and adds them up. `policy::usage` says how they are kept.

use super::{Error, Store};
use crate::model::api::{Bucket, Grouping, UsageItem, UsageReport};
use crate::model::id::Id;
use crate::model::record::Project;
use crate::model::time::Moment;
use crate::policy::transaction::{command, keys, read};
use crate::policy::usage::{self, CPU_USED, DAY_MS, HOUR_MS, KEPT_DAYS, Meter, Metered, Subject, by_hour};
use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, HashMap};

/// A page ends with the day on which it has read or made this many entries.
const PAGE_ENTRIES: usize = 10_000;

pub struct UsageQuery {
    pub project: Project,
    /// The start of the period. `from` and `to` are widened to whole buckets.
    pub from: Moment,
    pub to: Moment,
    pub bucket: Bucket,
    pub group_by: Vec<Grouping>,
}

/// The sums for running, paused, CPU used, CPU, memory, volumes and root filesystems: in milliseconds, times millicores
/// or MiB for the last four.
type Sums = [i128; 7];

struct Tally<'a> {
    query: &'a UsageQuery,
    from: i64,
    to: i64,
    /// The sums, by the bucket's start and by the values that usage is grouped by.
    sums: BTreeMap<(i64, Vec<Option<String>>), Sums>,
}

impl Tally<'_> {
    /// Adds a day's use at one rate. `hours` has the milliseconds in each hour of the day that starts at `begins`.
    fn add(&mut self, subject: &Subject, rate: &str, begins: i64, hours: [i64; 24]) {
        let mut words = rate.split(':');
        let (class, mut amount) = (words.next(), || words.next().and_then(|word| word.parse().ok()).unwrap_or(0));
        let is = |name| (class == Some(name)).into();
        let each: Sums = [is("running"), is("paused"), is(CPU_USED), amount(), amount(), amount(), amount()];
        let value = |grouping: &Grouping| match grouping {
            Grouping::Label(name) => subject.labels.get(name).cloned(),
            Grouping::Resource => Some(subject.resource.id.to_string()),
            Grouping::Name => Some(subject.resource.name.clone()),
            Grouping::Kind => Some(subject.resource.kind.to_string()),
        };
        let (group, width) = (self.query.group_by.iter().map(value).collect::<Vec<_>>(), self.query.bucket.millis());
        for (hours, start) in hours.chunks((width / HOUR_MS) as usize).zip((0..).map(|index| begins + index * width)) {
            let millis = i128::from(hours.iter().sum::<i64>());
            if millis > 0 && (self.from..self.to).contains(&start) {
                let sums = self.sums.entry((start, group.clone())).or_default();
                sums.iter_mut().zip(each).for_each(|(sum, each)| *sum += each * millis);
            }
        }
    }

    /// A meter may have closed since it was read, and then that time is among the day's entries.
    fn add_day(&mut self, begins: i64, entries: &[(Metered, Moment)], open: &[(Meter, Moment)]) {
        let mut counted_to = HashMap::<_, i64>::new();
        for (entry, _) in entries {
            counted_to.entry(entry.subject.id()).and_modify(|to| *to = entry.to.max(*to)).or_insert(entry.to);
            entry.rates.iter().for_each(|(rate, hours)| self.add(&entry.subject, rate, begins, *hours));
        }
        for (meter, Moment(read_at)) in open {
            let counted_to = counted_to.get(meter.subject.id()).copied().unwrap_or(0);
            for (rate, from, to) in meter.periods(*read_at) {
                self.add(&meter.subject, rate, begins, by_hour(begins, from.max(counted_to), to));
            }
        }
    }

    fn items(self) -> Vec<UsageItem> {
        let item = |((start, values), sums): ((i64, Vec<_>), Sums)| {
            let [running, paused, cpu_used, millicores, memory, disk, root] = sums.map(|sum| sum as f64);
            UsageItem {
                start: Moment(start).into(),
                group: self.query.group_by.iter().map(ToString::to_string).zip(values).collect(),
                running_seconds: running / 1e3,
                paused_seconds: paused / 1e3,
                cpu_seconds: millicores / 1e6,
                memory_mib_seconds: memory / 1e3,
                disk_mib_seconds: disk / 1e3,
                root_disk_mib_seconds: root / 1e3,
                cpu_used_seconds: cpu_used / 1e3,
            }
        };
        self.sums.into_iter().map(item).collect()
    }
}

impl Store {
    /// The open meters, or a day's entries, each with when it was read; and the time at the end.
    async fn meters<T: DeserializeOwned>(
        &self,
        project: &Project,
        day: Option<i64>,
    ) -> Result<(Vec<(T, Moment)>, Moment), Error> {
        let key = day.map_or_else(|| keys::meters(project), |day| keys::metered(project, day));
        // Entries are kept by field, since a scan may give the same one twice.
        let (mut all, mut cursor) = (BTreeMap::new(), "0".to_owned());
        loop {
            let (page, now) = self.query(|tx| Ok((tx.read(read!["HSCAN", key, cursor, "COUNT", 500]), tx.now))).await?;
            let (next, words) = page.scanned();
            for pair in words.chunks_exact(2) {
                let entry = serde_json::from_str(&pair[1]).map_err(|error| Error::Unexpected(error.to_string()))?;
                all.insert(pair[0].clone(), (entry, now));
            }
            if next == "0" {
                return Ok((all.into_values().collect(), now));
            }
            cursor = next;
        }
    }

    /// Stores a batch of the CPU time that a node's containers have used, by resource. A batch counts once, however
    /// often it is given.
    pub async fn count_cpu(&self, node: &Id, batch: &str, milliseconds: &BTreeMap<String, u64>) -> Result<(), Error> {
        self.apply(|tx| {
            let key = keys::cpu_batch(node);
            if tx.read(read!["GET", key]).as_str() != batch {
                tx.write(command!["SET", key, batch, "PX", KEPT_DAYS * DAY_MS]);
                milliseconds
                    .iter()
                    .for_each(|(resource, used)| usage::add_cpu_used(tx, &resource.as_str().into(), *used));
            }
        })
        .await
    }

    pub async fn usage(&self, query: &UsageQuery) -> Result<UsageReport, Error> {
        let width = query.bucket.millis();
        let (from, to) = (query.from.0.div_euclid(width) * width, (query.to.0 + width - 1).div_euclid(width) * width);
        // The open meters are read before the days, so that no meter can close unseen between the two reads.
        let (open, Moment(now)) = self.meters::<Meter>(&query.project, None).await?;
        let (mut tally, mut read, mut next) = (Tally { query, from, to, sums: BTreeMap::new() }, 0, None);
        for day in (from / DAY_MS).max(now / DAY_MS - KEPT_DAYS)..=(to - 1).min(now) / DAY_MS {
            if read.max(tally.sums.len()) >= PAGE_ENTRIES {
                next = Some(day * DAY_MS);
                break;
            }
            let (entries, _) = self.meters(&query.project, Some(day)).await?;
            tally.add_day(day * DAY_MS, &entries, &open);
            read += entries.len();
        }
        Ok(UsageReport {
            from: Moment(from).into(),
            to: Moment(next.unwrap_or(to)).into(),
            bucket: query.bucket,
            items: tally.items(),
            next_cursor: next.map(|at| at.to_string()),
        })
    }
}
