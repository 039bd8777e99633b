use davit_shared::model::spec::{FlowSpec, Invalid, PortNumber, ReferenceValues, Spec, nosana};
use serde_json::{Value, json};

fn read(body: &Value) -> Result<FlowSpec, Invalid> {
    FlowSpec::from_request(body.to_string().as_bytes()).map(|(_, spec)| spec)
}

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// A flow with steps `a` and `b` in one stage, each with the given fields, and then a step `c`.
fn flow(a: Value, b: Value) -> Value {
    let step = |id, more| with(json!({"id": id, "image": "i", "stage": "s", "results": {"r": "."}}), more);
    json!({"steps": [step("a", a), step("b", b), step("c", json!({"stage": null}))]})
}

#[track_caller]
fn assert_refused(body: &Value, path: &str, cause: &str) {
    let Invalid { errors } = read(body).unwrap_err();
    assert!(errors.len() == 1 && errors[0].path == path && errors[0].message.contains(cause), "{body}: {errors:?}");
}

#[test]
fn a_mistake_in_a_flow_is_named_by_its_field() {
    let (none, on) = (|| json!({}), |id: &str| json!({"depends_on": [id]}));
    let says = |text: &str| json!({"command": text});
    for (a, b, path, cause) in [
        (on("b"), on("a"), "steps[0].depends_on", "a -> b -> a"),
        (on("a"), none(), "steps[0].depends_on", "a -> a"),
        (on("bb"), none(), "steps[0].depends_on[0]", "did you mean `b`"),
        (on("c"), none(), "steps[0].depends_on[0]", "later stage"),
        (json!({"background": true}), on("a"), "steps[1].depends_on[0]", "until: started"),
        (none(), json!({"id": "A"}), "steps[1].id", "another step"),
        (json!({"stage": "own", "background": true}), none(), "steps[0].background", "stopped at once"),
        (json!({"stage": "c"}), none(), "steps[2].stage", "is required"),
        (json!({"image": "I"}), on("a"), "steps[0].image", "lower case"),
        (json!({"retries": 1, "restart": "always"}), none(), "steps[0].retries", "`restart`"),
        (json!({"depends_on": [{"step": "b", "until": "redy"}]}), none(), "steps[0].depends_on[0]", "`ready`"),
        (says("%%steps.c.results.r%%"), none(), "steps[0].command", "later stage"),
        (says("%%steps.b.results.r%%"), none(), "steps[0].command", "name it in `depends_on`"),
        (says("%%steps.b.endpoint.80%%"), none(), "steps[0].command", "no port 80"),
        (says("%%steps.b.hots%%"), none(), "steps[0].command", "a step has `host`"),
        (says("%%variables.V%%"), none(), "steps[0].command", "unknown variable"),
        (json!({"env_from": ["A=1"]}), none(), "steps[0].env_from[0]", "one reference"),
    ] {
        assert_refused(&flow(a, b), path, cause);
    }
    assert_refused(&json!({"steps": []}), "steps", "at least one");
}

#[test]
fn a_flow_is_stored_without_its_secrets_and_reads_back_the_same() {
    let secrets = json!({"secrets": {"A": {"value": "hunter2"}}, "registry_secret": {"value": "me:hunter2"}});
    let spec = read(&flow(secrets.clone(), with(secrets, json!({"depends_on": ["a"]})))).unwrap();
    let names: std::collections::BTreeSet<_> = spec.inline_secrets().into_iter().map(|secret| secret.name).collect();
    assert!(names.len() == 4 && !spec.canonical().contains("hunter2"));
    assert_eq!(FlowSpec::from_stored(&spec.canonical()).unwrap().canonical(), spec.canonical());
}

/// Every result has these matches.
struct Matches(Vec<String>);

impl ReferenceValues for Matches {
    fn flow_id(&self) -> &str {
        "flw_1"
    }

    fn node(&self) -> &str {
        "n1"
    }

    fn project(&self) -> &str {
        "default"
    }

    fn result(&self, _: &str, _: &str) -> Result<Vec<String>, String> {
        Ok(self.0.clone())
    }

    fn endpoint(&self, _: &str, _: PortNumber) -> Result<String, String> {
        Err("there is no gateway".into())
    }
}

#[test]
fn a_reference_is_filled_in_once_and_other_percent_signs_are_text() {
    let arguments = |command: Value, matches: &[&str]| {
        let spec = read(&flow(json!({}), json!({"depends_on": ["a"], "command": command}))).unwrap();
        let known = Matches(matches.iter().map(ToString::to_string).collect());
        spec.fill(&spec.steps[1], &known).map(|container| container.arguments.unwrap_or_default().join("|"))
    };
    let result = "%%steps.a.results.r%%";
    let both = json!([result, format!("<{result}>")]);
    assert_eq!(arguments(both.clone(), &["x", "%%flow.id%%"]).unwrap(), "x|%%flow.id%%|<x %%flow.id%%>");
    assert_eq!(arguments(json!(["100%% %%s%% %%%flow.id%%"]), &[]).unwrap(), "100%% %%s%% %flw_1");
    assert_eq!(arguments(json!([format!("...{result}")]), &[r#"["x y", 1.10]"#]).unwrap(), "x y|1.10");
    assert_eq!(arguments(json!([result]), &[]).unwrap(), "");
    assert!(arguments(both, &[]).unwrap_err().to_string().contains("no line matched"));
    assert!(arguments(json!(vec![result; 99]), &[&"x".repeat(16_000)]).unwrap_err().to_string().contains("1 MiB"));
}

#[test]
fn a_mistake_in_a_job_definition_is_named_by_its_own_field() {
    let definition = |args: Value, more: Value| {
        let volume = json!({"type": "container/create-volume", "id": "v", "args": {"name": "V"}});
        let op = with(json!({"type": "container/run", "id": "a", "args": with(json!({"image": "i"}), args)}), more);
        json!({"version": "0.1", "type": "container", "ops": [volume, op]})
    };
    let grpc = json!({"port": 1, "health_checks": [{"type": "grpc"}]});
    for (args, path, cause) in [
        (json!({"image": "I"}), "ops[1].args.image", "lower case"),
        (json!({"comd": []}), "ops[1].args.comd", "did you mean `cmd`"),
        (json!({"env": {"A B": ""}}), "ops[1].args.env.A B", "letters"),
        (json!({"cmd": "%%ops.a.deployment_endpoint%%"}), "ops[1].args.cmd", "means nothing here"),
        (json!({"expose": ["1-99"]}), "ops[1].args.expose", "limit is 32"),
        (json!({"expose": [grpc]}), "ops[1].args.expose", "`websocket`"),
        (json!({"restart_policy": "often"}), "ops[1].args.restart_policy", "unknown policy"),
        (json!({"authentication": {"docker": {"username": "u"}}}), "ops[1].args.authentication", "`password`"),
    ] {
        assert_refused(&definition(args, json!({})), path, cause);
    }
    let elsewhere = definition(json!({}), json!({"execution": {"depends_on": ["v"]}}));
    assert_refused(&elsewhere, "ops[1].execution.depends_on", "another group");

    let login = json!({"authentication": {"docker": {"username": "u", "password": "hunter2"}}});
    let advised = with(definition(login, json!({})), json!({"meta": {"trigger": "cli", "system_resources": {}}}));
    let converted = nosana::convert(advised.to_string().as_bytes()).unwrap();
    assert_eq!(converted.flow.inline_secrets()[0].value.unwrap().as_str(), "u:hunter2");
    assert_eq!(converted.unused.iter().map(|it| &it.path).collect::<Vec<_>>(), ["meta.system_resources"]);
}
