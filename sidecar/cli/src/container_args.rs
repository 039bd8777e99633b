//! The grammar of the verbs that make a sandbox, or reach into one.

use crate::args::Patience;
use clap::Args;
use davit_shared::model::spec::Span;

#[derive(Args)]
pub struct RunOptions {
    /// Make it from this template, in place of IMAGE. COMMAND is then run as by `exec`
    #[arg(short, long)]
    pub template: Option<String>,
    /// Without one, it is named after its id
    #[arg(long)]
    pub name: Option<String>,
    /// May be repeated
    #[arg(short, long, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// A variable, and the stored secret to set it to; may be repeated
    #[arg(long, value_name = "NAME=SECRET")]
    pub secret: Vec<String>,
    /// A port to publish; may be repeated
    #[arg(short, long)]
    pub port: Vec<String>,
    /// May be repeated
    #[arg(short, long, value_name = "NAME:PATH")]
    pub volume: Vec<String>,
    /// May be repeated
    #[arg(short, long, value_name = "KEY=VALUE")]
    pub label: Vec<String>,
    /// Begin a volume, from -v or the template, as this snapshot; may be repeated
    #[arg(long, value_name = "SNAPSHOT")]
    pub from_snapshot: Vec<String>,
    /// Take over a volume that nothing mounts; may be repeated
    #[arg(long, value_name = "VOLUME_ID")]
    pub attach: Vec<String>,
    /// Such as 500m
    #[arg(long)]
    pub cpu: Option<String>,
    /// Such as 512Mi
    #[arg(short, long)]
    pub memory: Option<String>,
    /// Let setuid programs such as sudo work
    #[arg(long)]
    pub sudo: bool,
    /// Make the entrypoint PID 1, as s6 needs
    #[arg(long)]
    pub no_init: bool,
    /// Run it on a node of this fleet
    #[arg(long)]
    pub fleet: Option<String>,
    /// Run it on a node with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub node_label: Vec<String>,
    /// Delete it after this long
    #[arg(long)]
    pub ttl: Option<String>,
    /// Serve its ports on the gateway with no token
    #[arg(long)]
    pub public: bool,
    /// Start a new container even if the template's pool has one ready
    #[arg(long)]
    pub cold: bool,
    /// Delete it when its command has ended
    #[arg(long, conflicts_with = "detach")]
    pub rm: bool,
    #[command(flatten)]
    pub patience: Patience,
    #[arg(value_name = "IMAGE [COMMAND]", trailing_var_arg = true, required_unless_present = "template")]
    pub words: Vec<String>,
}

/// Whose container.
#[derive(Args, Default)]
pub struct Subject {
    /// A sandbox's id or name, or service/NAME
    #[arg(value_name = "SANDBOX")]
    pub target: String,
    /// In a service, this index [default: the lowest that is serving]
    #[arg(long)]
    pub replica: Option<u32>,
    /// In a service, only a replica of this revision [default: the one that is serving]
    #[arg(long)]
    pub revision: Option<u64>,
    /// In a service, this task [default: the main one]
    #[arg(long)]
    pub task: Option<String>,
    /// Which step of flow/NAME, if it has several
    #[arg(long)]
    pub step: Option<String>,
}

impl From<String> for Subject {
    fn from(target: String) -> Self {
        Self { target, ..Self::default() }
    }
}

#[derive(Args, Default)]
pub struct ExecOptions {
    /// Read standard input to its end, and give it to the command; up to 700 KiB
    #[arg(short, long)]
    pub interactive: bool,
    /// Only so that it can be refused clearly.
    #[arg(short, long, hide = true)]
    pub tty: bool,
    /// May be repeated
    #[arg(short, long, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// An absolute path
    #[arg(short, long)]
    pub workdir: Option<String>,
    /// USER or USER:GROUP
    #[arg(short, long)]
    pub user: Option<String>,
    /// Kill the command and its children after this long, and exit with 124 [default: 2m]
    #[arg(long)]
    pub timeout: Option<Span>,
    #[command(flatten)]
    pub subject: Subject,
    /// It is run as it is. For a shell, use `sh -c '…'`
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<String>,
}

#[derive(Args, Default)]
pub struct LogOptions {
    #[command(flatten)]
    pub subject: Subject,
    /// Keep printing until the container stops
    #[arg(short, long)]
    pub follow: bool,
    /// How many lines from the end, or `all` [default: 1000]
    #[arg(short = 'n', long)]
    pub tail: Option<String>,
    /// Only `stdout`, or only `stderr`
    #[arg(long)]
    pub stream: Option<String>,
    /// The last lines of the container that was last removed
    #[arg(long)]
    pub previous: bool,
}
