//! Projects take turns in the queue and in wait queues, so one's burst does not keep another waiting.

use davit_shared::model::spec::{ProjectSpec, SandboxSpec, Spec};
use davit_shared::store::{Caller, Changes, Claim, LEASE, Outcome, Request, Semaphore, Verb};
use davit_tests::by_hand::{ByHand, DONE};
use std::time::Duration;

async fn with_projects(names: &[&str]) -> ByHand {
    let (queue, spec) = (ByHand::start().await, ProjectSpec::from_stored("{}").unwrap());
    for name in names {
        queue.submit(&Request::with_spec(Verb::Put, Some(name), &spec)).await.unwrap();
    }
    queue
}

/// Creates a sandbox in the project that its name's first letter names.
async fn create(queue: &ByHand, name: &str) {
    let (spec, caller) = (
        SandboxSpec::from_stored(r#"{"image":"web"}"#).unwrap(),
        Caller { project: name[..1].into(), ..Caller::admin() },
    );
    queue.store.submit(&caller, &Request::with_spec(Verb::Post, Some(name), &spec), &Default::default()).await.unwrap();
    // Due times are in milliseconds, and these are to differ.
    tokio::time::sleep(Duration::from_millis(2)).await;
}

async fn claim_names(queue: &ByHand, limit: usize) -> String {
    let name = |claim: Claim| claim.contents.unwrap().view.record.name;
    let names: Vec<_> = queue.claim_for(limit, LEASE).await.into_iter().map(name).collect();
    tokio::time::sleep(Duration::from_millis(2)).await;
    names.join(" ")
}

#[tokio::test]
async fn projects_share_each_claim_and_each_ones_work_goes_oldest_first() {
    let queue = with_projects(&["a", "b", "c"]).await;
    for name in (0..200).map(|number| format!("a{number}")).chain(["b0", "b1", "b2", "b3", "c0"].map(String::from)) {
        create(&queue, &name).await;
    }
    for next in ["a0", "b0", "c0", "a1", "b1"] {
        assert_eq!(claim_names(&queue, 1).await, next);
    }
    assert_eq!(claim_names(&queue, 2).await, "a2 b2");
    // The share that one project cannot use goes to the others.
    assert_eq!(claim_names(&queue, 6).await, "a3 a4 a5 b3 a6 a7");
    assert_eq!(queue.claim_all().await.len(), 192);
}

#[tokio::test]
async fn work_that_is_due_later_neither_takes_a_turn_nor_costs_its_project_one() {
    let queue = with_projects(&["a", "b"]).await;
    create(&queue, "a0").await;
    queue.settle(&queue.claim().await, &Outcome::Done { look_again: Some(Duration::from_secs(3600)) }).await;
    for name in ["b0", "b1", "b2", "a1"] {
        create(&queue, name).await;
    }
    assert_eq!(claim_names(&queue, 2).await, "b0 a1");
    assert_eq!(claim_names(&queue, 9).await, "b1 b2");
    queue.redis.clock.skip(Duration::from_secs(3600));
    assert!(claim_names(&queue, 9).await.contains("a0"));
}

#[tokio::test]
async fn projects_take_turns_in_a_wait_queue() {
    let queue = with_projects(&["a", "b"]).await;
    let semaphores = [Semaphore { name: "node:start".into(), limit: 1 }];
    let waiting =
        Outcome::Waiting { reason: "a turn".into(), look_again: Duration::from_secs(3600), in_wait_queue: true };
    let mut holder = None;
    for name in ["a0", "a1", "a2", "a3", "a4", "b0", "b1"] {
        create(&queue, name).await;
        let lease = queue.claim().await;
        match queue.store.advance(&lease, &Changes::default(), &semaphores).await.unwrap() {
            None => holder = Some(lease),
            Some(_) => queue.settle(&lease, &waiting).await,
        }
    }
    for next in ["a1", "b0", "a2", "b1", "a3", "a4"] {
        queue.settle(&holder.take().unwrap(), &DONE).await;
        let (name, lease) = queue.claim_all().await.remove(0);
        assert_eq!(name, next);
        assert_eq!(queue.store.advance(&lease, &Changes::default(), &semaphores).await.unwrap(), None);
        holder = Some(lease);
    }
}
