//! The grammar of the verbs for projects and keys.

use crate::args::{Filter, Named, Removal};
use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub enum ProjectVerb {
    /// Create a project, or change the limits that are named. `none` removes a limit
    Set(Box<ProjectOptions>),
    /// List projects, with what they use
    Ls(Filter),
    /// Delete empty projects, and revoke their keys
    Rm(Removal),
}

#[derive(Args)]
pub struct ProjectOptions {
    pub name: String,
    /// How many sandboxes the project may have
    #[arg(long)]
    pub sandboxes: Option<String>,
    /// The project's CPU in all, such as 20
    #[arg(long)]
    pub cpu: Option<String>,
    /// The project's memory in all, such as 40Gi
    #[arg(long)]
    pub memory: Option<String>,
    /// The project's disk in all, such as 500Gi
    #[arg(long)]
    pub disk: Option<String>,
    /// The space that the project's records may take in Redis, such as 1Gi. `none` restores the default
    #[arg(long)]
    pub stored: Option<String>,
    /// The project's rate limit, such as 600/1m
    #[arg(long, value_name = "REQUESTS/PER")]
    pub rate: Option<String>,
    /// The most CPU that each container may use, unless its spec says otherwise
    #[arg(long, value_name = "CPU")]
    pub cpu_max_default: Option<String>,
    /// The most CPU that any one container may ask for or use
    #[arg(long, value_name = "CPU")]
    pub cpu_max_ceiling: Option<String>,
    /// With `gvisor`, all the project's containers run under gVisor
    #[arg(long, value_name = "container|gvisor")]
    pub isolation: Option<String>,
    /// Whether the project's containers and image pulls may reach private addresses
    #[arg(long, value_name = "true|false")]
    pub private_network: Option<bool>,
    #[command(flatten)]
    pub rules: crate::network::RuleOptions,
}

#[derive(Subcommand)]
pub enum KeyVerb {
    /// Create a key, and print it this once
    Create {
        /// A name to know the key by
        name: Option<String>,
        #[arg(long, default_value = "write", value_parser = ["read", "write", "admin", "operator"])]
        scope: String,
    },
    /// Print this CLI's own key in the form that E2B's SDKs take, for E2B_API_KEY
    E2b,
    /// List keys
    Ls,
    /// Revoke keys. An operator may revoke any project's keys, by id
    #[command(alias = "revoke")]
    Rm(Named),
}
