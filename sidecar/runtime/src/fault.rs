//! How a call to a node fails.

use davit_shared::model::api::Failure;
use davit_shared::model::vocabulary::{Capability, Phase};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn unsupported(capability: &Capability) -> Self {
        Self::new(FaultKind::Unsupported, format!("it lacks the capability `{capability}`"))
    }

    pub fn is_permanent(&self) -> bool {
        use FaultKind::{HostKeyChanged, ImageRefused, PathRefused, RegistryClosed, Rejected, Unsupported};
        matches!(self.kind, HostKeyChanged | ImageRefused | RegistryClosed | Rejected | PathRefused | Unsupported)
    }

    /// Whether it is the node that needs looking at, and not the container.
    pub fn blames_node(&self) -> bool {
        use FaultKind::{HostKeyChanged, LoginRefused, NetworkMissing, NoFirewall, TimedOut, Unreachable};
        matches!(self.kind, Unreachable | TimedOut | HostKeyChanged | LoginRefused | NetworkMissing | NoFirewall)
    }

    pub fn code(&self) -> &'static str {
        match self.kind {
            FaultKind::Unreachable | FaultKind::TimedOut => "node_unreachable",
            FaultKind::HostKeyChanged => "host_key_changed",
            FaultKind::LoginRefused => "ssh_login_refused",
            FaultKind::Denied => "nomad_permission_denied",
            FaultKind::Pending | FaultKind::Cluster => "nomad_error",
            FaultKind::NotConfigured => "sidecar_not_configured",
            FaultKind::ImageRefused => "image_not_found",
            FaultKind::PullFailed | FaultKind::RateLimited | FaultKind::ImageMissing => "pull_failed",
            FaultKind::RegistryClosed => "registry_closed",
            FaultKind::NoFirewall => "no_firewall",
            FaultKind::DiskFull => "disk_full",
            FaultKind::PortTaken => "port_taken",
            FaultKind::Rejected => "container_rejected",
            FaultKind::PathRefused => "file_rejected",
            FaultKind::Unsupported => "unsupported",
            FaultKind::GuestUnavailable => "guest_unavailable",
            FaultKind::NameTaken
            | FaultKind::NetworkMissing
            | FaultKind::InfraMissing
            | FaultKind::NotRunning
            | FaultKind::Frozen
            | FaultKind::Engine => "docker_error",
        }
    }

    pub fn failure(&self, phase: Phase, node: &str) -> Failure {
        Failure::new(phase, self.code(), format!("node {node}: {}", self.message))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The node did not answer. What was asked may or may not have happened.
    Unreachable,
    /// The node was reached, but its engine took too long. What was asked may or may not have happened.
    TimedOut,
    HostKeyChanged,
    LoginRefused,
    /// A cluster's token is wrong, or lacks a rule.
    Denied,
    /// This sidecar lacks what it needs to reach the node.
    NotConfigured,
    /// The registry has no such image, or will not give it to us.
    ImageRefused,
    /// The registry is on a network that the project may not reach.
    RegistryClosed,
    PullFailed,
    /// The registry has answered 429.
    RateLimited,
    /// The image is not on the node.
    ImageMissing,
    /// The container is stopped or gone.
    NotRunning,
    Frozen,
    /// Something in the container is in the way of a file.
    PathRefused,
    NameTaken,
    PortTaken,
    NetworkMissing,
    /// The container joined a spare network that is gone, and so can never start again.
    InfraMissing,
    /// The node should have a firewall, and has none that works.
    NoFirewall,
    /// The node has no space for the container to run.
    DiskFull,
    /// The engine will never accept this container.
    Rejected,
    /// The node's driver lacks the optional part that the call needs.
    Unsupported,
    /// The container's guest could not be started, or reached.
    GuestUnavailable,
    /// The engine failed, and may succeed the next time.
    Engine,
    /// A cluster's API failed, and may succeed the next time.
    Cluster,
    /// The node has yet to finish, and the call is to be repeated. The message is what it is waiting for.
    Pending,
}
