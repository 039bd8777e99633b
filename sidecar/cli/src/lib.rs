//! The CLI's verbs, which talk to Davit's HTTP API through [`Client`]. The `args` modules are their grammar.

mod amend;
mod apply;
mod args;
mod build;
mod client;
pub mod confirm;
mod container;
mod container_args;
mod copy;
mod domain;
mod events;
mod filesystem;
mod fleet;
mod flow;
pub mod folders;
mod follow;
mod forward;
mod fs;
mod gateway;
pub mod manifest;
mod mcp;
mod network;
mod node;
mod node_args;
pub mod output;
mod process;
pub mod profile;
mod refusal;
mod resources;
mod rollout;
mod run;
mod secret;
mod service;
mod status;
mod tables;
mod tenant_args;
mod tenants;
mod terminal;
mod token;
mod usage;
mod volume;
mod yaml;

pub use apply::validate;
pub use args::{Files, Verb};
pub use client::{Client, USER_AGENT};
pub use container::Exited;
pub use refusal::Refusal;
pub use resources::all;

use anyhow::{Context, Result};
use args::{JobVerb, ScheduleVerb, SecretVerb, TemplateVerb, VolumeVerb, WebhookVerb};
use davit_shared::model::vocabulary::Kind;
use node_args::NodeVerb;
use reqwest::Url;
use std::collections::BTreeMap;
use tenant_args::{KeyVerb, ProjectVerb};

/// The values of a repeated flag, each split in two. A value may hold a secret, so no error quotes one.
fn pairs<'a>(flag: &str, given: &'a [String], separator: char) -> Result<BTreeMap<&'a str, &'a str>> {
    let split =
        |pair: &'a String| pair.split_once(separator).with_context(|| format!("{flag}: needs a `{separator}` in it"));
    given.iter().map(split).collect()
}

/// `join_url` reads `DAVIT_JOIN_URL`, so that a mistake in it stops only the verb that needs it.
pub async fn run(verb: Verb, client: &Client, join_url: impl FnOnce() -> Result<Option<Url>>) -> Result<()> {
    match verb {
        Verb::Apply { files, dry_run, waiting } => apply::apply(client, &files.file, dry_run, &waiting).await,
        Verb::Run(options) => run::run(client, &options).await,
        Verb::Shell(options) => terminal::shell(client, &options).await,
        Verb::Process(verb) => process::run(client, verb).await,
        Verb::Fs(verb) => fs::run(client, verb).await,
        Verb::Ports(subject) => forward::list(client, &subject).await,
        Verb::PortForward(options) => forward::forward(client, &options).await,
        Verb::Exec(options) if options.tty => terminal::exec(client, &options).await,
        Verb::Exec(options) => container::exec(client, &options).await,
        Verb::Logs(options) => container::logs(client, &options).await,
        Verb::Cp(options) => {
            copy::copy(client, &options).await?;
            let container_args::CopyOptions { source, destination, .. } = options;
            let copied = serde_json::json!({"source": source, "destination": destination});
            if client.json && destination != "-" { output::json(&copied) } else { Ok(()) }
        }
        Verb::Stats(subject) => container::stats(client, &subject).await,
        Verb::Archive(named) => resources::act(client, &Kind::Sandbox, "archive", &named).await,
        Verb::Fork(options) => filesystem::fork(client, &options).await,
        Verb::Reset(options) => filesystem::reset(client, &options).await,
        Verb::Recover(options) => volume::recover(client, &options).await,
        Verb::Snapshot(verb) => volume::snapshot(client, verb).await,
        Verb::Rollout(options) => rollout::run(client, &options).await,
        Verb::Usage(options) => usage::show(client, &options).await,
        Verb::Flow(verb) => flow::run(client, verb).await,
        Verb::Service(verb) => service::run(client, verb).await,
        Verb::Scale { service, replicas, waiting } => service::scale(client, &service, replicas, &waiting).await,
        Verb::Rollback { service, revision, waiting } => service::roll_back(client, &service, revision, &waiting).await,
        Verb::History { service } => service::history(client, &service).await,
        Verb::Domain(verb) => domain::run(client, verb).await,
        Verb::Certificate(verb) => domain::run_for_certificates(client, verb).await,
        Verb::Token(verb) => token::run(client, verb).await,
        Verb::Network(options) => network::run(client, &options).await,
        Verb::Keepalive { sandbox, ttl } => container::keepalive(client, &sandbox, ttl).await,
        Verb::Pause(named) => resources::act(client, &Kind::Sandbox, "pause", &named).await,
        Verb::Resume(named) => resources::act(client, &Kind::Sandbox, "resume", &named).await,
        Verb::Template(TemplateVerb::Ls(filter)) => resources::list(client, &Kind::Template, &filter).await,
        Verb::Template(TemplateVerb::Rm(named)) => {
            resources::remove_named(client, &Kind::Template, &named, false).await
        }
        Verb::Template(TemplateVerb::Build(options)) => build::run(client, &options).await,
        Verb::Volume(VolumeVerb::Ls { all: false, filter }) => resources::list(client, &Kind::Volume, &filter).await,
        Verb::Volume(VolumeVerb::Ls { all: true, filter }) => {
            let narrowed = [("all", Some(&true.to_string())), ("state", filter.state.as_ref())];
            resources::list_where(client, &Kind::Volume, &narrowed).await
        }
        Verb::Volume(VolumeVerb::Rm(removal)) => resources::remove_data(client, &Kind::Volume, &removal, false).await,
        Verb::Project(ProjectVerb::Set(options)) => tenants::set_project(client, &options).await,
        Verb::Project(ProjectVerb::Ls(filter)) => resources::list(client, &Kind::Project, &filter).await,
        Verb::Project(ProjectVerb::Rm(removal)) => {
            resources::remove_data(client, &Kind::Project, &removal, false).await
        }
        Verb::Key(KeyVerb::Create { name, scope }) => tenants::create_key(client, name, scope).await,
        Verb::Mcp(options) => mcp::serve(client, options).await,
        Verb::Key(KeyVerb::E2b) => output::line(&davit_shared::model::e2b::encode_key(&client.key)),
        Verb::Key(KeyVerb::Ls) => resources::list_where(client, &Kind::Key, &[]).await,
        Verb::Key(KeyVerb::Rm(named)) => resources::revoke_keys(client, &named.names).await,
        Verb::Ps(filter) => resources::list(client, &Kind::Sandbox, &filter).await,
        Verb::Get { what } => resources::get(client, &what).await,
        Verb::Rm { what, yes, waiting } => resources::remove(client, &what, yes, &waiting).await,
        Verb::Stop(named) => resources::act(client, &Kind::Sandbox, "stop", &named).await,
        Verb::Start(named) => resources::act(client, &Kind::Sandbox, "start", &named).await,
        Verb::Restart(named) => resources::act(client, &Kind::Sandbox, "restart", &named).await,
        Verb::Node(NodeVerb::Add(add)) => node::add(client, *add).await,
        Verb::Node(NodeVerb::JoinScript(options)) => node::join_script(client, join_url()?, *options).await,
        Verb::Fleet { names, verb } => fleet::run(client, verb.unwrap_or(fleet::FleetVerb::Show { names })).await,
        Verb::Node(NodeVerb::Ls(filter)) => resources::list(client, &Kind::Node, &filter).await,
        Verb::Node(NodeVerb::Cordon(named)) => resources::act(client, &Kind::Node, "cordon", &named).await,
        Verb::Node(NodeVerb::Uncordon(named)) => resources::act(client, &Kind::Node, "uncordon", &named).await,
        Verb::Node(NodeVerb::Drain(named)) => resources::act(client, &Kind::Node, "drain", &named).await,
        Verb::Node(NodeVerb::Rm { removal, force }) => {
            resources::remove_data(client, &Kind::Node, &removal, force).await
        }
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
        Verb::Job(JobVerb::Retry { id, waiting }) => resources::retry_job(client, &id, &waiting).await,
        Verb::Dashboard => status::dashboard(client),
        Verb::Status => status::show(client).await,
    }
}
