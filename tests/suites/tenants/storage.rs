//! What a project may keep in Redis, and what still works when Redis is full.

use davit_tests::api::{Api, Reply};
use davit_tests::lab::{Redis, run};
use davit_tests::stack::{Stack, web, with};
use davit_tests::{assert_mentions, reference, text, until};
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;

/// A spec of about a fifth of a MiB.
fn bulky(number: usize) -> Value {
    let env: Value = (0..2).map(|index| (format!("V{index}"), format!("{number}{}", "x".repeat(100_000)))).collect();
    web(json!({"env": env}))
}

fn used_memory(redis: &Redis) -> u64 {
    let info = redis.call::<String>(&["INFO", "memory"]);
    let read = |name: &str| info.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok()).unwrap();
    read("used_memory:") - read("mem_not_counted_for_evict:")
}

/// The bytes of all keys and their values.
fn stored_bytes(redis: &Redis) -> u64 {
    let size = |key: &String| redis.call::<Option<u64>>(&["MEMORY", "USAGE", key, "SAMPLES", "0"]);
    redis.keys().iter().filter_map(size).sum()
}

/// What was retired in the last second is spared at first, and erased a few seconds later.
async fn until_under(redis: &Redis, bytes: u64) {
    until("retired records to be erased", async || stored_bytes(redis) < bytes).await;
}

/// Stores one thing after another until one is refused. Answers with their paths, and the refusal.
async fn fill(api: &Api, kind: &str, spec: impl Fn(usize) -> Value) -> (Vec<String>, Reply) {
    let mut paths = Vec::new();
    for number in 0..200 {
        let path = format!("/v1/{kind}/n{number}");
        let reply = api.put(&path, &spec(number)).await;
        if reply.status >= 400 {
            return (paths, reply);
        }
        paths.push(path);
    }
    panic!("{kind} were never refused");
}

#[tokio::test]
async fn every_kind_counts_against_a_projects_stored_bytes_and_deleting_frees_them() {
    let stack = Stack::without_adding(0, &[]).await;
    let api = stack.api.tenant("acme", json!({})).await;
    assert_eq!(api.read("/v1/status").await["project"]["quota"]["stored"], 256);
    assert!(run(&mut stack.cli(&["project", "set", "acme", "--stored", "2Mi"])).ok().contains("/2Mi"));

    let kinds: [(&str, &dyn Fn(usize) -> Value); 5] = [
        ("sandboxes", &bulky),
        ("services", &|number| with(bulky(number), json!({"replicas": 0}))),
        ("templates", &bulky),
        ("schedules", &|number| json!({"cron": "@yearly", "run": {"sandbox": bulky(number)}})),
        ("secrets", &|number| json!({"value": format!("{number}{}", "x".repeat(60_000))})),
    ];
    for (kind, spec) in kinds {
        let (paths, refusal) = fill(&api, kind, spec).await;
        assert_mentions(&refusal.problem(403, "quota_exceeded")["detail"], "`quota.stored`");
        assert!(paths.len() >= 3, "{kind}: {paths:?}");
        assert!(api.warnings().await.contains(&"storage_nearly_full".into()), "{kind}");
        stack.api.store_secret("ours", kind).await;
        for path in paths {
            api.delete(&format!("{path}?wait=60s")).await.succeeded();
        }
        assert_eq!(api.read("/v1/status").await["project"]["used"]["stored"].as_u64().map(|mib| mib <= 1), Some(true));
    }
    until_under(&stack.redis, MIB).await;
    assert_eq!(stack.api.task("retention").await["last_run"]["error"], Value::Null);
}

#[tokio::test]
async fn creating_and_deleting_or_updating_in_a_loop_does_not_grow_redis() {
    let stack = Stack::without_adding(0, &[]).await;
    let api = stack.api.tenant("acme", json!({"quota": {"sandboxes": 1}})).await;
    stack.api.put("/v1/projects/acme", &json!({"quota": {"sandboxes": 1, "stored": "4Mi"}})).await.succeeded();
    for number in 0..40 {
        api.put("/v1/sandboxes/a", &bulky(number)).await.expect(202);
        api.delete("/v1/sandboxes/a?wait=60s").await.succeeded();
    }
    until_under(&stack.redis, 2 * MIB).await;
    for number in 0..40 {
        for (kind, more) in [("templates", json!({})), ("services", json!({"replicas": 0}))] {
            let reply = api.put(&format!("/v1/{kind}/a"), &with(bulky(number), more)).await;
            assert!(reply.status < 300 || reply.body["code"] == "quota_exceeded", "{}", reply.body);
        }
    }
    until_under(&stack.redis, 7 * MIB).await;
}

#[tokio::test]
async fn a_retired_record_that_cannot_be_read_does_not_keep_the_later_ones_from_being_erased() {
    let stack = Stack::without_adding(0, &[]).await;
    let api = stack.api.tenant("acme", json!({"quota": {"stored": "4Mi"}})).await;
    for number in 0..20 {
        let sandbox = api.put("/v1/sandboxes/a", &bulky(number)).await.expect(202);
        api.delete("/v1/sandboxes/a?wait=60s").await.succeeded();
        if number == 0 {
            stack.redis.corrupt(&reference("acme:sandbox", &sandbox));
        }
    }
    until_under(&stack.redis, 2 * MIB).await;
}

#[tokio::test]
async fn when_redis_is_full_new_data_is_refused_and_stops_deletes_and_repairs_go_through() {
    let stack = Stack::start().await;
    let spec = web(json!({}));
    let (dying, _) = tokio::join!(stack.put("dying", &spec), stack.put("other", &spec));
    let set_limit = |bytes: u64| stack.redis.call::<()>(&["CONFIG", "SET", "maxmemory", &bytes.to_string()]);
    set_limit(used_memory(&stack.redis) + 8 * MIB);
    assert!(stack.api.warnings().await.is_empty());

    let schedule = |number| json!({"cron": "@yearly", "run": {"sandbox": bulky(number)}});
    let (paths, refusal) = fill(&stack.api, "schedules", schedule).await;
    refusal.problem(507, "redis_full");
    assert!(stack.api.warnings().await.contains(&"redis_nearly_full".into()));

    // Something other than Davit's own new data takes Redis past the limit.
    set_limit(used_memory(&stack.redis) - 2 * MIB);
    stack.api.put("/v1/secrets/new", &json!({"value": "x"})).await.problem(507, "redis_full");
    stack.nodes[0].cli(&["kill", text(&dying.succeeded()["container"])]).ok();
    stack.watch("dying", |sandbox| sandbox["restarts"] == 1 && sandbox["state"] == "ready").await;
    assert_eq!(stack.shell("other", "echo served").await, "served\n");
    stack.act("other", "stop").await.succeeded();
    stack.delete("other").await;
    for path in paths {
        stack.api.delete(&path).await.succeeded();
    }
    until("room", async || stack.api.put("/v1/secrets/new", &json!({"value": "x"})).await.status < 300).await;
}
