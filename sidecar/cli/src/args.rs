//! The grammar of the verbs, and their `--help`.

use crate::container_args::{CopyOptions, ExecOptions, ForwardOptions, LogOptions, RunOptions, ShellOptions, Subject};
use crate::fleet::FleetVerb;
use crate::fs::FsVerb;
use crate::node_args::NodeVerb;
use crate::process::ProcessVerb;
use crate::service::ServiceVerb;
use crate::tenant_args::{KeyVerb, ProjectVerb};
use crate::token::TokenVerb;
use clap::{Args, Subcommand};
use davit_shared::model::spec::Span;
use std::path::PathBuf;

#[derive(Subcommand)]
pub enum Verb {
    /// Create or update what manifests describe, and wait for the jobs
    Apply {
        #[command(flatten)]
        files: Files,
        /// Say what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        waiting: WaitOptions,
    },
    /// Create a sandbox. With a command, print its output and exit with its code
    Run(Box<RunOptions>),
    /// Run a command in a sandbox or a replica, and exit with its code
    Exec(ExecOptions),
    /// Print what a sandbox or a replica has printed
    Logs(LogOptions),
    /// Open a shell in a sandbox or a replica
    Shell(ShellOptions),
    /// Start, list, read and kill commands that run in the background
    #[command(subcommand)]
    Process(ProcessVerb),
    /// Copy a file or a folder to or from a sandbox or a replica
    Cp(CopyOptions),
    /// List, search, watch, move and remove the files of a sandbox or a replica
    #[command(subcommand)]
    Fs(FsVerb),
    /// List the ports that a sandbox or a replica is listening on
    Ports(Subject),
    /// Reach the TCP ports of a sandbox or a replica from this machine
    PortForward(ForwardOptions),
    /// Show a sandbox's or a replica's CPU, memory and uptime
    Stats(Subject),
    /// Show a sandbox's egress rules, or change those that are named while it runs
    Network(crate::network::NetworkOptions),
    /// Put off a sandbox's idle action
    Keepalive {
        sandbox: String,
        /// Have the sandbox expire this long from now; 0s for never
        #[arg(long)]
        ttl: Option<Span>,
    },
    /// List sandboxes
    Ps(Filter),
    /// Show a resource, job or delivery
    Get {
        /// An id, a sandbox's name, `KIND NAME` or `KIND/NAME`
        #[arg(required = true)]
        what: Vec<String>,
    },
    /// Delete resources
    Rm {
        /// Ids, sandboxes' names, `KIND NAME…` or `KIND/NAME`
        #[arg(required = true)]
        what: Vec<String>,
        /// Do not ask first, on a terminal
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        waiting: WaitOptions,
    },
    /// Stop sandboxes, keeping their files; or service/NAME
    Stop(Named),
    /// Start sandboxes that are stopped or have failed; or service/NAME
    Start(Named),
    /// Restart sandboxes, keeping their files and ports; or service/NAME
    Restart(Named),
    /// Freeze sandboxes, keeping their memory
    Pause(Named),
    /// Wake sandboxes that are paused, stopped or archived
    #[command(alias = "unpause")]
    Resume(Named),
    /// Stop sandboxes, and move their files to the snapshot store
    Archive(Named),
    /// Make running copies of a sandbox, with all its files
    Fork(crate::filesystem::ForkOptions),
    /// Restart a sandbox with the bare image, keeping only its volumes
    Reset(crate::filesystem::ResetOptions),
    /// Bring a lost sandbox, or the lost replicas of service/NAME, back on another node
    Recover(crate::volume::RecoverOptions),
    /// Take, list and delete snapshots of sandboxes and volumes
    #[command(subcommand)]
    Snapshot(crate::volume::SnapshotVerb),
    /// Move a template's sandboxes to its newest revision, or to another
    #[command(after_help = "`davit get rollouts` lists them, and `davit job cancel` stops one.")]
    Rollout(crate::rollout::RolloutOptions),
    /// Show running time and reserved CPU, memory and disk, by day or by hour
    Usage(crate::usage::UsageOptions),
    /// List services and their replicas; stop, start, restart and delete them
    #[command(subcommand)]
    Service(ServiceVerb),
    /// Verify the domains that a project's `hosts` are under
    #[command(subcommand)]
    Domain(crate::domain::DomainVerb),
    /// List and renew the certificates that the gateways obtain
    #[command(subcommand)]
    Certificate(crate::domain::CertificateVerb),
    /// Run, list, stop and delete flows
    #[command(subcommand)]
    Flow(crate::flow::FlowVerb),
    /// Change how many replicas a service has
    Scale {
        service: String,
        replicas: u32,
        #[command(flatten)]
        waiting: WaitOptions,
    },
    /// Deploy an earlier revision of a service again
    Rollback {
        service: String,
        /// The revision to deploy [default: the one that was live before the present one]
        revision: Option<u64>,
        #[command(flatten)]
        waiting: WaitOptions,
    },
    /// List a service's revisions
    History { service: String },
    /// Mint, list and revoke the tokens for a sandbox's URLs
    #[command(subcommand)]
    Token(TokenVerb),
    /// Build templates, list them with their pools, and delete them
    #[command(subcommand)]
    Template(TemplateVerb),
    /// List volumes, and delete those that nothing mounts
    #[command(subcommand)]
    Volume(VolumeVerb),
    /// Give an agent sandboxes, as an MCP server on standard input and output
    Mcp(crate::mcp::McpOptions),
    /// Create, list and delete projects
    #[command(subcommand)]
    Project(ProjectVerb),
    /// Create, list and revoke API keys
    #[command(subcommand)]
    Key(KeyVerb),
    /// Add, list, drain and remove nodes
    #[command(subcommand)]
    Node(NodeVerb),
    /// Show fleets with their nodes, use and cost; suspend, resume and delete them
    #[command(args_conflicts_with_subcommands = true)]
    Fleet {
        /// Show only these fleets
        names: Vec<String>,
        #[command(subcommand)]
        verb: Option<FleetVerb>,
    },
    /// List, cancel and retry jobs
    #[command(subcommand)]
    Job(JobVerb),
    /// Store, list and delete secrets
    #[command(subcommand)]
    Secret(SecretVerb),
    /// List webhooks and their deliveries, and send one again
    #[command(subcommand)]
    Webhook(WebhookVerb),
    /// List, pause, resume and run schedules
    #[command(subcommand)]
    Schedule(ScheduleVerb),
    /// Show what has happened
    Events(EventOptions),
    /// Show sidecars, the queue, counts and warnings
    Status,
    /// Print a link that opens the dashboard. It has your key in it
    Dashboard,
}

#[derive(Subcommand)]
pub enum TemplateVerb {
    /// Create or update a template from a Dockerfile
    Build(crate::build::BuildOptions),
    /// List templates
    Ls(Filter),
    /// Delete templates
    Rm(Named),
}

#[derive(Subcommand)]
pub enum VolumeVerb {
    /// List volumes
    Ls {
        /// Also list those in which Davit keeps sandboxes' root filesystems
        #[arg(short, long, conflicts_with = "label")]
        all: bool,
        #[command(flatten)]
        filter: Filter,
    },
    /// Delete volumes, with their files
    Rm(Removal),
}

#[derive(Subcommand)]
pub enum SecretVerb {
    /// Store standard input as a secret's newest value
    Set { name: String },
    /// List secrets
    Ls(Filter),
    /// Delete secrets, with all their versions
    Rm(Named),
}

#[derive(Subcommand)]
pub enum WebhookVerb {
    /// List the project's webhooks
    Ls(Filter),
    /// List the newest deliveries
    Deliveries(RecentFilter),
    /// Send a delivery again
    Replay { id: String },
    /// Delete webhooks
    Rm(Named),
}

#[derive(Subcommand)]
pub enum ScheduleVerb {
    /// List schedules, with their next and last runs
    Ls(Filter),
    /// Stop schedules from firing
    Pause(Named),
    /// Let schedules fire again
    Resume(Named),
    /// Run schedules now
    Run(Named),
    /// Delete schedules
    Rm(Named),
}

#[derive(Args)]
pub struct EventOptions {
    /// Only this resource's events: an id, a sandbox's name, or KIND/NAME
    pub resource: Option<String>,
    /// Keep printing events as they happen
    #[arg(short, long)]
    pub follow: bool,
    /// Only events of this type, such as `sandbox.failed` or `node.*`; may be repeated
    #[arg(long)]
    pub r#type: Vec<String>,
    /// Only events of resources with this label; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE")]
    pub label: Vec<String>,
    /// How many past events to show
    #[arg(long, default_value_t = 50)]
    pub limit: usize,
}

#[derive(Subcommand)]
pub enum JobVerb {
    /// List the newest jobs
    Ls(RecentFilter),
    /// Cancel an unfinished job
    Cancel { id: String },
    /// Run a failed or cancelled job again
    Retry {
        id: String,
        #[command(flatten)]
        waiting: WaitOptions,
    },
}

#[derive(Args)]
pub struct Files {
    /// A YAML or JSON file, or `-` for standard input; may be repeated
    #[arg(short, long, required = true)]
    pub file: Vec<PathBuf>,
}

#[derive(Args)]
pub struct WaitOptions {
    /// Return once the request is stored, without waiting for its job
    #[arg(short, long)]
    pub detach: bool,
    /// Stop waiting for the job after this long. The job goes on
    #[arg(long, default_value = "5m")]
    pub timeout: Span,
}

#[derive(Args)]
pub struct Named {
    /// The resources' ids or names
    #[arg(required = true)]
    pub names: Vec<String>,
    #[command(flatten)]
    pub waiting: WaitOptions,
}

/// The arguments of a delete that may lose data.
#[derive(Args)]
pub struct Removal {
    #[command(flatten)]
    pub named: Named,
    /// Do not ask first, on a terminal
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Args, Default)]
pub struct Filter {
    /// List only what is in this state
    #[arg(long)]
    pub state: Option<String>,
    /// List only what has this label; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE")]
    pub label: Vec<String>,
}

#[derive(Args, Default)]
pub struct RecentFilter {
    /// List only what is in this state
    #[arg(long)]
    pub state: Option<String>,
    /// List only what belongs to this resource: an id, a sandbox's name, or KIND/NAME
    #[arg(long)]
    pub resource: Option<String>,
    /// How many to list, up to 200 [default: 50]
    #[arg(long)]
    pub limit: Option<u32>,
}
