//! A real machine, with systemd, cloud-init, cgroup v2, and Docker's folder on XFS with quotas.

use davit_tests::hetzner::{ENDPOINT, StandIn, TOKEN};
use davit_tests::lab::{HOST, Registry, Vm, run, run_beside};
use davit_tests::laptop::{DOMAIN, Laptop};
use davit_tests::stack::Stack;
use davit_tests::volumes::stateful;
use davit_tests::{assert_mentions, eventually, text};
use serde_json::{Value, json};
use std::time::Duration;

fn spec(disk: &str, size: &str) -> Value {
    stateful(json!({"size": size}), json!({"resources": {"memory": "64Mi", "disk": disk}}))
}

/// How many MiB fit in a new file, which has to be fewer than 200.
async fn fill(stack: &Stack, path: &str) -> u64 {
    let script = format!("dd if=/dev/zero of={path} bs=1M count=200 2>&1; echo; stat -c %s {path}");
    let printed = stack.shell("a", &script).await;
    assert_mentions(&json!(printed), "No space left on device");
    printed.lines().last().unwrap().parse::<u64>().unwrap() >> 20
}

#[tokio::test]
async fn limits_on_disk_are_hard_can_be_raised_and_outlast_a_restart_of_the_machine() {
    let stack = Stack::without_adding(0, &[("DAVIT_DISK_CHECK_INTERVAL", "2s")]).await;
    let (vm, image) = (Vm::start(&stack.lab).await, stack.registry.push("early", "1").await);
    let url = stack.api.url.replace("127.0.0.1", HOST);
    let script = run(&mut stack.cli(&["node", "join-script", "box", "--disk-quota", "--join-url", &url])).ok();
    vm.shell(&format!("docker pull {image}; cat >join <<'END OF SCRIPT'\n{script}\nEND OF SCRIPT")).ok();
    assert!(vm.shell("sh join").ok().contains("node box is ready"));
    assert_eq!(vm.shell("docker images -q | wc -l").ok(), "1\n", "what Docker had is kept");
    let node = stack.api.until_state("/v1/nodes/box", "healthy").await;
    assert!(node["capabilities"].as_array().unwrap().contains(&json!("disk_quota")), "{node:#}");
    assert!(node["disk"]["total"].as_u64().unwrap() > 11_000, "Docker has most of the 16 GiB: {node:#}");

    let container = stack.put("a", &spec("50Mi", "20Mi")).await.succeeded()["container"].take();
    // AppArmor and the quota's seccomp profile must let a container join a spare network.
    stack.until_spares().await;
    let joined = stack.put("b", &spec("50Mi", "20Mi")).await.succeeded()["container"].take();
    let options = "{{.AppArmorProfile}} {{.HostConfig.NetworkMode}}";
    let made_with = vm.shell(&format!("docker inspect -f '{options}' {}", text(&joined))).ok();
    assert!(made_with.starts_with("docker-default container:"), "{made_with}");
    assert_eq!(stack.shell("b", "hostname").await, "b\n");
    stack.delete("b").await;

    assert!((44..50).contains(&fill(&stack, "/one").await));
    assert_eq!(fill(&stack, "/data/one").await, 19);
    assert_eq!(stack.put("a", &spec("80Mi", "120Mi")).await.succeeded()["container"], container);
    assert!((29..=31).contains(&fill(&stack, "/two").await));
    assert!((99..=100).contains(&fill(&stack, "/data/more").await));
    let shown: u64 = stack.shell("a", "stat -f -c %b /data").await.trim().parse().unwrap();
    assert!(shown < 150 * 256, "a volume's file system is little larger than its size: {shown}");
    let stats = stack.api.read("/v1/sandboxes/a/stats").await;
    assert!(stats["disk_bytes"].as_u64().unwrap() > 75 << 20 && stats["disk_limit_bytes"] == 80 << 20, "{stats}");
    assert_eq!(stack.sandbox("a").await["restarts"], 0);

    // The root filesystem is full as it is mounted again, and can still be written to.
    vm.restart().await;
    stack.watch("a", |sandbox| sandbox["state"] == "ready" && sandbox["restarts"] != 0).await;
    assert_eq!(stack.shell("a", "rm /two; du -m /data/one | cut -f1").await, "20\n");
    assert_eq!(fill(&stack, "/data/two").await, 0);
    assert!((29..=34).contains(&fill(&stack, "/two").await));
    let usage = stack.api.watch("/v1/usage", |usage| usage["items"][0]["cpu_used_seconds"].as_f64() > Some(0.0)).await;
    assert!(usage["items"][0]["root_disk_mib_seconds"].as_f64() > Some(0.0), "{usage:#}");

    // A file's owner could otherwise charge it to a neighbour's quota. The rest of Docker's seccomp profile holds too.
    let root = format!("/proc/$(docker inspect -f '{{{{.State.Pid}}}}' {})/root", text(&container));
    let libraries = "$(ldd /usr/bin/chattr | grep -o '/[^ ]*')";
    stack.shell("a", "rm /two; mkdir /free /tools").await;
    vm.shell(&format!("cp /usr/bin/chattr {libraries} {root}/tools")).ok();
    let chattr = "/tools/ld-linux* --library-path /tools /tools/chattr";
    let tried =
        stack.shell("a", &format!("{chattr} +A /free && ! {chattr} -p 7 /free 2>&1 && ! unshare -U true 2>&1")).await;
    assert_eq!(tried.matches("not permitted").count(), 2, "{tried}");

    // Docker mounts this file from outside the quota, so the monitor steps in.
    let escape = "head -c 100000000 /dev/zero >> /etc/hosts";
    stack.api.post("/v1/sandboxes/a/processes", &json!({"command": escape})).await;
    assert_eq!(stack.until_state("a", "failed").await["last_exit"]["cause"], "disk_full");
    stack.delete("a").await;
    stack.api.watch("/v1/volumes", |page| page["items"] == json!([])).await;
    assert_eq!(vm.shell("ls /var/lib/docker/davit-volumes; losetup -n -O BACK-FILE").ok(), "/var/lib/docker.xfs\n");
}

#[tokio::test]
async fn cloud_init_runs_a_fleets_config_and_the_server_joins_with_hard_limits() {
    let mut stack = Stack::without_adding(0, &[]).await;
    let (hetzner, url) = (StandIn::start(&stack.lab, &stack.redis.clock), stack.api.url.replace("127.0.0.1", HOST));
    hetzner.with(|project| (project.boot_time, project.first_host) = (Duration::MAX, Some(200)));
    let for_fleets = [("HCLOUD_TOKEN", TOKEN), ("HCLOUD_ENDPOINT", ENDPOINT)];
    stack.restart_sidecar(&[for_fleets, [("DAVIT_JOIN_URL", &url), ("DAVIT_JOIN_SECRET", "lab-join-secret")]].concat());
    let script = "#!/bin/sh\necho \"{{ v1.instance_id }} it's #$((6 * 7))\" >/root/note\n";
    let fleet = json!({
        "hetzner": {"server_types": ["cx23"], "locations": ["fsn1"]}, "nodes": {"min": 1, "max": 1},
        "setup": {"script": script}, "scale": {"join_timeout": "30m"},
    });
    stack.api.put("/v1/fleets/eu?wait=60s", &fleet).await.succeeded();
    let server = eventually("an order", async || hetzner.servers().pop()).await;

    let seed = axum::Router::new()
        .route("/user-data", axum::routing::get(server.user_data))
        .route("/meta-data", axum::routing::get("instance-id: lab"))
        .route("/vendor-data", axum::routing::get(""));
    tokio::spawn(axum::serve(tokio::net::TcpListener::bind((HOST, 8000)).await.unwrap(), seed).into_future());
    let vm = Vm::with_cloud_init(&stack.lab, &format!("http://{HOST}:8000"));
    vm.until("test -e /var/lib/cloud/instance/boot-finished").await;
    assert_mentions(&json!(vm.shell("cat /var/log/cloud-init-output.log").ok()), "is ready");
    assert_eq!(vm.shell("cat note; stat -fc %T /sys/fs/cgroup").ok(), "{{ v1.instance_id }} it's #42\ncgroup2fs\n");
    stack.api.until_state(&format!("/v1/nodes/{}", server.name), "healthy").await;
    stack.put("a", &spec("50Mi", "20Mi")).await.succeeded();
    assert!((44..50).contains(&fill(&stack, "/one").await));
}

#[tokio::test]
async fn davit_up_works_for_a_user_with_sudo_and_outlasts_a_restart_as_does_the_systemd_unit() {
    let laptop = Laptop::start().await;
    let (vm, _registry) = tokio::join!(Vm::start(&laptop.lab), Registry::start(&laptop.lab));
    let user = "useradd -m -s /bin/bash ops; echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops; cp -r .ssh ~ops; chown -R ops ~ops";
    vm.shell(&format!("set -e; {}; {user}; systemctl disable --now docker.socket docker", laptop.surroundings())).ok();
    laptop.zones.point(&format!("*.{DOMAIN}"), Vm::ADDRESS);
    let up = run_beside(laptop.up(&format!("ops@{}", Vm::ADDRESS), DOMAIN).arg("--json")).await.ok();
    let page = text(&serde_json::from_str::<Value>(&up).unwrap()["page"]).to_owned();
    assert_eq!(laptop.page(&page).await, "Hello from a Davit sandbox.\n");

    let sandbox = davit_tests::stack::with(spec("50Mi", "20Mi"), json!({"kind": "sandbox", "name": "a"}));
    laptop.lab.write("a.json", sandbox.to_string());
    laptop.run(&["apply", "-f", "a.json"]).await.ok();
    let shell = async |script: &str| laptop.run(&["exec", "a", "sh", "-c", script]).await;
    assert!(shell("dd if=/dev/zero of=/big bs=1M count=60").await.stderr.contains("No space left on device"));
    shell("rm /big; echo kept >/note; sync").await.ok();

    // The unit takes the place of compose's sidecar, as the manual describes.
    let to_unit = "cd ~ops/davit-host; docker compose rm -sf sidecar; install -D -m 600 .env /etc/davit/.env
        cp davit-sidecar.service /etc/systemd/system; systemctl enable --now davit-sidecar";
    vm.shell(&format!("set -e; {to_unit}")).ok();
    vm.restart().await;
    vm.until("davit ping 127.0.0.1:7482 && davit ping 127.0.0.1:7483").await;
    eventually("the sandbox to be back", async || (shell("cat /note").await.stdout == "kept\n").then_some(())).await;
    assert_eq!(laptop.page(&page).await, "Hello from a Davit sandbox.\n");
    vm.until("ls /var/lib/davit-store/*/backups/*/manifest").await;
}
