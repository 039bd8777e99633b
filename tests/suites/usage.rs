//! The real scripts in real Redis, on a clock that the test sets.

use davit_shared::api::{Bucket, Grouping};
use davit_shared::spec::{Arch, SandboxSpec, Shape, Spec};
use davit_shared::store::{
    Amounts, GroupRequest, Prefix, Project, Request, Store, Transport, Unreachable, UsageQuery, Verb,
};
use davit_shared::time::Moment;
use davit_shared::vocabulary::State;
use davit_tests::by_hand::{ByHand, DONE, showing};
use davit_tests::lab::Edge;
use davit_tests::sim::wire;
use davit_tests::text;
use fastrand::Rng;
use redis::Cmd;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

const HOUR: i64 = 3_600_000;
const SHAPE: Shape = Shape { millicores: 250, mib: 64 };

/// Has each script sent whole, reading the time from a key.
struct Timed(davit::redis_link::RedisLink);

#[async_trait::async_trait]
impl Transport for Timed {
    async fn exchange(
        &self,
        commands: Vec<Cmd>,
        blocks_for: Option<Duration>,
    ) -> Result<Vec<redis::Value>, Unreachable> {
        let rewrite = |command: &Cmd| {
            let mut words = wire::words(command);
            words[1] = if words[0] == "EVAL" {
                words[1].replace("call('TIME')", "{ 0, call('GET', 'clock') * 1000 }")
            } else {
                "0".repeat(40)
            };
            redis::cmd(&words[0]).arg(&words[1..]).take()
        };
        self.0.exchange(commands.iter().map(rewrite).collect(), blocks_for).await
    }
}

/// One request, and a sidecar that takes the sandbox to where that leads.
async fn befall(hand: &ByHand, rng: &mut Rng) {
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
            let (region, arch, selector, travel) = Default::default();
            let group = GroupRequest { id, shape: SHAPE, region, arch, selector, own_network: false, travel };
            hand.store.place(&lease, &Default::default(), &group, None).await.unwrap();
        }
        hand.store.settle(&lease, &showing(state), &DONE).await.unwrap();
    }
}

/// By bucket and customer: the milliseconds running and paused.
fn by_history(hand: &ByHand, now: i64, width: i64) -> BTreeMap<(i64, String), [i64; 2]> {
    let entries: Vec<(String, Vec<String>)> = hand.redis.call(&["XRANGE", "{davit}:events:default", "-", "+"]);
    let mut histories = HashMap::<String, Vec<Value>>::new();
    for event in entries.iter().map(|(_, fields)| serde_json::from_str::<Value>(&fields[1]).unwrap()) {
        if text(&event["type"]).starts_with("sandbox.") {
            histories.entry(event["resource"]["id"].to_string()).or_default().push(event);
        }
    }
    let mut sums = BTreeMap::<_, [i64; 2]>::new();
    for history in histories.values() {
        let ends = history.iter().skip(1).map(|next| next["at"].as_i64().unwrap()).chain([now]);
        for (event, end) in history
            .iter()
            .zip(ends)
            .filter(|(event, _)| ["ready", "unhealthy", "paused"].contains(&text(&event["state"])))
        {
            let mut from = event["at"].as_i64().unwrap();
            while from < end {
                let (bucket, customer) = (from / width * width, text(&event["labels"]["customer"]).to_owned());
                let to = end.min(bucket + width);
                sums.entry((bucket, customer)).or_default()[usize::from(event["state"] == "paused")] += to - from;
                from = to;
            }
        }
    }
    sums
}

#[tokio::test]
async fn usage_equals_the_history_of_states() {
    let mut hand = ByHand::start().await;
    let link = davit::redis_link::RedisLink::new(redis::Client::open(hand.redis.url()).unwrap());
    hand.store = Store::new(Arc::new(Timed(link)), Prefix::default());
    for seed in 0..6 {
        let (rng, began) = (&mut Rng::with_seed(seed), 1_800_000_000_000);
        let set_clock = |now: i64| hand.redis.call::<()>(&["SET", "clock", &now.to_string()]);
        hand.redis.call::<()>(&["FLUSHALL"]);
        let mut now = began;
        set_clock(now);
        hand.add_node("n", Amounts { slots: 9, millicores: 9000, mib: 9000, disk: 0 }, None, Arch::Amd64).await;
        for _ in 0..50 {
            befall(&hand, rng).await;
            let longest = rng.choice([1, 5000, HOUR, 60 * HOUR]).unwrap();
            now += if rng.u8(..8) == 0 { HOUR - now % HOUR } else { rng.i64(0..longest) };
            set_clock(now);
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
            assert_eq!(reported, by_history(&hand, now, bucket.millis()), "seed {seed}");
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
