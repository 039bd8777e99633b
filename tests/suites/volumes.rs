mod engines;
mod image_volumes;
mod safety;
mod sparse;
mod uploads;

use davit_tests::lab::{Bucket, Engine, image, run};
use davit_tests::stack::{Stack, serve, web, with};
use davit_tests::volumes::stateful;
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};

const ODD_TREE: &str = r#"
    long=$(printf 'long%.0s' {1..60})
    mkdir -p "$long/$long" 'with space' empty sticky
    for name in $'new\nline' $'\xff\xfe' '-rf' 'ünï ☃' '.wh.hidden' '$(id) "*' "$long/$long/$long"; do echo "$name" > "./$name"; done
    ln -s /etc/passwd absolute; ln -s ../../nowhere dangling; ln -s "$long/$long" deep; ln ./-rf 'with space/hard'
    mkfifo pipe; touch none; chown 1234:5678 ./-rf 'with space'; chown -h 3000000:7 dangling
    chmod 4750 ./-rf; chmod 0 none; chmod 1777 sticky; chmod 2711 .; touch -d 2001-02-03 'ünï ☃'
"#;

/// Starts a stack with a node for each engine, and a snapshot store.
pub async fn with_store(engines: &[Engine], settings: &[(&str, &str)]) -> (Stack, Bucket) {
    let mut stack = Stack::of_engines(engines, &[]).await;
    let bucket = Bucket::start(&stack.lab).await;
    stack.restart_sidecar(&[&bucket.settings(), settings].concat());
    for node in &stack.nodes {
        stack.put_node(node, json!({})).await.succeeded();
    }
    (stack, bucket)
}

fn other(node: &Value) -> usize {
    usize::from(node == "n1")
}

#[tokio::test]
async fn a_tree_with_a_gibibyte_comes_back_after_a_power_cut_a_drain_and_an_archive() {
    let quick = [("DAVIT_HEARTBEAT_INTERVAL", "1s"), ("DAVIT_LOST_AFTER", "1s")];
    let (mut stack, bucket) = Stack::with_bucket(&[json!({}), json!({})], &quick).await;
    let gateway = stack.gateway(&[]).await;
    let first = stack.put("a", &stateful(json!({}), json!({"public": true}))).await.succeeded();
    let big = "head -c 128M /dev/urandom > big; truncate -s 1023M big; head -c 1M /dev/urandom >> big";
    stack.in_volume("a", &format!("{big}; {ODD_TREE}")).await;
    let (tree, old) = (stack.fingerprint("a").await, stack.volume_of("a").await);
    let recover = async |stack: &Stack| stack.api.call("/v1/sandboxes/a/recover").await;
    recover(&stack).await.problem(409, "not_lost");
    let finish = async |stack: &Stack, reply: Value| {
        let job = format!("/v1/jobs/{}?wait=60s", text(&reply["job"]["id"]));
        // The job gets longer than the usual patience, since the tests that run beside it share the processor.
        for _ in 0..4 {
            stack.api.read(&job).await;
        }
        assert_eq!(stack.api.job_of(&reply).await["state"], "succeeded", "{:#}", stack.sandbox("a").await);
    };
    finish(&stack, stack.snapshot("a", json!({})).await.body).await;

    let lost = 1 - other(&first["node"]);
    stack.nodes[lost].cut_power().await;
    stack.until_state("a", "lost").await;
    finish(&stack, recover(&stack).await.expect(202)).await;
    let recovered = stack.sandbox("a").await;
    assert!(recovered["id"] == first["id"] && recovered["url"] == first["url"] && recovered["node"] != first["node"]);
    assert_eq!(stack.fingerprint("a").await, tree);

    stack.nodes[lost].power_on(&stack.lab).await;
    let (old_path, returns) = (format!("/v1/volumes/{}", text(&old["id"])), "/v1/events?type=volume.returned");
    let is_of_old = |event: &Value| event["resource"]["id"] == old["id"];
    stack.api.watch(returns, |events| events["items"].as_array().unwrap().iter().any(is_of_old)).await;
    assert!(stack.nodes[lost].containers().await.is_empty());
    assert!(stack.nodes[lost].volume_folder(text(&old["id"])).join("big").exists());
    assert_eq!(stack.api.read(&old_path).await["state"], "stranded");
    assert!(stack.api.warnings().await.contains(&"volumes_stranded".into()));
    stack.api.delete(&format!("{old_path}?wait=60s")).await.succeeded();

    let volume = stack.volume_of("a").await;
    finish(&stack, stack.api.call(&format!("/v1/nodes/{}/drain", text(&recovered["node"]))).await.expect(202)).await;
    assert_eq!(stack.until_state("a", "ready").await["node"], first["node"]);
    assert_eq!((stack.fingerprint("a").await, &stack.volume_of("a").await["id"]), (tree.clone(), &volume["id"]));

    stack.patch("a", json!({"idle": {"after": "1s", "action": "archive"}})).await.succeeded();
    finish(&stack, stack.watch("a", |sandbox| sandbox["job"]["action"] == "archive").await).await;
    assert_eq!(stack.sandbox("a").await["state"], "archived");
    stack.patch("a", json!({"idle": null})).await.succeeded();
    stack.api.call(&format!("/v1/nodes/{}/uncordon", text(&recovered["node"]))).await.succeeded();
    stack.api.delete(&format!("/v1/nodes/{}?wait=60s", text(&first["node"]))).await.succeeded();
    until("a request to wake it", async || gateway.outcome(text(&first["url"])).await == (200, image::PAGE.into()))
        .await;
    assert_eq!(stack.fingerprint("a").await, tree);
    stack.check_volumes().await;
    assert!(stack.sidecar.peak_data_mib() < 75.0, "{} MiB", stack.sidecar.peak_data_mib());

    stack.delete("a").await;
    stack.api.watch("/v1/snapshots", |page| page["items"].as_array().unwrap().len() == 1).await;
    assert_eq!(bucket.objects("/manifests/").len(), 1);
    assert!(!stack.redis.append_only_log(&stack.lab).contains("with space"));
}

#[tokio::test]
async fn backups_are_of_one_instant_are_kept_by_count_and_fork_a_sandbox() {
    let (stack, bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    // `a` is never behind `z`, nor more than one ahead, and `m` takes a while to read between them.
    let count = "while :; do echo x >> /data/a; echo x >> /data/z; usleep 2000; done";
    let command = format!("[ -n \"$FORK\" ] || {{ head -c 16000000 /dev/zero > /data/m; {count} & }}; {}", serve());
    let template = stateful(json!({}), json!({"command": command, "pool": {"min": 1}}));
    stack.put_template("t", &template).await;
    stack.until_pool("t", 1).await;
    assert_eq!(stack.put("a", &json!({"template": "t", "labels": {"customer": "42"}})).await.succeeded()["warm"], true);
    stack.in_volume("a", "echo top secret > plain").await;
    let (taken, ran) = tokio::join!(stack.snapshot("a", json!({"name": "first"})), async {
        for _ in 0..3 {
            stack.shell("a", "true").await;
        }
        stack.sandbox("a").await
    });
    let taken = taken.succeeded();
    assert_eq!(
        [&taken["contents"]["consistency"], &taken["labels"]["customer"], &ran["state"]],
        ["frozen", "42", "ready"]
    );
    let chunks =
        bucket.objects("/packs/").into_iter().flat_map(|path| std::fs::read(path).unwrap()).collect::<Vec<_>>();
    assert!(chunks.len() < 100_000 && !String::from_utf8_lossy(&chunks).contains("secret"));

    let fork = json!({"template": "t", "env": {"FORK": "1"}, "from_snapshot": "first"});
    assert_eq!(stack.put("b", &fork).await.succeeded()["warm"], false);
    let read = stack.shell("b", "cd /data; cat plain; echo $(($(wc -l < a) - $(wc -l < z)))").await;
    assert!(["top secret\n0\n", "top secret\n1\n"].contains(&&*read), "{read}");
    stack.put("b", &with(fork.clone(), json!({"from_snapshot": "other"}))).await.problem(422, "immutable");
    stack.put("c", &with(fork.clone(), json!({"from_snapshot": "other"}))).await.problem(422, "snapshot_missing");
    stack.put("c", &web(json!({"from_snapshot": "first"}))).await.problem(422, "volume_missing");
    let tenant = stack.api.tenant("acme", json!({})).await;
    let theirs = stateful(json!({}), json!({"from_snapshot": taken["id"]}));
    tenant.put("/v1/sandboxes/c", &theirs).await.problem(422, "snapshot_missing");
    stack.delete("a").await;
    stack.delete_template("t").await;

    let container = stack.sandbox("b").await["container"].clone();
    let volumes = json!([{"name": "data", "path": "/data", "backup": {"every": "1s", "keep": 2, "live": true}}]);
    assert_eq!(stack.patch("b", json!({"volumes": volumes})).await.succeeded()["container"], container);
    stack.api.watch("/v1/snapshots?state=deleted", |page| page["items"][0]["contents"]["consistency"] == "live").await;
    stack.act("b", "stop").await.succeeded();
    // A volume that cannot have changed is not backed up again.
    let (volume, mut seen) = (format!("/v1/volumes/{}", text(&stack.volume_of("b").await["id"])), Vec::new());
    until("two turns with no backup", async || {
        let due = stack.api.read(&volume).await["next_backup_at"].clone();
        stack.api.watch(&volume, |volume| volume["next_backup_at"] != due).await;
        seen.push(stack.api.list(&format!("{volume}/snapshots")).await);
        matches!(&seen[..], [.., one, two, three] if one == two && two == three && three.len() == 2)
    })
    .await;
    let listed = run(&mut stack.cli(&["snapshot", "ls", "b"])).ok();
    assert_eq!(listed.matches("backup").count(), 2, "{listed}");
    stack.delete("b").await;
    run(&mut stack.cli(&["snapshot", "rm", "first"])).ok();
    stack.redis.clock.skip(std::time::Duration::from_secs(7 * 24 * 3600));
    until("the store to be empty", async || bucket.objects("").is_empty()).await;
    stack.check_volumes().await;
}

#[tokio::test]
async fn a_store_that_fails_midway_and_a_damaged_snapshot_lose_nothing_and_start_nothing() {
    let (stack, bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    stack.put("a", &stateful(json!({}), json!({}))).await.succeeded();
    stack.in_volume("a", "head -c 14M /dev/urandom > noise").await;
    stack.shell("a", "echo root >/note").await;
    let tree = stack.fingerprint("a").await;
    bucket.set_capacity("10m");
    let path = format!("/v1/volumes/{}/snapshots?wait=60s&attempts=1", text(&stack.volume_of("a").await["id"]));
    let failed = stack.api.call(&path).await.job_ended("failed");
    assert_eq!([&failed["state"], &failed["error"]["code"]], ["failed", "store_failed"]);
    assert_eq!((stack.shell("a", "echo on").await.as_str(), bucket.objects("").len()), ("on\n", 0));
    stack.put("b", &stateful(json!({}), json!({"from_snapshot": failed["id"]}))).await.problem(422, "snapshot_missing");

    let archiving = stack.api.call("/v1/sandboxes/a/archive").await.expect(202);
    assert_eq!(stack.until_waiting_for("a", "the store failed").await["state"], "stopped");
    assert_eq!(stack.fingerprint("a").await, tree);
    bucket.set_capacity("1g");
    assert_eq!(stack.api.job_of(&archiving).await["state"], "succeeded");
    stack.check_volumes().await;
    let archive = stack.volume_of("a").await["snapshot"].clone();
    stack.api.delete(&format!("/v1/snapshots/{}", text(&archive))).await.problem(409, "snapshot_in_use");

    let chunks = bucket.objects(&format!("/packs/{}", text(&archive)));
    let (victim, whole) = (&chunks[2], std::fs::read(&chunks[2]).unwrap());
    let flipped = [&whole[..9], &[!whole[9]], &whole[10..]].concat();
    for damaged in [Some(flipped), Some(std::fs::read(&chunks[1]).unwrap()), None] {
        bucket.tamper(victim, damaged.as_deref());
        let woken = stack.act("a", "start").await.job_ended("failed");
        assert_eq!([&woken["state"], &woken["error"]["code"]], ["failed", "snapshot_corrupt"]);
        assert_mentions(&woken["error"]["message"], "pack 2");
        stack.check_volumes().await;
    }
    bucket.tamper(victim, Some(&whole));
    run(&mut stack.cli(&["recover", "a", "--from-snapshot", text(&archive)])).ok();
    assert_eq!((stack.fingerprint("a").await, stack.shell("a", "cat /note").await), (tree, "root\n".into()));
    stack.check_volumes().await;
    assert!(!format!("{}{}", stack.sidecar.log(), stack.redis.append_only_log(&stack.lab)).contains("hunter2"));
}

#[tokio::test]
async fn a_sandbox_moves_when_its_node_is_full_or_draining_and_runs_on_when_it_cannot() {
    let stack = Stack::with_nodes(&[json!({"capacity": {"slots": 1}}), json!({"capacity": {"slots": 1}})], &[]).await;
    let node = async |name: &str, verb: &str| stack.api.call(&format!("/v1/nodes/{name}/{verb}")).await.body;
    node("n2", "cordon").await;
    stack.put("a", &stateful(json!({}), json!({}))).await.succeeded();
    stack.in_volume("a", "head -c 20M /dev/urandom > noise").await;
    let tree = stack.fingerprint("a").await;
    stack.act("a", "stop").await.succeeded();
    stack.put("plain", &web(json!({}))).await.succeeded();
    let waking = stack.api.call("/v1/sandboxes/a/start").await.expect(202);
    stack.until_waiting_for("a", "a healthy amd64 node").await;
    node("n2", "uncordon").await;
    assert_eq!(stack.api.job_of(&waking).await["state"], "succeeded");
    assert_eq!((&stack.sandbox("a").await["node"], stack.fingerprint("a").await), (&json!("n2"), tree.clone()));
    stack.check_volumes().await;

    // With nowhere to go, the sandbox is looked after where it is.
    node("n2", "drain").await;
    stack.until_waiting_for("a", "a free slot").await;
    assert_eq!(stack.act("a", "restart").await.succeeded()["node"], "n2");
    stack.nodes[0].limit_disk(10);
    stack.delete("plain").await;
    stack
        .watch("a", |it| {
            it["state"] == "ready" && it["waiting_for"].as_str().is_some_and(|why| why.contains("no space"))
        })
        .await;
    assert_eq!((&stack.sandbox("a").await["node"], stack.fingerprint("a").await), (&json!("n2"), tree.clone()));

    // A sandbox that is stopped moves without starting.
    stack.nodes[0].limit_disk(1000);
    stack.act("a", "stop").await.succeeded();
    let drain = stack.api.read("/v1/nodes/n2").await;
    assert_eq!(stack.api.job_of(&drain).await["state"], "succeeded");
    let moved = stack.sandbox("a").await;
    assert_eq!([&moved["state"], &moved["node"]], ["stopped", "n1"]);
    let history = stack.api.history(text(&moved["id"])).await;
    assert_eq!(
        history.iter().rfind(|it| it.starts_with("sandbox.") && *it != "sandbox.stopped").unwrap(),
        "sandbox.stopping"
    );
    stack
        .api
        .delete(&format!("/v1/volumes/{}", text(&stack.volume_of("a").await["id"])))
        .await
        .problem(409, "volume_in_use");
    stack.act("a", "start").await.succeeded();
    assert_eq!(stack.fingerprint("a").await, tree);
    stack.check_volumes().await;

    // The sandbox has no container after such a move, and still is not given empty volumes unasked.
    stack.act("a", "stop").await.succeeded();
    node("n2", "uncordon").await;
    stack.api.call("/v1/nodes/n1/drain?wait=60s").await.succeeded();
    stack.api.delete("/v1/nodes/n2?force=true&wait=60s").await.succeeded();
    assert_eq!(stack.until_state("a", "lost").await["error"]["code"], "node_removed");
}
