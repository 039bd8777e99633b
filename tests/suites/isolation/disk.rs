//! Limits on disk, on nodes whose Docker has no quotas. The suite `machine` has one that does.

use super::NO_MAINTENANCE;
use davit_tests::lab::{Engine, Node, run};
use davit_tests::stack::{Stack, web, with};
use davit_tests::volumes::stateful;
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};

const OFTEN: (&str, &str) = ("DAVIT_DISK_CHECK_INTERVAL", "500ms");
const SELDOM: (&str, &str) = ("DAVIT_DISK_CHECK_INTERVAL", "1h");

/// A lab node's disk is memory, which counts against a container's limit.
pub fn limited(disk: Value) -> Value {
    web(json!({"resources": {"cpu": "10m", "memory": "32Mi", "memory_max": "2Gi", "disk": disk}}))
}

fn sized(size: Value) -> Value {
    stateful(json!({"size": size}), json!({"resources": limited(Value::Null)["resources"]}))
}

/// Writes up to 200 MiB to a new file, and answers with how many fitted.
async fn fill(stack: &Stack, path: &str) -> u64 {
    let printed = stack.shell("a", &format!("dd if=/dev/zero of={path} bs=1M count=200 2>&1; stat -c %s {path}")).await;
    let mib = printed.lines().last().unwrap().parse::<u64>().unwrap() >> 20;
    assert_eq!(printed.contains("No space left on device"), mib < 200, "{printed}");
    mib
}

async fn in_background(stack: &Stack, name: &str, script: &str) {
    stack.api.post(&format!("/v1/sandboxes/{name}/processes"), &json!({"command": script})).await;
}

async fn until_killed(stack: &Stack, name: &str, cause: &str) -> Value {
    let failed = stack.until_state(name, "failed").await;
    assert_eq!((&failed["error"]["code"], &failed["last_exit"]["cause"]), (&json!("disk_full"), &json!(cause)));
    failed
}

fn monitor_of(node: &Node) -> String {
    node.cli(&["ps", "--filter", "label=davit.monitor", "--format", "{{.Names}}"]).ok().trim().into()
}

fn free_mib(stack: &Stack) -> u64 {
    let folder = stack.lab.path("n1/docker");
    stack.nodes[0].shell(&format!("df -m --output=avail {} | tail -1", folder.display())).ok().trim().parse().unwrap()
}

#[tokio::test]
async fn a_volumes_size_is_hard_changes_in_place_and_outlasts_a_power_cut() {
    let mut stack = Stack::with_nodes(&[json!({})], &[OFTEN]).await;
    let container = stack.put("a", &sized(json!("50Mi"))).await.succeeded()["container"].take();
    assert_eq!((stack.shell("a", "ls -A /data").await.as_str(), fill(&stack, "/data/one").await), ("", 49));
    assert_eq!(stack.put("a", &sized(json!("150Mi"))).await.succeeded()["container"], container);
    assert!((99..=100).contains(&fill(&stack, "/data/two").await));

    stack.api.post("/v1/sandboxes/a/fork?wait=60s", &json!({"name": "fork"})).await;
    assert_eq!(stack.shell("fork", "du -sm /data | cut -f1").await, "150\n");
    stack.delete("fork").await;

    // A size that is below what the volume holds loses nothing, and stops nothing.
    stack.put("a", &sized(json!("60Mi"))).await.succeeded();
    stack.api.watch("/v1/events?type=volume.over_size", |page| page["items"][0].is_object()).await;
    assert_eq!((fill(&stack, "/data/three").await, &stack.volume_of("a").await["hard_limit"]), (0, &json!(true)));
    stack.shell("a", "rm /data/two; echo kept > /data/note; sync").await;

    stack.nodes[0].cut_power().await;
    stack.nodes[0].power_on(&stack.lab).await;
    stack.watch("a", |sandbox| sandbox["state"] == "ready" && sandbox["restarts"] == 1).await;
    assert_eq!(stack.shell("a", "cat /data/note").await, "kept\n");
    assert!((9..=10).contains(&fill(&stack, "/data/two").await));
    stack.put("a", &sized(Value::Null)).await.succeeded();
    assert_eq!(fill(&stack, "/data/three").await, 200);

    stack.delete("a").await;
    stack.check_volumes().await;
    assert_eq!(stack.nodes[0].shell(&format!("ls {}", stack.lab.path("n1/docker/davit-volumes").display())).ok(), "");
}

#[tokio::test]
async fn a_volume_that_is_given_a_size_gets_its_limit_at_the_next_start_and_keeps_it_as_it_moves() {
    let (stack, _bucket) = Stack::with_bucket(&[json!({}), json!({})], &[SELDOM]).await;
    let node = stack.put("a", &sized(Value::Null)).await.succeeded()["node"].take();
    stack.shell("a", "cd /data; head -c 60000000 /dev/urandom > big; ln big link; chown 7:8 . big; chmod 751 .").await;
    stack.put("a", &sized(json!("10Mi"))).await.succeeded();
    stack.shell("a", "head -c 1000000 /dev/zero >> /data/big").await;
    let tree = stack.fingerprint("a").await;

    // A node with no space for the copy leaves the volume as it is.
    let home = stack.node_of(&stack.sandbox("a").await);
    home.limit_disk(40);
    stack.act("a", "restart").await.succeeded();
    assert_eq!(stack.fingerprint("a").await, tree);
    home.limit_disk(4000);
    stack.act("a", "restart").await.succeeded();
    assert_eq!(stack.fingerprint("a").await, tree);
    stack.shell("a", "! mkdir /data/more").await;
    // The volume holds six times its size, and moves all the same.
    stack.api.call(&format!("/v1/nodes/{}/drain?wait=60s", text(&node))).await.succeeded();
    assert_eq!(stack.fingerprint("a").await, tree);
    stack.shell("a", "! head -c 1000000 /dev/zero >> /data/big && rm /data/*").await;
    assert_eq!(fill(&stack, "/data/one").await, 9);
    stack.check_volumes().await;
}

#[tokio::test]
async fn a_volume_that_is_not_mounted_starts_no_container_and_one_on_a_node_with_no_tools_is_only_watched() {
    let stack = Stack::with_nodes(&[json!({})], &[SELDOM]).await;
    let (node, sandbox) = (&stack.nodes[0], stack.put("a", &sized(json!("10Mi"))).await.succeeded());
    stack.shell("a", "echo kept > /data/note").await;
    stack.act("a", "stop").await.succeeded();
    let folder = stack.lab.path("n1/docker/volumes").join(text(&stack.volume_of("a").await["id"]));
    node.shell(&format!("umount {}", folder.display())).ok();
    node.cli(&["start", text(&sandbox["container"])]).failed();
    stack.act("a", "start").await.succeeded();
    assert_eq!(stack.shell("a", "cat /data/note").await, "kept\n");

    stack.delete("a").await;
    node.remove_mkfs();
    stack.put("a", &sized(json!("10Mi"))).await.succeeded();
    assert_eq!(fill(&stack, "/data/one").await, 200);
}

async fn is_killed_past_its_limit(engine: Engine, isolation: &str) {
    let stack = Stack::of_engines(&[engine], &[SELDOM]).await;
    if isolation == "gvisor" {
        stack.nodes[0].add_gvisor().await;
    }
    stack.api.put("/v1/projects/default", &json!({"isolation": isolation})).await.succeeded();
    stack.put_node(&stack.nodes[0], json!({})).await.succeeded();
    stack.put("default", &limited(Value::Null)).await.succeeded();
    assert_eq!(stack.api.read("/v1/sandboxes/default/stats").await["disk_limit_bytes"], 10_u64 << 30);
    let container = stack.put("a", &limited(json!("40Mi"))).await.succeeded()["container"].take();
    stack.shell("a", "head -c 30000000 /dev/zero > /tmp/some; truncate -s 1G /tmp/sparse").await;
    let stats = stack.api.watch("/v1/sandboxes/a/stats", |it| it["disk_bytes"].as_u64() > Some(30_000_000)).await;
    assert!(stats["disk_bytes"].as_u64() < Some(40 << 20) && stats["disk_limit_bytes"] == 40 << 20, "{stats}");
    assert_eq!(stack.put("a", &limited(json!("80Mi"))).await.succeeded()["container"], container);
    stack.shell("a", "head -c 30000000 /dev/zero > /tmp/more").await;
    stack.api.watch("/v1/sandboxes/a/stats", |it| it["disk_bytes"].as_u64() > Some(60_000_000)).await;

    in_background(&stack, "a", "dd if=/dev/zero of=/tmp/much bs=1M count=1500").await;
    assert_mentions(&until_killed(&stack, "a", "disk_full").await["error"]["message"], "`resources.disk` of 80Mi");
    stack.act("a", "start").await.succeeded();
    assert_eq!(stack.shell("a", "rm /tmp/much; ls /tmp").await, "more\nsome\nsparse\n");

    // A file that has been deleted counts for as long as it is open.
    stack.api.watch("/v1/sandboxes/a/stats", |it| it["disk_bytes"].as_u64() < Some(80 << 20)).await;
    in_background(&stack, "a", "exec >/tmp/hidden; rm /tmp/hidden; head -c 100000000 /dev/zero; sleep 600").await;
    until_killed(&stack, "a", "disk_full").await;

    stack.act("a", "start").await.succeeded();
    let mut more_cpu = limited(stack.sandbox("a").await["spec"]["resources"]["disk"].take());
    more_cpu["resources"]["cpu"] = json!("20m");
    let plan = stack.api.put("/v1/sandboxes/a?dry_run=true", &more_cpu).await.expect(200);
    assert_eq!(plan["restarts"], isolation == "gvisor");
    let resized = stack.put("a", &more_cpu).await.succeeded();
    assert_eq!(resized["container"] == container, isolation != "gvisor");
    stack.nodes[0].cli(&["stop", &monitor_of(&stack.nodes[0])]).ok();
    stack.shell("a", "head -c 300000000 /dev/zero > /tmp/much; sleep 1").await;
}

#[tokio::test]
async fn a_container_is_killed_past_its_limit_and_can_be_started_to_delete_files() {
    is_killed_past_its_limit(Engine::Docker26, "container").await;
}

#[tokio::test]
async fn the_limit_holds_with_the_containerd_store() {
    is_killed_past_its_limit(Engine::Containerd, "container").await;
}

#[tokio::test]
async fn the_limit_holds_on_docker_20() {
    is_killed_past_its_limit(Engine::Docker20, "container").await;
}

#[tokio::test]
async fn the_limit_holds_under_gvisor() {
    is_killed_past_its_limit(Engine::Docker26, "gvisor").await;
}

#[tokio::test]
async fn a_writer_within_its_limit_is_killed_before_it_fills_the_node_even_with_no_sidecar() {
    let mut stack = Stack::with_nodes(&[json!({})], &[NO_MAINTENANCE, SELDOM]).await;
    stack.nodes[0].limit_disk(1500);
    let hog = stack.put("hog", &limited(Value::Null)).await.succeeded();
    let neighbour = stack.put("neighbour", &limited(Value::Null)).await.succeeded();
    let writes = "while :; do head -c 100000 /dev/zero > /tmp/work || echo failed > /dev/shm/failed; usleep 2000; done";
    in_background(&stack, "neighbour", writes).await;
    stack.retire_sidecar().await;
    let (node, monitor) = (&stack.nodes[0], monitor_of(&stack.nodes[0]));
    // A restarted monitor needs no sidecar to know its containers.
    node.cli(&["restart", &monitor]).ok();
    // The hog writes at 200 MiB a second. A faster one is a question of timing, on a disk whose reserve is 75 MiB.
    let fill = "while head -c 2000000 /dev/zero >> /tmp/much; do usleep 10000; done";
    assert_eq!(node.exec(text(&hog["container"]), fill).code, Some(137));
    until("the hog to end", async || node.inspect(text(&hog["container"])).await.state.unwrap().running == Some(false))
        .await;
    assert!((1..80).contains(&free_mib(&stack)));
    assert_eq!(stack.exec(&neighbour, "ls /dev/shm"), "");

    node.cli(&["stop", &monitor]).ok();
    node.cli(&["start", text(&hog["container"])]).ok();
    stack.exec(&hog, fill);
    assert_eq!(free_mib(&stack), 0);
    node.exec(text(&neighbour["container"]), "head -c 1000000 /dev/zero > /tmp/more").failed();
}

#[tokio::test]
async fn space_that_a_killed_container_had_only_set_aside_is_given_back() {
    let stack = Stack::start().await;
    stack.nodes[0].limit_disk(300);
    stack.put("a", &limited(Value::Null)).await.succeeded();
    stack.put("neighbour", &limited(Value::Null)).await.succeeded();
    stack.shell("neighbour", "fallocate -l 64M /tmp/log").await;
    in_background(&stack, "neighbour", "while :; do touch /tmp/log; usleep 100000; done").await;
    stack.shell("a", "echo kept > /tmp/much").await;
    let free = free_mib(&stack);
    // Docker mounts `/etc/hosts` from outside the root filesystem.
    for path in ["/tmp/much", "/etc/hosts"] {
        in_background(&stack, "a", &format!("fallocate -l {}M {path}", free - 2)).await;
        assert_mentions(&until_killed(&stack, "a", "node_disk_full").await["error"]["message"], "disk of node n1");
        until("the space to be back", async || free_mib(&stack) > free - 5).await;
        stack.act("a", "start").await.succeeded();
    }
    assert_eq!(stack.sandbox("neighbour").await["last_exit"], Value::Null);
    assert_eq!(stack.shell("a", "head -1 /tmp/much").await, "kept\n");
}

#[tokio::test]
async fn disk_counts_against_a_quota_until_it_is_deleted() {
    let stack = Stack::start().await;
    run(&mut stack.cli(&["project", "set", "default", "--disk", "300Mi"])).ok();
    let used = async || stack.api.read("/v1/projects/default").await["used"]["disk"].take();
    let spec = |disk: &str, volume: Value| stateful(volume, json!({"resources": {"memory": "32Mi", "disk": disk}}));
    let refused = stack.put("a", &limited(Value::Null)).await.problem(403, "quota_exceeded");
    assert_mentions(&refused["detail"], "quota of disk is 300Mi; it uses 0Mi, and this needs 10240Mi more");
    assert_mentions(&stack.put("a", &spec("50Mi", json!({}))).await.problem(403, "quota_exceeded")["detail"], "`size`");
    let flow = json!({"steps": [davit_tests::flows::step("a", "true", json!({}))]});
    assert_mentions(
        &stack.api.post("/v1/flows", &flow).await.problem(403, "quota_exceeded")["detail"],
        "resources.disk",
    );

    let kept = json!({"size": "100Mi", "retain": "1h"});
    stack.put("a", &spec("50Mi", kept.clone())).await.succeeded();
    stack.act("a", "stop").await.succeeded();
    stack.put("a", &spec("250Mi", kept.clone())).await.problem(403, "quota_exceeded");
    let service = |replicas: u32| with(spec("40Mi", json!({"size": "10Mi"})), json!({"replicas": replicas}));
    stack.api.put("/v1/services/s", &service(4)).await.problem(403, "quota_exceeded");
    stack.api.put("/v1/services/s?wait=60s", &service(2)).await.succeeded();
    assert_eq!(used().await, 250);

    let renamed = spec("50Mi", json!({"name": "other", "size": "100Mi"}));
    for refused in [renamed, spec("20Mi", kept.clone())] {
        stack.put("a", &refused).await.problem(403, "quota_exceeded");
    }

    // A volume that nothing mounts still counts, and counts once when it is taken over.
    stack.api.put("/v1/services/s?wait=60s", &service(1)).await.succeeded();
    let volume = stack.volume_of("a").await["id"].take();
    stack.delete("a").await;
    until("the second replica to go", async || used().await == 160).await;
    stack.put("b", &with(spec("140Mi", kept), json!({"attach": volume}))).await.succeeded();
    assert_eq!(used().await, 300);
    run(&mut stack.cli(&["project", "set", "default", "--disk", "340Mi"])).ok();
    stack.api.put("/v1/services/s?wait=60s", &service(2)).await.succeeded();
    assert_eq!(used().await, 340);
}

#[tokio::test]
async fn a_copy_of_a_sandboxs_files_cannot_count_for_less_than_they_did() {
    let (stack, _bucket) = Stack::with_bucket(&[json!({})], &[]).await;
    stack.put("a", &limited(json!("100Mi"))).await.succeeded();
    let snapshot = stack.api.post("/v1/sandboxes/a/snapshots?wait=60s", &json!({})).await.succeeded();
    stack.delete("a").await;
    let restored = |disk: &str| with(limited(json!(disk)), json!({"from_snapshot": snapshot["id"]}));
    stack.put("with-no-quota", &restored("20Mi")).await.succeeded();

    run(&mut stack.cli(&["project", "set", "default", "--disk", "300Mi"])).ok();
    let refusal = stack.put("b", &restored("20Mi")).await.problem(403, "quota_exceeded");
    assert_mentions(&refusal["detail"], "the snapshot's files may take 100Mi");
    stack.put("b", &restored("100Mi")).await.succeeded();
}
