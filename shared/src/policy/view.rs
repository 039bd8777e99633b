//! A record with all that the API shows of it.

use super::kinds::{fleet, node, pool, service};
use super::queue::{job, wait_queue};
use super::transaction::{Handle, Transaction};
use super::{quota, route};
use crate::model::record::{Record, ResourceView};
use crate::model::vocabulary::Kind;

/// The resource with its newest job.
pub fn of(tx: &Transaction, record: Handle) -> ResourceView {
    with_job(tx, record, job::newest(tx, record))
}

pub fn with_job(tx: &Transaction, handle: Handle, job: Option<Handle>) -> ResourceView {
    let (record, body) = (&tx[handle], tx.body(handle));
    let is = |kind| record.kind == kind;
    let mut shown = Record { body: None, status: None, ..record.clone() };
    if is(Kind::Node) {
        shown.node_mut().capacity = node::capacity(tx, handle);
    }
    // A flow's endpoints are named under the gateways' domain, since sidecars have no setting for it.
    let domain = || route::gateways(tx).0.into_iter().find_map(|gateway| gateway.report.domain);
    ResourceView {
        record: shown,
        spec: body.spec.clone(),
        status: record.status.clone(),
        job: job.map(|job| (&tx[job]).into()),
        base: body.base.clone().filter(|_| !is(Kind::Template)),
        pool: is(Kind::Template).then(|| pool::summary(tx, handle)),
        fleet: is(Kind::Fleet).then(|| fleet::summary(tx, handle)),
        service: is(Kind::Service).then(|| service::summary(tx, handle)),
        domain: (is(Kind::Flow) && record.workload.has_route).then(domain).flatten(),
        tcp_host: route::shows_tcp_host(record).then(|| route::tcp_host(tx)).flatten(),
        draining_until: route::draining_until(tx, handle),
        outlook: wait_queue::outlook(tx, handle),
        node_note: node::note_for(tx, handle),
        used: is(Kind::Project).then(|| quota::used(tx, &record.name.as_str().into())),
    }
}
