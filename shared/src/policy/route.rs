//! Gateways' routes. A route is worked out from its records when it is read; `routes` has each sandbox, service and
//! flow by the version at which its route last changed, and `gateways` what each gateway last reported.

use super::kinds::{self, autoscale, node};
use super::transaction::{Depth, Handle, Read, Transaction, command, keys, read, to_json};
use super::{gateway_ports, queue};
use crate::model::access::KeyRef;
use crate::model::id::Id;
use crate::model::record::{ConnectionInfo, Project, PublishedPort, Record, Ref, TokenRecord};
use crate::model::spec::{Port, Protocol};
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, State};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

const GATEWAY_SILENCE_MS: u64 = 15_000;
/// After Redis has been down every gateway seems silent, until it next tries.
const GATEWAY_RETURN_MS: u64 = 2000;
const PAGE: usize = 50;
const DRAINS_CONSIDERED: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct BackendRecord {
    /// The id of the sandbox, the replica or the flow.
    pub id: Id,
    pub node: Id,
    pub ports: Vec<PublishedPort>,
}

/// The outcome for a request that finds no backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// The request is held, since a backend is expected.
    Open,
    /// The request is held, and wakes the resource.
    Asleep,
    Closed,
}

/// Who may use a route's host names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Public,
    Token,
    /// The route has no host names.
    Internal,
}

#[derive(Clone, Debug)]
pub struct Route {
    pub project: Project,
    pub kind: Kind,
    pub id: Id,
    pub name: String,
    pub state: State,
    pub standing: Readiness,
    pub access: Audience,
    /// For a sandbox: whether the ports that it has not declared need no token either.
    pub opens_all_ports: bool,
    /// How long the resource may go unused before it is idle, in milliseconds.
    pub idle_after: Option<u64>,
    pub hosts: Vec<String>,
    /// The ports in the resource's spec. During a deploy, a backend may have others.
    pub ports: Vec<Port>,
    /// The stable gateway port of each container port.
    pub gateway_ports: BTreeMap<u16, u16>,
    pub tokens: Vec<TokenRecord>,
    /// For a sandbox: the API keys that have its E2B tokens.
    pub e2b_keys: Vec<KeyRef>,
    /// Whether the sandbox is asleep, and only a request that is held wakes it. A report of activity may be of requests
    /// from before its pause.
    pub auto_resumes: bool,
    /// Whether gateways are to count the route's requests in flight, for `autoscale`.
    pub reports_load: bool,
    pub backends: Vec<BackendRecord>,
}

/// That a gateway has had requests for a resource.
#[derive(Debug)]
pub struct Activity {
    pub resource: Ref,
    /// The mean of the requests in flight since the last such count, if the route asks for one and one is due.
    pub in_flight: Option<f64>,
}

impl Route {
    /// Whether the spec has this port as one that speaks HTTP. With no port, whether it has any.
    pub fn declares_http(&self, port: Option<u16>) -> bool {
        self.ports.iter().any(|it| it.protocol != Protocol::Tcp && port.is_none_or(|port| port == it.port.0))
    }

    /// The record's route, with no backend and closed.
    pub(crate) fn closed(record: &Record) -> Self {
        Self {
            project: record.project.clone(),
            kind: record.kind.clone(),
            id: record.id.clone(),
            name: record.name.clone(),
            state: record.state.clone(),
            standing: Readiness::Closed,
            access: if record.is_public() { Audience::Public } else { Audience::Token },
            opens_all_ports: false,
            idle_after: record.idle_rule().map(|rule| rule.after),
            hosts: record.hosts().to_vec(),
            ports: record.ports().to_vec(),
            gateway_ports: record.workload.gateway_ports.clone(),
            tokens: record.workload.tokens.clone(),
            e2b_keys: Vec::new(),
            auto_resumes: false,
            reports_load: false,
            backends: Vec::new(),
        }
    }
}

#[derive(Debug)]
pub struct RouteChange {
    pub resource: Ref,
    /// The resource's route. `None` once the resource is deleted.
    pub route: Option<Route>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GatewayReport {
    pub version: String,
    pub domain: Option<String>,
    pub tcp_host: Option<String>,
    pub tcp_address: Option<IpAddr>,
    /// The gateway has every route as of this version.
    pub seen: u64,
    /// The backends that have left the gateway's routes, and still have requests in flight.
    pub busy: BTreeMap<Id, bool>,
}

#[derive(Debug)]
pub struct RoutePage {
    pub installation: Option<Id>,
    pub now: Moment,
    pub changes: Vec<RouteChange>,
    pub nodes: BTreeMap<Id, ConnectionInfo>,
    pub cursor: u64,
    pub more: bool,
    /// The resources that had requests, and that the project's quota keeps from waking.
    pub unwoken: Vec<Ref>,
    /// Whether a draining resource is waiting for gateways to report what they have seen.
    pub awaited: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Gateway {
    #[serde(skip)]
    pub id: String,
    #[serde(flatten)]
    pub report: GatewayReport,
    pub seen_at: Moment,
}

pub fn backend(record: &Record) -> Option<BackendRecord> {
    let backend = record.backend.clone()?;
    Some(BackendRecord { id: record.id.clone(), node: backend.node, ports: backend.ports })
}

/// The ref of the route that the record is served by, if it has one.
fn route_of(record: &Record) -> Option<Ref> {
    match record.kind {
        Kind::Replica => record.owner_ref(),
        _ => record.workload.has_route.then(|| record.reference.clone()),
    }
}

/// Notes that the record's route may have changed.
pub fn touch(tx: &mut Transaction, record: Handle) {
    if let Some(route) = route_of(&tx[record]) {
        tx.pending.routes.entry(route).or_default();
    }
}

pub fn gateways_read() -> Read {
    read!["HGETALL", keys::GATEWAYS]
}

/// The live gateways, and the silent ones. Gateways report often, and an older report only makes a rule wait longer.
pub fn gateways(tx: &Transaction) -> (Vec<Gateway>, Vec<Gateway>) {
    let stored = tx.unchecked(|| tx.read(gateways_read())).pairs().into_iter();
    let all = stored.filter_map(|(id, json)| Some(Gateway { id, ..serde_json::from_str(&json).ok()? }));
    all.partition(|gateway| gateway.seen_at.plus_ms(GATEWAY_SILENCE_MS) > tx.now)
}

/// Whether a gateway may have had requests, up to `asked_at`, that it has yet to report. If so it is asked to report.
pub fn awaits_reports(tx: &mut Transaction, asked_at: Moment) -> bool {
    let (live, silent) = gateways(tx);
    let is_awaited = !silent.is_empty() && tx.now < asked_at.plus_ms(GATEWAY_RETURN_MS)
        || live.iter().any(|gateway| gateway.seen_at < asked_at);
    if is_awaited {
        tx.write(command!["publish", keys::ROUTES, ""]);
    }
    is_awaited
}

/// Whether a silent gateway may still serve the routes that it has.
fn may_still_serve(tx: &Transaction, gateway: &Gateway) -> bool {
    gateway.seen_at.plus_ms(gateway_ports::REST_MS) > tx.now
}

/// A gateway that is cut off from Redis goes on serving the routes that it has, and cannot report their requests.
pub fn may_be_served_unseen(tx: &Transaction, record: Handle) -> bool {
    gateways(tx).1.iter().any(|gateway| gateway.seen_at >= tx[record].created_at && may_still_serve(tx, gateway))
}

/// Called when a record's container has just left its route. The container is left alone until the gateways have let go
/// of it, or for `timeout_ms`.
pub fn withdraw(tx: &mut Transaction, record: Handle, timeout_ms: u64) {
    let Some(route) = route_of(&tx[record]) else { return };
    tx[record].workload.drain_deadline = Some(tx.now.plus_ms(timeout_ms));
    let reference = tx[record].reference.clone();
    tx.pending.routes.entry(route).or_default().push(reference);
}

/// The read of the version at which a record left its route.
pub fn withdrawn_read(record: &Ref) -> Read {
    Read::field(keys::WITHDRAWN, record.as_str())
}

/// The deadline of the record's drain, if a live gateway may still send the record requests, or has some in flight.
pub fn draining_until(tx: &Transaction, record: Handle) -> Option<Moment> {
    let deadline = tx[record].workload.drain_deadline.filter(|deadline| *deadline > tx.now)?;
    let version = tx.read(withdrawn_read(&tx[record].reference)).number() as u64;
    let holds_on = |Gateway { report, .. }: &Gateway| report.seen < version || report.busy.contains_key(&tx[record].id);
    gateways(tx).0.iter().any(holds_on).then_some(deadline)
}

pub fn end_drain(tx: &mut Transaction, record: Handle) {
    if tx[record].workload.drain_deadline.is_some() {
        tx[record].workload.drain_deadline = None;
        tx.write(command!["HDEL", keys::WITHDRAWN, tx[record].reference]);
    }
}

/// Whether the record's view needs the host of the gateways' ports.
pub fn shows_tcp_host(record: &Record) -> bool {
    !record.workload.gateway_ports.is_empty() || record.kind == Kind::Service && !record.service().awaits.is_empty()
}

pub fn tcp_host_read() -> Read {
    Read::field(keys::META, "tcp_host")
}

pub fn tcp_addresses_read() -> Read {
    Read::field(keys::META, "tcp_addresses")
}

/// The host at which users and services reach the gateways' ports; `None` if there are live gateways and none of them
/// forwards ports.
pub fn tcp_host(tx: &Transaction) -> Option<String> {
    let (host, (live, _)) = (tx.read(tcp_host_read()).text(), gateways(tx));
    host.filter(|_| live.is_empty() || live.iter().any(|gateway| gateway.report.tcp_host.is_some()))
}

/// Returns false if the resource is idle and cannot be woken.
pub fn note_activity(tx: &mut Transaction, gateway: &str, activity: &Activity) -> bool {
    let Some(record) = tx.get(&activity.resource).filter(|record| !tx[*record].is_deleted()) else { return true };
    if let Some(requests) = activity.in_flight {
        autoscale::report(tx, record, gateway, requests);
    }
    kinds::of(&tx[record].kind).used(tx, record).is_ok()
}

fn changes_read(after: u64) -> Read {
    read!["ZRANGEBYSCORE", keys::ROUTES, after + 1, "+inf", "WITHSCORES", "LIMIT", 0, PAGE].follow(Depth::Work, "", 2)
}

fn page_reads(after: u64) -> [Read; 7] {
    let meta = |field| Read::field(keys::META, field);
    let drains = read!["COUNT_AHEAD", keys::DRAINING];
    [
        changes_read(after),
        meta("installation"),
        meta("route_version"),
        drains,
        tcp_host_read(),
        tcp_addresses_read(),
        gateways_read(),
    ]
}

/// Stores a gateway's report, and asks for what [`page`] and [`tidy`] read.
pub fn report(tx: &mut Transaction, id: &str, report: &GatewayReport, after: u64) {
    let gateway = Gateway { id: id.into(), report: report.clone(), seen_at: tx.now };
    tx.write(command!["HSET", keys::GATEWAYS, id, to_json(&gateway)]);
    tx.pending.then_reads.extend(page_reads(after));
}

/// One page of the routes that have changed since the version `after`.
pub fn page(tx: &Transaction, after: u64) -> RoutePage {
    let [changed, installation, version, drains, ..] = page_reads(after).map(|read| tx.read(read));
    let (changed, mut nodes) = (changed.pairs(), BTreeMap::new());
    let mut describe = |resource: Ref| {
        let record = tx.get_at(&resource, Depth::Work).filter(|record| !tx[*record].is_deleted());
        let route = record.and_then(|record| kinds::of(&tx[record].kind).route(tx, record));
        for backend in route.iter().flat_map(|route| &route.backends) {
            let node = tx.get(&node::reference(&backend.node));
            nodes.extend(node.map(|node| (backend.node.clone(), node::connection_info(tx, node))));
        }
        RouteChange { resource, route }
    };
    let resources = changed.iter().map(|(resource, _)| Ref::from(resource.as_str()));
    let changes = resources.filter_map(|resource| tx.isolated(|| tx.unchecked(|| describe(resource)))).collect();
    let last = changed.get(PAGE - 1).and_then(|(_, version)| version.parse().ok());
    RoutePage {
        installation: installation.text().map(|id| id.as_str().into()),
        now: tx.now,
        changes,
        nodes,
        cursor: last.unwrap_or(version.number() as u64),
        more: last.is_some(),
        unwoken: Vec::new(),
        awaited: drains.exists(),
    }
}

/// Forgets the gateways that have been silent until they dropped their routes, and keeps the stored `tcp_host` to one
/// that a live gateway reports. That host stays while any still does, so gateways with different hosts do not take turns.
/// It also keeps the list of the addresses that the gateways have stable ports on.
pub fn tidy(tx: &mut Transaction, own: &GatewayReport) {
    let ((live, silent), stored) = (gateways(tx), tx.read(tcp_host_read()).text());
    for dead in silent.iter().filter(|gateway| !may_still_serve(tx, gateway)).collect::<Vec<_>>() {
        tx.write(command!["HDEL", keys::GATEWAYS, dead.id]);
    }
    let bound =
        live.iter().chain(&silent).filter_map(|gateway| gateway.report.tcp_address).filter(|it| !it.is_unspecified());
    let bound = Vec::from_iter(BTreeSet::from_iter(bound).iter().map(IpAddr::to_string)).join(" ");
    if tx.read(tcp_addresses_read()).as_str() != bound {
        tx.set_field(keys::META, "tcp_addresses", Some(bound));
        super::network::note_change(tx);
    }
    let is_upheld = stored.is_some() && live.iter().any(|gateway| gateway.report.tcp_host == stored);
    if own.tcp_host.is_some() && own.tcp_host != stored && !is_upheld {
        tx.set_field(keys::META, "tcp_host", own.tcp_host.clone());
        super::network::note_change(tx);
    }
}

/// Some of the draining records that the gateways have let go of.
pub fn drained(tx: &Transaction) -> Vec<Ref> {
    let draining = tx.refs(read!["ZRANDMEMBER", keys::DRAINING, DRAINS_CONSIDERED].and_records(Depth::View));
    let is_let_go = |record: &Ref| tx.brief(record).is_some_and(|record| draining_until(tx, record).is_none());
    draining.into_iter().filter(|record| tx.isolated(|| is_let_go(record)) == Some(true)).collect()
}

/// Ends a record's drain if the gateways have let go of it, and wakes the record.
pub fn finish_drain(tx: &mut Transaction, resource: &Ref) {
    let record = tx.get_at(resource, Depth::View).filter(|record| tx[*record].workload.drain_deadline.is_some());
    if let Some(record) = record.filter(|record| draining_until(tx, *record).is_none()) {
        end_drain(tx, record);
        queue::wake(tx, record);
    }
}
