//! Redis is wiped, and restored from a backup that the nodes are ahead of.

use davit_tests::lab::{Node, Registry, run_beside};
use davit_tests::stack::{Stack, serve, web, with};
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::time::Duration;

const EAGER: &[(&str, &str)] =
    &[("DAVIT_HEARTBEAT_INTERVAL", "500ms"), ("DAVIT_MAINTENANCE_INTERVAL", "500ms"), ("DAVIT_ORPHAN_GRACE", "100ms")];

/// Each difference of this kind in a restore's report, as its finding and its name, or else its id.
fn findings(report: &Value, kind: &str) -> BTreeSet<String> {
    let all = report["differences"].as_array().unwrap().iter().filter(|it| it["kind"] == kind);
    all.map(|it| format!("{} {}", text(&it["finding"]), it["name"].as_str().unwrap_or(text(&it["id"])))).collect()
}

#[tokio::test]
async fn every_sandbox_is_accounted_for_and_nothing_newer_is_touched_until_the_restore_is_finished() {
    let (stack, bucket) = Stack::with_bucket(&[json!({"region": "a"}), json!({"region": "b"})], EAGER).await;
    let api = &stack.api;
    let davit = async |arguments: &[&str]| {
        run_beside(&mut stack.lab.configured(&[arguments, &["--json"]].concat(), &stack.redis, &bucket.settings()))
            .await
    };
    let with_volume = web(json!({"region": "a", "volumes": [{"name": "data", "path": "/data"}]}));
    for name in ["same", "started", "updated", "moved", "deleted"] {
        stack.put(name, &with_volume).await.succeeded();
    }
    api.post("/v1/sandboxes/updated/keepalive", &json!({"ttl": "10m"})).await.expect(200);
    let extended = stack.put("extended", &web(json!({"ttl": "10m"}))).await.succeeded();
    stack.act("started", "stop").await.succeeded();
    api.store_secret("word", "hunter2").await;
    let tenant = api.tenant("acme", json!({})).await;
    let service = |word: &str| json!({"image": Registry::image("web:1"), "ports": [8080], "env": {"WORD": word}, "volumes": [{"name": "data", "path": "/data"}], "resources": {"cpu": "10m", "memory": "32Mi"}});
    api.put("/v1/services/db?wait=60s", &service("old")).await.succeeded();
    stack.put_template("warm", &web(json!({"pool": {"min": 1, "max": 1}}))).await;
    stack.until_pool("warm", 1).await;
    davit(&["backup", "create"]).await.ok();

    let started = stack.act("started", "start").await.succeeded();
    stack.patch("updated", json!({"command": serve()})).await.succeeded();
    stack.patch("moved", json!({"region": "b"})).await.succeeded();
    stack.delete("deleted").await;
    api.post("/v1/sandboxes/extended/keepalive", &json!({"ttl": "48h"})).await.expect(200);
    api.post("/v1/sandboxes/updated/keepalive", &json!({"ttl": "48h"})).await.expect(200);
    let claimed = stack.put("claimed", &json!({"template": "warm"})).await.succeeded();
    let created = stack.put("created", &with_volume).await.succeeded();
    api.put("/v1/services/db?wait=60s", &service("new")).await.succeeded();
    for name in ["updated", "moved", "created"] {
        stack.shell(name, &format!("echo root of {name} >/note; echo volume of {name} >/data/note")).await;
    }
    stack.shell("claimed", "echo root of claimed >/note").await;
    api.post("/v1/services/db/exec", &json!({"command": "echo rows >/data/note"})).await.expect(200);
    api.post("/v1/sandboxes/same/snapshots?wait=60s", &json!({"name": "later"})).await.succeeded();
    stack.until_pool("warm", 1).await;
    until("the old containers to go", async || {
        stack.nodes[0].cli(&["ps", "-aqf", "label=davit.installation"]).ok().lines().count() == 8
    })
    .await;
    let running = || {
        let script = "docker inspect -f '{{.Name}} {{.State.StartedAt}}' $(docker ps -qf label=davit.installation)";
        BTreeSet::from_iter(
            stack.nodes.iter().flat_map(|node| Vec::from_iter(node.shell(script).ok().lines().map(String::from))),
        )
    };
    let before = running();

    // The sidecar runs on, and makes a new installation of the empty Redis.
    stack.redis.call::<()>(&["FLUSHALL"]);
    api.next_pass("orphans").await;
    stack.redis.clock.skip(Duration::from_secs(3600));
    let report: Value = serde_json::from_str(&davit(&["restore"]).await.ok()).unwrap();
    let member = text(&claimed["id"]).replace('_', "-");
    let expected =
        ["on_hold updated", "on_hold moved", "on_hold deleted", &format!("on_hold {member}"), "expired extended"];
    assert_eq!(findings(&report, "sandbox"), expected.map(String::from).into());
    assert_eq!(findings(&report, "service"), ["on_hold db".into()].into());
    assert_eq!(findings(&report, "snapshot"), ["newer later".into()].into());
    // Those of `updated`, `moved`, `created` and `db`, and the pool's next member.
    let containers = findings(&report, "container");
    assert!(
        containers.len() == 5 && containers.contains(&format!("newer {}", text(&created["container"]))),
        "{report:#}"
    );
    assert_eq!(report["obstacles"], json!([]));

    assert!(api.warnings().await.contains(&"restore_pending".into()));
    assert_eq!(stack.until_state("started", "ready").await["container"], started["container"]);
    assert_eq!(stack.shell("same", "echo here").await, "here\n");
    tenant.read("/v1/sandboxes").await;
    let fresh = stack.put("fresh", &json!({"template": "warm", "secrets": {"WORD": "word"}})).await.succeeded();
    assert_ne!(fresh["id"], claimed["id"]);
    assert_eq!(stack.shell("fresh", "echo $WORD").await, "hunter2\n");
    assert_mentions(&stack.act("updated", "restart").await.problem(409, "on_hold")["detail"], "restore --finish");
    api.delete("/v1/nodes/n2").await.problem(409, "on_hold");
    for _ in 0..2 {
        stack.redis.clock.skip(Duration::from_secs(120));
        api.next_pass("heartbeat").await;
        assert_eq!(api.next_pass("orphans").await["spared"], 5);
    }
    assert!(before.is_subset(&running()), "{before:?} {:?}", running());
    assert_eq!(stack.sandbox("extended").await["id"], extended["id"]);
    api.post("/v1/sandboxes/extended/keepalive", &json!({"ttl": "48h"})).await.expect(200);

    // A finish that is repeated, as after a broken connection, takes nothing more.
    for _ in 0..2 {
        davit(&["restore", "--finish"]).await.ok();
    }
    for name in ["updated", "moved"] {
        until(&format!("{name} to run"), async || stack.run(name, json!({"command": "true"})).await.status == 200)
            .await;
        assert_eq!(stack.shell(name, "cat /note /data/note").await, format!("root of {name}\nvolume of {name}\n"));
    }
    let rows = async || api.post("/v1/services/db/exec", &json!({"command": "cat /data/note"})).await.body;
    until("the service's rows", async || rows().await["stdout"] == "rows\n").await;
    assert_eq!(stack.until_state("deleted", "failed").await["error"]["code"], "container_missing");
    stack.delete("deleted").await;
    api.read("/v1/snapshots/later").await;
    let volumes = api.list("/v1/volumes?all=true").await;
    let kept = |owner: &Value, name: &str| {
        volumes.iter().find(|it| it["owner"]["id"] == owner["id"] && it["name"] == name).unwrap()["id"].clone()
    };
    let attach = json!([kept(&created, ".root"), kept(&created, "data")]);
    stack.put("created", &with(with_volume, json!({"attach": attach}))).await.succeeded();
    assert_eq!(stack.shell("created", "cat /note /data/note").await, "root of created\nvolume of created\n");
    stack.put("claimed", &web(json!({"attach": kept(&claimed, ".root")}))).await.succeeded();
    assert_eq!(stack.shell("claimed", "cat /note").await, "root of claimed\n");

    let report: Value = serde_json::from_str(&davit(&["restore"]).await.ok()).unwrap();
    assert_eq!((&report["differences"], &report["pending"]), (&json!([]), &json!(false)));
    stack.delete_template("warm").await;
    stack.check().await;
    assert_eq!(api.warnings().await, ["no_gateway"]);
}

#[tokio::test]
async fn a_node_that_is_newer_than_the_backup_keeps_its_containers_whenever_it_is_added_again() {
    let (stack, bucket) = Stack::with_bucket(&[json!({})], EAGER).await;
    let (api, later) = (&stack.api, Node::start(&stack.lab, "later").await);
    let davit = async |arguments: &[&str]| {
        run_beside(&mut stack.lab.configured(arguments, &stack.redis, &bucket.settings())).await
    };
    let known = stack.put("known", &web(json!({}))).await.succeeded();
    davit(&["backup", "create"]).await.ok();
    stack.put_node(&later, json!({"region": "later"})).await.succeeded();
    let newer = stack.put("newer", &web(json!({"region": "later"}))).await.succeeded();

    stack.redis.call::<()>(&["FLUSHALL"]);
    let keyless = [&bucket.settings()[..], &[("DAVIT_SSH_KEY_PATH", "")]].concat();
    let with_no_key =
        async |arguments: &[&str]| run_beside(&mut stack.lab.configured(arguments, &stack.redis, &keyless)).await;
    assert!(with_no_key(&["restore"]).await.ok().contains("its node could not be searched"));
    assert!(with_no_key(&["restore", "--finish"]).await.failed().contains("node n1 was not searched"));
    davit(&["restore", "--finish"]).await.ok();

    stack.put_node(&later, json!({})).await.succeeded();
    let is_reported = async || api.task("orphans").await["last_run"]["error"].to_string().contains("davit restore");
    until("the newer container to be reported", is_reported).await;
    stack.redis.clock.skip(Duration::from_secs(2 * 24 * 3600));
    api.next_pass("heartbeat").await;
    api.next_pass("recount").await;
    assert_eq!(later.inspect(text(&newer["container"])).await.state.unwrap().running, Some(true));

    // With the installation's own id, `adopt` takes only what has no record.
    let adopted = davit(&["adopt", text(&api.read("/v1/status").await["installation"])]).await.ok();
    assert_eq!(adopted.matches(".root").count(), 1, "{adopted}");
    let same = stack.until_state("known", "ready").await;
    assert_eq!((&same["container"], &same["restarts"]), (&known["container"], &json!(0)));
}

#[tokio::test]
async fn a_sandbox_keeps_its_newest_files_if_it_has_left_its_archive_for_a_newer_node_or_has_been_archived_since() {
    let (stack, bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    let (api, later) = (&stack.api, Node::start(&stack.lab, "later").await);
    let davit = async |arguments: &[&str]| {
        run_beside(&mut stack.lab.configured(arguments, &stack.redis, &bucket.settings())).await.ok()
    };
    let spec = web(json!({"volumes": [{"name": "data", "path": "/data"}]}));
    for name in ["woken", "archived"] {
        stack.put(name, &spec).await.succeeded();
    }
    stack.act("woken", "archive").await.succeeded();
    davit(&["backup", "create"]).await;
    stack.put_node(&later, json!({})).await.succeeded();
    api.call("/v1/nodes/n1/cordon").await;
    assert_eq!(stack.act("woken", "start").await.succeeded()["node"], "later");
    for name in ["woken", "archived"] {
        stack.shell(name, "echo root >/note; echo volume >/data/note").await;
    }
    stack.act("archived", "archive").await.succeeded();
    let on_first_node = || stack.nodes[0].cli(&["volume", "ls", "-qf", "label=davit.installation"]).ok();
    until("its volume to leave the node", async || on_first_node().is_empty()).await;

    stack.redis.call::<()>(&["FLUSHALL"]);
    davit(&["restore"]).await;
    stack.put_node(&later, json!({})).await.succeeded();
    let report: Value = serde_json::from_str(&davit(&["restore", "--json"]).await).unwrap();
    assert_eq!(findings(&report, "sandbox"), ["on_hold woken".into(), "on_hold archived".into()].into());
    davit(&["restore", "--finish"]).await;
    stack.act("woken", "start").await.succeeded();
    assert_eq!(stack.shell("woken", "cat /note /data/note").await, "root\nvolume\n");

    let snapshots = api.list("/v1/sandboxes/archived/snapshots").await;
    stack.delete("archived").await;
    stack.put("archived", &with(spec, json!({"from_snapshot": snapshots[0]["id"]}))).await.succeeded();
    assert_eq!(stack.shell("archived", "cat /note /data/note").await, "root\nvolume\n");
}
