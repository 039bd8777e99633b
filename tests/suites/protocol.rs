//! The queue: leases, fencing, retries, cancellation, supersession and retention.

use davit_controllers::tasks::retention;
use davit_shared::model::api::Event;
use davit_shared::model::record::ResourceView;
use davit_shared::model::spec::{SandboxSpec, Spec, TemplateSpec};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Kind, State};
use davit_shared::store::{
    AfterFailure, Caller, Changes, Ending, Error, Filter, LEASE, LeaseStatus, Listing, Outcome, PoolChange, Prefix,
    Refused, Request, Semaphore, Verb, WriteOptions,
};
use davit_tests::by_hand::{ByHand, DONE, claim, failure, showing};
use futures_util::future::join_all;
use std::collections::BTreeSet;
use std::time::Duration;

fn refusal<T: std::fmt::Debug>(result: Result<T, Error>) -> Refused {
    result.unwrap_err().refusal().unwrap()
}

#[tokio::test]
async fn concurrent_batched_claims_hand_each_resource_out_once() {
    let queue = ByHand::start().await;
    for number in 0..50 {
        queue.create(&format!("s{number}")).await;
    }
    let batches = join_all((0..10).map(|_| queue.claim_for(7, LEASE))).await;
    assert!(batches.iter().all(|batch| batch.len() <= 7));
    let claims: Vec<_> = batches.into_iter().flatten().collect();
    let resources: BTreeSet<_> = claims.iter().map(|claim| &claim.lease.resource).collect();
    let tokens: BTreeSet<_> = claims.iter().map(|claim| &claim.lease.token).collect();
    assert_eq!((claims.len(), resources.len(), tokens.len()), (50, 50, 50));
}

#[tokio::test]
async fn a_renewed_lease_is_kept_and_an_expired_one_fences_its_holder_at_no_cost_in_attempts() {
    let queue = ByHand::start().await;
    let created = queue.create("a").await;
    let slow = [queue.claim_for(1, Duration::ZERO).await.remove(0).lease];
    assert_eq!(queue.store.renew(&slow, LEASE).await.unwrap(), [LeaseStatus::Held]);
    assert!(queue.claim_all().await.is_empty());

    queue.store.renew(&slow, Duration::ZERO).await.unwrap();
    let successor = queue.claim().await;
    assert_eq!(queue.store.renew(&slow, LEASE).await.unwrap(), [LeaseStatus::Lost]);
    let ready = showing(State::Ready);
    assert_eq!(refusal(queue.store.advance(&slow[0], &ready, &[]).await), Refused::LeaseLost);
    assert_eq!(refusal(queue.store.fail(&slow[0], &ready, &failure(), true).await), Refused::LeaseLost);
    assert_eq!(refusal(queue.store.settle(&slow[0], &ready, &DONE).await), Refused::LeaseLost);
    assert_eq!(queue.read("a").await.record.state, State::Pending);

    queue.settle(&successor, &DONE).await;
    let job = queue.job(&created).await;
    assert_eq!((job.state, job.attempts, job.lost_leases), (State::Succeeded, 1, 1));
}

#[tokio::test]
async fn leases_that_end_in_one_call_are_each_fenced_and_told_of_by_themselves() {
    let queue = ByHand::start().await;
    let mut held = Vec::new();
    for name in ["first", "stale", "interrupted", "last"] {
        held.push((name, queue.create(name).await, queue.claim().await));
    }
    held[1].2.token.push('x');
    queue.act(Verb::Stop, "interrupted").await;
    let endings = held.iter().chain([&held[0]]).map(|(.., lease)| Ending::new(lease, &showing(State::Ready), &DONE));
    let answers = queue.store.settle_all(&endings.collect::<Vec<_>>()).await;
    let refusals: Vec<_> = answers.into_iter().map(|answer| answer.err().and_then(|error| error.refusal())).collect();
    assert_eq!(refusals, [None, Some(Refused::LeaseLost), None, None, Some(Refused::LeaseLost)]);

    let expected = [
        (State::Ready, State::Succeeded),
        (State::Pending, State::Running),
        (State::Stopping, State::Superseded),
        (State::Ready, State::Succeeded),
    ];
    for ((name, created, _), expected) in held.iter().zip(expected) {
        assert_eq!((queue.read(name).await.record.state, queue.job(created).await.state), expected, "{name}");
    }
    let counts = queue.store.counts().await.unwrap();
    assert_eq!(["sandbox:ready", "sandbox:pending", "job:succeeded", "job:running"].map(|it| counts[it]), [2, 1, 2, 1]);
    let events = queue.events().await;
    let told = events[events.len() - 4..]
        .iter()
        .map(|Event { facts, .. }| format!("{} {}", facts.resource.name, facts.r#type));
    let expected = ["first sandbox.ready", "first job.succeeded", "last sandbox.ready", "last job.succeeded"];
    assert_eq!(told.collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_job_that_loses_five_leases_fails_unless_it_is_a_delete() {
    let queue = ByHand::start().await;
    let lose_leases = async || {
        for _ in 0..6 {
            queue.claim_for(1, Duration::ZERO).await;
        }
    };
    let created = queue.create("a").await;
    lose_leases().await;
    let job = queue.job(&created).await;
    assert_eq!((job.state, job.lost_leases, job.error.unwrap().code), (State::Failed, 5, "lease_lost".into()));

    let deleted = queue.act(Verb::Delete, "a").await;
    lose_leases().await;
    assert_eq!(queue.job(&deleted).await.state, State::Running);
}

#[tokio::test]
async fn a_new_request_supersedes_the_job_and_fences_the_holder_but_waits_for_its_lease() {
    let queue = ByHand::start().await;
    let created = queue.create("a").await;
    let lease = queue.claim().await;
    let stopped = queue.act(Verb::Stop, "a").await;
    assert_eq!(queue.job(&created).await.state, State::Superseded);
    assert!(queue.claim_all().await.is_empty(), "one resource never has two holders");
    assert_eq!(queue.store.renew(std::slice::from_ref(&lease), LEASE).await.unwrap(), [LeaseStatus::Interrupted]);
    assert_eq!(refusal(queue.store.advance(&lease, &showing(State::Ready), &[]).await), Refused::Interrupted);

    queue.store.settle(&lease, &showing(State::Ready), &DONE).await.unwrap();
    assert_eq!((queue.read("a").await.record.state, queue.job(&stopped).await.state), (State::Stopping, State::Queued));
    assert_eq!(queue.claim().await.generation, 2);
}

#[tokio::test]
async fn failures_back_off_with_jitter_and_the_third_parks_the_generation() {
    const STEP_MS: u64 = 20;
    let queue = ByHand::start().await;
    let mut created = Vec::new();
    for number in 0..20 {
        created.push(queue.create(&format!("s{number}")).await);
    }
    queue.redis.clock.stop_at(Moment::now());
    let mut claims = queue.claim_all().await;
    for longest in [1000, 2000] {
        for (_, lease) in claims.drain(..) {
            assert_eq!(
                queue.store.fail(&lease, &Changes::default(), &failure(), false).await.unwrap(),
                AfterFailure::Retrying
            );
        }
        assert_eq!(queue.job(&created[0]).await.error, Some(failure()));
        let mut delays = BTreeSet::new();
        for waited in (STEP_MS..=longest).step_by(STEP_MS as usize) {
            queue.redis.clock.skip(Duration::from_millis(STEP_MS));
            for claim in queue.claim_all().await {
                delays.insert(waited);
                claims.push(claim);
            }
        }
        assert_eq!(claims.len(), created.len());
        assert!(delays.len() > 4 && delays.first() >= Some(&(longest / 2)), "{delays:?}");
    }
    for (_, lease) in claims {
        assert_eq!(
            queue.store.fail(&lease, &Changes::default(), &failure(), false).await.unwrap(),
            AfterFailure::Parked
        );
        queue.settle(&lease, &DONE).await;
    }
    let job = queue.job(&created[0]).await;
    assert_eq!((job.state, job.attempts, job.error), (State::Failed, 3, Some(failure())));
    assert!(queue.read("s0").await.record.parked && queue.claim_all().await.is_empty());
}

#[tokio::test]
async fn a_delete_frees_the_name_at_once_and_neither_fails_nor_can_be_cancelled() {
    let queue = ByHand::start().await;
    let first = queue.create("a").await;
    let deleted = queue.act(Verb::Delete, "a").await;
    for _ in 0..12 {
        let lease = queue.claim().await;
        assert_eq!(
            queue.store.fail(&lease, &Changes::default(), &failure(), true).await.unwrap(),
            AfterFailure::Retrying
        );
        queue.store.wake(&[lease.resource]).await.unwrap();
    }
    let job = queue.job(&deleted).await;
    assert_eq!(
        refusal(queue.store.cancel(&Caller::admin(), job.id.as_str(), &WriteOptions::default()).await),
        Refused::NotCancellable
    );
    assert_eq!(
        refusal(queue.submit(&Request::new(Kind::Sandbox, Verb::Start, first.record.id.as_str())).await),
        Refused::Deleted
    );
    assert_ne!(queue.create("a").await.record.id, first.record.id);
}

#[tokio::test]
async fn a_cancel_fences_the_holder_and_only_the_newest_job_can_be_retried() {
    let queue = ByHand::start().await;
    let (caller, options) = (Caller::admin(), WriteOptions::default());
    let created = queue.create("a").await;
    let (id, lease) = (created.job.as_ref().unwrap().id.as_str(), queue.claim().await);
    assert_eq!(refusal(queue.store.retry(&caller, id, &options).await), Refused::NotRetryable);
    assert!(queue.store.cancel(&caller, id, &options).await.unwrap().view.record.parked);
    assert!(!queue.store.retry(&caller, id, &options).await.unwrap().view.record.parked);
    assert_eq!(refusal(queue.store.advance(&lease, &Changes::default(), &[]).await), Refused::Interrupted);

    queue.store.cancel(&caller, id, &options).await.unwrap();
    queue.act(Verb::Start, "a").await;
    assert_eq!(refusal(queue.store.retry(&caller, id, &options).await), Refused::NotRetryable);
}

#[tokio::test]
async fn a_change_of_labels_does_not_set_a_cancelled_request_going_again() {
    let queue = ByHand::start().await;
    let job = queue.create("a").await.job.unwrap();
    queue.store.cancel(&Caller::admin(), job.id.as_str(), &WriteOptions::default()).await.unwrap();
    queue.store.settle(&queue.claim().await, &showing(State::Stopped), &DONE).await.unwrap();
    let put = async |spec| {
        queue.submit(&Request::with_spec(Verb::Put, Some("a"), &SandboxSpec::from_stored(spec).unwrap())).await.unwrap()
    };

    let labelled = put(r#"{"image":"web","labels":{"a":"b"}}"#).await;
    assert_eq!((labelled.record.parked, labelled.job.unwrap().state), (true, State::Succeeded));
    assert!(queue.claim_all().await.is_empty());
    assert!(!put(r#"{"image":"other"}"#).await.record.parked);
}

#[tokio::test]
async fn a_wake_up_during_a_lease_is_not_lost() {
    let queue = ByHand::start().await;
    queue.create("a").await;
    let lease = queue.claim().await;
    queue.store.wake(std::slice::from_ref(&lease.resource)).await.unwrap();
    queue.settle(&lease, &DONE).await;
    queue.settle(&queue.claim().await, &DONE).await;
    assert!(queue.claim_all().await.is_empty());
}

#[tokio::test]
async fn a_semaphore_admits_its_limit_and_wakes_its_waiters_in_order_even_when_a_holder_dies() {
    let queue = ByHand::start().await;
    let semaphores = [Semaphore { name: "node:start".into(), limit: 2 }];
    let waiting =
        Outcome::Waiting { reason: "a turn".into(), look_again: Duration::from_secs(3600), in_wait_queue: true };
    let mut admitted = Vec::new();
    for name in ["a", "b", "c", "d"] {
        queue.create(name).await;
        let lease = queue.claim().await;
        match queue.store.advance(&lease, &Changes::default(), &semaphores).await.unwrap() {
            None => admitted.push(lease),
            Some(_) => queue.settle(&lease, &waiting).await,
        }
    }
    assert_eq!(admitted.len(), 2);

    queue.store.renew(&admitted[..1], Duration::ZERO).await.unwrap();
    let woken = queue.claim_all().await;
    assert_eq!(woken.iter().map(|(name, _)| name.as_str()).collect::<BTreeSet<_>>(), ["a", "c"].into());
    queue.act(Verb::Stop, "c").await;
    assert_eq!(queue.claim_all().await[0].0, "d");
}

#[tokio::test]
async fn retention_erases_every_trace_of_what_was_deleted_and_nothing_that_lives() {
    let queue = ByHand::start().await;
    let kept = queue.create("kept").await;
    queue.settle(&queue.claim().await, &DONE).await;
    let before = queue.redis.keys();

    let spec = SandboxSpec::from_stored(r#"{"image":"web","labels":{"a":"b"}}"#).unwrap();
    for number in 0..150 {
        let name = format!("s{number}");
        queue.submit(&Request::with_spec(Verb::Put, Some(&name), &spec)).await.unwrap();
        queue.act(Verb::Delete, &name).await;
        queue.store.settle(&queue.claim().await, &showing(State::Deleted), &DONE).await.unwrap();
    }
    assert_eq!(retention::pass(&queue.store, Duration::from_secs(3600)).await.unwrap()["erased"], 0);
    assert_eq!(retention::pass(&queue.store, Duration::ZERO).await.unwrap()["erased"], 450);
    assert_eq!(queue.redis.keys(), before);
    assert_eq!(queue.job(&kept).await.state, State::Succeeded);
}

#[tokio::test]
async fn records_are_kept_by_project_and_installation_and_carry_their_format() {
    let queue = ByHand::start().await;
    let created = queue.create("a").await;
    let stranger = Caller { project: serde_json::from_str(r#""other""#).unwrap(), operator: false, ..Caller::admin() };
    assert_eq!(
        refusal(queue.store.read(&stranger, &Kind::Sandbox, created.record.id.as_str()).await),
        Refused::NotFound
    );
    assert_eq!(
        refusal(queue.store.read_job(&stranger, created.job.unwrap().id.as_str(), false).await),
        Refused::NotFound
    );
    let listed: Listing<ResourceView> = queue.store.list(&stranger, &Kind::Sandbox, &Filter::default()).await.unwrap();
    assert!(
        listed.items.is_empty() && queue.redis.keys().iter().all(|key| key.starts_with(&Prefix::default().key("")))
    );

    queue.redis.mark_as_next_format(&created.record.reference);
    assert_eq!(refusal(queue.submit(&Request::new(Kind::Sandbox, Verb::Stop, "a")).await), Refused::NewerFormat);
    assert!(queue.claim_for(1, LEASE).await[0].contents.is_none());

    let installation = async || claim(&queue.store, 0, LEASE).await.installation;
    let first = installation().await;
    queue.redis.call::<()>(&["SCRIPT", "FLUSH"]);
    assert_eq!(installation().await, first);
    queue.redis.call::<()>(&["FLUSHALL"]);
    assert_ne!(installation().await, first);
}

#[tokio::test]
async fn the_first_page_of_deleted_resources_has_those_with_the_label() {
    let queue = ByHand::start().await;
    let labelled = SandboxSpec::from_stored(r#"{"image":"web","labels":{"a":"b"}}"#).unwrap();
    for name in ["old", "live"] {
        queue.submit(&Request::with_spec(Verb::Post, Some(name), &labelled)).await.unwrap();
    }
    queue.create("new").await;
    queue.act(Verb::Delete, "old").await;
    queue.act(Verb::Delete, "new").await;
    for (_, lease) in queue.claim_all().await.into_iter().filter(|(name, _)| name != "live") {
        queue.store.settle(&lease, &showing(State::Deleted), &DONE).await.unwrap();
    }
    let labels = [("a".into(), "b".into())].into();
    let filter = Filter { state: Some(State::Deleted), labels, limit: 1, ..Filter::default() };
    let listed: Listing<ResourceView> = queue.store.list(&Caller::admin(), &Kind::Sandbox, &filter).await.unwrap();
    assert_eq!(Vec::from_iter(listed.items.iter().map(|view| &view.record.name)), ["old"]);
}

#[tokio::test]
async fn a_queued_member_of_a_changed_template_is_handed_out_only_to_be_deleted() {
    let queue = ByHand::start().await;
    let put = async |image: &str| {
        let spec = TemplateSpec::from_stored(&format!(r#"{{"image":"{image}","pool":{{"min":2}}}}"#)).unwrap();
        queue.submit(&Request::with_spec(Verb::Put, Some("t"), &spec)).await.unwrap();
    };
    put("web:1").await;
    let (template, change) = (queue.claim().await, PoolChange { add: 2, ..PoolChange::default() });
    queue.store.reconcile_pool(&template, &Changes::default(), &change, r#"{"template":"t"}"#).await.unwrap();
    put("web:2").await;
    assert!(queue.claim_all().await.is_empty());
    let members = queue.claim_for(9, LEASE).await.into_iter().map(|claim| claim.contents.unwrap().view.record);
    assert_eq!(Vec::from_iter(members.map(|member| member.is_deleted())), [true, true]);
}
