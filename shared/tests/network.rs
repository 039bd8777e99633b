mod common;

use common::assert_refused;
use davit_shared::model::spec::{FlowSpec, Invalid, ProjectSpec, SandboxSpec, ServiceSpec, Spec};
use serde_json::{Value, json};

fn read<S: Spec>(spec: Value) -> Result<S, Invalid> {
    S::from_request(spec.to_string().as_bytes()).map(|(_, spec)| spec)
}

#[test]
fn a_mistake_in_the_rules_is_named_by_its_field() {
    let allow = |destination: &str| json!({"egress": "deny", "allow": [destination]});
    let inject = |more: Value| {
        let mut inject = json!({"host": "a.test", "header": "X-Key", "secret": "key"});
        inject.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        json!({"inject": [inject]})
    };
    for (network, field, cause) in [
        (allow("https://a.test/"), "allow[0]", "host name alone"),
        (allow("a.test:443"), "allow[0]", "no scheme, port"),
        (allow("a*.test"), "allow[0]", "whole first label"),
        (allow("*"), "allow[0]", "`egress`"),
        (allow("10.0.0.5/8"), "allow[0]", "write 10.0.0.0/8 or 10.0.0.5"),
        (allow("10.0.0.256"), "allow[0]", "not an address"),
        (allow("2001:db8::/32"), "allow[0]", "IPv6"),
        (allow("169.254.169.254"), "allow[0]", "link-local"),
        (json!({"allow": ["a.test"]}), "egress", "by itself refuses nothing"),
        (json!({"allow": ["a.test"], "deny": []}), "egress", "by itself refuses nothing"),
        (json!({"allow": ["a.test"], "deny": ["A.test."]}), "deny[0]", "`allow` too"),
        (json!({"deny": ["0.0.0.0/0"]}), "deny[0]", "egress: deny"),
        (json!({"deny": vec!["a.test"; 201]}), "deny", "the limit is 200"),
        (inject(json!({"host": "*.a.test"})), "inject[0].host", "wildcard"),
        (inject(json!({"header": "Host"})), "inject[0].header", "HTTP itself"),
        (inject(json!({"header": "X\r\nY"})), "inject[0].header", "only letters"),
        (inject(json!({"prefix": "a\r\nX: b"})), "inject[0].prefix", "one line"),
        (inject(json!({"secret": "Bearer hunter2"})), "inject[0].secret", "not its value"),
    ] {
        assert_refused(
            read::<SandboxSpec>(json!({"image": "a", "network": network})),
            &format!("network.{field}"),
            cause,
        );
    }
    assert_refused(read::<ProjectSpec>(json!({"network": inject(json!({}))})), "network.inject", "not for a project");
    let twice = json!({"image": "a", "env": {"DB": "x"}, "requires": {"DB": "db"}});
    assert_refused(read::<SandboxSpec>(twice), "requires.DB", "also set");
    let open_step = json!({"steps": [{"id": "a", "image": "a", "network": {"allow": ["a.test"]}}]});
    assert_refused(read::<FlowSpec>(open_step), "steps[0].network.egress", "refuses nothing");
}

#[test]
fn a_task_takes_from_its_service_each_field_that_it_leaves_out() {
    let tasks = json!([
        {"name": "web", "image": "a"},
        {"name": "sync", "image": "a", "role": "helper", "network": {"allow": []}},
    ]);
    let service =
        read::<ServiceSpec>(json!({"network": {"egress": "deny", "allow": ["A.Test."]}, "tasks": tasks})).unwrap();
    let networks = Vec::from_iter(service.release.tasks(None).into_iter().map(|task| task.container.network));
    assert_eq!(json!(networks), json!([{"egress": "deny", "allow": []}, {"egress": "deny", "allow": ["a.test"]}]));
}
