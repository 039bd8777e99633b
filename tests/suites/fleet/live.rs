//! `davit doctor --live`, against the stand-ins.

use super::*;
use davit_shared::model::time::Moment;
use davit_tests::lab::{Bucket, Gateway, Registry, Zones, run_beside};
use nix::sys::signal::Signal;

#[tokio::test]
async fn doctor_live_buys_one_server_with_consent_reports_what_differs_and_leaves_nothing() {
    let mut cloud = Cloud::start(&[]).await;
    let lab = cloud.stack.lab.share();
    let (bucket, _zones) = tokio::join!(Bucket::start(&lab), Zones::start(&lab));
    let gateway = Gateway::start_at(([127, 0, 0, 1], 80).into(), &lab, &cloud.stack.redis, &[], &[]).await;
    cloud.restart_sidecar(&bucket.settings());
    let (stack, image) = (&cloud.stack, Registry::image("web:1"));
    let doctor = |flags: &[&str]| stack.cli(&[&["doctor", "--live", "--json", "--image", &image], flags].concat());
    let failures = |report: &str| {
        let findings: Vec<Value> = serde_json::from_str(report).unwrap();
        let failed = findings.iter().filter(|it| it["verdict"] == "failed");
        Vec::from_iter(failed.map(|it| text(&it["check"]).to_owned()))
    };
    let nothing_is_left = async || {
        assert!(cloud.hetzner.with(|project| project.servers.is_empty() && project.firewalls.is_empty()));
        for kind in ["sandboxes", "snapshots", "fleets", "nodes"] {
            assert_eq!(cloud.api.list(&format!("/v1/{kind}")).await, Vec::<Value>::new(), "{kind}");
        }
        assert_eq!(bucket.objects(""), Vec::<std::path::PathBuf>::new());
    };
    assert!(run(&mut doctor(&[])).failed().contains("Agree with --yes"));
    assert_eq!(cloud.hetzner.with(|project| project.calls("POST")), 0);

    stack.edge.tick(Moment::now().0).await;
    let report = run_beside(&mut doctor(&["--yes"])).await.ok();
    for check in ["Hetzner", "Server", "Commands", "Files", "Gateway", "Store", "Minute tick"] {
        assert!(report.contains(&format!("\"{check}\"")), "{report}");
    }
    assert_eq!(cloud.hetzner.with(|project| project.bought()), 1);
    nothing_is_left().await;

    // An interrupted trial cleans up too.
    cloud.hetzner.with(|project| project.boot_time = Duration::MAX);
    let mut trial = lab.spawn("doctor", &mut doctor(&["--yes"]));
    until("a second server", async || cloud.hetzner.servers().len() == 1).await;
    trial.signal(Signal::SIGINT);
    assert_eq!(trial.exit().await.code(), Some(1));
    nothing_is_left().await;

    cloud.hetzner.with(|project| project.boot_time = Duration::ZERO);
    drop(gateway);
    assert_eq!(failures(&run_beside(&mut doctor(&["--yes"])).await.stdout), ["Gateway"]);
    nothing_is_left().await;
}
