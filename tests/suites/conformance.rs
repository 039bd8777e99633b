//! What users see of any node, whichever driver it has. Each test here runs once on Docker, and once on Nomad.

use davit_tests::cluster::ephemeral;
use davit_tests::flows::{self, step};
use davit_tests::lab::{Gateway, Nomad, Registry, Terminal, image};
use davit_tests::services::each;
use davit_tests::stack::{Stack, serve, web, with};
use davit_tests::{assert_mentions, eventually, text, until};
use reqwest::Method;
use serde_json::{Value, json};

/// Text that Nomad's templates, its interpolation, HCL or a `.env` file would each change.
const AWKWARD: &str = "${node.unique.id} ${NOMAD_JOB_ID} $${a} %{ if x } {{ env \"HOME\" }} 'é\\n' # \"\n\tend ";

struct Site {
    nomad: Option<Nomad>,
    stack: Stack,
}

impl Site {
    async fn docker() -> Self {
        Self { nomad: None, stack: Stack::start().await }
    }

    async fn nomad() -> Self {
        let (stack, nomad) = Stack::with_cluster(2, &[]).await;
        Self { nomad: Some(nomad), stack }
    }

    async fn check(&self) {
        match &self.nomad {
            Some(nomad) => self.stack.check_cluster(nomad).await,
            None => self.stack.check().await,
        }
    }
}

macro_rules! on_each_driver {
    ($($test:ident),+ $(,)?) => {
        on_each_driver!(@on docker: $($test),+);
        on_each_driver!(@on nomad: $($test),+);
    };
    (@on $driver:ident: $($test:ident),+) => {
        mod $driver {
            $(#[tokio::test]
            async fn $test() {
                let site = super::Site::$driver().await;
                super::$test(&site).await;
                site.check().await;
            })+
        }
    };
}

on_each_driver!(
    a_sandbox_serves_runs_commands_stops_and_restarts,
    users_text_arrives_as_typed_and_the_image_gives_the_rest,
    a_container_that_cannot_run_says_why_and_costs_the_old_one_nothing,
    a_volume_outlasts_each_container_and_the_app_behind_a_shell_gets_its_stop_signal,
    a_warm_claim_gets_its_files_variables_and_hooks,
    a_replicas_tasks_and_a_flows_steps_reach_each_other_by_name,
    a_private_image_is_only_for_the_project_with_its_login,
    the_cli_follows_logs_opens_a_shell_and_forwards_a_port,
    postgres_keeps_its_rows_and_sudo_works_in_a_real_image,
);

async fn logs(stack: &Stack, query: &str) -> Value {
    stack.api.read(&format!("/v1/sandboxes/a/logs?{query}")).await
}

async fn a_sandbox_serves_runs_commands_stops_and_restarts(site: &Site) {
    let (stack, gateway) = (&site.stack, Gateway::start_in_dns(&site.stack.lab, &site.stack.redis).await);
    let command = format!("seq 3; echo warning >&2; {}", serve());
    let checks = json!([{"http": {"port": image::PORT}}, {"tcp": {"port": image::PORT}}, {"exec": "test -e /www"}]);
    let sandbox =
        stack.put("a", &ephemeral(json!({"command": command, "public": true, "health": checks}))).await.succeeded();
    assert_eq!(stack.fetch(&sandbox).await.unwrap(), image::PAGE);
    let url = text(&sandbox["url"]).to_owned();
    assert_eq!(gateway.page(&url).await, image::PAGE);

    let all = eventually("the logs", async || Some(logs(stack, "").await).filter(|it| it["stderr"] != "")).await;
    assert_eq!((&all["stdout"], &all["stderr"]), (&json!("1\n2\n3\n"), &json!("warning\n")));
    let stats = stack.api.read("/v1/sandboxes/a/stats").await;
    assert_eq!(stats["memory_limit_bytes"], 32 << 20);
    assert!(stats["memory_bytes"].as_u64() > Some(0) && stats["processes"].as_u64() >= Some(2), "{stats}");

    // The guest is reached through the API and through a gateway, and comes back if it is killed.
    assert_eq!(stack.shell("a", "hostname; grep NoNewPrivs /proc/self/status").await, "a\nNoNewPrivs:\t1\n");
    let large = "0123456789".repeat(300_000);
    let upload = stack.api.request(Method::PUT, "/v1/sandboxes/a/files?path=/tmp/large").body(large.clone());
    assert!(upload.send().await.unwrap().status().is_success());
    assert_eq!(stack.run("a", json!({"command": "kill -9 $PPID; sleep 9"})).await.body["exit_code"], 137);
    let way = stack.api.call("/v1/sandboxes/a/connect").await.body;
    let download =
        gateway.http.get(format!("{}/files?path=/tmp/large", text(&way["url"]))).bearer_auth(text(&way["token"]));
    assert!(download.send().await.unwrap().text().await.unwrap() == large);

    assert_eq!(stack.act("a", "stop").await.succeeded()["state"], "stopped");
    site.check().await;
    assert_mentions(&logs(stack, "").await["stdout"], "3\n");
    stack.run("a", json!({"command": "true"})).await.problem(409, "not_running");
    stack.act("a", "start").await.succeeded();
    assert_eq!(gateway.page(&url).await, image::PAGE);

    stack.run("a", json!({"command": "killall -9 httpd"})).await;
    let restarted = stack.watch("a", |it| it["restarts"] == 1 && it["state"] == "ready").await;
    assert_eq!((&restarted["last_exit"]["code"], &restarted["container"]), (&json!(137), &sandbox["container"]));
    assert_eq!(gateway.page(&url).await, image::PAGE);

    stack.patch("a", json!({"resources": {"memory": "48Mi"}})).await.succeeded();
    assert_eq!(stack.api.read("/v1/sandboxes/a/stats").await["memory_limit_bytes"], 48 << 20);
    stack.delete("a").await;
}

async fn users_text_arrives_as_typed_and_the_image_gives_the_rest(Site { stack, .. }: &Site) {
    stack.api.store_secret("awkward", AWKWARD).await;
    let script = r#"printf %s "$1" >/tmp/argument; pwd >/tmp/folder; echo started >/dev/stdout; exec sleep 999"#;
    let config = json!({"User": "nobody", "Entrypoint": ["sh", "-c", script, "sh"], "Cmd": ["the image's"], "WorkingDir": "/www"});
    let image = stack.registry.push_with("own", config).await;
    let plain = ephemeral(
        json!({"image": image, "ports": [], "health": null, "files": {"/tmp/argument": "", "/tmp/folder": ""}}),
    );
    let seen = async |script: &str| stack.shell("a", script).await;

    stack.put("a", &plain).await.succeeded();
    assert_eq!(
        seen("cat /tmp/argument /tmp/folder; id -u; echo $HOME $IMAGE").await,
        "the image's/www\n65534\n/ own\n"
    );
    assert_eq!(
        seen("env | grep -c -i -e nomad -e sha256; ls /").await,
        "0\nbin\ndev\netc\nproc\nsbin\nsys\ntmp\nwww\n"
    );
    assert_eq!(logs(stack, "").await["stdout"], "started\n");
    let as_root = stack.run("a", json!({"command": "id -u", "user": "root"})).await.expect(200);
    assert_eq!(as_root["stdout"], "0\n");

    let more = json!({
        "command": [AWKWARD],
        "env": {"PLAIN": AWKWARD},
        "secrets": {"SECRET": "awkward"},
        "files": {"/tmp/argument": "", "/tmp/folder": "", "/secrets/${NOMAD_JOB_ID}": AWKWARD},
        "workdir": "/new/${NOMAD_JOB_ID}",
        "init": false,
    });
    stack.put("a", &with(plain, more)).await.succeeded();
    assert_eq!(seen(r#"printf %s "$PLAIN" "$SECRET"; cat /tmp/argument /secrets/*"#).await, AWKWARD.repeat(4));
    assert_eq!(
        seen("cat /tmp/folder /proc/1/comm; stat -c %u . /secrets/*").await,
        "/new/${NOMAD_JOB_ID}\nsleep\n65534\n65534\n"
    );
}

async fn a_container_that_cannot_run_says_why_and_costs_the_old_one_nothing(Site { stack, .. }: &Site) {
    let error = async |name, more| stack.put(name, &ephemeral(more)).await.job_ended("failed")["job"]["error"].take();
    let hog = json!({"command": ["awk", "BEGIN { s = \"x\"; while (1) s = s s }"]});
    let (exited, killed, unknown, lost) = tokio::join!(
        error("exits", json!({"command": "echo its last words; exit 3"})),
        error("hog", hog),
        error("stranger", json!({"user": "nobody-else"})),
        error("lost", json!({"command": ["no-such-program"]})),
    );
    assert_eq!((&exited["exit_code"], &exited["logs"]), (&json!(3), &json!("its last words")), "{exited}");
    assert_eq!(killed["code"], "oom_killed", "{killed}");
    assert_eq!(unknown["code"], "container_rejected", "{unknown}");
    assert_mentions(&unknown["message"], "nobody-else");
    assert_eq!(lost["exit_code"], 127, "{lost}");
    assert_mentions(&lost["logs"], "no-such-program");

    stack.put("a", &ephemeral(json!({}))).await.succeeded();
    stack.shell("a", "touch /tmp/same").await;
    assert_eq!(error("a", json!({"image": Registry::image("web:none")})).await["code"], "image_not_found");
    stack.shell("a", "test -e /tmp/same").await;
}

async fn a_volume_outlasts_each_container_and_the_app_behind_a_shell_gets_its_stop_signal(site: &Site) {
    let stack = &site.stack;
    let app =
        r#"sh -c 'trap "sleep 0.3; echo stopped >>/data/log; exit" $SIGNAL; sleep 999 & wait'; echo never >>/data/log"#;
    let image = stack.registry.push_with("quits", json!({"StopSignal": "SIGUSR1"})).await;
    let spec = |signal: &str, stop: Value| {
        let hooks = json!({"before_start": "echo hook >>/data/log"});
        let more =
            json!({"image": image, "command": app, "user": "nobody", "ports": [], "health": null, "hooks": hooks});
        let volumes = json!([{"name": "data", "path": "/data"}]);
        ephemeral(with(more, json!({"env": {"SIGNAL": signal}, "stop": stop, "volumes": volumes})))
    };
    stack.put("a", &spec("USR1", json!({}))).await.succeeded();
    stack.act("a", "restart").await.succeeded();
    stack.put("a", &spec("HUP", json!({"signal": "SIGHUP"}))).await.succeeded();
    stack.act("a", "stop").await.succeeded();
    site.check().await;
    stack.act("a", "start").await.succeeded();
    assert_eq!(stack.shell("a", "cat /data/log").await, "hook\nstopped\nstopped\nhook\nstopped\n");
    stack.delete("a").await;
    until("the volume to go", async || stack.api.list("/v1/volumes?all=true").await.is_empty()).await;
}

async fn a_warm_claim_gets_its_files_variables_and_hooks(Site { stack, .. }: &Site) {
    let hooks = json!({"on_claim": "echo $WHO >>/tmp/claimed", "on_start": "echo started >/tmp/started"});
    stack.put_template("pool", &ephemeral(json!({"pool": {"min": 1, "max": 1}, "hooks": hooks}))).await;
    stack.until_pool("pool", 1).await;
    let own = json!({"template": "pool", "secrets": {"WHO": {"value": "customer"}}, "files": {"/etc/own": "mine\n"}});
    assert_eq!(stack.put("a", &own).await.succeeded()["warm"], true);
    let script = "cat /tmp/claimed /tmp/started /etc/own; echo $WHO; . /run/davit/env; echo $WHO";
    assert_eq!(stack.shell("a", script).await, "customer\nstarted\nmine\ncustomer\ncustomer\n");
    stack.act("a", "restart").await.succeeded();
    assert_eq!(stack.shell("a", script).await, "customer\nstarted\nmine\ncustomer\ncustomer\n");
    stack.delete("a").await;
    stack.delete_template("pool").await;
}

async fn a_replicas_tasks_and_a_flows_steps_reach_each_other_by_name(Site { stack, .. }: &Site) {
    let task = |name: &str, more: Value| {
        with(
            json!({"name": name, "image": Registry::image("web:1"), "resources": {"cpu": "10m", "memory": "32Mi"}}),
            more,
        )
    };
    let volumes = json!([{"name": "shared", "path": "/shared"}]);
    let tasks = [
        task("seed", json!({"role": "init", "command": "echo seeded >/shared/word", "volumes": volumes})),
        task("helper", json!({"role": "helper", "health": {"tcp": {"port": image::PORT}}})),
    ];
    let service = stack.deploy("web", &web(json!({"tasks": tasks, "volumes": volumes}))).await.succeeded();
    assert_eq!(each(&service, "state"), json!(["ready"]));
    let seen = stack.in_replica("web", "replica=0", "cat /shared/word; wget -qO- http://helper:8080/").await;
    assert_eq!(seen, format!("seeded\n{}", image::PAGE));
    stack.api.delete("/v1/services/web?wait=60s").await.succeeded();

    let server =
        json!({"ports": [image::PORT], "startup": {"http": {"port": image::PORT}}, "stage": "one", "background": true});
    let client = json!({"stage": "one", "depends_on": [{"step": "server", "until": "ready"}], "results": {"last": "^[0-9]+ Hello.*$"}});
    let steps = [
        step("server", &serve(), server),
        step("client", "seq 100000 | tail -n +2 | sed '$d'; echo 100000 $(wget -qO- http://server:8080/)", client),
    ];
    let flow = stack.flow_ends(&stack.begin_flow(json!({"steps": steps})).await, "succeeded", "completed").await;
    assert_eq!(flows::each(&flow, "results")[1]["last"], json!([format!("100000 {}", image::PAGE.trim())]), "{flow:#}");
    stack.check_flows().await;
}

async fn a_private_image_is_only_for_the_project_with_its_login(Site { stack, .. }: &Site) {
    let _private = Registry::start_private(&stack.lab).await;
    let (owner, other) = (stack.api.tenant("owner", json!({})).await, stack.api.tenant("other", json!({})).await);
    owner.store_secret("login", "robot:hunter2").await;
    let spec = ephemeral(json!({"image": Registry::image("web:1").replace(":5000", ":5001")}));
    owner.put("/v1/sandboxes/a?wait=60s", &with(spec.clone(), json!({"registry_secret": "login"}))).await.succeeded();
    let search = json!({"command": "cat /proc/[0-9]*/environ; cat /.davit-task/secrets/* /.davit-task/local/*.*"});
    let found = owner.post("/v1/sandboxes/a/exec", &search).await.expect(200);
    assert!(text(&found["stdout"]).contains("PATH=") && !text(&found["stdout"]).contains("hunter2"), "{found}");
    // Placement packs, so this goes where the image now is.
    let refused = other.put("/v1/sandboxes/a?wait=60s", &spec).await.job_ended("failed");
    assert_eq!(refused["error"]["code"], "image_not_found", "{refused:#}");
    for tenant in [owner, other] {
        tenant.delete("/v1/sandboxes/a?wait=60s").await.succeeded();
    }
}

async fn the_cli_follows_logs_opens_a_shell_and_forwards_a_port(Site { stack, .. }: &Site) {
    let _gateway = Gateway::start_in_dns(&stack.lab, &stack.redis).await;
    // The first lines are more than a tail's first look takes in.
    let command = format!("seq 100000; mkfifo /tmp/say; while :; do cat /tmp/say; done & {}", serve());
    stack
        .put("a", &ephemeral(json!({"command": command, "secrets": {"KEY": {"value": "sk-hidden"}}})))
        .await
        .succeeded();
    until("the last line", async || logs(stack, "tail=2").await["stdout"] == "99999\n100000\n").await;
    let mut following = stack.lab.spawn("logs", &mut stack.cli(&["logs", "a", "--follow", "--tail", "1"]));
    following.until_logged("100000").await;

    let mut terminal = Terminal::run(stack.cli(&["shell", "a"]), 100, 30);
    terminal.until_shown("# ").await;
    terminal.send("stty size; echo later $KEY >/tmp/say; httpd -p 127.0.0.1:5173 -h /www; exit 7\r");
    terminal.until_shown("30 100").await;
    assert_eq!(terminal.exit_code().await, 7);
    following.until_logged("later").await;

    let forward = stack.lab.spawn("forward", &mut stack.cli(&["port-forward", "a", "15173:5173"]));
    forward.until_logged("to port 5173 of").await;
    let page = stack.api.http.get("http://127.0.0.1:15173/").send().await.unwrap().text().await;
    assert_eq!(page.unwrap(), image::PAGE);

    stack.act("a", "stop").await.succeeded();
    assert!(following.exit().await.success());
    assert_eq!(following.log(), "100000\nlater [secret]\n");
}

async fn postgres_keeps_its_rows_and_sudo_works_in_a_real_image(Site { stack, .. }: &Site) {
    let image = stack.registry.push_debian("debian", json!({"User": "agent"})).await;
    let start =
        "chmod 700 /data; [ -e /data/PG_VERSION ] || initdb -N -A trust -D /data; postgres -D /data -k /tmp; echo over";
    let spec = |version: &str| {
        json!({
            "image": image,
            "command": start,
            "env": {"PGHOST": "/tmp", "PGDATABASE": "postgres", "VERSION": version},
            "volumes": [{"name": "data", "path": "/data"}],
            "health": {"exec": "pg_isready"},
            "stop": {"signal": "SIGINT"},
            "sudo": true,
            "resources": {"cpu": "500m", "memory": "256Mi"},
        })
    };
    stack.deploy("db", &spec("1")).await.succeeded();
    let who =
        stack.in_replica("db", "", "id -un; echo $HOME; sudo id -un; psql -qc 'CREATE TABLE kept AS SELECT 42'").await;
    assert_eq!(who, "agent\n/home/agent\nroot\n");
    stack.deploy("db", &spec("2")).await.succeeded();
    assert_eq!(stack.in_replica("db", "", "psql -Atc 'TABLE kept'").await, "42\n");
    assert_mentions(&stack.api.read("/v1/services/db/logs").await["stderr"], "database system was shut down");
}
