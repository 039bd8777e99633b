//! The service `process.Process`: commands and terminals.

use super::Sandbox;
use super::error::{Error, invalid};
use super::rpc::{self, Answer, Call};
use crate::connect::{Admitted, OpenCall};
use axum::body::Body;
use axum::response::Response;
use axum::{Extension, Json};
use data_encoding::BASE64;
use davit_edge::read_from_guest as read;
use davit_guest_protocol::envd::{self, Running};
use davit_guest_protocol::{Ending, Frame, Process, ProcessConfig, Request, Tag, TerminalSize};
use futures_util::{TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;

/// The variables by which a program knows that it is in a sandbox, and in which.
const IS_SANDBOX: &str = "E2B_SANDBOX";
const SANDBOX_ID: &str = "E2B_SANDBOX_ID";
const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Empty {}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Selector {
    Pid(u32),
    Tag(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selected {
    process: Selector,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Command {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Terminal {
    size: Size,
}

/// A side of zero is left out of the JSON.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Size {
    cols: u16,
    rows: u16,
}

impl From<Terminal> for TerminalSize {
    fn from(Terminal { size: Size { cols, rows } }: Terminal) -> Self {
        Self { cols, rows }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Start {
    process: Command,
    pty: Option<Terminal>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resize {
    process: Selector,
    pty: Terminal,
}

/// Bytes in base64. A process has only one input, whichever of the two is named.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Input {
    Stdin(String),
    Pty(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SendInput {
    process: Selector,
    input: Input,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
enum InputMessage {
    Start { process: Selector },
    Data { input: Input },
    Keepalive {},
}

#[derive(Deserialize)]
enum Signal {
    #[serde(rename = "SIGNAL_SIGTERM")]
    Terminate,
    #[serde(rename = "SIGNAL_SIGKILL")]
    Kill,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SendSignal {
    process: Selector,
    signal: Signal,
}

async fn running(sandbox: &Admitted) -> Result<Vec<Running>, Error> {
    Ok(sandbox.ask(Request::Envd(envd::Request::ListRunning)).await?)
}

impl Selector {
    async fn pid(self, sandbox: &Admitted) -> Result<u32, Error> {
        match self {
            Self::Pid(pid) => Ok(pid),
            Self::Tag(tag) => {
                let found = running(sandbox).await?.into_iter().find(|process| process.tag.as_ref() == Some(&tag));
                found.map(|process| process.pid).ok_or_else(|| Error::NotFound("no process has that tag".into()))
            }
        }
    }
}

pub async fn list(Extension(sandbox): Sandbox, _: Call<Empty>) -> Answer {
    let describe = |Running { pid, tag, config: ProcessConfig { command, mut env, workdir, .. } }| {
        env.retain(|name, _| name != IS_SANDBOX && name != SANDBOX_ID);
        let config = json!({"cmd": command.first(), "args": command.get(1..), "envs": env, "cwd": workdir});
        json!({"pid": pid, "tag": tag, "config": config})
    };
    Ok(Json(json!({"processes": Vec::from_iter(running(&sandbox).await?.into_iter().map(describe))})))
}

fn end(ending: &Ending) -> Result<Value, Error> {
    if ending.timed_out {
        return Err(Error::DeadlineExceeded);
    }
    let code = ending.exit_code.unwrap_or(Ending::KILLED);
    let status =
        format!("exit status {code}{}", if ending.oom_killed { ": the sandbox ran out of memory" } else { "" });
    Ok(json!({"exitCode": code, "exited": true, "error": (code != 0).then_some(&status), "status": status}))
}

fn follow(call: Result<OpenCall, Error>, limit: Option<Duration>) -> Response {
    let mut has_terminal = false;
    rpc::relay(call, limit, move |frame| {
        let output = |name: &str, data: &[u8]| json!({"data": {name: BASE64.encode(data)}});
        let event = match frame {
            None => json!({"keepalive": {}}),
            Some(Frame { tag: Tag::Head, data }) => {
                let process: Process = read(&data)?;
                has_terminal = process.tty.is_some();
                json!({"start": {"pid": process.pid}})
            }
            Some(Frame { tag: Tag::Stdout, data }) => output(if has_terminal { "pty" } else { "stdout" }, &data),
            Some(Frame { tag: Tag::Stderr, data }) => output("stderr", &data),
            Some(Frame { tag: Tag::End, data }) => json!({"end": end(&read(&data)?)?}),
            Some(_) => return Err(Error::Internal("some of the process's output was lost".into())),
        };
        Ok(Some(json!({"event": event})))
    })
}

/// The call's time limit is the process's too, as at E2B. The process goes on if the client only leaves.
pub async fn start(Extension(sandbox): Sandbox, Call { message, user, timeout }: Call<Start>) -> Response {
    let Start { process: Command { cmd, args, envs, cwd }, pty, tag, stdin } = message;
    let own = [(IS_SANDBOX.into(), "true".into()), (SANDBOX_ID.into(), sandbox.grant.callee.target.replace('_', "-"))];
    let config = ProcessConfig {
        command: [cmd].into_iter().chain(args).collect(),
        env: own.into_iter().chain(envs).collect(),
        workdir: cwd,
        user,
        timeout_ms: timeout.map(|limit| limit.as_millis() as u64),
        stdin: stdin.unwrap_or(true),
        tty: pty.map(Into::into),
    };
    follow(sandbox.call(Request::Envd(envd::Request::Run { config, tag }), None).await.map_err(Into::into), timeout)
}

pub async fn connect(Extension(sandbox): Sandbox, Call { message, timeout, .. }: Call<Selected>) -> Response {
    let open = async {
        let pid = message.process.pid(&sandbox).await?;
        Ok(sandbox.call(Request::Envd(envd::Request::Follow { pid }), None).await?)
    };
    follow(open.await, timeout)
}

pub async fn resize(Extension(sandbox): Sandbox, Call { message, .. }: Call<Resize>) -> Answer {
    let id = message.process.pid(&sandbox).await?.to_string();
    sandbox.ask::<Process>(Request::Resize { id, size: message.pty.into() }).await?;
    Ok(Json(json!({})))
}

pub async fn signal(Extension(sandbox): Sandbox, Call { message, .. }: Call<SendSignal>) -> Answer {
    let signal = match message.signal {
        Signal::Terminate => SIGTERM,
        Signal::Kill => SIGKILL,
    };
    sandbox.ask::<Process>(Request::Signal { id: message.process.pid(&sandbox).await?.to_string(), signal }).await?;
    Ok(Json(json!({})))
}

/// With no `input`, the process's input is closed.
async fn give(sandbox: &Admitted, pid: u32, input: Option<Input>) -> Result<(), Error> {
    let decode = |(Input::Stdin(text) | Input::Pty(text))| BASE64.decode(text.as_bytes());
    let bytes = input.map(decode).transpose().map_err(|_| invalid("input: is not base64"))?;
    let mut call = sandbox.call(Request::Input { id: pid.to_string(), close: bytes.is_none() }, None).await?;
    call.put(&Frame { tag: Tag::Data, data: bytes.unwrap_or_default() }).await?;
    call.put(&Frame::end()).await?;
    Ok(call.answer::<Process>().await.map(drop)?)
}

pub async fn send_input(Extension(sandbox): Sandbox, Call { message, .. }: Call<SendInput>) -> Answer {
    give(&sandbox, message.process.pid(&sandbox).await?, Some(message.input)).await?;
    Ok(Json(json!({})))
}

pub async fn close_input(Extension(sandbox): Sandbox, Call { message, .. }: Call<Selected>) -> Answer {
    give(&sandbox, message.process.pid(&sandbox).await?, None).await?;
    Ok(Json(json!({})))
}

pub async fn stream_input(Extension(sandbox): Sandbox, body: Body) -> Response {
    let take_all = async {
        let (mut messages, mut pid) = (rpc::messages(body), None);
        while let Some(message) = messages.try_next().await? {
            match message {
                InputMessage::Start { process } => pid = Some(process.pid(&sandbox).await?),
                InputMessage::Data { input } => {
                    let pid = pid.ok_or_else(|| invalid("the first message must be `start`"))?;
                    give(&sandbox, pid, Some(input)).await?;
                }
                // The ping ends the stream once its key is revoked, or its sandbox is gone.
                InputMessage::Keepalive {} => sandbox.ask(Request::Ping).await?,
            }
        }
        Ok(json!({}))
    };
    rpc::respond(stream::iter([take_all.await]))
}
