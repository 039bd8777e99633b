//! The grammar of the verbs that make a sandbox, or reach into one.

use crate::args::WaitOptions;
use crate::forward::Mapping;
use clap::Args;
use davit_shared::model::spec::Span;
use std::net::IpAddr;

#[derive(Args)]
pub struct RunOptions {
    /// Make the sandbox from this template, in place of IMAGE. COMMAND is then run as by `exec`
    #[arg(short, long)]
    pub template: Option<String>,
    /// The sandbox's name. Without one, the sandbox is named after its id
    #[arg(long)]
    pub name: Option<String>,
    /// An environment variable to set; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// A variable, and the stored secret to set it to; may be repeated
    #[arg(long, value_name = "NAME=SECRET")]
    pub secret: Vec<String>,
    /// A port to publish; may be repeated
    #[arg(short, long)]
    pub port: Vec<String>,
    /// A volume, and the path to mount it at; may be repeated
    #[arg(short, long, value_name = "NAME:PATH")]
    pub volume: Vec<String>,
    /// Files to fetch, such as huggingface=acme/model,path=/model; may be repeated
    #[arg(long, value_name = "FIELD=VALUE,…")]
    pub input: Vec<String>,
    /// A variable, and the service whose address to set it to; may be repeated
    #[arg(long, value_name = "NAME=SERVICE")]
    pub requires: Vec<String>,
    #[command(flatten)]
    pub network: crate::network::NetworkFlags,
    /// A label for the sandbox; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE")]
    pub label: Vec<String>,
    /// Begin with the files of this snapshot; may be repeated. IMAGE is by default the snapshot's
    #[arg(long, value_name = "SNAPSHOT")]
    pub from_snapshot: Vec<String>,
    /// Take over a volume that nothing mounts; may be repeated
    #[arg(long, value_name = "VOLUME_ID")]
    pub attach: Vec<String>,
    /// The sandbox's CPU, such as 500m
    #[arg(long)]
    pub cpu: Option<String>,
    /// The most CPU that the sandbox may use, such as 2
    #[arg(long)]
    pub cpu_max: Option<String>,
    /// With `gvisor`, the sandbox runs on gVisor's kernel and not its node's
    #[arg(long, value_name = "container|gvisor")]
    pub isolation: Option<String>,
    /// The sandbox's memory, such as 512Mi
    #[arg(short, long)]
    pub memory: Option<String>,
    /// The most that the sandbox may write outside its volumes [default: 10Gi]
    #[arg(long)]
    pub disk: Option<String>,
    /// Whether its files outlast its container; a Nomad cluster needs `discard` [default: keep]
    #[arg(long, value_name = "keep|discard")]
    pub filesystem: Option<String>,
    /// Let setuid programs such as sudo work
    #[arg(long)]
    pub sudo: bool,
    /// Make the entrypoint PID 1, as s6 needs
    #[arg(long)]
    pub no_init: bool,
    /// Run the sandbox on a node of this fleet
    #[arg(long)]
    pub fleet: Option<String>,
    /// Run the sandbox on a node with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub node_label: Vec<String>,
    /// Delete the sandbox after this long
    #[arg(long)]
    pub ttl: Option<String>,
    /// Serve the sandbox's ports on the gateway with no token
    #[arg(long)]
    pub public: bool,
    /// A host name of your own, for the sandbox's first HTTP port; may be repeated
    #[arg(long)]
    pub host: Vec<String>,
    /// Start a new container even if the template's pool has one ready
    #[arg(long)]
    pub cold: bool,
    /// Delete the sandbox when its command has ended
    #[arg(long, conflicts_with = "detach")]
    pub rm: bool,
    #[command(flatten)]
    pub waiting: WaitOptions,
    #[arg(value_name = "IMAGE [COMMAND]", trailing_var_arg = true, required_unless_present_any = ["template", "from_snapshot"])]
    pub words: Vec<String>,
}

/// The arguments that choose a container.
#[derive(Args, Clone, Default)]
pub struct Subject {
    /// A sandbox's id or name, or service/NAME
    #[arg(value_name = "SANDBOX")]
    pub target: String,
    /// In a service, the replica with this index [default: the lowest that is serving]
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

/// The flags that choose a service's container, for the verbs that name it together with a path.
#[derive(Args)]
pub struct WhichReplica {
    /// In a service, the replica with this index [default: the lowest that is serving]
    #[arg(long)]
    replica: Option<u32>,
    /// In a service, this task [default: the main one]
    #[arg(long)]
    task: Option<String>,
}

impl WhichReplica {
    /// Splits `SANDBOX:PATH` or `service/NAME:PATH`. Any other path with a slash before its first colon is local.
    pub fn place<'a>(&self, word: &'a str) -> Option<(Subject, &'a str)> {
        let (target, path) = word.split_once(':')?;
        let name = target.strip_prefix("service/").or(target.strip_prefix("sandbox/")).unwrap_or(target);
        let subject = Subject { replica: self.replica, task: self.task.clone(), ..target.to_owned().into() };
        (!name.contains('/')).then_some((subject, path))
    }
}

#[derive(Args)]
pub struct Place {
    /// A sandbox and a path in it, or service/NAME:PATH
    #[arg(value_name = "SANDBOX:PATH")]
    place: String,
    #[command(flatten)]
    which: WhichReplica,
}

impl Place {
    pub fn split(&self) -> anyhow::Result<(Subject, &str)> {
        self.which.place(&self.place).ok_or_else(|| anyhow::anyhow!("`{}` must be SANDBOX:PATH", self.place))
    }
}

#[derive(Args)]
pub struct CopyOptions {
    /// A local path, SANDBOX:PATH, service/NAME:PATH, or `-` for standard input
    pub source: String,
    /// The same, or `-` for standard output. A path that ends in `/` is a folder to copy into
    pub destination: String,
    #[command(flatten)]
    pub which: WhichReplica,
}

/// How a command is started.
#[derive(Args, Default)]
pub struct LaunchOptions {
    /// An environment variable to set; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// The command's working directory, as an absolute path
    #[arg(short, long)]
    pub workdir: Option<String>,
    /// The user to run the command as: USER or USER:GROUP
    #[arg(short, long)]
    pub user: Option<String>,
}

#[derive(Args)]
pub struct ShellOptions {
    /// Attach to this process, in place of starting a shell
    #[arg(long, value_name = "PROCESS", conflicts_with = "LaunchOptions")]
    pub attach: Option<String>,
    #[command(flatten)]
    pub launch: LaunchOptions,
    #[command(flatten)]
    pub subject: Subject,
}

#[derive(Args)]
pub struct ForwardOptions {
    #[command(flatten)]
    pub subject: Subject,
    /// A local port and the container's. PORT alone is the same at both ends, and :REMOTE takes any free local port
    #[arg(value_name = "LOCAL:REMOTE", required = true)]
    pub ports: Vec<Mapping>,
    /// The local address to listen on. Whoever reaches it needs no key
    #[arg(long, default_value = "127.0.0.1")]
    pub address: IpAddr,
}

#[derive(Args, Default)]
pub struct ExecOptions {
    /// Give standard input to the command. Without -t it is read to its end first, up to 700 KiB
    #[arg(short, long)]
    pub interactive: bool,
    /// Give the command a terminal, through the gateway
    #[arg(short, long)]
    pub tty: bool,
    #[command(flatten)]
    pub launch: LaunchOptions,
    /// Run the command in this session, which keeps its working folder and variables
    #[arg(long, value_name = "NAME")]
    pub session: Option<String>,
    /// Kill the command and its children after this long, and exit with 124 [default: 2m, or none with -t]
    #[arg(long)]
    pub timeout: Option<Span>,
    #[command(flatten)]
    pub subject: Subject,
    /// The command, which is run as it is. For a shell, use `sh -c '…'`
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
