//! A snapshot and a restore, beside `tar` over OpenSSH through `zstd`.

use crate::{Spread, duel, timed};
use davit_tests::lab::{Bucket, run};
use davit_tests::stack::Stack;
use davit_tests::volumes::stateful;
use davit_tests::{text, until};
use serde_json::{Value, json};
use std::time::Duration;

const ROUNDS: usize = 5;
const SPEED: f64 = 0.8;
/// A script that writes a third each of text, programs and what does not compress, in 2,000 small files and two large
/// ones.
const FILL: &str = "mkdir text; head -c 128M <(seq -f 'row %.0f of a log, which compresses well' 9999999) | split -a4 -n r/2000 - text/
    head -c 128M <(while cat /usr/bin/* 2>/dev/null; do :; done) > programs; head -c 128M /dev/urandom > noise";

async fn at_rest(stack: &Stack) {
    until("the sidecar to rest", async || stack.api.read("/v1/status").await["queue"]["leased"] == 0).await;
}

async fn snapshot(stack: &Stack) -> Duration {
    let (taken, took) = timed(stack.snapshot("data", json!({}))).await;
    stack.api.delete(&format!("/v1/snapshots/{}?wait=60s", text(&taken.succeeded()["id"]))).await.succeeded();
    at_rest(stack).await;
    took
}

/// Times a restore from the request until the files are there, which leaves out the start of the container.
async fn restore(stack: &Stack, snapshot: &Value) -> Duration {
    let job =
        stack.put("fork", &stateful(json!({}), json!({"from_snapshot": snapshot["id"]}))).await.succeeded()["job"]
            .take();
    let filled = job["phases"].as_array().unwrap().iter().find(|it| it["phase"] == "create").unwrap();
    let [began, ended] = [&job["created_at"], &filled["at"]].map(|at| text(at).parse::<jiff::Timestamp>().unwrap());
    stack.delete("fork").await;
    until("its volume to go", async || stack.api.list("/v1/volumes").await.len() == 1).await;
    ended.duration_since(began).unsigned_abs()
}

fn report(name: &str, [ours, theirs]: [Spread; 2], target: Option<f64>) -> bool {
    let (speed, shown) = (theirs.median / ours.median, target.map(|it| format!("at least {it}")).unwrap_or_default());
    row!("| {name}, beside `ssh tar` and `zstd` | {ours} | {theirs} | {speed:.2} of its speed | {shown} |");
    target.is_none_or(|target| speed >= target)
}

pub async fn copies(stack: &mut Stack) -> bool {
    stack.put("data", &stateful(json!({}), json!({}))).await.succeeded();
    stack.in_volume("data", FILL).await;
    let folder = stack.nodes[0].volume_folder(text(&stack.volume_of("data").await["id"]));
    let ssh = format!(
        "ssh -F none -i {} -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null root@{}",
        stack.lab.ssh_key().display(),
        stack.nodes[0].address
    );
    let (bucket, local) = (Bucket::start(&stack.lab).await, format!("file://{}", stack.lab.path("store").display()));
    let (folder, mut met) = (folder.display(), true);
    for (store, settings, target) in
        [("a folder", vec![("DAVIT_STORE_URL", &*local)], Some(SPEED)), ("S3", bucket.settings(), None)]
    {
        stack.restart_sidecar(&[settings, vec![("DAVIT_LOG", "warn")]].concat());
        let shell = |script: String| run(stack.lab.command("bash").args(["-o", "pipefail", "-c", &script])).ok();
        let save =
            async || timed(async { shell(format!("{ssh} tar -c -C {folder} . | zstd -qf -o peer.zst")) }).await.1;
        let load = async || {
            let took = timed(async {
                shell(format!(
                    "zstd -dc peer.zst | {ssh} 'mkdir {folder}.peer && tar -x -C {folder}.peer && sync -f {folder}'"
                ))
            })
            .await
            .1;
            shell(format!("rm -r {folder}.peer"));
            took
        };
        met &=
            report(&format!("Snapshot to {store}"), duel(ROUNDS, async || snapshot(stack).await, save).await, target);
        let kept = stack.snapshot("data", json!({})).await.succeeded();
        met &= report(
            &format!("Restore from {store}"),
            duel(ROUNDS, async || restore(stack, &kept).await, load).await,
            target,
        );
        let (ours, theirs) = (
            kept["contents"]["stored_bytes"].as_f64().unwrap(),
            stack.lab.path("peer.zst").metadata().unwrap().len() as f64,
        );
        eprintln!("stored: {:.3} times the peer's bytes", ours / theirs);
        let peak = stack.sidecar.peak_mib();
        row!("| Sidecar's peak memory, copying to and from {store} | {peak:.0} MiB | | | under 100 |");
        met &= peak < 100.0;
    }
    stack.delete("data").await;
    met
}
