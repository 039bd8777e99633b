//! Sandboxes.

use super::{Rules, e2b, fleet, pending_update, pool, secret, template};
use crate::model::api::{Change, Failure};
use crate::model::record::{Charge, OwnFields, Project, Record, TemplateCopy};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Admission, Capabilities, Protocol, SandboxFields, Workload};
use crate::model::spec::{Filesystem, Public};
use crate::model::vocabulary::{Capability, Desired, Kind, State};
use crate::policy::call::Need;
use crate::policy::disk_quota::{self, Demand};
use crate::policy::placement::check_capabilities;
use crate::policy::queue::{self, job};
use crate::policy::request::{self, Checked, Request, Submission, Verb, absence};
use crate::policy::route::{self, Readiness, Route};
use crate::policy::transaction::{Depth, Handle, Transaction};
use crate::policy::volumes::{self, archive, backup, origin, pending, recovery, root, snapshot};
use crate::policy::{gateway_ports, hosts, quota, timer};
use std::collections::BTreeSet;

/// Inline secrets that a spec has dropped are kept until the container that has them is gone.
const MAX_INLINE_SECRETS: usize = 200;
/// Requests in flight are activity and wake the sandbox, so this only bounds the wait for a gateway that is failing.
const IDLE_DRAIN_MS: u64 = 15_000;

pub struct Sandbox;

fn with_template(own: &SandboxFields, revision: Option<&TemplateCopy>) -> SandboxFields {
    own.clone().over(revision.map(|revision| revision.admission.clone()).unwrap_or_default())
}

/// The ports that the gateways forward. A TCP connection carries no token, so only a public sandbox has any.
fn forwarded(fields: &SandboxFields) -> BTreeSet<u16> {
    let ports = fields.ports.iter().flatten().filter(|_| fields.is_public());
    ports.filter(|port| port.protocol == Protocol::Tcp).map(|port| port.port.0).collect()
}

/// Whether the request sets the sandbox going, and so needs CPU and memory from the quota.
fn will_run(tx: &Transaction, request: &Request, checked: &Checked) -> bool {
    !checked.metadata_only && checked.desired(tx, request.verb) == Desired::Running
}

pub(super) fn is_asleep(record: &Record) -> bool {
    record.cause.as_deref() == Some("idle") && !record.parked
}

/// Whether the sandbox was stopped for being idle, and keeps its filesystem. A pause keeps processes, which a move
/// would end. What a user has stopped keeps its container, since that is what its uploads and downloads reach.
pub fn may_move_asleep(record: &Record) -> bool {
    let is_stopped = record.desired == Desired::Stopped && is_asleep(record);
    is_stopped && root::is_kept(record) && !record.sandbox().archive
}

fn check_fields(
    tx: &Transaction,
    project: &Project,
    record: Option<Handle>,
    fields: &SandboxFields,
) -> Result<(), Refusal> {
    fields.network.check().map_err(|(field, why)| Refused::InvalidSpec.because(why).at(field))?;
    gateway_ports::check(tx, project, record, &forwarded(fields))?;
    if record.is_none_or(|it| tx[it].volume_policies() != fields.volumes.as_ref()) {
        disk_quota::check_bounded(tx, project, fields.volumes.as_ref(), true)?;
    }
    let image = fields.snapshot_image.as_ref();
    snapshot::check_image(
        tx,
        project,
        image.filter(|_| record.is_none_or(|it| tx[it].sandbox().admission.snapshot_image.as_ref() != image)),
    )?;
    let Some(record) = record else { return Ok(()) };
    for (field, needed) in fields.capabilities_by_field() {
        check_capabilities(tx, record, &needed).map_err(|refusal| refusal.at(field))?;
    }
    volumes::check_growth(tx, record, fields.volumes.as_ref())
}

/// Checks that a rollout can move the sandbox to this revision.
pub fn check_revision(tx: &Transaction, sandbox: Handle, revision: &TemplateCopy) -> Result<(), Refusal> {
    let record = &tx[sandbox];
    let fields = with_template(&record.sandbox().own.admission, Some(revision));
    check_fields(tx, &record.project, Some(sandbox), &fields)?;
    let charge = quota::charge_under(record.sandbox(), &fields, record.desired == Desired::Running);
    disk_quota::check_not_lowered(tx, record, record.sandbox().disk_limit_under(&fields))?;
    let demand = Demand { charge, volumes: fields.volumes.as_ref(), replicas: 1 };
    disk_quota::check(tx, &record.project, demand, (Some(sandbox), &[]), &Default::default())
}

fn check_verb(tx: &Transaction, sandbox: Handle, verb: Verb) -> Result<(), Refusal> {
    let Record { name, state, .. } = &tx[sandbox];
    match verb {
        Verb::Delete if tx[sandbox].is_protected() => {
            Err(Refused::Protected.because(format!("sandbox `{name}` is protected; set `protected: false` first")))
        }
        Verb::Pause if !timer::is_running(state) && *state != State::Paused => {
            Err(Refused::NotRunning.because(format!("sandbox `{name}` is {state}, so there is nothing to pause")))
        }
        Verb::Pause => check_capabilities(tx, sandbox, &Capabilities::from_iter([Capability::Pause])),
        Verb::Archive if tx[sandbox].volume_policies().is_some() => {
            check_capabilities(tx, sandbox, &Capabilities::from_iter([Capability::Snapshots]))
        }
        _ => Ok(()),
    }
}

fn check_inline_secrets(record: Option<&Record>, request: &Request) -> Result<(), Refusal> {
    let is_stored = |name: &str| record.is_some_and(|record| record.secrets.contains_key(name));
    let new: Vec<_> = request.inline.iter().filter(|secret| !is_stored(&secret.name)).collect();
    if let Some(secret) = new.iter().find(|secret| secret.sealed.is_none()) {
        return Err(Refused::SecretMissing.because("has no stored value to keep; give `value`").at(&secret.path));
    }
    if record.map_or(0, |record| record.secrets.len()) + new.len() > MAX_INLINE_SECRETS {
        let why = "too many of its earlier secrets are still kept; let an update finish first";
        return Err(Refused::LimitReached.because(why).at("secrets"));
    }
    Ok(())
}

/// Finds the revision that the sandbox is to have: the one that it has, unless the spec names another template.
fn find_revision(
    tx: &Transaction,
    request: &Submission,
    workload: &Workload,
    checked: &mut Checked,
) -> Result<(), Refusal> {
    let Some(name) = workload.template.as_ref().map(|name| name.as_str()) else { return Ok(()) };
    checked.template = request.fork_of;
    checked.revision = checked
        .record
        .or(request.fork_of)
        .and_then(|it| tx[it].sandbox().template.clone())
        .filter(|held| held.name == name);
    if checked.revision.is_none() {
        let missing = || Refused::TemplateMissing.because(absence(&Kind::Template, name)).at("template");
        let template = tx.find_at(&request.project, &Kind::Template, name, Depth::Whole).ok_or_else(missing)?;
        checked.revision = Some(template::newest(&tx[template]));
        checked.template = Some(template);
    }
    Ok(())
}

fn check_spec(
    tx: &Transaction,
    request: &Submission,
    workload: &Workload,
    checked: &mut Checked,
) -> Result<(), Refusal> {
    let project = &request.project;
    find_revision(tx, request, workload, checked)?;
    checked.fields = with_template(&workload.fields, checked.revision.as_ref());
    match checked.record {
        Some(record) => origin::check_unchanged(&Kind::Sandbox, &workload.origins, &tx[record].sandbox().origins)?,
        None => checked.origins = origin::resolve(tx, project, &workload.origins, checked.fields.volumes.as_ref())?,
    }
    if checked.fields.filesystem == Some(Filesystem::Discard) {
        checked.origins = origin::without_root(std::mem::take(&mut checked.origins), "`filesystem` is `discard`")?;
    }
    e2b::check(request, &checked.fields)?;
    hosts::check_port(&request.hosts, &checked.fields)?;
    check_fields(tx, project, checked.record, &checked.fields)
}

/// Gives the sandbox the admission fields of its `own` spec over those of a template's revision.
pub fn take_revision(tx: &mut Transaction, record: Handle, own: OwnFields, revision: Option<TemplateCopy>) {
    let fields = with_template(&own.admission, revision.as_ref());
    // A timeout from E2B's API takes the place of a template's `ttl`.
    let is_overridden = own.admission.ttl.is_none() && e2b::timeout_of(&tx[record]).is_some();
    if fields.ttl != tx[record].sandbox().admission.ttl && !is_overridden {
        timer::set_ttl(tx, record, fields.ttl);
    }
    tx[record].subscription = own.subscription.clone().or_else(|| revision.as_ref()?.subscription.clone());
    tx[record].workload.has_route |= fields.ports.is_some() || fields.public == Some(Public::All);
    gateway_ports::hold(tx, record, &forwarded(&fields));
    let sandbox = tx[record].sandbox_mut();
    sandbox.own = if revision.is_some() { own } else { OwnFields::default() };
    sandbox.template = revision;
    sandbox.predates_disk_limit &= fields.disk.is_none();
    let former = std::mem::replace(&mut sandbox.admission, fields.clone());
    snapshot::change_image(tx, record, former.snapshot_image.as_ref(), fields.snapshot_image.as_ref());
    // A pool member has its template's `backup`, and no backup is due until it is claimed.
    if former.backup.map(|it| it.every) != fields.backup.map(|it| it.every)
        || fields.backup.is_some() && tx[record].sandbox().backup_at.is_none()
    {
        backup::schedule(tx, record);
    }
    volumes::apply_policies(tx, record);
}

fn take_spec(tx: &mut Transaction, record: Handle, request: &Request, workload: &Workload, checked: &Checked) {
    if checked.template.is_some() || checked.revision.is_none() {
        tx.body_mut(record).base = checked.template.and_then(|template| tx.body(template).base.clone());
        pending_update::finish(tx, record, pending_update::Tally::Skipped);
    }
    let own = OwnFields { admission: workload.fields.clone(), subscription: request.subscription.clone() };
    take_revision(tx, record, own, checked.revision.clone());
    if checked.change == Change::Created {
        timer::set_ttl(tx, record, checked.fields.ttl);
        tx[record].sandbox_mut().origins = origin::as_text(&workload.origins);
        origin::apply(tx, record, None, &checked.origins);
        e2b::create(tx, record, request);
    }
    let is_dropped = |name: &&String| request.inline.iter().all(|secret| secret.name != **name);
    tx[record].sandbox_mut().dropped_secrets = tx[record].secrets.keys().filter(is_dropped).cloned().collect();
    secret::store_inline(tx, record, request);
}

fn take_verb(tx: &mut Transaction, record: Handle, verb: Verb, checked: &Checked) {
    if tx[record].sandbox().archive && verb != Verb::Archive {
        // The first release began an archive for each volume.
        volumes::owned(tx, record).into_iter().chain([record]).for_each(|it| archive::call_off(tx, it));
    }
    if !matches!(verb, Verb::Start | Verb::Restart | Verb::Resume) {
        tx[record].sandbox_mut().reset = checked.reset.clone();
    }
    tx[record].sandbox_mut().archive = verb == Verb::Archive;
    route::end_drain(tx, record);
    match verb {
        Verb::Recover => recovery::recover(tx, record, &checked.recoveries),
        Verb::Delete => {
            pending_update::finish(tx, record, pending_update::Tally::Skipped);
            gateway_ports::hold(tx, record, &BTreeSet::new());
            pool::discard(tx, record);
            fleet::note_deletion(tx, record);
        }
        _ => {}
    }
}

fn end_dormancy(tx: &mut Transaction, record: Handle) {
    if let Some(update) = &mut tx[record].sandbox_mut().pending_update {
        update.dormant = false;
    }
}

fn wake(tx: &mut Transaction, record: Handle) -> Result<(), Refusal> {
    let resume = Request::new(Kind::Sandbox, Verb::Resume, tx[record].id.as_str());
    let resume = Submission::own(tx[record].project.clone(), &resume);
    let checked = request::check(tx, &resume)?;
    if let (_, Some(job)) = request::apply(tx, resume, checked) {
        tx[job].job_details_mut().wakes = true;
    }
    Ok(())
}

impl Rules for Sandbox {
    fn has_news(&self, tx: &Transaction, record: Handle, request: &Request) -> bool {
        request
            .inline
            .iter()
            .any(|it| it.sealed.as_ref().is_some_and(|value| secret::is_new(&tx[record], &it.name, value)))
    }

    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        if let Some(record) = checked.record {
            check_verb(tx, record, request.verb)?;
            checked.fields = tx[record].sandbox().admission.clone();
        }
        if !checked.metadata_only {
            fleet::check_exists(tx, request.fleet.as_ref())?;
        }
        check_inline_secrets(checked.record.map(|record| &tx[record]), request)?;
        match (&request.admission, checked.record) {
            (Admission::Workload(workload), _) => check_spec(tx, request, workload, checked)?,
            (Admission::Recovery(recovery), Some(record)) => checked.recoveries = recovery::plan(tx, record, recovery)?,
            (Admission::Reset(to), Some(record)) => checked.reset = Some(root::plan_reset(tx, record, to.as_deref())?),
            _ => {}
        }
        let runs = will_run(tx, request, checked);
        if !runs && request.workload().is_none() {
            return Ok(());
        }
        if let Some(source) = checked.record.or(request.fork_of).or_else(|| origin::of_root(&checked.origins)) {
            let limit = tx[source].as_sandbox().unwrap_or(&Default::default()).disk_limit_under(&checked.fields);
            disk_quota::check_not_lowered(tx, &tx[source], limit)?;
        }
        let charge = match checked.record {
            Some(record) => quota::charge_under(tx[record].sandbox(), &checked.fields, runs),
            None => quota::charge_for(&checked.fields),
        };
        let demand = Demand { charge, volumes: checked.fields.volumes.as_ref(), replicas: 1 };
        disk_quota::check(tx, &request.project, demand, (checked.record, &request.replaces), &checked.origins)
    }

    fn before(&self, tx: &mut Transaction, request: &mut Submission, checked: &mut Checked) {
        if let Some(record) = checked.record.filter(|record| tx[*record].parked) {
            tx[record].sandbox_mut().reset = None;
        }
        match checked.record {
            None if request.fork_of.is_some() => {}
            None => pool::claim(tx, request, checked),
            // A paused sandbox keeps its state for the few milliseconds that resuming takes.
            Some(record) => {
                _ = request.state.take_if(|it| *it == State::Pending && tx[record].desired == Desired::Paused)
            }
        }
    }

    fn after(&self, tx: &mut Transaction, record: Handle, request: &Submission, checked: Checked) {
        if let Some(parent) = request.fork_of.filter(|_| !disk_quota::has_quota(tx, &request.project)) {
            tx[record].sandbox_mut().predates_disk_limit = tx[parent].sandbox().predates_disk_limit;
        }
        match request.workload() {
            Some(workload) => take_spec(tx, record, request, workload, &checked),
            None => take_verb(tx, record, request.verb, &checked),
        }
        if !checked.metadata_only {
            end_dormancy(tx, record);
        }
        let runs = will_run(tx, request, &checked);
        if runs || request.workload().is_some() {
            quota::raise(tx, record, quota::charge_of_sandbox(&tx[record], runs));
        }
        if request.cause == Some("idle") && request.verb != Verb::Delete {
            route::withdraw(tx, record, IDLE_DRAIN_MS);
        }
        e2b::follow_state(tx, record);
        route::touch(tx, record);
        timer::touch(tx, record);
    }

    fn repeated(&self, tx: &mut Transaction, record: Handle, verb: Verb) {
        match verb {
            // Whoever wakes a sandbox that is already awake is about to use it.
            Verb::Start | Verb::Resume => timer::touch(tx, record),
            // A user has now asked for the stop, pause or archive too, so no request wakes the sandbox.
            Verb::Stop | Verb::Pause | Verb::Archive if tx[record].cause.is_some() => {
                tx[record].cause = None;
                e2b::follow_state(tx, record);
                timer::arm(tx, record);
                route::touch(tx, record);
                queue::wake(tx, record);
                if tx[record].groups.iter().any(|group| group.is_optional) {
                    queue::interrupt(tx, record);
                }
            }
            _ => {}
        }
    }

    fn observed(&self, tx: &mut Transaction, record: Handle, previous: &State, _: Option<&Failure>) {
        e2b::follow_state(tx, record);
        let sandbox = tx[record].sandbox_mut();
        sandbox.idle_check = false;
        match &mut sandbox.member {
            Some(member) => member.warm_since = None,
            None => timer::note_state(tx, record, previous),
        }
        if tx[record].state == State::Ready && !tx[record].hidden {
            backup::schedule_first(tx, record);
        }
    }

    /// A reset that has failed is tried again only with its job, and any new request calls it off.
    fn parked(&self, tx: &mut Transaction, record: Handle) {
        if tx[record].error.is_none() {
            tx[record].sandbox_mut().reset = None;
        }
    }

    fn settled(&self, tx: &mut Transaction, record: Handle, is_done: bool) {
        if tx[record].is_deleted() {
            return;
        }
        if is_done {
            quota::settle(tx, record);
        }
        if is_done && tx[record].is_to_run() {
            for name in std::mem::take(&mut tx[record].sandbox_mut().dropped_secrets) {
                secret::erase_values(tx, record, &name);
                tx[record].secrets.remove(&name);
            }
        }
        pool::discard_if_outdated(tx, record);
        if is_done || tx[record].state == State::Lost {
            pool::review(tx, record);
            pending_update::review(tx, record);
        }
    }

    fn demand(&self, record: &Record) -> Option<Charge> {
        Some(quota::charge_of_sandbox(record, true))
    }

    fn retried(&self, tx: &mut Transaction, record: Handle) {
        end_dormancy(tx, record);
    }

    fn route(&self, tx: &Transaction, record: Handle) -> Option<Route> {
        let record = &tx[record];
        let is_up = (record.desired == Desired::Running || record.parked) && timer::is_running(&record.state);
        let is_coming = record.is_to_run() && record.state != State::Lost || record.state == State::Starting;
        let auto_resumes = e2b::auto_resumes(record);
        let standing = match is_asleep(record) || auto_resumes {
            true => Readiness::Asleep,
            false if is_up || is_coming => Readiness::Open,
            false => Readiness::Closed,
        };
        let backends = route::backend(record).filter(|_| is_up).into_iter().collect();
        let opens_all_ports = record.sandbox().admission.public == Some(Public::All);
        let e2b_keys = record.sandbox().e2b.keys.clone();
        Some(Route { standing, backends, opens_all_ports, e2b_keys, auto_resumes, ..Route::closed(record) })
    }

    fn used(&self, tx: &mut Transaction, record: Handle) -> Result<(), Refusal> {
        if is_asleep(&tx[record]) {
            return wake(tx, record);
        }
        timer::touch(tx, record);
        Ok(())
    }

    fn wake_for_call(&self, tx: &mut Transaction, record: Handle, need: Need, _: Option<u32>) -> Result<bool, Refusal> {
        let sandbox = &tx[record];
        // A download can read a container that is paused or stopped.
        let has_container = || !pending::is_leaving(tx, record) && root::has_container(tx, record);
        let is_readable = || sandbox.state == State::Paused || sandbox.state == State::Stopped && has_container();
        if sandbox.is_deleted() {
            Ok(false)
        } else if (is_asleep(sandbox) || e2b::auto_resumes(sandbox)) && (need != Need::ReadFiles || !is_readable()) {
            wake(tx, record).map(|()| true)
        } else {
            Ok(job::unfinished(tx, record).is_some_and(|job| tx[job].job_details().wakes))
        }
    }

    fn finalized(&self, tx: &mut Transaction, record: Handle) {
        tx[record].workload.charge = None;
        secret::erase_all_values(tx, record);
        volumes::delete_all(tx, record);
        root::set_restore(tx, record, None);
        snapshot::change_image(tx, record, tx[record].sandbox().admission.snapshot_image.clone().as_ref(), None);
    }
}

/// Takes the answer of a sandbox's `idle.busy` probe. Unless the sandbox is busy, or has been used meanwhile, its idle
/// action follows.
pub fn note_probe(tx: &mut Transaction, record: Handle, is_busy: bool) {
    tx[record].sandbox_mut().idle_check = false;
    if is_busy { timer::touch(tx, record) } else { timer::judge_idleness(tx, record, true) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::SandboxSpec;
    use crate::model::vocabulary::Action;
    use crate::policy::testing::{code, installation};
    use serde_json::json;

    #[test]
    fn a_change_of_labels_needs_no_sidecar_and_one_of_the_image_does() {
        let mut tx = installation();
        let sandbox = tx.ready_sandbox("a", json!({}));
        tx.put::<SandboxSpec>("a", json!({"image": "web", "labels": {"a": "b"}})).unwrap();
        assert_eq!(tx.job_of(sandbox), (Action::Update, State::Succeeded));
        tx.put::<SandboxSpec>("a", json!({"image": "web:2"})).unwrap();
        assert_eq!((tx.job_of(sandbox), tx[sandbox].generation), ((Action::Update, State::Queued), 3));
    }

    #[test]
    fn a_protected_sandbox_is_not_deleted_and_only_a_running_one_is_paused() {
        let mut tx = installation();
        let sandbox = tx.put::<SandboxSpec>("a", json!({"image": "web", "protected": true})).unwrap();
        assert_eq!(code(tx.act(Verb::Delete, sandbox)), Some(Refused::Protected));
        assert_eq!(code(tx.act(Verb::Pause, sandbox)), Some(Refused::NotRunning));
        tx.settle(sandbox, State::Ready);
        assert_eq!(code(tx.act(Verb::Pause, sandbox)), None);
    }

    #[test]
    fn a_delete_frees_the_name_at_once_and_the_quota_when_the_container_is_gone() {
        let mut tx = installation();
        let sandbox = tx.ready_sandbox("a", json!({}));
        tx.act(Verb::Delete, sandbox).unwrap();
        assert_ne!(tx.put::<SandboxSpec>("a", json!({"image": "web"})).unwrap(), sandbox);
        assert!(tx[sandbox].workload.charge.is_some());
        tx.settle(sandbox, State::Deleted);
        assert_eq!((tx[sandbox].workload.charge, tx[sandbox].retired_at), (None, Some(tx.now)));
    }

    #[test]
    fn a_request_wakes_a_sandbox_that_went_idle_and_not_one_that_a_user_paused() {
        let mut tx = installation();
        let sandbox = tx.ready_sandbox("a", json!({"idle": {"after": "1m"}}));
        tx.now = tx.now.plus_ms(60_000);
        tx.fire_timer(sandbox);
        tx.settle(sandbox, State::Paused);
        Sandbox.used(&mut tx, sandbox).unwrap();
        assert_eq!(tx.job_of(sandbox), (Action::Resume, State::Queued));
        tx.settle(sandbox, State::Ready);
        tx.act(Verb::Pause, sandbox).unwrap();
        Sandbox.used(&mut tx, sandbox).unwrap();
        assert_eq!(tx[sandbox].desired, Desired::Paused);
    }
}
