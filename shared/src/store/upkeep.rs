//! The minute tick, schedules, retention, and other maintenance that is of no one node.

use super::commit::Run;
use super::{Adopted, Adoption, Caller, Error, Firing, RETENTION_TASK, Store, Timer};
use crate::model::record::{Ref, ResourceView};
use crate::model::time::Moment;
use crate::policy::kinds::schedule;
use crate::policy::queue::ending::UNREADABLE_RETRY;
use crate::policy::transaction::{Depth, Transaction, command, keys, read};
use crate::policy::volumes::adopt;
use crate::policy::{queue, readings, retention, view};
use std::time::Duration;

const TICK_MEMORY_MS: u64 = 2 * 3600 * 1000;
const EXPIRED_AT_ONCE: usize = 32;

#[derive(Debug, PartialEq, Eq)]
pub struct Tick {
    pub leases_freed: u32,
}

#[derive(Debug)]
pub struct DueSchedules {
    /// The tick's time, or Redis's if the tick came late.
    pub now: Moment,
    pub schedules: Vec<ResourceView>,
}

/// The view of each of these records, or `None` for one that cannot be read.
fn views(tx: &Transaction, records: &[Ref]) -> Vec<Option<ResourceView>> {
    let view = |record| tx.isolated(|| tx.get_at(record, Depth::View).map(|record| view::of(tx, record))).flatten();
    tx.unchecked(|| records.iter().map(view).collect())
}

impl Store {
    /// Runs the minute tick: frees expired leases, takes a sample and enqueues maintenance. `scheduled` is the tick's own
    /// time, which its repeats share. Answers `None` for a repeat.
    pub async fn tick(&self, scheduled: Moment) -> Result<Option<Tick>, Error> {
        let expired = self.query(|tx| Ok(tx.refs(read!["DUE", keys::LEASES, EXPIRED_AT_ONCE]))).await?;
        self.expire(&expired).await?;
        let (sample, seen) = (self.query(|tx| Ok(readings::sample(tx))).await?, keys::tick(scheduled.0 / 60_000));
        self.transact(|tx| {
            if tx.read(read!["EXISTS", seen]).exists() {
                return Ok(None);
            }
            tx.write(command!["SET", seen, 1, "PX", TICK_MEMORY_MS]);
            readings::keep_sample(tx, &sample);
            queue::wake_task(tx, RETENTION_TASK);
            tx.write(command!["HINCRBY", keys::META, "ticks", 1]);
            tx.write(command!["HSET", keys::META, "last_tick", tx.now]);
            Ok(Some(Tick { leases_freed: expired.len() as u32 }))
        })
        .await
    }

    /// One page of the schedules that are due. One that cannot be read is put off, and left out.
    pub async fn due_schedules(&self, tick: Moment, offset: usize, limit: usize) -> Result<DueSchedules, Error> {
        let first = self.query(|tx| {
            Ok((tx.read(read!["ZRANGE", keys::SCHEDULES, offset, offset + limit - 1, "WITHSCORES"]), tx.now))
        });
        let (first, now) = first.await.map(|(first, now)| (first.pairs(), now.max(tick)))?;
        let due = first.iter().take_while(|(_, at)| at.parse().is_ok_and(|at: i64| at <= now.0));
        let due: Vec<_> = due.map(|(schedule, _)| Ref::from(schedule.as_str())).collect();
        let read = if due.is_empty() { Vec::new() } else { self.query(|tx| Ok(views(tx, &due))).await? };
        for (schedule, _) in due.iter().zip(&read).filter(|(_, view)| view.is_none()) {
            self.apply(|tx| tx.write(command!["ZADD", keys::SCHEDULES, "XX", now + UNREADABLE_RETRY, schedule]))
                .await?;
        }
        // Another tick may have fired a schedule since it was listed.
        let is_due = |view: &ResourceView| view.record.schedule().next_at.is_some_and(|at| at <= now);
        Ok(DueSchedules { now, schedules: read.into_iter().flatten().filter(is_due).collect() })
    }

    /// Runs a schedule for a due time. This is refused if another tick has done so, or the schedule has changed.
    pub async fn fire(&self, firing: &Firing<'_>, timer: Timer) -> Result<(), Error> {
        let (project, actor) = (firing.record.project.clone(), format!("schedule:{}", firing.record.name));
        let caller = Caller { project, operator: false, actor };
        let run = Run { actor: Some(&caller.actor), ..Run::default() };
        self.commit(run, |tx| schedule::fire(tx, &caller, firing, timer)).await.map(drop)
    }

    /// Erases up to `limit` records that were retired longer ago than `retention`, and answers with how many it came to.
    /// One that cannot be read goes to the back.
    pub async fn purge(&self, retention: Duration, limit: u32) -> Result<u32, Error> {
        let run = Run { is_query: true, ..Run::default() };
        let (ended, before) = self.commit(run, |tx| Ok(retention::ended(tx, retention, limit))).await?.value;
        let erased = self.transact_each(None, &ended, |tx, record| retention::erase(tx, record, before)).await?;
        for (record, _) in ended.iter().zip(erased).filter(|(_, erased)| erased.is_err()) {
            self.apply(|tx| tx.write(command!["ZADD", keys::RETIRED, "XX", tx.now, record])).await?;
        }
        Ok(ended.len() as u32)
    }

    /// Erases the oldest retired records of each project that requests have left with more than its share.
    pub async fn trim_histories(&self) -> Result<(), Error> {
        let (projects, before) = self.query(|tx| Ok(retention::untrimmed(tx))).await?;
        for project in projects {
            while self.transact(|tx| Ok(retention::trim_again(tx, &project, before))).await? {}
        }
        Ok(())
    }

    /// The templates of all projects.
    pub async fn templates(&self) -> Result<Vec<ResourceView>, Error> {
        let (mut templates, mut cursor) = (Vec::new(), "0".to_owned());
        loop {
            let page = self.query(|tx| {
                let (next, page) =
                    tx.unchecked(|| tx.read(read!["SSCAN", keys::TEMPLATES, cursor, "COUNT", 20])).scanned();
                Ok((next, views(tx, &page.iter().map(|template| template.as_str().into()).collect::<Vec<_>>())))
            });
            let (next, page) = page.await?;
            templates.extend(page.into_iter().flatten());
            if next == "0" {
                return Ok(templates);
            }
            cursor = next;
        }
    }

    pub async fn adopt(&self, adoption: &Adoption, dry_run: bool) -> Result<Adopted, Error> {
        Ok(self
            .commit(Run { actor: Some("adopt"), ..Run::default() }, |tx| adopt::adopt(tx, adoption, dry_run))
            .await?
            .value)
    }
}
