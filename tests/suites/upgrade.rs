//! An installation of the last release is taken over by this one, with no command from its operator.

use davit_redis::RedisLink;
use davit_shared::store::{Prefix, Store, Transport, Unreachable};
use davit_tests::api::Api;
use davit_tests::lab::gateway::DOMAIN;
use davit_tests::lab::{Bucket, Edge, Gateway, HOST, Lab, Node, Receiver, Redis, Registry};
use davit_tests::stack::{serve, web};
use davit_tests::volumes::stateful;
use davit_tests::{text, until};
use nix::sys::signal::Signal;
use redis::Cmd;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// When each of the node's running containers started, by its id.
async fn starts(node: &Node) -> BTreeMap<String, Option<String>> {
    let mut starts = BTreeMap::new();
    for id in node.cli(&["ps", "--quiet", "--no-trunc", "--filter", "label=davit.allocation"]).ok().lines() {
        starts.insert(id.into(), node.inspect(id).await.state.unwrap().started_at);
    }
    starts
}

/// Takes the migration's first step alone, as a sidecar that is killed after it would.
struct FirstStep {
    redis: RedisLink,
    /// The last release's API, which fails once that step is taken.
    old_tenant: Api,
}

#[async_trait::async_trait]
impl Transport for FirstStep {
    async fn exchange(&self, commands: Vec<Cmd>, wait: Option<Duration>) -> Result<Vec<redis::Value>, Unreachable> {
        match self.old_tenant.get("/v1/sandboxes").await.status {
            200 => self.redis.exchange(commands, wait).await,
            _ => Err(Unreachable("killed".into())),
        }
    }
}

async fn put(api: &Api, path: &str, spec: Value) -> Value {
    api.put(&format!("/v1/{path}?wait=60s"), &spec).await.succeeded()
}

async fn shell(api: &Api, sandbox: &str, script: &str) -> Value {
    api.post(&format!("/v1/sandboxes/{sandbox}/exec"), &json!({"command": script})).await.expect(200)["stdout"].take()
}

#[tokio::test]
async fn what_the_last_release_runs_goes_on_running_and_its_own_processes_can_change_nothing() {
    let lab = Lab::enter();
    let (old, redis) = (lab.of_last_release(), Redis::start(&lab).await);
    let (node, _registry, bucket, receiver) =
        tokio::join!(Node::start(&lab, "n1"), Registry::start(&lab), Bucket::start(&lab), Receiver::start(&lab));
    let settings = [bucket.settings(), vec![("DAVIT_WEBHOOK_ALLOW", "127.0.0.0/8")]].concat();
    let mut old_sidecar = old.start(&["sidecar"], &redis, &settings);
    let old_edge = Edge::native(&old, &redis, &[("DAVIT_DOMAIN", DOMAIN)]).await;
    let (then, old_gateway) = (&old_edge.api, Gateway::start(&old, &redis, &[], &[]).await);

    put(then, "nodes/n1", node.spec()).await;
    then.store_secret("key", "hunter2").await;
    let old_tenant = then.tenant("acme", json!({"quota": {"sandboxes": 1}})).await;
    put(&old_tenant, "sandboxes/theirs", web(json!({}))).await;
    let unverified = web(json!({"replicas": 0, "hosts": ["shop.example"]}));
    put(&old_tenant, "services/shop", unverified.clone()).await;
    put(then, "templates/pool", web(json!({"pool": {"min": 1}}))).await;
    let member = then.watch("/v1/templates/pool", |template| template["pool"]["ready"] == 1).await;
    let kept = put(then, "sandboxes/kept", web(json!({"secrets": {"KEY": "key"}, "labels": {"customer": "42"}}))).await;
    shell(then, "kept", "echo installed >/bin/tool; rm /bin/vi").await;
    let token = then.call("/v1/sandboxes/kept/tokens").await.expect(201);
    put(then, "sandboxes/asleep", stateful(json!({}), json!({}))).await;
    shell(then, "asleep", "echo saved >/data/file").await;
    then.call("/v1/sandboxes/asleep/archive?wait=60s").await.succeeded();
    let url = text(&put(then, "services/web", web(json!({"replicas": 2}))).await["url"]).to_owned();
    let page = old_gateway.page(&url).await;
    put(then, "schedules/yearly", json!({"cron": "0 0 29 2 *", "run": {"restart": "kept"}})).await;
    let history = then.list("/v1/events?resource=sandbox/kept").await;
    let running = starts(&node).await;

    // The old sidecar is left running with a job in hand, and with work that it has yet to come to.
    let slow = web(json!({"command": format!("sleep 5; {}", serve())}));
    then.put("/v1/sandboxes/slow", &slow).await.expect(202);
    then.until_state("/v1/sandboxes/slow", "starting").await;
    old_sidecar.signal(Signal::SIGSTOP);
    put(then, "webhooks/hook", json!({"url": receiver.url("/hook"), "events": ["secret.active"]})).await;
    then.store_secret("announced", "x").await;
    then.put("/v1/sandboxes/queued", &web(json!({}))).await.expect(202);

    let edge = Edge::worker(&lab, &redis).await;
    let (api, tenant) = (&edge.api, Api { key: old_tenant.key.clone(), ..edge.api.clone() });
    api.get("/v1/sandboxes/kept").await.problem(503, "upgrading");
    let link = RedisLink::new(redis::Client::open(redis.url()).unwrap());
    let first_step = FirstStep { redis: link, old_tenant: old_tenant.clone() };
    Store::new(Arc::new(first_step), Prefix::default()).migrate().await.unwrap_err();
    for target in ["kept", text(&kept["id"])] {
        let changed = web(json!({"env": {"A": "b"}}));
        assert_eq!(then.put(&format!("/v1/sandboxes/{target}"), &changed).await.status, 500);
    }
    let sidecar = lab.start(&["sidecar"], &redis, &settings);
    sidecar.until_logged("the upgrade is done").await;
    old_sidecar.signal(Signal::SIGCONT);

    assert_eq!(then.put("/v1/sandboxes/kept", &web(json!({"env": {"A": "b"}}))).await.status, 500);
    assert_eq!(then.get("/v1/sandboxes").await.status, 500);
    assert_eq!(old_tenant.delete("/v1/sandboxes/theirs").await.status, 500);
    assert!(!then.delete(&format!("/v1/sandboxes/{}", text(&kept["id"]))).await.status.to_string().starts_with('2'));
    for name in ["slow", "queued"] {
        api.until_state(&format!("/v1/sandboxes/{name}"), "ready").await;
    }
    assert_eq!(old_gateway.page(&url).await, page);
    assert_eq!(receiver.until_count("/hook", 1).await[0].json()["data"]["resource"]["name"], "announced");
    assert_eq!(api.list("/v1/events?resource=sandbox/kept").await, history);
    let still = api.read("/v1/sandboxes/kept").await;
    assert_eq!((&still["generation"], &still["spec"]), (&kept["generation"], &kept["spec"]));
    assert_eq!(shell(api, "kept", "printf $KEY").await, "hunter2");
    assert!(api.read("/v1/usage?group_by=label.customer").await["items"].to_string().contains("42"));
    assert!(api.read("/v1/schedules/yearly").await["next_run_at"].is_string());
    tenant.put("/v1/sandboxes/more", &web(json!({}))).await.problem(403, "quota_exceeded");

    let gateway = Gateway::start(&lab, &redis, &[], &[]).await;
    let own_url = text(&kept["url"]).to_owned();
    let with_token = gateway.http.get(own_url).header("davit-token", text(&token["token"]));
    assert_eq!((gateway.page(&url).await, with_token.send().await.unwrap().status().as_u16()), (page, 200));
    // A name that a tenant has never proved is routed on, and does not block its owner.
    assert_eq!(gateway.outcome("http://shop.example/").await, (503, "not_running".into()));
    put(api, "services/shop", unverified.clone()).await;
    tenant.post("/v1/services/shop/scale", &json!({"replicas": 0})).await.expect(200);
    tenant.put("/v1/services/other", &unverified).await.problem(403, "domain_not_verified");
    assert_eq!(api.read("/v1/templates/pool").await["pool"]["ready"], member["pool"]["ready"]);
    let warm = put(api, "sandboxes/warm", json!({"template": "pool"})).await;
    assert_eq!(warm["warm"], true, "{warm:#}");
    api.call("/v1/sandboxes/asleep/start?wait=60s").await.succeeded();
    assert_eq!(shell(api, "asleep", "cat /data/file").await, "saved\n");

    let now = starts(&node).await;
    assert!(running.len() == 5 && running.iter().all(|(id, start)| now.get(id) == Some(start)), "{running:?} {now:?}");
    until("each container to have its slot", async || {
        api.read("/v1/nodes/n1").await["allocated"]["slots"] == 9 && starts(&node).await.len() == 9
    })
    .await;

    // A container of the last release is forked and saved as it runs, and its files outlast it.
    api.post("/v1/sandboxes/kept/fork?wait=60s", &json!({"name": "fork"})).await.expect(201);
    let snapshot = api.post("/v1/sandboxes/kept/snapshots?wait=60s", &json!({})).await.succeeded();
    put(api, "sandboxes/restored", web(json!({"from_snapshot": snapshot["id"]}))).await;
    for copy in ["fork", "restored"] {
        assert_eq!(shell(api, copy, "cat /bin/tool; ls /bin/vi").await, "installed\n");
    }
    let now = starts(&node).await;
    assert!(running.iter().all(|(id, start)| now.get(id) == Some(start)), "{running:?} {now:?}");
    put(api, "sandboxes/kept", web(json!({"env": {"A": "b"}}))).await;
    assert_eq!(shell(api, "kept", "cat /bin/tool; ls /bin/vi; echo $A").await, "installed\nb\n");
    old_sidecar.terminate();
    redis.check_nothing_was_denied();
}

#[tokio::test]
async fn the_last_releases_containers_come_under_their_projects_policies_with_no_restart() {
    let lab = Lab::enter();
    let (old, redis) = (lab.of_last_release(), Redis::start(&lab).await);
    let (node, _registry) = tokio::join!(Node::start(&lab, "n1"), Registry::start(&lab));
    let (mut old_sidecar, old_edge) = (old.start(&["sidecar"], &redis, &[]), Edge::native(&old, &redis, &[]).await);
    let old_tenant = old_edge.api.tenant("acme", json!({})).await;
    put(&old_edge.api, "nodes/n1", node.spec()).await;
    // The service ends if it ever fails to reach the private network.
    let probe = format!("wget -q -O- http://{HOST}:5000/v2/");
    let steady = web(json!({"command": format!("httpd -p 8080 -h /www; while {probe}; do sleep 0.01; done")}));
    put(&old_edge.api, "services/web", steady).await;
    put(&old_tenant, "services/web", web(json!({}))).await;
    let first = put(&old_tenant, "sandboxes/a", web(json!({}))).await;
    shell(&old_tenant, "a", "echo kept >/file").await;
    let running = starts(&node).await;
    old_sidecar.terminate();

    let (sidecar, edge) = (lab.start(&["sidecar"], &redis, &[]), Edge::worker(&lab, &redis).await);
    sidecar.until_logged("the upgrade is done").await;
    let (api, tenant) = (&edge.api, Api { key: old_tenant.key.clone(), ..edge.api.clone() });
    let reaches =
        async |api: &Api| api.post("/v1/services/web/exec", &json!({"command": probe})).await.body["exit_code"].take();
    put(api, "sandboxes/new", web(json!({}))).await;
    assert_eq!([reaches(api).await, reaches(&tenant).await], [0, 1]);
    let now = starts(&node).await;
    assert!(running.iter().all(|(id, start)| now.get(id) == Some(start)), "{running:?} {now:?}");

    tenant.call("/v1/sandboxes/a/restart?wait=60s").await.succeeded();
    assert_eq!(tenant.read("/v1/sandboxes/a").await["container"], first["container"]);
    put(api, "projects/acme", json!({"network": {"egress": "deny"}})).await;
    let replaced = tenant.call("/v1/sandboxes/a/restart?wait=60s").await.succeeded();
    assert_ne!(replaced["container"], first["container"]);
    assert_eq!(shell(&tenant, "a", "cat /file").await, "kept\n");
}
