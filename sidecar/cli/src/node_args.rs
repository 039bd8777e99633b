//! The grammar of `davit node`.

use crate::args::{Filter, Named, Removal, WaitOptions};
use clap::{Args, Subcommand};
use std::path::PathBuf;

#[derive(Subcommand)]
pub enum NodeVerb {
    /// Add or update a machine that has Docker and sshd, or a Nomad cluster
    Add(Box<AddNode>),
    /// Print a script that sets up and adds a Debian or Ubuntu machine. Run the script there as root, within a day
    JoinScript(Box<JoinScript>),
    /// List nodes
    Ls(Filter),
    /// Close nodes to new work
    Cordon(Named),
    /// Open nodes to new work again
    Uncordon(Named),
    /// Close nodes, move what has `reschedule`, and wait until they are empty
    Drain(Named),
    /// Drain nodes, then remove them. A server that a fleet bought is then deleted
    Rm {
        #[command(flatten)]
        removal: Removal,
        /// Give up on the nodes' sandboxes, as for a machine that is gone for good
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub struct AddNode {
    pub name: String,
    /// How the sidecar reaches the machine; as `root` on port 22 by default. A URL is a Nomad cluster's API
    #[arg(value_name = "[USER@]HOST[:PORT]|URL")]
    pub destination: String,
    /// The machine's public host key or fingerprint; without it, the first key seen becomes the known host key
    #[arg(long)]
    pub host_key: Option<String>,
    #[command(flatten)]
    pub offer: NodeOptions,
    #[command(flatten)]
    pub waiting: WaitOptions,
    #[command(flatten)]
    pub nomad: NomadOptions,
}

#[derive(Args)]
#[command(next_help_heading = "For a Nomad cluster")]
pub struct NomadOptions {
    /// The stored secret that has the ACL token
    #[arg(long, value_name = "SECRET")]
    pub token_secret: Option<String>,
    /// The PEM file of the authority that signed Nomad's certificate
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// The name in Nomad's certificate, such as server.global.nomad
    #[arg(long, value_name = "NAME")]
    pub tls_server_name: Option<String>,
    /// The stored secret that has a client certificate followed by its key
    #[arg(long, value_name = "SECRET")]
    pub client_cert_secret: Option<String>,
    /// The namespace for Davit's jobs [default: default]
    #[arg(long)]
    pub namespace: Option<String>,
    /// A datacenter to use; may be repeated [default: all]
    #[arg(long)]
    pub datacenter: Vec<String>,
    /// The node pool to use [default: default]
    #[arg(long)]
    pub node_pool: Option<String>,
    /// The clients' host network to publish ports on [default: default]
    #[arg(long)]
    pub host_network: Option<String>,
}

#[derive(Args)]
pub struct JoinScript {
    /// The node's name; a random one by default
    pub name: Option<String>,
    /// How the sidecar reaches the machine; by default as root, at the machine's first address
    #[arg(value_name = "[USER@]HOST[:PORT]")]
    pub destination: Option<String>,
    /// Where the machine reaches the API [default: DAVIT_JOIN_URL, or else the CLI's own URL]
    #[arg(long)]
    pub join_url: Option<String>,
    /// Install gVisor too, for work that has `isolation: gvisor`
    #[arg(long)]
    pub gvisor: bool,
    /// Give Docker most of the disk, as XFS with quotas, so that `resources.disk` is a hard limit
    #[arg(long)]
    pub disk_quota: bool,
    #[command(flatten)]
    pub offer: NodeOptions,
}

#[derive(Args)]
pub struct NodeOptions {
    /// Publish ports on this address; without it they stay on the node's loopback
    #[arg(long)]
    pub private_address: Option<String>,
    /// The node's region, which sandboxes can ask for by this name
    #[arg(long)]
    pub region: Option<String>,
    /// Put the node in this fleet, which must have no `hetzner` section
    #[arg(long)]
    pub fleet: Option<String>,
    /// How many sandboxes may run at once [default: 100]
    #[arg(long)]
    pub slots: Option<u32>,
    /// CPU to offer [default: all that the machine has]
    #[arg(long)]
    pub cpu: Option<String>,
    /// Memory to offer [default: all that the machine has]
    #[arg(long)]
    pub memory: Option<String>,
    /// The disk space that volumes may reserve, such as 100Gi [default: three quarters of Docker's disk]
    #[arg(long)]
    pub disk: Option<String>,
    /// The most networks to make ahead, so that containers start sooner [default: one for each 256 MiB, up to 64]
    #[arg(long, value_name = "COUNT")]
    pub spare_networks: Option<u32>,
    /// Take work even while the firewall does not work. Containers can then reach the node and its private network
    #[arg(long)]
    pub no_firewall: bool,
    /// A label for the node; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE")]
    pub label: Vec<String>,
}
