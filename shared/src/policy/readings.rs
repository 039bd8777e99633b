//! Reads the installation at a glance, from counts alone. `status` turns the readings into a status and its warnings.

use super::kinds::{certificate, node};
use super::placement::tags;
use super::queue::Lane;
use super::queue::ending::UNREADABLE_RETRY;
use super::request::Caller;
use super::status::{FaultReading, GatewayReading, Readings, SidecarReading, TaskReading};
use super::transaction::{Depth, Read, Transaction, command, keys, read, to_json};
use super::volumes::loss;
use super::{quota, route, sidecars};
use crate::model::api::{Queue, SidecarIdentity, TaskRun};
use crate::model::record::{Amounts, Project, Ref};
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, State};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const SCHEDULES_NAMED: usize = 10;
const DAMAGED_NAMED: usize = 5;
/// A record is named as damaged until it has been passed over for two tries.
const DAMAGED_KEPT_MS: u64 = 2 * UNREADABLE_RETRY.as_millis() as u64;
const SAMPLES_KEPT: i64 = 24 * 60;

/// A sample as the minute tick stores it.
#[derive(Serialize, Deserialize)]
pub struct StoredSample {
    pub at: Moment,
    pub queue: Queue,
    pub capacity: Amounts,
    pub allocated: Amounts,
}

/// Notes a damaged record, for the status to name.
pub fn note_damaged(tx: &mut Transaction, record: &Ref) {
    tx.write(command!["ZADD", keys::DAMAGED, tx.now, record]);
    tx.write(command!["PEXPIRE", keys::DAMAGED, DAMAGED_KEPT_MS]);
}

/// A sorted set's members whose scores are times within the last `span_ms`, each with its time.
fn recent(tx: &Transaction, set: &str, span_ms: u64) -> Vec<(String, Moment)> {
    let all = tx.read(read!["ZREVRANGE", set, 0, 999, "WITHSCORES"]).pairs().into_iter().rev();
    let timed = all.filter_map(|(member, at)| Some((member, Moment(at.parse().ok()?))));
    timed.filter(|(_, at)| at.plus_ms(span_ms) >= tx.now).collect()
}

/// The live sidecars, each with when it was last seen.
pub fn live_sidecars(tx: &Transaction) -> Vec<(SidecarIdentity, Moment)> {
    let live = recent(tx, keys::SIDECARS, sidecars::SILENCE_MS).into_iter();
    live.filter_map(|(description, at)| Some((serde_json::from_str(&description).ok()?, at))).collect()
}

fn queue(tx: &Transaction) -> Queue {
    let lane = Lane::Resources.key();
    let first = tx.read(read!["ZRANGE", lane, 0, 0, "WITHSCORES"]).pairs().pop();
    let oldest = first.and_then(|(_, due)| due.parse().ok()).map_or(tx.now, Moment);
    Queue {
        depth: tx.read(read!["COUNT_DUE", lane]).number() as u64,
        leased: tx.read(read!["ZCARD", keys::LEASES]).number() as u64,
        oldest_wait_seconds: tx.now.since(oldest).as_secs_f64(),
    }
}

/// The queue now, with the capacity that the last heartbeat saw.
pub fn sample(tx: &Transaction) -> StoredSample {
    let status = tx.field(&keys::record(Ref::system(&Kind::Task, "heartbeat")), "status");
    let report = status.json::<TaskRun>().map(|run| run.report).unwrap_or_default();
    let amounts = |ending: &str| {
        let [slots, millicores, mib, disk] =
            node::AMOUNTS.map(|it| report.get(&format!("{it}{ending}")).copied().unwrap_or(0));
        Amounts { slots: slots as u32, millicores: millicores as u32, mib: mib as u32, disk }
    };
    StoredSample { at: tx.now, queue: queue(tx), capacity: amounts(""), allocated: amounts("_allocated") }
}

pub fn keep_sample(tx: &mut Transaction, sample: &StoredSample) {
    tx.write(command!["RPUSH", keys::SAMPLES, to_json(sample)]);
    tx.write(command!["LTRIM", keys::SAMPLES, -SAMPLES_KEPT, -1]);
}

/// The faults that one sidecar has and others do not. A node that is failing for all sidecars shows that in its own record.
fn own_faults(tx: &Transaction, sidecar: &str) -> BTreeMap<String, FaultReading> {
    let own = |(subject, message): (String, String)| {
        let node = subject.strip_prefix("node:").and_then(|id| tx.isolated(|| node::get(tx, &id.into())).flatten());
        let node = node.map(|node| &tx[node]);
        let is_well =
            node.is_none_or(|it| it.node().capacity.is_some() && !it.node().unreachable && it.state != State::Deleted);
        is_well.then(|| (subject, FaultReading { message, node: node.map(|node| node.name.clone()) }))
    };
    tx.read(read!["HGETALL", keys::faults(sidecar)]).pairs().into_iter().filter_map(own).collect()
}

fn counts(tx: &Transaction, caller: &Caller, kind: &Kind) -> BTreeMap<String, u64> {
    let count = |state: &&str| {
        let in_project =
            |project: &Project| tx.read(read!["ZCARD", keys::state_index(project, kind, state)]).number() as u64;
        (state.to_string(), caller.projects(kind).iter().map(in_project).sum())
    };
    kind.states().iter().map(count).filter(|(_, count)| *count > 0).collect()
}

fn tasks(tx: &Transaction) -> Vec<TaskReading> {
    let due = BTreeMap::from_iter(tx.read(read!["ZRANGE", Lane::Tasks.key(), 0, -1, "WITHSCORES"]).pairs());
    let reading = |reference: Ref| {
        let (task, due) = (&tx[tx.isolated(|| tx.brief(&reference))??], due.get(reference.as_str()));
        Some(TaskReading {
            name: task.name.clone(),
            running: due.is_none() && super::queue::is_leased(tx, &reference),
            due: due.and_then(|due| due.parse().ok()).map(Moment),
            last_run: task.status.as_deref().and_then(|run| serde_json::from_str(run).ok()),
        })
    };
    let all = read!["ZRANGE", keys::index(Project::system(), Kind::Task), 0, -1].and_records(Depth::Brief);
    tx.refs(all).into_iter().filter_map(reading).collect()
}

pub fn of(tx: &Transaction, caller: &Caller) -> Readings {
    let (project, meta) = (&caller.project, |field| tx.field(keys::META, field));
    let in_state = |kind, state| keys::state_index(project, kind, state);
    let size = |command: &str, key: &str| tx.read(read![command, key]).number() as u64;
    let info = |section: &str, name: &str| tx.read(read!["INFO", section, name]).text();
    let oldest_delivery =
        tx.refs(read!["ZRANGE", in_state(Kind::Delivery, State::Pending), 0, 0].and_records(Depth::Brief));
    let oldest_delivery = oldest_delivery.first().and_then(|delivery| tx.isolated(|| tx.brief(delivery)).flatten());
    let held_ports = match caller.operator {
        true => tx.read(read!["EXISTS", keys::GATEWAY_PORTS_HELD]),
        false => tx.read(Read::field(keys::GATEWAY_PORTS_HELD, project.as_str())),
    };
    let failing = BTreeMap::from_iter(tx.read(read!["HGETALL", keys::failing_schedules(project)]).pairs());
    let sidecar = |(description, seen_at): (SidecarIdentity, Moment)| SidecarReading {
        faults: own_faults(tx, &description.id),
        description,
        seen_at,
    };
    let gateway = |route::Gateway { id, report, seen_at }| GatewayReading {
        id,
        version: report.version,
        domain: report.domain,
        tcp_host: report.tcp_host,
        seen_at,
    };
    Readings {
        installation: meta("installation").text().map(|id| id.as_str().into()),
        now: tx.now,
        evicts: info("memory", "maxmemory_policy").is_some_and(|policy| policy != "noeviction"),
        lacks_aof: info("persistence", "aof_enabled").as_deref() == Some("0"),
        has_secrets: size("EXISTS", keys::SECRETS) > 0,
        delivery_pending_since: oldest_delivery.map(|delivery| tx[delivery].delivery().tried_since),
        quota: quota::allowed(tx, project),
        used: quota::used(tx, project),
        redis_fill: tx.read(read!["MEMORY_FILL"]).parse(),
        damaged: recent(tx, keys::DAMAGED, DAMAGED_KEPT_MS).into_iter().take(DAMAGED_NAMED).map(|(it, _)| it).collect(),
        can_buy: size("EXISTS", keys::FLEETS) > 0,
        without_exec: size("SCARD", &keys::nodes(tags::JOINED)) > size("SCARD", &keys::nodes(tags::CAN_EXEC)),
        unguarded: size("SCARD", &keys::nodes(tags::UNGUARDED)),
        stranded: size("ZCARD", &in_state(Kind::Volume, State::Stranded)),
        started_empty: recent(tx, &keys::started_empty(project), loss::WARNED_MS)
            .into_iter()
            .map(|(it, _)| it)
            .collect(),
        failed_snapshots: size("ZCARD", &in_state(Kind::Snapshot, State::Failed)),
        schedule_failures: failing.into_iter().take(SCHEDULES_NAMED).collect(),
        certificate_failures: certificate::failures(tx, project),
        dead_tcp_host: meta("tcp_host").text().filter(|_| route::tcp_host(tx).is_none() && held_ports.exists()),
        pending_restore: super::restore::pending(tx),
        ticks: meta("ticks").number() as u64,
        last_tick: meta("last_tick").parse().map(Moment),
        queue: queue(tx),
        sidecars: live_sidecars(tx).into_iter().map(sidecar).collect(),
        gateways: route::gateways(tx).0.into_iter().map(gateway).collect(),
        counts: Kind::COUNTED.into_iter().map(|kind| (kind.clone(), counts(tx, caller, &kind))).collect(),
        tasks: tasks(tx),
    }
}
