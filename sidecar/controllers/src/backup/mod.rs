//! Backups of the control plane: all that Redis holds, in the store.

pub mod load;
pub mod restore;

use crate::Work;
use crate::tasks::{Report, report};
use crate::volume::snapshot_store::{Backup, SnapshotStore};
use anyhow::{Context, Result};
use davit_shared::model::id::Id;
use davit_shared::model::time::Moment;
use davit_shared::policy::status::{IN_A_FOLDER, NO_STORE};
use davit_shared::store::{self, Dump, DumpStep, Position, Store};
use std::collections::BTreeMap;
use std::time::Duration;

/// The Redis commands that a backup and a restore need, beside those of the other scripts.
pub const COMMANDS: &str = "pexpireat pttl scan type zscan";

const HOUR: Duration = Duration::from_secs(3600);
const DAY_MS: i64 = 86_400_000;
const NEWEST_KEPT: usize = 12;
const DAYS_KEPT: usize = 14;

pub struct Taken {
    pub name: String,
    pub bytes: u64,
}

/// Names the fix if Redis has refused one of [`COMMANDS`].
fn explain(error: store::Error) -> anyhow::Error {
    let text = error.to_string();
    if !text.contains("can't run this command") && !text.contains("no permissions") {
        return error.into();
    }
    let rules = Vec::from_iter(COMMANDS.split(' ').map(|command| format!("+{command}"))).join(" ");
    anyhow::anyhow!("Redis's ACL bars a backup; add `{rules}` to the sidecar's user, or run `davit up`")
}

async fn copy(dump: &mut Dump<'_>, objects: &SnapshotStore, installation: &Id, now: Moment) -> Result<Taken> {
    let mut writer = objects.begin_backup(installation, now)?;
    loop {
        match dump.next().await.map_err(explain)? {
            DumpStep::More(commands) => writer.write(&commands).await?,
            DumpStep::End(commands, position) => {
                writer.write(&commands).await?;
                return Ok(Taken { name: writer.name.clone(), bytes: objects.end_backup(writer, position).await? });
            }
        }
    }
}

/// Takes a backup. `None` if another is being taken.
pub async fn take(store: &Store, objects: &SnapshotStore) -> Result<Option<Taken>> {
    let (installation, position) = store.position().await?.context("Redis holds nothing to back up")?;
    let Some(mut dump) = store.begin_dump().await? else { return Ok(None) };
    let taken = copy(&mut dump, objects, &installation, position.at).await;
    if taken.is_err() {
        dump.abandon().await;
    }
    taken.map(Some)
}

/// For the times of whole backups, oldest first: whether each is kept. Days are counted only if they have a backup, so
/// that a long outage erases nothing.
fn kept(times: &[Moment]) -> Vec<bool> {
    let last_of_day: BTreeMap<_, _> = times.iter().enumerate().map(|(place, at)| (at.0 / DAY_MS, place)).collect();
    let daily: Vec<_> = last_of_day.into_values().rev().take(DAYS_KEPT).collect();
    (0..times.len()).map(|place| place + NEWEST_KEPT >= times.len() || daily.contains(&place)).collect()
}

async fn prune(objects: &SnapshotStore, installation: &Id, now: Moment) -> Result<usize> {
    let (whole, partial): (Vec<_>, Vec<_>) =
        objects.backups(installation).await?.into_iter().partition(|it| it.is_whole);
    let kept = kept(&Vec::from_iter(whole.iter().map(|backup| backup.begun_at)));
    let old = whole.into_iter().zip(&kept).filter(|(_, is_kept)| !**is_kept).map(|(backup, _)| backup);
    for backup in old.chain(partial.into_iter().filter(|backup| now.since(backup.begun_at) > HOUR)) {
        objects.erase_backup(backup).await?;
    }
    Ok(kept.into_iter().filter(|is_kept| *is_kept).count())
}

/// Whether a backup has every event so far. A few changes have no event, so none counts as current for over an hour.
async fn is_current(objects: &SnapshotStore, backup: &Backup, now: Position) -> bool {
    objects.open_backup(backup).await.is_ok_and(|reader| {
        let then = reader.about.position;
        let has_this_key = reader.about.secret_key.as_deref() == objects.key_id();
        then.sequence == now.sequence && now.at.since(then.at) < HOUR && has_this_key
    })
}

/// One pass of the task `backup`.
pub async fn pass(work: &Work) -> Result<Report> {
    let services = &work.services;
    services.check_store(true).await.map_err(crate::tasks::pass_on)?;
    let Ok(objects) = services.transfers.snapshot_store() else { return Ok(report([(NO_STORE, 1)])) };
    let mut counts = Report::new();
    if services.identity.store.as_ref().is_some_and(|url| url.starts_with("file:")) {
        counts.insert(IN_A_FOLDER.into(), 1);
    }
    let Some((installation, position)) = services.store.position().await? else { return Ok(counts) };
    let newest = objects.backups(&installation).await?.into_iter().rfind(|backup| backup.is_whole);
    if let Some(newest) = &newest
        && is_current(objects, newest, position).await
    {
        return Ok(counts);
    }
    if let Some(taken) = take(&services.store, objects).await? {
        counts.extend(report([("bytes", taken.bytes as usize)]));
        counts.extend(report([("kept", prune(objects, &installation, position.at).await?)]));
    }
    Ok(counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_are_kept_and_the_last_of_each_day() {
        let hourly = Vec::from_iter((0..20 * 24).map(|hour| Moment(hour * 3_600_000)));
        let kept = Vec::from_iter((0..).zip(kept(&hourly)).filter_map(|(hour, is_kept)| is_kept.then_some(hour)));
        let expected = (6..19).map(|day| day * 24 + 23).chain(20 * 24 - 12..20 * 24);
        assert_eq!(kept, Vec::from_iter(expected));
    }
}
