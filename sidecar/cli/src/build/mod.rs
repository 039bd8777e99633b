//! `davit template build`: runs a Dockerfile's steps in a sandbox, and makes a template of its snapshot.

mod context;
mod dockerfile;
mod stage;
mod words;

use crate::args::WaitOptions;
use crate::client::Client;
use crate::{amend, follow, manifest, output, pairs, resources};
use anyhow::{Context as _, Result, bail};
use clap::Args;
use context::Context;
use davit_shared::model::api::Resource;
use davit_shared::model::shell::KEEP_RUNNING;
use davit_shared::model::spec::{BUILD_LABEL, Name, Spec, TemplateSpec, patched};
use davit_shared::model::vocabulary::Kind;
use dockerfile::Dockerfile;
use reqwest::Method;
use serde_json::{Value, json};
use stage::{Settings, Stage};
use std::path::{Path, PathBuf};
use tokio::signal::unix::{SignalKind, signal};
use words::{Expander, Variables};

/// How long a build's sandbox lasts if the CLI is killed.
const BUILD_TTL: &str = "12h";
/// The template's fields that each build replaces.
const BUILT_FIELDS: [&str; 7] = ["image", "from_snapshot", "env", "user", "workdir", "command", "entrypoint"];

#[derive(Args)]
pub struct BuildOptions {
    /// The template to create or update
    template: Name,
    /// The folder that COPY reads from
    #[arg(default_value = ".")]
    context: PathBuf,
    /// The Dockerfile [default: CONTEXT/Dockerfile]
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// A YAML file with more of the template's fields, such as `ports` and `pool`
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// The value of an ARG; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    build_arg: Vec<String>,
    /// The CPU that the steps have
    #[arg(long, default_value = "1")]
    cpu: String,
    /// The memory that the steps have
    #[arg(short, long, default_value = "1Gi")]
    memory: String,
    /// The stored secret, `user:password`, to pull the FROM image with [default: the template's]
    #[arg(long, value_name = "SECRET")]
    registry_secret: Option<String>,
    /// Stop waiting for the image, or for the snapshot, after this long
    #[arg(long, default_value = "30m")]
    timeout: davit_shared::model::spec::Span,
}

struct Build<'a> {
    client: &'a Client,
    options: &'a BuildOptions,
    dockerfile: Dockerfile,
    context: Context,
    given: Variables,
    globals: Variables,
    waiting: WaitOptions,
}

impl Build<'_> {
    async fn follow(&self, resource: &Resource) -> Result<()> {
        follow::quietly(self.client, resource.job.clone().context("the answer has no job")?, &self.waiting).await
    }

    /// Returns the snapshot's id, and what the steps have set.
    async fn snapshot(&self, sandbox: &Resource) -> Result<(String, Settings)> {
        let Self { client, dockerfile, context, .. } = self;
        self.follow(sandbox).await?;
        let mut stage = Stage {
            client,
            sandbox: sandbox.id.as_str(),
            context,
            escape: dockerfile.escape,
            given: (&self.given, &self.globals),
            image_env: Variables::new(),
            image_workdir: String::new(),
            arguments: Variables::new(),
            shell: vec!["/bin/sh".into(), "-c".into()],
            settings: Settings::default(),
        };
        stage.begin().await?;
        for (index, step) in dockerfile.steps.iter().enumerate() {
            output::progress(&format!("[{}/{}] {}", index + 1, dockerfile.steps.len(), step.title));
            stage.take(&step.action).await.with_context(|| format!("line {} of the Dockerfile", step.line))?;
        }
        let post = client.request(Method::POST, &["sandboxes", sandbox.id.as_str(), "snapshots"]);
        let snapshot = client.send(post.json(&json!({"labels": {BUILD_LABEL: self.options.template}}))).await?;
        self.follow(&snapshot).await?;
        Ok((snapshot.id.to_string(), stage.settings))
    }
}

/// Sets the fields that a Dockerfile decides. The template's others stay as they are.
fn update(spec: &mut Value, snapshot: &str, settings: Settings) {
    let Settings { env, user, workdir, command, entrypoint, stop_signal } = settings;
    let command = command.filter(|words| !words.is_empty());
    let built = json!({
        "from_snapshot": snapshot, "env": env, "user": user, "workdir": workdir, "command": command, "entrypoint": entrypoint,
    });
    BUILT_FIELDS.into_iter().for_each(|field| spec[field] = built[field].clone());
    if let Some(signal) = stop_signal {
        spec["stop"]["signal"] = signal.into();
    }
}

/// The spec, with a file's fields merged into it. It is checked now, so that no build is wasted.
fn with_fields(spec: &Value, file: &Path) -> Result<Value> {
    let fields = manifest::fields(&manifest::read_text(file)?)?;
    if let Some(field) = BUILT_FIELDS.iter().find(|field| fields.get(field).is_some()) {
        bail!("{field}: is set by the Dockerfile");
    }
    let spec: Value = serde_json::from_slice(&patched(&spec.to_string(), fields.to_string().as_bytes())?)?;
    let mut whole = spec.clone();
    update(&mut whole, "", Settings::default());
    whole["from_snapshot"] = Value::Null;
    whole["image"] = "scratch".into();
    TemplateSpec::from_request(whole.to_string().as_bytes())?;
    Ok(spec)
}

pub async fn run(client: &Client, options: &BuildOptions) -> Result<()> {
    let file = options.file.clone().unwrap_or_else(|| options.context.join("Dockerfile"));
    let read = || dockerfile::parse(&manifest::read_text(&file)?);
    let (dockerfile, context) = (read().with_context(|| file.display().to_string())?, Context::open(&options.context)?);
    let given =
        pairs("--build-arg", &options.build_arg, '=')?.into_iter().map(|(name, it)| (name.into(), it.into())).collect();
    let (mut globals, escape) = (Variables::new(), dockerfile.escape);
    for text in &dockerfile.global_args {
        globals.extend(stage::declare(
            Expander { variables: &globals, escape }.words(text)?,
            &given,
            &Variables::new(),
        ));
    }
    let name = options.template.as_str();
    let (mut spec, generation) = amend::stored(client, &Kind::Template, name).await?;
    if let Some(file) = &options.spec {
        spec = with_fields(&spec, file).with_context(|| file.display().to_string())?;
    }
    if let Some(secret) = &options.registry_secret {
        spec["registry_secret"] = json!(secret);
    }
    let body = json!({
        "image": Expander { variables: &globals, escape }.whole(&dockerfile.image)?,
        "command": KEEP_RUNNING,
        "sudo": true,
        "resources": {"cpu": options.cpu, "memory": options.memory},
        "registry_secret": spec["registry_secret"],
        "fleet": spec["fleet"],
        "node_labels": spec["node_labels"],
        "ttl": BUILD_TTL,
        "labels": {BUILD_LABEL: name},
    });
    let waiting = WaitOptions { detach: false, timeout: options.timeout };
    let build = Build { client, options, dockerfile, context, given, globals, waiting };
    let mut terminate = signal(SignalKind::terminate())?;
    let sandbox: Resource = client.send(client.request(Method::POST, &["sandboxes"]).json(&body)).await?;
    let built = tokio::select! {
        built = build.snapshot(&sandbox) => Some(built),
        _ = tokio::signal::ctrl_c() => None,
        _ = terminate.recv() => None,
    };
    let delete = client.request(Method::DELETE, &["sandboxes", sandbox.id.as_str()]).query(&[("wait", "30s")]);
    client.send::<Resource>(delete).await?;
    let Some((snapshot, settings)) = built.transpose()? else { bail!("the build was interrupted") };
    output::progress(&format!("snapshot/{snapshot} has the build's files"));
    update(&mut spec, &snapshot, settings);
    let put = client.request(Method::PUT, &["templates", name]).header("if-match", generation).json(&spec);
    resources::write_all(client, vec![put], &build.waiting).await
}
