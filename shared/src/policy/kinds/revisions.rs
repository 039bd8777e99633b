//! A service's revisions, and the deploy from its stable revision to its target.

use super::secret;
use crate::model::api::Failure;
use crate::model::record::{KeptRevision, RevisionRecord, ServiceRecord};
use crate::policy::transaction::{Handle, Transaction};
use crate::policy::{event, gateway_ports};
use std::collections::BTreeSet;

const REVISIONS_KEPT: u64 = 20;

pub fn release_name(number: u64) -> String {
    format!("release:{number}")
}

/// The release that the revision with this number runs.
pub fn release(tx: &Transaction, service: Handle, number: u64) -> Option<String> {
    tx.text(service, &release_name(number))
}

/// The revisions that the service keeps, newest first.
pub fn kept(tx: &Transaction, service: Handle) -> Vec<KeptRevision> {
    let with_release = |revision: &RevisionRecord| {
        Some(KeptRevision { revision: revision.clone(), release: release(tx, service, revision.number)? })
    };
    tx[service].service().revisions.values().rev().filter_map(with_release).collect()
}

fn conclude(service: &mut ServiceRecord, number: Option<u64>, outcome: &str, error: Option<Failure>) {
    if let Some(revision) = number.and_then(|number| service.revisions.get_mut(&number)) {
        revision.outcome = outcome.into();
        revision.error = error;
    }
}

/// Has the service hold a gateway port for each port of every spec that may yet be running.
pub fn hold_ports(tx: &mut Transaction, record: Handle) {
    let service = tx[record].service();
    let revisions = service.stable_revision().into_iter().chain(service.target_revision());
    let ports = service.admission.ports.iter().chain(revisions.flat_map(|revision| &revision.ports));
    let ports = ports.filter(|_| !tx[record].is_deleted()).map(|port| port.port.0).collect();
    gateway_ports::hold(tx, record, &ports);
}

/// `number` is `None` if there is nothing to run.
pub fn aim(tx: &mut Transaction, record: Handle, number: Option<u64>) {
    if let Some(number) = number {
        tx.body_mut(record).base = release(tx, record, number);
    }
    let service = tx[record].service_mut();
    service.target = number;
    if service.is_deploying() {
        conclude(service, number, "deploying", None);
    }
    let unresolved = service.target_revision().filter(|revision| revision.resolved.is_none());
    service.awaits = unresolved.map(|revision| revision.requires.clone()).unwrap_or_default();
}

/// A replica has copies of what it needs, so only the revisions that may be aimed for again have to stay.
fn prune(tx: &mut Transaction, record: Handle, kept_from: u64) {
    let (project, service) = (tx[record].project.clone(), tx[record].service_mut());
    let stable = service.stable;
    let dropped: Vec<_> = service.revisions.extract_if(..kept_from, |number, _| Some(*number) != stable).collect();
    for (number, revision) in dropped {
        tx.set_text(record, &release_name(number), None);
        revision.secrets.values().for_each(|used| secret::count_use(tx, &project, used, -1));
    }
}

pub fn forget_all(tx: &mut Transaction, record: Handle) {
    tx[record].service_mut().stable = None;
    tx[record].service_mut().target = None;
    prune(tx, record, u64::MAX);
}

/// Forgets the logs of tasks that are not in the stable revision, the target, or their index's last replica.
fn forget_logs(tx: &mut Transaction, record: Handle) {
    let service = tx[record].service();
    let revisions = service.stable_revision().into_iter().chain(service.target_revision());
    let current: BTreeSet<_> = revisions.flat_map(|revision| &revision.tasks).map(String::as_str).collect();
    let is_outdated = |name: &&String| {
        let Some((index, task)) = name.strip_prefix("last_logs:").and_then(|rest| rest.split_once(':')) else {
            return false;
        };
        let last = index.parse().ok().and_then(|index| service.last_replicas.get(&index));
        !current.contains(task) && last.is_none_or(|last| last.tasks.iter().all(|own| own != task))
    };
    let outdated: Vec<_> = tx[record].texts.keys().filter(is_outdated).cloned().collect();
    outdated.iter().for_each(|name| tx.set_text(record, name, None));
}

/// Numbers a revision, and deploys it in place of any deploy that is under way.
pub fn revise(tx: &mut Transaction, record: Handle, revision: RevisionRecord, release: String) {
    let (project, at, actor) = (tx[record].project.clone(), tx.now, Some(tx.actor()));
    revision.secrets.values().for_each(|used| secret::count_use(tx, &project, used, 1));
    let service = tx[record].service_mut();
    if service.is_deploying() {
        conclude(service, service.target, "superseded", None);
    }
    service.revision += 1;
    let number = service.revision;
    service.revisions.insert(number, RevisionRecord { number, at, actor, ..revision });
    tx.set_text(record, &release_name(number), Some(release));
    aim(tx, record, Some(number));
    prune(tx, record, (number + 1).saturating_sub(REVISIONS_KEPT));
    forget_logs(tx, record);
}

/// Makes the target the stable revision. From here on, only a new deploy can go back to an earlier revision.
pub fn commit(tx: &mut Transaction, record: Handle) {
    let service = tx[record].service_mut();
    conclude(service, service.stable, "replaced", None);
    service.stable = service.target;
    conclude(service, service.stable, "live", None);
    let reason = service.stable.map(|number| format!("revision {number}"));
    hold_ports(tx, record);
    event::note(tx, record, "deployed", reason);
}

/// Gives up on the deploy that is under way, which has failed or been cancelled, and aims for the stable revision again.
pub fn call_off(tx: &mut Transaction, record: Handle) {
    let (failure, service) = (tx[record].error.clone(), tx[record].service_mut());
    let (target, stable) = (service.target, service.stable);
    conclude(service, target, if failure.is_some() { "failed" } else { "cancelled" }, failure);
    service.called_off = target;
    if let Some((from, to)) = target.zip(stable) {
        event::note(tx, record, "rolled_back", Some(format!("from revision {from} to {to}")));
    }
    aim(tx, record, stable);
}
