//! What an order must look like, and which refusals concern only one server type or location.

use super::*;
use davit_shared::store::Changes;
use davit_tests::beside;
use davit_tests::hetzner::{Refusal, SNAPSHOT};

/// A fleet that keeps one server.
fn one_of(hetzner: Value) -> Value {
    fleet(json!({"min": 1, "max": 1}), json!({"hetzner": hetzner}))
}

#[tokio::test]
async fn a_fleet_buys_a_server_runs_a_sandbox_on_it_and_gives_it_back() {
    let cloud = Cloud::start(&[]).await;
    let hetzner = json!({"server_types": ["cx23"], "locations": ["fsn1"], "network": "backend"});
    cloud.put(&fleet(json!({"max": 1}), json!({"hetzner": hetzner}))).await.succeeded();
    cloud.stack.submit("a", &web(json!({}))).await;
    let has_ordered = |fleet: &Value| fleet["state"] == "failed" || fleet["servers"][0]["id"].is_u64();
    assert_eq!(cloud.api.watch(EU, has_ordered).await["error"], Value::Null);

    let sandbox = cloud.stack.until_state("a", "ready").await;
    assert_eq!(cloud.stack.fetch(&sandbox).await.unwrap(), image::PAGE);
    let server = cloud.server_named(&sandbox["node"]);
    let our_key = std::fs::read_to_string(cloud.stack.lab.ssh_key().with_extension("pub")).unwrap();
    assert_eq!(server.keys.split_whitespace().nth(1), our_key.split_whitespace().nth(1));
    let node = cloud.api.read(&format!("/v1/nodes/{}", server.name)).await;
    assert!(text(&node["docker_version"]).starts_with("26."), "{node:#}");

    cloud.stack.delete("a").await;
    cloud.until_servers(0, "").await;
    cloud.check(1).await;
    assert_eq!(cloud.hetzner.with(|project| (project.bought(), project.servers.len())), (1, 0));
}

#[tokio::test]
async fn a_refusal_of_one_type_or_location_leads_to_the_next() {
    let cloud = Cloud::without_machines(&[]).await;
    cloud.hetzner.with(|project| {
        project.refused.extend([
            (("cx23", "fsn1"), Refusal::new("invalid_input", "unsupported location for server type")),
            (("cx23", "nbg1"), Refusal::new("invalid_server_type", "no longer offered")),
            (("cx43", "fsn1"), Refusal::new("resource_limit_exceeded", "shared core limit exceeded")),
            (("cpx42", "fsn1"), Refusal::of_field("server_type", "is deprecated")),
        ]);
    });
    for (hetzner, expected) in [
        (json!({"server_types": ["cx23", "cx43"], "locations": ["fsn1", "nbg1"]}), ["cx43", "nbg1"]),
        (json!({"server_types": ["cpx42"], "locations": ["fsn1", "nbg1"]}), ["cpx42", "nbg1"]),
        (json!({"server_types": ["ccx13", "cx23"], "locations": ["hel1"]}), ["cx23", "hel1"]),
        (json!({"server_types": ["cax11", "cx23"], "locations": ["hel1"], "image": SNAPSHOT}), ["cx23", "hel1"]),
        (json!({"server_types": ["cx23"], "locations": ["ash", "hel1"], "network": "backend"}), ["cx23", "hel1"]),
    ] {
        let servers = cloud.put(&one_of(hetzner.clone())).await.succeeded()["servers"].clone();
        assert_eq!([&servers[0]["server_type"], &servers[0]["location"]], expected, "{hetzner}");
        cloud.delete().await;
    }
}

#[tokio::test]
async fn when_no_type_can_be_had_the_decision_has_hetzners_reasons() {
    let cloud = Cloud::without_machines(&[]).await;
    cloud.hetzner.with(|project| project.sold_out.insert(("cx23", "fsn1")));
    cloud.put(&one_of(json!({"server_types": ["ccx13", "cx23"], "locations": ["fsn1"]}))).await.succeeded();
    let reasons = "ccx13 in fsn1 (Hetzner says: dedicated core limit exceeded), cx23 in fsn1";
    cloud.until_decided("scale_up_failed", reasons).await;
    assert_eq!(cloud.hetzner.with(|project| project.calls("POST /servers")), 2);

    // No other type would fare better here, and only the error's details have the cause.
    let refusal = Refusal::of_field("user_data", "is too long");
    cloud.hetzner.with(|project| project.refused.insert(("cx43", "fsn1"), refusal));
    let failed = cloud.put(&one_of(json!({"server_types": ["cx43", "cpx42"], "locations": ["fsn1"]}))).await;
    assert_mentions(&failed.job_ended("failed")["error"]["message"], "user_data: is too long");
    cloud.check(0).await;
}

#[tokio::test]
async fn a_label_that_hetzner_would_refuse_is_refused_when_the_fleet_is_applied() {
    let cloud = Cloud::without_machines(&[]).await;
    let labelled = |key: &str| fleet(json!({"min": 1, "max": 1}), json!({"labels": {key: "a"}}));
    for key in ["my_team/owner", "example..com/owner", "a-.com/owner"] {
        let refused = cloud.put(&labelled(key)).await.expect(422);
        assert_eq!(refused["errors"][0]["path"], format!("labels.{key}"));
    }
    cloud.put(&labelled("example.com/cost_centre")).await.succeeded();
    assert_eq!(cloud.hetzner.servers()[0].labels["example.com/cost_centre"], "a");
}

#[tokio::test]
async fn a_fleet_whose_stored_status_has_only_its_keys_id_buys_at_once() {
    let mut cloud = Cloud::without_machines(&[]).await;
    let created = cloud.put(&fleet(json!({"max": 1}), json!({}))).await.succeeded();
    cloud.stack.sidecar.terminate();
    beside::rewrite(&cloud.stack.redis.store(), &reference("_system:fleet", &created), |contents| {
        let mut status: Value = contents.view.status().unwrap();
        status["site"].as_object_mut().unwrap().remove("ssh_key_name");
        status["site"]["ssh_key"] = json!(1);
        Changes { status: Some(status.to_string()), ..Changes::default() }
    })
    .await;
    cloud.restart_sidecar(&[]);
    cloud.stack.submit("a", &web(json!({}))).await;
    until("an order", async || cloud.hetzner.with(|project| project.calls("POST /servers")) > 0).await;
    assert_eq!(cloud.hetzner.with(|project| (project.bought(), project.calls("POST /servers"))), (1, 1));
}
