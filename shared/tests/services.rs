use davit_shared::model::spec::{Invalid, Role, ServiceSpec, Span, Spec, Task};
use serde_json::{Value, json};

fn service(more: Value) -> Result<ServiceSpec, Invalid> {
    let mut body = json!({"image": "web", "ports": [80]});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    ServiceSpec::from_request(body.to_string().as_bytes()).map(|(_, spec)| spec)
}

#[test]
fn a_mistake_in_a_service_is_named_by_its_field() {
    let (check, volumes) = (json!({"tcp": {"port": 80}}), json!([{"name": "d", "path": "/d"}]));
    let helper = |more: Value| {
        let mut task = json!({"name": "side", "role": "helper", "image": "side"});
        task.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        json!({"tasks": [task]})
    };
    let http = |field: &str, value: Value| json!({"health": {"http": {"port": 80, field: value}}});
    for (more, path, cause) in [
        (json!({"image": null}), "image", "is required"),
        (json!({"replicas": 101}), "replicas", "between 0 and 100"),
        (json!({"replicas": 2, "autoscale": {"max": 3, "requests": 1}}), "replicas", "has `autoscale`"),
        (json!({"autoscale": {"max": 3}}), "autoscale", "missing field `requests`"),
        (json!({"autoscale": {"min": 0, "max": 3, "requests": 1}}), "autoscale.min", "`idle`"),
        (json!({"autoscale": {"min": 4, "max": 3, "requests": 1}}), "autoscale.min", "more than `max`"),
        (json!({"autoscale": {"max": 101, "requests": 1}}), "autoscale.max", "between 1 and 100"),
        (json!({"autoscale": {"max": 3, "requests": 0}}), "autoscale.requests", "between 1 and"),
        (json!({"autoscale": {"max": 3, "requests": 1, "cooldown": "1s"}}), "autoscale.cooldown", "between 5s"),
        (json!({"autoscale": {"max": 3, "requests": 1}, "ports": []}), "autoscale", "needs a port"),
        (json!({"region": "fsn1"}), "region", "did you mean `regions`"),
        (json!({"restart": "never"}), "restart", "can only be `always`"),
        (json!({"secrets": {"A": {"value": "x"}}}), "secrets.A", "only a sandbox"),
        (json!({"hosts": ["https://a.example"]}), "hosts[0]", "no scheme"),
        (json!({"hosts": ["*.example.com"]}), "hosts[0]", "wildcard"),
        (json!({"hosts": ["10.0.0.1"]}), "hosts[0]", "not a host name"),
        (json!({"hosts": ["a.example", "A.example."]}), "hosts[1]", "given twice"),
        (json!({"hosts": ["a.example"], "ports": [{"port": 1, "protocol": "tcp"}]}), "hosts", "need an HTTP port"),
        (json!({"deploy": {"strategy": "bluegreen"}}), "health", "is required by"),
        (
            json!({"deploy": {"strategy": "bluegreen"}, "health": check, "volumes": volumes}),
            "deploy.strategy",
            "`volumes`",
        ),
        (json!({"deploy": {"strategy": "blue-green"}}), "deploy.strategy", "did you mean `bluegreen`"),
        (json!({"deploy": {"max_surge": 0, "max_unavailable": 0}}), "deploy.max_unavailable", "at least 1"),
        (json!({"idle": {"after": "1m", "action": "delete"}}), "idle.action", "`pause` or `stop`"),
        (json!({"min_running": 1}), "min_running", "needs `idle`"),
        (json!({"requires": {"DB": "db"}, "env": {"DB": "x"}}), "requires.DB", "also set"),
        (json!({"requires": {"DB": "db:http"}}), "requires.DB", "not a port"),
        (helper(json!({"role": "main"})), "tasks[0].role", "given elsewhere"),
        (helper(json!({"name": "main"})), "tasks[0].name", "another task"),
        (helper(json!({"ports": [80]})), "tasks[0].ports", "another task has port 80"),
        (helper(json!({"role": "init", "health": check})), "tasks[0].health", "not for an `init` task"),
        (helper(json!({"resources": {"memory": 1}})), "tasks[0].resources.memory", "between"),
        (helper(json!({"imgae": "x"})), "tasks[0].imgae", "did you mean `image`"),
        (http("method", json!("get")), "health.http.method", "one of GET"),
        (http("status", json!(99)), "health.http.status", "200 to 599"),
        (http("headers", json!({"A": "1\r\nB: 2"})), "health.http.headers.A", "one line"),
    ] {
        let errors = service(more).unwrap_err().errors;
        assert!(errors.len() == 1 && errors[0].path == path && errors[0].message.contains(cause), "{path}: {errors:?}");
    }
}

#[test]
fn defaults_that_are_spelled_out_give_the_same_spec_which_reads_back_as_it_is_stored() {
    let spelled =
        json!({"replicas": "1", "public": true, "reschedule": false, "deploy": {"strategy": "rolling"}, "tasks": []});
    assert_eq!(service(spelled).unwrap(), service(json!({})).unwrap());
    let tasks = json!([{"name": "app", "image": "web", "env": {"V": 1.5}}, {"name": "a", "role": "init", "image": "a", "timeout": "90s"}]);
    let full = service(json!({"image": null, "ports": null, "tasks": tasks, "requires": {"DB": "db:5432"}})).unwrap();
    assert_eq!(ServiceSpec::from_stored(&full.canonical()).unwrap(), full);
}

#[test]
fn a_replica_reserves_its_peak_and_has_the_health_time_out_for_each_check() {
    let task = |name, role, memory| json!({"name": name, "role": role, "image": "a", "resources": {"memory": memory}});
    let tasks = json!([task("side", "helper", 100), task("small", "init", 50), task("big", "init", 300)]);
    let checks = json!([{"tcp": {"port": 80}}, {"exec": "true", "grace": "2m"}]);
    let release = service(json!({"tasks": tasks, "health": checks})).unwrap().release;
    let tasks = release.tasks(None);
    assert_eq!(tasks.iter().map(|task| task.name.as_str()).collect::<Vec<_>>(), ["small", "big", "side", "main"]);
    assert_eq!(Task::peak(&tasks, |task| task.container.shape).mib, 356);
    let graces = |given| {
        let main = release.tasks(given).into_iter().find(|task| task.role == Role::Main).unwrap();
        main.container.checks.iter().map(|check| check.grace.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(
        [graces(None), graces(Some(Span::seconds(600))), graces(Some(Span::seconds(5)))],
        [["2m", "2m"], ["10m", "2m"], ["5s", "5s"]]
    );
}
