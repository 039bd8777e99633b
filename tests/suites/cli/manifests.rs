//! Manifests as people write them, and the advice that a mistake gets.

use davit_tests::lab::{Lab, Ran, run};
use serde_json::{Value, json};

fn validate(lab: &Lab, manifest: impl AsRef<[u8]>) -> Ran {
    lab.write("it.yaml", manifest);
    run(&mut lab.davit(&["validate", "--json", "-f", "it.yaml"]))
}

fn spec(lab: &Lab, manifest: impl AsRef<[u8]>) -> Value {
    serde_json::from_str::<Value>(&validate(lab, manifest).ok()).unwrap()[0]["spec"].take()
}

#[test]
fn true_in_any_case_is_a_boolean_only_where_one_belongs() {
    let lab = Lab::enter();
    let text = "kind: sandbox\nimage: a\nports: [80]\npublic: True\nprotected: yes\nenv: {DEBUG: True, N: !!str 1}\n\
        volumes: [{name: d, path: /d, backup: {every: 1h, live: TRUE}}]\n";
    let read = spec(&lab, text);
    assert_eq!([&read["public"], &read["protected"], &read["volumes"][0]["backup"]["live"]], [true; 3]);
    assert_eq!(read["env"], json!({"DEBUG": "True", "N": "1"}));
    assert_eq!(
        spec(&lab, format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()),
        read
    );

    let flow = "kind: flow\npublic: False\nsteps:\n- {id: a, image: a, stage: s}\n\
        - {id: b, image: a, stage: s, depends_on: [{step: a, until: started, stop_with: True}]}\n";
    let read = spec(&lab, flow);
    assert_eq!((&read["public"], &read["steps"][1]["depends_on"][0]["stop_with"]), (&Value::Null, &json!(true)));
}

#[test]
fn a_tag_whose_meaning_would_be_lost_is_refused() {
    let lab = Lab::enter();
    for (line, named) in [
        ("env: {A: !secret abc}", "the tag `!secret`"),
        ("env: {A: !!binary YWJj}", "the tag `!!binary`"),
        ("env: !include {A: b}", "the tag `!include`"),
        ("command: !reference [a, b]", "the tag `!reference`"),
        ("command: ! grep -q a b", "the tag `!`"),
        ("secrets: {A: {value: !hunter2 }}", "a tag"),
    ] {
        let said = validate(&lab, format!("kind: sandbox\nimage: a\n{line}\n")).failed();
        assert!(said.starts_with("it.yaml:3:") && said.contains(named) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn advice_is_right_or_is_left_out() {
    let lab = Lab::enter();
    let advice = |line: &str| validate(&lab, format!("kind: sandbox\nimage: a\n{line}\n")).failed();
    for line in ["internet: false", "tty: true", "env_file: a", "privileged: true", "resources: {gpu: 1}"] {
        let said = advice(line);
        assert!(
            said.contains("unknown field") && !said.contains("did you mean") && !said.contains("nearest"),
            "{said}"
        );
    }
    for (line, meant) in [("entry_point: a", "entrypoint"), ("cmd: a", "command"), ("Volume: []", "volumes")] {
        assert!(advice(line).contains(&format!("did you mean `{meant}`?")), "{line}");
    }
    let said = advice("stop: {timeout: 30000}");
    assert!(said.contains("needs a unit: ms, s") && !said.contains("30000s"), "{said}");
}
