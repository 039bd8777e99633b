//! A fleet whose Redis is restored from a backup.

use super::*;
use davit_tests::lab::run_beside;

#[tokio::test]
async fn a_restored_fleet_takes_back_its_newer_servers_and_gives_none_up_until_the_restore_is_finished() {
    let eager = [("DAVIT_MAINTENANCE_INTERVAL", "1s"), ("DAVIT_ORPHAN_GRACE", "1s")];
    let cloud = Cloud::start(&[&eager[..], &[("DAVIT_STORE_URL", "file:///tmp/davit-lab/store")]].concat()).await;
    let (stack, api) = (&cloud.stack, &cloud.api);
    let settings: Vec<_> = cloud.settings.iter().map(|(name, value)| (*name, value.as_str())).collect();
    let davit =
        async |arguments: &[&str]| run_beside(&mut stack.lab.configured(arguments, &stack.redis, &settings)).await;
    cloud.put(&fleet(json!({"min": 1, "max": 2, "slots": 1}), json!({}))).await.succeeded();
    cloud.until_servers(1, "joined").await;
    davit(&["backup", "create"]).await.ok();

    // One sandbox is on a server that the backup has as empty, and the other on a server that it does not have.
    for name in ["a", "b"] {
        stack.put(name, &web(json!({}))).await.succeeded();
        stack.shell(name, &format!("echo {name} >/note")).await;
    }
    let ids = || Vec::from_iter(cloud.hetzner.servers().iter().map(|server| server.id));
    let (bought, newer) = (ids(), stack.sandbox("b").await["node"].clone());
    stack.redis.call::<()>(&["FLUSHALL"]);
    stack.redis.clock.skip(Duration::from_secs(7200));
    let report = davit(&["restore"]).await.ok();
    assert!(report.contains("container"), "{report}");
    cloud.until_servers(2, "joined").await;
    api.read(&format!("/v1/nodes/{}", text(&newer))).await;
    cloud.put(&fleet(json!({"max": 2, "slots": 1}), json!({}))).await.succeeded();
    api.delete(EU).await.problem(409, "on_hold");
    for _ in 0..2 {
        assert_eq!(api.next_pass("servers").await["without_record"], 0);
    }
    assert_eq!((ids(), cloud.decisions("scale_down").await), (bought.clone(), Vec::new()));
    assert_eq!(davit(&["restore"]).await.ok().matches("it is running").count(), 2);

    davit(&["restore", "--finish"]).await.ok();
    let mut notes = BTreeSet::new();
    for root in api.list("/v1/volumes?all=true").await {
        stack.put("again", &web(json!({"attach": root["id"]}))).await.succeeded();
        notes.insert(stack.shell("again", "cat /note").await);
        stack.delete("again").await;
    }
    assert_eq!(notes, ["a\n".into(), "b\n".into()].into());
    until("the servers to be given back", async || ids().is_empty()).await;
    cloud.check(2).await;
}
