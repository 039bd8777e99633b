//! The command line's grammar, and `--help`. The verbs that talk to an API are in `davit_cli`.

use super::backup::{BackupVerb, RestoreOptions};
use super::gateway::GatewayOptions;
use crate::{doctor, init, up};
use clap::{Parser, Subcommand};
use davit_cli::{Files, Verb};
use std::path::PathBuf;

const DEFAULT_LISTEN: &str = "127.0.0.1:7480";

#[derive(Parser)]
#[command(name = "davit", version, about)]
#[command(
    after_help = "Verbs use the API at DAVIT_URL with the key DAVIT_KEY, or else that of the last `davit dev` or `davit up`."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The API to use, in place of DAVIT_URL
    #[arg(long, global = true)]
    pub url: Option<String>,
    /// For an operator: the project to act in, in place of the key's own
    #[arg(long, global = true)]
    pub project: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Process(Process),
    /// Check manifests offline
    Validate {
        #[command(flatten)]
        files: Files,
    },
    /// Take or list backups of the control plane
    #[command(subcommand, after_help = "It needs the sidecar's settings. A sidecar takes backups by itself too.")]
    Backup(BackupVerb),
    /// Fill an empty Redis from a backup, and list what is newer than that backup
    #[command(after_help = "It needs the sidecar's settings. Run again, it only lists.")]
    Restore(RestoreOptions),
    /// After Redis has been lost with no backup, register an earlier installation's volumes and snapshots again
    #[command(after_help = "It needs the sidecar's settings, and the nodes to have been added again.")]
    Adopt {
        /// The id of the installation to adopt. If omitted, the installations found are listed
        installation: Option<String>,
        /// Say what would be adopted, and change nothing
        #[arg(long, requires = "installation")]
        dry_run: bool,
    },
    /// Take a server to production over SSH; run again, it mends or upgrades
    #[command(after_help = up::SETTINGS_HELP)]
    Up(Box<up::Options>),
    /// Write the keys, settings and compose file for a new installation into a folder
    Init(init::Options),
    /// Check Redis, keys, SSH, Docker, Hetzner and the store, and name each fix
    #[command(
        after_help = "Run it with the sidecar's settings. Without them it checks the API, and what `davit dev` needs."
    )]
    Doctor(doctor::live::Options),
    /// Serve the page that `davit up` ends by fetching
    #[command(hide = true)]
    Hello,
    /// Print the JSON Schema of manifests, for editors
    Schema {
        /// Print the API's OpenAPI document instead
        #[arg(long)]
        openapi: bool,
    },
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Exit with 0 if the sidecar, gateway or API at this address is healthy
    Ping {
        #[arg(value_name = "HOST:PORT")]
        address: String,
    },
    #[command(flatten)]
    Verb(Verb),
}

#[derive(Subcommand)]
pub enum Process {
    /// Run everything on this machine, with local Docker as node `local`
    Dev {
        /// Where Redis's data and the keys are kept [default: ~/.local/share/davit]
        #[arg(long)]
        data_dir: Option<PathBuf>,
        /// The API's address
        #[arg(long, default_value = DEFAULT_LISTEN)]
        listen: String,
        /// The gateway's address [default: the API's, with the next port]
        #[arg(long)]
        gateway_listen: Option<String>,
    },
    /// Proxy requests to services and sandboxes
    #[command(
        after_help = "It reads REDIS_URL and DAVIT_DOMAIN, and DAVIT_SSH_KEY_PATH for nodes with no private address."
    )]
    Gateway(Box<GatewayOptions>),
    /// Serve the HTTP API and its minute tick
    Api {
        /// The API's address
        #[arg(long, default_value = DEFAULT_LISTEN)]
        listen: String,
    },
    /// Claim jobs and carry them out on nodes
    Sidecar {
        /// Do one batch of jobs and one pass of each task, then exit
        #[arg(long)]
        once: bool,
        /// Serve /healthz and Prometheus /metrics on this address
        #[arg(long)]
        listen: Option<String>,
    },
}
