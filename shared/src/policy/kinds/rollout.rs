//! Rollouts. A rollout's `progress` is counted by the rules that change its sandboxes. The sandboxes that it has yet to
//! come to are in the lists `rollout:REF:awake` and `:asleep`.

use super::{Rules, pending_update, restart, sandbox, template};
use crate::model::api::{Failure, RolloutFailure, RolloutPlan, RolloutProgress};
use crate::model::record::{Blueprints, Project, Ref, TemplateCopy};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Admission, RolloutFields};
use crate::model::vocabulary::Kind;
use crate::policy::queue::job;
use crate::policy::request::{Checked, Submission, absence};
use crate::policy::transaction::{Depth, Handle, Read, Transaction, command, keys, read};
use crate::policy::{retention, timer};
use std::collections::BTreeMap;

const BATCH: usize = 100;
const UPDATED_AT_ONCE: u32 = 12;
const TARGET_BASE: &str = "target_base";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutStep {
    Look,
    /// Find the next batch of the rollout's sandboxes.
    List,
    /// Begin to update up to this many sandboxes that are running.
    Admit(u32),
    /// Have the next batch of sandboxes that are not running update when they wake.
    Defer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Missing,
    /// The target revision's image has yet to be looked up.
    Unresolved,
    Resolved,
}

#[derive(Clone, Debug)]
pub struct RolloutView {
    pub target: Target,
    pub is_listed: bool,
    /// How many sandboxes the rollout has yet to come to.
    pub awake: u32,
    /// How many sandboxes the rollout has passed over because they were not running.
    pub asleep: u32,
    pub progress: RolloutProgress,
    /// The rollout's newest failure.
    pub last_failure: Option<RolloutFailure>,
}

pub struct Rollout;

fn list(rollout: &Ref, is_awake: bool) -> String {
    keys::rollout(rollout, if is_awake { "awake" } else { "asleep" })
}

fn template_of<'a>(tx: &Transaction, request: &'a Submission) -> Option<(&'a RolloutFields, Option<Handle>)> {
    let Admission::Rollout(fields) = &request.admission else { return None };
    Some((
        fields,
        tx.find(&request.project, &Kind::Template, &fields.template).filter(|found| !tx[*found].is_deleted()),
    ))
}

impl Rules for Rollout {
    fn validate(&self, tx: &Transaction, request: &Submission, _: &mut Checked) -> Result<(), Refusal> {
        let Some((fields, template)) = template_of(tx, request) else { return Ok(()) };
        let record =
            &tx[template.ok_or_else(|| Refused::NotFound.because(absence(&Kind::Template, &fields.template)))?];
        if let Some(number) = fields.revision.filter(|number| template::revision(record, *number).is_none()) {
            let (name, newest) = (&record.name, record.template().revision);
            let why = format!("template `{name}` keeps no revision {number}; its newest is {newest}");
            return Err(Refused::RevisionMissing.because(why).at("revision"));
        }
        let other = record.template().rollout.as_ref().and_then(|other| tx.get_at(other, Depth::View));
        let Some(job) = other.and_then(|other| job::unfinished(tx, other)) else { return Ok(()) };
        let why = format!("a rollout of this template is still going; wait for it, or cancel {}", tx[job].id);
        Err(Refused::Overlap.because(why))
    }

    fn after(&self, tx: &mut Transaction, record: Handle, request: &Submission, _: Checked) {
        let Some((fields, Some(template))) = template_of(tx, request) else { return };
        tx[record].owner = Some(tx[template].resource_name());
        tx[record].rollout_mut().revision = fields.revision.unwrap_or(tx[template].template().revision);
        tx[record].rollout_mut().selector = fields.selector.clone();
        tx[record].rollout_mut().drain_timeout = fields.drain_timeout;
        tx[template].template_mut().rollout = Some(tx[record].reference.clone());
    }

    fn settled(&self, tx: &mut Transaction, record: Handle, is_done: bool) {
        if !is_done {
            return;
        }
        [true, false].into_iter().for_each(|is_awake| tx.write(command!["DEL", list(&tx[record].reference, is_awake)]));
        tx.set_text(record, TARGET_BASE, None);
        retention::retire_with_job(tx, record);
    }
}

/// The newest revision's image tag may have just moved, so the rollout waits until the tag has been looked up.
fn resolve(tx: &mut Transaction, rollout: Handle) -> Target {
    let number = tx[rollout].rollout().revision;
    let template = tx[rollout].owner_ref().and_then(|template| tx.get(&template)).filter(|it| !tx[*it].is_deleted());
    let Some((template, revision)) = template.and_then(|it| Some((it, template::revision(&tx[it], number)?))) else {
        return Target::Missing;
    };
    let details = tx[template].template();
    if number == details.revision && details.image.as_ref().is_none_or(|image| image.checked_at < details.recheck_at) {
        return Target::Unresolved;
    }
    tx[rollout].rollout_mut().target = Some(revision);
    tx.set_text(rollout, TARGET_BASE, template::base(tx, template, number));
    Target::Resolved
}

/// Whether a rollout to `target` is to update the sandbox. `base` gives that revision's blueprint.
fn is_outdated(
    tx: &Transaction,
    sandbox: Handle,
    (target, selector): (&TemplateCopy, &BTreeMap<String, String>),
    base: impl FnOnce() -> Option<String>,
) -> bool {
    let record = &tx[sandbox];
    let held = record.sandbox().template.as_ref().filter(|held| held.name == target.name && !record.is_deleted());
    let is_selected = selector.iter().all(|(name, value)| record.labels.get(name) == Some(value));
    // A template that is deleted and made again counts its revisions from 1, so the blueprints are compared too.
    let differs = |held: &TemplateCopy| {
        held.revision != target.revision || held.digest != target.digest || tx.body(sandbox).base != base()
    };
    is_selected && held.is_some_and(differs)
}

/// The sandbox, if the rollout is to update it.
fn chosen(tx: &Transaction, rollout: Handle, sandbox: &Ref) -> Option<Handle> {
    let (details, handle) = (tx[rollout].rollout(), tx.get_at(sandbox, Depth::View)?);
    is_outdated(tx, handle, (details.target.as_ref()?, &details.selector), || tx.text(rollout, TARGET_BASE))
        .then_some(handle)
}

/// The next batch of the sandboxes that a selector may match, each with its sequence.
fn page(tx: &Transaction, project: &Project, selector: &BTreeMap<String, String>, after: u64) -> Vec<(String, String)> {
    let index = match selector.first_key_value() {
        Some((name, value)) => keys::label_index(project, Kind::Sandbox, name, value),
        None => keys::index(project, Kind::Sandbox),
    };
    let page = read!["ZRANGEBYSCORE", index, after + 1, "+inf", "WITHSCORES", "LIMIT", 0, BATCH];
    tx.unchecked(|| tx.read(page.follow(Depth::Whole, "", 2)).pairs())
}

/// Adds the next batch of sandboxes to the plan of a rollout that has passed its check. Returns the cursor after that
/// batch, if there may be more.
pub fn plan_next(tx: &Transaction, request: &Submission, plan: &mut RolloutPlan, cursor: u64) -> Option<u64> {
    let (fields, template) = template_of(tx, request)?;
    let template = tx.get(&tx[template?].reference)?;
    plan.revision = fields.revision.unwrap_or(tx[template].template().revision);
    let (target, base) =
        (template::revision(&tx[template], plan.revision)?, template::base(tx, template, plan.revision));
    let page = page(tx, &request.project, &fields.selector, cursor);
    for sandbox in page.iter().filter_map(|(sandbox, _)| tx.get(&sandbox.as_str().into())) {
        if is_outdated(tx, sandbox, (&target, &fields.selector), || base.clone()) {
            let spec = tx.body(sandbox).spec.as_deref();
            let blueprints = spec.and_then(|spec| Blueprints::of(spec, base.as_deref(), Some(&target)));
            plan.total += 1;
            plan.restarts += u32::from(restart::is_needed_for(tx, sandbox, blueprints));
        }
    }
    page.last().filter(|_| page.len() == BATCH).and_then(|(_, sequence)| sequence.parse().ok())
}

fn is_awake(tx: &Transaction, sandbox: Handle) -> bool {
    timer::is_running(&tx[sandbox].state) && tx[sandbox].is_to_run() && job::unfinished(tx, sandbox).is_none()
}

fn list_next(tx: &mut Transaction, rollout: Handle) {
    let details = tx[rollout].rollout();
    let page = page(tx, &tx[rollout].project, &details.selector, details.cursor);
    let is_chosen = |sandbox: &&String| tx.unchecked(|| chosen(tx, rollout, &sandbox.as_str().into()).is_some());
    let found: Vec<_> = page.iter().map(|(sandbox, _)| sandbox).filter(is_chosen).cloned().collect();
    let details = tx[rollout].rollout_mut();
    details.cursor = page.last().and_then(|(_, sequence)| sequence.parse().ok()).unwrap_or(details.cursor);
    details.is_listed = page.len() < BATCH;
    details.progress.total += found.len() as u32;
    if !found.is_empty() {
        tx[rollout].updated_at = tx.now;
        tx.write(command!["RPUSH", list(&tx[rollout].reference, true)].with(found));
    }
}

/// Has a sandbox from the awake or the asleep list updated if it belongs in that list. Returns how many were, or `None`
/// if the update is refused.
fn take(tx: &mut Transaction, rollout: Handle, reference: &Ref, from_awake: bool) -> Option<u32> {
    tx[rollout].updated_at = tx.now;
    let Some(sandbox) = tx.unchecked(|| chosen(tx, rollout, reference)) else {
        tx[rollout].rollout_mut().progress.skipped += 1;
        return Some(0);
    };
    if tx.unchecked(|| is_awake(tx, sandbox)) != from_awake {
        tx.write(command!["RPUSH", list(&tx[rollout].reference, !from_awake), reference]);
        return Some(0);
    }
    let target = tx[rollout].rollout().target.clone()?;
    if let Err(Refusal { code, message, .. }) = sandbox::check_revision(tx, sandbox, &target) {
        pending_update::note_failure(tx, rollout, sandbox, Failure::bare(&code.to_string(), message));
        return None;
    }
    let progress = &mut tx[rollout].rollout_mut().progress;
    *(if from_awake { &mut progress.updating } else { &mut progress.deferred }) += 1;
    pending_update::begin(tx, sandbox, (target, tx.text(rollout, TARGET_BASE)), from_awake.then_some(rollout));
    Some(1)
}

fn take_next(tx: &mut Transaction, rollout: Handle, from_awake: bool, mut wanted: u32) {
    let (list, mut count) = (list(&tx[rollout].reference, from_awake), 0);
    // A few more are read than are wanted, since some will be passed over.
    let next = tx.refs(read!["LRANGE", list, 0, 2 * wanted + 3].and_records(Depth::Work));
    for sandbox in &next {
        count += 1;
        wanted = take(tx, rollout, sandbox, from_awake).map_or(0, |taken| wanted.saturating_sub(taken));
        if wanted == 0 {
            break;
        }
    }
    tx.write(command!["LTRIM", list, count, -1]);
}

fn lengths(rollout: &Ref) -> [Read; 2] {
    [true, false].map(|is_awake| read!["LLEN", list(rollout, is_awake)])
}

/// Takes one step of a rollout, as its planner asks, and asks for what [`view`] reads.
pub fn reconcile(tx: &mut Transaction, rollout: Handle, step: RolloutStep) -> Target {
    let target = if tx[rollout].rollout().target.is_some() { Target::Resolved } else { resolve(tx, rollout) };
    match step {
        RolloutStep::Look => {}
        RolloutStep::List => list_next(tx, rollout),
        RolloutStep::Admit(count) => take_next(tx, rollout, true, count.min(UPDATED_AT_ONCE)),
        RolloutStep::Defer => take_next(tx, rollout, false, UPDATED_AT_ONCE),
    }
    let reference = tx[rollout].reference.clone();
    tx.pending.then_reads.extend(lengths(&reference));
    tx.pending.then_records.push((reference, Depth::Brief));
    target
}

pub fn view(tx: &Transaction, rollout: Handle, target: Target) -> RolloutView {
    let [awake, asleep] = lengths(&tx[rollout].reference).map(|length| tx.read(length).number() as u32);
    let details = tx[rollout].rollout();
    let (is_listed, progress, last_failure) = (details.is_listed, details.progress, details.failures.first().cloned());
    RolloutView { target, is_listed, awake, asleep, progress, last_failure }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::ImageRecord;
    use crate::model::spec::{RolloutSpec, SandboxSpec, TemplateSpec};
    use crate::model::vocabulary::{Action, State};
    use crate::policy::request::Request;
    use crate::policy::testing::{code, installation, request};
    use serde_json::json;

    fn of_template(name: &str, revision: Option<u64>) -> Request {
        let fields = RolloutFields { template: "t".into(), revision, selector: Default::default(), drain_timeout: 0 };
        Request { admission: Admission::Rollout(fields), ..request::<RolloutSpec>(name, json!({})) }
    }

    #[test]
    fn a_sandbox_that_fails_on_the_new_revision_goes_back_and_is_counted_once() {
        let mut tx = installation();
        let template = tx.put::<TemplateSpec>("t", json!({"image": "web:1"})).unwrap();
        let sandbox = tx.put::<SandboxSpec>("a", json!({"template": "t"})).unwrap();
        tx.settle(sandbox, State::Ready);
        tx.put::<TemplateSpec>("t", json!({"image": "web:2"})).unwrap();
        assert_eq!(code(tx.submit(&of_template("r", Some(3)))), Some(Refused::RevisionMissing));
        let rollout = tx.submit(&of_template("r", None)).unwrap();
        assert_eq!(code(tx.submit(&of_template("another", None))), Some(Refused::Overlap));

        assert_eq!(reconcile(&mut tx, rollout, RolloutStep::Look), Target::Unresolved);
        tx[template].template_mut().image = Some(ImageRecord { checked_at: tx.now, ..ImageRecord::default() });
        assert_eq!(reconcile(&mut tx, rollout, RolloutStep::Look), Target::Resolved);
        let reference = tx[sandbox].reference.clone();
        assert_eq!(take(&mut tx, rollout, &reference, true), Some(1));
        assert_eq!(tx.body(sandbox).base.as_deref(), Some(r#"{"image":"web:2"}"#));

        tx.fail(sandbox, true);
        assert_eq!(tx.body(sandbox).base.as_deref(), Some(r#"{"image":"web:1"}"#));
        tx.settle(sandbox, State::Ready);
        assert_eq!(tx.job_of(sandbox), (Action::Rollback, State::Succeeded));
        assert_eq!(tx[rollout].rollout().progress, RolloutProgress { failed: 1, ..RolloutProgress::default() });
    }
}
