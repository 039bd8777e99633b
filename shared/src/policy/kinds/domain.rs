//! Domains. One is `verified` for as long as sidecars find its record in DNS.

use super::{Rules, check_count};
use crate::model::api::DomainStatus;
use crate::model::record::Record;
use crate::model::refusal::Refusal;
use crate::model::time::Moment;
use crate::model::vocabulary::State;
use crate::policy::request::{Checked, Request, Submission, Verb};
use crate::policy::transaction::{Handle, Transaction};
use std::time::Duration;

const MAX_DOMAINS: i64 = 100;
/// A verified domain lapses once its record has been missing for this long.
const GRACE: Duration = Duration::from_secs(3 * 24 * 3600);
const SHORTEST_RECHECK: Duration = Duration::from_secs(15);
const LONGEST_RECHECK: Duration = Duration::from_secs(6 * 3600);

pub struct Domain;

impl Rules for Domain {
    /// Adding a domain again has it checked at once.
    fn has_news(&self, tx: &Transaction, record: Handle, _: &Request) -> bool {
        tx[record].state != State::Verified
    }

    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        check_count(tx, request, checked, MAX_DOMAINS)
    }

    fn before(&self, _: &mut Transaction, request: &mut Submission, _: &mut Checked) {
        if request.verb == Verb::Delete {
            request.immediate = true;
            request.state = Some(State::Deleted);
        }
    }
}

/// The result of checking a domain's TXT record.
pub struct Verdict {
    pub state: State,
    pub status: DomainStatus,
    pub look_again: Duration,
}

/// `problem` is why the check did not find the domain's record.
pub fn judge(domain: &Record, before: DomainStatus, problem: Option<String>, now: Moment) -> Verdict {
    let found_at = if problem.is_none() { Some(now.into()) } else { before.found_at };
    let is_verified = found_at.is_some_and(|at| now.since(at.into()) < GRACE);
    // Whoever has just added a domain is about to add its record, so checks slow down only as the domain ages.
    let pause = if is_verified { LONGEST_RECHECK } else { now.since(domain.updated_at) / 10 };
    Verdict {
        state: if is_verified { State::Verified } else { State::Pending },
        status: DomainStatus { checked_at: Some(now.into()), found_at, problem },
        look_again: pause.clamp(SHORTEST_RECHECK, LONGEST_RECHECK),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::NOW;

    #[test]
    fn a_domain_is_verified_by_its_record_and_outlasts_three_days_without_it() {
        let domain = Record::new("acme:domain:domain_1".into(), "example.com", NOW);
        let missing = |before: &Verdict, now| judge(&domain, before.status.clone(), Some("missing".into()), now);
        let added = judge(&domain, DomainStatus::default(), Some("missing".into()), NOW);
        assert_eq!((&added.state, added.look_again), (&State::Pending, SHORTEST_RECHECK));
        let found = judge(&domain, added.status, None, NOW);
        let late = missing(&found, NOW + (GRACE - SHORTEST_RECHECK));
        let lapsed = missing(&late, NOW + GRACE);
        assert_eq!([found.state, late.state, lapsed.state], [State::Verified, State::Verified, State::Pending]);
    }
}
