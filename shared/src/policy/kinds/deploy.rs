//! Decides whether a request to a service calls for a deploy, and drafts its revision.

use super::{hash, revisions, secret};
use crate::model::api::PlannedDeploy;
use crate::model::record::{Project, Record, RevisionRecord, SecretVersionId};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Admission, ReleaseFields, ServiceFields};
use crate::model::vocabulary::{Action, Kind};
use crate::policy::request::{Request, Submission, Verb, absence};
use crate::policy::transaction::{Handle, Transaction};
use std::collections::BTreeMap;

/// The revision that a request would deploy.
pub struct Deploy {
    pub(super) revision: RevisionRecord,
    pub(super) release: String,
    /// The secrets that have changed, if they are the only reason.
    changed_secrets: Vec<String>,
}

impl Deploy {
    pub fn planned(self, service: Option<&Record>) -> PlannedDeploy {
        let revision = service.map_or(0, |service| service.service().revision) + 1;
        PlannedDeploy { revision, changed_secrets: self.changed_secrets }
    }
}

pub(super) fn fields_of(request: &Request) -> Option<(&ServiceFields, &ReleaseFields)> {
    if let Admission::Service(fields, release) = &request.admission { Some((fields, release)) } else { None }
}

fn newest_secret(tx: &Transaction, project: &Project, name: &str) -> Option<SecretVersionId> {
    let secret = &tx[tx.find(project, &Kind::Secret, name)?];
    Some(SecretVersionId { secret: secret.id.clone(), number: secret.secret_version(secret::OWN)? })
}

fn newest_secrets<'a>(
    tx: &Transaction,
    project: &Project,
    names: impl Iterator<Item = &'a String>,
) -> Result<BTreeMap<String, SecretVersionId>, Refusal> {
    let missing = |name| Refused::SecretMissing.because(absence(&Kind::Secret, name));
    names.map(|name| Ok((name.clone(), newest_secret(tx, project, name).ok_or_else(|| missing(name))?))).collect()
}

/// `Some` if the release calls for a deploy, with the changed secrets if they are the only reason.
pub(super) fn outdated(tx: &Transaction, service: Option<&Record>, release: &ReleaseFields) -> Option<Vec<String>> {
    let aim = service.and_then(|it| Some((&it.project, it.service().target_revision()?)));
    let Some((project, aim)) = aim.filter(|(_, aim)| aim.digest == hash(&release.text)) else {
        return Some(Vec::new());
    };
    let changed = aim.secrets.iter().filter(|(name, used)| newest_secret(tx, project, name).as_ref() != Some(used));
    Some(changed.map(|(name, _)| name.clone()).collect()).filter(|changed: &Vec<_>| !changed.is_empty())
}

/// A new revision that runs what an earlier one did. A rollback keeps that one's secret versions and digests too.
fn redeploy(tx: &Transaction, service: Handle, request: &Submission, number: u64) -> Result<Deploy, Refusal> {
    let gone = || Refused::RevisionMissing.because(format!("the service keeps no revision {number}")).at("revision");
    let earlier = tx[service].service().revisions.get(&number).ok_or_else(gone)?.clone();
    let is_rollback = request.source.is_some();
    let revision = RevisionRecord {
        cause: request.action.as_ref().unwrap_or(&Action::Restart).to_string(),
        source: Some(number),
        secrets: if is_rollback {
            earlier.secrets.clone()
        } else {
            newest_secrets(tx, &request.project, earlier.secrets.keys())?
        },
        inherited: earlier.resolved.clone().filter(|_| is_rollback),
        resolved: None,
        error: None,
        ..earlier
    };
    Ok(Deploy {
        revision,
        release: revisions::release(tx, service, number).unwrap_or_default(),
        changed_secrets: Vec::new(),
    })
}

pub(super) fn draft(tx: &Transaction, record: Option<Handle>, request: &Submission) -> Result<Option<Deploy>, Refusal> {
    if let Some(record) = record {
        let service = tx[record].service();
        let restarts = request.verb == Verb::Restart || request.verb == Verb::Start && service.target.is_none();
        if let Some(number) = if restarts { service.target.or(Some(service.revision)) } else { request.source } {
            return redeploy(tx, record, request, number).map(Some);
        }
    }
    let Some((fields, release)) = fields_of(request).filter(|_| request.action.is_none()) else { return Ok(None) };
    let Some(changed_secrets) = outdated(tx, record.map(|record| &tx[record]), release) else { return Ok(None) };
    let revision = RevisionRecord {
        cause: "apply".into(),
        digest: hash(&release.text),
        secrets: newest_secrets(tx, &request.project, release.secrets.iter())?,
        has_volumes: release.has_volumes,
        charged: release.charged,
        disk: release.disk,
        shape: release.shape,
        tasks: release.tasks.clone(),
        ports: fields.ports.clone(),
        requires: release.requires.clone(),
        ..RevisionRecord::default()
    };
    Ok(Some(Deploy { revision, release: release.text.clone(), changed_secrets }))
}
