//! A node's firewall, which only a node with the capability `networks` can have.

use davit_runtime::{Fault, Runtime};
use davit_shared::model::api::Firewall;
use davit_shared::model::id::Id;

/// `afresh` is as for [`davit_runtime::Networks::ensure_firewall`].
pub async fn ensure_firewall(runtime: &dyn Runtime, installation: &Id, afresh: bool) -> Result<Firewall, Fault> {
    match runtime.networks() {
        Ok(networks) => networks.ensure_firewall(installation, afresh).await,
        Err(unsupported) => Ok(Firewall { active: false, error: Some(unsupported.message) }),
    }
}
