//! What a sandbox keeps, and for how long: volumes, pauses, `ttl` and `idle`.

mod idleness;

use davit_tests::api::Reply;
use davit_tests::lab::Registry;
use davit_tests::stack::{Stack, web, with};
use davit_tests::{assert_mentions, text, until};
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

fn with_volume(more: Value) -> Value {
    with(web(json!({"volumes": [{"name": "data", "path": "/data"}]})), more)
}

async fn volumes(stack: &Stack) -> Vec<String> {
    let describe = |volume: &Value| ["name", "state", "node"].map(|field| text(&volume[field])).join(" ");
    stack.api.list("/v1/volumes").await.iter().map(describe).collect()
}

#[tokio::test]
async fn a_volume_survives_stops_restarts_and_new_images_and_goes_with_its_sandbox() {
    let stack = Stack::among_strangers(&[json!({})], &[]).await;
    stack.nodes[0].cli(&["volume", "create", "foreign"]).ok();
    let first =
        stack.put("a", &with_volume(json!({"user": "nobody", "env": {"KEPT": 1.10, "GONE": 1}}))).await.succeeded();
    stack.shell("a", "echo mine > /data/file").await;
    for action in ["stop", "start", "restart"] {
        stack.act("a", action).await.succeeded();
    }
    stack.patch("a", json!({"image": Registry::image("typo:1")})).await.job_ended("failed");
    let patch = json!({"image": stack.registry.push("web", "2").await, "env": {"GONE": null}});
    assert_ne!(stack.patch("a", patch).await.succeeded()["container"], first["container"]);
    assert_eq!(stack.shell("a", "echo $IMAGE $KEPT $GONE; cat /data/file").await, "web:2 1.1\nmine\n");

    let volume = format!("/v1/volumes/{}", text(&stack.api.list("/v1/volumes").await[0]["id"]));
    stack.api.delete(&volume).await.problem(409, "volume_in_use");
    stack.patch("a", json!({"volumes": [{"name": "other", "path": "/data"}]})).await.succeeded();
    assert_eq!(volumes(&stack).await, ["other attached n1", "data detached n1"]);
    stack.patch("a", json!({"volumes": [{"name": "data", "path": "/moved"}]})).await.succeeded();
    assert_eq!(stack.shell("a", "cat /moved/file").await, "mine\n");
    let other = text(&stack.api.list("/v1/volumes?state=detached").await[0]["id"]).to_owned();
    stack.api.delete(&format!("/v1/volumes/{other}?wait=60s")).await.succeeded();
    stack.check().await;

    stack.delete("a").await;
    stack.api.until_state(&volume, "deleted").await;
    assert_eq!(stack.nodes[0].volumes(), ["foreign"]);
    stack.api.delete("/v1/nodes/n1?wait=60s").await.succeeded();
}

#[tokio::test]
async fn a_patch_merges_into_the_spec_as_it_is_at_that_moment() {
    let stack = Stack::without_adding(0, &[]).await;
    stack.submit("a", &web(json!({"env": {"A": 1}}))).await;
    let patch = |body: String| stack.api.request(Method::PATCH, "/v1/sandboxes/a").body(body);
    for reply in join_all((0..4).map(|n| Reply::to(patch(format!(r#"{{"env": {{"V{n}": 1.10}}}}"#))))).await {
        reply.expect(202);
    }
    assert_eq!(
        stack.sandbox("a").await["spec"]["env"],
        json!({"A": "1", "V0": "1.10", "V1": "1.10", "V2": "1.10", "V3": "1.10"})
    );
    for (body, path) in [
        (r#"{"image": null}"#, "image"),
        (r#"{"name": "b"}"#, "name"),
        (r#"{"resources": {"memroy": 1}}"#, "resources.memroy"),
    ] {
        assert_eq!(Reply::to(patch(body.into())).await.problem(422, "invalid_spec")["errors"][0]["path"], path);
    }
    Reply::to(patch("[]".into())).await.problem(400, "malformed_json");
    Reply::to(patch("{}".into()).header("if-match", "1")).await.problem(412, "generation_mismatch");
    assert_eq!(Reply::to(patch("{}".into())).await.expect(202)["generation"], 5);
    stack.patch("b", json!({})).await.problem(404, "not_found");
}

#[tokio::test]
async fn a_long_lived_sandbox_is_never_silently_replaced_by_an_empty_one() {
    let nodes = [json!({"region": "eu", "capacity": {"memory": "1Gi"}}), json!({"region": "us"})];
    let mut stack = Stack::with_nodes(&nodes, &[("DAVIT_LOST_AFTER", "1s")]).await;
    stack.put("a", &with_volume(json!({}))).await.succeeded();
    stack.put("free", &with_volume(json!({"reschedule": true}))).await.succeeded();
    stack.shell("a", "echo mine > /data/file").await;
    for (region, node) in [(json!("us"), "n2"), (json!("eu"), "n1"), (json!(null), "n1")] {
        assert_eq!(stack.patch("a", json!({"region": region})).await.succeeded()["node"], node);
    }
    let sandbox = stack.sandbox("a").await;

    // The sandbox's container goes, and the sandbox says so. The next container finds the volume, though another node
    // is emptier.
    stack.nodes[0].cli(&["rm", "-f", text(&sandbox["container"])]).ok();
    assert_eq!(stack.until_state("a", "failed").await["error"]["code"], "container_missing");
    stack.api.call("/v1/nodes/n1/cordon").await.succeeded();
    stack.api.call("/v1/sandboxes/a/start").await.expect(202);
    stack.until_waiting_for("a", "node n1, which is closed").await;
    assert_eq!(stack.sandbox("free").await["node"], "n1");
    stack.api.call("/v1/nodes/n1/uncordon").await.succeeded();
    stack.until_state("a", "ready").await;

    stack.nodes[0].cut_power().await;
    stack.until_state("a", "lost").await;
    stack.watch("free", |moved| moved["node"] == "n2" && moved["state"] == "ready").await;
    stack.nodes[0].power_on(&stack.lab).await;
    let back = stack.until_state("a", "ready").await;
    assert_eq!(stack.shell("a", "cat /data/file").await, "mine\n");
    assert_eq!(
        volumes(&stack).await,
        [".root retained n1", "data attached n2", "data detached n1", "data attached n1"]
    );

    // The sandbox's volume goes too, and that loss is not hidden either.
    let volume =
        text(&stack.api.list(&format!("/v1/volumes?resource={}", text(&back["id"]))).await[0]["id"]).to_owned();
    stack.nodes[0].shell(&format!("docker rm -f {} && docker volume rm {volume}", text(&back["container"]))).ok();
    stack.until_state("a", "failed").await;
    assert_eq!(stack.act("a", "start").await.job_ended("failed")["error"]["code"], "volume_missing");
    stack.api.delete(&format!("/v1/volumes/{volume}?wait=60s")).await.succeeded();
    stack.act("a", "start").await.succeeded();
    stack.delete("free").await;
    stack.check().await;

    let node = text(&stack.sandbox("a").await["node"]).to_owned();
    stack.api.delete(&format!("/v1/nodes/{node}?force=true&wait=60s")).await.succeeded();
    assert_eq!(stack.until_state("a", "lost").await["error"]["code"], "node_removed");
    assert_eq!(volumes(&stack).await, [format!("data lost {node}")]);
    stack.delete("a").await;
    until("its volume's record to go", async || volumes(&stack).await.is_empty()).await;
}

#[tokio::test]
async fn files_and_processes_outlast_repeated_pauses_and_stops() {
    let mut stack = Stack::start().await;
    let first = stack.put("a", &web(json!({"health": {"tcp": {"port": 8080}, "interval": "100ms"}}))).await.succeeded();
    let pid = stack.shell("a", "sleep 900 >/dev/null 2>&1 & echo $!").await;
    for round in 0..10 {
        stack.shell("a", &format!("echo {round} >> /tmp/rounds")).await;
        assert_eq!(stack.act("a", "pause").await.succeeded()["state"], "paused");
        assert_eq!(stack.nodes[0].inspect(text(&first["container"])).await.state.unwrap().paused, Some(true));
        assert_eq!(stack.allocated_slots("n1").await, 1);
        assert_eq!(stack.act("a", if round % 2 == 0 { "resume" } else { "start" }).await.succeeded()["state"], "ready");
    }
    stack.shell("a", &format!("kill -0 {pid}")).await;
    assert_eq!(stack.api.history("a").await[3..], ["sandbox.paused", "sandbox.ready"].repeat(10));

    // A paused sandbox also survives the other verbs, and a power cut.
    for action in ["pause", "stop", "resume", "pause", "restart", "pause"] {
        stack.act("a", action).await.succeeded();
    }
    stack.nodes[0].cut_power().await;
    stack.nodes[0].power_on(&stack.lab).await;
    stack.watch("a", |sandbox| sandbox["restarts"] == 1 && sandbox["state"] == "paused").await;
    assert_eq!(stack.act("a", "resume").await.succeeded()["container"], first["container"]);
    assert_eq!(stack.shell("a", "echo $(cat /tmp/rounds)").await, "0 1 2 3 4 5 6 7 8 9\n");

    stack.act("a", "stop").await.succeeded();
    stack.act("a", "pause").await.problem(409, "not_running");
    stack.act("a", "start").await.succeeded();
    stack.act("a", "pause").await.succeeded();
    stack.check().await;
    stack.delete("a").await;
    stack.check().await;
}

#[tokio::test]
async fn a_ttl_deletes_a_sandbox_in_any_state_unless_it_is_extended() {
    let stack = Stack::start().await;
    stack.put_template("brief", &web(json!({"ttl": "3s"}))).await;
    let keepalive =
        async |name: &str, body: Value| stack.api.post(&format!("/v1/sandboxes/{name}/keepalive"), &body).await;
    let extended = stack.submit("extended", &json!({"template": "brief"})).await;
    assert!(
        text(&keepalive("extended", json!({"ttl": "1h"})).await.expect(200)["expires_at"])
            > text(&extended["expires_at"])
    );
    assert!(stack.submit("lasting", &json!({"template": "brief", "ttl": "0s"})).await["expires_at"].is_null());
    let doomed = [
        stack.submit("plain", &json!({"template": "brief"})).await,
        stack.submit("unplaced", &json!({"template": "brief", "region": "mars"})).await,
    ];
    for sandbox in &doomed {
        stack.until_state(text(&sandbox["id"]), "deleted").await;
        let events =
            stack.api.list(&format!("/v1/events?resource={}&type=sandbox.deleting", text(&sandbox["id"]))).await;
        assert_eq!([&events[0]["reason"], &events[0]["actor"]], ["ttl", "system"]);
    }
    keepalive(text(&doomed[0]["id"]), json!({})).await.problem(409, "deleted");
    keepalive("extended", json!({"ttl": 5})).await.problem(422, "invalid_spec");
    stack.until_state("lasting", "ready").await;

    let container = stack.until_state("extended", "ready").await["container"].clone();
    assert_eq!(stack.patch("extended", json!({"ttl": "1s"})).await.succeeded()["container"], container);
    stack.until_state(text(&extended["id"]), "deleted").await;
    stack.check().await;
}

#[tokio::test]
async fn an_idle_sandbox_is_paused_stopped_or_deleted_but_a_working_one_is_not() {
    let stack = Stack::start().await;
    let idle = |more: Value| web(json!({"idle": with(json!({"after": "3s"}), more)}));
    let kept_by = async |name: &str, spec: Value, activity: &dyn Fn() -> Option<Value>| {
        stack.put(name, &spec).await.succeeded();
        match activity() {
            Some(exec) => drop(stack.run(name, exec).await.expect(200)),
            None => {
                for _ in 0..16 {
                    stack.api.call(&format!("/v1/sandboxes/{name}/keepalive")).await.expect(200);
                    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
                }
            }
        }
        assert_eq!(stack.api.history(name).await.last().unwrap(), "sandbox.ready", "{name}");
        stack.until_state(name, "paused").await;
    };
    let probed = async |name: &str, busy: Value| {
        let command = "touch /www/busy; httpd -p 9000 -h /www; (sleep 9; rm /www/busy; touch /tmp/finished) & exec httpd -f -p 8080 -h /www";
        stack.put(name, &with(idle(json!({"busy": busy})), json!({"command": command}))).await.succeeded();
        stack.until_state(name, "paused").await;
        stack.act(name, "resume").await.succeeded();
        stack.shell(name, "test -e /tmp/finished").await;
        assert_eq!(stack.api.history(name).await[2..], ["sandbox.ready", "sandbox.paused", "sandbox.ready"]);
        stack.until_state(name, "paused").await;
    };
    let ended = async {
        let deleted = stack.put("deleted", &idle(json!({"action": "delete"}))).await.succeeded();
        stack.put("stopped", &idle(json!({"action": "stop"}))).await.succeeded();
        assert_eq!(stack.until_state("stopped", "stopped").await["stop_reason"], "idle");
        stack.until_state(text(&deleted["id"]), "deleted").await;
    };
    tokio::join!(
        kept_by("exec", idle(json!({})), &|| Some(json!({"command": ["sleep", "8"]}))),
        kept_by("keepalive", idle(json!({})), &|| None),
        probed("probe", json!({"exec": "test -e /www/busy"})),
        probed("http", json!({"http": {"port": 9000, "path": "/busy"}})),
        ended,
    );
    stack.check().await;
}

#[tokio::test]
async fn one_that_is_stuck_in_starting_can_be_deleted() {
    let stack = Stack::start().await;
    let never = json!({"tcp": {"port": 1}, "grace": "1h"});
    let stuck = [
        ("before_start", json!({"hooks": {"before_start": "sleep 900"}})),
        ("health", json!({"health": never})),
        ("on_claim", json!({"hooks": {"on_claim": "sleep 900"}, "env": {"A": 1}})),
        ("pull", json!({"image": stack.registry.push("slow", "1").await})),
    ];
    for (phase, more) in stuck {
        if phase == "pull" {
            stack.registry.process.signal(Signal::SIGSTOP);
        }
        stack.submit("a", &with_volume(more)).await;
        stack.watch("a", |sandbox| sandbox["job"]["phase"] == phase).await;
        assert_eq!(stack.delete("a").await["state"], "deleted");
        stack.check().await;
    }
}

#[tokio::test]
async fn creates_that_fail_side_by_side_leave_no_container_running() {
    let stack = Stack::among_strangers(&[json!({"capacity": {"slots": 5}})], &[]).await;
    let specs = [
        web(json!({"command": "exit 1"})),
        web(json!({"health": {"tcp": {"port": 1}, "grace": "300ms"}})),
        web(json!({"hooks": {"before_start": "exit 1"}})),
        web(json!({"hooks": {"on_claim": "exit 1"}, "env": {"A": 1}})),
    ];
    // Each name is asked for three times at once, too.
    let requests = (0..36).map(async |number| stack.put(&format!("s{}", number % 12), &specs[number % 4]).await);
    for reply in join_all(requests).await {
        assert_mentions(&reply.job_ended("failed")["state"], "failed");
    }
    assert_eq!(stack.nodes[0].containers().await.len(), 1);
    stack.check().await;
}
