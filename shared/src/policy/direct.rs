//! Calls that go straight from a gateway to a guest, and the tokens that allow them. Their bytes never cross Redis, but
//! each is checked there as a relayed call is, and keeps its resource awake.

use super::call::{self, Callee, Need, Reach};
use super::kinds::node;
use super::request::{self, idempotency};
use super::transaction::{Depth, Read, Transaction, command, keys, read, to_json};
use super::{budget, route, timer};
use crate::model::access::KeyRef;
use crate::model::id::Id;
use crate::model::record::{Allocation, ConnectionInfo, Project, Ref, StoredAllocation};
use crate::model::refusal::{Refusal, Refused};
use crate::model::time::Moment;
use serde::{Deserialize, Serialize};

/// Each open call holds some of a gateway's memory.
const MAX_OPEN: i64 = 256;

/// What a token from `connect` allows. Only the token's digest is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub project: Project,
    pub callee: Callee,
    pub key: KeyRef,
    pub expires_at: Moment,
}

/// Stores a grant that lasts for `ttl` milliseconds, for the resource that its callee names now. Returns it as stored.
pub fn grant(tx: &mut Transaction, digest: &str, grant: &Grant, ttl: u64) -> Result<Grant, Refusal> {
    let owner = request::find(tx, &grant.project, &grant.callee.kind, &grant.callee.target, Depth::View)?;
    if !route::gateways(tx).0.iter().any(|gateway| gateway.report.domain.is_some()) {
        return Err(Refused::NoGateway.because("no gateway with DAVIT_DOMAIN is running; start `davit gateway`"));
    }
    budget::check_overdraft(tx, &grant.project)?;
    let callee = Callee { target: tx[owner].id.to_string(), ..grant.callee.clone() };
    let grant = Grant { callee, expires_at: tx.now.plus_ms(ttl), ..grant.clone() };
    idempotency::remember_for(tx, &grant.project, &keys::grant(digest), &to_json(&grant), ttl);
    Ok(grant)
}

pub fn find_grant(tx: &Transaction, digest: &str) -> Result<Grant, Refusal> {
    let found = tx.read(read!["GET", keys::grant(digest)]).json::<Grant>().filter(|grant| grant.expires_at > tx.now);
    found
        .ok_or_else(|| Refused::Unauthorized.because("the token is not valid, or has expired; `connect` gives another"))
}

/// A container, and the way to its node.
#[derive(Clone)]
pub struct Location {
    pub allocation: Allocation,
    pub container: String,
    pub node: ConnectionInfo,
}

/// Where a record's container is: that of `task`, if it has several.
pub fn locate(tx: &Transaction, record: &Ref, task: Option<&str>) -> Result<Location, Refusal> {
    let stored = tx.get(record).into_iter().flat_map(|record| tx.body(record).allocations.values());
    let stored = stored.filter(|it| task.is_none() || it.task.as_deref() == task);
    let allocations: Vec<_> = stored.filter_map(StoredAllocation::parse).collect();
    let found = Allocation::primary(&allocations).and_then(|allocation| {
        let node = tx.get(&node::reference(&allocation.node.id)).filter(|node| !tx[*node].forced)?;
        let container = allocation.progress.container_id.clone()?;
        Some(Location { allocation: allocation.clone(), container, node: node::connection_info(tx, node) })
    });
    found.ok_or_else(|| Refused::NotRunning.because("it has no container"))
}

/// Opens a call. Returns the resource that it keeps awake, and its container; or `None` if the callee had gone idle,
/// and is being woken.
pub fn open(
    tx: &mut Transaction,
    id: &Id,
    grant: &Grant,
    once: Option<&str>,
) -> Result<Option<(Ref, Location)>, Refusal> {
    let Reach::Live { owner, record, task, .. } = call::reach(tx, &grant.project, &grant.callee, Need::Run)? else {
        return Ok(None);
    };
    let resource = tx[owner].reference.clone();
    if !tx.holds(Read::at_most(MAX_OPEN - 1, [read!["COUNT_AHEAD", keys::calls_of(&resource)]])) {
        let why = format!("{MAX_OPEN} calls into it are open; try again when one has ended");
        return Err(Refusal { retry_after: Some(1), ..Refused::StreamBudget.because(why) });
    }
    let location = locate(tx, &tx[record].reference, task.as_deref())?;
    once.map(|key| call::use_once(tx, &grant.project, key)).transpose()?;
    renew(tx, id, &resource);
    timer::touch(tx, owner);
    Ok(Some((resource, location)))
}

/// Keeps a resource awake for a while longer, as `lua/lib/call.lua` does for a relayed call.
pub fn renew(tx: &mut Transaction, id: &Id, resource: &Ref) {
    tx.write(command!["ZADD", keys::calls_of(resource), tx.now.plus_ms(call::LEASE_MS), id]);
    tx.write(command!["PEXPIRE", keys::calls_of(resource), call::LEASE_MS]);
}

pub fn close(tx: &mut Transaction, id: &Id, resource: &Ref) {
    tx.write(command!["ZREM", keys::calls_of(resource), id]);
    if let Some(record) = tx.get(resource).filter(|record| !tx[*record].is_deleted()) {
        timer::touch(tx, record);
    }
}
