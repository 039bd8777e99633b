//! Reads a backup from the store, and fills an empty Redis with it.

use super::explain;
use crate::volume::snapshot_store::{Backup, SnapshotStore};
use anyhow::Result;
use davit_shared::model::time::Moment;
use davit_shared::store::{Loading, Store};

/// Redis does nothing else while it takes these.
const COMMANDS_AT_ONCE: usize = 500;

/// Reads a whole backup, and answers with the instant that it is of.
pub async fn verify(objects: &SnapshotStore, backup: &Backup) -> Result<Moment> {
    let mut reader = objects.open_backup(backup).await?;
    while reader.next().await?.is_some() {}
    Ok(reader.about.position.at)
}

/// Fills Redis, which stays closed to the other processes. `None` if Redis is not empty.
pub async fn fill(store: &Store, objects: &SnapshotStore, backup: &Backup) -> Result<Option<Loading>> {
    let mut reader = objects.open_backup(backup).await?;
    let Some(loading) = store.begin_loading().await.map_err(explain)? else { return Ok(None) };
    while let Some(commands) = reader.next().await? {
        for some in commands.chunks(COMMANDS_AT_ONCE) {
            loading.load(some).await.map_err(explain)?;
        }
    }
    Ok(Some(loading))
}
