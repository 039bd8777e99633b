//! Deleting a fleet: its nodes, then its servers, then what it set up for them.

use super::pass::{CALL_BACKOFF, Pass};
use super::{CloudError, caught, labels};
use davit_engine::WorkError;
use davit_hetzner::calls;
use davit_shared::model::vocabulary::{Desired, FleetAction};
use davit_shared::store::{FleetChange, ForceLevel, NodeView};

/// A firewall is in use for a moment after its last server has gone, and for good if a user has applied it elsewhere.
const FIREWALL_TRIES: u32 = 5;

impl Pass<'_> {
    /// Has the nodes of a deleted fleet removed, and also any node that is leaving and is held up only by pool members
    /// on a machine that does not answer.
    pub(super) async fn clear_nodes(&mut self) -> Result<(), WorkError> {
        let force = |node: &NodeView| match self.fleet.desired {
            _ if node.forced => None,
            Desired::Deleted if self.fleet.forced => Some(ForceLevel::Everything),
            Desired::Deleted if !node.leaving => Some(ForceLevel::Nothing),
            _ => (node.leaving && node.lost && !node.used && !node.empty).then_some(ForceLevel::Members),
        };
        let removal = |node: &NodeView| Some(FleetChange::Remove { node: node.id.clone(), force: force(node)? });
        for change in self.nodes().filter_map(removal).collect::<Vec<_>>() {
            self.store(change, None).await?;
        }
        Ok(())
    }

    /// Takes the fleet's deletion further, and returns what the deletion is still waiting for.
    pub(super) async fn wind_up(&mut self) -> Result<Option<String>, WorkError> {
        self.fleet_state.warnings.clear();
        if let Some(detail) = self.undeletable() {
            self.decide(FleetAction::DrainFailed, detail.clone()).await?;
            return Ok(Some(format!("Hetzner; {detail}")));
        }
        let (nodes, servers) = (self.nodes().count(), self.fleet_state.servers.len());
        if let Some(used) = self.nodes().find(|node| node.used && !node.forced) {
            return Ok(Some(format!(
                "the sandboxes and volumes on node {} to be deleted, or to move if they have `reschedule`; \
                 --force gives them up",
                used.name
            )));
        } else if nodes > 0 {
            return Ok(Some(format!("its nodes to be removed; {nodes} left")));
        } else if !self.fleet_state.has_footprint || !self.fleet_settings.has_token && servers == 0 && self.fleet.forced
        {
            return Ok(None);
        } else if !self.fleet_settings.has_token {
            return Ok(Some("a sidecar that has HCLOUD_TOKEN".into()));
        } else if servers > 0 {
            return Ok(Some(format!("its servers to be gone; {servers} left")));
        } else if !self.may_call(self.fleet_state.audit.until) {
            return Ok(Some("Hetzner, to see that nothing is left".into()));
        }
        let awaited = match caught(self.clear_site().await)? {
            Ok(true) => return Ok(None),
            Ok(false) => "servers that have its labels but no record; `davit status` has the task `servers`".into(),
            Err(error)
                if self.fleet.forced
                    || error.code == "resource_in_use" && self.fleet_state.audit.failures >= FIREWALL_TRIES =>
            {
                tracing::warn!(%error, "the fleet's firewall and key stay at Hetzner");
                return Ok(None);
            }
            Err(error) => format!("another try: {error}"),
        };
        let now = self.now();
        self.fleet_state.audit.back_off(now, CALL_BACKOFF, None);
        self.wake_at(self.fleet_state.audit.until);
        Ok(Some(awaited))
    }

    /// Deletes the fleet's firewall and, with the last fleet, our SSH keys. Returns false while Hetzner still has a
    /// server with the fleet's labels.
    async fn clear_site(&mut self) -> Result<bool, CloudError> {
        self.compare_all().await?;
        if self.fleet_state.strays > 0 && !self.fleet.forced {
            return Ok(false);
        }
        let labels = self.labels();
        for firewall in calls::firewalls(self, &labels).await? {
            calls::delete_firewall(self, firewall.id).await?;
        }
        if self.survey.fleets.iter().all(|other| other.desired == Desired::Deleted) {
            let (keys, installation) = (calls::ssh_keys(self).await?, &self.fleet.installation);
            for key in keys.iter().filter(|key| labels::are_ours(&key.labels, installation)) {
                calls::delete_ssh_key(self, key.id).await?;
            }
        }
        Ok(true)
    }
}
