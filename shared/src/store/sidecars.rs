//! What sidecars tell each other: what each cannot do, and which store and key snapshots are taken with.

use super::script::script;
use super::{Error, Store};
use crate::model::api::SidecarIdentity;
use crate::model::record::Embedded;
use crate::policy::sidecars::{Dependency, Sidecars};
use serde::Deserialize;
use serde_json::json;
use std::time::Duration;

/// A live sidecar claims at least every 5 s.
pub(super) const SIDECAR_SILENCE: Duration = Duration::from_secs(15);

impl Store {
    /// Notes why a sidecar cannot use something, or with no `fault` that it can. Answers with whether another live
    /// sidecar may be able to.
    pub async fn note_sidecar_fault(
        &self,
        sidecar: &str,
        dependency: &Dependency,
        fault: Option<&str>,
    ) -> Result<bool, Error> {
        let args = json!({
            "sidecar": sidecar,
            "subject": dependency.to_string(),
            "message": fault,
            "sidecar_silence_ms": SIDECAR_SILENCE.as_millis(),
        });
        self.run(script!("sidecar_fault"), args).await
    }

    /// Reads the live sidecars, with `own` among them even before its first claim. Any `snapshot_settings` are first
    /// recorded as in use.
    pub async fn sidecars(&self, own: &SidecarIdentity, snapshot_settings: Option<&str>) -> Result<Sidecars, Error> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(default)]
            sidecars: Vec<Embedded<SidecarIdentity>>,
            snapshot_settings: Option<String>,
        }
        let args = json!({"snapshot_settings": snapshot_settings, "sidecar_silence_ms": SIDECAR_SILENCE.as_millis()});
        let Reply { sidecars, snapshot_settings } = self.run(script!("sidecars"), args).await?;
        let others = sidecars.into_iter().map(|Embedded(sidecar)| sidecar).filter(|sidecar| sidecar.id != own.id);
        Ok(Sidecars { live: others.chain([own.clone()]).collect(), snapshot_settings })
    }
}
