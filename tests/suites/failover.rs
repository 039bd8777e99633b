//! Sentinel, Cluster and replicas, on Valkey, Redis 8 and the machine's own Redis.

use davit_controllers::allocation::semaphores;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Caller;
use davit_tests::api::{ADMIN_KEY, SECRET_KEY};
use davit_tests::beside::FullSemaphore;
use davit_tests::lab::gateway::DOMAIN;
use davit_tests::lab::{Edge, Gateway, Lab, Redis, image, run};
use davit_tests::stack::{Stack, web};
use davit_tests::volumes::stateful;
use davit_tests::{assert_mentions, text, until};
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;

const STORE: (&str, &str) = ("DAVIT_STORE_URL", "file:///tmp/davit-lab/store");

fn urls(servers: &[&Redis], user: &str) -> String {
    servers.iter().map(|server| server.url_for(user)).collect::<Vec<_>>().join(",")
}

/// Points the stack at these servers, and starts a gateway and a native API on them too.
async fn repoint(stack: &mut Stack, servers: &[&Redis], more: &[(&str, &str)]) -> (Gateway, Edge) {
    let [edge, sidecar, gateway] = ["edge", "sidecar", "gateway"].map(|user| urls(servers, user));
    let keys = [("DAVIT_ADMIN_KEY", ADMIN_KEY), ("DAVIT_SECRET_KEY", SECRET_KEY), ("DAVIT_DOMAIN", DOMAIN)];
    let edge = [&[("REDIS_URL", &*edge)], &keys[..], more].concat();
    stack.restart_sidecar(&[&[("REDIS_URL", &*sidecar), STORE], more].concat());
    stack.edge = Edge::worker_with(&stack.lab, &edge, None).await;
    stack.api = stack.edge.api.clone();
    for node in &stack.nodes {
        stack.put_node(node, json!({})).await.succeeded();
    }
    let gateway = Gateway::start(&stack.lab, &stack.redis, &[], &[&[("REDIS_URL", &*gateway)], more].concat()).await;
    (gateway, Edge::native(&stack.lab, &stack.redis, &edge).await)
}

async fn until_synced(replica: &Redis) {
    until("a replica to be in step", async || {
        replica.call::<String>(&["INFO", "replication"]).contains("link_status:up")
    })
    .await;
}

/// Parts a replica from its primary. The replica has all that was written so far, and misses the rest.
async fn part(primary: &Redis, replica: &Redis) {
    let offset =
        |server: &Redis| server.call::<redis::InfoDict>(&["INFO", "replication"]).get::<u64>("master_repl_offset");
    let written = offset(primary);
    until("the replica to catch up", async || offset(replica) >= written).await;
    replica.call::<()>(&["REPLICAOF", "NO", "ONE"]);
}

async fn pair(lab: &Lab, program: &str) -> (Redis, Redis) {
    let primary = Redis::start_as(lab, program, &["--repl-diskless-sync-delay", "0"]).await;
    let replica = Redis::start_as(lab, program, &["--replicaof", "127.0.0.1", &primary.port.to_string()]).await;
    until_synced(&replica).await;
    (primary, replica)
}

/// Checks that every process does its part, and what earlier rounds made is still there.
async fn use_everything(stack: &Stack, (gateway, native): &(Gateway, Edge), round: usize) {
    let (path, spec) = (format!("/v1/sandboxes/s{round}?wait=60s"), web(json!({"public": true})));
    until("the Worker to find the primary", async || stack.api.put(&path, &spec).await.status != 503).await;
    until("the native API to", async || native.api.put(&path, &spec).await.status == 200).await;
    for name in (0..=round).map(|round| format!("s{round}")) {
        let url = stack.until_state(&name, "ready").await["url"].clone();
        until("the gateway to", async || gateway.outcome(text(&url)).await == (200, image::PAGE.into())).await;
        until("an exec", async || stack.run(&name, json!({"command": "echo on"})).await.body["stdout"] == "on\n").await;
    }
    stack.check().await;
}

#[tokio::test]
async fn with_sentinel_on_valkey_everything_follows_a_new_primary() {
    let mut stack = Stack::without_adding(1, &[]).await;
    let (mut primary, replica) = pair(&stack.lab, "valkey-server").await;
    let ports = [0; 3].map(|_| stack.lab.free_port());
    let mut sentinels = Vec::new();
    for port in ports {
        let config = format!(
            "port {port}\nbind 127.0.0.1\nrequirepass watch\nsentinel monitor main 127.0.0.1 {} 2\n\
             sentinel down-after-milliseconds main 3000\nsentinel failover-timeout main 5000\n",
            primary.port
        );
        let config = stack.lab.write(&format!("sentinel-{port}.conf"), config);
        sentinels.push(stack.lab.spawn("sentinel", stack.lab.command("valkey-server").arg(config).arg("--sentinel")));
    }
    for sentinel in &sentinels {
        sentinel.until_logged("+slave").await;
        until("the sentinels to meet", async || sentinel.log().matches("+sentinel ").count() >= 2).await;
    }
    // The first sentinel in the list is not there at all.
    let listed =
        [1].iter().chain(&ports).map(|port| format!("redis://:watch@127.0.0.1:{port}")).collect::<Vec<_>>().join(",");
    let others =
        repoint(&mut stack, &[&primary], &[("REDIS_SENTINELS", &listed), ("REDIS_SENTINEL_NAME", "main")]).await;
    use_everything(&stack, &others, 0).await;
    primary.process.kill();
    use_everything(&stack, &others, 1).await;
    replica.check_nothing_was_denied();
}

#[tokio::test]
async fn in_a_cluster_of_redis_8_everything_follows_its_slot() {
    let mut stack = Stack::without_adding(1, &[]).await;
    let options = ["--cluster-enabled", "yes", "--cluster-node-timeout", "3000", "--repl-diskless-sync-delay", "0"];
    let mut servers = join_all([0; 6].map(|_| Redis::start_as(&stack.lab, "redis-8-server", &options))).await;
    let addresses = servers.iter().map(|server| format!("127.0.0.1:{}", server.port));
    run(stack.lab.command("redis-cli").args(["--cluster", "create"]).args(addresses).args([
        "--cluster-replicas",
        "1",
        "--cluster-yes",
    ]))
    .ok();
    for server in &servers {
        until("the cluster", async || server.call::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")).await;
    }
    let slot: usize = servers[0].call(&["CLUSTER", "KEYSLOT", "{davit}"]);
    let (owner, seed) = (slot * 3 / 16384, (slot * 3 / 16384 + 1) % 3);
    let others = repoint(&mut stack, &[&servers[seed]], &[]).await;
    use_everything(&stack, &others, 0).await;
    let has_state = |server: &Redis| server.call::<u32>(&["DBSIZE"]) > 0;
    let successor = (3..6).find(|index| has_state(&servers[*index])).unwrap();
    assert!(has_state(&servers[owner]) && !has_state(&servers[seed]));

    // First the slot's owner hands over and stays, answering `MOVED`; then its replacement dies.
    servers[successor].call::<()>(&["CLUSTER", "FAILOVER"]);
    until_synced(&servers[owner]).await;
    use_everything(&stack, &others, 1).await;
    servers[successor].process.kill();
    use_everything(&stack, &others, 2).await;
    servers[owner].check_nothing_was_denied();
}

#[tokio::test]
async fn an_answer_can_be_held_until_a_replica_has_the_write() {
    let mut stack = Stack::without_adding(0, &[]).await;
    let (primary, replica) = pair(&stack.lab, "redis-server").await;
    let (_gateway, native) = repoint(&mut stack, &[&replica, &primary], &[("DAVIT_WAIT_REPLICAS", "1")]).await;
    for (name, api) in [("a", &stack.api), ("b", &native.api)] {
        let put = || {
            api.request(Method::PUT, &format!("/v1/secrets/{name}"))
                .header("idempotency-key", name)
                .json(&json!({"value": "v"}))
        };
        replica.process.signal(Signal::SIGSTOP);
        for _ in 0..2 {
            let refused = davit_tests::api::Reply::to(put()).await.problem(503, "redis_unavailable");
            assert_mentions(&refused["detail"], "DAVIT_WAIT_REPLICAS");
        }
        api.read("/v1/secrets").await;
        replica.process.signal(Signal::SIGCONT);
        assert_eq!(davit_tests::api::Reply::to(put()).await.succeeded()["version"], 1);
        replica.store().read(&Caller::admin(), &Kind::Secret, name).await.unwrap();
    }
    primary.check_nothing_was_denied();
}

#[tokio::test]
async fn after_a_failover_that_lost_writes_it_converges_and_no_volume_is_deleted() {
    let mut stack = Stack::without_adding(2, &[]).await;
    let (mut primary, replica) = pair(&stack.lab, "redis-server").await;
    let quick =
        [("DAVIT_HEARTBEAT_INTERVAL", "1s"), ("DAVIT_MAINTENANCE_INTERVAL", "2s"), ("DAVIT_ORPHAN_GRACE", "1s")];
    let _others = repoint(&mut stack, &[&primary, &replica], &quick).await;
    let create = async |name: &str| {
        stack.put(name, &stateful(json!({}), json!({}))).await.succeeded();
        stack.in_volume(name, &format!("echo {name} > note")).await;
        stack.volume_of(name).await["id"].clone()
    };
    stack.api.call("/v1/nodes/n2/cordon").await.succeeded();
    create("moved").await;
    stack.api.call("/v1/nodes/n2/uncordon").await.succeeded();
    stack.api.call("/v1/nodes/n1/cordon").await.succeeded();
    for name in ["archived", "stopped"] {
        create(name).await;
    }

    // The replica is parted from its primary while a move and an archive wait for their turns, and misses the rest.
    let copies = FullSemaphore::fill(&primary.store(), semaphores::of_copy(&stack.node_name("n1").await).0).await;
    let snapshots =
        FullSemaphore::fill(&primary.store(), semaphores::of_snapshot(&stack.node_name("n2").await).0).await;
    let drain = stack.api.call("/v1/nodes/n1/drain").await.expect(202);
    let archive = stack.api.call("/v1/sandboxes/archived/archive").await.expect(202);
    stack.until_waiting_for("moved", "on node n1").await;
    stack.api.watch("/v1/snapshots", |page| page["items"][0]["waiting_for"].is_string()).await;
    part(&primary, &replica).await;
    for store in [primary.store(), replica.store()] {
        copies.open(&store).await;
        snapshots.open(&store).await;
    }
    for job in [&drain, &archive] {
        assert_eq!(stack.api.job_of(job).await["state"], "succeeded");
    }
    stack.act("stopped", "stop").await.succeeded();
    let forgotten = create("forgotten").await;
    stack.check_volumes().await;
    let moved = stack.sandbox("moved").await;
    primary.process.kill();

    until("the Worker to find the primary", async || stack.api.get("/v1/sandboxes/forgotten").await.status == 404)
        .await;
    for job in [&drain, &archive] {
        assert_eq!(stack.api.job_of(job).await["state"], "succeeded");
    }
    stack.act("archived", "start").await.succeeded();
    stack.watch("moved", |it| it["state"] == "ready" && it["node"] == moved["node"]).await;
    stack.watch("stopped", |it| it["state"] == "ready" && it["restarts"] == 1).await;
    for name in ["moved", "archived", "stopped"] {
        assert_eq!(stack.shell(name, "cat /data/note").await, format!("{name}\n"));
    }
    until("the orphan to be reported", async || stack.api.next_pass("orphans").await["orphan_volumes"] == 1).await;
    let installation = stack.api.read("/v1/status").await["installation"].clone();
    run(&mut stack.lab.configured(&["adopt", text(&installation)], &replica, &[STORE])).ok();
    stack.put("forgotten", &stateful(json!({}), json!({"attach": forgotten}))).await.succeeded();
    assert_eq!(stack.shell("forgotten", "cat /data/note").await, "forgotten\n");
    stack.check_volumes().await;
}

#[tokio::test]
async fn a_warm_claim_that_a_failover_lost_is_not_handed_to_another_user_and_its_volume_is_kept() {
    lose_a_warm_claim(&[]).await;
}

#[tokio::test]
async fn a_member_whose_claim_was_lost_is_known_by_its_mark_where_redis_withholds_info() {
    lose_a_warm_claim(&["edge", "sidecar"]).await;
}

#[tokio::test]
async fn members_are_marked_too_where_only_the_edge_or_only_the_sidecar_is_denied_info() {
    lose_a_warm_claim(&["edge"]).await;
    lose_a_warm_claim(&["sidecar"]).await;
}

async fn lose_a_warm_claim(users_without_info: &[&str]) {
    let mut stack = Stack::without_adding(1, &[]).await;
    let (mut primary, replica) = pair(&stack.lab, "redis-server").await;
    for user in users_without_info {
        [&primary, &replica].iter().for_each(|server| server.call(&["ACL", "SETUSER", user, "-info"]));
    }
    let _others = repoint(&mut stack, &[&primary, &replica], &[]).await;
    let claim = async |name: &str| stack.put(name, &json!({"template": "box"})).await.succeeded();
    stack.put_template("box", &stateful(json!({}), json!({"pool": {"min": 1}}))).await;
    stack.until_pool("box", 1).await;
    part(&primary, &replica).await;
    assert_eq!(claim("first").await["warm"], true);
    stack.in_volume("first", "echo private > note").await;
    let volume = stack.volume_of("first").await["id"].clone();
    primary.process.kill();

    until("the Worker to find the primary", async || stack.api.get("/v1/sandboxes/first").await.status == 404).await;
    claim("second").await;
    assert_eq!(stack.shell("second", "ls /data").await, "");
    stack.api.watch(&format!("/v1/volumes/{}", text(&volume)), |it| it["state"] == "retained").await;
    stack.put("first", &stateful(json!({}), json!({"attach": volume}))).await.succeeded();
    assert_eq!(stack.shell("first", "cat /data/note").await, "private\n");
    stack.until_pool("box", 1).await;
    let third = stack.api.put("/v1/sandboxes/third", &json!({"template": "box"})).await.expect(201);
    assert_eq!((&third["warm"], &third["state"]), (&json!(true), &json!("ready")));
    if users_without_info.is_empty() {
        replica.check_nothing_was_denied();
    }
}

#[tokio::test]
async fn an_archive_whose_end_a_failover_lost_outlasts_a_start_that_comes_before_any_sidecar_has_looked() {
    let mut stack = Stack::without_adding(1, &[]).await;
    let (mut primary, replica) = pair(&stack.lab, "redis-server").await;
    let _others = repoint(&mut stack, &[&primary, &replica], &[]).await;
    stack.put("asleep", &stateful(json!({}), json!({}))).await.succeeded();
    stack.in_volume("asleep", "echo only > note").await;
    let snapshots =
        FullSemaphore::fill(&primary.store(), semaphores::of_snapshot(&stack.node_name("n1").await).0).await;
    let archive = stack.api.call("/v1/sandboxes/asleep/archive").await.expect(202);
    let page = stack.api.watch("/v1/snapshots", |page| page["items"][0]["waiting_for"].is_string()).await;
    let snapshot = text(&page["items"][0]["id"]);
    part(&primary, &replica).await;
    snapshots.open(&primary.store()).await;
    snapshots.open(&replica.store()).await;
    assert_eq!(stack.api.job_of(&archive).await["state"], "succeeded");
    stack.check_volumes().await;
    stack.sidecar.signal(Signal::SIGSTOP);
    primary.process.kill();

    until("the Worker to find the primary", async || stack.api.call("/v1/sandboxes/asleep/start").await.status == 202)
        .await;
    stack.sidecar.signal(Signal::SIGCONT);
    // A failed start's error is not final until its job has ended.
    let start = stack.api.job_of(&stack.sandbox("asleep").await).await;
    assert_eq!([&start["action"], &start["state"], &start["error"]["code"]], ["start", "failed", "container_missing"]);
    assert_eq!(stack.until_state("asleep", "failed").await["error"]["code"], "container_missing");
    assert_eq!(stack.act("asleep", "start").await.job_ended("failed")["error"]["code"], "volume_missing");
    stack.api.watch(&format!("/v1/snapshots/{snapshot}"), |it| it["state"] == "ready").await;
    stack.put("again", &stateful(json!({}), json!({"from_snapshot": snapshot}))).await.succeeded();
    assert_eq!(stack.shell("again", "cat /data/note").await, "only\n");
}
