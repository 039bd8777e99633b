//! Fleets that choose their own server types.

use super::*;

fn by_size(hetzner: Value) -> Value {
    fleet(json!({"max": 5}), json!({"hetzner": with(json!({"locations": ["nbg1", "fsn1"]}), hetzner)}))
}

fn described(servers: &[Value]) -> Vec<String> {
    let mut all: Vec<_> =
        servers.iter().map(|it| format!("{} in {}", text(&it["server_type"]), text(&it["location"]))).collect();
    all.sort();
    all
}

#[tokio::test]
async fn a_fleet_by_size_buys_the_cheapest_mix_for_the_work_that_waits() {
    let cloud = Cloud::without_machines(&[]).await;
    let of = |memory: &str| web(json!({"resources": {"cpu": "100m", "memory": memory}}));
    for (name, memory) in [("a", "9Gi"), ("b", "3Gi"), ("c", "2Gi"), ("d", "2Gi"), ("e", "1Gi")] {
        cloud.stack.submit(name, &of(memory)).await;
        cloud.stack.until_waiting_for(name, "a healthy node").await;
    }
    let spec = by_size(json!({"cpu": {"min": 2, "max": 8}, "memory": {"min": "4Gi"}}));
    let applied = cloud.put(&spec).await.succeeded();
    assert_eq!(described(&cloud.until_servers(2, "booting").await), ["cx23 in nbg1", "cx43 in nbg1"]);
    assert_eq!((&applied["cost"]["per_hour"], &applied["warnings"]), (&json!(0.022), &json!([])));
    assert_eq!(cloud.put(&spec).await.succeeded()["generation"], 1);

    cloud.put(&by_size(json!({"cpu": {"min": 4}}))).await.succeeded();
    let servers = cloud.until_servers(2, "booting").await;
    assert!(servers.iter().all(|server| server["outdated"] == (server["server_type"] == "cx23")), "{servers:#?}");
    cloud.check(2).await;
}

#[tokio::test]
async fn a_fleet_by_size_keeps_to_its_ranges_and_passes_over_what_is_retired_or_sold_out() {
    let cloud = Cloud::without_machines(&[]).await;
    let keeping_one = |hetzner: Value| with(by_size(hetzner), json!({"nodes": {"min": 1, "max": 1}}));
    cloud.hetzner.with(|project| project.dedicated_cores = 8);
    for (hetzner, sold_out, is_listed, expected, orders) in [
        // The retired cx11 and the Arm cax11 would cost less than some of these.
        (json!({"cpu": {"max": 8}}), vec![], true, "cx23 in nbg1", 1),
        (json!({"cpu": {"max": 8}, "arch": "arm64"}), vec![], true, "cax11 in nbg1", 1),
        (json!({"cpu": {"max": 8}, "cpu_type": "Dedicated"}), vec![], true, "ccx13 in nbg1", 1),
        (json!({"memory": {"min": "6GB", "max": "8GB"}}), vec![], true, "ccx13 in nbg1", 1),
        (json!({"cpu": {"min": 4}}), vec![("cx43", "nbg1")], true, "cx43 in fsn1", 1),
        (json!({"cpu": {"min": 2}}), vec![("cx23", "nbg1"), ("cx23", "fsn1")], true, "cx43 in nbg1", 1),
        (json!({"cpu": {"min": 2}}), vec![("cx23", "nbg1"), ("cx23", "fsn1")], false, "cx43 in nbg1", 3),
    ] {
        cloud.hetzner.with(|project| {
            project.sold_out = sold_out.iter().copied().collect();
            project.lists_sold_out = is_listed;
            project.log.clear();
        });
        let applied = cloud.put(&keeping_one(hetzner.clone())).await.succeeded();
        assert_eq!(described(applied["servers"].as_array().unwrap()), [expected], "{hetzner}");
        assert_eq!(cloud.hetzner.with(|project| project.calls("POST /servers")), orders, "{hetzner}");
        cloud.delete().await;
    }

    let failed = cloud.put(&keeping_one(json!({"cpu": {"min": 64}}))).await.job_ended("failed");
    assert_mentions(&failed["error"]["message"], "no amd64 server that Hetzner sells in `nbg1` fits `cpu`");
    let misspelt = cloud.put(&keeping_one(json!({"cpu": {"min": 2}, "locations": ["fsn", "hel1"]}))).await.succeeded();
    assert_eq!(misspelt["warnings"], json!(["hetzner.locations: Hetzner sells no server in `fsn`"]));
    cloud.check(1).await;
}
