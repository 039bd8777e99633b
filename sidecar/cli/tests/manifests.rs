use davit_cli::manifest;
use std::path::Path;

const CLEAN: &str = r#"kind: sandbox
name: a
image: nginx
env: { VERSION: "1.10", AGENT: "007", DEBUG: "true", PORT: "80", COUNTRY: "no" }
resources: { cpu: 500m, memory: 512Mi }
"#;

/// Each document's name and canonical spec.
fn parse(text: &str) -> Result<Vec<(Option<String>, String)>, Vec<String>> {
    Ok(manifest::parse(text)?
        .into_iter()
        .map(|document| (document.name.map(|name| name.to_string()), document.spec))
        .collect())
}

#[test]
fn a_manifest_as_people_save_it_reads_like_the_clean_one() {
    let json = r#"{"kind": "sandbox", "name": "a", "image": "nginx", "resources": {"cpu": 0.5, "memory": 512},
	"env": {"VERSION": 1.10, "AGENT": "007", "DEBUG": true, "PORT": 80, "COUNTRY": "no"}}"#;
    for variant in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        format!("---\n# nothing here\n---\n\n{CLEAN}\n\n...\n---\n"),
        CLEAN.replace('"', "").replace("512Mi", "512MB").replace("500m", "0.5"),
        CLEAN.replace("env: { VERSION: \"1.10\",", "env: { <<: &base { VERSION: 1.10, PORT: 1 },"),
        json.to_owned(),
        format!("[{json}]"),
    ] {
        assert_eq!(parse(&variant), parse(CLEAN), "{variant}");
    }
    assert_eq!(parse(CLEAN).unwrap().len(), 1);
}

#[test]
fn an_anchor_can_be_used_again() {
    let documents = parse("kind: sandbox\nimage: a\nenv: &both {A: 1}\nlabels: *both").unwrap();
    assert_eq!(documents[0].1, r#"{"image":"a","env":{"A":"1"},"labels":{"A":"1"}}"#);
}

#[test]
fn a_mistake_is_named_with_its_line_and_column() {
    let bomb: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","))).collect();
    for (text, expected) in [
        ("kind: sandbox\nimage: a\nports:\n  - 80\n  - 0\n", "5:5: ports[1]: `0` is not a port"),
        (
            "kind: sandbox\nimage: a\nresources:\n  memroy: 1\n",
            "4:3: resources.memroy: unknown field `memroy`; did you mean",
        ),
        ("kind: sandbox\nimage: a\nimage: b\n", "3:1: `image` is given twice"),
        ("kind: sandbx\n", "1:1: kind: unknown kind `sandbx`; did you mean `sandbox`?"),
        ("image: a\n", "1:1: kind: is required"),
        ("kind: node\nssh: {host: a}\n", "1:1: name: is required"),
        (&format!("{CLEAN}---\n{CLEAN}"), "8:1: name: sandbox `a` is described twice"),
        ("kind: sandbox\nimage: 'a\n", "2:8: "),
        ("# only a comment\n", "there is no document"),
        (&"[".repeat(100), "nested more than 32 deep"),
        (&format!("a0: &a0 x\n{bomb}"), "aliases expand"),
    ] {
        let mistakes = parse(text).unwrap_err();
        assert!(mistakes.len() == 1 && mistakes[0].contains(expected), "{expected}: {mistakes:?}");
    }
}

#[test]
fn the_manifests_in_the_examples_and_the_docs_are_valid() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = |folder| std::fs::read_dir(root.join(folder)).unwrap().map(|file| file.unwrap().path());
    let files = |folder| files(folder).filter(|path| path.extension().is_some_and(|it| it == "md" || it == "yaml"));
    let read = |path| std::fs::read_to_string(path).unwrap();
    let pages: Vec<_> = files("docs").chain([root.join("README.md")]).map(read).collect();
    let blocks = pages
        .iter()
        .flat_map(|page| page.split("```yaml\n").skip(1))
        .map(|rest| rest.split("```").next().unwrap().to_owned());
    let manifests: Vec<_> = files("examples").map(read).chain(blocks).collect();
    assert!(manifests.len() > 2);
    for manifest in manifests {
        assert_eq!(parse(&manifest).err(), None, "{manifest}");
    }
}
