//! What sidecars tell each other: what each cannot do, and which store and key snapshots are taken with.

use super::{Error, Store};
use crate::model::api::SidecarIdentity;
use crate::policy::readings::live_sidecars;
use crate::policy::sidecars::{Dependency, Sidecars};
use crate::policy::transaction::{Transaction, command, keys};

/// A sidecar notes a fault again for as long as the fault lasts, so this expiry only clears up after one that has gone.
const FAULT_KEPT_MS: u64 = 5 * 60 * 1000;
const SNAPSHOT_SETTINGS: &str = "snapshot_settings";

impl Store {
    /// The live sidecars other than this one.
    async fn peers(&self, own: &str) -> Result<Vec<SidecarIdentity>, Error> {
        let live = self.query(|tx| Ok(live_sidecars(tx))).await?;
        Ok(live.into_iter().map(|(sidecar, _)| sidecar).filter(|sidecar| sidecar.id != own).collect())
    }

    /// Notes why a sidecar cannot use something, or with no `fault` that it can. Answers with whether another live
    /// sidecar may be able to.
    pub async fn note_sidecar_fault(
        &self,
        sidecar: &str,
        dependency: &Dependency,
        fault: Option<&str>,
    ) -> Result<bool, Error> {
        let (peers, subject, own) = (self.peers(sidecar).await?, dependency.to_string(), keys::faults(sidecar));
        self.transact(|tx| {
            // The others then check the same subject side by side, so that a dead node does not time out for each in turn.
            if tx.field(&own, &subject).exists() != fault.is_some() && !peers.is_empty() {
                tx.write(command!["publish", "wake", format!("check {subject}")]);
            }
            tx.set_field(&own, &subject, fault.map(String::from));
            tx.write(command!["PEXPIRE", own, FAULT_KEPT_MS]);
            Ok(peers.iter().filter(|peer| !tx.field(&keys::faults(&peer.id), &subject).exists()).count() > 0)
        })
        .await
    }

    /// Reads the live sidecars, with `own` among them even before its first claim. Any `snapshot_settings` are first
    /// recorded as in use.
    pub async fn sidecars(&self, own: &SidecarIdentity, snapshot_settings: Option<&str>) -> Result<Sidecars, Error> {
        let record = |tx: &mut Transaction| {
            snapshot_settings.into_iter().for_each(|it| tx.set_field(keys::META, SNAPSHOT_SETTINGS, Some(it.into())));
            Ok(tx.field(keys::META, SNAPSHOT_SETTINGS).text())
        };
        let snapshot_settings = self.transact(record).await?;
        Ok(Sidecars { live: [self.peers(&own.id).await?, vec![own.clone()]].concat(), snapshot_settings })
    }
}
