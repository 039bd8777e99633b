//! Manifests: specs with a `kind` and a `name`, in YAML or JSON.

use crate::yaml::{self, Content, Mistake, Node};
use davit_shared::model::spec::{
    Admission, FieldError, FleetSpec, FlowSpec, Invalid, MAX_BODY_BYTES, Name, NodeSpec, ProjectSpec, SandboxSpec,
    ScheduleSpec, SecretSpec, ServiceSpec, Spec, TemplateSpec, WebhookSpec, nosana, patched, unknown_word,
};
use davit_shared::model::vocabulary::Kind;
use serde_json::Value;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_FILE_BYTES: u64 = 8 * 1024 * 1024;
pub const KINDS: &[&str] =
    &["sandbox", "service", "flow", "template", "project", "node", "fleet", "secret", "webhook", "schedule"];

pub struct Document {
    pub kind: Kind,
    /// Only a sandbox or a flow may go without a name.
    pub name: Option<Name>,
    /// The spec as canonical JSON, to show. It has no secret's value.
    pub spec: String,
    /// The document as it was written, to send.
    pub body: Vec<u8>,
    /// The resources that must exist before the API accepts the document.
    pub needs: Vec<(Kind, String)>,
    /// The fields that will not work as they are written, or that change nothing.
    pub warnings: Vec<FieldError>,
    /// Whether the document asks for something that has no meaning in Davit, as its warnings say.
    pub cannot_run: bool,
}

/// The documents in a file, or every mistake in it, each as `file:line:column: what`.
pub fn read(path: &Path) -> Result<Vec<Document>, Vec<String>> {
    let file = path.display();
    let text = read_text(path).map_err(|error| vec![format!("{file}: {error}")])?;
    parse(&text).map_err(|mistakes| mistakes.into_iter().map(|mistake| format!("{file}:{mistake}")).collect())
}

pub fn read_text(path: &Path) -> io::Result<String> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("the limit for a manifest is 8 MiB"));
    }
    // A byte order mark selects UTF-16, which is what PowerShell's `>` writes.
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into()),
        _ => Err(io::Error::other("is not UTF-8; save it in that encoding")),
    }
}

fn describe(Mistake { position, message }: Mistake) -> String {
    format!("{}:{}: {message}", position.line, position.column)
}

/// Each mistake is reported as `line:column: what`.
pub fn parse(text: &str) -> Result<Vec<Document>, Vec<String>> {
    let nodes = yaml::parse(text).map_err(|mistake| vec![describe(mistake)])?;
    // JSON has no `---`, so a list is several documents.
    let nodes = nodes.into_iter().flat_map(|node| match node.content {
        Content::List(items) => items,
        _ => vec![node],
    });
    let (mut documents, mut mistakes, mut named) = (Vec::new(), Vec::new(), std::collections::HashSet::new());
    for node in nodes {
        match document(&node) {
            Ok(Document { kind, name: Some(name), .. }) if !named.insert((kind.clone(), name.clone())) => {
                mistakes.push(node.locate("name").mistake(format!("name: {kind} `{name}` is described twice")));
            }
            Ok(document) => documents.push(document),
            Err(invalid) => {
                mistakes.extend(invalid.errors.iter().map(|error| node.locate(&error.path).mistake(error.to_string())))
            }
        }
    }
    match (documents.is_empty(), mistakes.is_empty()) {
        (true, true) => Err(vec!["1:1: there is no document in it".into()]),
        (false, true) => Ok(documents),
        (_, false) => Err(mistakes.into_iter().map(describe).collect()),
    }
}

/// A YAML file that is one map of a spec's fields, with no `kind`.
pub fn fields(text: &str) -> anyhow::Result<Value> {
    match &yaml::parse(text).map_err(describe).map_err(anyhow::Error::msg)?[..] {
        [node @ Node { content: Content::Map(_), .. }] => Ok(serde_json::to_value(node)?),
        _ => anyhow::bail!("must be one map of fields"),
    }
}

fn document(node: &Node) -> Result<Document, Invalid> {
    let Content::Map(entries) = &node.content else {
        return Err(Invalid::at("", "a document must be a map, with a `kind`"));
    };
    let mut entries = entries.clone();
    let kind = match entries.remove("kind").map(|kind| kind.content) {
        Some(Content::Scalar(Value::String(kind))) => kind,
        None if entries.contains_key("ops") => Kind::Flow.to_string(),
        _ => return Err(Invalid::at("kind", format_args!("is required: one of {}", KINDS.join(", ")))),
    };
    let body = serde_json::to_vec(&entries).expect("a tree is plain data");
    if body.len() > MAX_BODY_BYTES {
        return Err(Invalid::at("", "the limit for one document is 1 MiB"));
    }
    let names_one =
        entries.get("from_snapshot").is_some_and(|it| matches!(it.content, Content::Scalar(Value::String(_))));
    let takes_snapshot_image = names_one && !entries.contains_key("image") && !entries.contains_key("template");
    match Kind::from(kind.to_lowercase()) {
        Kind::Sandbox if takes_snapshot_image => of_snapshot::<SandboxSpec>(body),
        Kind::Template if takes_snapshot_image => of_snapshot::<TemplateSpec>(body),
        Kind::Sandbox => of_kind::<SandboxSpec>(body),
        Kind::Service => of_kind::<ServiceSpec>(body),
        Kind::Flow => of_flow(body),
        Kind::Template => of_kind::<TemplateSpec>(body),
        Kind::Project => of_kind::<ProjectSpec>(body),
        Kind::Node => of_kind::<NodeSpec>(body),
        Kind::Fleet => of_kind::<FleetSpec>(body),
        Kind::Secret => of_kind::<SecretSpec>(body),
        Kind::Webhook => of_kind::<WebhookSpec>(body),
        Kind::Schedule => of_kind::<ScheduleSpec>(body),
        _ => Err(Invalid::at("kind", unknown_word("kind", &kind, KINDS))),
    }
}

/// The API takes such a document's image from the snapshot, so any image will do to check the rest.
fn of_snapshot<S: Spec>(body: Vec<u8>) -> Result<Document, Invalid> {
    let checked = of_kind::<S>(patched(&String::from_utf8_lossy(&body), br#"{"image": "any"}"#)?)?;
    let spec = String::from_utf8_lossy(&patched(&checked.spec, br#"{"image": null}"#)?).into();
    Ok(Document { spec, body, ..checked })
}

fn of_flow(body: Vec<u8>) -> Result<Document, Invalid> {
    let bad_patterns = |flow: &FlowSpec| {
        let mut bad = Invalid::default();
        for (index, step) in flow.steps.iter().enumerate() {
            for (name, capture) in &step.results.0 {
                let path = format!("steps[{index}].results.{name}");
                davit_matcher::compile(capture.regex.as_str()).err().inspect(|why| bad.note(&path, why));
            }
        }
        bad.errors.into_iter()
    };
    if !nosana::is_definition(&body) {
        let (name, flow) = FlowSpec::from_request(&body)?;
        return Ok(Document { warnings: bad_patterns(&flow).collect(), ..of_spec(name, &flow, body) });
    }
    let converted = nosana::convert(&body)?;
    let bad = bad_patterns(&converted.flow).map(|it| FieldError { path: converted.source_of(&it.path), ..it });
    let warnings = converted.unsupported.errors.iter().chain(&converted.unused).cloned().chain(bad).collect();
    let cannot_run = !converted.unsupported.errors.is_empty();
    Ok(Document { warnings, cannot_run, ..of_spec(None, &converted.flow, body) })
}

pub fn of_kind<S: Spec>(body: Vec<u8>) -> Result<Document, Invalid> {
    let (name, spec) = S::from_request(&body)?;
    if name.is_none() && S::KIND != Kind::Sandbox {
        return Err(Invalid::at("name", "is required"));
    }
    Ok(of_spec(name, &spec, body))
}

fn of_spec<S: Spec>(name: Option<Name>, spec: &S, body: Vec<u8>) -> Document {
    let secrets = spec.secret_references().into_iter().map(|secret| (Kind::Secret, secret.name));
    let template = match spec.admission() {
        Admission::Workload(workload) => workload.template.map(|name| (Kind::Template, name.to_string())),
        _ => None,
    };
    let needs = secrets.chain(template).chain(spec.fleet().map(|name| (Kind::Fleet, name.to_string()))).collect();
    Document { kind: S::KIND, name, spec: spec.canonical(), body, needs, warnings: Vec::new(), cannot_run: false }
}
