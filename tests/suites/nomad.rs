//! What is particular to a Nomad cluster. `conformance` has what it shares with Docker.

mod crashes;
mod groups;
mod outages;
mod setup;

use davit_tests::cluster::ephemeral;
use davit_tests::lab::Registry;
use davit_tests::lab::nomad::CLIENT_MIB;
use davit_tests::load::Load;
use davit_tests::services::{app, each};
use davit_tests::stack::{Stack, web, with};
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};

fn volumes() -> Value {
    json!([{"name": "data", "path": "/data"}])
}

/// Takes more than half of a client.
fn large(more: Value) -> Value {
    ephemeral(with(json!({"resources": {"cpu": "10m", "memory": format!("{}Mi", CLIENT_MIB * 6 / 10)}}), more))
}

#[tokio::test]
async fn no_request_fails_through_a_blue_green_deploy() {
    let (stack, nomad) = Stack::with_cluster(2, &[]).await;
    let (_, gateway) = tokio::join!(stack.registry.push_app(&stack.lab, "1"), stack.gateway(&[]));
    let spec = |version| app(version, json!({"replicas": 2, "public": true, "deploy": {"strategy": "bluegreen"}}));
    let first = stack.deploy("web", &spec("v1")).await.succeeded();
    let load = Load::on(&[&gateway], text(&first["url"]));
    stack.deploy("web", &spec("v2")).await.succeeded();
    let deployed = stack.check_service("web", 2).await;
    assert_eq!(load.versions(), ["v1", "v2"]);

    // The revision has its image's digest, so a tag that moves changes no replica.
    let job = nomad
        .read(&format!("job/{}", text(&nomad.allocation_of(&deployed["replicas"][0]["tasks"][0]).await["JobID"])))
        .await;
    assert_mentions(&job["TaskGroups"][0]["Tasks"][1]["Config"]["image"], "app@sha256:");
    stack.deploy("web", &with(spec("v3"), json!({"image": Registry::image("web:1")}))).await.job_ended("failed");
    assert_eq!(each(&stack.check_service("web", 2).await, "id"), each(&deployed, "id"));
    load.finish().await;
    stack.check_cluster(&nomad).await;
}

#[tokio::test]
async fn nomad_places_the_work_and_says_why_it_cannot_and_a_volume_holds_work_to_its_client() {
    let (stack, nomad) = Stack::with_cluster_not_added(&["", ""], &[]).await;
    let overbooked = with(nomad.node_spec(json!({})), json!({"capacity": {"memory": "8Gi"}}));
    stack.api.put("/v1/nodes/cluster?wait=60s", &overbooked).await.succeeded();
    let client_of = async |name| nomad.allocation_of(&stack.sandbox(name).await).await["NodeName"].take();
    stack.put("other", &large(json!({}))).await.succeeded();
    stack.put("kept", &large(json!({"volumes": volumes()}))).await.succeeded();
    let home = client_of("kept").await;
    assert_ne!(home, client_of("other").await);
    stack.shell("kept", "echo mine >/data/file").await;

    let waiting = stack.submit("third", &large(json!({}))).await;
    stack.until_waiting_for("third", "Nomad to place it: memory exhausted on 2 clients").await;
    stack.act("kept", "stop").await.succeeded();
    assert_eq!(stack.api.job_of(&waiting).await["state"], "succeeded");
    assert_eq!(client_of("third").await, home);

    stack.delete("other").await;
    let starting = stack.api.call("/v1/sandboxes/kept/start").await.expect(202);
    assert_mentions(
        &stack.until_waiting_for("kept", "memory exhausted on 1 client").await["waiting_for"],
        "on client ",
    );
    stack.delete("third").await;
    assert_eq!(stack.api.job_of(&starting).await["state"], "succeeded");
    assert_eq!((client_of("kept").await, stack.shell("kept", "cat /data/file").await), (home, "mine\n".into()));

    // Work that is deleted while it waits leaves nothing.
    stack.submit("huge", &ephemeral(json!({"resources": {"memory": "2Gi"}}))).await;
    stack.until_waiting_for("huge", "memory exhausted").await;
    stack.delete("huge").await;
    stack.check_cluster(&nomad).await;
}

#[tokio::test]
async fn a_job_has_its_resources_and_no_secret_and_others_jobs_are_left_alone() {
    let (stack, nomad) = Stack::with_cluster(1, &[("DAVIT_MAINTENANCE_INTERVAL", "1s")]).await;
    let _private = Registry::start_private(&stack.lab).await;
    let installation = stack.api.read("/v1/status").await["installation"].take();
    let job = |id: String, installation: &Value| {
        let task = json!({"Name": "t", "Driver": "docker", "Config": {"image": Registry::image("web:1")}, "KillSignal": "SIGKILL"});
        json!({"Job": {"ID": id, "Meta": {"davit_installation": installation}, "TaskGroups": [{"Name": "g", "Tasks": [task]}]}})
    };
    let (foreign, stray) =
        (format!("{}-group_foreign", text(&installation)), format!("{}-group_stray", text(&installation)));
    nomad.write("jobs", job(foreign.clone(), &json!("davit_other"))).await;
    nomad.write("jobs", job(stray.clone(), &installation)).await;

    stack.api.store_secret("login", "robot:hunter2").await;
    let more = json!({
        "image": Registry::image("web:1").replace(":5000", ":5001"),
        "registry_secret": "login",
        "secrets": {"TOKEN": {"value": "correct horse"}},
        "resources": {"cpu": "250m", "memory": "32Mi", "memory_max": "64Mi"},
    });
    let sandbox = stack.put("a", &ephemeral(more)).await.succeeded();
    let allocation = nomad.allocation_of(&sandbox).await;
    let stored = nomad.read(&format!("allocation/{}", text(&allocation["ID"]))).await;
    let cores = nomad.list("nodes?resources=true").await[0]["NodeResources"]["Cpu"]["TotalCpuCores"].as_u64().unwrap();
    let resources = &stored["Job"]["TaskGroups"][0]["Tasks"][1]["Resources"];
    assert_eq!([&resources["CPU"], &resources["MemoryMB"], &resources["MemoryMaxMB"]], [1000 / cores, 32, 64]);
    let container = format!("main-{}", text(&allocation["ID"]));
    assert_eq!(stack.nodes[0].inspect(&container).await.host_config.unwrap().memory, Some(64 << 20));
    let shown = [stored.to_string(), stack.nodes[0].cli(&["inspect", &container]).ok(), stack.sidecar.log()].concat();
    assert!(!shown.contains("hunter2") && !shown.contains("correct horse"));
    assert_eq!(stack.shell("a", "echo $TOKEN").await, "correct horse\n");

    // A start pulls with the login as it is then.
    stack.api.store_secret("login", "robot:changed").await;
    stack.act("a", "stop").await.succeeded();
    stack.act("a", "start").await.succeeded();
    let login =
        nomad.read(&format!("var/nomad/jobs/{}/{}", text(&allocation["JobID"]), text(&sandbox["container"]))).await;
    assert_mentions(&login["Items"]["password"], "changed");

    // Whoever stops the job by hand has only caused a restart.
    nomad.cli(&stack.lab, &["job", "stop", "-purge", "-detach", text(&allocation["JobID"])]).ok();
    stack.watch("a", |it| it["restarts"] == 1 && it["state"] == "ready").await;
    stack.delete("a").await;
    until("the stray job to go", async || nomad.list("jobs").await.len() == 1).await;
    let left = nomad.read(&format!("job/{foreign}")).await;
    assert_eq!((&left["Version"], &left["Status"]), (&json!(0), &json!("running")));
    assert_eq!(nomad.list("vars").await, [] as [Value; 0]);
}

#[tokio::test]
async fn what_nomad_cannot_do_is_refused_by_name_or_goes_to_another_node() {
    let (stack, nomad) = Stack::with_cluster(1, &[]).await;
    let node = stack.api.read("/v1/nodes/cluster").await;
    assert_eq!(node["capabilities"], json!(["exec", "files", "networks", "volumes"]));
    assert_eq!((&node["capacity"]["memory"], &node["capacity"]["slots"]), (&json!(CLIENT_MIB), &json!(1000)));
    let nested = stack.registry.push_with("nested", json!({"Volumes": {"/data/inner": {}}})).await;
    let cases = [
        (web(json!({})), "unsupported", "`filesystem: discard`"),
        (ephemeral(json!({"idle": {"after": "1h"}})), "unsupported", "`pause`"),
        (ephemeral(json!({"volumes": [{"name": "d", "path": "/d", "size": "1Gi"}]})), "unsupported", "`snapshots`"),
        (
            ephemeral(json!({"secrets": {"A": {"value": "a".repeat(64_000)}, "B": {"value": "b".repeat(4000)}}})),
            "container_rejected",
            "64 KiB",
        ),
        (ephemeral(json!({"image": nested, "volumes": volumes()})), "container_rejected", "`VOLUME /data/inner`"),
    ];
    for (spec, code, words) in cases {
        let error = stack.put("refused", &spec).await.job_ended("failed")["error"].take();
        assert_eq!(error["code"], code, "{error}");
        assert_mentions(&error["message"], words);
        stack.delete("refused").await;
    }

    let kept = stack.put("kept", &ephemeral(json!({"volumes": volumes()}))).await.succeeded();
    assert_mentions(
        &stack.patch("kept", json!({"filesystem": "keep"})).await.problem(409, "unsupported")["detail"],
        "`filesystem`",
    );
    let backed_up = json!({"volumes": [{"name": "data", "path": "/data", "backup": {"every": "1h", "live": true}}]});
    for patch in [backed_up, json!({"idle": {"after": "1h", "action": "archive"}})] {
        assert_mentions(&stack.patch("kept", patch).await.problem(409, "unsupported")["detail"], "`snapshots`");
    }
    stack
        .api
        .put("/v1/nodes/cluster", &nomad.node_spec(json!({"namespace": "other"})))
        .await
        .problem(409, "unsupported");
    let service = stack.deploy("db", &web(json!({"volumes": volumes()}))).await.succeeded();
    stack.put_template("pool", &ephemeral(json!({"pool": {"min": 1, "max": 1}}))).await;
    stack.until_pool("pool", 1).await;
    let claim = stack.put("claim", &json!({"template": "pool", "filesystem": "keep"})).await.job_ended("failed");
    assert_eq!((&claim["warm"], &claim["error"]["code"]), (&json!(false), &json!("unsupported")));
    stack.delete("claim").await;
    stack.delete_template("pool").await;
    for verb in ["pause", "snapshots", "fork", "archive"] {
        stack.api.post(&format!("/v1/sandboxes/kept/{verb}"), &json!({})).await.problem(409, "unsupported");
    }
    // The client's own Docker is added as a second node.
    stack.put_node(&stack.nodes[0], json!({"firewall": false})).await.succeeded();
    assert_eq!(stack.put("plain", &web(json!({}))).await.succeeded()["node"], "n1");
    let before = nomad.allocation_of(&kept).await;
    stack.api.call("/v1/nodes/cluster/drain").await.expect(202);
    stack.until_waiting_for("kept", "lacks the capability `snapshots`").await;
    assert_eq!(
        (&nomad.allocation_of(&kept).await["ID"], &stack.sandbox("kept").await["state"]),
        (&before["ID"], &json!("ready"))
    );
    let is_waiting = |it: &Value| each(it, "waiting_for").to_string().contains("lacks the capability `snapshots`");
    assert!(
        each(&stack.watch_service("db", is_waiting).await, "id")
            .to_string()
            .contains(text(&service["replicas"][0]["id"]))
    );
    assert!(!stack.api.history(text(&service["id"])).await.contains(&"service.replica_failed".into()));
    stack.api.delete("/v1/services/db?wait=60s").await.succeeded();
    stack.delete("kept").await;
    stack.api.delete("/v1/nodes/cluster?wait=60s").await.succeeded();
    stack.check_cluster(&nomad).await;
}
