//! When a certificate may be ordered. Each limit is within one of Let's Encrypt's.

use crate::model::id::Id;
use crate::model::record::{CertificateRecord, Record, Validity};
use crate::model::time::Moment;
use crate::policy::backoff::Backoff;
use crate::policy::transaction::{Handle, Read, Transaction, command, keys, read};
use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);
const THREE_HOURS: Duration = Duration::from_secs(3 * 3600);
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
/// A name may fail this often in an hour, and be issued this often in a week.
const FOR_ONE_NAME: usize = 5;
/// The first failure may only show that port 80 is closed, so the other kind of challenge follows soon.
const AFTER_FIRST_FAILURE: Duration = Duration::from_secs(2);
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(5 * 60), Duration::from_secs(6 * 3600));
pub const AFTER_REFUSAL: Duration = Duration::from_secs(15 * 60);

/// A certificate is renewed when a third of its life is left. One that is old when it comes, by a wrong clock or an
/// authority's backdating, is not ordered again at once.
pub fn renewal(Validity { not_before, not_after }: Validity, now: Moment) -> Moment {
    (not_before + not_after.since(not_before) / 3 * 2).max(now + not_after.since(now) / 2)
}

pub fn pause_after(failures: u32) -> Duration {
    BACKOFF.after(failures.saturating_sub(1)).max(AFTER_FIRST_FAILURE)
}

/// Adds a time to one of a record's lists of the last few.
pub fn note(times: &mut Vec<Moment>, now: Moment) {
    times.push(now);
    times.drain(..times.len().saturating_sub(FOR_ONE_NAME));
}

fn freed(times: &[Moment], window: Duration) -> Moment {
    times.first().filter(|_| times.len() >= FOR_ONE_NAME).map_or(Moment::default(), |at| *at + window)
}

/// The soonest that the name's failures let it be ordered.
pub fn after_failures(details: &CertificateRecord) -> Moment {
    freed(&details.failed_at, HOUR)
}

/// The soonest that all the name's history does, and the authority.
pub fn soonest(details: &CertificateRecord) -> Moment {
    after_failures(details).max(freed(&details.issued_at, WEEK)).max(details.paused_until)
}

/// A limit for many names. `key` has what it counts, by when each stops counting.
struct Allowance {
    key: String,
    most: i64,
    window: Duration,
    name: &'static str,
}

impl Allowance {
    fn count(&self, tx: &mut Transaction, id: &Id) {
        tx.write(command!["ZREMRANGEBYSCORE", self.key, "-inf", tx.now]);
        tx.write(command!["ZADD", self.key, tx.now + self.window, id]);
        tx.write(command!["PEXPIRE", self.key, self.window.as_millis()]);
    }
}

fn is_renewal(certificate: &Record, now: Moment) -> bool {
    certificate.certificate().validity.is_some_and(|validity| validity.not_after > now)
}

/// Tenants' new names leave some of the account's orders for their renewals, and those leave some for the operator.
fn on_orders(certificate: &Record, now: Moment) -> Vec<Allowance> {
    let allowance = |key, most, name| Allowance { key, most, window: THREE_HOURS, name };
    let of_all = |most| allowance(keys::ORDERS.into(), most, "the installation's orders");
    let own = allowance(keys::orders(&certificate.project), 50, "the project's orders");
    match certificate.project.is_default() {
        true => vec![of_all(290)],
        false => vec![of_all(if is_renewal(certificate, now) { 240 } else { 180 }), own],
    }
}

/// Generated names are all under one registered domain. No renewal counts against that, and no order that has failed.
fn on_issues(certificate: &Record, now: Moment) -> Vec<Allowance> {
    let allowance = |key, most, name| Allowance { key, most, window: WEEK, name };
    let of_all = |most| allowance(keys::GENERATED.into(), most, "the installation's new generated names");
    match &certificate.project {
        _ if !certificate.certificate().is_generated || is_renewal(certificate, now) => Vec::new(),
        project if project.is_default() => vec![of_all(40)],
        project => vec![of_all(30), allowance(keys::generated(project), 10, "the project's new generated names")],
    }
}

/// Counts an order, or says which allowance has no room for it.
pub fn spend(tx: &mut Transaction, certificate: Handle, order: &Id) -> Result<(), String> {
    let (orders, issues) = (on_orders(&tx[certificate], tx.now), on_issues(&tx[certificate], tx.now));
    let is_spent = |it: &&Allowance| !tx.holds(Read::at_most(it.most - 1, [read!["COUNT_AHEAD", it.key]]));
    if let Some(Allowance { name, most, window, .. }) = orders.iter().chain(&issues).rfind(is_spent) {
        return Err(format!("{name} are at their limit of {most} in {} hours", window.as_secs() / 3600));
    }
    orders.iter().for_each(|allowance| allowance.count(tx, order));
    count_issue(tx, certificate);
    Ok(())
}

/// Gives back what an order that has failed had set aside.
pub fn release_issue(tx: &mut Transaction, certificate: Handle) {
    for Allowance { key, .. } in on_issues(&tx[certificate], tx.now) {
        tx.write(command!["ZREM", key, tx[certificate].id]);
    }
}

/// Called as an order begins, and again just before its record takes the certificate. It counts once.
pub fn count_issue(tx: &mut Transaction, certificate: Handle) {
    let id = tx[certificate].id.clone();
    on_issues(&tx[certificate], tx.now).iter().for_each(|allowance| allowance.count(tx, &id));
}
