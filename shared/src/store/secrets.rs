//! Sealed secrets, for sidecars to open and to seal again.

use super::{Error, FoundSecret, StaleSeal, Store};
use crate::model::keyring::Sealed;
use crate::model::record::{Project, Ref};
use crate::policy::kinds::secret;
use crate::policy::transaction::{keys, read};
use std::collections::BTreeMap;

#[derive(Debug)]
pub struct StaleSeals {
    /// The cursor of the next page, which is `0` at the end.
    pub cursor: String,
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
        self.query(|tx| {
            let find =
                |(name, number): &(&str, _)| Some((name.to_string(), secret::find(tx, project, owner, name, *number)?));
            Ok(wanted.iter().filter_map(find).collect())
        })
        .await
    }

    /// One page of the versions that are not sealed with `key`. The first cursor is `0`.
    pub async fn stale_seals(&self, key: &str, cursor: &str) -> Result<StaleSeals, Error> {
        self.query(|tx| {
            let (cursor, records) =
                tx.unchecked(|| tx.read(read!["SSCAN", keys::SECRETS, cursor, "COUNT", 20])).scanned();
            let records =
                records.iter().filter_map(|record| tx.isolated(|| tx.brief(&record.as_str().into())).flatten());
            Ok(StaleSeals { cursor, stale: records.flat_map(|record| secret::stale_seals(tx, record, key)).collect() })
        })
        .await
    }

    pub async fn reseal(&self, stale: &StaleSeal, sealed: &Sealed) -> Result<(), Error> {
        self.apply(|tx| secret::reseal(tx, stale, sealed)).await
    }
}
