//! Events, as a list and as a stream.

use davit_shared::model::vocabulary::State;
use davit_shared::store::Verb;
use davit_tests::api::Api;
use davit_tests::by_hand::{ByHand, DONE, showing};
use davit_tests::lab::Edge;
use davit_tests::{text, until};
use eventsource_stream::{Event, Eventsource};
use futures_util::stream::{BoxStream, StreamExt};
use reqwest::Method;
use serde_json::{Value, json};

async fn follow(api: &Api, query: &str, last_seen: Option<&str>) -> BoxStream<'static, Event> {
    let request = api.request(Method::GET, &format!("/v1/events?{query}")).header("accept", "text/event-stream");
    let response =
        last_seen.into_iter().fold(request, |request, id| request.header("last-event-id", id)).send().await.unwrap();
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    response.bytes_stream().eventsource().map(Result::unwrap).boxed()
}

fn about(message: &Event) -> String {
    let event: Value = serde_json::from_str(&message.data).unwrap();
    format!("{} {}", text(&event["type"]), text(&event["resource"]["name"]))
}

#[tokio::test]
async fn every_change_is_an_event_with_its_labels_sequence_and_actor() {
    let queue = ByHand::start().await;
    let Edge { api, .. } = &Edge::worker(&queue.lab, &queue.redis).await;
    let created = api.put("/v1/sandboxes/a", &json!({"image": "a", "labels": {"plan": "pro"}})).await.expect(202);
    queue.store.settle(&queue.claim().await, &showing(State::Ready), &DONE).await.unwrap();
    api.put("/v1/nodes/n", &json!({"ssh": {"host": "10.88.0.9"}})).await.expect(202);
    api.call("/v1/nodes/n/cordon").await.succeeded();

    let own = api.list("/v1/events?resource=a&after=0-0&limit=2").await;
    let story: Vec<_> = own
        .iter()
        .map(|event| format!("{} {} {}", event["sequence"], text(&event["type"]), text(&event["actor"])))
        .collect();
    assert_eq!(
        story,
        [
            "1 sandbox.pending admin",
            "2 job.queued admin",
            "3 job.running system",
            "4 sandbox.ready system",
            "5 job.succeeded system"
        ]
    );
    assert!(own.iter().all(|event| event["labels"]["plan"] == "pro" && event["job"]["id"] == created["job"]["id"]));
    assert_eq!(own[3]["previous_state"], "pending");

    // Events of one change are stored together, and a page may end among them.
    for limit in 1..=4 {
        let mut backwards = api.list(&format!("/v1/events?label=plan=pro&limit={limit}")).await;
        backwards.reverse();
        assert_eq!(backwards, own);
        assert_eq!(api.list(&format!("/v1/events?after=0-0&limit={limit}")).await[..5], own);
    }

    let all = api.list("/v1/events?limit=3").await;
    assert_eq!((all.len(), &all[0]["type"], &all[8]), (9, &json!("node.cordoned"), &own[0]));
    assert_eq!(api.list("/v1/events?label=plan=pro").await.len(), 5);
    assert_eq!(api.list("/v1/events?type=node.*&type=sandbox.ready&limit=1").await.len(), 3);
    api.get("/v1/events?resource=node/a").await.problem(404, "not_found");
    for query in ["type=sandbox.redy", "cursor=7", "resource=pod/a"] {
        api.get(&format!("/v1/events?{query}")).await.problem(400, "invalid_parameter");
    }
}

#[tokio::test]
async fn a_stream_is_live_resumes_where_it_left_off_and_ends_when_its_client_leaves() {
    let queue = ByHand::start().await;
    let edges = [Edge::worker(&queue.lab, &queue.redis).await, Edge::native(&queue.lab, &queue.redis, &[]).await];
    for (Edge { api, .. }, [before, live, missed, later]) in
        edges.iter().zip([["a", "b", "c", "d"], ["e", "f", "g", "h"]])
    {
        queue.create(before).await;
        let mut stream = follow(api, "type=sandbox.*", None).await;
        queue.create(live).await;
        let seen = stream.next().await.unwrap();
        assert_eq!(about(&seen), format!("sandbox.pending {live}"));
        drop(stream);

        queue.create(missed).await;
        let mut stream = follow(api, "type=sandbox.*", Some(&seen.id)).await;
        queue.create(later).await;
        for name in [missed, later] {
            assert_eq!(about(&stream.next().await.unwrap()), format!("sandbox.pending {name}"));
        }
    }
    until("the streams to end", async || {
        queue.act(Verb::Restart, "a").await;
        queue.redis.call::<redis::InfoDict>(&["INFO", "clients"]).get::<u32>("blocked_clients") == Some(0)
    })
    .await;
}

#[tokio::test]
async fn streams_are_capped_and_a_reader_that_fell_behind_is_told() {
    let queue = ByHand::start().await;
    let Edge { api, .. } = &Edge::worker(&queue.lab, &queue.redis).await;
    queue.create("a").await;
    let first = api.read("/v1/events").await["items"][0]["id"].clone();
    for _ in 0..55 {
        futures_util::future::join_all((0..100).map(|_| queue.act(Verb::Restart, "a"))).await;
    }
    assert_eq!(api.list("/v1/events?resource=a").await.len(), 100);
    assert!((10_000..10_200).contains(&queue.events().await.len()));
    for query in ["", "resource=a"] {
        assert_eq!(follow(api, query, Some(text(&first))).await.next().await.unwrap().event, "gap");
    }
}

#[tokio::test]
async fn a_stream_that_follows_a_name_sees_its_resource_to_the_end() {
    let queue = ByHand::start().await;
    let Edge { api, .. } = &Edge::worker(&queue.lab, &queue.redis).await;
    queue.create("a").await;
    let mut stream = follow(api, "resource=a&type=sandbox.*", None).await;
    queue.act(Verb::Delete, "a").await;
    assert_eq!(about(&stream.next().await.unwrap()), "sandbox.deleting a");
}
