//! The real scripts in real Redis, on a clock that the test sets.

use davit_shared::model::api::{Bucket, Event, Grouping};
use davit_shared::model::record::{Amounts, Project};
use davit_shared::model::spec::{Arch, SandboxSpec, Shape, Spec};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::State;
use davit_shared::store::{GroupRequest, Request, UsageQuery, Verb};
use davit_tests::by_hand::{ByHand, DONE, showing};
use davit_tests::lab::Edge;
use fastrand::Rng;
use serde_json::json;
use std::collections::{BTreeMap, HashMap};

const HOUR: i64 = 3_600_000;
const SHAPE: Shape = Shape { millicores: 250, mib: 64 };

/// Makes one random request, and plays a sidecar that takes the sandbox to the state that the request leads to.
async fn apply_random_request(hand: &ByHand, rng: &mut Rng) {
    let name = format!("s{}", rng.u8(..4));
    let labels = json!({"customer": rng.u8(..3).to_string()});
    let spec = SandboxSpec::from_stored(&json!({"image": "a", "labels": labels}).to_string()).unwrap();
    let request =
        match rng.choice([Verb::Put, Verb::Put, Verb::Stop, Verb::Pause, Verb::Restart, Verb::Delete]).unwrap() {
            Verb::Put => Request::with_spec(Verb::Put, Some(&name), &spec),
            verb => Request::new(SandboxSpec::KIND, verb, &name),
        };
    let Ok(written) = hand.submit(&request).await else { return };
    for (_, lease) in hand.claim_all().await {
        let state = match written.record.desired.as_str() {
            "running" => rng.choice([State::Ready, State::Ready, State::Unhealthy]).unwrap(),
            other => State::from(other.to_owned()),
        };
        let id = written.record.id.clone();
        if matches!(state, State::Stopped | State::Deleted) {
            hand.store.release(&lease, &Default::default(), &id, false).await.unwrap();
        } else {
            let (constraints, migration) = Default::default();
            let group = GroupRequest { id, shape: SHAPE, constraints, own_network: false, migration };
            hand.store.place(&lease, &Default::default(), &group, None).await.unwrap();
        }
        hand.store.settle(&lease, &showing(state), &DONE).await.unwrap();
    }
}

/// The milliseconds spent running and paused, by bucket and customer.
fn by_history(events: &[Event], now: i64, width: i64) -> BTreeMap<(i64, String), [i64; 2]> {
    let mut histories = HashMap::<_, Vec<_>>::new();
    for event in events.iter().filter(|event| event.facts.r#type.starts_with("sandbox.")) {
        histories.entry(&event.facts.resource.id).or_default().push(event);
    }
    let time = |event: &Event| Moment::from(event.time).0;
    let mut sums = BTreeMap::<_, [i64; 2]>::new();
    for history in histories.values() {
        let ends = history.iter().skip(1).map(|next| time(next)).chain([now]);
        for (event, end) in history.iter().zip(ends) {
            let column = match event.facts.state {
                State::Ready | State::Unhealthy => 0,
                State::Paused => 1,
                _ => continue,
            };
            let mut from = time(event);
            while from < end {
                let bucket = from / width * width;
                let to = end.min(bucket + width);
                sums.entry((bucket, event.facts.labels["customer"].clone())).or_default()[column] += to - from;
                from = to;
            }
        }
    }
    sums
}

#[tokio::test]
async fn usage_equals_the_history_of_states() {
    let hand = ByHand::start().await;
    for seed in 0..6 {
        let (rng, began) = (&mut Rng::with_seed(seed), 1_800_000_000_000);
        hand.redis.call::<()>(&["FLUSHALL"]);
        let mut now = began;
        hand.redis.clock.stop_at(Moment(now));
        hand.add_node("n", Amounts { slots: 9, millicores: 9000, mib: 9000, disk: 0 }, None, Arch::Amd64).await;
        for _ in 0..50 {
            apply_random_request(&hand, rng).await;
            let longest = rng.choice([1, 5000, HOUR, 60 * HOUR]).unwrap();
            now += if rng.u8(..8) == 0 { HOUR - now % HOUR } else { rng.i64(0..longest) };
            hand.redis.clock.stop_at(Moment(now));
            // A process learns of a jump in Redis's clock from its next reply.
            hand.store.installation().await.unwrap();
        }
        for bucket in [Bucket::Hour, Bucket::Day] {
            let group_by = vec![Grouping::Label("customer".into())];
            let query =
                UsageQuery { project: Project::default(), from: Moment(began), to: Moment(now + 1), bucket, group_by };
            let mut reported = BTreeMap::new();
            for item in hand.store.usage(&query).await.unwrap().items {
                let times = [item.running_seconds, item.paused_seconds].map(|seconds| (seconds * 1e3).round() as i64);
                let reserved = [item.cpu_seconds / 0.25, item.memory_mib_seconds / 64.0]
                    .map(|seconds| (seconds * 1e3).round() as i64);
                assert_eq!(reserved, [times[0] + times[1]; 2], "seed {seed}: {item:?}");
                reported.insert((Moment::from(item.start).0, item.group["label.customer"].clone().unwrap()), times);
            }
            assert!(reported.len() > 5);
            assert_eq!(reported, by_history(&hand.events().await, now, bucket.millis()), "seed {seed}");
        }
    }
}

#[tokio::test]
async fn a_query_is_checked_and_sees_only_its_own_project() {
    let hand = ByHand::start().await;
    let edge = Edge::worker(&hand.lab, &hand.redis).await;
    let api = &edge.api;
    hand.create("a").await;
    hand.store.settle(&hand.claim().await, &showing(State::Ready), &DONE).await.unwrap();
    let report = api.watch("/v1/usage?group_by=name,label.plan&bucket=hour", |it| it["items"][0].is_object()).await;
    assert_eq!(report["items"][0]["group"], json!({"name": "a", "label.plan": null}));
    assert_eq!(
        api.read("/v1/usage?from=2020-01-01&to=2020-02-01T01:00:00%2B01:00").await["to"],
        "2020-02-01T00:00:00Z"
    );
    for (query, path) in [
        ("from=yesterday", "from"),
        ("from=2999-01-01", "from"),
        ("group_by=customer", "group_by"),
        ("bucket=week", "bucket"),
    ] {
        assert_eq!(
            api.get(&format!("/v1/usage?{query}")).await.problem(400, "invalid_parameter")["errors"][0]["path"],
            path
        );
    }
    let tenant = api.tenant("acme", json!({})).await;
    assert_eq!(tenant.read("/v1/usage").await["items"], json!([]));
    tenant.get("/v1/usage?project=default").await.problem(403, "forbidden");
}
