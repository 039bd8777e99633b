//! Fleets of the user's own nodes, selectors, and `davit node join-script`.

use super::*;
use davit_tests::lab::Machine;

#[tokio::test]
async fn a_users_machine_joins_by_script_and_workloads_select_its_fleet_or_its_labels() {
    let stack = Stack::with_nodes(&[json!({"labels": {"disk": "ssd", "gpu": "no"}})], &[]).await;
    let (api, machine) = (&stack.api, Machine::start(&stack.lab, "mine", 100, "").await);
    api.post("/v1/sandboxes", &web(json!({"fleet": "home"}))).await.problem(422, "fleet_missing");
    let setup = json!({"setup": {"script": "test -e /root/allowed"}, "gvisor": true});
    assert_eq!(api.put("/v1/fleets/home?wait=60s", &setup).await.succeeded()["state"], "active");
    stack.submit("at-home", &web(json!({"fleet": "home"}))).await;
    stack.submit("on-gpu", &web(json!({"node_labels": {"disk": "ssd", "gpu": "yes"}}))).await;
    stack.until_waiting_for("at-home", "a healthy node of fleet home; there is none").await;
    stack.until_waiting_for("on-gpu", "labelled disk=ssd,gpu=yes").await;

    let url = api.url.replace("127.0.0.1", HOST);
    let flags = ["--fleet", "home", "-l", "disk=ssd", "-l", "gpu=yes", "--join-url", &url];
    let earlier = api.post("/v1/nodes/box/join-token", &json!({})).await.expect(201);
    machine.write("/root/join", &run(stack.cli(&["node", "join-script", "box"]).args(flags)).ok(), 0o600);
    let replaced = Api { key: text(&earlier["token"]).into(), ..api.clone() };
    replaced
        .post("/v1/join", &json!({"host_key": machine.host_key(), "address": "h"}))
        .await
        .problem(401, "unauthorized");
    assert!(machine.shell("sh </root/join").failed().contains("the step run_setup_script exited with 1"));
    api.get("/v1/nodes/box").await.problem(404, "not_found");
    assert!(machine.shell("touch /root/allowed; sh </root/join").ok().contains("node box is ready"));
    for name in ["at-home", "on-gpu"] {
        assert_eq!(stack.until_state(name, "ready").await["node"], "box");
    }
    let node = api.read("/v1/nodes/box").await;
    assert!(node["capabilities"].as_array().unwrap().contains(&json!("gvisor")), "{node:#}");
    assert_eq!(
        node["spec"]["ssh"],
        json!({"host": machine.address, "port": 22, "user": "root", "host_key": machine.host_key()})
    );
    assert!(machine.shell("sh /root/join").failed().contains("it works once"));
    assert_eq!(
        machine.shell("grep -c ssh- /root/.ssh/authorized_keys; docker ps -qf label=davit.resource | wc -l").ok(),
        "1\n2\n"
    );
    assert!(run(&mut stack.cli(&["fleet", "home"])).ok().contains("box"));

    assert_eq!(stack.patch("on-gpu", json!({"node_labels": {"gpu": "no"}})).await.succeeded()["node"], "n1");
    let deleted = api.delete("/v1/fleets/home").await.expect(202);
    api.watch("/v1/nodes?state=deleting", |page| page["items"][0]["name"] == "box").await;
    stack.delete("at-home").await;
    assert_eq!(api.job_of(&deleted).await["state"], "succeeded");
    assert_eq!(api.list("/v1/nodes").await.len(), 1);
    stack.check().await;
}
