//! Checks a request, and applies it.

use super::idempotency::{self, Answer};
use super::{Caller, Request, Submission, Verb, WriteOptions};
use crate::model::api::Change;
use crate::model::record::{Charge, Project, Record, Ref, Reset, TemplateCopy};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::SandboxFields;
use crate::model::vocabulary::{Action, Desired, Kind, Scheduling, State};
use crate::policy::kinds::{self, deploy::Deploy};
use crate::policy::queue::{self, job};
use crate::policy::transaction::{Depth, Handle, Transaction};
use crate::policy::volumes::origin::Origins;
use crate::policy::volumes::recovery::Recoveries;
use crate::policy::{budget, event, hosts, retention, usage};

/// The findings of a request's check, by which the request is then applied.
pub struct Checked {
    pub record: Option<Handle>,
    pub change: Change,
    /// Whether nothing changes that a sidecar acts on.
    pub metadata_only: bool,
    /// For a sandbox: its template, if it is to take that template's newest revision; or else its parent, if it is a fork.
    pub template: Option<Handle>,
    /// For a sandbox: the revision of a template that it is to have.
    pub revision: Option<TemplateCopy>,
    /// For a sandbox: the admission fields that it is to have.
    pub fields: SandboxFields,
    /// For a new sandbox or service: what its files are to begin as.
    pub origins: Origins,
    pub recoveries: Recoveries,
    pub reset: Option<Reset>,
    /// For a service: the revision that it is to deploy.
    pub deploy: Option<Deploy>,
    /// For a service: what it needs of the quota.
    pub demand: Option<Charge>,
    /// The names in `hosts` that the resource gets.
    pub hosts: Vec<String>,
}

impl Checked {
    pub fn new(record: Option<Handle>) -> Self {
        Self {
            record,
            change: if record.is_some() { Change::Updated } else { Change::Created },
            metadata_only: false,
            template: None,
            revision: None,
            fields: SandboxFields::default(),
            origins: Origins::new(),
            recoveries: Recoveries::new(),
            reset: None,
            deploy: None,
            demand: None,
            hosts: Vec::new(),
        }
    }

    /// The resource's desired state once the request is applied.
    pub fn desired(&self, tx: &Transaction, verb: Verb) -> Desired {
        verb.desired().or(self.record.map(|record| tx[record].desired.clone())).unwrap_or(Desired::Running)
    }
}

/// Says that there is no such resource.
pub fn absence(kind: &Kind, id_or_name: &str) -> String {
    format!("there is no {kind} `{id_or_name}`")
}

fn not_found(tx: &Transaction, project: &Project, kind: &Kind, target: &str) -> Refusal {
    let is_service = *kind == Kind::Sandbox && tx.find(project, &Kind::Service, target).is_some();
    let hint = if is_service { format!("; there is service/{target}") } else { String::new() };
    Refused::NotFound.because(absence(kind, target) + &hint)
}

/// Finds the resource that a user has named.
pub fn find(tx: &Transaction, project: &Project, kind: &Kind, target: &str, depth: Depth) -> Result<Handle, Refusal> {
    tx.find_at(project, kind, target, depth).ok_or_else(|| not_found(tx, project, kind, target))
}

/// Finds the resource that a user has named, unless it has been deleted.
pub fn find_live(tx: &Transaction, project: &Project, kind: &Kind, target: &str) -> Result<Handle, Refusal> {
    let record = find(tx, project, kind, target, Depth::View)?;
    match tx[record].is_deleted() {
        true => Err(Refused::Deleted.because(format!("{kind} `{target}` has been deleted"))),
        false => Ok(record),
    }
}

fn spec_hash(request: &Request) -> Option<String> {
    request.hashed_part.as_deref().map(kinds::hash)
}

fn check_target(tx: &Transaction, record: Option<&Record>, request: &Submission) -> Result<(), Refusal> {
    let Request { kind, target, .. } = request.request();
    let generation = record.map(|record| record.generation);
    Err(match record {
        Some(record) if record.is_deleted() && request.verb != Verb::Delete => {
            Refused::Deleted.because(format!("{kind} `{target}` has been deleted"))
        }
        Some(_) if request.verb == Verb::Post => {
            Refused::NameTaken.because(format!("a {kind} called `{target}` already exists"))
        }
        None if request.spec.is_none() || target.contains('_') => not_found(tx, &request.project, kind, target),
        _ => {
            let Some(wanted) = request.if_match.filter(|wanted| *wanted != generation.unwrap_or(0)) else {
                return Ok(());
            };
            let actual = generation.map_or("it does not exist".into(), |number| format!("the generation is {number}"));
            Refused::GenerationMismatch.because(format!("If-Match is {wanted}, but {actual}"))
        }
    })
}

fn is_unchanged(tx: &Transaction, handle: Handle, request: &Request, has_news: bool) -> bool {
    let record = &tx[handle];
    match request.verb {
        _ if record.state == State::Deleted => true,
        Verb::Put => tx.body(handle).spec == request.spec && !has_news,
        Verb::Cordon | Verb::Uncordon | Verb::Drain => {
            Some(record.node().scheduling.clone().unwrap_or(Scheduling::Open)) == request.verb.scheduling()
        }
        _ if request.force && !record.forced => false,
        Verb::Restart | Verb::Recover | Verb::Reset => false,
        Verb::Archive if !record.sandbox().archive => false,
        verb => verb.desired().as_ref() == Some(&record.desired) && !record.parked && !has_news,
    }
}

pub fn check(tx: &Transaction, request: &Submission) -> Result<Checked, Refusal> {
    let rules = kinds::of(&request.kind);
    let record = tx.find_at(&request.project, &request.kind, &request.target, Depth::Work);
    let mut checked = Checked::new(record.or_else(|| rules.find(tx, request)));
    check_target(tx, checked.record.map(|record| &tx[record]), request)?;
    if let Some(record) = checked.record {
        let has_news = (request.spec.is_some() || request.verb == Verb::Start) && rules.has_news(tx, record, request);
        if is_unchanged(tx, record, request, has_news) && !hosts::can_regain(tx, request, record) {
            return Ok(Checked { change: Change::Unchanged, ..checked });
        }
        crate::policy::restore::check(tx, request, record)?;
        let acts_the_same = request.hashed_part.is_some() && spec_hash(request) == tx[record].spec_hash;
        checked.metadata_only = acts_the_same && !has_news && job::unfinished(tx, record).is_none();
    }
    // A node belongs to no project, and its secrets are the operator's.
    let keeper = if request.project.is_system() { Project::default() } else { request.project.clone() };
    for secret in &request.secrets {
        if tx.find(&keeper, &Kind::Secret, secret.name.as_str()).is_none() {
            return Err(Refused::SecretMissing.because(absence(&Kind::Secret, secret.name.as_str())).at(&secret.path));
        }
    }
    if !checked.metadata_only && request.action != Some(crate::model::vocabulary::Action::Scale) {
        kinds::project::check_asks(tx, request)?;
    }
    checked.hosts = hosts::check(tx, request, checked.record)?;
    rules.validate(tx, request, &mut checked)?;
    budget::check(tx, request, &checked)?;
    Ok(checked)
}

fn store_spec(tx: &mut Transaction, record: Handle, request: &Request) {
    tx.body_mut(record).spec = request.spec.clone();
    tx[record].spec_hash = spec_hash(request);
    tx[record].labels = request.labels.clone();
    tx[record].subscription = request.subscription.clone();
    usage::note(tx, record);
}

/// Applies a request that has passed [`check`]. Returns the resource and the request's job.
pub fn apply(tx: &mut Transaction, mut request: Submission, mut checked: Checked) -> (Handle, Option<Handle>) {
    let (rules, verb) = (kinds::of(&request.kind), request.verb);
    if let (Some(record), Change::Unchanged) = (checked.record, checked.change) {
        if verb != Verb::Delete {
            rules.repeated(tx, record, verb);
        }
        return (record, job::newest(tx, record));
    }
    // A change of labels, say, must not set a finished or cancelled generation going again.
    if checked.metadata_only {
        request.immediate = true;
        request.state = None;
    }
    rules.before(tx, &mut request, &mut checked);
    let action = if checked.change == Change::Created { Some(Action::Create) } else { request.action.clone() };
    let (action, desired) = (action.unwrap_or(verb.action()), checked.desired(tx, verb));
    let record = checked.record.unwrap_or_else(|| {
        let reference = Ref::new(&request.project, &request.kind, request.id.as_str());
        retention::create(tx, Record::new(reference, &request.target, tx.now))
    });
    if request.spec.is_some() {
        store_spec(tx, record, &request);
    }
    if verb == Verb::Restart {
        tx[record].workload.restart_generation = tx[record].generation + 1;
    }
    if verb.desired().is_some() {
        tx[record].cause = request.cause.map(String::from);
    }
    // An update leaves the state alone, unless the update is a second chance for a resource that failed.
    let is_second_chance = tx[record].parked && tx[record].error.is_some() && desired == Desired::Running;
    tx[record].desired = desired;
    if let Some(state) = request.state.clone().filter(|_| action != Action::Update || is_second_chance) {
        event::set_state(tx, record, state);
    }
    if request.spec.is_some() && action != Action::Create {
        event::note(tx, record, "updated", None);
    }
    if !checked.metadata_only {
        tx[record].parked = false;
        tx[record].error = None;
    }
    let start = match request.immediate {
        true => job::Start::Done { max_attempts: request.max_attempts, is_announced: request.announced },
        false => job::Start::Queued(request.max_attempts),
    };
    let job = job::begin(tx, record, action, start);
    let granted = std::mem::take(&mut checked.hosts);
    rules.after(tx, record, &request, checked);
    if request.spec.is_some() {
        hosts::assign(tx, record, &request.hosts, granted);
    }
    if request.immediate {
        queue::fence_off(tx, record, false);
    } else {
        queue::interrupt(tx, record);
    }
    if tx[record].state == State::Deleted {
        retention::finalize(tx, record);
    } else if request.spec.is_some() {
        budget::measure(tx, record);
    }
    (record, Some(job))
}

/// Stores what a user wants of a resource, with a job for it, and marks the resource due.
pub fn submit(
    tx: &mut Transaction,
    caller: &Caller,
    request: &Request,
    options: &WriteOptions,
) -> Result<Answer, Refusal> {
    if let Some(answer) = idempotency::repeated(tx, caller, options)? {
        return Ok(answer);
    }
    let request = Submission::new(caller, request, options);
    let checked = check(tx, &request)?;
    let change = checked.change;
    let (record, job) = apply(tx, request, checked);
    Ok(idempotency::answer(tx, (caller, options), record, job, change))
}

/// Submits requests in order. The first that is refused refuses all.
pub fn submit_all(tx: &mut Transaction, caller: &Caller, requests: &[(Request, WriteOptions)]) -> Result<(), Refusal> {
    requests.iter().try_for_each(|(request, options)| submit(tx, caller, request, options).map(drop))
}

/// Makes a request with no spec, for Davit itself.
pub fn order(tx: &mut Transaction, record: Handle, verb: Verb) {
    order_because(tx, record, verb, None, false);
}

pub fn order_because(tx: &mut Transaction, record: Handle, verb: Verb, cause: Option<&str>, force: bool) {
    let resource = &tx[record];
    let is_barred = verb == Verb::Delete && resource.is_protected() || resource.on_hold.is_some();
    if resource.is_deleted() && (resource.forced || !force) || is_barred {
        return;
    }
    let request = Request { force, ..Request::new(resource.kind.clone(), verb, resource.id.as_str()) };
    let own = Submission::own(resource.project.clone(), &request);
    apply(tx, Submission { cause, immediate: request.kind.is_immediate(), ..own }, Checked::new(Some(record)));
}
