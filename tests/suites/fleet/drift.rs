//! What is done at Hetzner behind Davit's back, and what Redis forgets.

use super::*;
use davit_shared::store::Changes;
use davit_tests::beside;

const WATCHFUL: &[(&str, &str)] = &[("DAVIT_HEARTBEAT_INTERVAL", "500ms"), ("DAVIT_MAINTENANCE_INTERVAL", "2s")];

#[tokio::test]
async fn with_no_callback_a_node_is_found_by_ssh_its_drift_is_mended_and_its_address_can_be_reused() {
    let mut cloud = Cloud::start(&[WATCHFUL, &[("DAVIT_JOIN_URL", ""), ("DAVIT_LOST_AFTER", "2s")]].concat()).await;
    let hetzner = json!({"server_types": ["cx23"], "locations": ["fsn1"], "network": "backend", "ssh_from": [HOST]});
    let spec = |labels| fleet(json!({"min": 1, "max": 1}), json!({"hetzner": hetzner, "labels": labels}));
    cloud.put(&spec(json!({"old": "1"}))).await.succeeded();
    let sandbox = cloud.stack.put("a", &web(json!({}))).await.succeeded();
    let first = cloud.server_named(&sandbox["node"]);
    assert_mentions(&sandbox["endpoints"][0]["address"], &first.private_address().to_string());
    assert_eq!(cloud.stack.fetch(&sandbox).await.unwrap(), image::PAGE);

    cloud.put(&spec(json!({"new": "2"}))).await.succeeded();
    let node =
        cloud.api.watch(&format!("/v1/nodes/{}", first.name), |node| node["labels"] == json!({"new": "2"})).await;
    let as_it_should_be = || {
        cloud.hetzner.with(|project| {
            let (server, rules) = (&project.servers[&first.id], &project.firewalls[&first.firewalls[0]]["rules"]);
            let keys: Vec<_> = server.labels.keys().map(String::as_str).collect();
            (&server.name, server.status, &server.firewalls, server.network)
                == (&first.name, "running", &first.firewalls, Some(7))
                && keys == ["davit.fleet", "davit.installation", "davit.joined", "new"]
                && (&rules[0]["source_ips"], &rules[0]["port"], &rules[1])
                    == (&json!([format!("{HOST}/32")]), &json!("22"), &Value::Null)
                && project.keys.len() == 1
        })
    };
    until("the new labels", async || as_it_should_be()).await;
    cloud.hetzner.with(|project| {
        let server = project.servers.get_mut(&first.id).unwrap();
        (server.name, server.status, server.firewalls, server.network) = ("renamed".into(), "off", Vec::new(), None);
        server.labels.retain(|key, _| key == "davit.installation");
        project.firewalls.get_mut(&first.firewalls[0]).unwrap()["rules"] = json!([]);
        project.keys.clear();
    });
    until("the drift to be mended", async || as_it_should_be()).await;
    cloud.stack.delete("a").await;

    // As if the token were another project's: Hetzner has no such server, but the node answers.
    cloud.hetzner.with(|project| {
        project.faults.inject("GET /servers/{id}", davit_tests::hetzner::Fault::Refuse("not_found"), 1)
    });
    cloud.hetzner.with(|project| project.servers.get_mut(&first.id).unwrap().labels.remove("davit.fleet"));
    until("that to pass", async || as_it_should_be()).await;
    assert!(cloud.stack.sidecar.log().contains("another project's"));
    assert_eq!(cloud.hetzner.with(|project| project.bought()), 1);

    cloud.hcloud(&format!("server delete {}", first.name));
    cloud.restart_sidecar(&[]);
    let replaced = |fleet: &Value| fleet["servers"][0]["id"] != first.id && fleet["servers"][0]["state"] == "joined";
    let second = cloud.server_named(&cloud.api.watch(EU, replaced).await["servers"][0]["name"]);
    let successor = cloud.api.until_state(&format!("/v1/nodes/{}", second.name), "healthy").await;
    assert!(second.address() == first.address() && successor["host_key"] != node["host_key"]);
    cloud.check(1).await;

    cloud.hetzner.with(|project| project.boot_time = Duration::MAX);
    // The labels are cleared again and again, since a pass that is under way may be writing them.
    until("it to be disowned", async || {
        cloud.hetzner.with(|project| project.servers.get_mut(&second.id).unwrap().labels.clear());
        cloud.decisions("drain_failed").await.iter().any(|detail| detail.contains(&second.name))
    })
    .await;
    cloud.until_event("drain_failed", "does not have Davit's labels, so it is left running").await;
    cloud.delete().await;
    assert_eq!(
        cloud.hetzner.servers().iter().map(|server| (server.id, server.labels.len())).collect::<Vec<_>>(),
        [(second.id, 0)]
    );
}

#[tokio::test]
async fn a_server_with_no_record_counts_towards_max_and_goes_only_if_it_is_empty() {
    let mut cloud = Cloud::start(&[WATCHFUL, &[("DAVIT_ORPHAN_GRACE", "1s")]].concat()).await;
    cloud.put(&fleet(json!({"min": 1, "max": 1}), json!({}))).await.succeeded();
    let server = cloud.server_named(&cloud.until_servers(1, "joined").await[0]["name"]);
    let (fleet, installation) =
        (reference("_system:fleet", &cloud.api.read(EU).await), &server.labels["davit.installation"]);
    let volume = format!(
        "docker volume create --label davit.installation={installation} --label davit.resource=default:volume:vol_1 vol_1"
    );
    cloud.hetzner.on(server.id, |machine| machine.shell(&volume).ok()).await;

    // A failover loses the fleet state.
    cloud.stack.sidecar.terminate();
    let forgetful = Changes { status: Some(r#"{"has_footprint":true}"#.into()), ..Changes::default() };
    beside::rewrite(&cloud.stack.redis.store(), &fleet, |_| forgetful).await;
    cloud.api.delete(&format!("/v1/nodes/{}", server.name)).await.expect(202);
    cloud.restart_sidecar(&[]);
    cloud.until_decided("scale_up_skipped", "`nodes.max` is 1").await;
    let error = eventually("the sweep", async || {
        cloud.api.task("servers").await["last_run"]["error"].as_str().map(String::from)
    })
    .await;
    assert!(error.contains(&server.name) && cloud.api.warnings().await.contains(&"task_failed".into()), "{error}");

    cloud.hetzner.with(|project| project.boot_time = Duration::MAX);
    cloud.hetzner.on(server.id, |machine| machine.shell("docker volume rm vol_1").ok()).await;
    assert_ne!(cloud.until_servers(1, "booting").await[0]["id"], server.id);
    cloud.check(1).await;

    // An emptied Redis is another installation, and its sweep touches nothing.
    cloud.stack.redis.call::<()>(&["FLUSHALL"]);
    assert_eq!(cloud.api.next_pass("servers").await["servers"], 0);
    assert_eq!(cloud.hetzner.servers().len(), 1);
}
