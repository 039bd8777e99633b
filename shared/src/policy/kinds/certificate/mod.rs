//! Certificates. The gateways make and renew them, so they have no spec and no sidecar. One gateway at a time has a
//! name's order, and the others answer its challenge. The chain is a text beside the record, and the key is a secret.

mod limits;
#[cfg(test)]
mod tests;

use super::{Rules, secret};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::keyring::Sealed;
use crate::model::record::{Challenge, ChallengeKind, OpenOrder, Project, Record, Ref, Validity};
use crate::model::refusal::{Refusal, Refused};
use crate::model::time::{Moment, Timestamp};
use crate::model::vocabulary::{Kind, State};
use crate::policy::transaction::{Depth, Handle, Read, Transaction, command, keys, read};
use crate::policy::{budget, event, hosts, request, retention, route, timer};
use std::time::Duration;

/// An order that has not ended after this long is given up.
pub const LONGEST_ORDER: Duration = Duration::from_secs(6 * 60);
/// The start of the hint that tells the gateways to read a certificate again. Its name follows.
pub const HINT: &str = "certificate ";
/// A record outlasts its certificate and its next order by this long. By then no gateway wants it.
const KEPT_UNWANTED: Duration = Duration::from_secs(3600);
const MAX_FOR_A_TENANT: i64 = 1000;
const FAILURES_NAMED: usize = 10;
const FAILURES_READ: usize = 100;
const CHAIN: &str = "chain";
const NOT_VERIFIED: &str = "domain_not_verified";

/// Why a gateway wants a certificate for a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The name is the gateways' own, as the wildcard is.
    Own,
    /// The name is among this resource's `hosts`.
    Host(Ref),
    /// The name is the one that is generated for this resource.
    Generated(Ref),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub name: String,
    pub subject: Subject,
}

/// The gateway that asks.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub gateway: &'a str,
    /// The ACME directory of the gateway's authority.
    pub directory: &'a str,
    pub started_at: Moment,
}

/// A gateway's next step for a host name's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Order,
    /// Wait for the gateway that is ordering.
    Await,
    LookAt(Moment),
    /// The name's project has not verified its domain, no longer holds the name, or has too many certificates.
    Forbidden,
}

#[derive(Clone, Debug)]
pub struct Issued {
    /// The certificate and those of its issuers, in PEM.
    pub chain: String,
    /// The private key in PEM, sealed under [`Wanted::key_name`].
    pub key: Sealed,
    pub validity: Validity,
}

/// An order that a gateway has been given.
#[derive(Clone, Debug)]
pub struct Ticket {
    record: Ref,
    began_at: Moment,
    pub method: ChallengeKind,
    /// The challenge of an order that its gateway never ended, which may still be in DNS.
    pub abandoned: Option<Challenge>,
}

#[derive(Clone, Debug)]
pub struct OrderError {
    pub failure: Failure,
    /// How long the authority has asked to be left alone.
    pub retry_after: Option<Duration>,
}

pub struct Certificate;

impl Rules for Certificate {
    fn finalized(&self, tx: &mut Transaction, record: Handle) {
        secret::erase_all_values(tx, record);
        tx.set_text(record, CHAIN, None);
    }
}

impl Wanted {
    fn resource(&self) -> Option<&Ref> {
        match &self.subject {
            Subject::Own => None,
            Subject::Host(resource) | Subject::Generated(resource) => Some(resource),
        }
    }

    pub fn project(&self) -> Project {
        self.resource().map(Ref::project).unwrap_or_default()
    }

    /// The name that the private key is sealed under.
    pub fn key_name(&self) -> String {
        key_name(&self.name)
    }

    fn find(&self, tx: &Transaction) -> Option<Handle> {
        tx.find_at(&self.project(), &Kind::Certificate, &self.name, Depth::Whole)
    }

    /// Whether the name still leads to its resource.
    fn is_served(&self, tx: &Transaction) -> bool {
        match &self.subject {
            Subject::Own => true,
            Subject::Generated(resource) => tx.brief(resource).is_some_and(|it| !tx[it].is_deleted()),
            Subject::Host(resource) => hosts::holder(tx, &self.name).is_some_and(|it| tx[it].reference == *resource),
        }
    }

    fn is_verified(&self, tx: &Transaction) -> bool {
        !matches!(self.subject, Subject::Host(_)) || hosts::is_verified(tx, &self.project(), &self.name)
    }
}

fn key_name(name: &str) -> String {
    format!("tls:{name}")
}

fn has_room(tx: &Transaction, project: &Project) -> bool {
    let count = read!["ZCARD", keys::index(project, Kind::Certificate)];
    project.is_default() || tx.holds(Read::at_most(MAX_FOR_A_TENANT - 1, [count]))
}

fn is_being_ordered(tx: &Transaction, record: Handle) -> bool {
    tx[record].certificate().order.as_ref().is_some_and(|order| {
        order.began_at + LONGEST_ORDER > tx.now && route::gateways(tx).0.iter().any(|it| it.id == order.gateway)
    })
}

/// Whether the gateway was started with another authority since the certificate came, as after a trial with a staging
/// one. A gateway that is older than the certificate leaves it, so that two with different settings do not take turns.
fn is_from_elsewhere(record: &Record, asker: Asker) -> bool {
    let details = record.certificate();
    let is_older = details.issued_at.last().is_some_and(|at| *at < asker.started_at);
    record.error.is_none() && is_older && details.issuer != asker.directory
}

pub fn next(tx: &Transaction, wanted: &Wanted, asker: Asker) -> Next {
    let (is_served, is_verified, record) = (wanted.is_served(tx), wanted.is_verified(tx), wanted.find(tx));
    let record = match record {
        _ if !is_served => return Next::Forbidden,
        None => return if is_verified && has_room(tx, &wanted.project()) { Next::Order } else { Next::Forbidden },
        Some(record) if is_being_ordered(tx, record) => return Next::Await,
        Some(record) => &tx[record],
    };
    let (details, was_unverified) =
        (record.certificate(), record.error.as_ref().is_some_and(|it| it.code == NOT_VERIFIED));
    let due = match (is_verified, was_unverified) {
        (false, true) => return Next::Forbidden,
        // `begin` orders nothing for it, and stores why.
        (false, false) => tx.now,
        (true, true) => limits::soonest(details),
        (true, false) if is_from_elsewhere(record, asker) => limits::after_failures(details),
        (true, false) => details.next_order_at.max(limits::soonest(details)),
    };
    if due > tx.now { Next::LookAt(due) } else { Next::Order }
}

/// The certificate that is stored for a name, unless it has expired.
pub fn issued(tx: &Transaction, wanted: &Wanted) -> Option<Issued> {
    let record = wanted.find(tx)?;
    let validity = tx[record].certificate().validity.filter(|validity| validity.not_after > tx.now)?;
    let (chain, key) = (tx.text(record, CHAIN), secret::version(tx, record, &wanted.key_name(), None));
    Some(Issued { chain: chain?, key: key?.sealed, validity })
}

/// The challenge that is open for a name.
pub fn challenge(tx: &Transaction, wanted: &Wanted) -> Option<Challenge> {
    tx[wanted.find(tx)?].certificate().order.clone()?.challenge
}

fn create(tx: &mut Transaction, wanted: &Wanted, id: &Id) -> Handle {
    let record = Record::new(Ref::new(&wanted.project(), &Kind::Certificate, id.as_str()), &wanted.name, tx.now);
    let record = retention::create(tx, Record { generation: 1, ..record });
    event::set_state(tx, record, State::Pending);
    record
}

/// Sets when the name is next ordered, and tells the gateways.
fn schedule(tx: &mut Transaction, record: Handle, at: Moment) {
    let details = tx[record].certificate_mut();
    details.next_order_at = at.max(limits::soonest(details));
    let needed_until = details.next_order_at.max(details.validity.unwrap_or_default().not_after);
    tx[record].expires_at = Some(needed_until + KEPT_UNWANTED);
    timer::arm(tx, record);
    tx.write(command!["publish", keys::ROUTES, format!("{HINT}{}", tx[record].name)]);
}

/// Gives a gateway a name's order, if that is due. `id` is for a new record, and tells this order from others.
pub fn begin(tx: &mut Transaction, wanted: &Wanted, asker: Asker, id: &Id) -> Option<Ticket> {
    if next(tx, wanted, asker) != Next::Order {
        return None;
    }
    let (record, now) = (wanted.find(tx).unwrap_or_else(|| create(tx, wanted, id)), tx.now);
    let is_moving = is_from_elsewhere(&tx[record], asker);
    let details = tx[record].certificate_mut();
    details.resource = wanted.resource().cloned();
    details.is_generated = matches!(wanted.subject, Subject::Generated(_));
    if is_moving {
        details.issued_at.clear();
    }
    let allowed = match wanted.is_verified(tx) {
        true => limits::spend(tx, record, id).map_err(|why| Failure::bare("rate_limited", why)),
        false => Err(Failure::bare(NOT_VERIFIED, hosts::not_verified(&wanted.name))),
    };
    if let Err(failure) = allowed {
        tx[record].error = Some(failure);
        event::set_state(tx, record, State::Failed);
        schedule(tx, record, now + limits::AFTER_REFUSAL);
        return None;
    }
    let details = tx[record].certificate_mut();
    let former = details.order.replace(OpenOrder { gateway: asker.gateway.into(), began_at: now, challenge: None });
    // An order counts as failed until it succeeds, so that a gateway which dies in each one cannot order without end.
    limits::note(&mut details.failed_at, now);
    let method = if wanted.name.starts_with('*') { ChallengeKind::Dns } else { details.method };
    schedule(tx, record, now);
    Some(Ticket {
        record: tx[record].reference.clone(),
        began_at: now,
        method,
        abandoned: former.and_then(|it| it.challenge),
    })
}

/// The ticket's record, unless another order has taken this one's place.
fn held(tx: &Transaction, ticket: &Ticket) -> Option<Handle> {
    let is_open =
        |record: &Record| record.certificate().order.as_ref().is_some_and(|it| it.began_at == ticket.began_at);
    tx.get(&ticket.record).filter(|record| !tx[*record].is_deleted() && is_open(&tx[*record]))
}

/// Stores an order's challenge, for every gateway to answer.
pub fn offer(tx: &mut Transaction, ticket: &Ticket, challenge: &Challenge) -> Result<(), Refusal> {
    let record = held(tx, ticket).ok_or_else(|| Refused::LeaseLost.because("another gateway has the order"))?;
    tx[record].certificate_mut().order.iter_mut().for_each(|order| order.challenge = Some(challenge.clone()));
    Ok(())
}

/// A certificate is stored even if its order has been taken over, unless a later one is there.
pub fn succeed(tx: &mut Transaction, ticket: &Ticket, directory: &str, issued: &Issued) {
    let is_older =
        |record: &Record| record.certificate().validity.unwrap_or_default().not_after < issued.validity.not_after;
    let outdated = tx.get(&ticket.record).filter(|record| !tx[*record].is_deleted() && is_older(&tx[*record]));
    let Some(record) = held(tx, ticket).or(outdated) else { return };
    limits::count_issue(tx, record);
    let (key_name, now) = (key_name(&tx[record].name), tx.now);
    secret::erase_values(tx, record, &key_name);
    secret::store(tx, record, &key_name, &issued.key);
    tx.set_text(record, CHAIN, Some(issued.chain.clone()));
    let details = tx[record].certificate_mut();
    let is_renewal = details.validity.replace(issued.validity).is_some();
    details.issuer = directory.into();
    details.order = None;
    details.failed_at.pop();
    limits::note(&mut details.issued_at, now);
    tx[record].failures = 0;
    tx[record].error = None;
    event::set_state(tx, record, State::Active);
    if is_renewal {
        event::note(tx, record, "renewed", None);
    }
    schedule(tx, record, limits::renewal(issued.validity, now));
    budget::measure(tx, record);
}

pub fn fail(tx: &mut Transaction, ticket: &Ticket, error: &OrderError) {
    let Some(record) = held(tx, ticket) else { return };
    limits::release_issue(tx, record);
    let paused_until = tx.now + error.retry_after.unwrap_or_default();
    let details = tx[record].certificate_mut();
    details.order = None;
    details.paused_until = paused_until;
    details.method = if details.method == ChallengeKind::Http { ChallengeKind::Alpn } else { ChallengeKind::Http };
    tx[record].failures += 1;
    tx[record].error = Some(error.failure.clone());
    // Nobody is alarmed until both kinds of challenge have been tried.
    if tx[record].failures > 1 || error.retry_after.is_some() {
        event::set_state(tx, record, State::Failed);
    }
    schedule(tx, record, tx.now + limits::pause_after(tx[record].failures));
}

/// Has a certificate ordered as soon as its name's limits allow.
pub fn renew(tx: &mut Transaction, project: &Project, target: &str) -> Result<Handle, Refusal> {
    let record = request::find_live(tx, project, &Kind::Certificate, target)?;
    schedule(tx, record, tx.now);
    Ok(record)
}

/// A warning for each of the project's certificates that has failed and whose resource is still there, and one if the
/// project can have no more.
pub fn failures(tx: &Transaction, project: &Project) -> Vec<String> {
    let failed = read!["ZRANGE", keys::state_index(project, Kind::Certificate, State::Failed), 0, FAILURES_READ - 1];
    let describe = |reference: &Ref| {
        let certificate = &tx[tx.brief(reference)?];
        let (name, details) = (&certificate.name, certificate.certificate());
        if let Some(resource) = &details.resource {
            let resource = &tx[tx.brief(resource).filter(|it| !tx[*it].is_deleted())?];
            (details.is_generated || resource.hosts().contains(name)).then_some(())?;
        }
        let (why, validity) =
            (&certificate.error.as_ref()?.message, details.validity.filter(|it| it.not_after > tx.now));
        Some(match validity.map(|validity| Timestamp::from(validity.not_after).0) {
            Some(end) => format!("The certificate for {name} expires at {end}, and its renewal has failed: {why}."),
            None => format!("There is no certificate for {name}: {why}."),
        })
    };
    let all = tx.refs(failed.and_records(Depth::Brief));
    let full =
        format!("The project has its {MAX_FOR_A_TENANT} certificates, so a new name gets none until one expires.");
    let named = all.iter().filter_map(|reference| tx.isolated(|| describe(reference))?).take(FAILURES_NAMED);
    let advised = named.map(|failure| format!("{failure} Once that is mended, `davit certificate renew` it."));
    advised.chain((!has_room(tx, project)).then_some(full)).collect()
}
