//! `davit process`: the commands that outlive their clients.

use crate::client::Client;
use crate::container::{self, exit_with, process_spec, reach};
use crate::container_args::{LaunchOptions, Subject};
use crate::output;
use anyhow::Result;
use clap::Subcommand;
use davit_shared::model::api::{Page, Process};
use davit_shared::model::spec::Span;
use davit_shared::model::time::Timestamp;
use reqwest::Method;
use serde_json::json;

#[derive(Subcommand)]
pub enum ProcessVerb {
    /// Start a command in the background, and print its id
    Start {
        #[command(flatten)]
        launch: LaunchOptions,
        /// Kill the command and its children after this long
        #[arg(long)]
        timeout: Option<Span>,
        #[command(flatten)]
        subject: Subject,
        /// The command, which is run as it is. For a shell, use `sh -c '…'`
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// List the processes that are running, and the last to end
    Ls(Subject),
    /// Print what a process has printed
    Logs {
        #[command(flatten)]
        subject: Subject,
        process: String,
        /// Keep printing until the process ends, and exit with its code
        #[arg(short, long)]
        follow: bool,
    },
    /// Kill a process with its children, and forget it
    Kill {
        #[command(flatten)]
        subject: Subject,
        process: String,
        /// Only send this signal, such as TERM. The process's output and exit code are kept
        #[arg(short, long)]
        signal: Option<String>,
    },
}

fn row(process: Process) -> [String; 5] {
    let state = match process.exit_code {
        _ if process.timed_out => "timed out".into(),
        _ if process.oom_killed => "out of memory".into(),
        Some(code) => format!("exited with {code}"),
        None => "running".into(),
    };
    let age = output::or_dash(process.started_at.parse().ok().map(|at| output::age(Timestamp(at))));
    [process.id, process.pid.to_string(), state, age, process.command.join(" ").replace('\n', " ")]
}

pub async fn run(client: &Client, verb: ProcessVerb) -> Result<()> {
    let request = |method: Method, subject: &Subject, route: &[&str]| {
        reach(subject, &[&["processes"], route].concat(), |path| client.request(method.clone(), path))
    };
    let show = |process: &Process, line: String| if client.json { output::json(process) } else { output::line(&line) };
    match verb {
        ProcessVerb::Start { launch, timeout, subject, command } => {
            let spec = process_spec(&launch, &command, timeout)?;
            let started: Process = client.send(request(Method::POST, &subject, &[])?.json(&spec)).await?;
            show(&started, started.id.clone())
        }
        ProcessVerb::Ls(subject) => {
            match client.send::<Page<Process>>(request(Method::GET, &subject, &[])?).await?.items {
                items if client.json => output::json(&items),
                items => output::table(Some(["ID", "PID", "STATE", "AGE", "COMMAND"]), items.into_iter().map(row)),
            }
        }
        ProcessVerb::Logs { subject, process, follow } => {
            let request = request(Method::GET, &subject, &[&process, "output"])?.query(&[("follow", follow)]);
            if client.json && !follow {
                return container::print_json(client, request).await.map(drop);
            }
            let response = container::open_stream(client, request.query(&[("encoding", "base64")])).await?;
            let ending = container::print_stream(response).await?;
            if ending.gap {
                output::progress("davit: some output is missing, since only the last 1 MiB is kept");
            }
            exit_with(ending.exit_code.filter(|_| follow).unwrap_or(0))
        }
        ProcessVerb::Kill { subject, process, signal: None } => {
            show(&client.send(request(Method::DELETE, &subject, &[&process])?).await?, format!("{process} is gone"))
        }
        ProcessVerb::Kill { subject, process, signal: Some(signal) } => {
            let request = request(Method::POST, &subject, &[&process, "signal"])?.json(&json!({"signal": signal}));
            show(&client.send(request).await?, format!("{process} has been sent {signal}"))
        }
    }
}
