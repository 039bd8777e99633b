//! The Worker with 50 ms to Redis, beside the same Worker with none. Both reach it over TLS.

use crate::{Spread, duel, rest, timed};
use davit_tests::api::{Api, Reply};
use davit_tests::lab::FarRedis;
use davit_tests::stack::{Stack, web};
use davit_tests::text;
use hyper::body::Bytes;
use reqwest::Method;
use serde_json::json;
use std::time::Duration;

const ROUND_TRIP: Duration = Duration::from_millis(50);
/// One round trip for TCP, and one for TLS 1.3.
const HANDSHAKE: f64 = 2.0;
const ROUNDS: usize = 21;
const TRANSFERS: usize = 7;
const FILE_BYTES: usize = 20_000_000;
const TRANSFER_RATIO: f64 = 2.0;

/// Round trips are whole, so the time that the distance adds is rounded to the nearest.
fn round_trips([far, near]: &[Spread; 2]) -> f64 {
    ((far.median - near.median) / crate::millis(ROUND_TRIP)).round() - HANDSHAKE
}

async fn exec(api: &Api, sandbox: &str) -> Duration {
    let (reply, took) = timed(api.post(&format!("/v1/sandboxes/{sandbox}/exec"), &json!({"command": ["true"]}))).await;
    assert_eq!(reply.expect(200)["exit_code"], 0);
    took
}

/// Makes a sandbox, and deletes it again. `status` tells a warm claim from a create.
async fn create(stack: &Stack, api: &Api, spec: serde_json::Value, status: u16) -> Duration {
    let (reply, took) = timed(api.post("/v1/sandboxes", &spec)).await;
    stack.delete(text(&reply.expect(status)["name"])).await;
    took
}

async fn time(stack: &Stack, api: &Api, call: &str) -> Duration {
    rest(stack).await;
    match call {
        "Create" => create(stack, api, web(json!({})), 202).await,
        "Read" => timed(api.read("/v1/sandboxes/far")).await.1,
        "Warm claim" => {
            stack.until_pool("far", 1).await;
            create(stack, api, json!({"template": "far"}), 201).await
        }
        "Exec" => exec(api, "far").await,
        _ => {
            stack.patch("far", json!({"labels": {"changed": fastrand::u32(..).to_string()}})).await.succeeded();
            exec(api, "far").await
        }
    }
}

async fn transfer(api: &Api, method: Method, file: &Bytes) -> Duration {
    let request = api.request(method.clone(), "/v1/sandboxes/far/files?path=/tmp/large");
    if method == Method::PUT {
        let (reply, took) = timed(Reply::to(request.body(file.clone()))).await;
        assert_eq!(reply.expect(200)["size"], file.len());
        return took;
    }
    let (bytes, took) = timed(async { request.send().await.unwrap().bytes().await.unwrap() }).await;
    assert!(bytes == file);
    took
}

pub async fn beside_none(stack: &Stack) -> bool {
    let redis = FarRedis::of(&stack.lab, &stack.redis);
    let (far, near) = (redis.worker(ROUND_TRIP).await, redis.worker(Duration::ZERO).await);
    stack.put("far", &web(json!({"resources": {"memory": "256Mi"}}))).await.succeeded();
    stack.put_template("far", &web(json!({"pool": {"min": 1}}))).await;
    let mut met = true;
    let calls = ["Create", "Read", "Warm claim", "Exec"].map(|call| (call, true));
    for (call, has_target) in calls.into_iter().chain([("Exec in a sandbox that has changed", false)]) {
        let times =
            duel(ROUNDS, async || time(stack, &far.api, call).await, async || time(stack, &near.api, call).await).await;
        let (trips, [far, near], target) = (round_trips(&times), &times, if has_target { "at most 1 " } else { "" });
        row!(
            "| {call} with 50 ms to Redis, beside none | {far} | {near} | Round trips after the handshake: {trips} | {target}|"
        );
        met &= !has_target || trips <= 1.0;
    }
    stack.delete_template("far").await;

    let file = Bytes::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(FILE_BYTES));
    for (name, method) in [("Upload", Method::PUT), ("Download", Method::GET)] {
        let through = async |api| transfer(api, method.clone(), &file).await;
        let [far, near] = duel(TRANSFERS, async || through(&far.api).await, async || through(&near.api).await).await;
        let ratio = far.median / near.median;
        row!(
            "| {name} of 20 MB with 50 ms to Redis, beside none | {far} | {near} | {ratio:.2} times | at most {TRANSFER_RATIO} |"
        );
        met &= ratio <= TRANSFER_RATIO;
    }
    stack.delete("far").await;
    met
}
