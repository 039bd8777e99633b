//! The Worker beside one that does nothing but enqueue, and its CPU time beside Cloudflare's limits.

use crate::{Spread, contest, millis, requests_a_second};
use davit_tests::api::ADMIN_KEY;
use davit_tests::lab::{Edge, Lab, Redis, source};
use reqwest::Method;
use serde_json::json;
use std::cell::RefCell;

const ROUNDS: usize = 7;
const ENQUEUE_SHARE: f64 = 0.7;
const REQUESTS: u32 = 500;
/// Cloudflare's limits on CPU time: for a Worker to start, and for a request on the free plan.
const START_UP_MS: f64 = 1000.0;
const FREE_PLAN_MS: f64 = 10.0;

/// Starts Davit's Worker for turn 0, and otherwise the peer.
async fn start(lab: &Lab, redis: &Redis, turn: usize) -> Edge {
    match turn {
        0 => Edge::worker_with(lab, &[("REDIS_URL", &redis.url()), ("DAVIT_ADMIN_KEY", ADMIN_KEY)], None).await,
        _ => Edge::of_bundle(lab, &source("tests/peer/build"), &[("REDIS_PORT", &redis.port.to_string())], None).await,
    }
}

/// All of workerd's CPU time for each of this many creates, in milliseconds.
async fn cpu_of_creates(worker: &Edge, count: u32) -> f64 {
    let before = worker.process.cpu_time();
    for _ in 0..count {
        let create = worker.api.request(Method::POST, "/v1/sandboxes").json(&json!({"image": "a"}));
        create.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap();
    }
    millis((worker.process.cpu_time() - before) / count)
}

async fn cpu_times(lab: &Lab, redis: &Redis, warm: &[Edge; 2]) -> bool {
    let firsts = RefCell::new([Vec::new(), Vec::new()]);
    let start_up = async |turn: usize| {
        let worker = start(lab, redis, turn).await;
        let used = millis(worker.process.cpu_time());
        let first = cpu_of_creates(&worker, 1).await;
        firsts.borrow_mut()[turn].push(first);
        used
    };
    let [ours, theirs] = contest(0, ROUNDS, start_up).await;
    let starts_in_time = ours.median <= START_UP_MS;
    let ratio = ours.median / theirs.median;
    row!(
        "| Worker's CPU time to start, beside a bare Worker | {ours} | {theirs} | {ratio:.2} times | at most {START_UP_MS} ms |"
    );
    let [ours, theirs] = firsts.take().map(Spread::of);
    let ratio = ours.median / theirs.median;
    row!("| Worker's CPU time for its first create, beside a bare Worker | {ours} | {theirs} | {ratio:.2} times | |");
    let [ours, theirs] = contest(0, ROUNDS, async |turn: usize| cpu_of_creates(&warm[turn], REQUESTS).await).await;
    let ratio = ours.median / theirs.median;
    row!(
        "| Worker's CPU time for a create, beside a bare Worker | {ours} | {theirs} | {ratio:.2} times | at most {FREE_PLAN_MS} ms |"
    );
    starts_in_time && ours.median <= FREE_PLAN_MS
}

pub async fn beside_bare(lab: &Lab) -> bool {
    let redis = Redis::start(lab).await;
    let workers = [start(lab, &redis, 0).await, start(lab, &redis, 1).await];
    let script = format!(
        r#"wrk.method, wrk.body, wrk.headers.Authorization = 'POST', '{{"image": "a"}}', 'Bearer {ADMIN_KEY}'"#
    );
    let script = lab.write("post.lua", script);
    let rate = async |turn: usize| {
        let url = format!("{}/v1/sandboxes", workers[turn].api.url);
        requests_a_second(lab, &["-c16", "-s", script.to_str().unwrap(), &url])
    };
    let [ours, theirs] = contest(2, ROUNDS, rate).await;
    let (share, rates) = (ours.median / theirs.median, [&ours, &theirs].map(Spread::in_thousands));
    row!(
        "| Enqueue through workerd, beside a bare Worker | {} | {} | {share:.2} of its rate | at least {ENQUEUE_SHARE} |",
        rates[0],
        rates[1]
    );
    cpu_times(lab, &redis, &workers).await && share >= ENQUEUE_SHARE
}
