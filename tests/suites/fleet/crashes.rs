use super::*;

/// Makes a request of a sidecar that kills itself at this point, and has another sidecar finish the job. False if the
/// job had no such point.
async fn survives(
    cloud: &mut Cloud,
    point: u32,
    request: impl AsyncFnOnce(&Api) -> Reply,
    is_done: impl Fn(&Value) -> bool,
) -> bool {
    cloud.outwait_late_orders();
    cloud.restart_sidecar(&[("DAVIT_CRASH_AT", &point.to_string())]);
    let written = request(&cloud.api).await.expect(202);
    let by_id = format!("/v1/fleets/{}", text(&written["id"]));
    until("a crash, or the end", async || cloud.stack.sidecar.has_exited() || is_done(&cloud.api.read(&by_id).await))
        .await;
    let was_killed = cloud.stack.retire_sidecar().await;
    cloud.restart_sidecar(&[]);
    assert_eq!(cloud.api.job_of(&written).await["state"], "succeeded", "at point {point}");
    cloud.api.watch(&by_id, is_done).await;
    cloud.check(1).await;
    was_killed
}

/// Resizes the fleet to one server, in this state and with its node; or, with no state, to no server.
async fn resize(cloud: &mut Cloud, state: Option<&str>, point: u32) -> bool {
    let spec = fleet(json!({"min": usize::from(state.is_some()), "max": 1}), json!({}));
    let is_done = |fleet: &Value| {
        fleet["servers"][0]["state"].as_str() == state && (fleet["nodes"] == json!({})) == state.is_none()
    };
    survives(cloud, point, async |api| api.put(EU, &spec).await, is_done).await
}

#[tokio::test]
async fn a_purchase_and_a_fleets_deletion_survive_a_kill_at_each_call_and_write() {
    let mut cloud = Cloud::without_machines(&[]).await;
    for point in 1..100 {
        let buying = resize(&mut cloud, Some("booting"), point).await;
        let deleting =
            survives(&mut cloud, point, async |api| api.delete(EU).await, |fleet| fleet["state"] == "deleted").await;
        let left = cloud
            .hetzner
            .with(|project| (project.bought(), project.servers.len() + project.firewalls.len() + project.keys.len()));
        assert_eq!(left, (point as usize, 0), "at point {point}");
        if !buying && !deleting {
            return assert!(point > 18, "{point}");
        }
    }
    panic!("it never ran out of points");
}

/// Among the crash points are those between the drain and the delete.
#[tokio::test]
async fn a_join_and_a_release_survive_a_kill_at_each_call_and_write() {
    // The first crash points of a join and of a release are the fleet's check of its `Site`, and the purchase.
    const BEFORE_JOIN: u32 = 15;
    const BEFORE_RELEASE: u32 = 6;
    let mut cloud = Cloud::start(&[]).await;
    for round in 1..100 {
        let joining = resize(&mut cloud, Some("joined"), BEFORE_JOIN + round).await;
        let releasing = resize(&mut cloud, None, BEFORE_RELEASE + round).await;
        assert_eq!(cloud.hetzner.with(|project| project.bought()), round as usize);
        if !joining && !releasing {
            return assert!(round > 12, "{round}");
        }
    }
    panic!("it never ran out of points");
}
