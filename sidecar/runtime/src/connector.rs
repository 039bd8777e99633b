//! How a driver is asked for a connection to a node.

use crate::{Fault, Runtime};
use davit_shared::model::api::NodeStatus;
use davit_shared::model::id::Id;
use davit_shared::model::record::{ConnectionInfo, ResourceView};
use davit_shared::model::spec::{NodeSpec, Spec, Ssh};
use std::sync::Arc;

/// By default sshd starts to drop connections when ten have yet to log in.
pub const LOGINS_AT_ONCE: usize = 4;

/// A node's record, read for reaching it.
#[derive(Clone, Debug)]
pub struct KnownNode {
    pub id: Id,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

impl KnownNode {
    /// `None` if a later release wrote the node's record.
    pub fn of(view: &ResourceView) -> Option<Self> {
        Self::by(&view.record.id, &ConnectionInfo { spec: view.spec.clone()?, status: view.status.clone() })
    }

    pub fn by(id: &Id, ConnectionInfo { spec, status }: &ConnectionInfo) -> Option<Self> {
        let status = serde_json::from_str(status.as_deref().unwrap_or("{}")).ok()?;
        Some(Self { id: id.clone(), spec: NodeSpec::from_stored(spec).ok()?, status })
    }

    /// Whether a connection that was made to this node serves for the other too.
    pub fn is_reached_like(&self, other: &Self) -> bool {
        (&self.spec.ssh, &self.spec.nomad) == (&other.spec.ssh, &other.spec.nomad)
    }

    /// The host key that the node must present, or its fingerprint. A key in the spec replaces the one first seen.
    pub fn known_host(&self) -> Option<String> {
        let given = self.spec.ssh.as_ref()?.host_key.as_ref().map(ToString::to_string);
        given.or_else(|| self.status.host_key.clone())
    }
}

/// Who is to use a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// All of a sidecar's short calls to the node.
    Shared,
    /// One stream, which goes at its reader's pace.
    Exclusive,
}

pub struct Connected {
    pub runtime: Arc<dyn Runtime>,
    /// The key that the node presented, in OpenSSH's form. `None` without SSH.
    pub host_key: Option<String>,
}

/// Opens connections to machines. Each call has its own deadline.
#[async_trait::async_trait]
pub trait Connector: Send + Sync {
    async fn connect(&self, node: &KnownNode, sharing: Sharing) -> Result<Connected, Fault>;

    /// Reaches the engine of a machine that has no record, and so no known host key.
    async fn connect_to_machine(&self, target: &Ssh) -> Result<Arc<dyn Runtime>, Fault>;

    /// Reads a small file on a machine that is not a node yet. Answers with its text and the machine's host key.
    async fn read_file(&self, target: &Ssh, path: &str) -> Result<(String, Option<String>), Fault>;
}
