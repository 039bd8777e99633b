//! The command line. `args` is its grammar; the verbs that talk to an API go through `client`.

mod apply;
mod args;
mod client;
mod follow;
pub mod manifest;
mod node;
mod output;
mod resources;
mod status;
mod yaml;

use crate::serve::{self, Sidecar};
use crate::settings::Settings;
use crate::{dev, logging};
use anyhow::Result;
use args::{Cli, Command, JobVerb, NodeVerb, Process, Verb};
use clap::Parser;
use client::Client;
use davit_edge::Context;
use davit_shared::vocabulary::Kind;
use std::process::ExitCode;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let runtime = tokio::runtime::Runtime::new();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(cli))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("davit: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(cli: Cli) -> Result<()> {
    match cli.command {
        Command::Validate { files } => apply::validate(&files.file, cli.json),
        Command::Process(process) => run_process(process, &Settings::load()?).await,
        Command::Verb(verb) => run_verb(verb, &Client::new(&Settings::load()?, cli.url, cli.json)?).await,
    }
}

async fn run_process(process: Process, settings: &Settings) -> Result<()> {
    logging::start(settings)?;
    match process {
        Process::Dev { data_dir, listen } => dev::run(settings, data_dir, &listen).await,
        Process::Api { listen } => {
            let store = settings.required_redis()?.store(settings.prefix()?);
            let context = Context { store, admin_key: settings.text("DAVIT_ADMIN_KEY") };
            serve::api(serve::bind(&listen).await?, context, &serve::shutdown_signal()?).await
        }
        Process::Sidecar { once } => {
            let redis = settings.required_redis()?;
            let store = redis.store(settings.prefix()?);
            let sidecar = Sidecar { redis, store, access: settings.access(false)?, options: settings.engine(once)? };
            sidecar.run(&serve::shutdown_signal()?).await
        }
    }
}

async fn run_verb(verb: Verb, client: &Client) -> Result<()> {
    match verb {
        Verb::Apply { files, dry_run, patience } => apply::apply(client, &files.file, dry_run, &patience).await,
        Verb::Ps(filter) => resources::list(client, &Kind::Sandbox, &filter).await,
        Verb::Get { what } => resources::get(client, &what).await,
        Verb::Rm { what, patience } => resources::remove(client, &what, &patience).await,
        Verb::Stop(named) => resources::act(client, &Kind::Sandbox, "stop", &named).await,
        Verb::Start(named) => resources::act(client, &Kind::Sandbox, "start", &named).await,
        Verb::Restart(named) => resources::act(client, &Kind::Sandbox, "restart", &named).await,
        Verb::Node(NodeVerb::Add(add)) => node::add(client, *add).await,
        Verb::Node(NodeVerb::Ls(filter)) => resources::list(client, &Kind::Node, &filter).await,
        Verb::Node(NodeVerb::Rm(named)) => node::remove(client, &named).await,
        Verb::Job(JobVerb::Ls(filter)) => resources::list_jobs(client, &filter).await,
        Verb::Job(JobVerb::Cancel { id }) => resources::cancel_job(client, &id).await,
        Verb::Job(JobVerb::Retry { id, patience }) => resources::retry_job(client, &id, &patience).await,
        Verb::Status => status::show(client).await,
    }
}
