//! The bytes that each project keeps in Redis, and the memory that Redis has left.
//!
//! A record notes its own size as `bytes`. A project's live records add up to `stored` in `usage:PROJECT`, and new data
//! is refused past its limit. Its retired records add up to `history`, and the oldest are erased early past a share of
//! that limit. So deleting always frees space, and no loop of requests grows Redis without end.

use super::quota;
use super::request::{Checked, Submission, Verb};
use super::transaction::{Handle, Read, Transaction, command, keys, read, to_json};
use super::usage::DAY_MS;
use crate::model::record::{Details, Project, Record};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::Admission;
use crate::model::time::Moment;
use crate::model::vocabulary::{Action, Kind, State};

const MIB: i64 = 1 << 20;
const TENANT_LIMIT: i64 = 256 * MIB;
const OPERATOR_LIMIT: i64 = 4096 * MIB;
/// The bytes that are charged for a record's key and its entries in the indexes.
const RECORD_OVERHEAD: i64 = 1024;
/// The bytes that a record counts as until it is measured. A job is never measured, since it stays small.
pub const SMALL_RECORD: u64 = RECORD_OVERHEAD as u64 + 512;
/// The share of `maxmemory` at which Redis is short of memory. The rest is left for deletes, repairs and streams.
const REDIS_SHORT: f64 = 0.9;

pub fn limit(tx: &Transaction, project: &Project) -> i64 {
    let usual = if project.is_default() { OPERATOR_LIMIT } else { TENANT_LIMIT };
    quota::limits(tx, project).stored_mib.map_or(usual, |mib| mib as i64 * MIB)
}

/// How many bytes of retired records the project may keep.
pub fn history_limit(tx: &Transaction, project: &Project) -> i64 {
    limit(tx, project) / 4
}

pub fn is_redis_short(tx: &Transaction) -> bool {
    tx.read(read!["MEMORY_IS_PAST", REDIS_SHORT]).exists()
}

pub fn add(tx: &mut Transaction, record: Handle, bytes: u64) {
    if !tx[record].project.is_system() {
        tx[record].bytes += bytes;
    }
}

/// How many more times a spec is stored once its containers exist. Each replica or pool member has a copy, and so has
/// each allocation. They are charged in advance, so that a burst of requests cannot get ahead of the count.
fn copies(record: &Record) -> i64 {
    match &record.details {
        Details::Service(service) => 2 * i64::from(service.admission.replicas),
        Details::Template(template) => 2 * i64::from(template.pool_max),
        Details::Sandbox(_) | Details::Flow(_) => 1,
        _ => 0,
    }
}

fn copies_asked(request: &Submission) -> i64 {
    match &request.admission {
        Admission::Service(fields, _) => 2 * i64::from(fields.replicas),
        Admission::Workload(workload) if request.kind == Kind::Template => 2 * i64::from(workload.pool_max),
        Admission::Workload(_) | Admission::Flow(_) => 1,
        _ => 0,
    }
}

fn size(text: &Option<String>) -> i64 {
    text.as_ref().map_or(0, |text| text.len() as i64)
}

pub fn measure(tx: &mut Transaction, handle: Handle) {
    let record = &tx[handle];
    if record.project.is_system() || record.hidden || record.kind == Kind::Replica {
        return;
    }
    let (spec, base) = (size(&tx.body(handle).spec), size(&tx.body(handle).base));
    let copied = spec + if record.kind == Kind::Sandbox { base } else { 0 };
    let copied = if record.state == State::Deleted { 0 } else { copies(record) * copied };
    let own = RECORD_OVERHEAD + to_json(record).len() as i64 + size(&record.status) + spec + base + copied;
    let bytes = own as u64 + record.event_bytes + record.texts.values().sum::<u64>();
    // A status whose length wavers would otherwise give the record a new version each time.
    if bytes.abs_diff(record.bytes) > 64 {
        tx[handle].bytes = bytes;
    }
}

/// `bytes` is the size of the record's own list of events. The list counts at its largest, since old events linger.
pub fn count_events(tx: &mut Transaction, record: Handle, bytes: u64) {
    let more = bytes.saturating_sub(tx[record].event_bytes);
    tx[record].event_bytes += more;
    add(tx, record, more);
}

/// Charges for data that is in no record, and that Redis expires by itself.
pub fn charge_until(tx: &mut Transaction, project: &Project, bytes: usize, expires_at: Moment) {
    if bytes > 0 && !project.is_system() {
        let end_of_day = (expires_at.0 + DAY_MS - 1) / DAY_MS * DAY_MS;
        tx.write(command!["count_until", keys::usage(project), "stored", bytes, keys::expiring(project), end_of_day]);
    }
}

fn check_limit(tx: &Transaction, project: &Project, more: i64, factor: i64) -> Result<(), Refusal> {
    let (limit, stored) = (limit(tx, project), || Read::field(&keys::usage(project), "stored"));
    if tx.holds(Read::at_most(limit * factor - more, [stored()])) {
        return Ok(());
    }
    let expiring = tx.read(read!["HGETALL", keys::expiring(project)]).pairs();
    let has_expired = |(at, _): &&(String, String)| at.parse().is_ok_and(|at: i64| at <= tx.now.0);
    let expired: i64 = expiring.iter().filter(has_expired).filter_map(|(_, bytes)| bytes.parse::<i64>().ok()).sum();
    if expired > 0 && tx.holds(Read::at_most(limit * factor - more + expired, [stored()])) {
        return Ok(());
    }
    let [limit, used, more] = [limit, tx.read(stored()).number() - expired, more].map(|bytes| (bytes + MIB - 1) / MIB);
    Err(Refused::QuotaExceeded.because(format!(
        "the project's quota of stored data is {limit}Mi; it uses {used}Mi, and this needs {more}Mi more. \
         Delete something, or have `quota.stored` raised"
    )))
}

/// Checks a request that stores little. Such a request may go up to twice the limit, since a project that is at its
/// limit must still be able to work.
pub fn check_overdraft(tx: &Transaction, project: &Project) -> Result<(), Refusal> {
    if project.is_system() { Ok(()) } else { check_limit(tx, project, RECORD_OVERHEAD, 2) }
}

/// About how many bytes a request with a spec adds. It is negative for one that frees some.
fn growth(tx: &Transaction, request: &Submission, checked: &Checked) -> i64 {
    let base = checked.template.map_or(0, |template| size(&tx.body(template).base));
    let sealed: usize = request.sealed_values().map(|sealed| to_json(sealed).len()).sum();
    let bytes = (size(&request.spec) + base) * (1 + copies_asked(request)) + sealed as i64;
    let Some(record) = checked.record else { return bytes + RECORD_OVERHEAD };
    let is_revised = !checked.metadata_only && request.action != Some(Action::Scale);
    let is_kept = is_revised && matches!(request.kind, Kind::Service | Kind::Template);
    bytes - size(&tx.body(record).spec) * (i64::from(!is_kept) + copies(&tx[record]))
}

/// Checks that what a request would store fits. Deletes, stops and the operator's own kinds always do.
pub fn check(tx: &Transaction, request: &Submission, checked: &Checked) -> Result<(), Refusal> {
    let more = match request.verb {
        _ if request.project.is_system() => return Ok(()),
        _ if request.spec.is_some() => growth(tx, request, checked),
        // These verbs store no spec, but each makes a job, events and deliveries.
        Verb::Start | Verb::Restart | Verb::Resume => 0,
        _ => return Ok(()),
    };
    if more < 0 {
        return Ok(());
    }
    // A small change, such as taking `protected` off, must be possible in a project that is full.
    if more == 0 || checked.metadata_only && more < RECORD_OVERHEAD {
        return check_overdraft(tx, &request.project);
    }
    if is_redis_short(tx) {
        let why = "Redis is nearly at its `maxmemory`, so nothing new is stored; deletes and stops still work";
        return Err(Refused::RedisFull.because(why));
    }
    check_limit(tx, &request.project, more, 1)
}
