use davit_shared::model::spec::{
    Blueprint, Cpu, FleetSpec, Image, Invalid, Memory, NodeSpec, SandboxSpec, ScheduleSpec, Span, Spec,
};
use davit_shared::model::time::Timestamp;
use serde_json::{Value, json};

fn sandbox(more: Value) -> Result<SandboxSpec, Invalid> {
    let mut body = json!({"image": "nginx"});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    SandboxSpec::from_request(body.to_string().as_bytes()).map(|(_, spec)| spec)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Invalid>, path: &str, cause: &str) {
    let errors = result.unwrap_err().errors;
    assert!(errors.len() == 1 && errors[0].path == path && errors[0].message.contains(cause), "{path}: {errors:?}");
}

#[test]
fn quantities_have_many_spellings_and_print_in_one() {
    for (text, shown) in
        [("1", "1"), ("0.5", "500m"), ("0.07", "70m"), ("2000m", "2"), ("1500MHz", "1500m"), (" 2 GHz", "2")]
    {
        assert_eq!(text.parse::<Cpu>().unwrap().to_string(), shown);
    }
    for text in ["512", "512Mi", "512mi", "512MB", "512 MiB", "512m", "0.5G", "0.5gib"] {
        assert_eq!(text.parse::<Memory>().unwrap().to_string(), "512Mi");
    }
    for (text, shown) in
        [("90s", "1m30s"), ("1h30m", "1h30m"), ("5M", "5m"), ("48h", "2d"), ("1500ms", "1s500ms"), ("0", "0s")]
    {
        assert_eq!(text.parse::<Span>().unwrap().to_string(), shown);
    }
}

#[test]
fn every_quantity_reads_back_as_it_prints() {
    for amount in (0..3000).chain((3000..1_100_000).step_by(1000)) {
        let (cpu, memory, span) =
            (Cpu { millicores: amount }, Memory { mib: amount }, Span::millis(u64::from(amount) * 997));
        assert_eq!(
            (cpu.to_string().parse(), memory.to_string().parse(), span.to_string().parse()),
            (Ok(cpu), Ok(memory), Ok(span))
        );
    }
}

#[test]
fn image_references_follow_dockers_grammar() {
    let digest = format!("sha256:{}", "a".repeat(64));
    for (text, pulled) in [
        ("nginx", "nginx:latest".to_owned()),
        ("localhost:5000/a_b/c__d/e--f", "localhost:5000/a_b/c__d/e--f:latest".into()),
        ("GHCR.io/acme/app:V1.4_rc-1", "GHCR.io/acme/app:V1.4_rc-1".into()),
        (&format!("app@{digest}"), format!("app@{digest}")),
    ] {
        assert_eq!(text.parse::<Image>().unwrap().with_tag(), pulled);
    }
    for bad in [
        "",
        "Nginx",
        "a b",
        "a:",
        "a::b",
        "a/",
        "/a",
        "a..b",
        "../a",
        "-a",
        "a:-b",
        "a@sha256:12",
        "h:x/a",
        "a?b",
        "https://a/b",
    ] {
        assert!(bad.parse::<Image>().is_err(), "{bad}");
    }
}

#[test]
fn a_bad_sandbox_is_refused_by_field_and_cause() {
    for (more, path, cause) in [
        (json!({"image": null}), "image", "is required"),
        (json!({"image": "A"}), "image", "lower case"),
        (json!({"name": "My-App"}), "name", "my-app"),
        (json!({"name": "a_b"}), "name", "'_'"),
        (json!({"name": "a".repeat(64)}), "name", "63"),
        (json!({"enviroment": {}}), "enviroment", "did you mean `env`"),
        (json!({"privileged": true}), "privileged", "unknown field"),
        (json!({"resources": {"memroy": 1}}), "resources.memroy", "did you mean `memory`"),
        (json!({"resources": {"cpu": 500}}), "resources.cpu", "`500m`"),
        (json!({"resources": {"cpu": -1}}), "resources.cpu", "not an amount"),
        (json!({"resources": {"cpu": "97000m"}}), "resources.cpu", "between 10m and 96"),
        (json!({"resources": {"memory": "1Pi"}}), "resources.memory", "512Mi or 2Gi"),
        (json!({"resources": {"memory": 536870912}}), "resources.memory", "and 512Gi"),
        (json!({"resources": {"memory": "1Gi", "memory_max": "512Mi"}}), "resources.memory_max", "at least `memory`"),
        (json!({"ports": [80, 0]}), "ports[1]", "1 to 65535"),
        (json!({"ports": [70000]}), "ports[0]", "1 to 65535"),
        (json!({"ports": ["8080:80"]}), "ports[0]", "Davit picks"),
        (json!({"ports": [80, {"port": 80, "protocol": "tcp"}]}), "ports[1]", "twice"),
        (json!({"ports": [{"port": 53, "protocol": "udp"}]}), "ports[0].protocol", "unknown value `udp`"),
        (json!({"user": "root; id"}), "user", "';'"),
        (json!({"user": "a:b:c"}), "user", "user:group"),
        (json!({"workdir": "app"}), "workdir", "absolute"),
        (json!({"env": {"A=B": "c"}}), "env.A=B", "'='"),
        (json!({"env": {"A": null}}), "env.A", "no value"),
        (json!({"env": {"A": "\u{0}"}}), "env.A", "NUL"),
        (json!({"env": {"A": "x".repeat(200_000)}}), "env.A", "limit"),
        (json!({"command": []}), "command", "empty"),
        (json!({"health": {}}), "health", "exactly one"),
        (json!({"health": {"http": {"port": 80, "path": "up"}}}), "health.http.path", "begin with `/`"),
        (json!({"health": {"http": {"port": 80, "path": "/a\r\nb: c"}}}), "health.http.path", "percent-encoded"),
        (json!({"health": {"tcp": {"port": 80}, "grace": 30}}), "health.grace", "needs a unit"),
        (json!({"health": [{"tcp": {"port": 1}}, {"tcp": {"port": 2}}]}), "health[1].name", "its own name"),
        (json!({"stop": {"timeout": "1h"}}), "stop.timeout", "and 10m"),
        (json!({"restart": "on-failure"}), "restart", "did you mean `on_failure`"),
        (json!({"labels": {"a=b": "c"}}), "labels.a=b", "key"),
        (json!({"arch": "amd46"}), "arch", "`amd64`"),
    ] {
        assert_refused(sandbox(more), path, cause);
    }
}

#[test]
fn a_bad_node_is_refused_by_field_and_cause() {
    for (body, path, cause) in [
        (json!({}), "ssh", "required"),
        (json!({"ssh": {}}), "ssh", "`host`"),
        (json!({"ssh": {"host": "root@box"}}), "ssh.host", "fields of their own"),
        (json!({"ssh": {"host": "box", "user": "a b"}}), "ssh.user", "' '"),
        (json!({"ssh": {"host": "box", "host_key": "ssh-ed25519 AAAA"}}), "ssh.host_key", "public key"),
        (json!({"ssh": {"host": "box"}, "private_address": "0.0.0.0"}), "private_address", "not a private"),
        (json!({"ssh": {"host": "box"}, "private_address": "1.1.1.1"}), "private_address", "not a private"),
        (json!({"ssh": {"host": "box"}, "capacity": {"slots": 0}}), "capacity.slots", "between 1"),
    ] {
        assert_refused(NodeSpec::from_request(body.to_string().as_bytes()), path, cause);
    }
}

#[test]
fn every_mistake_is_listed_at_once_and_a_repeated_key_is_one() {
    let errors = sandbox(json!({"ports": [0], "user": "", "lables": {}})).unwrap_err().errors;
    assert_eq!(errors.iter().map(|error| error.path.as_str()).collect::<Vec<_>>(), ["user", "ports[0]", "lables"]);
    assert_refused(SandboxSpec::from_request(br#"{"image":"a","env":{"A":"1","A":"2"}}"#), "env", "twice");
}

#[test]
fn numbers_in_text_fields_are_kept_as_typed_and_the_stored_spec_reads_back() {
    let body = br#"{"image":"a","env":{"V":1.10,"ON":true},"command":["sleep",1e3],"user":1000,
        "health":[{"exec":"true"},{"http":{"port":"80"}}],"stop":{"signal":"SIGINT"},"ports":[{"port":1,"protocol":"tcp"}]}"#;
    let (_, spec) = SandboxSpec::from_request(body).unwrap();
    let stored: Value = serde_json::from_str(&spec.canonical()).unwrap();
    assert_eq!((&stored["env"], &stored["command"]), (&json!({"V": "1.10", "ON": "true"}), &json!(["sleep", "1e3"])));
    assert_eq!(SandboxSpec::from_stored(&spec.canonical()).unwrap(), spec);
}

fn schedule(more: Value) -> Result<ScheduleSpec, Invalid> {
    let mut body = json!({"cron": "@daily", "run": {"stop": "a"}});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    ScheduleSpec::from_request(body.to_string().as_bytes()).map(|(_, spec)| spec)
}

#[test]
fn bad_schedules_webhooks_and_secret_references_are_refused_by_field_and_cause() {
    for (more, path, cause) in [
        (json!({"cron": "* * * *"}), "cron", "5 fields"),
        (json!({"cron": "0 * * * * *"}), "cron", "not 6"),
        (json!({"cron": "0 0 30 2 *"}), "cron", "never comes"),
        (json!({"cron": "@reboot"}), "cron", "@reboot"),
        (json!({"timezone": "Berlin"}), "timezone", "IANA"),
        (json!({"run": {}}), "run", "exactly one"),
        (json!({"run": {"stop": "a", "start": "a"}}), "run", "exactly one"),
        (json!({"run": {"stpo": "a"}}), "run.stpo", "`stop`"),
        (json!({"run": {"sandbox": {"image": "a", "ports": [0]}}}), "run.sandbox.ports[0]", "not a port"),
        (json!({"run": {"sandbox": {}}}), "run.sandbox.image", "required"),
    ] {
        assert_refused(schedule(more), path, cause);
    }
    for (more, path, cause) in [
        (json!({"webhook": {"url": "ftp://a/"}}), "webhook.url", "https://"),
        (json!({"webhook": {"url": "https://a:b@c/"}}), "webhook.url", "password"),
        (json!({"webhook": {"url": "https://a/", "events": ["sandbox.redy"]}}), "webhook.events[0]", "`sandbox.ready`"),
        (json!({"secrets": {"A": "sk_LIVE"}}), "secrets.A", "not its value"),
        (json!({"secrets": {"A": "a"}, "env": {"A": "b"}}), "secrets.A", "also set"),
    ] {
        assert!(!sandbox(more.clone()).unwrap_err().to_string().contains("LIVE"));
        assert_refused(sandbox(more), path, cause);
    }
}

#[test]
fn due_times_follow_crontab_through_both_changes_of_the_clocks() {
    for (cron, after, times) in [
        ("30 2 * * *", "2031-03-29T12:00:00Z", ["03-30T01:00", "03-31T00:30", "04-01T00:30"]),
        ("30 2 * * *", "2031-10-25T12:00:00Z", ["10-26T00:30", "10-27T01:30", "10-28T01:30"]),
        ("30 * * * *", "2031-10-26T00:00:00Z", ["10-26T00:30", "10-26T01:30", "10-26T02:30"]),
        ("0 12 * * 0", "2031-01-01T00:00:00Z", ["01-05T11:00", "01-12T11:00", "01-19T11:00"]),
        ("0 12 7 * sun", "2031-01-01T00:00:00Z", ["01-05T11:00", "01-07T11:00", "01-12T11:00"]),
        ("0 12 1-7 * */7", "2031-01-01T00:00:00Z", ["01-05T11:00", "02-02T11:00", "03-02T11:00"]),
        ("0 12 */2 * mon", "2031-01-01T00:00:00Z", ["01-13T11:00", "01-27T11:00", "02-03T11:00"]),
        ("0 12 */10 * */2", "2031-01-01T00:00:00Z", ["01-11T11:00", "01-21T11:00", "02-01T11:00"]),
        ("0 12 1-31/15 * mon", "2031-01-01T00:00:00Z", ["01-01T11:00", "01-06T11:00", "01-13T11:00"]),
        ("0 12 * JAN sat-7", "2031-01-01T00:00:00Z", ["01-04T11:00", "01-05T11:00", "01-11T11:00"]),
        ("*/90 */25 * * *", "2031-01-01T00:00:00Z", ["01-01T23:00", "01-02T23:00", "01-03T23:00"]),
        ("30 0-4/2 * * *", "2031-03-30T00:00:00Z", ["03-30T01:00", "03-30T02:30", "03-30T22:30"]),
        ("30 0-4/2 * * *", "2031-10-26T00:00:00Z", ["10-26T00:30", "10-26T03:30", "10-26T23:30"]),
        ("@monthly", "2031-01-01T00:00:00Z", ["01-31T23:00", "02-28T23:00", "03-31T22:00"]),
    ] {
        let spec = schedule(json!({"cron": cron, "timezone": "Europe/Berlin"})).unwrap();
        let found =
            spec.times_after(Timestamp(after.parse().unwrap()).into()).map(|time| Timestamp::from(time).0.to_string());
        assert_eq!(found.take(3).collect::<Vec<_>>(), times.map(|time| format!("2031-{time}:00Z")), "{cron}");
    }
}

#[test]
fn files_volumes_and_lifetimes_are_refused_by_field() {
    let volume = |name, path| json!({"name": name, "path": path});
    for (more, path, cause) in [
        (json!({"image": null}), "image", "unless `template`"),
        (json!({"image": null, "template": "Agent"}), "template", "lower case"),
        (json!({"files": {"etc/a": ""}}), "files.etc/a", "absolute"),
        (json!({"files": {"/a/../b": ""}}), "files./a/../b", "`..`"),
        (json!({"files": {"/a/": ""}}), "files./a/", "folder"),
        (json!({"files": {"//a": "", "/a": ""}}), "files./a", "something else"),
        (json!({"files": {"/run/davit/env": ""}}), "files./run/davit/env", "something else"),
        (json!({"files": {"/a.json": {"plan": "pro"}}}), "files./a.json", "single value"),
        (json!({"volumes": [volume("a", "/")]}), "volumes[0].path", "cannot be"),
        (json!({"volumes": [volume("a", "/a"), volume("b", "/a/")]}), "volumes[1].path", "another volume"),
        (json!({"volumes": [volume("a", "/a"), volume("a", "/b")]}), "volumes[1].name", "twice"),
        (json!({"volumes": ["data:/data"]}), "volumes[0]", "{name: data, path: /data}"),
        (json!({"secrets": {"A": {}}}), "secrets.A", "needs a `value`"),
        (json!({"secrets": {"A": 123456}}), "secrets.A", "a number, expected"),
        (json!({"ttl": 60}), "ttl", "needs a unit"),
        (json!({"idle": {"after": "1m", "action": "sleep"}}), "idle.action", "unknown value"),
        (json!({"idle": {"after": "1m", "busy": {"exec": "a", "interval": "1s"}}}), "idle.busy", "takes only"),
        (json!({"hooks": {"on_stop": "a"}}), "hooks.on_stop", "unknown field"),
    ] {
        assert_refused(sandbox(more), path, cause);
    }
}

#[test]
fn a_sandboxs_fields_go_over_its_templates_and_the_result_is_a_good_spec() {
    let read = |spec: Value| Blueprint::from_stored(&spec.to_string()).unwrap();
    let template = read(json!({
        "image": "a", "env": {"A": 1, "B": 1}, "secrets": {"C": "c"}, "ports": [80], "reschedule": true,
        "resources": {"cpu": 2, "memory": "1Gi", "memory_max": "2Gi"}, "hooks": {"before_start": "a", "on_claim": "b"},
    }));
    let own = read(json!({
        "env": {"C": 2}, "secrets": {"B": "b"}, "reschedule": false, "resources": {"memory": "4Gi"}, "hooks": {"on_claim": "c"},
    }));
    let whole = json!({
        "image": "a", "env": {"A": "1", "C": "2"}, "secrets": {"B": "b"}, "ports": [80], "reschedule": false,
        "resources": {"cpu": "2", "memory": "4Gi"}, "hooks": {"before_start": "a", "on_claim": "c"},
    });
    assert_eq!(serde_json::to_value(own.over(template)).unwrap(), whole);
    sandbox(whole).unwrap();
}

#[test]
fn a_bad_fleet_is_refused_by_field_and_cause() {
    let hetzner = |more: &str| format!(r#""hetzner": {{"server_types": ["cx43"], "locations": ["fsn1"]{more}}}"#);
    let buying = |more: &str| format!(r#"{}, "nodes": {{"max": 2, "slots": 4}}{more}"#, hetzner(""));
    let sized = |size: &str| buying("").replace(r#""server_types": ["cx43"]"#, size);
    for (fields, path, cause) in [
        (hetzner(""), "nodes", "is required with `hetzner`"),
        (hetzner("") + r#", "nodes": {"min": 1}"#, "nodes", "missing field `max`"),
        (hetzner("") + r#", "nodes": {"min": 3, "max": 2}"#, "nodes.min", "at most `nodes.max` (2)"),
        (
            hetzner(r#", "ssh_from": ["10.0.0.7/8"]"#) + r#", "nodes": {"max": 1}"#,
            "hetzner.ssh_from[0]",
            "write 10.0.0.7 or 10.0.0.0/8",
        ),
        (buying("").replace(r#""server_types": ["cx43"], "#, ""), "hetzner", "needs `cpu` or `memory`"),
        (hetzner(r#", "arch": "arm64""#) + r#", "nodes": {"max": 1}"#, "hetzner.arch", "cannot go with `server_types`"),
        (sized(r#""cpu": {"min": 8, "max": 2}"#), "hetzner.cpu", "its `min` (8) is more than its `max` (2)"),
        (sized(r#""memory": "4Gi""#), "hetzner.memory", "a range such as {min: 4Gi"),
        (sized(r#""cpu": {"min": 2}, "cpu_type": "dedicted""#), "hetzner.cpu_type", "did you mean `dedicated`?"),
        (buying("").replace(r#"["fsn1"]"#, "[]"), "hetzner.locations", "1 to 10"),
        (buying("").replace("cx43", "CX43"), "hetzner.server_types[0]", "as in `cx43`"),
        (buying(r#", "scale": {"spare_slots": 9}"#), "scale.spare_slots", "between 0 and 8"),
        (buying(r#", "scale": {"idle_after": 300}"#), "scale.idle_after", "needs a unit"),
        (buying(r#", "labels": {"team": "a b"}"#), "labels.team", "to go on a server"),
        (buying(r#", "labels": {"davit.fleet": "x"}"#), "labels.davit.fleet", "reserved"),
        (format!(r#""setup": {{"script": "{}"}}"#, "x".repeat(16_385)), "setup.script", "the limit is 16384"),
        (buying(r#", "setup": {"script": "x", "timeout": "30m"}"#), "setup.timeout", "`scale.join_timeout` (10m)"),
        (r#""nodes": {"max": 1}"#.into(), "nodes", "needs `hetzner`"),
    ] {
        assert_refused(FleetSpec::from_request(format!("{{{fields}}}").as_bytes()), path, cause);
    }
}
