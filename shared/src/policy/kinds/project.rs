//! Projects and their keys.

use super::{Rules, check_count, pool};
use crate::model::access::Scope;
use crate::model::api::Change;
use crate::model::record::{self, Ref};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Admission, Limits, ProjectRules};
use crate::model::vocabulary::Kind;
use crate::policy::request::{self, Checked, Submission, Verb, absence};
use crate::policy::transaction::{Depth, Handle, Read, Transaction, command, indexes_of_all, keys, read};
use crate::policy::{network, usage};

const MAX_KEYS: i64 = 200;
/// The kinds that a project must be rid of before it is deleted.
const CONTENTS: [Kind; 10] = [
    Kind::Sandbox,
    Kind::Service,
    Kind::Flow,
    Kind::Template,
    Kind::Volume,
    Kind::Snapshot,
    Kind::Secret,
    Kind::Webhook,
    Kind::Schedule,
    Kind::Domain,
];

pub struct Project;
pub struct Key;

pub fn exists(tx: &Transaction, project: &record::Project) -> bool {
    project.is_default() || tx.find(&record::Project::system(), &Kind::Project, project.as_str()).is_some()
}

/// Rules that a later release wrote must not be taken for no rules.
fn parse_rules(text: Option<&str>) -> ProjectRules {
    text.map(|text| serde_json::from_str(text).unwrap_or_else(|_| ProjectRules::strictest())).unwrap_or_default()
}

pub fn rules(tx: &Transaction, project: &record::Project) -> ProjectRules {
    parse_rules(tx.field(keys::PROJECT_RULES, project.as_str()).text().as_deref())
}

/// Checks that a request's containers ask for nothing that their project forbids.
pub fn check_asks(tx: &Transaction, request: &Submission) -> Result<(), Refusal> {
    let rules = if request.asks.is_empty() { ProjectRules::default() } else { rules(tx, &request.project) };
    let refuse = |(field, why): (String, String)| Refused::Forbidden.because(why).at(field);
    request.asks.iter().try_for_each(|ask| rules.admit(ask)).map_err(refuse)
}

fn has_any(tx: &Transaction, project: &record::Project, kind: &Kind) -> bool {
    // `any` would stop at a wrong guess, and so cost a round trip for each index.
    indexes_of_all(project, kind).iter().filter(|index| tx.read(read!["EXISTS", index]).exists()).count() > 0
}

/// A new tenant must not inherit the events or the counts of an old tenant of the same name.
fn erase_history(tx: &mut Transaction, project: &record::Project) {
    for key in [keys::events(project), keys::usage(project), keys::pooled_usage(project), keys::expiring(project)] {
        tx.write(command!["DEL", key]);
    }
}

impl Rules for Project {
    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        let project = record::Project::from(checked.record.map_or(&request.target, |it| &tx[it].name).as_str());
        if project.is_default() {
            return Ok(());
        }
        if checked.record.is_none() && (has_any(tx, &project, &Kind::Job) | has_any(tx, &project, &Kind::Delivery)) {
            let why = format!("the jobs of a deleted project `{project}` are still kept; choose another name");
            return Err(Refused::NameTaken.because(why));
        }
        match CONTENTS.iter().find(|kind| request.verb == Verb::Delete && has_any(tx, &project, kind)) {
            Some(kind) => {
                Err(Refused::ProjectNotEmpty
                    .because(format!("project `{project}` still has a {kind}; delete that first")))
            }
            None => Ok(()),
        }
    }

    fn after(&self, tx: &mut Transaction, record: Handle, request: &Submission, checked: Checked) {
        let project = record::Project::from(tx[record].name.as_str());
        let limits =
            if let Admission::Project(limits) = &request.admission { limits.clone() } else { Limits::default() };
        let [old, new] = [tx[record].limits(), &limits].map(|limits| parse_rules(limits.rules.as_deref()));
        if old != new {
            network::note_change(tx);
        }
        // A member keeps what it was started under, and may be on a node that can no longer have it.
        if old.cpu_max != new.cpu_max || old.capabilities() != new.capabilities() {
            pool::templates(tx, &project).into_iter().for_each(|template| pool::flush(tx, template));
        }
        *tx[record].limits_mut() = limits;
        pool::wake_all(tx, &project);
        if project.is_default() {
            return;
        }
        if checked.change == Change::Created {
            erase_history(tx, &project);
            usage::erase(tx, &project);
        }
        if request.verb == Verb::Delete {
            let all = |kind| tx.refs(read!["ZRANGE", keys::index(&project, kind), 0, -1].and_records(Depth::View));
            for left in [Kind::Key, Kind::Certificate].map(all).concat() {
                tx.get(&left).into_iter().for_each(|left| request::order(tx, left, Verb::Delete));
            }
        }
    }

    fn erased(&self, tx: &mut Transaction, record: Handle) {
        let project = record::Project::from(tx[record].name.as_str());
        if !exists(tx, &project) {
            erase_history(tx, &project);
        }
    }
}

impl Rules for Key {
    /// An operator may revoke the key of any project by its id.
    fn find(&self, tx: &Transaction, request: &Submission) -> Option<Handle> {
        let by_id = Read::field(keys::KEY_IDS, &request.target).and_records(Depth::View);
        tx.get(&Ref::from(request.operator.then(|| tx.read(by_id).text())??.as_str()))
    }

    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        let scope = checked.record.and_then(|key| tx[key].key().as_ref()).map(|key| key.scope);
        if scope == Some(Scope::Operator) && !request.operator {
            return Err(Refused::Forbidden.because("only an operator may revoke an operator's key"));
        }
        if checked.record.is_none() && !exists(tx, &request.project) {
            return Err(Refused::ProjectMissing
                .because(absence(&Kind::Project, request.project.as_str()))
                .at("project"));
        }
        check_count(tx, request, checked, MAX_KEYS)
    }

    fn after(&self, tx: &mut Transaction, record: Handle, request: &Submission, _: Checked) {
        if let Admission::Key(key) = &request.admission {
            *tx[record].key_mut() = Some(key.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::{ProjectSpec, SandboxSpec};
    use crate::policy::testing::{code, installation};
    use serde_json::json;

    #[test]
    fn a_project_is_deleted_only_when_it_is_empty_and_its_name_is_free_only_when_its_jobs_are_gone() {
        let mut tx = installation();
        let project = tx.put::<ProjectSpec>("acme", json!({})).unwrap();
        let has = |kind| read!["EXISTS", indexes_of_all(&"acme".into(), &kind)[0]];
        tx.assume(has(Kind::Secret), "1");
        assert_eq!(code(tx.act(Verb::Delete, project)), Some(Refused::ProjectNotEmpty));
        tx.assume(has(Kind::Secret), "");
        tx.act(Verb::Delete, project).unwrap();
        tx.assume(has(Kind::Job), "1");
        assert_eq!(code(tx.put::<ProjectSpec>("acme", json!({}))), Some(Refused::NameTaken));
    }

    #[test]
    fn a_quota_refuses_what_would_pass_it_and_never_what_is_already_held() {
        let mut tx = installation();
        tx.put::<ProjectSpec>("default", json!({"quota": {"sandboxes": 1}})).unwrap();
        let sandbox = tx.ready_sandbox("a", json!({}));
        tx.assume(Read::at_most(-1, [Read::field(&keys::usage("default"), "sandboxes")]), "no");
        let refusal = tx.put::<SandboxSpec>("b", json!({"image": "web"})).unwrap_err();
        assert_eq!(refusal.message, "the project's quota of sandboxes is 1; it uses 1, and this needs 1 more");
        assert_eq!(code(tx.act(Verb::Restart, sandbox)), None);
    }
}
