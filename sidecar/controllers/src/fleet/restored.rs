//! A fleet's pass while a restore is pending. The fleet takes back the servers that it has bought since the backup. It
//! gives none back, since one that is empty on record may have containers.

use super::pass::Pass;
use super::state::{Offering, Pause, Tracked, recipe};
use davit_hetzner::Server;
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::ServerState;

impl Pass<'_> {
    /// Whether a server that was created at this time may hold what the records do not know of.
    pub(super) fn predates_restore(&self, created_at: Moment) -> bool {
        self.survey.restored_at.is_some_and(|restored_at| created_at <= restored_at)
    }

    /// On the first pass after a restore, has the servers listed at once.
    pub(super) fn notice_restore(&mut self) {
        if self.survey.restored_at.is_none() || self.fleet_state.restored_at == self.survey.restored_at {
            return;
        }
        self.fleet_state.restored_at = self.survey.restored_at;
        self.fleet_state.listing = Pause::default();
        // A report that a booting server has sent since the backup is lost, so it is looked for over SSH.
        for tracked in self.fleet_state.servers.iter_mut().filter(|tracked| !tracked.is(ServerState::Joined)) {
            tracked.reports = false;
            tracked.enlisted.iter_mut().for_each(String::clear);
        }
    }

    /// Enters a server that has no entry as an order that got no answer, which the next look then adopts. Returns false
    /// if the restore is not why it has none.
    pub(super) fn take_back(&mut self, server: &Server) -> bool {
        if !self.predates_restore(server.created.into()) || server.status == "deleting" {
            return false;
        }
        let site = self.fleet_state.site.as_ref();
        let offering = Offering::of(&server.server_type, &server.location.name);
        self.fleet_state.servers.push(Tracked {
            recipe: recipe(&self.fleet.spec),
            network: site.and_then(|site| site.network).filter(|network| server.address_on(*network).is_some()),
            firewall: site.map_or(0, |site| site.firewall),
            ..Tracked::ordered(server.name.clone(), &offering, server.created.into())
        });
        true
    }
}
