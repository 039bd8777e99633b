//! Certificates from Pebble.

use super::{LIFE, Public, private};
use davit_tests::api::ADMIN_KEY;
use davit_tests::lab::gateway::client_of;
use davit_tests::lab::zones::{CLOUDFLARE, CLOUDFLARE_TOKEN, HETZNER_TOKEN};
use davit_tests::lab::{Edge, Gateway, Lab, Pebble, Zones, run, run_beside, source, tools};
use davit_tests::load::Load;
use davit_tests::services::app;
use davit_tests::stack::Stack;
use davit_tests::{assert_mentions, text, until};
use nix::sys::signal::Signal;
use reqwest::tls::TlsInfo;
use serde_json::json;

const BY_CLOUDFLARE: [(&str, &str); 1] = [("CLOUDFLARE_DNS_API_TOKEN", CLOUDFLARE_TOKEN)];

/// The certificate that a gateway shows for a host, if it is one that the client trusts for that host. The client is
/// a new one, since a resumed session shows no certificate.
async fn served(gateway: &Gateway, host: &str) -> Option<Vec<u8>> {
    let client = client_of((gateway.address.ip(), 443).into()).tls_certs_only([Pebble::root()]).tls_info(true);
    let answer = client.build().unwrap().get(format!("https://{host}/")).send().await.ok()?;
    answer.extensions().get::<TlsInfo>()?.peer_certificate().map(Vec::from)
}

#[tokio::test]
async fn two_gateways_order_each_certificate_once_and_renew_it_under_load() {
    let public = Public::around(Stack::start().await, LIFE).await;
    let Public { stack, pebble, zones } = &public;
    stack.registry.push_app(&stack.lab, "1").await;
    zones.add_txt("_acme-challenge.apps.cloudflare.test", "another program's");
    let gateway = |address| public.gateway(address, &[], &BY_CLOUDFLARE);
    let (one, mut two) = tokio::join!(gateway("127.0.0.1:80"), gateway("127.0.0.2:80"));
    stack.deploy("web", &app("v1", json!({"hosts": ["www.example.test"]}))).await.succeeded();
    let hosts = ["web.apps.cloudflare.test", "www.example.test"];
    let shown =
        async |gateway: &Gateway| [served(gateway, hosts[0]).await.unwrap(), served(gateway, hosts[1]).await.unwrap()];
    let first = shown(&one).await;
    assert_eq!(shown(&two).await, first);
    assert_eq!((pebble.orders(), pebble.accounts()), (2, 1));
    until("the challenge's record to go", async || {
        zones.txt("_acme-challenge.apps.cloudflare.test") == ["another program's"]
    })
    .await;

    let redirect = two.http.post("http://www.example.test/a?b=c").send().await.unwrap();
    assert_eq!(
        (redirect.status().as_u16(), redirect.headers()["location"].to_str().unwrap()),
        (308, "https://www.example.test/a?b=c")
    );
    assert_eq!(one.outcome("http://stranger.test/").await, (404, "unknown_host".into()));
    let anothers_challenge = |host| format!("https://{host}/.well-known/acme-challenge/token");
    assert_eq!(one.outcome(&anothers_challenge(hosts[0])).await, (404, "There is no such challenge.\n".into()));
    assert_eq!(one.outcome(&anothers_challenge(hosts[1])).await.0, 200);
    assert!(served(&one, "stranger.test").await.is_none());

    let loads = hosts.map(|host| Load::on(&[&one, &two], &format!("https://{host}")));
    stack.redis.clock.skip(LIFE * 7 / 10);
    for gateway in [&one, &two] {
        until("both renewals", async || shown(gateway).await.iter().all(|now| !first.contains(now))).await;
    }
    for load in loads {
        load.finish().await;
    }
    let renewed = shown(&one).await;
    two.process.kill();
    assert_eq!(shown(&gateway("127.0.0.3:80").await).await, renewed);
    assert_eq!((pebble.orders(), pebble.issued()), (4, 4));

    let wildcard = stack.api.read("/v1/certificates/*.apps.cloudflare.test").await;
    let events = stack.api.history(text(&wildcard["id"])).await;
    assert_eq!(events, ["certificate.pending", "certificate.active", "certificate.renewed"]);
    assert!(!stack.redis.append_only_log(&stack.lab).contains("PRIVATE KEY"));
    assert!(!stack.api.warnings().await.contains(&"certificate_failed".into()));
}

#[tokio::test]
async fn hetzner_proves_the_wildcard_and_alpn_a_host_where_port_80_is_closed() {
    let public = Public::without_nodes().await;
    let Public { stack, zones, .. } = &public;
    zones.add_txt("_acme-challenge.apps.hetzner.test", "another program's");
    // The Cloudflare token is not good, and is not needed for this zone.
    let tokens = [("CLOUDFLARE_DNS_API_TOKEN", "hunter2"), ("HCLOUD_DNS_TOKEN", HETZNER_TOKEN)];
    let gateway =
        public.gateway("127.0.0.1:8080", &[], &[tokens[0], tokens[1], ("DAVIT_DOMAIN", "apps.hetzner.test")]).await;
    stack.submit("a", &private(&["www.example.test"])).await;
    for name in ["*.apps.hetzner.test", "www.example.test"] {
        until(name, async || stack.api.get(&format!("/v1/certificates/{name}")).await.body["state"] == "active").await;
    }
    assert_eq!(gateway.outcome("https://www.example.test/").await, (401, "token_needed".into()));
    assert_eq!(gateway.outcome("https://any.apps.hetzner.test/").await, (404, "unknown_host".into()));
    until("the challenge's record to go", async || {
        zones.txt("_acme-challenge.apps.hetzner.test") == ["another program's"]
    })
    .await;
    assert!(stack.api.list("/v1/events").await.iter().all(|event| event["type"] != "certificate.failed"));
}

#[tokio::test]
async fn a_gateway_answers_the_challenge_of_anothers_order() {
    let public = Public::without_nodes().await;
    let Public { stack, pebble, .. } = &public;
    let (asked, ordering) =
        tokio::join!(public.gateway("127.0.0.1:80", &[], &[]), public.gateway("127.0.0.2:80", &[], &[]));
    asked.process.signal(Signal::SIGSTOP);
    stack.submit("a", &private(&["www.example.test"])).await;
    until("the order", async || pebble.orders() == 1).await;
    asked.process.signal(Signal::SIGCONT);
    assert!(served(&asked, "www.example.test").await.is_some());
    assert!(ordering.process.log().contains("obtained a certificate") && pebble.orders() == 1);
}

#[tokio::test]
async fn a_failure_is_backed_off_warned_of_and_mended_without_a_wait() {
    let public = Public::without_nodes().await;
    let Public { stack, pebble, zones } = &public;
    let (api, path) = (&stack.api, "/v1/certificates/www.example.test");
    zones.point("www.example.test", "127.0.0.9");
    stack.submit("a", &private(&["www.example.test"])).await;
    let gateway = public.gateway("127.0.0.1:80", &[], &[("CLOUDFLARE_DNS_API_TOKEN", "hunter2")]).await;
    until("both to fail", async || api.list("/v1/certificates?state=failed").await.len() == 2).await;
    assert_mentions(&api.read(path).await["error"]["message"], "127.0.0.9");
    let said = run_beside(&mut stack.cli(&["status"])).await.stdout
        + &run_beside(&mut stack.cli(&["certificate", "ls"])).await.ok();
    assert!(said.contains("There is no certificate for *.apps.cloudflare.test: Cloudflare answered 403"), "{said}");
    assert!(!said.contains("hunter2") && !gateway.process.log().contains("hunter2"));
    assert!(served(&gateway, "www.example.test").await.is_none() && pebble.orders() == 4);

    zones.point("www.example.test", "127.0.0.1");
    run_beside(&mut stack.cli(&["certificate", "renew", "WWW.example.test"])).await.ok();
    api.until_state(path, "active").await;
    let certificate = served(&gateway, "www.example.test").await.unwrap();

    zones.point("www.example.test", "127.0.0.9");
    stack.redis.clock.skip(LIFE * 7 / 10);
    api.until_state(path, "failed").await;
    let warnings = async || api.read("/v1/status").await["warnings"].to_string();
    assert!(warnings().await.contains("The certificate for www.example.test expires at"));
    assert_eq!(served(&gateway, "www.example.test").await.unwrap(), certificate);
    stack.delete("a").await;
    assert!(!warnings().await.contains("www.example.test"));
}

#[tokio::test]
async fn with_no_dns_token_only_a_name_that_is_served_gets_a_certificate() {
    let public = Public::without_nodes().await;
    let Public { stack, pebble, .. } = &public;
    let (gateway, tenant) = tokio::join!(public.gateway("127.0.0.1:80", &[], &[]), stack.api.tenant("acme", json!({})));
    let label = text(&tenant.put("/v1/sandboxes/a", &private(&[])).await.expect(202)["id"]).replace('_', "-");
    for stranger in [format!("{label}--81"), format!("{label}--080"), "nobody".into()] {
        assert!(served(&gateway, &format!("{stranger}.apps.cloudflare.test")).await.is_none(), "{stranger}");
    }
    assert_eq!(pebble.orders(), 0);
    let host = format!("{label}.apps.cloudflare.test");
    until("its certificate", async || served(&gateway, &host).await.is_some()).await;
    assert_eq!(tenant.list("/v1/certificates").await[0]["name"], host);
    assert!(stack.api.list("/v1/certificates").await.is_empty() && pebble.orders() == 1);

    tenant.delete("/v1/sandboxes/a?wait=60s").await.succeeded();
    stack.api.delete("/v1/projects/acme").await.succeeded();
    assert_eq!(stack.redis.store().counts().await.unwrap().get("certificate:active"), None);
}

#[tokio::test]
async fn the_worker_reaches_redis_through_the_gateway_but_only_a_redis_that_wants_a_login() {
    let public = Public::without_nodes().await;
    let Stack { lab, redis, api, .. } = &public.stack;
    let gateway = public.gateway("127.0.0.1:80", &["--redis-host", "redis.example.test"], &[]).await;
    until("its certificate", async || !api.list("/v1/certificates?state=active").await.is_empty()).await;
    let url = format!("rediss://{}@redis.example.test:6380", redis.url_for("edge")[8..].split('@').next().unwrap());
    let settings = [("REDIS_URL", url.as_str()), ("DAVIT_ADMIN_KEY", ADMIN_KEY)];
    let edge = Edge::worker_with(lab, &settings, Some(Pebble::ROOT.as_ref())).await;
    assert_eq!(edge.api.get("/v1/sandboxes").await.status, 503);
    gateway.process.until_logged("Redis asks for no password").await;

    let mut admin = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let turn_default =
        |admin: &mut redis::Connection, to| redis::cmd("ACL").arg(&["SETUSER", "default", to]).exec(admin).unwrap();
    turn_default(&mut admin, "off");
    edge.api.put("/v1/sandboxes/a", &private(&[])).await.expect(202);
    for (sent, refusal) in
        [("*1\r\n$4\r\nPING\r\n", "-NOAUTH"), ("*3\r\n$4\r\nAUTH\r\n$4\r\nedge\r\n$2\r\nno\r\n", "-WRONGPASS")]
    {
        lab.write("sent", sent);
        // With `-quiet`, openssl ends only when the other side closes.
        let stranger = "openssl s_client -quiet -connect 127.0.0.1:6380 -servername redis.example.test <sent";
        assert!(run_beside(lab.command("sh").args(["-c", stranger])).await.stdout.starts_with(refusal));
    }
    redis::cmd("ACL").arg(&["LOG", "RESET"]).exec(&mut admin).unwrap();
    turn_default(&mut admin, "on");
    api.read("/v1/sandboxes/a").await;
}

#[test]
fn a_mistake_in_the_flags_or_the_settings_is_named() {
    let lab = Lab::enter();
    let key = ("DAVIT_SECRET_KEY", davit_tests::api::SECRET_KEY);
    for (flags, setting, complaint) in [
        ("--tls-listen 127.0.0.1:0 --acme", ("DAVIT_SECRET_KEY", ""), "--acme: needs DAVIT_SECRET_KEY"),
        ("--tls-listen 127.0.0.1:0 --acme", ("DAVIT_ACME_DIRECTORY", "http://a.test"), "DAVIT_ACME_DIRECTORY: must"),
        ("--tls-listen 127.0.0.1:0 --acme", ("HCLOUD_DNS_TOKEN", "hunter2 x"), "HCLOUD_DNS_TOKEN: has"),
        (
            "--tls-listen 127.0.0.1:0 --acme --redis-host a.test",
            ("REDIS_URL", "rediss://a.test"),
            "--redis-host: is for",
        ),
    ] {
        let mut command = lab.davit(&["gateway"]);
        let said =
            run(command.args(flags.split(' ')).envs([("REDIS_URL", "redis://127.0.0.1"), key, setting])).failed();
        assert!(said.contains(complaint) && !said.contains("hunter2"), "{said}");
    }
}

#[tokio::test]
async fn cloudflares_own_sdk_works_on_the_stand_in() {
    let lab = Lab::enter();
    let _zones = Zones::start(&lab).await;
    let mut python = lab.command(tools().join("cloudflare/bin/python"));
    python.arg(source("tests/python/cloudflare_dns.py"));
    python.envs([("CLOUDFLARE_BASE_URL", CLOUDFLARE), ("CLOUDFLARE_API_TOKEN", CLOUDFLARE_TOKEN)]);
    assert_eq!(run_beside(&mut python).await.ok(), "passed\n");
}
