//! The command line. `args` is its grammar; the verbs that talk to an API go through `client`.

mod apply;
mod args;
mod client;
mod events;
mod follow;
pub mod manifest;
mod node;
mod output;
mod resources;
mod secret;
mod status;
mod tables;
mod yaml;

use crate::serve::{self, Sidecar};
use crate::settings::Settings;
use crate::{dev, logging};
use anyhow::Result;
use args::{Cli, Command, JobVerb, NodeVerb, Process, ScheduleVerb, SecretVerb, Verb, WebhookVerb};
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
        Command::Process(process) => run_process(process, Settings::load()?).await,
        Command::Verb(verb) => run_verb(verb, &Client::new(&Settings::load()?, cli.url, cli.json)?).await,
    }
}

async fn run_process(process: Process, settings: Settings) -> Result<()> {
    logging::start(&settings)?;
    match process {
        Process::Dev { data_dir, listen } => dev::run(settings, data_dir, &listen).await,
        Process::Api { listen } => {
            let store = settings.required_redis()?.store(settings.prefix()?);
            let context =
                Context { store, admin_key: settings.text("DAVIT_ADMIN_KEY"), keyring: Ok(settings.keyring()?) };
            serve::api(serve::bind(&listen).await?, context, &serve::shutdown_signal()?).await
        }
        Process::Sidecar { once, listen } => {
            let sidecar = Sidecar::new(&settings, settings.required_redis()?, settings.engine(once)?, false)?;
            let listener = match listen {
                Some(address) => Some(serve::bind(&address).await?),
                None => None,
            };
            sidecar.run(listener, &serve::shutdown_signal()?).await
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
        Verb::Node(NodeVerb::Cordon(named)) => resources::act(client, &Kind::Node, "cordon", &named).await,
        Verb::Node(NodeVerb::Uncordon(named)) => resources::act(client, &Kind::Node, "uncordon", &named).await,
        Verb::Node(NodeVerb::Drain(named)) => resources::act(client, &Kind::Node, "drain", &named).await,
        Verb::Node(NodeVerb::Rm { named, force }) => resources::remove_named(client, &Kind::Node, &named, force).await,
        Verb::Secret(SecretVerb::Set { name }) => secret::set(client, &name).await,
        Verb::Secret(SecretVerb::Ls(filter)) => resources::list(client, &Kind::Secret, &filter).await,
        Verb::Secret(SecretVerb::Rm(named)) => resources::remove_named(client, &Kind::Secret, &named, false).await,
        Verb::Webhook(WebhookVerb::Ls(filter)) => resources::list(client, &Kind::Webhook, &filter).await,
        Verb::Webhook(WebhookVerb::Deliveries(filter)) => {
            resources::list_recent(client, &Kind::Delivery, &filter).await
        }
        Verb::Webhook(WebhookVerb::Replay { id }) => resources::replay(client, &id).await,
        Verb::Webhook(WebhookVerb::Rm(named)) => resources::remove_named(client, &Kind::Webhook, &named, false).await,
        Verb::Schedule(ScheduleVerb::Ls(filter)) => resources::list(client, &Kind::Schedule, &filter).await,
        Verb::Schedule(ScheduleVerb::Pause(named)) => resources::act(client, &Kind::Schedule, "pause", &named).await,
        Verb::Schedule(ScheduleVerb::Resume(named)) => resources::act(client, &Kind::Schedule, "resume", &named).await,
        Verb::Schedule(ScheduleVerb::Run(named)) => resources::act(client, &Kind::Schedule, "run", &named).await,
        Verb::Schedule(ScheduleVerb::Rm(named)) => {
            resources::remove_named(client, &Kind::Schedule, &named, false).await
        }
        Verb::Events(options) => events::show(client, &options).await,
        Verb::Job(JobVerb::Ls(filter)) => resources::list_recent(client, &Kind::Job, &filter).await,
        Verb::Job(JobVerb::Cancel { id }) => resources::cancel_job(client, &id).await,
        Verb::Job(JobVerb::Retry { id, patience }) => resources::retry_job(client, &id, &patience).await,
        Verb::Status => status::show(client).await,
    }
}
