//! `davit run`: a sandbox from flags.

use crate::client::Client;
use crate::container::{self, exit_with};
use crate::container_args::{ExecOptions, LogOptions, RunOptions};
use crate::{follow, output, pairs};
use anyhow::{Context, Result, ensure};
use davit_shared::model::api::{Resource, Sandbox};
use davit_shared::model::spec::{Span, hint};
use davit_shared::model::vocabulary::{ExitCause, State};
use reqwest::Method;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

const EXIT_POLL: Duration = Duration::from_millis(50);
/// A command that was typed runs until it ends or is interrupted.
const EXEC_TIMEOUT: Span = Span::seconds(24 * 3600);

/// An input's fields, as `--input` gives them. `files` may be given several times.
fn input(text: &str) -> Result<Value> {
    let (mut input, mut files) = (json!({}), Vec::new());
    for field in text.split(',') {
        match field.split_once('=').context("--input must be FIELD=VALUE,…, such as url=s3://bucket/data,path=/data")?
        {
            ("files", file) => files.push(file),
            (name, value) => {
                ensure!(input[name].is_null(), "--input has `{name}` twice; repeat --input for another input");
                input[name] = value.into();
            }
        }
    }
    input["files"] = files.into();
    Ok(input)
}

fn spec(options: &RunOptions, is_one_off: bool) -> Result<Value> {
    let volumes: Vec<_> = pairs("--volume", &options.volume, ':')?
        .into_iter()
        .map(|(name, path)| json!({"name": name, "path": path}))
        .collect();
    let (image, command) = options.words.split_first().filter(|_| options.template.is_none()).unzip();
    Ok(json!({
        "name": options.name,
        "template": options.template,
        "warm": !options.cold,
        "image": image,
        "command": command.filter(|command| !command.is_empty()),
        "restart": is_one_off.then_some("never"),
        "env": pairs("--env", &options.env, '=')?,
        "secrets": pairs("--secret", &options.secret, '=')?,
        "labels": pairs("--label", &options.label, '=')?,
        "ports": options.port,
        "volumes": volumes,
        "inputs": options.input.iter().map(|text| input(text)).collect::<Result<Vec<_>>>()?,
        "requires": pairs("--requires", &options.requires, '=')?,
        "network": options.network.fields()?,
        "from_snapshot": crate::volume::origins(&options.from_snapshot),
        "attach": crate::volume::origins(&options.attach),
        "resources": {"cpu": options.cpu, "cpu_max": options.cpu_max, "memory": options.memory, "disk": options.disk},
        "filesystem": options.filesystem,
        "isolation": options.isolation,
        "sudo": options.sudo.then_some(true),
        "init": options.no_init.then_some(false),
        "fleet": options.fleet,
        "node_labels": pairs("--node-label", &options.node_label, '=')?,
        "ttl": options.ttl,
        "hosts": Some(&options.host).filter(|hosts| !hosts.is_empty()),
        "public": options.public.then_some(true),
    }))
}

pub async fn run(client: &Client, options: &RunOptions) -> Result<()> {
    let has_template = options.template.is_some();
    let has_command = options.words.len() > usize::from(!has_template);
    ensure!(!has_template || has_command || !options.rm, "--rm with --template needs a command to run");
    ensure!(!has_template || !has_command || !options.waiting.detach, "--detach cannot run a command in a --template");
    let first = options.words.get(usize::from(!has_template));
    ensure!(
        !first.is_some_and(|word| word.starts_with('-')),
        "flags go before the image; what follows it is the command"
    );
    let is_attached = (has_command || options.rm) && !options.waiting.detach;
    let body = spec(options, is_attached && !has_template)?;
    let created: Resource = client.send(client.request(Method::POST, &["sandboxes"]).json(&body)).await?;
    let (id, job) = (created.id.as_str(), created.job.context("the answer has no job")?);
    if !is_attached {
        return follow::jobs(client, vec![job], &options.waiting).await;
    }
    let attached = async {
        let started = follow::quietly(client, job, &options.waiting).await;
        if has_template {
            started?;
            let exec = ExecOptions {
                subject: id.to_owned().into(),
                command: options.words.clone(),
                timeout: Some(EXEC_TIMEOUT),
                ..Default::default()
            };
            return container::exec(client, &exec).await;
        }
        // A command that fails at once fails its job too, but it has run.
        let has_run = read(client, id).await?.status.last_exit.is_some();
        started.or_else(|failure| if has_run { Ok(()) } else { Err(failure) })?;
        print_to_the_end(client, id, options).await
    };
    let mut terminate = signal(SignalKind::terminate())?;
    let outcome = tokio::select! {
        outcome = attached => outcome,
        _ = tokio::signal::ctrl_c() => exit_with(130),
        _ = terminate.recv() => exit_with(143),
    };
    if options.rm {
        client.send::<Resource>(client.request(Method::DELETE, &["sandboxes", id])).await?;
    }
    outcome
}

async fn read(client: &Client, id: &str) -> Result<Sandbox> {
    client.send(client.get(&["sandboxes", id])).await
}

async fn print_to_the_end(client: &Client, id: &str, options: &RunOptions) -> Result<()> {
    let everything =
        LogOptions { subject: id.to_owned().into(), follow: true, tail: Some("all".into()), ..Default::default() };
    container::logs(client, &everything).await?;
    loop {
        let Sandbox { resource, status, .. } = read(client, id).await?;
        if let Some(exit) = status.last_exit {
            if exit.cause == ExitCause::OomKilled {
                output::progress("davit: the command was killed for using too much memory; --memory gives it more");
            }
            if exit.cause == ExitCause::DiskFull {
                output::progress("davit: the command was killed for writing too much; --disk gives it more");
            }
            let last_lines = exit.logs.filter(|_| exit.code != 0).unwrap_or_default();
            if let Some(hint) = hint(&last_lines, options.sudo, !options.no_init) {
                output::progress(&format!("davit: {hint}"));
            }
            return exit_with(exit.code);
        }
        let state = resource.state;
        ensure!(matches!(state, State::Ready | State::Starting), "sandbox/{} is {state}", resource.name);
        sleep(EXIT_POLL).await;
    }
}
