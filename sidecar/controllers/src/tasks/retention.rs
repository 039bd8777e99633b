//! Erases finished jobs and deleted resources once their retention has ended.

use super::Report;
use davit_shared::store::{Error, Store};
use std::time::Duration;

/// How many records one script erases: few enough that it does not hold Redis up.
const BATCH: u32 = 50;

pub async fn pass(store: &Store, retention: Duration) -> Result<Report, Error> {
    store.trim_histories().await?;
    let mut erased = 0;
    loop {
        let batch = store.purge(retention, BATCH).await?;
        erased += u64::from(batch);
        if batch < BATCH {
            return Ok(Report::from([("erased".into(), erased)]));
        }
    }
}
