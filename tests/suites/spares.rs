//! Spare networks: a container that joins one is like any other, and what is made ahead is bounded and cleaned up.

use davit_tests::flows::{each, step};
use davit_tests::lab::{Engine, HOST, Node, Registry};
use davit_tests::online::Online;
use davit_tests::stack::{Stack, serve, web, with};
use davit_tests::{assert_mentions, text, until};
use futures_util::future::join_all;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::time::Duration;

const NO_MAINTENANCE: (&str, &str) = ("DAVIT_MAINTENANCE_INTERVAL", "1h");
const MAINTENANCE: (&str, &str) = ("DAVIT_MAINTENANCE_INTERVAL", "500ms");
/// Prints the host name as the kernel, the variable and the two files have it.
const NAMES: &str =
    "echo $(hostname) $(env | sed -n s/^HOSTNAME=//p) $(cat /etc/hostname) $(grep -c -w $(hostname) /etc/hosts)";

/// Has the node hold spares for this many sandboxes like `spec`.
async fn stock(stack: &Stack, count: usize, spec: &Value) {
    let names = Vec::from_iter((0..count).map(|index| format!("first-{index}")));
    join_all(names.iter().map(async |name| stack.put(name, spec).await.succeeded())).await;
    join_all(names.iter().map(|name| stack.delete(name))).await;
    stack.until_spares().await;
}

async fn has_joined(node: &Node, container: &Value) -> bool {
    node.inspect(text(container)).await.host_config.unwrap().network_mode.unwrap().starts_with("container:")
}

/// Starts a sandbox, which must find a spare.
async fn put_on_spare(stack: &Stack, name: &str, spec: &Value) -> Value {
    let sandbox = stack.put(name, spec).await.succeeded();
    assert!(has_joined(stack.node_of(&sandbox), &sandbox["container"]).await);
    sandbox
}

/// The running spares that no container has joined.
async fn waiting(node: &Node) -> BTreeSet<String> {
    let containers = Vec::from_iter(node.containers().await.into_iter().flat_map(|it| it.names.unwrap()));
    let is_waiting = |(name, running): &(String, bool)| *running && !containers.contains(&format!("/{name}"));
    node.infra_containers().into_iter().filter(is_waiting).map(|(name, _)| name).collect()
}

async fn lives_like_any_other(engine: Engine, user: &str) {
    let stack = Stack::with_engines(&[engine]).await;
    let node = &stack.nodes[0];
    stock(&stack, 1, &web(json!({}))).await;
    let spec =
        web(json!({"user": user, "workdir": "/work", "command": format!("{NAMES} >> /work/names; {}", serve())}));
    let sandbox = put_on_spare(&stack, "a", &spec).await;
    let (container, infra) = (text(&sandbox["container"]), format!("{}-network", text(&sandbox["container"])));
    stack.fetch(&sandbox).await.unwrap();
    assert_eq!(stack.shell("a", &format!("cat /work/names; {NAMES}")).await, "a a a 1\n".repeat(2));
    let process = node.inspect(&infra).await.state.unwrap().pid.unwrap();
    assert_mentions(&json!(node.shell(&format!("cat /proc/{process}/status")).ok()), "CapPrm:\t0000000000000000");

    stack.act("a", "stop").await.succeeded();
    until("the network to end with its container", async || !node.infra_containers()[container]).await;
    assert_eq!(stack.act("a", "start").await.succeeded()["endpoints"], sandbox["endpoints"]);
    node.cli(&["kill", container]).ok();
    stack.watch("a", |sandbox| sandbox["restarts"] == 1 && sandbox["state"] == "ready").await;
    stack.fetch(&sandbox).await.unwrap();
    assert_eq!(stack.shell("a", "cat /work/names").await, "a a a 1\n".repeat(3));

    stack.until_spares().await;
    let updated = put_on_spare(&stack, "a", &with(spec, json!({"env": {"A": "1"}}))).await;
    assert_eq!(stack.shell("a", "cat /work/names").await, "a a a 1\n".repeat(4));
    assert_ne!(updated["endpoints"], sandbox["endpoints"]);
    stack.delete("a").await;
    stack.until_spares().await;
    let left = node.infra_containers();
    assert!(left.len() == 1 && !left.contains_key(container) && !left.contains_key(text(&updated["container"])));
    stack.check().await;

    stack.api.delete("/v1/nodes/n1?wait=60s").await.succeeded();
    let all = "docker ps -aq; docker volume ls -q; docker images -q davit.invalid/infra";
    assert_eq!(node.shell(all).ok(), "");
}

#[tokio::test]
async fn a_sandbox_that_joins_a_spare_has_its_name_and_its_ports_through_each_start() {
    lives_like_any_other(Engine::Docker26, "nobody").await;
}

#[tokio::test]
async fn spares_work_on_docker_20() {
    lives_like_any_other(Engine::Docker20, "nobody").await;
}

#[tokio::test]
async fn spares_work_with_the_containerd_store() {
    lives_like_any_other(Engine::Containerd, "nobody").await;
}

#[tokio::test]
async fn a_command_starts_or_fails_as_it_would_with_a_network_of_its_own() {
    let stack = Stack::start().await;
    let image = stack.registry.push_files("scripts", "1", &[("bin/bare", "echo bare \"$@\"\n")]).await;
    let wrapped = stack.registry.push_with("wrapped", json!({"Entrypoint": ["echo", "e"], "Cmd": ["c"]})).await;
    let cases = [
        (json!({"image": image, "command": ["bare", "a b", "$c"]}), 0, "bare a b $c"),
        (json!({"image": image, "command": ["missing"]}), 127, "missing failed: No such file"),
        (json!({"image": image, "command": ["/www/index.html"]}), 126, "Permission denied"),
        (json!({"image": image, "command": ["grep", "Sig[IB]", "/proc/self/status"]}), 0, "SigIgn"),
        (json!({"image": image, "command": ["env"], "env": {"HOSTNAME": "own"}}), 0, "HOSTNAME=own"),
        (json!({"image": wrapped}), 0, "e c"),
        (json!({"image": wrapped, "command": ["x"]}), 0, "e x"),
        (json!({"image": wrapped, "entrypoint": ["echo", "y"]}), 0, "y\n"),
    ];
    let mut printed = Vec::new();
    for is_joined in [false, true] {
        let run = async |(index, (spec, code, words)): (usize, &(Value, i64, &str))| {
            let name = format!("s{index}");
            stack.submit(&name, &with(spec.clone(), json!({"restart": "never", "resources": {"cpu": "10m"}}))).await;
            let ended = stack.watch(&name, |it| !it["last_exit"].is_null() || !it["error"].is_null()).await;
            assert!([&ended["last_exit"]["code"], &ended["error"]["exit_code"]].contains(&&json!(code)), "{ended:#}");
            let logs = stack.api.read(&format!("/v1/sandboxes/{name}/logs")).await;
            assert_mentions(&json!(format!("{}{}", text(&logs["stdout"]), text(&logs["stderr"]))), words);
            stack.delete(&name).await;
            BTreeSet::from_iter(text(&logs["stdout"]).lines().map(String::from))
        };
        let before = waiting(&stack.nodes[0]).await;
        assert_eq!(before.len(), if is_joined { cases.len() } else { 0 });
        printed.push(join_all(cases.iter().enumerate().map(run)).await);
        stack.until_spares().await;
        assert!(waiting(&stack.nodes[0]).await.is_disjoint(&before));
    }
    assert_eq!(printed[0], printed[1]);
}

#[tokio::test]
async fn a_sandbox_on_a_spare_is_under_the_firewall_and_its_own_rules_from_its_first_instruction() {
    let Online { internet, stack } = Online::with_settings(&[Engine::Docker26], &[NO_MAINTENANCE]).await;
    stock(&stack, 2, &web(json!({}))).await;
    ["files.test", "other.test"].iter().for_each(|host| internet.put(&format!("{host}/page"), "page\n"));
    let beside = put_on_spare(&stack, "beside", &web(json!({}))).await;
    let address = stack.shell("beside", "hostname -i").await;
    let targets =
        ["files.test/page", "other.test/page", &format!("{}:8080", address.trim()), &format!("{HOST}:5000/v2/")];
    let tries = targets.map(|it| format!("timeout 5 wget -q -O- http://{it} 2>/dev/null || echo refused")).join("; ");
    let network = json!({"egress": "deny", "allow": ["files.test"]});
    let command = format!("{{ {tries}; }} > /tmp/first; {}", serve());
    put_on_spare(&stack, "a", &web(json!({"network": network, "command": command}))).await;
    assert_eq!(stack.shell("a", "cat /tmp/first").await, "page\nrefused\nrefused\nrefused\n");
    assert_eq!(
        stack.shell("beside", &tries).await,
        format!("page\npage\n{}refused\n", stack.fetch(&beside).await.unwrap())
    );

    stack.nodes[0].shell("iptables -t mangle -F PREROUTING").ok();
    assert_eq!(stack.shell("a", &tries).await, "page\npage\nrefused\nrefused\n");
}

#[tokio::test]
async fn a_sandbox_whose_infra_container_is_killed_or_removed_or_whose_node_reboots_gets_a_network_again_and_keeps_its_files()
 {
    let mut stack = Stack::with_nodes(&[json!({})], &[("DAVIT_HEARTBEAT_INTERVAL", "500ms")]).await;
    let (node, spec) = (&stack.nodes[0], web(json!({"health": null})));
    stock(&stack, 1, &spec).await;
    let sandbox = put_on_spare(&stack, "a", &spec).await;
    let infra = format!("{}-network", text(&sandbox["container"]));
    stack.shell("a", "echo kept > /file").await;
    node.cli(&["kill", &infra]).ok();
    stack.watch("a", |sandbox| sandbox["restarts"] == 1 && sandbox["state"] == "ready").await;
    stack.fetch(&sandbox).await.unwrap();

    stack.nodes[0].cut_power().await;
    stack.nodes[0].power_on(&stack.lab).await;
    stack.watch("a", |sandbox| sandbox["restarts"] == 2 && sandbox["state"] == "ready").await;
    stack.fetch(&sandbox).await.unwrap();

    let node = &stack.nodes[0];
    node.cli(&["rm", "--force", &infra]).ok();
    let replaced = stack.watch("a", |it| it["container"] != sandbox["container"] && it["state"] == "ready").await;
    stack.fetch(&replaced).await.unwrap();
    assert_eq!(stack.shell("a", "cat /file").await, "kept\n");
    until("the old container to go", async || node.containers().await.len() == 1).await;
    stack.check().await;
}

#[tokio::test]
async fn spares_are_bounded_and_go_when_they_are_old_dead_unwanted_or_not_on_record() {
    let mut stack = Stack::with_nodes(&[json!({"spare_networks": 2})], &[NO_MAINTENANCE]).await;
    stock(&stack, 3, &web(json!({}))).await;
    let first = waiting(&stack.nodes[0]).await;
    assert_eq!(first.len(), 2);
    let portless = web(json!({"ports": [], "health": null}));
    stock(&stack, 1, &portless).await;
    let second = waiting(&stack.nodes[0]).await;
    assert_eq!((second.len(), second.intersection(&first).count()), (2, 1), "another class takes the oldest's place");

    // A spare that has died is taken all the same, and its sandbox makes its own network.
    stack.nodes[0].shell("docker kill $(docker ps -q --filter label=davit.infra)").ok();
    let sandbox = stack.put("a", &web(json!({}))).await.succeeded();
    assert!(second.contains(text(&sandbox["container"])) && !has_joined(&stack.nodes[0], &sandbox["container"]).await);
    stack.fetch(&sandbox).await.unwrap();
    stack.until_spares().await;
    stack.restart_sidecar(&[MAINTENANCE]);
    let node = &stack.nodes[0];
    until("the dead spare to go", async || Vec::from_iter(node.infra_containers().into_values()) == [true]).await;

    let label = format!("--label=davit.infra={}", text(&stack.api.read("/v1/status").await["installation"]));
    for (name, label) in [("alloc_stray", &*label), ("alloc_foreign", "--label=davit.infra=davit_other")] {
        node.cli(&["create", &format!("--name={name}-network"), label, text(&sandbox["image"])]).ok();
    }
    until("the stray to go", async || !node.infra_containers().contains_key("alloc_stray")).await;
    assert_eq!(waiting(node).await.len(), 1);
    stack.redis.clock.skip(Duration::from_secs(24 * 3600));
    until("the old spare to go", async || waiting(node).await.is_empty()).await;

    stock(&stack, 1, &portless).await;
    assert_eq!(waiting(node).await.len(), 1);
    stack.put_node(node, json!({"spare_networks": 0})).await.succeeded();
    stock(&stack, 1, &portless).await;
    until("the spare to go", async || Vec::from_iter(node.infra_containers().into_keys()) == ["alloc_foreign"]).await;
    let refused = stack.put_node(node, json!({"spare_networks": 65})).await.problem(422, "invalid_spec");
    assert_mentions(&json!(refused.to_string()), "spare_networks");
    stack.check().await;
}

#[tokio::test]
async fn no_spare_stays_up_for_a_sandbox_that_was_never_made_or_cannot_start() {
    let stack = Stack::with_nodes(&[json!({})], &[NO_MAINTENANCE]).await;
    let node = &stack.nodes[0];
    stock(&stack, 1, &web(json!({}))).await;
    let first = waiting(node).await;
    stack.put("a", &web(json!({"image": Registry::image("missing:1")}))).await.job_ended("failed");
    stack.delete("a").await;
    stack.until_spares().await;
    assert!(node.infra_containers().len() == 1 && waiting(node).await.is_disjoint(&first));

    let sandbox = put_on_spare(&stack, "b", &web(json!({"user": "nobody"}))).await;
    node.cli(&["exec", "--user=0", text(&sandbox["container"]), "sed", "-i", "/nobody/d", "/etc/passwd"]).ok();
    stack.act("b", "stop").await.succeeded();
    stack.act("b", "start").await.job_ended("failed");
    until("its network to go down", async || !node.infra_containers()[text(&sandbox["container"])]).await;
}

#[tokio::test]
async fn a_stopped_sandbox_that_had_a_spare_gives_up_its_port_and_waits_for_it() {
    let stack = Stack::start().await;
    stock(&stack, 1, &web(json!({}))).await;
    let (node, sandbox) = (&stack.nodes[0], put_on_spare(&stack, "a", &web(json!({}))).await);
    let address = text(&sandbox["endpoints"][0]["address"]);
    stack.act("a", "stop").await.succeeded();
    let mut listen = node.in_its_network(stack.lab.command("busybox").args(["httpd", "-f", "-p", address]));
    let mut squatter = stack.lab.spawn("squatter", &mut listen);
    squatter.until_listening(&node.address, address.split_once(':').unwrap().1.parse().unwrap()).await;
    stack.api.call("/v1/sandboxes/a/start").await.expect(202);
    stack.until_waiting_for("a", "host port").await;
    drop(squatter);
    assert_eq!(stack.until_state("a", "ready").await["container"], sandbox["container"]);
    stack.fetch(&sandbox).await.unwrap();
}

#[tokio::test]
async fn a_step_that_runs_alone_joins_a_spare_and_the_others_share_their_flows_network() {
    let stack = Stack::start().await;
    let names = json!({"results": {"names": ".+"}});
    let steps = [
        step("alone", &format!("{NAMES}; test -x /dev/.davit/infra && echo joined; true"), names.clone()),
        step("web", &serve(), json!({"stage": "both", "background": true, "ports": [8080]})),
        step("client", "wget -q -O- web:8080", json!({"stage": "both", "depends_on": ["web"]})),
        step("aliased", "nslookup -type=a other >/dev/null", json!({"aliases": ["other"]})),
    ];
    for printed in [json!(["alone alone alone 1"]), json!(["alone alone alone 1", "joined"])] {
        let flow = stack.api.post("/v1/flows?wait=60s", &json!({"steps": steps})).await.succeeded();
        assert_eq!(each(&flow, "results")[0]["names"], printed);
        stack.until_spares().await;
        assert_eq!(stack.nodes[0].infra_containers().len(), 1);
    }
    stack.check_flows().await;
}
