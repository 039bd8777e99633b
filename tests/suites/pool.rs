//! Templates and warm pools.

mod templates;

use davit_tests::api::Reply;
use davit_tests::lab::{Registry, image};
use davit_tests::stack::{Stack, serve, web, with};
use davit_tests::{assert_mentions, reference, text, until};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use std::collections::BTreeSet;

fn pooled(size: u32, more: Value) -> Value {
    with(web(json!({"pool": {"min": size}})), more)
}

fn agent(more: Value) -> Value {
    with(json!({"template": "agent"}), more)
}

/// Puts a sandbox from the template `agent`, and does not wait.
async fn claim(stack: &Stack, name: &str, more: Value) -> Value {
    stack.api.put(&format!("/v1/sandboxes/{name}"), &agent(more)).await.body
}

async fn container_names(stack: &Stack, node: usize) -> BTreeSet<String> {
    stack.nodes[node].containers().await.into_iter().map(|found| found.names.unwrap()[0][1..].to_owned()).collect()
}

#[tokio::test]
async fn a_hundred_claims_at_once_on_a_pool_of_ten_hand_no_sandbox_out_twice_and_need_no_sidecar() {
    let mut stack = Stack::start().await;
    stack.put_template("agent", &pooled(10, json!({}))).await;
    stack.until_pool("agent", 10).await;
    assert!(stack.api.list("/v1/sandboxes").await.is_empty());
    assert_eq!(stack.api.read("/v1/status").await["sandboxes"], json!({}));
    let members = container_names(&stack, 0).await;
    stack.sidecar.terminate();

    let body = agent(json!({"labels": {"burst": "yes"}}));
    let replies = join_all((0..100).map(|_| stack.api.post("/v1/sandboxes", &body))).await;
    assert_eq!(replies.iter().map(|reply| text(&reply.body["id"])).collect::<BTreeSet<_>>().len(), 100);
    let (warm, cold): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| reply.body["warm"] == true);
    assert_eq!(warm.iter().map(|reply| text(&reply.body["container"]).to_owned()).collect::<BTreeSet<_>>(), members);
    assert_eq!((warm.len(), stack.api.list("/v1/sandboxes?label=burst=yes").await.len()), (10, 100));
    for reply in warm {
        let sandbox = reply.expect(201);
        assert_eq!([&sandbox["state"], &sandbox["job"]["state"]], ["ready", "succeeded"]);
        assert_eq!((&sandbox["generation"], &sandbox["template"]["revision"]), (&json!(1), &json!(1)));
        assert_eq!(stack.fetch(&sandbox).await.unwrap(), image::PAGE);
        assert_eq!(stack.api.history(text(&sandbox["id"])).await, ["sandbox.ready"]);
    }
    for reply in cold {
        stack.api.delete(&format!("/v1/sandboxes/{}", text(&reply.expect(202)["id"]))).await.expect(202);
    }

    stack.sidecar = stack.another_sidecar(&[]);
    stack.until_pool("agent", 10).await;
    assert_eq!(container_names(&stack, 0).await.len(), 20);
    stack.delete_template("agent").await;
    stack.check().await;
}

#[tokio::test]
async fn what_a_claim_brings_reaches_the_hook_execs_and_the_env_file_and_survives_a_new_container() {
    let mut stack = Stack::start().await;
    stack.api.store_secret("stored", "stored-value").await;
    let hooks = json!({"on_claim": "echo \"$WHO $KEY $(cat /etc/app/plan)\" >> /tmp/claims"});
    let template = json!({"hooks": hooks, "env": {"WHO": "nobody", "LOG": "info"}, "user": "nobody", "volumes": [{"name": "tmp", "path": "/tmp"}]});
    stack.put_template("agent", &pooled(1, template)).await;
    stack.until_pool("agent", 1).await;
    assert!(stack.api.list("/v1/volumes").await.is_empty());

    stack.sidecar.terminate();
    let odd = "it's \"$HOME\" `id`\n;";
    let brought = json!({
        "env": {"WHO": "ada", "ODD": odd, "not.for-sh": "1"},
        "secrets": {"KEY": {"value": "sk-inline-7"}, "OTHER": "stored"},
        "files": {"/etc/app/plan": "pro"},
    });
    let claimed = claim(&stack, "a", brought.clone()).await;
    assert_eq!((&claimed["warm"], &claimed["state"]), (&json!(true), &json!("starting")));
    assert_eq!(claimed["spec"]["secrets"], json!({"KEY": {"inline": true}, "OTHER": "stored"}));
    stack.run("a", json!({"command": "true"})).await.problem(409, "not_running");
    stack.sidecar = stack.another_sidecar(&[]);
    let ready = stack.until_state("a", "ready").await;
    assert_eq!(ready["container"], claimed["container"]);
    assert_eq!(stack.api.history("a").await, ["sandbox.starting", "sandbox.ready"]);

    let show = "printf '%s|' \"$WHO\" \"$LOG\" \"$KEY\" \"$OTHER\" \"$ODD\"";
    let expected = format!("ada|info|sk-inline-7|stored-value|{odd}|");
    let verify = async |claims: usize| {
        assert_eq!(stack.shell("a", show).await, expected);
        let from_file = json!({"command": ["env", "-i", "/bin/sh", "-c", format!(". /run/davit/env; {show}")]});
        assert_eq!(stack.run("a", from_file).await.expect(200)["stdout"], expected);
        assert_eq!(stack.shell("a", "cat /tmp/claims").await, "ada sk-inline-7 pro\n".repeat(claims));
    };
    verify(1).await;
    assert_eq!(stack.exec(&ready, "echo $WHO"), "nobody\n");
    assert_eq!(stack.put("a", &agent(brought)).await.succeeded()["generation"], 1);
    assert_eq!(stack.act("a", "restart").await.succeeded()["container"], ready["container"]);
    verify(1).await;

    // The sandbox still works once the secret's version that it was given has been pushed out.
    for value in (0..10).map(|number| number.to_string()).chain(["stored-value".into()]) {
        stack.api.store_secret("stored", &value).await;
    }
    verify(1).await;

    let replaced = stack.patch("a", json!({"image": stack.registry.push("web", "2").await})).await.succeeded();
    assert_ne!(replaced["container"], ready["container"]);
    verify(2).await;
    assert_eq!(stack.exec(&replaced, "echo $WHO $KEY"), "ada sk-inline-7\n");
    let rekeyed = stack.patch("a", json!({"secrets": {"KEY": {"value": "sk-inline-8"}}})).await.succeeded();
    assert_eq!(stack.exec(&rekeyed, "echo $KEY"), "sk-inline-8\n");

    stack.patch("a", json!({"secrets": {"KEY": null, "NEW": {"value": "sk-inline-9"}}})).await.succeeded();
    stack.patch("a", json!({"secrets": {"KEY": {"inline": true}}})).await.problem(422, "secret_missing");

    let (store, owner) = (stack.redis.store(), reference("default:sandbox", &ready));
    let stored = async || store.secrets(&owner.project(), &owner, &[("inline:NEW", Some(1))]).await.unwrap();
    assert!(stored().await.contains_key("inline:NEW"));
    stack.delete("a").await;
    assert!(stored().await.is_empty(), "its inline secrets go with it");
    assert!(!stack.sidecar.log().contains("sk-inline"));
    stack.delete_template("agent").await;
    stack.check().await;
}

#[tokio::test]
async fn overrides_that_a_running_container_cannot_honour_mean_a_cold_start() {
    let stack = Stack::start().await;
    stack.put_template("agent", &pooled(1, json!({}))).await;
    let honoured =
        json!({"image": Registry::image("web:1"), "ttl": "1h", "restart": "always", "idle": {"after": "1h"}});
    for (overrides, warm) in [
        (json!({"warm": false}), false),
        (json!({"command": serve()}), false),
        (json!({"resources": {"memory": "48Mi"}}), false),
        (json!({"volumes": [{"name": "d", "path": "/d"}]}), false),
        (honoured, true),
    ] {
        stack.until_pool("agent", 1).await;
        let sandbox = stack.put("a", &agent(overrides.clone())).await.succeeded();
        assert_eq!((&sandbox["warm"], &sandbox["state"]), (&json!(warm), &json!("ready")), "{overrides}");
        stack.act("a", "pause").await.succeeded();
        assert_eq!(stack.act("a", "resume").await.succeeded()["container"], sandbox["container"], "{overrides}");
        // A used member is never handed out again.
        stack.delete("a").await;
        assert!(!container_names(&stack, 0).await.contains(text(&sandbox["container"])));
    }

    stack.until_pool("agent", 1).await;
    let keyed = || {
        Reply::to(
            stack.api.request(Method::POST, "/v1/sandboxes").header("idempotency-key", "k").json(&agent(json!({}))),
        )
    };
    let first = keyed().await.expect(201);
    stack.until_pool("agent", 1).await;
    assert_eq!(keyed().await.expect(201)["id"], first["id"]);
    assert_eq!(stack.api.put("/v1/sandboxes/b?dry_run=true", &agent(json!({}))).await.expect(200)["change"], "created");
    assert_eq!(stack.api.read("/v1/templates/agent").await["pool"]["ready"], 1);
}

#[tokio::test]
async fn a_changed_template_secret_or_image_makes_old_members_unclaimable() {
    let mut stack = Stack::start().await;
    let image = stack.registry.push_build("agent", "latest", "first").await;
    stack.api.store_secret("token", "one").await;
    let spec = |version: u32| pooled(2, json!({"image": image, "env": {"V": version}, "secrets": {"TOKEN": "token"}}));
    let describe = async |stack: &Stack, name| stack.shell(name, "echo $V $TOKEN $IMAGE").await;
    stack.put_template("agent", &spec(1)).await;
    stack.until_pool("agent", 2).await;
    let old = claim(&stack, "old", json!({})).await;
    stack.until_pool("agent", 2).await;

    stack.sidecar.terminate();
    let resized = stack.put_template("agent", &with(spec(1), json!({"pool": {"min": 2, "max": 2}}))).await;
    assert_eq!((&resized["revision"], &resized["pool"]["ready"]), (&json!(1), &json!(2)));
    assert_eq!(stack.put_template("agent", &spec(2)).await["revision"], 2);
    assert_eq!(claim(&stack, "cold", json!({})).await["warm"], false);
    stack.sidecar = stack.another_sidecar(&[]);
    stack.until_pool("agent", 2).await;

    stack.api.store_secret("token", "two").await;
    let before = stack.until_pool("agent", 2).await["image_digest"].clone();
    assert_eq!(claim(&stack, "rekeyed", json!({})).await["warm"], true);
    assert_eq!(describe(&stack, "rekeyed").await, "2 two first\n");

    stack.registry.push_build("agent", "latest", "second").await;
    assert_eq!(stack.put_template("agent", &spec(2)).await["revision"], 2);
    stack.api.watch("/v1/templates/agent", |template| template["image_digest"] != before).await;
    stack.put("next", &agent(json!({}))).await.succeeded();
    assert_eq!(describe(&stack, "next").await, "2 two second\n");

    // The pool also follows a moved tag with nobody applying anything.
    stack.sidecar.terminate();
    stack.sidecar = stack.another_sidecar(&[("DAVIT_IMAGE_CHECK_INTERVAL", "300ms")]);
    let before = stack.until_pool("agent", 2).await["image_digest"].clone();
    stack.put_template("agent", &spec(2)).await;
    stack.registry.push_build("agent", "latest", "third").await;
    stack
        .api
        .watch("/v1/templates/agent", |template| template["image_digest"] != before && template["pool"]["ready"] == 2)
        .await;
    assert_eq!(claim(&stack, "last", json!({})).await["warm"], true);
    assert_eq!(describe(&stack, "last").await, "2 two third\n");

    // None of these changes touched an existing sandbox, nor does deleting its template.
    stack.delete_template("agent").await;
    let still = stack.patch("old", json!({"labels": {"kept": "yes"}})).await.succeeded();
    assert_eq!((&still["container"], &still["template"]["revision"]), (&old["container"], &json!(1)));
    stack.patch("old", json!({"env": {"MORE": "1"}})).await.succeeded();
    assert_eq!(describe(&stack, "old").await, "1 two first\n");
    stack.check().await;
}

#[tokio::test]
async fn a_pool_grows_with_demand_and_drains_what_stays_idle() {
    let stack = Stack::start().await;
    stack.put_template("agent", &web(json!({"pool": {"min": 1, "max": 3, "idle_ttl": "8s"}}))).await;
    stack.until_pool("agent", 1).await;
    for name in ["a", "b", "c", "d"] {
        claim(&stack, name, json!({})).await;
    }
    stack.api.watch("/v1/templates/agent", |template| template["pool"]["target"] == 3).await;
    until("three members", async || container_names(&stack, 0).await.len() == 7).await;
    stack
        .api
        .watch("/v1/templates/agent", |template| template["pool"] == json!({"ready": 1, "starting": 0, "target": 1}))
        .await;
    until("the surplus to go", async || container_names(&stack, 0).await.len() == 5).await;
}

#[tokio::test]
async fn a_pool_yields_its_capacity_to_real_requests_and_takes_it_back() {
    let stack = Stack::with_nodes(&[json!({"capacity": {"slots": 3}})], &[]).await;
    stack.put_template("agent", &pooled(3, json!({}))).await;
    stack.until_pool("agent", 3).await;
    // A sandbox that could never fit must cost the pool nothing.
    stack.submit("huge", &web(json!({"resources": {"memory": "500Gi"}}))).await;
    stack.until_waiting_for("huge", "on a healthy node").await;
    let members = container_names(&stack, 0).await;

    let spec = web(json!({}));
    let (a, b) = tokio::join!(stack.put("a", &spec), stack.put("b", &spec));
    let _ = (a.succeeded(), b.succeeded());
    let squeezed = stack.api.watch("/v1/templates/agent", |template| template["waiting_for"].is_string()).await;
    assert_mentions(&squeezed["waiting_for"], "slot");
    assert_eq!(container_names(&stack, 0).await.intersection(&members).count(), 1);

    stack.act("a", "stop").await.succeeded();
    stack.api.watch("/v1/templates/agent", |template| template["pool"]["ready"] == 2).await;
    stack.act("a", "start").await.succeeded();
    stack.delete("a").await;
    stack.delete("b").await;
    stack.until_pool("agent", 3).await;
}

#[tokio::test]
async fn members_on_a_closed_node_or_that_have_died_are_not_handed_out() {
    let mut stack = Stack::with_nodes(&[json!({"capacity": {"memory": "1Gi"}}), json!({})], &[]).await;
    stack.put_template("agent", &pooled(2, json!({"restart": "never"}))).await;
    stack.until_pool("agent", 2).await;
    let killed = container_names(&stack, 0).await.pop_first().unwrap();
    stack.nodes[0].cli(&["kill", &killed]).ok();
    until("it to be replaced", async || !container_names(&stack, 0).await.contains(&killed)).await;
    stack.until_pool("agent", 2).await;

    stack.sidecar.terminate();
    stack.api.call("/v1/nodes/n1/cordon").await.succeeded();
    assert_eq!(claim(&stack, "a", json!({})).await["warm"], false);
    stack.sidecar = stack.another_sidecar(&[]);
    stack.until_pool("agent", 2).await;
    stack.api.call("/v1/nodes/n1/uncordon").await.succeeded();
    stack.delete("a").await;
    stack.api.call("/v1/nodes/n2/drain?wait=60s").await.succeeded();
    stack.until_pool("agent", 2).await;
    assert_eq!(claim(&stack, "b", json!({})).await["node"], "n1");
}

#[tokio::test]
async fn a_pool_of_a_broken_template_says_why_and_leaves_nothing_running() {
    let stack = Stack::start().await;
    stack.put_template("agent", &pooled(3, json!({"command": "echo no config >&2; exit 3"}))).await;
    let broken = stack
        .api
        .watch("/v1/templates/agent", |template| {
            template["waiting_for"].as_str().is_some_and(|why| why.contains("failed"))
        })
        .await;
    assert_eq!((&broken["error"]["exit_code"], &broken["error"]["logs"]), (&json!(3), &json!("no config")));
    stack.put_template("agent", &pooled(3, json!({}))).await;
    assert!(stack.until_pool("agent", 3).await["error"].is_null());
    stack.delete_template("agent").await;
    stack.check().await;
    assert!(stack.api.list("/v1/jobs").await.iter().all(|job| job["resource"]["kind"] != "sandbox"));
}

#[tokio::test]
async fn a_warm_claim_and_a_read_are_one_round_trip_each() {
    let mut stack = Stack::start().await;
    stack.put_template("agent", &pooled(2, json!({"volumes": [{"name": "data", "path": "/data"}]}))).await;
    stack.until_pool("agent", 2).await;
    stack.retire_sidecar().await;
    let claim = async |name: &str| stack.api.post("/v1/sandboxes", &agent(json!({"name": name}))).await.expect(201);
    // The first claim shows the Worker the template. A name that it has seen in use must cost nothing once it is free.
    claim("again").await;
    stack.api.delete("/v1/sandboxes/again").await.expect(202);

    let answers =
        || stack.redis.call::<redis::InfoDict>(&["INFO", "stats"]).get::<u64>("total_writes_processed").unwrap();
    let [before, after_info] = [answers(), answers()];
    assert_eq!(claim("again").await["warm"], true);
    assert_eq!(stack.sandbox("again").await["state"], "ready");
    assert_eq!(answers() - after_info, after_info - before + 2);
}
