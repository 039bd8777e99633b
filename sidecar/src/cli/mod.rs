//! The command line. The `args` modules are its grammar; the verbs that talk to an API go through `client`.

mod amend;
mod apply;
mod args;
mod client;
mod container;
mod container_args;
mod copy;
mod events;
mod fleet;
mod flow;
mod follow;
mod gateway;
pub mod manifest;
mod node;
mod node_args;
mod output;
mod refusal;
mod resources;
mod rollout;
mod run;
mod schema;
mod secret;
mod service;
mod setup;
mod status;
mod tables;
mod tenant_args;
mod tenants;
mod token;
mod usage;
mod volume;
mod yaml;

use crate::serve::{self, Sidecar};
use crate::settings::Settings;
use crate::{dev, logging};
use anyhow::{Context, Result};
use args::{Cli, Command, JobVerb, ListOrDelete, Process, ScheduleVerb, SecretVerb, Verb, WebhookVerb};
use clap::Parser;
pub(crate) use client::Client;
use container::Exited;
use davit_shared::model::vocabulary::Kind;
use node_args::NodeVerb;
use std::collections::BTreeMap;
use std::process::ExitCode;
use tenant_args::{KeyVerb, ProjectVerb};

/// As in Docker: where the exit code is a command's, Davit's own failure has one that few commands use.
const OWN_FAILURE: u8 = 125;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let runs_command = matches!(cli.command, Command::Verb(Verb::Exec(_) | Verb::Run(_)));
    let runtime = tokio::runtime::Runtime::new();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(cli))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => match error.downcast_ref() {
            Some(Exited(code)) => ExitCode::from(u8::try_from(*code).unwrap_or(u8::MAX)),
            None => {
                output::progress(&format!("davit: {error:#}"));
                if runs_command { ExitCode::from(OWN_FAILURE) } else { ExitCode::FAILURE }
            }
        },
    }
}

/// The values of a repeated flag, each split in two. One may hold a secret, so none is quoted.
fn pairs<'a>(flag: &str, given: &'a [String], separator: char) -> Result<BTreeMap<&'a str, &'a str>> {
    let split =
        |pair: &'a String| pair.split_once(separator).with_context(|| format!("{flag}: needs a `{separator}` in it"));
    given.iter().map(split).collect()
}

async fn run(cli: Cli) -> Result<()> {
    match cli.command {
        Command::Validate { files } => apply::validate(&files.file, cli.json),
        Command::Adopt { installation, dry_run } => {
            volume::adopt(&Settings::load()?, installation, dry_run, cli.json).await
        }
        Command::Init(options) => setup::init(&options, cli.url.as_deref(), cli.json),
        Command::Doctor => setup::doctor(&Settings::load()?, cli.url, cli.json).await,
        Command::Schema { openapi: true } => output::json(&davit_edge::openapi()),
        Command::Schema { openapi: false } => output::json(&schema::of_manifests()?),
        Command::Completions { shell } => setup::completions(shell),
        Command::Ping { address } => setup::ping(&address, cli.json).await,
        Command::Process(process) => run_process(process, Settings::load()?).await,
        Command::Verb(verb) => {
            let settings = Settings::load()?;
            let mut client = Client::new(&settings, cli.url, cli.json)?;
            client.project = cli.project;
            run_verb(verb, &client, &settings).await
        }
    }
}

async fn run_process(process: Process, settings: Settings) -> Result<()> {
    logging::start(&settings)?;
    crate::open_files::raise_limit();
    match process {
        Process::Dev { data_dir, listen, gateway_listen } => {
            dev::run(settings, data_dir, &listen, gateway_listen.as_deref()).await
        }
        Process::Gateway(options) => gateway::run(options, &settings).await,
        Process::Api { listen } => {
            let store = settings.required_redis()?.store(settings.prefix()?);
            let context = serve::api_context(&settings, store)?;
            serve::api(serve::bind(&listen, "--listen").await?, context, &serve::shutdown_signal()?).await
        }
        Process::Sidecar { once, listen } => {
            let sidecar = Sidecar::new(&settings, settings.required_redis()?, settings.engine(once)?, false)?;
            let listener = match listen {
                Some(address) => Some(serve::bind(&address, "--listen").await?),
                None => None,
            };
            sidecar.run(listener, &serve::shutdown_signal()?).await
        }
    }
}

async fn run_verb(verb: Verb, client: &Client, settings: &Settings) -> Result<()> {
    match verb {
        Verb::Apply { files, dry_run, patience } => apply::apply(client, &files.file, dry_run, &patience).await,
        Verb::Run(options) => run::run(client, &options).await,
        Verb::Exec(options) => container::exec(client, &options).await,
        Verb::Logs(options) => container::logs(client, &options).await,
        Verb::Cp { source, destination } => {
            copy::copy(client, &source, &destination).await?;
            let copied = serde_json::json!({"source": source, "destination": destination});
            if client.json && destination != "-" { output::json(&copied) } else { Ok(()) }
        }
        Verb::Stats(subject) => container::stats(client, &subject).await,
        Verb::Archive(named) => resources::act(client, &Kind::Sandbox, "archive", &named).await,
        Verb::Recover(options) => volume::recover(client, &options).await,
        Verb::Snapshot(verb) => volume::snapshot(client, verb).await,
        Verb::Rollout(options) => rollout::run(client, &options).await,
        Verb::Usage(options) => usage::show(client, &options).await,
        Verb::Flow(verb) => flow::run(client, verb).await,
        Verb::Service(verb) => service::run(client, verb).await,
        Verb::Scale { service, replicas, patience } => service::scale(client, &service, replicas, &patience).await,
        Verb::Rollback { service, revision, patience } => {
            service::roll_back(client, &service, revision, &patience).await
        }
        Verb::History { service } => service::history(client, &service).await,
        Verb::Token(verb) => token::run(client, verb).await,
        Verb::Keepalive { sandbox, ttl } => container::keepalive(client, &sandbox, ttl).await,
        Verb::Pause(named) => resources::act(client, &Kind::Sandbox, "pause", &named).await,
        Verb::Resume(named) => resources::act(client, &Kind::Sandbox, "resume", &named).await,
        Verb::Template(ListOrDelete::Ls(filter)) => resources::list(client, &Kind::Template, &filter).await,
        Verb::Template(ListOrDelete::Rm(named)) => {
            resources::remove_named(client, &Kind::Template, &named, false).await
        }
        Verb::Volume(ListOrDelete::Ls(filter)) => resources::list(client, &Kind::Volume, &filter).await,
        Verb::Volume(ListOrDelete::Rm(named)) => resources::remove_named(client, &Kind::Volume, &named, false).await,
        Verb::Project(ProjectVerb::Set(options)) => tenants::set_project(client, &options).await,
        Verb::Project(ProjectVerb::Ls(filter)) => resources::list(client, &Kind::Project, &filter).await,
        Verb::Project(ProjectVerb::Rm(named)) => resources::remove_named(client, &Kind::Project, &named, false).await,
        Verb::Key(KeyVerb::Create { name, scope }) => tenants::create_key(client, name, scope).await,
        Verb::Key(KeyVerb::Ls) => resources::list_where(client, &Kind::Key, &[]).await,
        Verb::Key(KeyVerb::Rm(named)) => resources::revoke_keys(client, &named.names).await,
        Verb::Ps(filter) => resources::list(client, &Kind::Sandbox, &filter).await,
        Verb::Get { what } => resources::get(client, &what).await,
        Verb::Rm { what, patience } => resources::remove(client, &what, &patience).await,
        Verb::Stop(named) => resources::act(client, &Kind::Sandbox, "stop", &named).await,
        Verb::Start(named) => resources::act(client, &Kind::Sandbox, "start", &named).await,
        Verb::Restart(named) => resources::act(client, &Kind::Sandbox, "restart", &named).await,
        Verb::Node(NodeVerb::Add(add)) => node::add(client, *add).await,
        Verb::Node(NodeVerb::JoinScript(options)) => node::join_script(client, settings, *options).await,
        Verb::Fleet { names, verb } => fleet::run(client, verb.unwrap_or(fleet::FleetVerb::Show { names })).await,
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
        Verb::Dashboard => setup::dashboard(client),
        Verb::Status => status::show(client).await,
    }
}
