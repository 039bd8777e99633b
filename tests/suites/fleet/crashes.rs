use super::*;
use nix::sys::signal::Signal;
use std::os::unix::process::ExitStatusExt;

/// Applies `min`, with a sidecar that kills itself at this point; another finishes. False if it never got there.
async fn resize(cloud: &mut Cloud, min: usize, state: &str, point: u32) -> bool {
    cloud.restart_sidecar(&[("DAVIT_CRASH_AT", &point.to_string())]);
    let written = cloud.api.put(EU, &fleet(json!({"min": min, "max": 1}), json!({}))).await.expect(202);
    let is_there = |fleet: Value| {
        let nodes: u64 = fleet["nodes"].as_object().unwrap().values().filter_map(Value::as_u64).sum();
        fleet["servers"].as_array().unwrap().len() == min
            && nodes == min as u64
            && (min == 0 || fleet["servers"][0]["state"] == state)
    };
    until("a crash, or the end", async || cloud.stack.sidecar.has_exited() || is_there(cloud.api.read(EU).await)).await;
    cloud.stack.sidecar.terminate();
    let was_killed = cloud.stack.sidecar.exit().await.signal() == Some(Signal::SIGKILL as i32);
    cloud.stack.redis.expire_leases();
    cloud.restart_sidecar(&[]);
    assert_eq!(cloud.api.job_of(&written).await["state"], "succeeded", "at point {point}");
    cloud.until_servers(min, state).await;
    cloud.check(1).await;
    was_killed
}

#[tokio::test]
async fn a_purchase_survives_a_kill_at_each_call_and_write() {
    let mut cloud = Cloud::without_machines(&[]).await;
    for point in 1..100 {
        let was_killed = resize(&mut cloud, 1, "booting", point).await;
        cloud.delete().await;
        let left = cloud
            .hetzner
            .with(|project| (project.bought(), project.servers.len() + project.firewalls.len() + project.keys.len()));
        assert_eq!(left, (point as usize, 0), "at point {point}");
        if !was_killed {
            return assert!(point > 18, "{point}");
        }
    }
    panic!("it never ran out of points");
}

/// Among the points are those between the drain and the delete.
#[tokio::test]
async fn a_join_and_a_release_survive_a_kill_at_each_call_and_write() {
    // The first points of each are the fleet's look at its site, and the purchase.
    const BEFORE_JOIN: u32 = 16;
    const BEFORE_RELEASE: u32 = 4;
    let mut cloud = Cloud::start(&[]).await;
    for round in 1..100 {
        let joining = resize(&mut cloud, 1, "joined", BEFORE_JOIN + round).await;
        let releasing = resize(&mut cloud, 0, "", BEFORE_RELEASE + round).await;
        assert_eq!(cloud.hetzner.with(|project| project.bought()), round as usize);
        if !joining && !releasing {
            return assert!(round > 12, "{round}");
        }
    }
    panic!("it never ran out of points");
}
