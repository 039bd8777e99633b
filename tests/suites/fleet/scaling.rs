//! Which nodes go, and which stay.

use super::*;
use davit_controllers::allocation::semaphores;
use davit_tests::beside::FullSemaphore;
use davit_tests::lab::Registry;
use davit_tests::load::Load;
use davit_tests::services::{app, each};
use davit_tests::week;

#[tokio::test]
async fn over_a_simulated_morning_all_work_runs_and_every_server_is_given_back() {
    let morning = week::replay(week::ONE_TYPE, week::Demand::WithSleepers, 1, 9).await;
    assert!(morning.waits.len() > 200 && morning.billed_hours >= morning.lower_bound && morning.lower_bound > 9);
}

#[tokio::test]
async fn dead_sandboxes_are_no_load_but_a_stopped_one_or_a_volume_keeps_its_node() {
    let cloud = Cloud::start(&[]).await;
    let (stack, api) = (&cloud.stack, &cloud.api);
    cloud
        .put(&fleet(json!({"max": 3, "slots": 1}), json!({"scale": scale(json!({"idle_after": "1h"}))})))
        .await
        .succeeded();
    stack.put("broken", &web(json!({"image": Registry::image("none:1")}))).await.job_ended("failed");
    stack.put("exits", &web(json!({"command": "exit 3"}))).await.job_ended("failed");
    stack.put("stopped", &web(json!({"volumes": [{"name": "d", "path": "/d"}]}))).await.succeeded();
    stack.act("stopped", "stop").await.succeeded();
    stack
        .put("leaving", &web(json!({"command": "trap '' TERM; sleep 99", "health": null, "stop": {"timeout": "2s"}})))
        .await
        .succeeded();
    api.delete("/v1/sandboxes/leaving").await.expect(202);
    stack.put("next", &web(json!({}))).await.succeeded();
    assert_eq!(cloud.hetzner.with(|project| project.bought()), 1);

    join_all(["broken", "exits", "next"].map(|name| stack.delete(name))).await;
    let changed = fleet(json!({"max": 3, "slots": 1}), json!({"setup": {"script": "true"}}));
    let kept = cloud.put(&changed).await.succeeded();
    assert_eq!((&kept["last_decision"]["action"], &kept["servers"][0]["outdated"]), (&json!("noop"), &json!(true)));
    assert_eq!(api.list("/v1/nodes").await[0]["outdated"], true);

    let deleted = api.delete(EU).await.expect(202);
    let by_id = format!("/v1/fleets/{}", text(&deleted["id"]));
    api.watch(&by_id, |fleet| fleet["waiting_for"].as_str().is_some_and(|what| what.contains("sandboxes and volumes")))
        .await;
    assert_eq!(cloud.hetzner.servers().len(), 1);
    assert_eq!(run(&mut stack.cli(&["fleet", "rm", "--force", "eu"])).ok(), "fleet/eu is deleted\n");
    stack.until_state("stopped", "lost").await;
    cloud.check(1).await;
}

#[tokio::test]
async fn an_idle_node_is_kept_for_its_paid_hour() {
    let cloud = Cloud::start(&[("DAVIT_HEARTBEAT_INTERVAL", "500ms")]).await;
    let spec = |min| fleet(json!({"min": min, "max": 1}), json!({"scale": {"idle_after": "0s"}}));
    cloud.put(&spec(1)).await.succeeded();
    let server = cloud.server_named(&cloud.until_servers(1, "joined").await[0]["name"]);
    assert_eq!(cloud.put(&spec(0)).await.succeeded()["last_decision"]["action"], "noop");
    assert!(cloud.decisions("scale_down").await.is_empty());
    cloud.hetzner.with(|project| project.servers.get_mut(&server.id).unwrap().created.0 -= 56 * 60_000);
    cloud.until_servers(0, "").await;
    cloud.check(1).await;
}

#[tokio::test]
async fn a_pool_scales_from_zero_and_a_stuck_drain_is_called_off_by_demand_or_given_up_and_blocks_nothing() {
    let cloud = Cloud::start(&[]).await;
    let (stack, api) = (&cloud.stack, &cloud.api);
    let spec = |slots, more| fleet(json!({"max": 3, "slots": slots}), json!({"scale": scale(more)}));
    cloud.put(&spec(1, json!({}))).await.succeeded();
    stack.put_template("web", &web(json!({"pool": {"min": 1}, "region": "fsn1"}))).await;
    stack.until_pool("web", 1).await;
    let pooled = cloud.server_named(&cloud.until_servers(1, "joined").await[0]["name"]);
    let node = format!("/v1/nodes/{}", pooled.name);

    // The pool member makes way, and its replacement has a second server bought.
    let user = stack.put("user", &web(json!({}))).await.succeeded();
    assert_eq!(user["node"], pooled.name);
    stack.until_pool("web", 1).await;
    let idle = cloud.server_named(&cloud.until_servers(2, "joined").await[1]["name"]);
    let idle_node = format!("/v1/nodes/{}", idle.name);

    // Given a slot beside the user's sandbox, the member moves there, but its old container never gets its turn to
    // stop.
    FullSemaphore::fill(&stack.redis.store(), semaphores::of_removal(&stack.node_name(&idle.name).await).0).await;
    cloud.put(&spec(2, json!({}))).await.succeeded();
    api.watch(&idle_node, |node| node["scheduling"] == "draining").await;
    api.watch(&node, |node| node["allocated"]["slots"] == 2).await;

    // Demand that the draining node could not hold gets a new server, and demand that it could hold calls the drain
    // off.
    cloud.hetzner.with(|project| project.boot_time = Duration::MAX);
    stack.submit("far", &web(json!({"region": "nbg1"}))).await;
    cloud.until_event("scale_up", "cx23 in nbg1").await;
    stack.until_pool("web", 1).await;
    // The demand is a pool member's, since the full semaphore would block the delete of a user's sandbox on that node.
    stack.put_template("web", &web(json!({"pool": {"min": 2}, "region": "fsn1"}))).await;
    cloud.until_event("scale_up", &format!("called off the drain of {}", idle.name)).await;
    stack.until_pool("web", 2).await;
    assert_eq!(cloud.hetzner.with(|project| project.bought()), 3);

    api.delete("/v1/templates/web").await.succeeded();
    for name in ["far", "user"] {
        api.delete(&format!("/v1/sandboxes/{name}")).await.expect(202);
    }
    cloud.put(&spec(2, json!({"drain_timeout": "1s"}))).await.succeeded();
    cloud.until_event("drain_failed", &format!("the pool members on {} did not leave in 1s", idle.name)).await;
    cloud.until_servers(1, "booting").await;
    cloud.check(3).await;
}

#[tokio::test]
async fn a_spare_slot_is_bought_again_as_soon_as_it_is_used_and_an_idle_node_that_is_lost_goes() {
    // No routine pass comes to the fleet's aid.
    let cloud = Cloud::start(&[("DAVIT_HEARTBEAT_INTERVAL", "1h"), ("DAVIT_LOST_AFTER", "1s")]).await;
    cloud.put(&fleet(json!({"max": 3, "slots": 2}), json!({"scale": {"spare_slots": 1}}))).await.succeeded();
    let first = cloud.server_named(&cloud.until_servers(1, "joined").await[0]["name"]);
    cloud.hetzner.with(|project| project.boot_time = Duration::MAX);
    cloud.stack.put("a", &web(json!({}))).await.succeeded();
    assert_eq!(cloud.hetzner.servers().len(), 1);
    cloud.stack.put("b", &web(json!({}))).await.succeeded();
    until("another server", async || cloud.hetzner.servers().len() == 2).await;

    join_all(["a", "b"].map(|name| cloud.stack.delete(name))).await;
    cloud.hetzner.on(first.id, |machine| machine.set_connected(false)).await;
    assert_ne!(cloud.until_servers(1, "booting").await[0]["id"], first.id);
    cloud.check(2).await;
}

#[tokio::test]
async fn a_service_that_grows_with_its_load_has_a_server_bought_and_given_back() {
    let (cloud, url) = (Cloud::start(&[]).await, "http://web.apps.test");
    let stack = &cloud.stack;
    let (_, gateway) = tokio::join!(stack.registry.push_app(&stack.lab, "1"), stack.gateway(&[]));
    cloud.put(&fleet(json!({"max": 2, "slots": 1}), json!({}))).await.succeeded();
    let spec = app("v1", json!({"autoscale": {"max": 2, "requests": 10, "cooldown": "5s"}}));
    stack.deploy("web", &spec).await.succeeded();
    let (usual, step) = (Load::in_flight(&[&gateway], url, 2), Load::in_flight(&[&gateway], url, 18));
    stack.watch_service("web", |service| each(service, "routed") == json!([true, true])).await;
    cloud.until_servers(2, "joined").await;
    step.finish().await;
    cloud.until_servers(1, "joined").await;
    usual.finish().await;
    cloud.check(2).await;
}
