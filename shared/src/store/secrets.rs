//! Sealed secrets, for sidecars to open and to seal again.

use super::script::script;
use super::{Error, Store};
use crate::model::id::Id;
use crate::model::keyring::Sealed;
use crate::model::record::{Project, Ref, SecretVersionId};
use crate::model::time::Moment;
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Deserialize)]
pub struct SecretVersion {
    pub number: u64,
    pub at: Moment,
    #[serde(flatten)]
    pub sealed: Sealed,
}

#[derive(Clone, Debug, Deserialize)]
pub struct FoundSecret {
    secret: Id,
    pub version: SecretVersion,
}

impl FoundSecret {
    pub fn version_id(&self) -> SecretVersionId {
        SecretVersionId { secret: self.secret.clone(), number: self.version.number }
    }
}

#[derive(Debug, Deserialize)]
pub struct StaleSeal {
    #[serde(rename = "ref")]
    pub reference: Ref,
    pub project: Project,
    pub name: String,
    pub version: SecretVersion,
}

#[derive(Debug, Deserialize)]
pub struct StaleSeals {
    /// The cursor of the next page, which is `0` at the end.
    pub cursor: String,
    #[serde(default)]
    pub stale: Vec<StaleSeal>,
}

impl Store {
    /// Reads sealed secrets. `wanted` has names, each with a version, or with `None` for the newest. A secret that does
    /// not exist is left out. Inline secrets are those of `owner`.
    pub async fn secrets(
        &self,
        project: &Project,
        owner: &Ref,
        wanted: &[(&str, Option<u64>)],
    ) -> Result<BTreeMap<String, FoundSecret>, Error> {
        if wanted.is_empty() {
            return Ok(BTreeMap::new());
        }
        let wanted: Vec<_> = wanted.iter().map(|(name, version)| json!({"name": name, "version": version})).collect();
        self.run(script!("secrets"), json!({"project": project, "owner": owner, "wanted": wanted})).await
    }

    /// One page of the versions that are not sealed with `key`. The first cursor is `0`.
    pub async fn stale_seals(&self, key: &str, cursor: &str) -> Result<StaleSeals, Error> {
        self.run(script!("stale_seals"), json!({"key": key, "cursor": cursor})).await
    }

    pub async fn reseal(&self, stale: &StaleSeal, sealed: &Sealed) -> Result<(), Error> {
        self.run(
            script!("reseal"),
            json!({"ref": stale.reference, "name": stale.name, "version": stale.version.number, "sealed": sealed}),
        )
        .await
    }
}
