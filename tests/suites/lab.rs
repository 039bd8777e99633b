//! The lab itself, and the demo that runs in it.

use davit_shared::model::time::Moment;
use davit_tests::lab::{Lab, Node, Process, Redis, image, run};
use davit_tests::until;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const DEMO: &str = env!("CARGO_BIN_EXE_demo");

fn descendants(pid: &str) -> Vec<String> {
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        tasks.filter_map(|task| std::fs::read_to_string(task.path().join("children")).ok()).collect();
    children.split_whitespace().flat_map(|child| descendants(child).into_iter().chain([child.to_owned()])).collect()
}

#[tokio::test]
async fn the_clock_of_one_redis_skips_and_stands_still_and_keys_expire_by_it() {
    const DAY: Duration = Duration::from_secs(24 * 3600);
    let lab = Lab::enter();
    let (mut redis, other) = (Redis::start(&lab).await, Redis::start(&lab).await);
    let time = |redis: &Redis| {
        let (seconds, micros): (i64, i64) = redis.call(&["TIME"]);
        Moment(seconds * 1000 + micros / 1000)
    };
    let before = Moment::now();
    redis.call::<()>(&["SET", "brief", "1", "EX", "3600"]);
    redis.clock.skip(DAY);
    assert!(redis.keys().is_empty());
    redis.restart(&lab).await;
    let (moved, unmoved) = (time(&redis), time(&other));
    assert!((before + DAY..=Moment::now() + DAY).contains(&moved) && (before..=Moment::now()).contains(&unmoved));

    redis.clock.stop_at(before);
    redis.clock.skip(Duration::from_millis(1));
    assert_eq!([time(&redis), redis.clock.now()], [Moment(before.0 + 1); 2]);
}

#[tokio::test]
async fn the_demo_runs_on_a_lab_node() {
    let shown = run(Command::new(DEMO).arg("lab")).ok();
    for words in ["place", "pull", "create", "start", "health", image::PAGE, "deleted"] {
        assert!(shown.contains(words), "{shown}");
    }
}

#[tokio::test]
async fn the_demo_runs_on_the_users_docker_and_leaves_nothing() {
    let lab = Lab::enter();
    let node = Node::start(&lab, "laptop").await;
    let shown =
        run(&mut node.in_its_network(lab.command(DEMO).arg("docker").env("DOCKER_HOST", node.docker_host()))).ok();
    assert!(shown.contains(image::PAGE), "{shown}");
    let images = node.docker.list_images(None::<bollard::query_parameters::ListImagesOptions>).await.unwrap();
    assert_eq!(
        (node.containers().await.len(), images.len(), node.docker.list_networks(None).await.unwrap().len()),
        (0, 0, 3)
    );
}

#[tokio::test]
async fn a_lab_whose_owner_is_killed_leaves_no_process_and_no_cgroup() {
    let log = std::env::temp_dir().join(format!("davit-killed-demo-{}.log", std::process::id()));
    let mut demo = Process::spawn(Command::new(DEMO).arg("lab"), log.clone());
    demo.until_logged("PUT /v1/sandboxes").await;
    demo.until_logged("place").await;
    demo.signal(nix::sys::signal::Signal::SIGSTOP);
    let processes = descendants(&demo.id().to_string());
    let read = |pid: &String, file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let janitor = processes.iter().map(|pid| read(pid, "cmdline")).find(|line| line.contains("\0janitor\0")).unwrap();
    let cgroup = format!("{}-node", janitor.trim_end_matches('\0').rsplit('\0').next().unwrap());
    let cgroups: Vec<PathBuf> =
        ["", "memory"].iter().map(|under| Path::new("/sys/fs/cgroup").join(under).join(&cgroup)).collect();
    assert!(processes.iter().any(|pid| read(pid, "comm") == "dockerd\n"));
    until("a container's cgroup", async || cgroups.iter().any(|path| path.exists())).await;

    demo.kill();
    std::fs::remove_file(log).unwrap();
    until("the processes to end", async || processes.iter().all(|pid| read(pid, "cmdline").is_empty())).await;
    until("the cgroups to go", async || !cgroups.iter().any(|path| path.exists())).await;
}
