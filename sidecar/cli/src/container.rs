//! `davit exec`, `logs`, `stats` and `keepalive`.

use crate::client::Client;
use crate::container_args::{ExecOptions, LaunchOptions, LogOptions, Subject};
use crate::{output, pairs, resources};
use anyhow::{Context, Result, bail, ensure};
use data_encoding::BASE64;
use davit_shared::model::api::{Ending, Output, Piece, Problem, ReplicaTask, Sandbox, Stats};
use davit_shared::model::spec::Span;
use davit_shared::model::vocabulary::Kind;
use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use std::io::{self, Read, Write};

/// The limit for standard input, which must fit a request's body once it is in base64.
const MAX_INPUT_BYTES: u64 = 700 * 1024;

/// The command has ended with this code, which is to be the CLI's exit code.
#[derive(Debug, thiserror::Error)]
#[error("the command exited with code {0}")]
pub struct Exited(pub i64);

pub fn exit_with(code: i64) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Exited(code).into()) }
}

/// A request on one of a container's routes, made by `begin`.
pub fn reach(subject: &Subject, route: &[&str], begin: impl Fn(&[&str]) -> RequestBuilder) -> Result<RequestBuilder> {
    let (kind, name) = resources::target(&subject.target, &Kind::Sandbox)?;
    let is_plain = subject.replica.is_none() && subject.task.is_none() && subject.revision.is_none();
    ensure!(
        is_plain || kind == Kind::Service,
        "--replica, --revision and --task are for a service, given as service/NAME"
    );
    ensure!(subject.step.is_none() || kind == Kind::Flow, "--step is for a flow, given as flow/NAME");
    let request = begin(&[&[&*kind.plural(), name], route].concat()).query(&[("replica", subject.replica)]);
    let request = request.query(&[("revision", subject.revision)]);
    Ok(request.query(&[("task", &subject.task), ("step", &subject.step)]))
}

/// Copies a stream's bytes to standard output and standard error as they are.
pub async fn print_stream(response: Response) -> Result<Ending> {
    let print = |is_stderr, data: &[u8]| {
        let mut sink: Box<dyn Write> = if is_stderr { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
        sink.write_all(data).and_then(|()| sink.flush())
    };
    read_messages(response, print).await
}

/// Reads an output stream. For each piece, `take` is given whether it is from standard error, and its bytes.
pub async fn read_stream(
    client: &Client,
    request: RequestBuilder,
    take: impl FnMut(bool, &[u8]) -> io::Result<()>,
) -> Result<Ending> {
    read_messages(open_stream(client, request).await?, take).await
}

pub async fn open_stream(client: &Client, request: RequestBuilder) -> Result<Response> {
    client.open(request.header("accept", "text/event-stream")).await
}

async fn read_messages(response: Response, mut take: impl FnMut(bool, &[u8]) -> io::Result<()>) -> Result<Ending> {
    let mut messages = response.bytes_stream().eventsource();
    while let Some(Ok(message)) = messages.next().await {
        let is_stderr = match message.event.as_str() {
            "stdout" => false,
            "stderr" => true,
            "end" => return Ok(serde_json::from_str(&message.data)?),
            "error" => {
                let Problem { detail, code, .. } = serde_json::from_str(&message.data)?;
                bail!("{detail} ({code})")
            }
            _ => continue,
        };
        take(is_stderr, &BASE64.decode(serde_json::from_str::<Piece>(&message.data)?.data.as_bytes())?)?;
    }
    bail!("the connection to the API was lost")
}

pub async fn print_json(client: &Client, request: RequestBuilder) -> Result<Ending> {
    let answer: Output = client.send(request).await?;
    output::json(&answer)?;
    answer.error.map_or(Ok(answer.ending), |Problem { detail, code, .. }| bail!("{detail} ({code})"))
}

fn read_input(as_text: bool) -> Result<String> {
    let mut input = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut input)?;
    ensure!(
        input.len() as u64 <= MAX_INPUT_BYTES,
        "the limit for standard input is 700 KiB; send more with `davit cp`"
    );
    if as_text {
        String::from_utf8(input).context("with --json, standard input must be UTF-8")
    } else {
        Ok(BASE64.encode(&input))
    }
}

/// The fields that an exec and a process share.
pub fn process_spec(launch: &LaunchOptions, command: &[String], timeout: Option<Span>) -> Result<Value> {
    Ok(json!({
        "command": Some(command).filter(|command| !command.is_empty()),
        "env": pairs("--env", &launch.env, '=')?,
        "workdir": launch.workdir,
        "user": launch.user,
        "timeout": timeout,
    }))
}

pub async fn exec(client: &Client, options: &ExecOptions) -> Result<()> {
    let mut body = process_spec(&options.launch, &options.command, options.timeout)?;
    body["stdin"] = json!(options.interactive.then(|| read_input(client.json)).transpose()?);
    body["encoding"] = json!((!client.json).then_some("base64"));
    body["session"] = json!(options.session);
    let request = reach(&options.subject, &["exec"], |path| client.slow_request(Method::POST, path))?.json(&body);
    let ending = if client.json {
        print_json(client, request).await?
    } else {
        print_stream(open_stream(client, request).await?).await?
    };
    if ending.timed_out {
        output::progress("davit: the command timed out, and was killed; --timeout gives it longer");
    }
    if let Some(hint) = ending.hint.filter(|_| !client.json) {
        output::progress(&format!("davit: {hint}"));
    }
    exit_with(ending.exit_code.context("the answer has no exit code")?)
}

pub async fn logs(client: &Client, options: &LogOptions) -> Result<()> {
    let request = reach(&options.subject, &["logs"], |path| client.get(path))?;
    let request =
        request.query(&[("tail", &options.tail), ("stream", &options.stream)]).query(&[("previous", options.previous)]);
    if client.json && !options.follow {
        return print_json(client, request).await.map(drop);
    }
    let request = request.query(&[("follow", options.follow)]).query(&[("encoding", "base64")]);
    let response = open_stream(client, request).await?;
    if let [Some(replica), Some(revision), Some(task)] =
        ReplicaTask::HEADERS.map(|name| response.headers().get(name).and_then(|value| value.to_str().ok()))
    {
        output::progress(&format!("davit: logs of replica {replica}, revision {revision}, task {task}"));
    }
    if print_stream(response).await?.gap {
        output::progress("davit: lines may be missing: it has printed more than is kept, or its log is damaged");
    }
    Ok(())
}

pub async fn stats(client: &Client, subject: &Subject) -> Result<()> {
    let stats: Stats = client.send(reach(subject, &["stats"], |path| client.get(path))?).await?;
    if client.json {
        return output::json(&stats);
    }
    let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let disk_limit = stats.disk_limit_bytes.map(|limit| format!("/{:.0}Mi", mib(limit))).unwrap_or_default();
    let row = [
        stats.cpu.to_string(),
        format!("{:.1}Mi/{:.0}Mi", mib(stats.memory_bytes), mib(stats.memory_limit_bytes)),
        output::or_dash(stats.disk_bytes.map(|used| format!("{:.1}Mi{disk_limit}", mib(used)))),
        stats.processes.to_string(),
        Span::seconds(stats.uptime_seconds as u64).to_string(),
    ];
    output::table(Some(["CPU", "MEMORY", "DISK", "PROCESSES", "UPTIME"]), [row])
}

pub async fn keepalive(client: &Client, sandbox: &str, ttl: Option<Span>) -> Result<()> {
    let request = client.request(Method::POST, &["sandboxes", sandbox, "keepalive"]).json(&json!({"ttl": ttl}));
    let kept: Sandbox = client.send(request).await?;
    if client.json {
        return output::json(&kept);
    }
    let expiry = kept.expires_at.map_or_else(|| "does not expire".into(), |at| format!("expires at {:.0}", at.0));
    output::line(&format!("sandbox/{} is {}, and {expiry}", kept.resource.name, kept.resource.state))
}
