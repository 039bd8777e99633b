//! A server that restarts, and clients that are lost, rebooted and drained.

use super::volumes;
use davit_tests::cluster::ephemeral;
use davit_tests::lab::image;
use davit_tests::stack::{Stack, web};
use davit_tests::text;
use serde_json::{Value, json};

const SLOW_TO_STOP: &str =
    "echo start >>/data/starts; trap 'sleep 5; echo end >>/data/starts; exit' TERM; httpd -f -p 8080 -h /www & wait";

fn has_restarted(times: u32) -> impl Fn(&Value) -> bool {
    move |sandbox| sandbox["restarts"] == times && sandbox["state"] == "ready"
}

#[tokio::test]
async fn work_runs_on_through_a_servers_restart_and_what_happened_meanwhile_is_caught_up() {
    let (stack, mut nomad) = Stack::with_cluster(2, &[]).await;
    let gateway = stack.gateway(&[]).await;
    let mut sandboxes = Vec::new();
    for name in ["steady", "dying", "doomed"] {
        sandboxes.push(stack.put(name, &ephemeral(json!({"public": true}))).await.succeeded());
    }
    let (steady, dying) = (nomad.allocation_of(&sandboxes[0]).await, nomad.allocation_of(&sandboxes[1]).await);

    // The server goes in the middle of a create.
    let created =
        stack.api.put("/v1/sandboxes/new?attempts=10", &ephemeral(json!({"volumes": volumes()}))).await.expect(202);
    davit_tests::until("its job", async || nomad.list("jobs").await.len() == 4).await;
    nomad.kill_server();
    stack.node_named(&dying["NodeName"]).cli(&["kill", &format!("main-{}", text(&dying["ID"]))]).ok();
    let deleted = stack.api.delete("/v1/sandboxes/doomed").await.expect(202);
    stack.api.until_state("/v1/nodes/cluster", "degraded").await;
    assert_eq!(gateway.page(text(&sandboxes[0]["url"])).await, image::PAGE);

    nomad.start_server_again(&stack.lab);
    stack.watch("dying", has_restarted(1)).await;
    for written in [created, deleted] {
        assert_eq!(stack.api.job_of(&written).await["state"], "succeeded");
    }
    assert_eq!(nomad.allocation_of(&stack.sandbox("steady").await).await["ID"], steady["ID"]);
    stack.check_cluster(&nomad).await;

    // Exits are heard again.
    stack.run("dying", json!({"command": "killall -9 httpd"})).await;
    stack.watch("dying", has_restarted(2)).await;
}

#[tokio::test]
async fn a_volume_whose_name_its_client_holds_without_a_record_takes_another() {
    let (stack, nomad) = Stack::with_cluster(1, &[]).await;
    let client = nomad.list("nodes").await[0]["ID"].take();
    nomad.cli(&stack.lab, &["node", "eligibility", "-disable", text(&client)]).ok();
    let written = stack.submit("a", &ephemeral(json!({"volumes": volumes()}))).await;
    stack.until_waiting_for("a", "Nomad to place it").await;

    // A volume of another namespace holds the name just as one does that a dying server never recorded.
    let name = format!("davit-{}", text(&stack.api.list("/v1/volumes").await[0]["id"]).replace('_', "-"));
    let holder = json!({"Name": name, "Namespace": "default", "PluginID": "mkdir", "NodeID": client});
    nomad.write("volume/host/create", json!({"Volume": holder})).await;
    nomad.cli(&stack.lab, &["node", "eligibility", "-enable", text(&client)]).ok();
    assert_eq!(stack.api.job_of(&written).await["state"], "succeeded");
    assert_eq!(nomad.list("volumes?type=host").await[0]["Name"], format!("{name}-2"));

    stack.shell("a", "echo mine >/data/file").await;
    stack.api.call("/v1/sandboxes/a/restart?wait=60s").await.succeeded();
    assert_eq!(stack.shell("a", "cat /data/file").await, "mine\n");
    stack.api.delete("/v1/sandboxes/a?wait=60s").await.succeeded();
    davit_tests::until("the volume to go", async || nomad.list("volumes?type=host").await.is_empty()).await;
    stack.check_cluster(&nomad).await;
}

#[tokio::test]
async fn a_lost_clients_work_starts_on_another_unless_it_has_a_volume_and_nothing_is_doubled_when_it_returns() {
    let (mut stack, mut nomad) = Stack::with_cluster(2, &[]).await;
    let gateway = stack.gateway(&[]).await;
    let ids: Vec<_> = nomad.list("nodes").await.into_iter().map(|it| (it["Name"].clone(), it["ID"].clone())).collect();
    let id = |name: &str| text(&ids.iter().find(|(found, _)| found == name).unwrap().1).to_owned();
    nomad.cli(&stack.lab, &["node", "eligibility", "-disable", &id("n2")]).ok();
    let counting = json!({"command": SLOW_TO_STOP, "volumes": volumes()});
    stack.put("kept", &ephemeral(counting)).await.succeeded();
    let free = stack.put("free", &ephemeral(json!({"public": true, "files": {"/www/own": "mine"}}))).await.succeeded();
    let service = stack.deploy("web", &web(json!({"public": true}))).await.succeeded();
    nomad.cli(&stack.lab, &["node", "eligibility", "-enable", &id("n2")]).ok();

    stack.nodes[0].set_connected(false);
    let moved = stack.watch("free", has_restarted(1)).await;
    assert_eq!(moved["last_exit"]["cause"], "node_restarted");
    assert_eq!(nomad.allocation_of(&moved).await["NodeName"], "n2");
    assert_eq!(gateway.page(&format!("{}/own", text(&free["url"]))).await, "mine");
    let replaces = |old: &Value, it: &Value| {
        it["replicas"][0]["state"] == "ready" && it["replicas"][0]["id"] != old["replicas"][0]["id"]
    };
    let service = stack.watch_service("web", |it| replaces(&service, it)).await;
    assert_eq!(gateway.page(text(&service["url"])).await, image::PAGE);
    stack.until_waiting_for("kept", "Nomad to place it on client").await;

    stack.nodes[0].set_connected(true);
    stack.watch("kept", has_restarted(1)).await;
    stack.check_cluster(&nomad).await;
    assert_eq!(stack.shell("kept", "cat /data/starts").await, "start\nend\nstart\n");

    // A reboot that ends before Nomad misses the client.
    stack.nodes[0].cut_power().await;
    stack.nodes[0].power_on(&stack.lab).await;
    nomad.start_client_again(&stack.lab, &stack.nodes[0]);
    stack.watch("kept", has_restarted(2)).await;
    assert_eq!(stack.shell("kept", "cat /data/starts").await, "start\nend\nstart\nstart\n");

    nomad.cli(&stack.lab, &["node", "drain", "-enable", "-deadline", "1s", "-detach", "-yes", &id("n2")]).ok();
    let drained = stack.watch("free", has_restarted(2)).await;
    assert_eq!(nomad.allocation_of(&drained).await["NodeName"], "n1");
    stack.watch_service("web", |it| replaces(&service, it)).await;
    stack.check_cluster(&nomad).await;
}
