//! `davit shell` and `davit exec -t`: this terminal, joined to a process's.

mod keyboard;

use crate::client::Client;
use crate::container::{exit_with, process_spec};
use crate::container_args::{ExecOptions, ShellOptions};
use crate::gateway::{Gateway, Socket};
use crate::output;
use crate::refusal::Refusal;
use anyhow::{Context, Result, ensure};
use davit_shared::model::api::{Ending, Process, SocketMessage, TerminalSize};
use davit_shared::policy::backoff::Backoff;
use futures_util::{SinkExt, StreamExt};
use keyboard::{Keyboard, Keys};
use reqwest::Method;
use serde_json::{Value, json};
use std::io::{self, Write};
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout};
use tokio_tungstenite::tungstenite::Message;

const DEFAULT_SIZE: TerminalSize = TerminalSize { cols: 80, rows: 24 };
/// The gateway sends a ping every 20 s, so a connection that is silent for this long is dead.
const SILENCE: Duration = Duration::from_secs(45);
const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

fn size() -> TerminalSize {
    let found = [console::Term::stdout(), console::Term::stderr()].iter().find_map(console::Term::size_checked);
    found.map_or(DEFAULT_SIZE, |(rows, cols)| TerminalSize { cols, rows })
}

pub async fn shell(client: &Client, options: &ShellOptions) -> Result<()> {
    let gateway = Gateway::connect(client, &options.subject).await?;
    let process = match &options.attach {
        Some(id) => id.clone(),
        None => start(&gateway, process_spec(&options.launch, &[], None)?).await?,
    };
    attach(client, gateway, process, &options.subject.target, true).await
}

pub async fn exec(client: &Client, options: &ExecOptions) -> Result<()> {
    ensure!(options.session.is_none() && !client.json, "--session and --json cannot be used with a terminal");
    let gateway = Gateway::connect(client, &options.subject).await?;
    let process = start(&gateway, process_spec(&options.launch, &options.command, options.timeout)?).await?;
    attach(client, gateway, process, &options.subject.target, options.interactive).await
}

async fn start(gateway: &Gateway, mut spec: Value) -> Result<String> {
    spec["tty"] = json!(size());
    let started = gateway.open(gateway.request(Method::POST, &["processes"]).json(&spec)).await?;
    Ok(started.json::<Process>().await?.id)
}

/// Why a connection ended.
enum End {
    Exited(Ending),
    Detached,
    Dropped,
}

struct Attachment {
    process: String,
    /// How much of the process's output has been shown.
    offset: u64,
}

async fn attach(client: &Client, mut gateway: Gateway, process: String, target: &str, has_input: bool) -> Result<()> {
    let mut attachment = Attachment { process, offset: 0 };
    let (mut socket, mut keyboard) = (attachment.open(&gateway).await?, Keyboard::take(has_input)?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stay_attached = async {
        loop {
            match attachment.carry(socket, &mut keyboard).await? {
                End::Dropped => keyboard.say("the connection was lost; attaching again"),
                end => return anyhow::Ok(end),
            }
            socket = tokio::select! {
                socket = attachment.reopen(client, &mut gateway) => socket?,
                () = keyboard.until_detached() => return Ok(End::Detached),
            };
        }
    };
    let end = tokio::select! {
        end = stay_attached => end,
        _ = terminate.recv() => Ok(End::Detached),
        _ = interrupt.recv() => Ok(End::Detached),
    };
    drop(keyboard);
    let advice = format!("`davit shell {target} --attach {}` attaches again", attachment.process);
    let End::Exited(ending) =
        end.map_err(|error| if Refusal::is_permanent(&error) { error } else { error.context(advice.clone()) })?
    else {
        output::progress(&format!("\ndavit: the process goes on; {advice}"));
        return Ok(());
    };
    ending.hint.iter().for_each(|hint| output::progress(&format!("davit: {hint}")));
    exit_with(ending.exit_code.context("the answer has no exit code")?)
}

impl Attachment {
    async fn open(&self, gateway: &Gateway) -> Result<Socket> {
        let TerminalSize { cols, rows } = size();
        let place = [("process", self.process.clone()), ("offset", self.offset.to_string())];
        gateway.socket(&["terminal"], &[place, [("cols", cols.to_string()), ("rows", rows.to_string())]].concat()).await
    }

    async fn reopen(&self, client: &Client, gateway: &mut Gateway) -> Result<Socket> {
        let (began, mut tries) = (Instant::now(), 0);
        loop {
            let mut opened = self.open(gateway).await;
            if opened.as_ref().is_err_and(|error| Refusal::has_code(error, "unauthorized")) {
                opened = async { gateway.renew(client).await.and(self.open(gateway).await) }.await;
            }
            match opened {
                Err(error) if !Refusal::is_permanent(&error) && began.elapsed() < LONGEST_OUTAGE => tries += 1,
                opened => return opened,
            }
            sleep(RETRY.after(tries)).await;
        }
    }

    async fn carry(&mut self, socket: Socket, keyboard: &mut Keyboard) -> Result<End> {
        let ((mut to_gateway, mut from_gateway), mut resized) = (socket.split(), signal(SignalKind::window_change())?);
        let typing = async {
            loop {
                let message = tokio::select! {
                    keys = keyboard.next() => match keys {
                        Keys::Typed(bytes) => Message::binary(bytes),
                        Keys::Detach => return End::Detached,
                    },
                    _ = resized.recv() => {
                        let TerminalSize { cols, rows } = size();
                        Message::text(SocketMessage::Resize { cols, rows }.to_json())
                    }
                };
                // If the connection has closed, reading finds out why.
                let _ = to_gateway.send(message).await;
            }
        };
        let showing = async {
            while let Ok(Some(Ok(message))) = timeout(SILENCE, from_gateway.next()).await {
                if let Some(end) = self.show(message)? {
                    return Ok(end);
                }
            }
            Ok(End::Dropped)
        };
        tokio::select! {
            end = typing => Ok(end),
            end = showing => end,
        }
    }

    fn show(&mut self, message: Message) -> Result<Option<End>> {
        match message {
            Message::Binary(bytes) => {
                self.offset += bytes.len() as u64;
                io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?;
            }
            Message::Text(text) => match serde_json::from_str(&text)? {
                SocketMessage::Gap(position) => {
                    self.offset = position.offset;
                    eprint!("\r\ndavit: some output is missing here\r\n");
                }
                SocketMessage::End(ending) => return Ok(Some(End::Exited(ending))),
                // Attaching again either works, or says why not.
                SocketMessage::Error { .. } => return Ok(Some(End::Dropped)),
                SocketMessage::Attached { .. } | SocketMessage::Resize { .. } => {}
            },
            _ => {}
        }
        Ok(None)
    }
}
