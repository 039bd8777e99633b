//! A fork and an update, beside a cold start; a second snapshot, beside the first; and a distant store, beside a near one.

use crate::{contest, duel, millis, start, timed};
use davit_tests::lab::Bucket;
use davit_tests::stack::{Stack, web};
use davit_tests::{text, until};
use fastrand::Rng;
use serde_json::{Value, json};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, tcp};

const ROUNDS: usize = 15;
const COLD_STARTS: f64 = 2.0;
const LATENCY: Duration = Duration::from_millis(500);
const FILES: usize = 64;
const FILE_BYTES: usize = 16 << 20;
/// So many runs of this length are 1% of the files.
const RUNS: (usize, usize) = (40, 256 << 10);
const TICKER: &str = "while :; do read now _ </proc/uptime; echo $now; usleep 2000; done >/dev/shm/ticks 2>&1 &";
const LONGEST_GAP: &str =
    "awk 'NR > 1 && $1 - last > most { most = $1 - last } { last = $1 } END { print most }' /dev/shm/ticks";

fn write_noise(path: &Path, offset: usize, length: usize, rng: &mut Rng) {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    let file = File::options().create(true).truncate(false).write(true).open(path).unwrap();
    file.write_all_at(&bytes, offset as u64).unwrap();
}

async fn at_rest(stack: &Stack, volumes: usize) {
    until("the sidecar to rest", async || {
        stack.api.list("/v1/volumes?all=true").await.len() == volumes
            && stack.api.read("/v1/status").await["queue"]["leased"] == 0
    })
    .await;
}

pub async fn forks_and_updates(stack: &Stack) -> bool {
    let (content, paths) =
        ("x".repeat(100_000), (0..5000).map(|it| format!("usr/{}/{it}", it / 100)).collect::<Vec<_>>());
    let image =
        stack.registry.push_files("large", "1", &paths.iter().map(|it| (&**it, &*content)).collect::<Vec<_>>()).await;
    let (spec, mut rng) =
        (web(json!({"image": image, "resources": {"cpu": "10m", "memory": "128Mi"}})), Rng::with_seed(1));
    stack.put("parent", &spec).await.succeeded();
    let root = stack.root_of("parent").await;
    (0..200)
        .for_each(|number| write_noise(&root.join(format!("usr/{}/new-{number}", number % 50)), 0, 100_000, &mut rng));
    let count = "ls /usr/*/new-* | wc -l";
    let measure = async |turn| {
        let took = match turn {
            0 => start(stack, &spec).await,
            1 => {
                let body = json!({"name": "fork"});
                let took = timed(stack.api.post("/v1/sandboxes/parent/fork?wait=60s", &body)).await.1;
                assert_eq!(stack.shell("fork", count).await, "200\n");
                stack.delete("fork").await;
                took
            }
            _ => {
                let (updated, took) = timed(stack.patch("parent", json!({"env": {"A": fastrand::u64(..)}}))).await;
                assert_eq!(stack.shell(text(&updated.succeeded()["id"]), count).await, "200\n");
                took
            }
        };
        at_rest(stack, 0).await;
        millis(took)
    };
    let [cold, fork, update] = contest(2, ROUNDS, measure).await;
    stack.delete("parent").await;
    for (name, ours) in [("Fork", &fork), ("Update", &update)] {
        let ratio = ours.median / cold.median;
        row!(
            "| {name} with 20 MB of changes, beside a cold start | {ours} | {cold} | {ratio:.2} times | at most {COLD_STARTS} |"
        );
    }
    fork.median.max(update.median) <= COLD_STARTS * cold.median
}

/// Passes bytes on. With `delay`, the first bytes after each answer wait that long.
async fn relay(
    mut from: tcp::OwnedReadHalf,
    mut to: tcp::OwnedWriteHalf,
    is_answered: Arc<AtomicBool>,
    delay: Option<Duration>,
) {
    let mut buffer = vec![0; 1 << 20];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        if let (true, Some(delay)) = (is_answered.swap(delay.is_none(), Ordering::Relaxed), delay) {
            tokio::time::sleep(delay).await;
        }
        if to.write_all(&buffer[..length]).await.is_err() {
            return;
        }
    }
}

/// Starts a proxy that adds [`LATENCY`] to each request. Answers with its URL.
async fn distant(endpoint: &str) -> String {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), endpoint.replace("http://", ""));
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (client, server) = (client.into_split(), TcpStream::connect(&server).await.unwrap().into_split());
            let is_answered = Arc::new(AtomicBool::new(true));
            tokio::spawn(relay(client.0, server.1, is_answered.clone(), Some(LATENCY)));
            tokio::spawn(relay(server.0, client.1, is_answered, None));
        }
    });
    url
}

async fn snapshot(stack: &Stack) -> (Value, Duration) {
    let (taken, took) = timed(stack.act("large", "snapshots")).await;
    (taken.succeeded(), took)
}

async fn erase(stack: &Stack, snapshot: &Value) {
    stack.api.delete(&format!("/v1/snapshots/{}?wait=60s", text(&snapshot["id"]))).await.succeeded();
}

/// The ticker shows how long the sandbox was frozen, as its own processes saw it.
async fn second_snapshot(stack: &Stack, rng: &mut Rng) -> bool {
    let watched = async || {
        let ticker = stack.shell("large", &format!("{TICKER} echo $!")).await;
        let (taken, took) = snapshot(stack).await;
        let gap = stack.shell("large", &format!("usleep 50000; kill {}; {LONGEST_GAP}", ticker.trim())).await;
        (taken, millis(took), 1000.0 * gap.trim().parse::<f64>().unwrap())
    };
    let ((first, took, first_frozen), root) = (watched().await, stack.root_of("large").await);
    for _ in 0..RUNS.0 {
        write_noise(&root.join(rng.usize(..FILES).to_string()), rng.usize(..FILE_BYTES - RUNS.1), RUNS.1, rng);
    }
    let (second, _, frozen) = watched().await;
    let [all, added] =
        [&first, &second].map(|it| it["contents"]["stored_bytes"].as_f64().unwrap() / f64::from(1 << 20));
    let (stored, share) = (100.0 * added / all, frozen / took);
    row!(
        "| Stored for a second snapshot, beside the first | {added:.1} MiB | {all:.0} MiB | {stored:.1}% | under 3% |"
    );
    row!(
        "| Frozen for a second snapshot, beside the first's time | {frozen:.0} ms | {took:.0} ms | {share:.3} times | under 0.1 |"
    );
    row!("| Frozen for the first snapshot | {first_frozen:.0} ms | | | |");
    for taken in [first, second] {
        erase(stack, &taken).await;
    }
    stored < 3.0 && share < 0.1
}

pub async fn snapshots(stack: &mut Stack) -> bool {
    let (bucket, mut rng) = (Bucket::start(&stack.lab).await, Rng::with_seed(2));
    let near = [bucket.settings(), vec![("DAVIT_LOG", "warn")]].concat();
    let proxy = distant(near.iter().find(|(name, _)| name.ends_with("ENDPOINT")).unwrap().1).await;
    let far = [near.clone(), vec![("DAVIT_STORE_ENDPOINT", &*proxy)]].concat();
    stack.restart_sidecar(&near);
    stack.put("large", &web(json!({}))).await.succeeded();
    let root = stack.root_of("large").await;
    (0..FILES).for_each(|number| write_noise(&root.join(number.to_string()), 0, FILE_BYTES, &mut rng));
    let mut met = second_snapshot(stack, &mut rng).await;

    stack.sidecar.terminate();
    let sidecar_with = async |settings: &[(&str, &str)]| {
        let sidecar = stack.another_sidecar(settings);
        until("it to serve", async || stack.run("large", json!({"command": "true"})).await.status == 200).await;
        sidecar
    };
    let save = async |settings: &[(&str, &str)]| {
        let (mut sidecar, (taken, took)) = (sidecar_with(settings).await, snapshot(stack).await);
        erase(stack, &taken).await;
        sidecar.terminate();
        took
    };
    let saves = duel(3, async || save(&far).await, async || save(&near).await).await;
    let (mut sidecar, (kept, _)) = (sidecar_with(&near).await, snapshot(stack).await);
    sidecar.terminate();
    let restore = async |settings: &[(&str, &str)]| {
        let (mut sidecar, spec) = (sidecar_with(settings).await, web(json!({"from_snapshot": kept["id"]})));
        let (restored, took) = timed(stack.put("copy", &spec)).await;
        stack.delete(text(&restored.succeeded()["id"])).await;
        sidecar.terminate();
        took
    };
    let restores = duel(3, async || restore(&far).await, async || restore(&near).await).await;
    for (name, [far, near]) in [("Snapshot", saves), ("Restore", restores)] {
        let speed = near.median / far.median;
        row!(
            "| {name} with 500 ms for each request, beside none | {far} | {near} | {speed:.2} of its speed | at least 0.5 |"
        );
        met &= speed >= 0.5;
    }
    stack.restart_sidecar(&near);
    erase(stack, &kept).await;
    stack.delete("large").await;
    met
}
