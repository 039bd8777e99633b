//! Reads the installation at a glance.

use super::script::{checked, script};
use super::sidecars::SIDECAR_SILENCE;
use super::{Caller, Error, Store};
use crate::model::api::{History, Queue, Sample, Status};
use crate::model::id::Id;
use crate::model::record::{Amounts, Embedded};
use crate::model::time::Moment;
use crate::model::vocabulary::Kind;
use crate::policy::status::{Readings, for_tenant};
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;

impl Store {
    pub async fn ping(&self) -> Result<(), Error> {
        checked(self.last_reply(vec![redis::cmd("PING")], None).await?).map(drop)
    }

    /// The installation's id. `None` until a sidecar has claimed from this Redis.
    pub async fn installation(&self) -> Result<Option<Id>, Error> {
        let ask = redis::cmd("HGET").arg(self.prefix.key("meta")).arg("installation").take();
        let id = redis::from_redis_value::<Option<String>>(checked(self.last_reply(vec![ask], None).await?)?);
        Ok(id.map_err(|error| Error::Unexpected(error.to_string()))?.map(|id| id.as_str().into()))
    }

    /// How many records there are in all projects together, by `kind:state`.
    pub async fn counts(&self) -> Result<BTreeMap<String, i64>, Error> {
        let reply = self.last_reply(vec![redis::cmd("HGETALL").arg(self.prefix.key("counts")).take()], None).await?;
        redis::from_redis_value(checked(reply)?).map_err(|error| Error::Unexpected(error.to_string()))
    }

    pub async fn samples(&self) -> Result<History, Error> {
        #[derive(Deserialize)]
        struct Stored {
            at: Moment,
            queue: Queue,
            capacity: Amounts,
            allocated: Amounts,
        }
        let Embedded::<Vec<Stored>>(stored) = self.run(script!("history"), json!({})).await?;
        let sample = |Stored { at, queue, capacity, allocated }| Sample {
            at: at.into(),
            queue,
            capacity: capacity.into(),
            allocated: allocated.into(),
        };
        Ok(History { items: stored.into_iter().map(sample).collect() })
    }

    /// `secret_key` is the id of the asking process's key, which the sidecars' should match.
    pub async fn status(&self, caller: &Caller, secret_key: Option<&str>) -> Result<Status, Error> {
        let of_kind = |kind: Kind| {
            let count = |project| json!({"project": project, "kind": kind, "states": kind.states()});
            caller.projects(&kind).into_iter().map(count).collect::<Vec<_>>()
        };
        let counts = Kind::COUNTED.map(of_kind).concat();
        let args = json!({"project": caller.project, "operator": caller.operator, "counts": counts, "sidecar_silence_ms": SIDECAR_SILENCE.as_millis()});
        let status = self.run::<Readings>(script!("status"), args).await?.into_status(
            &caller.project,
            caller.operator,
            secret_key,
        );
        Ok(if caller.operator { status } else { for_tenant(status) })
    }
}
