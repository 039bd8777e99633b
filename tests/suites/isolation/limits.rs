//! Caps on CPU, processes and connections. The tests read how the kernel has throttled a container, and time nothing.

use super::NO_MAINTENANCE;
use davit_tests::lab::internet::ECHO_PORT;
use davit_tests::lab::{Engine, run};
use davit_tests::online::Online;
use davit_tests::stack::{Stack, web};
use davit_tests::{text, until};
use serde_json::{Value, json};

/// A container's cap in millicores, and how often the kernel has stopped it for reaching that.
async fn cap(stack: &Stack, sandbox: &Value) -> (Option<i64>, u64) {
    let (node, container) = (&stack.nodes[0], text(&sandbox["container"]));
    let host = node.inspect(container).await.host_config.unwrap();
    let options = bollard::query_parameters::StatsOptions { stream: false, one_shot: true };
    let stats = futures_util::StreamExt::next(&mut node.docker.stats(container, Some(options))).await.unwrap().unwrap();
    let throttled = stats.cpu_stats.unwrap().throttling_data.unwrap().throttled_periods.unwrap();
    (host.cpu_quota.filter(|quota| *quota > 0).map(|quota| quota * 1000 / host.cpu_period.unwrap()), throttled)
}

fn capped(cpu_max: Value) -> Value {
    web(json!({"resources": {"cpu": "10m", "cpu_max": cpu_max, "memory": "32Mi"}}))
}

#[tokio::test]
async fn a_hog_is_throttled_at_its_cap_which_changes_in_place() {
    let stack = Stack::start().await;
    let sandbox = stack.put("a", &capped(json!("200m"))).await.succeeded();
    stack.api.post("/v1/sandboxes/a/processes", &json!({"command": "while :; do :; done"})).await.expect(201);
    let before = cap(&stack, &sandbox).await.1;
    until("the hog to be throttled", async || cap(&stack, &sandbox).await.1 > before + 5).await;
    let stats = stack.api.read("/v1/sandboxes/a/stats").await;
    assert!(stats["cpu"].as_f64().unwrap() < 0.3, "{stats}");

    // A cap may be more than the node has.
    for (cpu_max, millicores) in [(json!(64), Some(64_000)), (Value::Null, None)] {
        assert_eq!(stack.put("a", &capped(cpu_max)).await.succeeded()["container"], sandbox["container"]);
        let (found, before) = cap(&stack, &sandbox).await;
        stack.api.read("/v1/sandboxes/a/stats").await;
        assert_eq!((found, cap(&stack, &sandbox).await.1), (millicores, before));
    }
}

#[tokio::test]
async fn a_projects_default_and_ceiling_reach_new_containers_restarted_ones_and_its_pools() {
    let stack = Stack::start().await;
    let early = stack.put("early", &capped(json!(8))).await.succeeded();
    stack.put_template("t", &web(json!({"pool": {"min": 1}}))).await;
    stack.until_pool("t", 1).await;
    run(&mut stack.cli(&["project", "set", "default", "--cpu-max-default", "500m", "--cpu-max-ceiling", "2"])).ok();

    let refusal = stack.put("over", &capped(json!(3))).await.problem(403, "forbidden");
    assert_eq!(refusal["errors"][0]["path"], "resources.cpu_max");
    let step = davit_tests::flows::step("a", "true", json!({"resources": {"cpu": 3}}));
    let refusal = stack.api.post("/v1/flows", &json!({"steps": [step]})).await.problem(403, "forbidden");
    assert_eq!(refusal["errors"][0]["path"], "steps[0].resources.cpu");

    stack.until_pool("t", 1).await;
    let warm = stack.put("warm", &json!({"template": "t"})).await.succeeded();
    let own = stack.put("own", &capped(json!(1))).await.succeeded();
    stack.act("early", "restart").await.succeeded();
    let caps = [cap(&stack, &warm).await.0, cap(&stack, &own).await.0, cap(&stack, &early).await.0];
    assert_eq!((&warm["warm"], caps), (&json!(true), [Some(500), Some(1000), Some(2000)]));
}

/// The kernel's own count of a running container's CPU time, in seconds.
async fn cpu_seconds(stack: &Stack, sandbox: &Value) -> f64 {
    let options = bollard::query_parameters::StatsOptions { stream: false, one_shot: true };
    let mut samples = stack.nodes[0].docker.stats(text(&sandbox["container"]), Some(options));
    let stats = futures_util::StreamExt::next(&mut samples).await.unwrap().unwrap();
    stats.cpu_stats.unwrap().cpu_usage.unwrap().total_usage.unwrap() as f64 / 1e9
}

#[tokio::test]
async fn usage_has_the_cpu_that_was_used_once_even_by_a_container_that_ended_with_no_sidecar_there() {
    let often = [("DAVIT_DISK_CHECK_INTERVAL", "300ms")];
    let mut stack = Stack::with_nodes(&[json!({})], &often).await;
    let sandbox = stack.put("a", &web(json!({"restart": "never"}))).await.succeeded();
    stack.retire_sidecar().await;
    stack.exec(&sandbox, "head -c 100000000 /dev/zero | sha512sum");
    let kernel = cpu_seconds(&stack, &sandbox).await;
    // The monitor samples at least once a second.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    stack.nodes[0].cli(&["kill", text(&sandbox["container"])]).ok();
    stack.sidecar = stack.another_sidecar(&often);

    let used = |usage: &Value| {
        usage["items"].as_array().unwrap().iter().map(|it| it["cpu_used_seconds"].as_f64().unwrap()).sum::<f64>()
    };
    stack.api.watch("/v1/usage", |usage| used(usage) >= kernel - 0.01).await;
    stack.api.next_pass("volumes").await;
    let usage = stack.api.read("/v1/usage").await;
    assert!(kernel > 0.1 && used(&usage) < kernel + 0.1, "the kernel counted {kernel}: {usage:#}");

    let (store, node) = (stack.redis.store(), stack.node_name("n1").await.id);
    let batch = [(format!("default:sandbox:{}", text(&sandbox["id"])), 5000)].into();
    for _ in 0..2 {
        store.count_cpu(&node, "repeated", &batch).await.unwrap();
    }
    assert_eq!((used(&stack.api.read("/v1/usage").await) - used(&usage)).round(), 5.0);
}

/// A script that takes up to `most` of something, by the Python expression `take`, and prints how many it got.
fn take_up_to(most: u32, take: &str) -> String {
    let script = format!(
        "import os, resource, signal, socket\n\
         resource.setrlimit(resource.RLIMIT_NOFILE, (4500, 4500))\n\
         address, held = socket.gethostbyname('files.test'), []\n\
         try:\n\
         \x20while len(held) < {most}: held.append({take})\n\
         except OSError: pass\n\
         print(len(held))\n\
         for it in held: it.close() if hasattr(it, 'close') else (os.kill(it, signal.SIGKILL), os.wait())"
    );
    format!("python3 -c \"{script}\"")
}

#[tokio::test]
async fn processes_and_connections_are_refused_past_their_limits() {
    let Online { internet: _internet, stack } = Online::with_settings(&[Engine::Docker26], &[NO_MAINTENANCE]).await;
    let image = stack.registry.push_debian("debian", json!({})).await;
    let spec = json!({"image": image, "resources": {"memory": "32Mi", "memory_max": "2Gi"}});
    let sandbox = stack.put("a", &spec).await.succeeded();
    let processes = take_up_to(2200, "os.posix_spawn('/bin/sleep', ['sleep', '900'], {})");
    let connections = take_up_to(4200, &format!("socket.create_connection((address, {ECHO_PORT}))"));
    let count = async |script: &str| stack.shell("a", script).await.trim().parse::<u32>().unwrap();
    let counts = (count(&processes).await, count(&connections).await);
    assert!(matches!(counts, (2000..2048, 4000..=4096)), "{counts:?}");

    let node = &stack.nodes[0];
    node.cli(&["update", "--pids-limit", "-1", text(&sandbox["container"])]).ok();
    node.shell("iptables -F $(iptables -S | awk '/^-N .*limit-4096$/ { print $2 }')").ok();
    assert_eq!((count(&processes).await, count(&connections).await), (2200, 4200));
}
