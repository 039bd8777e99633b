//! One sidecar with the wrong settings, among others that have the right ones.

use davit_tests::lab::{Process, generate_key, run};
use davit_tests::stack::{Stack, web};
use davit_tests::volumes::stateful;
use davit_tests::{eventually, text, until};
use serde_json::{Value, json};
use std::process::Command;

const QUICK: (&str, &str) = ("DAVIT_HEARTBEAT_INTERVAL", "500ms");
const OTHER_KEY: &str = "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=";

/// The id that a sidecar has in `/v1/status`, once it is listed there.
async fn id_of(stack: &Stack, sidecar: &Process) -> String {
    eventually("the sidecar to be listed", async || {
        let status = stack.api.read("/v1/status").await;
        let mut ids = status["sidecars"].as_array().unwrap().iter().map(|listed| text(&listed["id"]));
        ids.find(|id| sidecar.log().contains(id)).map(String::from)
    })
    .await
}

/// Waits until the warnings with this code name exactly these sidecars.
async fn until_named(stack: &Stack, code: &str, ids: &[String]) {
    let names_them = |status: &Value| {
        let warnings: Vec<_> = status["warnings"].as_array().unwrap().iter().filter(|it| it["code"] == code).collect();
        warnings.len() == ids.len() && ids.iter().all(|id| warnings.iter().any(|it| text(&it["message"]).contains(id)))
    };
    stack.api.watch("/v1/status", names_them).await;
}

/// Each job has one attempt, so none may fall to a sidecar that fails it.
async fn do_a_round_of_work(stack: &Stack, spec: &Value) {
    for name in ["a", "b", "c"] {
        stack.api.put(&format!("/v1/sandboxes/{name}?wait=60s&attempts=1"), spec).await.succeeded();
        for _ in 0..4 {
            let ran = stack.run(name, json!({"command": "cat", "stdin": name})).await.expect(200);
            assert_eq!(ran["stdout"], name);
            stack.api.read(&format!("/v1/sandboxes/{name}/logs")).await;
        }
    }
}

#[tokio::test]
async fn sidecars_with_no_ssh_key_or_a_wrong_one_leave_the_work_to_the_good_one_and_are_named() {
    let stack = Stack::with_nodes(&[json!({})], &[QUICK]).await;
    let wrong_key = stack.lab.path("wrong");
    generate_key(&wrong_key);
    let wrong = stack.another_sidecar(&[QUICK, ("DAVIT_SSH_KEY_PATH", wrong_key.to_str().unwrap())]);
    let mut command = stack.lab.configured(&["sidecar"], &stack.redis, &[QUICK]);
    let keyless = stack.lab.spawn("keyless", command.env_remove("DAVIT_SSH_KEY_PATH"));
    let ids = [id_of(&stack, &wrong).await, id_of(&stack, &keyless).await];

    do_a_round_of_work(&stack, &web(json!({}))).await;
    for _ in 0..2 {
        assert_eq!(stack.api.next_pass("heartbeat").await["containers"], 3);
    }
    until_named(&stack, "sidecar_cannot_reach_nodes", &ids).await;
    assert_eq!(stack.api.history("node/n1").await, ["node.joining", "node.healthy"]);
    stack.check().await;
}

#[tokio::test]
async fn a_sidecar_with_no_route_to_a_node_leaves_it_to_the_others_until_it_has_one() {
    let stack = Stack::with_nodes(&[json!({})], &[QUICK]).await;
    // Only this sidecar runs as that user, so the rule takes the route from it alone.
    let rule = |verb| {
        let to = &stack.nodes[0].address;
        run(Command::new("ip").args(["rule", verb, "uidrange", "4242-4242", "to", to, "unreachable"])).ok()
    };
    rule("add");
    let key = std::fs::read_to_string(stack.lab.ssh_key()).unwrap();
    let plain = stack.lab.configured(&["sidecar"], &stack.redis, &[QUICK, ("DAVIT_SSH_KEY", &key)]);
    let mut command = stack.lab.command("setpriv");
    command.args(["--reuid=4242", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]);
    command.arg(plain.get_program()).args(plain.get_args());
    command.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let cut_off = stack.lab.spawn("cut-off", &mut command);
    let ids = [id_of(&stack, &cut_off).await];

    do_a_round_of_work(&stack, &web(json!({}))).await;
    until_named(&stack, "sidecar_cannot_reach_nodes", &ids).await;
    assert_eq!(stack.api.history("node/n1").await, ["node.joining", "node.healthy"]);

    rule("del");
    until_named(&stack, "sidecar_cannot_reach_nodes", &[]).await;
}

#[tokio::test]
async fn sidecars_with_no_secret_key_or_a_wrong_one_fail_no_job_and_no_call() {
    let stack = Stack::start().await;
    stack.api.store_secret("token", "hunter2").await;
    let wrong = stack.another_sidecar(&[("DAVIT_SECRET_KEY", OTHER_KEY)]);
    let mut command = stack.lab.configured(&["sidecar"], &stack.redis, &[]);
    let keyless = stack.lab.spawn("keyless", command.env_remove("DAVIT_SECRET_KEY"));
    let ids = [id_of(&stack, &wrong).await, id_of(&stack, &keyless).await];

    do_a_round_of_work(&stack, &web(json!({"secrets": {"TOKEN": "token"}}))).await;
    until_named(&stack, "secret_keys_differ", &ids).await;
    assert_eq!(stack.api.warnings().await, ["secret_keys_differ"; 2]);
}

#[tokio::test]
async fn snapshots_are_taken_and_restored_by_the_sidecars_whose_store_settings_are_right() {
    let (stack, bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    stack.put("a", &stateful(json!({}), json!({}))).await.succeeded();
    stack.shell("a", "echo mine > /data/file").await;
    stack.snapshot("a", json!({})).await.succeeded();

    let except = |setting| stack.another_sidecar(&[&bucket.settings()[..], &[setting]].concat());
    let bad = [
        stack.another_sidecar(&[]),
        except(("DAVIT_STORE_URL", "s3://bucket/elsewhere")),
        except(("DAVIT_STORE_SECRET_ACCESS_KEY", "wrong")),
        except(("DAVIT_SECRET_KEY", OTHER_KEY)),
    ];
    let mut ids = Vec::new();
    for sidecar in &bad {
        ids.push(id_of(&stack, sidecar).await);
    }
    for name in ["b", "c", "d"] {
        let snapshot = stack.snapshot("a", json!({})).await.succeeded();
        assert_eq!(snapshot["job"]["attempts"], 1);
        let copy = stateful(json!({}), json!({"from_snapshot": snapshot["id"]}));
        stack.api.put(&format!("/v1/sandboxes/{name}?wait=60s&attempts=1"), &copy).await.succeeded();
        assert_eq!(stack.shell(name, "cat /data/file").await, "mine\n");
    }
    assert!(bucket.objects("elsewhere").is_empty());
    until_named(&stack, "sidecar_cannot_use_store", &ids).await;
}

#[tokio::test]
async fn a_node_that_no_sidecar_reaches_goes_offline_and_no_sidecar_is_blamed() {
    let stack = Stack::start().await;
    let second = stack.another_sidecar(&[]);
    id_of(&stack, &second).await;
    stack.nodes[0].change_host_key().await;
    stack.api.until_state("/v1/nodes/n1", "offline").await;
    until("the node alone to be blamed", async || stack.api.warnings().await == ["no_healthy_node", "node_offline"])
        .await;
}
