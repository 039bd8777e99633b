//! Templates. Each new blueprint is a revision.

use super::{Rules, check_count, fleet, pool};
use crate::model::record::{Record, TemplateCopy};
use crate::model::refusal::Refusal;
use crate::model::spec::Workload;
use crate::policy::queue;
use crate::policy::request::{Checked, Request, Submission, Verb};
use crate::policy::transaction::{Handle, Transaction};
use crate::policy::volumes::snapshot;

const MAX_TEMPLATES: i64 = 100;
const REVISIONS_KEPT: u64 = 10;

pub struct Template;

/// A sandbox's copy of the template's newest revision.
pub fn newest(record: &Record) -> TemplateCopy {
    let template = record.template();
    TemplateCopy {
        name: record.name.clone(),
        revision: template.revision,
        digest: template.image.as_ref().and_then(|image| image.digest.clone()),
        admission: template.admission.clone(),
        subscription: template.subscription.clone(),
    }
}

/// The revision with this number, if the template keeps it.
pub fn revision(record: &Record, number: u64) -> Option<TemplateCopy> {
    let template = record.template();
    if number == template.revision { Some(newest(record)) } else { template.earlier.get(&number).cloned() }
}

/// The blueprint of the revision with this number.
pub fn base(tx: &Transaction, template: Handle, number: u64) -> Option<String> {
    match number == tx[template].template().revision {
        true => tx.body(template).base.clone(),
        false => tx.text(template, &format!("base:{number}")),
    }
}

/// Keeps the revision that is about to be replaced, so that a rollout can go back to it.
fn keep_revision(tx: &mut Transaction, record: Handle) {
    let kept = newest(&tx[record]);
    let dropped = kept.revision.saturating_sub(REVISIONS_KEPT);
    tx.set_text(record, &format!("base:{}", kept.revision), tx.body(record).base.clone());
    tx.set_text(record, &format!("base:{dropped}"), None);
    let earlier = &mut tx[record].template_mut().earlier;
    earlier.insert(kept.revision, kept);
    earlier.remove(&dropped);
}

fn revise(tx: &mut Transaction, record: Handle, request: &Request, workload: &Workload) {
    if tx[record].template().revision > 0 {
        keep_revision(tx, record);
    }
    tx.body_mut(record).base = request.hashed_part.clone();
    let former = tx[record].template().admission.snapshot_image.clone();
    snapshot::change_image(tx, record, former.as_ref(), workload.fields.snapshot_image.as_ref());
    let template = tx[record].template_mut();
    if template.fixed.get("image") != workload.fixed.get("image") {
        template.image = None;
    }
    template.revision += 1;
    template.admission = workload.fields.clone();
    template.shape = workload.shape;
    template.fixed = workload.fixed.clone();
    template.secrets = request.secrets.iter().map(|secret| secret.name.to_string()).collect();
}

impl Rules for Template {
    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        check_count(tx, request, checked, MAX_TEMPLATES)?;
        snapshot::check_image(
            tx,
            &request.project,
            request.workload().and_then(|it| it.fields.snapshot_image.as_ref()),
        )?;
        fleet::check_exists(tx, request.fleet.as_ref())
    }

    fn after(&self, tx: &mut Transaction, record: Handle, request: &Submission, checked: Checked) {
        if let Some(workload) = request.workload() {
            if !checked.metadata_only {
                revise(tx, record, request, workload);
            }
            // A template's subscription is for its sandboxes' events, and not for the template's own.
            tx[record].template_mut().subscription = tx[record].subscription.take();
            tx[record].template_mut().pool_max = workload.pool_max;
            tx[record].template_mut().recheck_at = tx.now;
        }
        if !checked.metadata_only {
            pool::flush(tx, record);
        }
        queue::interrupt(tx, record);
    }

    fn finalized(&self, tx: &mut Transaction, record: Handle) {
        snapshot::change_image(tx, record, tx[record].template().admission.snapshot_image.clone().as_ref(), None);
    }

    /// Applying a template again is how a user says that its image's tag may have moved.
    fn repeated(&self, tx: &mut Transaction, record: Handle, _: Verb) {
        tx[record].template_mut().recheck_at = tx.now;
        queue::wake(tx, record);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::{SandboxSpec, TemplateSpec};
    use crate::policy::testing::installation;
    use serde_json::json;

    #[test]
    fn each_blueprint_is_a_revision_and_a_sandbox_keeps_the_one_that_it_was_made_from() {
        let mut tx = installation();
        let template = tx.put::<TemplateSpec>("t", json!({"image": "web:1"})).unwrap();
        let sandbox = tx.put::<SandboxSpec>("a", json!({"template": "t"})).unwrap();
        for number in 2..=12 {
            tx.put::<TemplateSpec>("t", json!({"image": format!("web:{number}")})).unwrap();
        }
        tx.put::<TemplateSpec>("t", json!({"image": "web:12", "pool": {"min": 1}})).unwrap();
        assert_eq!(tx[template].template().revision, 12);
        assert_eq!([1, 2].map(|number| base(&tx, template, number)), [None, Some(r#"{"image":"web:2"}"#.into())]);
        assert_eq!(tx.body(sandbox).base.as_deref(), Some(r#"{"image":"web:1"}"#));
    }
}
