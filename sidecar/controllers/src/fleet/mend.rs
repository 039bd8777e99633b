//! Undoes what has been done to one of our servers behind Davit's back.

use super::pass::Pass;
use super::{CloudError, labels};
use davit_hetzner::{Labels, Server, calls};
use davit_shared::model::vocabulary::ServerState;

impl Pass<'_> {
    pub(super) fn server_labels(&self, has_joined: bool) -> Labels {
        let joined = has_joined.then(|| (labels::JOINED.into(), "true".into()));
        self.fleet.spec.labels.to_strings().into_iter().chain(self.labels()).chain(joined).collect()
    }

    pub(super) async fn mend(&mut self, index: usize, found: &Server) -> Result<(), CloudError> {
        let tracked = self.fleet_state.servers[index].clone();
        let labels = self.server_labels(tracked.is(ServerState::Joined));
        if found.labels != labels || found.name != tracked.shown.name {
            calls::update_server(self, found.id, &tracked.shown.name, &labels).await?;
        }
        let firewall = self.fleet_state.site.as_ref().map(|site| site.firewall);
        let attachment = tracked.network.zip(tracked.private_address);
        // Each of these calls locks the server, so any other repair waits for the next look.
        if found.status == "off" {
            calls::power_on(self, found.id).await?;
        } else if let Some(firewall) = firewall.filter(|firewall| !found.has_firewall(*firewall)) {
            calls::apply_firewall(self, firewall, found.id).await?;
        } else if let Some((network, address)) = attachment.filter(|(network, _)| found.address_on(*network).is_none())
        {
            calls::attach_to_network(self, found.id, network, address).await?;
        }
        Ok(())
    }
}
