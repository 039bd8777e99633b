//! The orchestrator host: `davit init`, the image, the compose file, the unit, and `davit doctor`.

use davit::init::SCRIPT_COMMANDS;
use davit_tests::hetzner::{ENDPOINT, StandIn, TOKEN};
use davit_tests::lab::{Edge, Lab, Node, Registry, davit_binary, generate_key, image, run, run_beside, source};
use davit_tests::stack::{Stack, web};
use davit_tests::{assert_mentions, text, until};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

const CERTIFICATES: &str = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    $new -subj /CN=lab -keyout ca.key -out ca.pem
    $new -subj /CN=redis -keyout host/tls/key.pem -out host/tls/cert.pem -CA ca.pem -CAkey ca.key \
      -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:redis.test
    chown 999 host/tls/*";

/// Imports the machine's own Redis under the name of Docker's image, which the lab cannot pull.
fn import_redis(lab: &Lab, node: &Node) {
    let program = run(lab.command("sh").args(["-c", "command -v redis-server"])).ok();
    image::add_program(&lab.path("redis-image"), program.trim().as_ref());
    let script = "cd $0; mkdir data; chown 999 data; tar -c . | docker import -c 'ENV PATH=/bin' - redis:7.4";
    run(node.command("sh").args(["-ec", script]).arg(lab.path("redis-image"))).ok();
}

#[tokio::test]
async fn what_init_writes_runs_a_sandbox_through_the_image_and_outlasts_a_power_cut() {
    let lab = Lab::enter();
    let (mut host, node, _registry) =
        tokio::join!(Node::start(&lab, "orchestrator"), Node::start(&lab, "n1"), Registry::start(&lab));
    let init = ["init", "host", "--redis-host", "redis.test", "--domain", "http://apps.test"];
    run(&mut lab.davit(&init)).ok();
    let read = |name: &str| std::fs::read_to_string(lab.path(name)).unwrap();
    let settings = read("host/.env");
    assert!(run(&mut lab.davit(&init)).failed().contains("exists") && read("host/.env") == settings);
    assert_eq!(lab.path("host/.env").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    run(lab.command("sh").args(["-ec", CERTIFICATES])).ok();
    lab.write("hosts", format!("{} redis.test\n", host.address));
    run(lab.command("mount").args(["--bind", "hosts", "/etc/hosts"])).ok();
    lab.write("id_ed25519.pub", read("host/authorized_keys"));

    import_redis(&lab, &host);
    let in_folder = |host: &Node, script: &str| host.shell_with_our_tools(&lab, &format!("cd host; {script}"));
    in_folder(&host, &format!("TMPDIR=$PWD {} {}", source("infra/image.sh").display(), davit_binary().display())).ok();
    in_folder(&host, "docker-compose up -d").ok();

    let secrets: BTreeMap<String, String> = serde_json::from_str(&read("host/worker-secrets.json")).unwrap();
    let bindings: Vec<_> = secrets.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let mut edge = Edge::worker_with(&lab, &bindings, Some(&lab.path("ca.pem"))).await;
    edge.api.key = secrets["DAVIT_ADMIN_KEY"].clone();
    let api = &edge.api;
    let until_healthy = async |host: &Node| {
        until("both health checks", async || host.cli(&["ps", "-qf", "health=healthy"]).ok().lines().count() == 2)
            .await;
    };
    until_healthy(&host).await;
    api.put("/v1/nodes/n1?wait=60s", &json!({"ssh": {"host": node.address}})).await.succeeded();
    let spec = web(json!({"public": true, "secrets": {"WORD": {"value": "hunter2"}}}));
    let sandbox = api.put("/v1/sandboxes/a?wait=60s", &spec).await.succeeded();
    let upload = api.request(reqwest::Method::PUT, "/v1/sandboxes/a/files?path=/www/note").body("uploaded");
    upload.send().await.unwrap().error_for_status().unwrap();
    let fetch =
        format!("curl -sf -H 'Host: {}' 127.0.0.1:7481/note", text(&sandbox["url"]).trim_start_matches("http://"));
    assert_eq!(host.shell(&fetch).ok(), "uploaded");
    assert!(api.warnings().await.iter().all(|code| code == "backup_on_same_host"));
    assert_eq!(host.cli(&["inspect", "-f", "{{.Config.User}}", "davit:latest"]).ok(), "65532:65532\n");

    let doctor = format!(
        ". ./admin.env; DAVIT_URL={} {} doctor",
        api.url.replace("127.0.0.1", davit_tests::lab::HOST),
        davit_binary().display()
    );
    let report = in_folder(&host, &doctor).ok();
    in_folder(&host, "docker-compose exec -T sidecar /davit backup create").ok();
    assert!(report.contains("ok       API") && report.contains("ok       Docker on node n1"), "{report}");
    let stranger = in_folder(&host, "redis-cli ping").stdout;
    let overreach = in_folder(&host, "redis-cli -u $(sed -n s/^REDIS_URL=//p gateway.env) flushall").stdout;
    assert!(stranger.starts_with("NOAUTH") && overreach.starts_with("NOPERM"), "{stranger} {overreach}");

    host.cut_power().await;
    host.power_on(&lab).await;
    until_healthy(&host).await;
    let ran = api.post("/v1/sandboxes/a/exec", &json!({"command": "echo $WORD"})).await.expect(200);
    assert_eq!(ran["stdout"], "hunter2\n");
    api.delete("/v1/sandboxes/a?wait=60s").await.succeeded();

    lab.write(
        "davit.service",
        read("host/davit-sidecar.service").replace("/usr/local/bin/davit", davit_binary().to_str().unwrap()),
    );
    let verified = run(lab.command("systemd-analyze").args(["verify", "./davit.service"]));
    assert!(verified.code == Some(0) && !verified.stderr.contains("davit.service"), "{verified:?}");
}

#[test]
fn the_acl_has_every_command_that_a_script_calls() {
    let find =
        |pattern, folder| run(std::process::Command::new("grep").args(["-rhoP", pattern]).arg(source(folder))).ok();
    // Only a backup runs `dump.lua`, whose commands are called by another name.
    let (in_lua, in_rust) =
        (find(r"call\('\K[A-Z]+", "shared/lua"), find(r#"(read|command)!\["\K[A-Z_]+"#, "shared/src"));
    let queries = find(r"QUERIES\.\K[A-Z_]+|\K[A-Z]+(?= = Queue\.)", "shared/lua");
    let commands = in_lua.lines().chain(in_rust.lines().filter(|name| queries.lines().all(|query| query != *name)));
    let allowed: Vec<_> = SCRIPT_COMMANDS.split_whitespace().collect();
    assert!(in_lua.lines().count() > 100 && in_rust.lines().count() > 100);
    commands.for_each(|command| assert!(allowed.contains(&command.to_lowercase().as_str()), "{command}"));
}

#[tokio::test]
async fn doctor_names_each_fault_and_its_fix() {
    let stack = Stack::start().await;
    let (lab, node, _hetzner) = (&stack.lab, &stack.nodes[0], StandIn::start(&stack.lab, &stack.redis.clock));
    let failures = async |settings: &[(&str, &str)]| {
        let usual = [
            ("HCLOUD_ENDPOINT", ENDPOINT),
            ("HCLOUD_TOKEN", TOKEN),
            ("DAVIT_URL", &stack.api.url),
            ("DAVIT_KEY", &stack.api.key),
        ];
        let ran =
            run_beside(&mut lab.configured(&["doctor", "--json"], &stack.redis, &[&usual, settings].concat())).await;
        let mut findings: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap();
        findings.retain(|finding| finding["verdict"] == "failed");
        assert!(ran.code == Some((!findings.is_empty()).into()) && !ran.stdout.contains("hunter2"), "{ran:?}");
        findings
    };
    assert_eq!(failures(&[]).await, [] as [Value; 0]);
    generate_key(&lab.path("other"));
    let (wrong_redis, other_key) =
        (stack.redis.url().replace("//", "//sidecar:hunter2@"), format!("{}A=", "B".repeat(42)));
    for (setting, value, check, fix) in [
        ("REDIS_URL", &*wrong_redis, "Redis", "password in REDIS_URL"),
        ("DAVIT_KEY", "hunter2", "API", "DAVIT_ADMIN_KEY"),
        ("DAVIT_SECRET_KEY", &other_key, "Secret key", "the same DAVIT_SECRET_KEY"),
        ("DAVIT_SSH_KEY_PATH", "none", "SSH key", "ssh-keygen"),
        ("DAVIT_SSH_KEY_PATH", "other", "SSH to node n1", "authorized_keys: ssh-ed25519 AAAA"),
        ("HCLOUD_TOKEN", "hunter2", "Hetzner", "Read & Write"),
        ("DAVIT_STORE_URL", "s3://bucket", "Store", "access keys"),
    ] {
        let found = failures(&[(setting, value)]).await;
        assert_eq!(found[0]["check"], check, "{found:?}");
        assert_mentions(&found[0]["fix"], fix);
    }
    node.shell("rm /var/run/docker.sock").ok();
    assert_eq!(failures(&[]).await[0]["check"], "Docker on node n1");

    let newcomer = run(lab
        .davit(&["doctor"])
        .env("PATH", "")
        .env("DOCKER_HOST", format!("unix://{}", lab.path("none").display())));
    assert!(
        newcomer.stdout.contains("start Docker") && newcomer.stdout.contains("apt install redis-server"),
        "{newcomer:?}"
    );
}
