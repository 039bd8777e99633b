//! Reads the installation at a glance.

use super::script::checked;
use super::{Caller, Error, Store};
use crate::model::api::{History, Sample, Status};
use crate::model::id::Id;
use crate::policy::readings::{self, StoredSample};
use crate::policy::status::for_tenant;
use crate::policy::transaction::{keys, read};
use std::collections::BTreeMap;

impl Store {
    pub async fn ping(&self) -> Result<(), Error> {
        checked(self.last_reply(vec![redis::cmd("PING")], None).await?).map(drop)
    }

    /// The installation's id. `None` until a sidecar has claimed from this Redis.
    pub async fn installation(&self) -> Result<Option<Id>, Error> {
        self.query(|tx| Ok(tx.field(keys::META, "installation").text().map(|id| id.as_str().into()))).await
    }

    /// How many records there are in all projects together, by `kind:state`. A count of zero is left out.
    pub async fn counts(&self) -> Result<BTreeMap<String, i64>, Error> {
        let counts = self.query(|tx| Ok(tx.read(read!["HGETALL", keys::COUNTS]).pairs())).await?;
        Ok(counts.into_iter().filter_map(|(name, count)| Some((name, count.parse().ok()?))).collect())
    }

    pub async fn samples(&self) -> Result<History, Error> {
        let sample = |json: &String| {
            let StoredSample { at, queue, capacity, allocated } = serde_json::from_str(json)?;
            Ok(Sample { at: at.into(), queue, capacity: capacity.into(), allocated: allocated.into() })
        };
        let stored = self.query(|tx| Ok(tx.read(read!["LRANGE", keys::SAMPLES, 0, -1]).list())).await?;
        let items: serde_json::Result<_> = stored.iter().map(sample).collect();
        Ok(History { items: items.map_err(|error| Error::Unexpected(error.to_string()))? })
    }

    /// `secret_key` is the id of the asking process's key, which the sidecars' should match.
    pub async fn status(&self, caller: &Caller, secret_key: Option<&str>) -> Result<Status, Error> {
        let readings = self.query(|tx| Ok(tx.unchecked(|| readings::of(tx, caller)))).await?;
        let status = readings.into_status(&caller.project, caller.operator, secret_key);
        Ok(if caller.operator { status } else { for_tenant(status) })
    }
}
