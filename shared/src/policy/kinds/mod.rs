//! Each kind of resource has a module here, with its [`Rules`], and the requests and writes that only it has.

pub mod autoscale;
pub mod build;
pub mod certificate;
pub mod deploy;
pub mod domain;
pub mod e2b;
pub mod fleet;
pub mod flow;
pub mod joining;
pub mod node;
pub mod node_upkeep;
pub mod pending_update;
pub mod pool;
pub mod pool_reservation;
pub mod project;
pub mod replica;
pub mod restart;
pub mod revisions;
pub mod rollout;
pub mod sandbox;
pub mod schedule;
pub mod secret;
pub mod service;
pub mod survey;
pub mod template;
pub mod tokens;
pub mod webhook;

use super::call::Need;
use super::request::{Checked, Request, Submission, Verb};
use super::route::Route;
use super::transaction::{Handle, Read, Transaction, keys, read};
use super::volumes::{snapshot, volume};
use crate::model::api::Failure;
use crate::model::record::{Charge, Record};
use crate::model::refusal::{Refusal, Refused};
use crate::model::vocabulary::{Kind, State};

/// The points at which a kind has its say. Each does nothing by default.
#[allow(unused_variables)]
pub trait Rules {
    /// Finds a record that its name or id alone does not find.
    fn find(&self, tx: &Transaction, request: &Submission) -> Option<Handle> {
        None
    }

    /// Whether a put or a start changes something that is not in the spec.
    fn has_news(&self, tx: &Transaction, record: Handle, request: &Request) -> bool {
        false
    }

    /// Refuses a request, or notes in `checked` what applying it will need.
    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        Ok(())
    }

    /// Called before a request is applied, which it may adjust.
    fn before(&self, tx: &mut Transaction, request: &mut Submission, checked: &mut Checked) {}

    /// Called once the record has the request's spec and job.
    fn after(&self, tx: &mut Transaction, record: Handle, request: &Submission, checked: Checked) {}

    /// Called after a request that changed nothing.
    fn repeated(&self, tx: &mut Transaction, record: Handle, verb: Verb) {}

    /// A sidecar has changed the record's state, in a write that may also report a `failure`.
    fn observed(&self, tx: &mut Transaction, record: Handle, previous: &State, failure: Option<&Failure>) {}

    /// A lease on the record has ended, with its work either done or waiting.
    fn settled(&self, tx: &mut Transaction, record: Handle, is_done: bool) {}

    /// The record's generation has failed, or been cancelled.
    fn parked(&self, tx: &mut Transaction, record: Handle) {}

    /// Whether it is too late to cancel the record's job.
    fn is_committed(&self, record: &Record) -> bool {
        false
    }

    /// The quota that the record needs to be tried again.
    fn demand(&self, record: &Record) -> Option<Charge> {
        None
    }

    /// The parked generation is to be tried again.
    fn retried(&self, tx: &mut Transaction, record: Handle) {}

    /// The route that gateways serve for the record.
    fn route(&self, tx: &Transaction, record: Handle) -> Option<Route> {
        None
    }

    /// A gateway has had a request for the record. The refusal says why the record cannot be woken.
    fn used(&self, tx: &mut Transaction, record: Handle) -> Result<(), Refusal> {
        Ok(())
    }

    /// Wakes an idle record for a call into it, or into its replica of this index. True while the call has to wait.
    fn wake_for_call(
        &self,
        tx: &mut Transaction,
        record: Handle,
        need: Need,
        index: Option<u32>,
    ) -> Result<bool, Refusal> {
        Ok(false)
    }

    /// The resource is deleted, and nothing of it is left anywhere.
    fn finalized(&self, tx: &mut Transaction, record: Handle) {}

    /// The record's retention has ended.
    fn erased(&self, tx: &mut Transaction, record: Handle) {}
}

struct NoRules;

impl Rules for NoRules {}

pub fn of(kind: &Kind) -> &'static dyn Rules {
    match kind {
        Kind::Sandbox => &sandbox::Sandbox,
        Kind::Service => &service::Service,
        Kind::Replica => &replica::Replica,
        Kind::Flow => &flow::Flow,
        Kind::Template => &template::Template,
        Kind::Rollout => &rollout::Rollout,
        Kind::Build => &build::Build,
        Kind::Volume => &volume::Volume,
        Kind::Snapshot => &snapshot::Snapshot,
        Kind::Project => &project::Project,
        Kind::Key => &project::Key,
        Kind::Node => &node::Node,
        Kind::Fleet => &fleet::Fleet,
        Kind::Secret => &secret::Secret,
        Kind::Webhook => &webhook::Webhook,
        Kind::Schedule => &schedule::Schedule,
        Kind::Domain => &domain::Domain,
        Kind::Certificate => &certificate::Certificate,
        Kind::Job | Kind::Delivery | Kind::Task | Kind::Other(_) => &NoRules,
    }
}

/// The hash by which a record tells whether a spec, or a part of one, is the same as before.
pub fn hash(text: &str) -> String {
    sha1_smol::Sha1::from(text).digest().to_string()
}

/// Refuses a new resource if its project already has `most` of its kind.
fn check_count(tx: &Transaction, request: &Submission, checked: &Checked, most: i64) -> Result<(), Refusal> {
    let count = read!["ZCARD", keys::index(&request.project, &request.kind)];
    // One transaction may make several.
    let added = tx.growth(|record| u64::from(record.kind == request.kind && !record.is_deleted()));
    match checked.record.is_some() || tx.holds(Read::at_most(most - 1 - added, [count])) {
        true => Ok(()),
        false => Err(Refused::LimitReached.because(format!("a project may have {most} {}", request.kind.plural()))),
    }
}
