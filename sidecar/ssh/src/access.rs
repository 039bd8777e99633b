//! Logging in to a node with this process's key.

use crate::{KnownHost, Session};
use davit_runtime::{Fault, FaultKind};
use davit_shared::model::spec::Ssh;
use russh::keys::PrivateKey;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

/// What this process has to reach nodes with.
pub struct Access {
    pub ssh_key: Option<Arc<PrivateKey>>,
    /// Only `davit dev` serves the `local` node.
    pub serves_local: bool,
}

impl Access {
    /// With no `known_host`, any host key is accepted. The caller sets the deadline, with [`in_time`].
    pub async fn log_in(
        &self,
        target: &Ssh,
        known_host: Option<String>,
        backlog: usize,
    ) -> Result<Arc<Session>, Fault> {
        let no_key = "there is no SSH key to reach it with; set DAVIT_SSH_KEY_PATH or DAVIT_SSH_KEY";
        let identity = self.ssh_key.clone().ok_or_else(|| Fault::new(FaultKind::NotConfigured, no_key))?;
        Ok(Arc::new(Session::connect(target, known_host.map(KnownHost).as_ref(), identity, backlog).await?))
    }
}

/// Gives up on a connection that is not made within [`CONNECT_DEADLINE`].
pub async fn in_time<T>(connecting: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let silent = |_| Fault::new(FaultKind::Unreachable, format!("no answer in {} s", CONNECT_DEADLINE.as_secs()));
    timeout(CONNECT_DEADLINE, connecting).await.map_err(silent).flatten()
}
