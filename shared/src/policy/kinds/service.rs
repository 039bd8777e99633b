//! Services. `deploy` drafts their revisions, `revisions` keeps those, `replica` has their replicas, and `autoscale`
//! says how many.

use super::deploy::{Deploy, draft, fields_of, outdated};
use super::{Rules, autoscale, check_count, fleet, replica, revisions};
use crate::model::api::{Change, Failure};
use crate::model::record::{
    Charge, Home, Project, Record, Ref, ReplicaMigration, Required, Reservation, Resolved, RevisionRecord, ServiceView,
};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Admission, ServiceFields};
use crate::model::vocabulary::{Action, Desired, Kind, State};
use crate::policy::call::Need;
use crate::policy::disk_quota::{self, Demand};
use crate::policy::placement::check_capabilities;
use crate::policy::queue::holder::{self, Changes};
use crate::policy::request::{self, Checked, Request, Submission, Verb};
use crate::policy::route::{self, Audience, BackendRecord, Readiness, Route};
use crate::policy::transaction::{Depth, Handle, Transaction, keys, read};
use crate::policy::volumes::{origin, recovery};
use crate::policy::{event, gateway_ports, queue, quota, timer, usage, volumes};
use std::collections::{BTreeMap, BTreeSet};

const MAX_SERVICES: i64 = 500;
/// For this long after a service is woken, an exec waits for its replica.
const LONGEST_WAKE_MS: u64 = 60 * 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct NewReplica {
    pub index: u32,
    pub revision: u64,
    /// Whether the replica gets requests whenever it is ready.
    pub routed: bool,
    pub migration: Option<ReplicaMigration>,
}

/// The change that a service's holder asks for. The default changes nothing, and only reads the service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServiceChange {
    /// The resolved values of the target revision.
    pub resolved: Option<Resolved>,
    pub add: Vec<NewReplica>,
    /// The replicas that are to be routed.
    pub admit: Vec<Ref>,
    /// The replicas that may now copy their volumes.
    pub let_copy: Vec<Ref>,
    pub retire: Vec<Ref>,
    pub pause: Vec<Ref>,
    pub resume: Vec<Ref>,
    /// Whether the target becomes the stable revision.
    pub commit: bool,
}

pub struct Service;

/// The chain by which one of the `required` services leads back to `start`, if there is one.
fn find_cycle(
    tx: &Transaction,
    (project, start): (&Project, &str),
    required: &BTreeSet<String>,
    seen: &mut BTreeSet<String>,
) -> Option<String> {
    required.iter().find_map(|name| {
        if name == start {
            return Some(format!(" requires {name}"));
        }
        let other = seen.insert(name.clone()).then(|| tx.find(project, &Kind::Service, name))??;
        Some(format!(" requires {name}{}", find_cycle(tx, (project, start), &tx[other].service().requires, seen)?))
    })
}

fn check_spec(tx: &Transaction, request: &Submission, checked: &Checked) -> Result<(), Refusal> {
    let Some((fields, release)) = fields_of(request) else { return Ok(()) };
    let (project, record) = (&request.project, checked.record);
    check_count(tx, request, checked, MAX_SERVICES)?;
    // A change of `idle` makes no new replica, and so never comes to placement.
    if let Some((service, idle)) = record.zip(fields.idle.as_ref()) {
        let check = |replica| tx.unchecked(|| check_capabilities(tx, replica, &idle.capabilities));
        replica::all(tx, service).into_iter().try_for_each(check).map_err(|refusal| refusal.at("idle"))?;
    }
    let name = record.map_or(&request.target, |record| &tx[record].name);
    if let Some(cycle) = find_cycle(tx, (project, name), &release.requires, &mut BTreeSet::new()) {
        return Err(Refused::RequiresCycle.because(format!("would make a cycle: {name}{cycle}")).at("requires"));
    }
    if request.action != Some(Action::Scale) {
        fleet::check_exists(tx, request.fleet.as_ref())?;
    }
    gateway_ports::check(tx, project, record, &fields.ports.iter().map(|port| port.port.0).collect())?;
    record.map_or(Ok(()), |record| volumes::check_growth(tx, record, fields.volumes.as_ref()))
}

fn check_origins(tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
    match (&request.admission, checked.record) {
        (Admission::Recovery(fields), Some(record)) => checked.recoveries = recovery::plan(tx, record, fields)?,
        (Admission::Service(_, release), Some(record)) => {
            origin::check_unchanged(&Kind::Service, &release.origins, &tx[record].service().origins)?;
        }
        (Admission::Service(fields, release), None) => {
            let chosen = origin::resolve(tx, &request.project, &release.origins, fields.volumes.as_ref())?;
            checked.origins = origin::without_root(chosen, "a service keeps only volumes")?;
        }
        _ => {}
    }
    Ok(())
}

/// The quota charge for the service's replicas, of the largest of these revisions. Their volumes count even with no revision.
fn charge(ServiceFields { replicas, volumes, .. }: &ServiceFields, revisions: &[Option<&RevisionRecord>]) -> Charge {
    let most = revisions.iter().flatten().map(|revision| revision.charged).reduce(|a, b| a.peak(b)).unwrap_or_default();
    let root = revisions.iter().flatten().map(|revision| revision.disk.mib).max().unwrap_or(0);
    let each = [1, most.millicores.into(), most.mib.into(), root + disk_quota::of_volumes(volumes.as_ref())];
    let [sandboxes, millicores, mib, disk] = each.map(|amount: u64| amount * u64::from(*replicas));
    Charge { sandboxes, millicores, mib, disk }
}

/// Called when something that the service's planner goes by has changed.
pub fn notify(tx: &mut Transaction, service: Handle) {
    tx[service].service_mut().view += 1;
    queue::wake(tx, service);
}

pub fn fall_asleep(tx: &mut Transaction, service: Handle) {
    tx[service].service_mut().asleep = true;
    event::note(tx, service, "idle", None);
    route::touch(tx, service);
    notify(tx, service);
    timer::arm(tx, service);
}

fn backends(tx: &Transaction, service: Handle) -> Vec<BackendRecord> {
    let replicas = replica::all(tx, service).into_iter().filter(|_| tx[service].desired == Desired::Running);
    replicas.filter(|replica| replica::is_serving(&tx[*replica])).filter_map(|it| route::backend(&tx[it])).collect()
}

fn can_be_reached(tx: &Transaction, record: Handle) -> bool {
    let service = tx[record].service();
    service.stable.is_some() && (service.asleep || !backends(tx, record).is_empty())
}

/// Those of the named services that exist, as a workload that requires them sees them.
pub fn required(tx: &Transaction, project: &Project, names: &BTreeSet<String>) -> BTreeMap<String, Required> {
    let describe = |name: &String| {
        let other = tx.find_at(project, &Kind::Service, name, Depth::View)?;
        let ports = tx[other].service().stable_revision().map(|stable| stable.ports.clone()).unwrap_or_default();
        let gateway_ports = tx[other].workload.gateway_ports.clone();
        Some((name.clone(), Required { is_up: can_be_reached(tx, other), ports, gateway_ports }))
    };
    names.iter().filter_map(describe).collect()
}

/// All that the service's planner goes by, and that the API shows.
pub fn summary(tx: &Transaction, handle: Handle) -> ServiceView {
    let (record, service) = (&tx[handle], tx[handle].service());
    let standing = |node| replica::node_standing(tx, node);
    let reservations = record.groups.iter();
    ServiceView {
        view: service.view,
        asleep: service.asleep,
        scaled_to: service.scaled_to,
        target: service.target_revision().cloned(),
        stable: service.stable_revision().cloned(),
        replicas: replica::all(tx, handle).into_iter().map(|replica| replica::describe(tx, replica)).collect(),
        homes: service
            .homes
            .iter()
            .map(|(index, home)| Home { index: *index, node: standing(&home.node.id) })
            .collect(),
        stays_until: service.stays_until.clone(),
        reservations: (reservations.map(|it| (it, standing(&it.node.id).condition)))
            .map(|(group, condition)| Reservation { group: group.id.clone(), index: group.index, condition })
            .collect(),
        required: required(tx, &record.project, &service.awaits),
    }
}

/// Changes a service's replicas as its planner asks, all at once. If the service has changed since the `view` that the
/// planner went by, only what has been resolved is stored.
pub fn reconcile(tx: &mut Transaction, record: Handle, changes: &Changes, view: u64, change: &ServiceChange) {
    if let Some(resolved) = &change.resolved {
        let service = tx[record].service_mut();
        service.awaits.clear();
        if let Some(revision) = service.target.and_then(|target| service.revisions.get_mut(&target)) {
            revision.resolved = Some(resolved.clone());
            revision.inherited = None;
        }
    }
    if view != tx[record].service().view {
        return;
    }
    holder::apply(tx, record, changes, None);
    for replica in change.admit.iter().filter_map(|replica| tx.brief(replica)).collect::<Vec<_>>() {
        tx[replica].replica_mut().routed = true;
        route::touch(tx, record);
    }
    for replica in change.let_copy.iter().filter_map(|replica| tx.brief(replica)).collect::<Vec<_>>() {
        tx[replica].replica_mut().migration.iter_mut().for_each(|migration| migration.may_copy = true);
        queue::interrupt(tx, replica);
    }
    for (verb, replicas) in
        [(Verb::Delete, &change.retire), (Verb::Pause, &change.pause), (Verb::Resume, &change.resume)]
    {
        for replica in replicas {
            tx.get_at(replica, Depth::Work).into_iter().for_each(|replica| request::order(tx, replica, verb));
        }
    }
    change.add.iter().for_each(|wanted| replica::add(tx, record, wanted));
    if change.commit {
        revisions::commit(tx, record);
    }
}

fn wake(tx: &mut Transaction, service: Handle) {
    if tx[service].service().asleep {
        tx[service].service_mut().asleep = false;
        tx[service].service_mut().woken_at = Some(tx.now);
        event::set_state(tx, service, State::Starting);
        route::touch(tx, service);
        notify(tx, service);
    }
    timer::touch(tx, service);
}

impl Rules for Service {
    fn has_news(&self, tx: &Transaction, record: Handle, request: &Request) -> bool {
        match (request.verb, &request.action, fields_of(request)) {
            (Verb::Start, ..) => tx[record].service().target.is_none(),
            _ if tx[record].parked => true,
            (_, Some(action), _) => *action == Action::Rollback,
            (_, None, fields) => fields.is_some_and(|(_, release)| outdated(tx, Some(&tx[record]), release).is_some()),
        }
    }

    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        if let Some(record) = checked.record.filter(|it| request.verb == Verb::Delete && tx[*it].is_protected()) {
            let why = format!("service `{}` is protected; set `protected: false` first", tx[record].name);
            return Err(Refused::Protected.because(why));
        }
        if matches!(request.verb, Verb::Delete | Verb::Stop) {
            return Ok(());
        }
        check_spec(tx, request, checked)?;
        check_origins(tx, request, checked)?;
        checked.deploy = draft(tx, checked.record, request)?;
        let service = checked.record.map(|record| tx[record].service());
        let none = ServiceFields::default();
        let fields = fields_of(request).map(|(fields, _)| fields).or(service.map(|it| &it.admission)).unwrap_or(&none);
        let grows =
            service.is_none_or(|it| fields.replicas > it.admission.replicas || fields.volumes != it.admission.volumes);
        if let Some((_, release)) = fields_of(request).filter(|_| grows || checked.deploy.is_some()) {
            disk_quota::check_bounded(tx, &request.project, fields.volumes.as_ref(), release.disk.is_bounded)?;
        }
        // A failed deploy goes back to the stable revision, so the stable revision counts too.
        let target =
            checked.deploy.as_ref().map(|deploy| &deploy.revision).or(service.and_then(|it| it.target_revision()));
        let revisions = [target, service.and_then(|service| service.stable_revision())];
        let demand =
            charge(fields, if checked.desired(tx, request.verb) == Desired::Running { &revisions } else { &[] });
        checked.demand = Some(demand);
        let demand = Demand { charge: demand, volumes: fields.volumes.as_ref(), replicas: fields.replicas };
        disk_quota::check(tx, &request.project, demand, (checked.record, &[]), &checked.origins)
    }

    /// An update must not show a service that is stopped as deploying.
    fn before(&self, _: &mut Transaction, request: &mut Submission, checked: &mut Checked) {
        if request.verb == Verb::Put && checked.record.is_some() {
            request.state = None;
        }
    }

    fn after(&self, tx: &mut Transaction, record: Handle, request: &Submission, checked: Checked) {
        if let Some((fields, release)) = fields_of(request) {
            tx[record].workload.has_route = true;
            let replicas_before = tx[record].service().wanted_replicas();
            tx[record].service_mut().admission = fields.clone();
            autoscale::apply(tx, record, replicas_before);
            tx[record].service_mut().requires = release.requires.clone();
            if checked.change == Change::Created {
                tx[record].service_mut().origins = origin::as_text(&release.origins);
                (0..fields.replicas.max(1))
                    .for_each(|index| _ = origin::apply(tx, record, Some(index), &checked.origins));
            }
            volumes::apply_policies(tx, record);
            if tx.as_stored(record).is_some_and(|stored| stored.labels != request.labels) {
                replica::all(tx, record).into_iter().for_each(|replica| usage::note(tx, replica));
            }
        }
        recovery::recover(tx, record, &checked.recoveries);
        if !checked.metadata_only {
            tx[record].service_mut().asleep = false;
            tx[record].service_mut().called_off = None;
        }
        if let Some(Deploy { revision, release, .. }) = checked.deploy {
            revisions::revise(tx, record, revision, release);
            if tx[record].desired == Desired::Running {
                event::set_state(tx, record, State::Deploying);
            }
        }
        if let Some(demand) = checked.demand {
            quota::raise(tx, record, demand);
        }
        if request.verb == Verb::Delete {
            tx[record].service_mut().awaits.clear();
        }
        revisions::hold_ports(tx, record);
        timer::touch(tx, record);
    }

    fn repeated(&self, tx: &mut Transaction, record: Handle, verb: Verb) {
        if verb == Verb::Start {
            wake(tx, record);
        }
    }

    fn observed(&self, tx: &mut Transaction, record: Handle, previous: &State, _: Option<&Failure>) {
        timer::note_state(tx, record, previous);
    }

    fn settled(&self, tx: &mut Transaction, record: Handle, is_done: bool) {
        if tx[record].is_deleted() {
            return;
        }
        let is_leaving = |replica: Handle| tx[replica].is_deleted() && tx[replica].state != State::Deleted;
        if is_done && !replica::all(tx, record).into_iter().any(is_leaving) {
            let service = tx[record].service();
            let running = service.target_revision().filter(|_| tx[record].desired == Desired::Running);
            tx[record].workload.charge = Some(charge(&service.admission, &[running]));
        }
        let waiting =
            tx.refs(read!["SMEMBERS", keys::awaiting(&tx[record].project, &tx[record].name)].and_records(Depth::Brief));
        if !waiting.is_empty() && can_be_reached(tx, record) {
            waiting.iter().for_each(|other| tx.brief(other).into_iter().for_each(|other| notify(tx, other)));
        }
    }

    fn parked(&self, tx: &mut Transaction, record: Handle) {
        if tx[record].service().is_deploying() {
            revisions::call_off(tx, record);
        }
    }

    /// Only a deploy can be undone, and only until its last index has gone over to the new revision.
    fn is_committed(&self, record: &Record) -> bool {
        record.desired != Desired::Running || !record.service().is_deploying()
    }

    fn demand(&self, record: &Record) -> Option<Charge> {
        let service = record.service();
        let called_off = service.called_off.and_then(|number| service.revisions.get(&number));
        Some(charge(&service.admission, &[called_off, service.stable_revision()]))
    }

    fn retried(&self, tx: &mut Transaction, record: Handle) {
        if let Some(number) = tx[record].service_mut().called_off.take() {
            revisions::aim(tx, record, Some(number));
        }
        tx[record].service_mut().asleep = false;
        revisions::hold_ports(tx, record);
    }

    fn route(&self, tx: &Transaction, handle: Handle) -> Option<Route> {
        let (record, service) = (&tx[handle], tx[handle].service());
        let is_closed =
            record.desired != Desired::Running || service.target.is_none() || service.admission.replicas == 0;
        Some(Route {
            standing: match service.asleep {
                _ if is_closed => Readiness::Closed,
                true => Readiness::Asleep,
                false => Readiness::Open,
            },
            access: if record.is_public() { Audience::Public } else { Audience::Internal },
            ports: service.target_revision().map_or(&service.admission.ports, |target| &target.ports).clone(),
            reports_load: service.admission.autoscale.is_some(),
            backends: backends(tx, handle),
            ..Route::closed(record)
        })
    }

    fn used(&self, tx: &mut Transaction, record: Handle) -> Result<(), Refusal> {
        wake(tx, record);
        Ok(())
    }

    fn wake_for_call(
        &self,
        tx: &mut Transaction,
        record: Handle,
        _: Need,
        index: Option<u32>,
    ) -> Result<bool, Refusal> {
        let replica = replica::choose(tx, record, index, None);
        let is_beyond = index.unwrap_or(0) >= tx[record].service().wanted_replicas();
        if tx[record].desired != Desired::Running || is_beyond || replica.is_some_and(|it| replica::is_serving(&tx[it]))
        {
            return Ok(false);
        }
        if tx[record].service().asleep {
            wake(tx, record);
        }
        let is_waking = tx[record].service().woken_at.is_some_and(|at| at.plus_ms(LONGEST_WAKE_MS) > tx.now);
        Ok(is_waking && replica.is_none_or(|replica| tx[replica].state != State::Unhealthy))
    }

    fn finalized(&self, tx: &mut Transaction, record: Handle) {
        tx[record].workload.charge = None;
        revisions::forget_all(tx, record);
        volumes::delete_all(tx, record);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::ServiceSpec;
    use crate::policy::testing::{code, installation};
    use serde_json::json;

    fn change(tx: &mut Transaction, service: Handle, change: ServiceChange) {
        reconcile(tx, service, &Changes::default(), tx[service].service().view, &change);
    }

    #[test]
    fn a_deploy_that_fails_aims_for_the_stable_revision_again() {
        let mut tx = installation();
        let service = tx.put::<ServiceSpec>("s", json!({"image": "web:1"})).unwrap();
        change(&mut tx, service, ServiceChange { commit: true, ..ServiceChange::default() });
        tx.settle(service, State::Ready);
        tx.put::<ServiceSpec>("s", json!({"image": "web:1", "replicas": 2})).unwrap();
        assert_eq!(tx[service].service().revision, 1);
        tx.put::<ServiceSpec>("s", json!({"image": "web:2"})).unwrap();
        tx.fail(service, true);
        let outcomes: Vec<_> = tx[service].service().revisions.values().map(|it| it.outcome.as_str()).collect();
        assert_eq!((tx[service].service().target, outcomes), (Some(1), vec!["live", "failed"]));
        assert_eq!(tx.events(service).last().unwrap(), "service.rolled_back");
    }

    #[test]
    fn a_replica_that_has_changed_voids_the_plan_and_one_that_has_served_drains() {
        let mut tx = installation();
        let service = tx.put::<ServiceSpec>("s", json!({"image": "web"})).unwrap();
        let add = ServiceChange {
            add: vec![NewReplica { index: 0, revision: 1, routed: true, migration: None }],
            ..ServiceChange::default()
        };
        change(&mut tx, service, add.clone());
        let (replica, planned_by) = (replica::all(&tx, service)[0], tx[service].service().view);
        tx.settle(replica, State::Ready);
        reconcile(&mut tx, service, &Changes::default(), planned_by, &add);
        assert_eq!(replica::all(&tx, service), [replica]);
        let retire = vec![tx[replica].reference.clone()];
        change(&mut tx, service, ServiceChange { retire, ..ServiceChange::default() });
        assert_eq!((&tx[replica].state, tx[replica].workload.drain_deadline.is_some()), (&State::Draining, true));
    }

    #[test]
    fn services_may_not_require_each_other() {
        let mut tx = installation();
        let mut put =
            |name, other| code(tx.put::<ServiceSpec>(name, json!({"image": "web", "requires": {"ADDRESS": other}})));
        assert_eq!([put("a", "b"), put("b", "c"), put("c", "a")], [None, None, Some(Refused::RequiresCycle)]);
    }
}
