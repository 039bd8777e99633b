use super::*;
use crate::model::spec::{DomainSpec, SandboxSpec};
use crate::policy::testing::{NOW, failure, installation, request};
use crate::policy::transaction::to_json;
use serde_json::json;

const DIRECTORY: &str = "https://acme.test/directory";
const ASKER: Asker = Asker { gateway: "one", directory: DIRECTORY, started_at: NOW };
const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 3600);

fn own() -> Wanted {
    Wanted { name: "redis.example.com".into(), subject: Subject::Own }
}

fn order(tx: &mut Transaction, wanted: &Wanted) -> Option<Ticket> {
    begin(tx, wanted, ASKER, &Id::random("cert"))
}

fn issue(tx: &mut Transaction, ticket: &Ticket) {
    let key = serde_json::from_value(json!({"key": "k", "ciphertext": "c", "digest": Id::random("d")})).unwrap();
    let validity = Validity { not_before: tx.now, not_after: tx.now + 90 * DAY };
    succeed(tx, ticket, DIRECTORY, &Issued { chain: "chain".into(), key, validity });
}

fn refuse(tx: &mut Transaction, ticket: &Ticket, retry_after: Option<Duration>) {
    fail(tx, ticket, &OrderError { failure: failure(), retry_after });
}

#[test]
fn one_live_gateway_has_an_order_and_a_dead_ones_is_taken_over() {
    let mut tx = installation();
    tx.assume(route::gateways_read(), &to_json(&["one", &json!({"seen_at": NOW}).to_string()]));
    let first = order(&mut tx, &own()).unwrap();
    let open = Challenge { kind: ChallengeKind::Http, authorization: "a.b".into() };
    offer(&mut tx, &first, &open).unwrap();
    assert_eq!((next(&tx, &own(), ASKER), challenge(&tx, &own())), (Next::Await, Some(open.clone())));
    assert!(order(&mut tx, &own()).is_none());

    tx.now = tx.now + MINUTE;
    let second = order(&mut tx, &own()).unwrap();
    assert!(offer(&mut tx, &first, &open).is_err() && second.abandoned == Some(open));
    issue(&mut tx, &second);
    assert_eq!(next(&tx, &own(), ASKER), Next::LookAt(tx.now + 60 * DAY));
    let elsewhere = |started_at| next(&tx, &own(), Asker { directory: "https://another.test", started_at, ..ASKER });
    assert_eq!([NOW, tx.now + MINUTE].map(elsewhere), [Next::LookAt(tx.now + 60 * DAY), Next::Order]);

    // The first gateway was only cut off, and comes back with a later certificate.
    tx.now = tx.now + MINUTE;
    issue(&mut tx, &first);
    assert_eq!(issued(&tx, &own()).unwrap().validity.not_before, tx.now);
}

#[test]
fn no_user_and_no_crash_makes_a_name_fail_more_than_five_times_an_hour() {
    for (is_nagged, is_ended) in [(false, true), (true, true), (false, false)] {
        let (mut tx, mut orders) = (installation(), Vec::new());
        for _ in 0..24 * 60 {
            if let Some(ticket) = order(&mut tx, &own()) {
                orders.push(tx.now);
                is_ended.then(|| refuse(&mut tx, &ticket, None));
            }
            is_nagged.then(|| renew(&mut tx, &Project::default(), &own().name).unwrap());
            tx.now = tx.now + MINUTE;
        }
        assert!(orders.len() > 6 && orders.windows(6).all(|six| six[5].since(six[0]) >= 60 * MINUTE));
        assert_eq!(orders.len() < 15, is_ended && !is_nagged);
    }
}

#[test]
fn a_name_is_issued_five_times_a_week_and_an_authority_is_left_alone_when_it_asks() {
    let mut tx = installation();
    for _ in 0..5 {
        let ticket = order(&mut tx, &own()).unwrap();
        issue(&mut tx, &ticket);
        renew(&mut tx, &Project::default(), &own().name).unwrap();
    }
    assert_eq!(next(&tx, &own(), ASKER), Next::LookAt(NOW + 7 * DAY));
    tx.now = NOW + 7 * DAY;
    let ticket = order(&mut tx, &own()).unwrap();
    refuse(&mut tx, &ticket, Some(DAY));
    renew(&mut tx, &Project::default(), &own().name).unwrap();
    assert_eq!(next(&tx, &own(), ASKER), Next::LookAt(tx.now + DAY));
    let record = own().find(&tx).unwrap();
    assert!(issued(&tx, &own()).is_some() && tx[record].state == State::Failed);

    tx.now = NOW + 91 * DAY;
    tx.fire_timer(record);
    assert!(tx[record].is_deleted() && tx[record].texts.is_empty());
}

#[test]
fn a_tenant_orders_only_under_a_verified_domain_and_within_its_allowance() {
    let mut tx = installation();
    let domain = tx.submit_in("acme", &request::<DomainSpec>("example.com", json!({}))).unwrap();
    tx.settle(domain, State::Verified);
    let spec = json!({"image": "web", "ports": [80], "hosts": ["example.com"]});
    let sandbox = tx.submit_in("acme", &request::<SandboxSpec>("a", spec)).unwrap();
    let wanted = |name: &str| Wanted { name: name.into(), subject: Subject::Host(tx[sandbox].reference.clone()) };
    let [held, dropped] = ["example.com", "www.example.com"].map(wanted);
    assert_eq!([&held, &dropped].map(|it| next(&tx, it, ASKER)), [Next::Order, Next::Forbidden]);

    tx.assume(Read::at_most(49, [read!["COUNT_AHEAD", keys::orders("acme")]]), "no");
    assert!(order(&mut tx, &held).is_none() && order(&mut tx, &own()).is_some());
    assert_eq!(tx[held.find(&tx).unwrap()].error.as_ref().unwrap().code, "rate_limited");
    tx.settle(domain, State::Pending);
    assert!(order(&mut tx, &held).is_none() && next(&tx, &held, ASKER) == Next::Forbidden);
    assert_eq!(tx[held.find(&tx).unwrap()].error.as_ref().unwrap().code, NOT_VERIFIED);
    tx.settle(domain, State::Verified);
    assert_eq!(next(&tx, &held, ASKER), Next::Order);
}
