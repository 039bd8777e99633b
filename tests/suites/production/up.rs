//! `davit up`, on lab machines.

use davit_tests::lab::pebble::OWN_AUTHORITY;
use davit_tests::lab::workers_api::WorkersApi;
use davit_tests::lab::zones::{CLOUDFLARE, CLOUDFLARE_TOKEN};
use davit_tests::lab::{Bucket, Edge, HOST, Machine, Node, Pebble, Registry, image, run, run_beside, source, wrangler};
use davit_tests::laptop::{DOMAIN, Laptop};
use davit_tests::stack::web;
use davit_tests::{eventually, text, until};
use futures_util::future::join_all;
use serde_json::{Value, json};
use std::cell::Cell;
use std::process::Command;
use std::time::Duration;

const HELLO: &str = "Hello from a Davit sandbox.\n";
const REDIS_CLI: &str = ". /root/davit-host/admin.env; redis-cli --no-auth-warning -u $REDIS_ADMIN_URL";

async fn machine(laptop: &Laptop, number: u16) -> Machine {
    let (lab, name) = (&laptop.lab, format!("box{number}"));
    let key = std::fs::read_to_string(lab.ssh_key().with_extension("pub")).unwrap();
    let machine = Machine::start(lab, &name, number, &key).await;
    let stand_ins = format!("cp {}/bin/* /usr/local/bin", lab.path(&name).display());
    machine.shell(&format!("{}; {stand_ins}; ip route add default via {HOST}", laptop.surroundings())).ok();
    machine
}

async fn report(up: &mut Command) -> Value {
    serde_json::from_str(&run_beside(up.arg("--json")).await.ok()).unwrap()
}

fn assert_says(output: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(output.contains(part), "`{part}` is not in: {output}"));
}

/// Does `work` while requests are made over new connections and `kept` others, and fails if any of them does.
async fn under_load<T>(laptop: &Laptop, kept: usize, requests: &[(&str, &str)], work: impl Future<Output = T>) -> T {
    let is_done = Cell::new(false);
    let client = |idle| laptop.http().pool_max_idle_per_host(idle).http1_only().build().unwrap();
    let clients = Vec::from_iter([0].into_iter().chain(std::iter::repeat_n(1, kept)).map(client));
    let each = clients.iter().flat_map(|client| requests.iter().map(move |request| (client, request)));
    let loads = join_all(each.map(async |(client, (url, key))| {
        let mut count = 0;
        while !is_done.get() {
            let answer = client.get(*url).bearer_auth(key).send().await.unwrap();
            answer.error_for_status().unwrap().bytes().await.unwrap();
            count += 1;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        count
    }));
    let (counts, done) = tokio::join!(loads, async { (work.await, is_done.set(true)).0 });
    assert!(counts.iter().all(|count| *count > 20), "{counts:?}");
    done
}

#[tokio::test]
async fn one_command_takes_a_bare_machine_to_a_page_and_then_mends_and_upgrades_it() {
    let laptop = Laptop::start().await;
    let (mut host, _registry) = tokio::join!(machine(&laptop, 50), Registry::start(&laptop.lab));
    let target = format!("root@{}", host.address);
    let up = || {
        let mut up = laptop.up(&target, DOMAIN);
        up.env("CLOUDFLARE_DNS_API_TOKEN", CLOUDFLARE_TOKEN).env("CLOUDFLARE_API_BASE_URL", CLOUDFLARE);
        up
    };

    host.shell("iptables -A INPUT -p tcp --dport 80 -j DROP").ok();
    host.shell("/usr/sbin/sshd -p 443 -o PidFile=/run/other.pid -f /tmp/davit-lab/box50/sshd_config").ok();
    until("port 443 to be taken", async || std::net::TcpStream::connect((&*host.address, 443)).is_ok()).await;
    let refused = run_beside(&mut up()).await;
    let fixes = [&format!("Give *.{DOMAIN} an A record for 10.88.0.50"), "Allow TCP port 80", "Stop sshd. To keep it"];
    assert_says(&refused.stdout, &fixes);
    assert_says(&refused.failed(), &["nothing was changed: 3 of"]);
    host.shell("! test -e ~/davit-host && ! docker info && iptables -F INPUT && kill $(cat /run/other.pid)").ok();
    laptop.zones.point(&format!("*.{DOMAIN}"), &host.address);

    // A step fails, and the next run goes on with the same keys.
    host.shell("ln -s /bin/false /usr/local/bin/redis-check-rdb").ok();
    assert_says(&run_beside(&mut up()).await.failed(), &["run the same command again"]);
    let keys = host.shell("rm /usr/local/bin/redis-check-rdb; grep KEY ~/davit-host/.env").ok();
    let ran = run_beside(up().arg("--json")).await;
    assert!(!(ran.stdout.clone() + &ran.stderr).contains(CLOUDFLARE_TOKEN));
    let first: Value = serde_json::from_str(&ran.ok()).unwrap();
    assert!(!first["steps"].to_string().contains("Install this"), "{first:#}");
    assert!(keys.ends_with(&host.shell("grep KEY ~/davit-host/.env").ok()));
    let page = text(&first["page"]);
    assert_eq!((laptop.page(page).await.as_str(), laptop.pebble.issued()), (HELLO, 1));
    assert!(page.starts_with("https://") && laptop.page(text(&first["url"])).await.contains("<html"));
    assert!([6379, 6380].iter().all(|port| std::net::TcpStream::connect((&*host.address, *port)).is_err()));

    // `requires` and snapshots work with no further setting.
    let specs = json!([
        davit_tests::stack::with(web(json!({})), json!({"kind": "service", "name": "db"})),
        web(json!({"kind": "sandbox", "name": "app", "requires": {"DB": "db"}})),
    ]);
    laptop.lab.write("specs.json", specs.to_string());
    laptop.run(&["apply", "-f", "specs.json"]).await.ok();
    let from_db = async || laptop.run(&["exec", "app", "sh", "-c", "wget -qO- $DB"]).await.stdout;
    assert_eq!(from_db().await, image::PAGE);
    laptop.run(&["snapshot", "create", "app"]).await.ok();
    let status = laptop.json(&["status"]).await;
    assert!(
        status["cron"]["ticks"].as_u64() > Some(0)
            && status["warnings"].as_array().unwrap().iter().all(|it| it["code"] == "backup_on_same_host"),
        "{status:#}"
    );

    let containers =
        |host: &Machine, filter: &str| host.shell(&format!("docker ps -q --no-trunc {filter} | sort")).ok();
    let before = containers(&host, "");
    assert_eq!(report(&mut up()).await["steps"].as_array().unwrap().len(), 3);
    assert_eq!(containers(&host, ""), before);

    // Files that were saved on Windows are put back as they were, and nothing is restarted for it.
    let files = "~/davit-host/{.env,gateway.env,admin.env,users.acl,worker-secrets.json}";
    let digests = host.shell(&format!(r"sha256sum {files}; sed -i 's/$/\r/; 1s/^/\xef\xbb\xbf/' {files}")).ok();
    assert_ne!(host.shell(&format!("sha256sum {files}")).ok(), digests);
    report(&mut up()).await;
    assert_eq!((host.shell(&format!("sha256sum {files}")).ok(), containers(&host, "")), (digests, before));

    // A setting that cannot be read does not pass for a missing one, on the host or here.
    host.shell("echo 'REDIS_IMAGE=${MIRROR}/redis:8' >>~/davit-host/.env").ok();
    assert_says(&run_beside(&mut up()).await.failed(), &["/root/davit-host cannot be read", "(REDIS_IMAGE)"]);
    host.shell("grep -q MIRROR ~/davit-host/.env && sed -i /MIRROR/d ~/davit-host/.env").ok();
    laptop.lab.write(".env", "CLOUDFLARE_API_TOKEN='unclosed\n");
    assert_says(&run_beside(&mut up()).await.failed(), &[".env line 1 (CLOUDFLARE_API_TOKEN)"]);
    std::fs::remove_file(laptop.lab.path(".env")).unwrap();

    let key = host.shell(". ~/davit-host/admin.env; printf %s $DAVIT_KEY").ok();
    let (db, listing) = (format!("https://db.{DOMAIN}"), format!("{}/v1/sandboxes", text(&first["url"])));
    let (redis, load) = (containers(&host, "-f name=redis"), [(&*db, ""), (&*listing, &*key)]);
    laptop.make_new_release();
    let upgraded = under_load(&laptop, 1, &load, report(&mut up())).await;
    assert_says(&upgraded["steps"].to_string(), &["before-upgrade", "Replace the sidecar", "Replace the gateway"]);
    assert_eq!((containers(&host, "-f name=redis"), containers(&host, "-f name=standby")), (redis, String::new()));
    assert_eq!(
        host.shell("docker images -q davit | wc -l; head -c 5 ~/davit-host/before-upgrade-*.rdb").ok(),
        "1\nREDIS"
    );
    assert_eq!((from_db().await.as_str(), laptop.pebble.issued()), (image::PAGE, 1));

    // With Docker down, the next run starts it, and keeps the Redis that is there.
    let redis = containers(&host, "-f name=redis");
    host.shell(
        "kill $(cat /run/docker.pid); while test -e /run/docker.pid; do sleep 0.1; done; rm /run/docker.sock -f",
    )
    .ok();
    report(&mut up()).await;
    assert_eq!(containers(&host, "-f name=redis"), redis);

    // A setting that stops a gateway from starting leaves the running one alone.
    host.shell("echo DAVIT_HOLD_TIMEOUT=soon >>~/davit-host/gateway.env").ok();
    let stopped = under_load(&laptop, 1, &load, run_beside(&mut up())).await;
    assert_says(&stopped.failed(), &["DAVIT_HOLD_TIMEOUT", "the one that was running has been left"]);
    host.shell("sed -i /HOLD/d ~/davit-host/gateway.env; rm ~/davit-host/{users.acl,admin.env}; docker rm -f $(docker ps -qf name=gateway)").ok();
    assert_eq!(laptop.page(text(&report(&mut up()).await["page"])).await, HELLO);

    host.shell(&format!("cd ~/davit-host; docker compose exec -T sidecar /davit backup create; {REDIS_CLI} flushall"))
        .ok();
    assert_says(&run_beside(&mut up()).await.failed(), &["Redis has been emptied", "--restore"]);
    report(up().arg("--restore")).await;
    host.shell("cd ~/davit-host; docker compose exec -T sidecar /davit restore --finish").ok();
    assert_eq!(from_db().await, image::PAGE);

    host.cut_power().await;
    host.power_on(&laptop.lab).await;
    until("the sandbox to reach its service again", async || from_db().await == image::PAGE).await;
}

#[tokio::test]
async fn with_cloudflares_token_the_worker_is_deployed_and_a_new_host_takes_over_from_the_bucket() {
    let laptop = Laptop::start().await;
    let lab = &laptop.lab;
    let (mut host, cloudflare, bucket) =
        tokio::join!(machine(&laptop, 50), WorkersApi::start(), Bucket::start_at(lab, HOST));
    laptop.zones.point(&format!("*.{DOMAIN}"), &host.address);
    let prepare = format!(
        "mkdir infra; cp {0}/wrangler.sh {0}/tools.sh infra; ln -s /bin/true infra/setup.sh
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=worker -keyout worker.key -out worker.pem \
          -CA {OWN_AUTHORITY} -CAkey pebble-authority.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{1}",
        source("infra").display(),
        WorkersApi::HOST,
    );
    run(lab.command("sh").args(["-ec", &prepare])).ok();
    lab.write("wrangler.toml", wrangler::edge_toml());
    let up = |host: &Machine| {
        let mut up = laptop.up(&format!("root@{}", host.address), DOMAIN);
        up.envs(WorkersApi::SETTINGS).envs(bucket.settings());
        up
    };

    // Cloudflare's part: workerd runs the Worker with the secrets that were uploaded, behind TLS.
    let run_worker = async {
        let upload = eventually("the upload", async || cloudflare.deployed().uploads.pop()).await;
        assert_eq!(upload["placement"]["host"], format!("redis.{DOMAIN}:6380"), "{upload:#}");
        let secrets = upload["bindings"].as_array().unwrap().iter().filter(|it| it["type"] == "secret_text");
        let secrets: Vec<_> = secrets.map(|it| (text(&it["name"]), text(&it["text"]))).collect();
        let edge = Edge::worker_with(lab, &secrets, Some(Pebble::ROOT.as_ref())).await;
        let front = "const {readFileSync: read} = require('fs'), pipe = require('stream').pipeline;
            const own = {key: read('worker.key'), cert: read('worker.pem')};
            require('tls').createServer(own, (tls) => pipe(tls, require('net').connect(process.argv[1], '127.0.0.1'), tls, () => {}))
              .listen(443, '127.0.0.1')";
        let port = edge.api.url.rsplit(':').next().unwrap().to_owned();
        (edge, lab.spawn("front", lab.command("node").args(["-e", front, &port])))
    };
    let mut command = up(&host);
    let (first, _worker) = tokio::join!(report(&mut command), run_worker);
    assert_eq!(
        (text(&first["url"]), &*laptop.page(text(&first["page"])).await),
        (&*format!("https://{}", WorkersApi::HOST), HELLO)
    );
    assert_eq!(cloudflare.deployed().schedules, json!([{"cron": "* * * * *"}]));
    assert_says(&host.shell("cat ~/davit-host/.env").ok(), &[&format!("DAVIT_JOIN_URL=https://{}", WorkersApi::HOST)]);

    // A run with nothing new for the Worker needs no token, and an upgrade does.
    report(up(&host).env_remove("CLOUDFLARE_API_TOKEN")).await;
    let elsewhere = run_beside(up(&host).env("DAVIT_STORE_ENDPOINT", format!("http://{HOST}:1"))).await;
    assert_says(&elsewhere.stdout, &["snapshots would be left behind"]);
    host.shell("cd ~/davit-host; sed -i.kept '/DAVIT_KEY=/s/....$/0000/' admin.env").ok();
    assert_says(&run_beside(&mut up(&host)).await.stdout, &["the Worker does not take the host's DAVIT_KEY"]);
    host.shell("cd ~/davit-host; mv admin.env.kept admin.env").ok();
    laptop.make_new_release();
    assert_says(&run_beside(up(&host).env_remove("CLOUDFLARE_API_TOKEN")).await.stdout, &["Set CLOUDFLARE_API_TOKEN"]);
    assert_eq!(cloudflare.deployed().uploads.len(), 1);

    laptop.run(&["project", "set", "acme"]).await.ok();
    host.shell("cd ~/davit-host; docker compose exec -T sidecar /davit backup create").ok();
    host.cut_power().await;
    let next = machine(&laptop, 51).await;
    laptop.zones.point(&format!("*.{DOMAIN}"), &next.address);
    assert_says(&run_beside(&mut up(&next)).await.stdout, &["an installation on another host", "--restore"]);
    assert_eq!(laptop.page(text(&report(up(&next).arg("--restore")).await["page"])).await, HELLO);
    laptop.run(&["get", "project/acme"]).await.ok();
    assert_says(&laptop.run(&["status"]).await.ok(), &["restore --finish"]);
}

#[tokio::test]
async fn the_last_releases_host_is_upgraded_behind_its_proxy_with_no_failed_request_and_can_then_do_without_it() {
    let laptop = Laptop::start().await;
    let (lab, old) = (&laptop.lab, laptop.lab.of_last_release());
    let (host, node, _registry) = tokio::join!(machine(&laptop, 50), Node::start(lab, "n1"), Registry::start(lab));
    let (target, plain) = (format!("root@{}", host.address), format!("http://{DOMAIN}"));
    laptop.zones.point("redis.test", &host.address);
    let init =
        ["init", "davit-host", "--redis-host", "redis.test", "--domain", &plain, "--url", "https://davit.old.test"];
    run(&mut old.davit(&init)).ok();
    let certificate = format!(
        "cat davit-host/authorized_keys >>id_ed25519.pub
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=redis -keyout davit-host/tls/key.pem \
          -out davit-host/tls/cert.pem -CA {OWN_AUTHORITY} -CAkey pebble-authority.key -addext basicConstraints=CA:FALSE \
          -addext subjectAltName=DNS:redis.test
        chown 999 davit-host/tls/*; cp {} old; cp {} .",
        old.davit(&[]).get_program().display(),
        source("infra/image.sh").display(),
    );
    run(lab.command("sh").args(["-ec", &certificate])).ok();
    let start = "systemctl daemon-reload; mkdir -p /etc/systemd/system/docker.service.d; touch /etc/systemd/system/docker.service.d/x.conf
        echo {} >/etc/docker/daemon.json; systemctl restart docker; cd /tmp/davit-lab
        bash image.sh ./old; bash image.sh /usr/bin/redis-check-rdb redis:7.4 redis
        cp -a davit-host ~; cd ~/davit-host; echo '# A note of my own' >>.env; docker compose up -d";
    host.shell(&format!("set -e; {start}")).ok();

    // The user's proxy is a tunnel to the gateway's port, and the last release's API stands in for its Worker.
    let mut proxy = lab.command("ssh");
    proxy.args([
        "-NF",
        "none",
        "-oStrictHostKeyChecking=no",
        "-oUserKnownHostsFile=/dev/null",
        "-L127.0.0.1:80:127.0.0.1:7481",
        "-i",
    ]);
    let mut proxy = lab.spawn("proxy", proxy.arg(lab.ssh_key()).arg(&target));
    let secrets: std::collections::BTreeMap<String, String> =
        serde_json::from_slice(&std::fs::read(lab.path("davit-host/worker-secrets.json")).unwrap()).unwrap();
    let mut old_api = lab.spawn("api", old.davit(&["api"]).envs(&secrets).env("SSL_CERT_FILE", OWN_AUTHORITY));
    old_api.until_listening("127.0.0.1", 7480).await;
    proxy.until_listening("127.0.0.1", 80).await;
    let then = davit_tests::api::Api { key: secrets["DAVIT_ADMIN_KEY"].clone(), ..davit_tests::api::Api::new(7480) };
    then.watch("/v1/status", |status| status["gateways"][0].is_object() && status["sidecars"][0].is_object()).await;
    then.put("/v1/nodes/n1?wait=60s", &node.spec()).await.succeeded();
    let spec = web(json!({"public": true, "secrets": {"WORD": {"value": "hunter2"}}}));
    let sandbox = then.put("/v1/sandboxes/a?wait=60s", &spec).await.succeeded();
    let started = async || node.inspect(text(&sandbox["container"])).await.state.unwrap().started_at;
    let before = started().await;

    host.shell("echo '# edited' >>~/davit-host/compose.yaml").ok();
    assert_says(
        &run_beside(&mut laptop.up(&target, &plain)).await.stdout,
        &["compose.override.yaml", "Set CLOUDFLARE_API_TOKEN"],
    );
    host.shell("sed -i '$d' ~/davit-host/compose.yaml").ok();
    let mut up = laptop.up(&target, &plain);
    // With many kept connections, a gateway that closes them with no notice is likely to lose a request.
    under_load(&laptop, 24, &[(text(&sandbox["url"]), "")], report(up.arg("--worker=false"))).await;
    assert_eq!(laptop.run(&["exec", "a", "sh", "-c", "echo $WORD"]).await.ok(), "hunter2\n");
    assert_eq!((started().await, laptop.json(&["status"]).await["nodes"].take()), (before, json!({"healthy": 1})));
    let kept = host
        .shell(
            "cd ~/davit-host; cat .env; iptables -t nat -S OUTPUT; iptables -S OUTPUT; docker compose exec -T sidecar /davit backup create",
        )
        .ok();
    assert!(
        kept.contains("# A note of my own") && ["REDIRECT", "DROP", "REDIS_IMAGE"].iter().all(|it| !kept.contains(it)),
        "{kept}"
    );

    drop(proxy);
    laptop.zones.point(&format!("*.{DOMAIN}"), &host.address);
    host.shell("sed -i s,http://apps,apps, ~/davit-host/gateway.env").ok();
    report(laptop.up(&target, DOMAIN).arg("--behind-proxy=false")).await;
    assert_eq!(laptop.page(&text(&sandbox["url"]).replace("http:", "https:")).await, image::PAGE);
}
