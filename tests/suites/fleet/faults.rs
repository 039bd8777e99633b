//! Hetzner going wrong, and the fleet incidents that came of it elsewhere.

use super::*;
use davit_tests::hetzner::{ERROR_CODES, Fault, Project};

const CREATE: &str = "POST /servers";
const DELETE: &str = "DELETE /servers/{id}";

/// Buys two servers and deletes them, with the fault injected into the first create and the first delete.
async fn survives(cloud: &Cloud, fault: Fault) {
    let before = cloud.hetzner.with(|project| {
        project.faults.inject(CREATE, fault, 1);
        project.bought()
    });
    let spec = fleet(json!({"min": 2, "max": 2}), json!({}));
    let first = cloud.put(&spec).await.body;
    if let Fault::Refuse(code) = fault {
        let is_for_good =
            "json_error unauthorized token_readonly forbidden invalid_input protected not_found".contains(code);
        assert_eq!(first["job"]["state"], if is_for_good { "failed" } else { "succeeded" }, "{first:#}");
        if is_for_good || code == "resource_limit_exceeded" {
            assert_mentions(
                &cloud.until_decided("scale_up_failed", code).await["last_decision"]["detail"],
                "Hetzner says",
            );
            assert_eq!(cloud.hetzner.with(|project| project.bought()), before);
            cloud.put(&with(spec, json!({"labels": {"mended": "yes"}}))).await.succeeded();
        }
    }
    cloud.until_servers(2, "booting").await;
    cloud.check(2).await;
    cloud.outwait_late_orders();
    cloud.hetzner.with(|project| project.faults.inject(DELETE, fault, 1));
    cloud.delete().await;
    let after = cloud.hetzner.with(|project| (project.bought(), project.servers.len(), project.faults.are_spent()));
    assert_eq!(after, (before + 2, 0, true), "{fault:?}");
}

async fn survive_all(faults: impl Iterator<Item = Fault>) {
    let cloud = Cloud::without_machines(&[]).await;
    for fault in faults {
        eprintln!("{fault:?}");
        survives(&cloud, fault).await;
    }
}

#[tokio::test]
async fn under_each_error_code_servers_and_records_end_up_equal() {
    survive_all(ERROR_CODES.iter().map(|(code, _)| Fault::Refuse(code))).await;
}

#[tokio::test]
async fn an_order_that_went_through_without_an_answer_is_adopted_and_never_doubled() {
    survive_all(
        [Fault::LoseAnswer, Fault::ActLate, Fault::ActAndRefuse("timeout"), Fault::ActAndRefuse("conflict")]
            .into_iter(),
    )
    .await;
}

#[tokio::test]
async fn a_repeated_order_that_arrives_late_does_not_make_a_deleted_server_anew() {
    let cloud = Cloud::without_machines(&[]).await;
    // The first order takes effect when the second is sent, and the second is held back.
    cloud.hetzner.with(|project| project.faults.inject(CREATE, Fault::ActLate, 2));
    cloud.put(&fleet(json!({"min": 1, "max": 1}), json!({}))).await.succeeded();
    cloud.until_servers(1, "booting").await;
    let deleted = cloud.api.delete(EU).await.expect(202);
    let by_id = format!("/v1/fleets/{}", text(&deleted["id"]));
    cloud.api.watch(&by_id, |fleet| fleet["nodes"] == json!({})).await;
    let looks = || cloud.hetzner.with(|project| project.calls("GET /servers/"));
    let before = looks();
    until("the fleet to come to its server", async || looks() > before + 1 || cloud.hetzner.servers().is_empty()).await;

    cloud.hetzner.with(Project::catch_up);
    cloud.outwait_late_orders();
    assert_eq!(cloud.api.job_of(&deleted).await["state"], "succeeded");
    assert_eq!(cloud.hetzner.with(|project| (project.bought(), project.servers.len())), (1, 0));
}

#[tokio::test]
async fn a_fault_in_any_other_call_only_delays() {
    let cloud = Cloud::without_machines(&[]).await;
    let routes =
        ["GET /server_types", "POST /ssh_keys", "POST /firewalls", "GET /servers", "GET /actions", "GET /servers/{id}"];
    cloud.hetzner.with(|project| routes.iter().for_each(|route| project.faults.inject(route, Fault::LoseAnswer, 1)));
    cloud.put(&fleet(json!({"min": 1, "max": 1}), json!({}))).await.succeeded();
    cloud.until_servers(1, "booting").await;
    cloud.check(1).await;
    assert_eq!(
        cloud.hetzner.with(|project| (project.faults.are_spent(), project.keys.len(), project.firewalls.len())),
        (true, 1, 1)
    );
    cloud.hetzner.with(|project| project.faults.inject("DELETE /firewalls/{id}", Fault::Refuse("resource_in_use"), 1));
    cloud.delete().await;
    assert_eq!(
        cloud.hetzner.with(|project| (project.bought(), project.servers.len(), project.firewalls.len())),
        (1, 0, 0)
    );
}

#[tokio::test]
async fn a_failed_delete_is_reported_and_retried_until_the_server_is_gone_and_holds_up_no_purchase() {
    let cloud = Cloud::without_machines(&[]).await;
    cloud.put(&fleet(json!({"min": 1, "max": 2}), json!({}))).await.succeeded();
    cloud.check(1).await;
    let first = cloud.hetzner.servers().remove(0);
    cloud.hetzner.with(|project| project.servers.get_mut(&first.id).unwrap().is_protected = true);
    cloud.api.delete(&format!("/v1/nodes/{}?wait=60s", first.name)).await.succeeded();
    let fleet = cloud.until_decided("drain_failed", "is still billed").await;
    assert_eq!([&fleet["servers"][0]["state"], &fleet["servers"][1]["state"]], ["deleting", "booting"]);
    assert_eq!(fleet["cost"]["per_hour"], 0.012);

    cloud.hetzner.with(|project| {
        project.servers.get_mut(&first.id).unwrap().is_protected = false;
        project.faults.inject(DELETE, Fault::FailAction("delete_server", "server_error"), 1);
    });
    cloud.until_servers(1, "booting").await;
    assert!(cloud.hetzner.with(|project| project.faults.are_spent()));
    cloud.check(2).await;
}

#[tokio::test]
async fn concurrent_sidecars_and_requests_never_pass_max_and_two_fleets_do_not_buy_for_the_same_work() {
    let cloud = Cloud::without_machines(&[]).await;
    let _more = [cloud.sidecar(&[]), cloud.sidecar(&[])];
    let spec = |round: usize| fleet(json!({"max": 3, "slots": 4}), json!({"labels": {"round": round}}));
    cloud.put(&spec(0)).await.succeeded();
    cloud.api.put("/v1/fleets/us?wait=60s", &fleet(json!({"max": 9, "slots": 4}), json!({}))).await.succeeded();
    let pinned = web(json!({"fleet": "eu"}));
    let sandboxes = join_all((0..30).map(async |number| cloud.stack.submit(&format!("s{number}"), &pinned).await));
    tokio::join!(sandboxes, join_all((1..6).map(async |round| cloud.put(&spec(round)).await)));
    cloud.until_decided("scale_up_skipped", "`nodes.max` is 3").await;
    cloud.until_servers(3, "booting").await;
    cloud.check(3).await;

    join_all((0..30).map(async |number| cloud.stack.delete(&format!("s{number}")).await)).await;
    cloud.put(&fleet(json!({"max": 5, "slots": 4}), json!({}))).await.succeeded();
    let free = web(json!({}));
    join_all((0..26).map(async |number| cloud.stack.submit(&format!("s{number}"), &free).await)).await;
    cloud.api.watch("/v1/fleets/us", |us| us["servers"].as_array().unwrap().len() == 2).await;
    cloud.until_servers(5, "booting").await;
    cloud.check(7).await;
}

#[tokio::test]
async fn a_sold_out_type_falls_back_through_locations_and_types_and_is_not_asked_for_again() {
    let cloud = Cloud::without_machines(&[]).await;
    cloud.hetzner.with(|project| project.sold_out.extend([("cx23", "fsn1"), ("cx23", "nbg1"), ("cx43", "fsn1")]));
    cloud.put(&fleet(json!({"min": 2, "max": 3, "slots": 1}), json!({}))).await.succeeded();
    for server in cloud.until_servers(2, "booting").await {
        assert_eq!([&server["server_type"], &server["location"]], ["cx43", "nbg1"]);
    }
    assert_eq!(cloud.hetzner.with(|project| project.calls("POST /servers 412")), 3);
    cloud.hetzner.with(|project| project.sold_out.insert(("cx43", "nbg1")));
    join_all(["a", "b", "c"].map(async |name| cloud.stack.submit(name, &web(json!({}))).await)).await;
    cloud.until_decided("scale_up_failed", "sold out: cx23 in fsn1, cx23 in nbg1, cx43 in fsn1, cx43 in nbg1").await;
    assert_eq!(cloud.hetzner.with(|project| project.calls("POST /servers 412")), 4);
    cloud.check(2).await;
}

#[tokio::test]
async fn a_server_whose_later_action_fails_is_deleted_and_not_left_billed_and_off() {
    let cloud = Cloud::without_machines(&[]).await;
    cloud.hetzner.with(|project| {
        project.making_time = Duration::from_millis(300);
        project.faults.inject(CREATE, Fault::FailAction("start_server", "resource_unavailable"), 1);
    });
    cloud
        .put(&fleet(json!({"min": 1, "max": 1}), json!({"scale": scale(json!({"join_timeout": "30s"}))})))
        .await
        .succeeded();
    cloud.until_event("scale_up_failed", "failed in `start_server`").await;
    cloud.api.watch(EU, |fleet| fleet["servers"][0]["location"] == "nbg1").await;
    cloud.check(1).await;
    assert_eq!(
        cloud.hetzner.with(|project| project.deleted.iter().map(|(server, _)| server.status).collect::<Vec<_>>()),
        ["off"]
    );
}

#[tokio::test]
async fn a_server_that_fails_its_bootstrap_is_deleted_and_the_next_is_tried_alone() {
    let cloud = Cloud::start(&[]).await;
    let spec = |setup| fleet(json!({"min": 1, "max": 1}), json!({"setup": setup}));
    cloud.put(&spec(json!({"script": "sleep 600", "timeout": "1s"}))).await.succeeded();
    cloud.until_event("scale_up_failed", "the step run_setup_script timed out. It is being deleted").await;
    cloud.until_servers(0, "").await;
    cloud.until_decided("scale_up_failed", "would buy 1 server, but").await;
    cloud.check(1).await;
    assert_eq!(cloud.hetzner.with(|project| project.bought()), 1);
}

#[tokio::test]
async fn slow_boots_are_waited_for_longer_each_time_instead_of_looping() {
    let cloud = Cloud::start(&[]).await;
    cloud.hetzner.with(|project| project.boot_time = Duration::from_secs(6));
    let spec = fleet(json!({"min": 1, "max": 3}), json!({"scale": scale(json!({"join_timeout": "4s"}))}));
    cloud.put(&spec).await.succeeded();
    cloud.until_event("scale_up_failed", "did not join in 4s").await;
    cloud.until_servers(1, "joined").await;
    // On a loaded machine the longer join time-outs, of 8 s and 16 s, may run out too.
    let bought = cloud.hetzner.with(|project| project.bought());
    assert!((2..=4).contains(&bought), "{bought}");
    cloud.check(2).await;
}

#[tokio::test]
async fn waiting_work_costs_no_calls_and_a_spent_rate_limit_is_waited_out() {
    let cloud = Cloud::without_machines(&[]).await;
    cloud.put(&fleet(json!({"min": 1, "max": 1, "slots": 1}), json!({}))).await.succeeded();
    cloud.check(1).await;
    let before = cloud.hetzner.with(|project| project.log.len());
    for number in 0..20 {
        let name = format!("s{number}");
        cloud.stack.submit(&name, &web(json!({}))).await;
        cloud.stack.until_waiting_for(&name, "").await;
    }
    cloud.until_decided("scale_up_skipped", "`nodes.max`").await;
    // On a loaded machine a routine list or two may fall due meanwhile.
    assert!(cloud.hetzner.with(|project| project.log.len()) <= before + 3);

    cloud.hetzner.with(|project| project.calls_spent = 3603.0);
    cloud.put(&fleet(json!({"min": 2, "max": 2}), json!({}))).await.succeeded();
    cloud.until_servers(2, "booting").await;
    cloud.check(2).await;
    let refused = cloud.hetzner.with(|project| project.log.iter().filter(|call| call.ends_with("429")).count());
    assert!((1..20).contains(&refused), "{refused}");
}

#[tokio::test]
async fn per_minute_paces_purchases_and_a_fleet_larger_than_a_page_is_seen_whole() {
    let cloud = Cloud::without_machines(&[("DAVIT_HEARTBEAT_INTERVAL", "500ms")]).await;
    let spec =
        |per_minute| fleet(json!({"min": 51, "max": 51}), json!({"scale": scale(json!({"per_minute": per_minute}))}));
    assert_eq!(cloud.put(&spec(2)).await.succeeded()["state"], "provisioning");
    cloud.until_decided("scale_up_skipped", "would buy 49 servers more, but `scale.per_minute` is 2").await;
    cloud.check(2).await;
    cloud.put(&spec(100)).await.succeeded();
    cloud.until_servers(51, "booting").await;
    cloud.check(51).await;
    let counts = || cloud.hetzner.with(|project| (project.calls("GET /servers 200"), project.calls("GET /servers/")));
    let (lists, single_looks) = counts();
    until("two more lists", async || counts().0 >= lists + 4).await;
    assert_eq!(counts().1, single_looks);
}

#[tokio::test]
async fn another_projects_token_makes_no_server_be_forgotten() {
    let cloud = Cloud::without_machines(&[]).await;
    cloud.put(&fleet(json!({"min": 1, "max": 1}), json!({}))).await.succeeded();
    cloud.check(1).await;
    let real = cloud.hetzner.with(std::mem::take);
    let deleted = cloud.api.delete(EU).await.expect(202);
    cloud.until_event("drain_failed", "another project's").await;
    cloud.hetzner.with(|project| *project = real);
    assert_eq!(cloud.api.job_of(&deleted).await["state"], "succeeded");
    assert_eq!(cloud.hetzner.servers().len(), 0);
}

#[tokio::test]
async fn an_order_that_never_went_through_is_forgotten_once_it_can_no_longer_appear() {
    let mut cloud = Cloud::without_machines(&[]).await;
    cloud.hetzner.with(|project| project.faults.inject(CREATE, Fault::Refuse("timeout"), u32::MAX));
    cloud.put(&fleet(json!({"min": 2, "max": 2}), json!({}))).await.succeeded();
    until("a second try", async || cloud.hetzner.with(|project| project.calls(CREATE)) >= 2).await;
    let unwanted = cloud.put(&fleet(json!({"max": 2}), json!({}))).await.succeeded();
    let [order] = &unwanted["servers"].as_array().unwrap()[..] else { panic!("{unwanted:#}") };
    assert_eq!((&order["state"], &order["id"]), (&json!("ordered"), &Value::Null));

    cloud.stack.sidecar.terminate();
    cloud.outwait_late_orders();
    cloud.restart_sidecar(&[]);
    cloud.until_servers(0, "").await;
    cloud.check(0).await;
}
