//! A real machine, set up as a fleet's servers are: Docker's folder is on XFS with quotas.

use davit_tests::lab::{HOST, Vm, run};
use davit_tests::stack::Stack;
use davit_tests::volumes::stateful;
use davit_tests::{assert_mentions, text};
use serde_json::{Value, json};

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
