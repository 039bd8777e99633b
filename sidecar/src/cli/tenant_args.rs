//! The grammar of the verbs for projects and keys.

use super::args::{Filter, Named};
use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub enum ProjectVerb {
    /// Create a project, or replace its limits. What is left out has no limit
    Set(ProjectOptions),
    /// List projects, with what they use
    Ls(Filter),
    /// Delete empty projects, and revoke their keys
    Rm(Named),
}

#[derive(Args)]
pub struct ProjectOptions {
    pub name: String,
    /// How many it may have
    #[arg(long)]
    pub sandboxes: Option<u32>,
    /// In all, such as 20
    #[arg(long)]
    pub cpu: Option<String>,
    /// In all, such as 40Gi
    #[arg(long)]
    pub memory: Option<String>,
    /// Such as 600/1m
    #[arg(long, value_name = "REQUESTS/PER")]
    pub rate: Option<String>,
}

#[derive(Subcommand)]
pub enum KeyVerb {
    /// Create a key, and print it this once
    Create {
        /// To know it by
        name: Option<String>,
        #[arg(long, default_value = "write", value_parser = ["read", "write", "admin", "operator"])]
        scope: String,
        /// For an operator: another project than its own
        #[arg(long)]
        project: Option<String>,
    },
    /// List keys
    Ls {
        /// For an operator: another project than its own
        #[arg(long)]
        project: Option<String>,
    },
    /// Revoke keys. An operator may revoke any project's, by id
    #[command(alias = "revoke")]
    Rm(Named),
}
