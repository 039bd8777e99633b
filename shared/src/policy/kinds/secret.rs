//! Sealed values, in versions. A stored secret has one value, under the empty name. A sandbox or a flow has one for each
//! of its inline secrets.

use super::{Rules, pool};
use crate::model::id::Id;
use crate::model::keyring::Sealed;
use crate::model::record::{Project, Record, Ref, SealInfo, SecretVersionId};
use crate::model::spec::is_inline;
use crate::model::time::Moment;
use crate::model::vocabulary::Kind;
use crate::policy::request::{Checked, Request, Submission, Verb};
use crate::policy::transaction::{Handle, Transaction, to_json};

const VERSIONS_KEPT: u64 = 10;
/// The name of a stored secret's own value.
pub const OWN: &str = "";

#[derive(Clone, Debug)]
pub struct SecretVersion {
    pub number: u64,
    pub at: Moment,
    pub sealed: Sealed,
}

#[derive(Clone, Debug)]
pub struct FoundSecret {
    secret: Id,
    pub version: SecretVersion,
}

impl FoundSecret {
    pub fn version_id(&self) -> SecretVersionId {
        SecretVersionId { secret: self.secret.clone(), number: self.version.number }
    }
}

/// A version that is not sealed with the current key.
#[derive(Debug)]
pub struct StaleSeal {
    pub reference: Ref,
    pub project: Project,
    /// The name that the value is sealed under.
    pub name: String,
    pub version: SecretVersion,
}

pub struct Secret;

pub fn text_name(name: &str, number: u64) -> String {
    format!("secret:{number}:{name}")
}

/// The value's newest version, unless `number` is given.
pub fn version(tx: &Transaction, record: Handle, name: &str, number: Option<u64>) -> Option<SecretVersion> {
    let versions = tx[record].secrets.get(name)?;
    let number = number.unwrap_or(versions.newest);
    let sealed = serde_json::from_str(&tx.text(record, &text_name(name, number))?).ok()?;
    Some(SecretVersion { number, at: versions.kept.get(&number)?.at, sealed })
}

/// Finds a stored secret's value, or that of one of the inline secrets of `owner`.
pub fn find(tx: &Transaction, project: &Project, owner: &Ref, name: &str, number: Option<u64>) -> Option<FoundSecret> {
    let (record, name) =
        if is_inline(name) { (tx.brief(owner)?, name) } else { (tx.find(project, &Kind::Secret, name)?, OWN) };
    Some(FoundSecret { secret: tx[record].id.clone(), version: version(tx, record, name, number)? })
}

pub fn is_new(record: &Record, name: &str, sealed: &Sealed) -> bool {
    let newest = record.secrets.get(name).and_then(|versions| versions.kept.get(&versions.newest));
    newest.is_none_or(|newest| newest.digest != sealed.digest)
}

pub fn put_version(
    tx: &mut Transaction,
    record: Handle,
    name: &str,
    SecretVersion { number, at, sealed }: SecretVersion,
) {
    tx.set_text(record, &text_name(name, number), Some(to_json(&sealed)));
    let versions = tx[record].secrets.entry(name.into()).or_default();
    versions.newest = versions.newest.max(number);
    versions.kept.insert(number, SealInfo { key: sealed.key, digest: sealed.digest, at });
}

fn erase_version(tx: &mut Transaction, record: Handle, name: &str, number: u64) {
    tx.set_text(record, &text_name(name, number), None);
    tx[record].secrets.get_mut(name).into_iter().for_each(|versions| _ = versions.kept.remove(&number));
}

pub fn store(tx: &mut Transaction, record: Handle, name: &str, sealed: &Sealed) {
    if !is_new(&tx[record], name, sealed) {
        return;
    }
    let number = tx[record].secret_version(name).unwrap_or(0) + 1;
    put_version(tx, record, name, SecretVersion { number, at: tx.now, sealed: sealed.clone() });
    let oldest = number.saturating_sub(VERSIONS_KEPT);
    if name != OWN || !tx[record].secret().uses.contains_key(&oldest) {
        erase_version(tx, record, name, oldest);
    }
}

pub fn store_inline(tx: &mut Transaction, record: Handle, request: &Request) {
    for secret in &request.inline {
        secret.sealed.iter().for_each(|sealed| store(tx, record, &secret.name, sealed));
    }
}

/// The request, with each inline secret that it has no value for taken from `source`.
pub fn with_values_of(tx: &Transaction, source: Handle, request: &Request) -> Request {
    let mut request = request.clone();
    for secret in request.inline.iter_mut().filter(|secret| secret.sealed.is_none()) {
        secret.sealed = version(tx, source, &secret.name, None).map(|version| version.sealed);
    }
    request
}

/// Counts that one more, or one fewer, of services' revisions uses a version.
pub fn count_use(tx: &mut Transaction, project: &Project, used: &SecretVersionId, change: i32) {
    let Some(record) = tx.brief(&Ref::new(project, &Kind::Secret, used.secret.as_str())) else { return };
    let uses = &mut tx[record].secret_mut().uses;
    let count = uses.remove(&used.number).unwrap_or(0).saturating_add_signed(change);
    if count > 0 {
        uses.insert(used.number, count);
    } else if used.number + VERSIONS_KEPT <= tx[record].secret_version(OWN).unwrap_or(0) {
        erase_version(tx, record, OWN, used.number);
    }
}

pub fn erase_values(tx: &mut Transaction, record: Handle, name: &str) {
    let kept = tx[record].secrets.get(name).map(|versions| versions.kept.clone()).unwrap_or_default();
    kept.into_keys().for_each(|number| erase_version(tx, record, name, number));
}

pub fn erase_all_values(tx: &mut Transaction, record: Handle) {
    tx[record].secrets.clone().keys().for_each(|name| erase_values(tx, record, name));
}

/// The record's versions that are sealed with another key than `key`.
pub fn stale_seals(tx: &Transaction, handle: Handle, key: &str) -> Vec<StaleSeal> {
    let record = &tx[handle];
    let kept = record.secrets.iter().flat_map(|(name, versions)| versions.kept.iter().map(move |kept| (name, kept)));
    let stale = |(name, (number, _)): (&String, (&u64, _))| {
        let (reference, project) = (record.reference.clone(), record.project.clone());
        let version = version(tx, handle, name, Some(*number))?;
        Some(StaleSeal { reference, project, name: if name == OWN { &record.name } else { name }.clone(), version })
    };
    kept.filter(|(_, (_, info))| info.key != key).filter_map(stale).collect()
}

/// Replaces a version's ciphertext with one under another key, unless the version has gone meanwhile.
pub fn reseal(tx: &mut Transaction, stale: &StaleSeal, sealed: &Sealed) {
    let Some(record) = tx.brief(&stale.reference) else { return };
    let name = if tx[record].kind == Kind::Secret { OWN } else { &stale.name };
    let kept = tx[record].secrets.get(name).and_then(|versions| versions.kept.get(&stale.version.number));
    if kept.is_some_and(|kept| kept.digest == stale.version.sealed.digest) {
        put_version(tx, record, name, SecretVersion { sealed: sealed.clone(), ..stale.version.clone() });
    }
}

impl Rules for Secret {
    fn has_news(&self, tx: &Transaction, record: Handle, request: &Request) -> bool {
        request.sealed_values().any(|sealed| is_new(&tx[record], OWN, sealed))
    }

    fn after(&self, tx: &mut Transaction, record: Handle, request: &Submission, _: Checked) {
        if request.verb == Verb::Delete || self.has_news(tx, record, request) {
            for template in pool::templates(tx, &tx[record].project) {
                if tx[template].template().secrets.contains(&tx[record].name) {
                    pool::flush(tx, template);
                }
            }
        }
        request.sealed_values().for_each(|sealed| store(tx, record, OWN, sealed));
    }

    fn finalized(&self, tx: &mut Transaction, record: Handle) {
        erase_all_values(tx, record);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::{Admission, SecretSpec};
    use crate::policy::testing::{installation, request};
    use serde_json::json;

    fn put(tx: &mut Transaction, value: u64) -> Handle {
        let sealed =
            serde_json::from_value(json!({"key": "k", "ciphertext": "c", "digest": value.to_string()})).unwrap();
        tx.submit(&Request { admission: Admission::Secret(sealed), ..request::<SecretSpec>("s", json!({})) }).unwrap()
    }

    #[test]
    fn a_new_value_is_a_version_and_an_old_version_stays_only_while_a_revision_uses_it() {
        let mut tx = installation();
        let secret = put(&mut tx, 1);
        let (project, first) = (Project::default(), SecretVersionId { secret: tx[secret].id.clone(), number: 1 });
        count_use(&mut tx, &project, &first, 1);
        (1..=12).for_each(|value| _ = put(&mut tx, value));
        let kept = |tx: &Transaction| [1, 2, 3, 12, 13].map(|number| version(tx, secret, OWN, Some(number)).is_some());
        assert_eq!(kept(&tx), [true, false, true, true, false]);
        count_use(&mut tx, &project, &first, -1);
        assert_eq!(kept(&tx), [false, false, true, true, false]);
        tx.act(Verb::Delete, secret).unwrap();
        assert!(tx[secret].texts.is_empty());
    }
}
