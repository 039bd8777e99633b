//! Parses the command line, and runs the commands that need a server's settings. `davit_cli` runs the other verbs.

mod adopt;
mod args;
mod backup;
mod gateway;
mod schema;
mod setup;

use crate::serve::{self, Sidecar};
use crate::settings::Settings;
use crate::{dev, logging, open_files, traces, up};
use anyhow::Result;
use args::{Cli, Command, Process};
use clap::Parser;
use davit_cli::{Exited, Verb, output};
use std::process::ExitCode;

/// In an unoptimised build, the controllers' nested futures outgrow Tokio's default of 2 MiB.
const STACK_BYTES: usize = 8 << 20;

/// The exit code for Davit's own failure in verbs that pass on a command's exit code. As in Docker, it is a code that
/// few commands use.
const OWN_FAILURE: u8 = 125;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let runs_command = matches!(cli.command, Command::Verb(Verb::Exec(_) | Verb::Run(_) | Verb::Shell(_)));
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build();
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

async fn run(cli: Cli) -> Result<()> {
    match cli.command {
        Command::Validate { files } => davit_cli::validate(&files.file, cli.json),
        Command::Adopt { installation, dry_run } => {
            adopt::run(&Settings::load()?, installation, dry_run, cli.json).await
        }
        Command::Backup(verb) => backup::backup(&Settings::load()?, verb, cli.json).await,
        Command::Restore(options) => backup::restore(&Settings::load()?, options, cli.json).await,
        Command::Init(options) => setup::init(&options, cli.url.as_deref(), cli.json),
        Command::Up(options) => up::run(*options, cli.url, &Settings::load()?, cli.json).await,
        Command::Doctor(live) => setup::doctor(&Settings::load()?, cli.url, live, cli.json).await,
        Command::Hello => setup::hello().await,
        Command::Schema { openapi: true } => output::json(&davit_edge::openapi()),
        Command::Schema { openapi: false } => output::json(&schema::of_manifests()?),
        Command::Completions { shell } => setup::completions(shell),
        Command::Ping { address } => setup::ping(&address, cli.json).await,
        Command::Process(process) => {
            let ended = run_process(process, Settings::load()?).await;
            traces::finish();
            ended
        }
        Command::Verb(verb) => {
            let settings = Settings::load()?;
            let mut client = settings.client(cli.url, cli.json)?;
            client.project = cli.project;
            davit_cli::run(verb, &client, || settings.join_url()).await
        }
    }
}

async fn run_process(process: Process, settings: Settings) -> Result<()> {
    let name = match process {
        Process::Dev { .. } => "dev",
        Process::Gateway(_) => "gateway",
        Process::Api { .. } => "api",
        Process::Sidecar { .. } => "sidecar",
    };
    logging::start(&settings, name)?;
    open_files::raise_limit();
    match process {
        Process::Dev { data_dir, listen, gateway_listen } => {
            dev::run(settings, data_dir, &listen, gateway_listen.as_deref()).await
        }
        Process::Gateway(options) => gateway::run(*options, &settings).await,
        Process::Api { listen } => {
            let store = settings.required_redis()?.store(settings.prefix()?);
            let context = serve::api_context(&settings, store)?;
            serve::api(serve::bind(&listen, "--listen").await?, context, &serve::shutdown_signal()?).await
        }
        Process::Sidecar { once, listen } => {
            let sidecar = Sidecar::new(&settings, settings.required_redis()?, settings.sidecar(once)?, false)?;
            let listener = serve::bind_if_given(listen.as_ref(), "--listen").await?;
            sidecar.run(listener, &serve::shutdown_signal()?).await
        }
    }
}
