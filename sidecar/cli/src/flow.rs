//! `davit flow`.

use crate::args::{Filter, Named};
use crate::client::Client;
use crate::container::{self, exit_with};
use crate::output::{self, age, or_dash};
use crate::{apply, resources, tables};
use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use davit_shared::model::api::{Flow, Step};
use davit_shared::model::spec::Span;
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Kind, State};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reqwest::Method;
use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

pub const HEADER: [&str; 7] = ["NAME", "STATE", "STAGE", "ENDED", "NODE", "AGE", "NOTE"];
const POLL: Duration = Duration::from_millis(200);
/// An output line longer than this is broken, so that it need not be held whole in memory.
const LINE_BYTES: usize = 64 * 1024;
/// A stream that breaks, as when its sidecar dies, is opened again this many times, a second apart.
const REOPENINGS: u32 = 30;
const STOPPED: i64 = 130;

#[derive(Subcommand)]
pub enum FlowVerb {
    /// Run a flow or a Nosana job definition, printing its steps' output. Ctrl-C stops it
    #[command(after_help = "It exits with 0 if the flow has succeeded, 1 if it has failed, and 130 if it was stopped.")]
    Run {
        /// A YAML or JSON file, or `-` for standard input
        #[arg(short, long)]
        file: PathBuf,
        /// Print the flow's id, and do not wait
        #[arg(short, long)]
        detach: bool,
    },
    /// List flows
    Ls(Filter),
    /// Show a flow's steps and results
    Ps { name: String },
    /// Stop flows; or a step of each, or the active stage
    Stop(Parts),
    /// Run a step or the active stage again
    #[command(group = clap::ArgGroup::new("part").args(["step", "stage"]).required(true))]
    Restart(Parts),
    /// Delete flows, with their results and logs
    Rm(Named),
}

#[derive(Args)]
pub struct Parts {
    #[command(flatten)]
    named: Named,
    /// A step of the active stage
    #[arg(long, conflicts_with = "stage")]
    step: Option<String>,
    /// The active stage
    #[arg(long)]
    stage: Option<String>,
}

pub async fn run(client: &Client, verb: FlowVerb) -> Result<()> {
    match verb {
        FlowVerb::Run { file, detach } => submit(client, file, detach).await,
        FlowVerb::Ls(filter) => resources::list(client, &Kind::Flow, &filter).await,
        FlowVerb::Ps { name } => show(client, &read(client, resources::target(&name, &Kind::Flow)?.1).await?),
        FlowVerb::Stop(parts) => order(client, "stop", &parts).await,
        FlowVerb::Restart(parts) => order(client, "restart", &parts).await,
        FlowVerb::Rm(named) => resources::remove_named(client, &Kind::Flow, &named, false).await,
    }
}

async fn read(client: &Client, flow: &str) -> Result<Flow> {
    client.send(client.get(&["flows", flow])).await
}

async fn order(client: &Client, action: &str, Parts { named, step, stage }: &Parts) -> Result<()> {
    let (parts, part) = match (step, stage) {
        (Some(step), _) => ("steps", step),
        (_, Some(stage)) => ("stages", stage),
        _ => return resources::act(client, &Kind::Flow, action, named).await,
    };
    for name in &named.names {
        let path = ["flows", resources::target(name, &Kind::Flow)?.1, parts, part, action];
        let flow: Flow = client.send(client.request(Method::POST, &path)).await?;
        let said = format!("flow/{}: `{part}` is to {action}", flow.resource.name);
        if client.json { output::json(&flow)? } else { output::line(&said)? }
    }
    Ok(())
}

async fn submit(client: &Client, file: PathBuf, detach: bool) -> Result<()> {
    let documents = apply::read_runnable(&[file])?;
    let [document @ crate::manifest::Document { kind: Kind::Flow, .. }] = &documents[..] else {
        bail!("the file must hold one flow and nothing else; `davit apply` takes any other");
    };
    // Signals are caught from before the flow exists, so that no Ctrl-C leaves the flow running.
    let mut signals = [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
    let flow: Flow = client.send(apply::request(client, document)).await?;
    let (id, title) = (flow.resource.id.as_str(), format!("flow/{}", flow.resource.name));
    if detach {
        return if client.json { output::json(&flow) } else { output::line(id) };
    }
    let stop_on_signal = async {
        let [interrupt, terminate] = &mut signals;
        let mut next = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
        next().await;
        output::progress(&format!("{title}: stopping; Ctrl-C again leaves it to stop by itself"));
        if let Err(error) = client.send::<Flow>(client.request(Method::POST, &["flows", id, "stop"])).await {
            output::progress(&format!("{title}: {error:#}"));
        }
        next().await;
    };
    let flow = tokio::select! {
        ended = follow_output(client, id, &title) => ended?,
        () = stop_on_signal => return exit_with(STOPPED),
    };
    show(client, &flow)?;
    exit_with(match flow.resource.state {
        State::Succeeded => 0,
        State::Failed => 1,
        _ => STOPPED,
    })
}

/// Prints the output of each run of each step, until the flow and all that output have ended.
async fn follow_output(client: &Client, id: &str, title: &str) -> Result<Flow> {
    let (mut followed, mut said, mut streams) = (HashSet::new(), HashSet::new(), FuturesUnordered::new());
    loop {
        let flow = read(client, id).await?;
        let waiting =
            flow.resource.waiting_for.as_ref().filter(|it| !it.starts_with("step ") || it.contains(": its input at "));
        let urls = flow.status.steps.iter().flat_map(|step| {
            let online = step.run.endpoints.iter().filter(|endpoint| endpoint.online);
            online.map(|it| format!("`{}` is at {}", step.id, it.url.as_ref().unwrap_or(&it.address)))
        });
        for news in waiting.map(|reason| format!("waiting for {reason}")).into_iter().chain(urls) {
            if said.insert(news.clone()) {
                output::progress(&format!("{title}: {news}"));
            }
        }
        let begun = flow.status.steps.iter().filter(|step| step.run.started_at.is_some());
        for step in begun.filter(|step| followed.insert((step.id.clone(), step.attempts))) {
            streams.push(print_step(client, id, step.id.clone(), step.attempts));
        }
        if flow.status.finished_at.is_some() {
            while streams.next().await.is_some() {}
            return Ok(flow);
        }
        let printing = async {
            while streams.next().await.is_some() {}
            std::future::pending::<()>().await
        };
        let _ = tokio::time::timeout(POLL, printing).await;
    }
}

/// With `--json` all of a step's output goes to standard error, which leaves standard output to the flow's record.
async fn print_step(client: &Client, flow: &str, step: String, attempt: u32) {
    let query = [("step", step.as_str()), ("tail", "all"), ("follow", "true"), ("encoding", "base64")];
    let print = |is_stderr: bool, line: &mut Vec<u8>| {
        let whole = [step.as_bytes(), b" | ", line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat();
        line.clear();
        if is_stderr || client.json { io::stderr().write_all(&whole) } else { io::stdout().write_all(&whole) }
    };
    let mut lines = [Vec::new(), Vec::new()];
    let mut take = |is_stderr: bool, data: &[u8]| {
        let line = &mut lines[usize::from(is_stderr)];
        data.split_inclusive(|byte| *byte == b'\n').try_for_each(|piece| {
            line.extend(piece);
            if piece.ends_with(b"\n") || line.len() >= LINE_BYTES { print(is_stderr, line) } else { Ok(()) }
        })
    };
    let (mut taken, mut reopenings) = ([0, 0], 0..REOPENINGS);
    let ended = loop {
        let mut repeated = taken;
        let take_new = |is_stderr: bool, data: &[u8]| {
            let stream = usize::from(is_stderr);
            let old = data.len().min(repeated[stream]);
            (repeated[stream], taken[stream]) = (repeated[stream] - old, taken[stream] + data.len() - old);
            take(is_stderr, &data[old..])
        };
        let ended = container::read_stream(client, client.get(&["flows", flow, "logs"]).query(&query), take_new).await;
        if !ended.as_ref().is_err_and(|error| !error.is::<io::Error>()) || reopenings.next().is_none() {
            break ended;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        let is_same_run = |it: Flow| it.status.steps.iter().any(|it| it.id == step && it.attempts == attempt);
        if !read(client, flow).await.is_ok_and(is_same_run) {
            break ended;
        }
    };
    for (is_stderr, line) in [false, true].into_iter().zip(&mut lines).filter(|(_, line)| !line.is_empty()) {
        let _ = print(is_stderr, line);
    }
    match ended {
        Ok(ending) if ending.gap => output::progress(&format!("{step} | [some of its lines may be missing]")),
        Ok(_) => {}
        Err(error) => output::progress(&format!("{step} | [the rest of its output is not shown: {error:#}]")),
    }
}

fn show(client: &Client, flow: &Flow) -> Result<()> {
    if client.json {
        return output::json(flow);
    }
    let steps = &flow.status.steps;
    output::table(Some(["STEP", "STAGE", "STATE", "EXIT", "TOOK", "NOTE"]), steps.iter().map(step_row))?;
    for Step { id, run, .. } in steps {
        for (name, found) in &run.results {
            let why = run.result_errors.get(name).map(|why| format!(" ({why})")).unwrap_or_default();
            output::line(&format!("{id}.{name} = {}{why}", serde_json::to_string(found)?))?;
        }
    }
    let reason = flow.status.stop_reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    output::line(&format!("flow/{} is {}{reason}", flow.resource.name, flow.resource.state))
}

fn step_row(Step { id, stage, state, run, .. }: &Step) -> [String; 6] {
    let took = run.started_at.zip(run.finished_at).map(|(from, to)| Moment::from(to).since(from.into()));
    let gap = run.output_gap.then(|| "its first lines may be missing from its results".into());
    let url = run.endpoints.iter().filter(|it| it.online).find_map(|it| it.url.clone());
    let note = run.error.as_ref().map(|error| error.message.clone());
    let note = note.or(run.stop_reason.as_ref().map(ToString::to_string)).or(gap).or(url);
    let took = took.map(|took| Span::seconds(took.as_secs_f64().round() as u64));
    [id.clone(), stage.clone(), state.to_string(), or_dash(run.exit_code), or_dash(took), note.unwrap_or_default()]
}

pub fn row(Flow { resource, status, .. }: Flow) -> [String; 7] {
    let ended = format!("{}/{}", status.steps.iter().filter(|step| step.has_ended()).count(), status.steps.len());
    let (state, note) = (resource.state.to_string(), tables::problem(&resource));
    [resource.name, state, or_dash(status.stage), ended, or_dash(status.node), age(resource.created_at), note]
}
