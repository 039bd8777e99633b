//! `davit backup` and `davit restore`.

use crate::settings::Settings;
use anyhow::{Context, Result, bail};
use davit_cli::output;
use davit_controllers::backup::load;
use davit_controllers::backup::restore::{Difference, Finding, Review, Surroundings};
use davit_controllers::backup::{self as backups};
use davit_controllers::node::Nodes;
use davit_controllers::volume::snapshot_store::{Backup, SnapshotStore};
use davit_shared::model::time::{Moment, Timestamp};
use davit_shared::store::{Refused, Store};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::time::Duration;

const LOCK_POLL: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub enum BackupVerb {
    /// Take a backup now
    Create,
    /// List the backups in the store
    Ls,
}

#[derive(clap::Args)]
pub struct RestoreOptions {
    /// A backup's name, or an installation's id for its newest backup [default: the newest]
    #[arg(conflicts_with = "finish")]
    backup: Option<String>,
    /// Only read the backup through, to see that it opens
    #[arg(long, conflicts_with = "finish")]
    dry_run: bool,
    /// Stop the containers that are newer than the backup, keep their files, and lift the holds
    #[arg(long)]
    finish: bool,
    /// Finish although a node, a server or a project cannot be accounted for
    #[arg(long, requires = "finish")]
    force: bool,
}

fn objects(settings: &Settings) -> Result<SnapshotStore> {
    settings.snapshot_store()?.context("DAVIT_STORE_URL: must be set; run this with the sidecar's settings")
}

fn redis(settings: &Settings) -> Result<Store> {
    Ok(settings.required_redis()?.store(settings.prefix()?))
}

fn shown(time: Moment) -> String {
    format!("{:.0}", Timestamp::from(time).0)
}

/// The whole backups of all installations, oldest first.
async fn all(objects: &SnapshotStore) -> Result<Vec<Backup>> {
    let mut all = Vec::new();
    for installation in objects.installations().await? {
        all.extend(objects.backups(&installation).await?.into_iter().filter(|backup| backup.is_whole));
    }
    all.sort_by_key(|backup| backup.begun_at);
    Ok(all)
}

pub async fn backup(settings: &Settings, verb: BackupVerb, json: bool) -> Result<()> {
    let objects = objects(settings)?;
    if let BackupVerb::Create = verb {
        let store = redis(settings)?;
        let taken = loop {
            match backups::take(&store, &objects).await? {
                Some(taken) => break taken,
                None => tokio::time::sleep(LOCK_POLL).await,
            }
        };
        return if json {
            output::json(&json!({"name": taken.name, "bytes": taken.bytes}))
        } else {
            output::line(&taken.name)
        };
    }
    let all = all(&objects).await?;
    if json {
        let entry = |it: &Backup| json!({"name": it.name, "installation": it.installation, "bytes": it.bytes()});
        return output::json(&all.iter().map(entry).collect::<Value>());
    }
    let row = |it: &Backup| [it.name.clone(), it.installation.to_string(), it.bytes().to_string()];
    output::table(Some(["NAME", "INSTALLATION", "BYTES"]), all.iter().map(row))
}

fn choose(mut all: Vec<Backup>, named: Option<&str>) -> Result<Backup> {
    all.retain(|it| named.is_none_or(|named| it.name == named || it.installation.as_str() == named));
    let installations = Vec::from_iter(BTreeSet::from_iter(all.iter().map(|it| it.installation.to_string())));
    if installations.len() > 1 {
        bail!("the store has backups of several installations; name one: {}", installations.join(", "));
    }
    all.pop().context(match named {
        Some(_) => "the store has no such backup or installation; `davit backup ls` lists those that it has",
        None => "the store has no backup; check DAVIT_STORE_URL, or see `davit adopt`",
    })
}

fn print(review: &Review) -> Result<()> {
    let row = |it: &Difference| {
        let finding = match it.finding {
            Finding::Newer => "newer",
            Finding::OnHold => "on hold",
            Finding::Expired => "expired",
        };
        let name = it.name.as_ref().filter(|_| it.kind != "volume").unwrap_or(&it.id);
        let [project, node] = [&it.project, &it.node].map(|text| text.as_deref().unwrap_or("-"));
        [finding, &it.kind, name, project, node, &it.detail].map(String::from)
    };
    match review.differences.is_empty() {
        true => output::line("The nodes and servers are as the backup has them.")?,
        false => output::table(
            Some(["FINDING", "KIND", "NAME", "PROJECT", "NODE", "DETAIL"]),
            review.differences.iter().map(row),
        )?,
    }
    review.obstacles.iter().for_each(|obstacle| output::progress(&format!("davit: {obstacle}")));
    Ok(())
}

async fn bring_back(
    settings: &Settings,
    store: &Store,
    objects: &SnapshotStore,
    backup: &Backup,
    at: Moment,
) -> Result<()> {
    let Some(loading) = load::fill(store, objects, backup).await? else {
        bail!(
            "Redis holds an installation, and was left as it is; a restore needs an empty Redis, or a new DAVIT_PREFIX"
        );
    };
    let nodes = Nodes::new(Box::new(settings.drivers(loading.store(), true)?), loading.store().clone());
    Surroundings { store: loading.store(), nodes: &nodes, objects, hetzner: None }.compare().await?;
    Ok(loading.open(at).await?)
}

pub async fn restore(settings: &Settings, options: RestoreOptions, json: bool) -> Result<()> {
    let objects = objects(settings)?;
    let verified = async || {
        let backup = choose(all(&objects).await?, options.backup.as_deref())?;
        let at = load::verify(&objects, &backup).await;
        anyhow::Ok((at.with_context(|| format!("backup {} does not open", backup.name))?, backup))
    };
    if options.dry_run {
        let (at, Backup { name, installation, .. }) = verified().await?;
        return match json {
            true => output::json(&json!({"name": name, "installation": installation, "backup_at": shown(at)})),
            false => output::line(&format!("Backup {name} of {installation} is whole, and opens with this key.")),
        };
    }
    let (store, hetzner) = (redis(settings)?, settings.hetzner()?);
    let mut last = match store.last_restore().await {
        Err(error) if error.refusal() == Some(Refused::Restoring) => None,
        read => read?,
    };
    let current = if last.is_some() { store.installation().await? } else { None };
    let is_restored = current.is_some_and(|id| options.backup.as_ref().is_none_or(|named| named == id.as_str()));
    if !options.finish && !is_restored {
        let (at, backup) = verified().await?;
        output::progress(&format!("Restoring {} from backup {}", backup.installation, backup.name));
        bring_back(settings, &store, &objects, &backup, at).await?;
        last = store.last_restore().await?;
    }
    let last = last.context("Redis has not been restored, so there is nothing to finish")?;
    let nodes = Nodes::new(Box::new(settings.drivers(&store, true)?), store.clone());
    let surroundings = Surroundings { store: &store, nodes: &nodes, objects: &objects, hetzner: hetzner.as_deref() };
    if options.finish {
        super::adopt::print(&surroundings.finish(options.force).await?, false, json)?;
        output::progress("The restore is finished.");
        return Ok(());
    }
    let review = surroundings.review().await?;
    if json {
        let Review { differences, obstacles } = &review;
        let (at, pending) = (shown(last.backup_at), last.is_pending);
        return output::json(
            &json!({"backup_at": at, "pending": pending, "differences": differences, "obstacles": obstacles}),
        );
    }
    print(&review)?;
    output::progress(&format!("Redis was restored as it was at {}.", shown(last.backup_at)));
    if last.is_pending {
        output::progress(
            "Make again the changes since then that no node shows: revoked keys and tokens, secrets, and added nodes.\n\
             Then run `davit restore --finish`. It stops the newer containers and keeps their files. Until then nothing \
             expires, and no server is given back.",
        );
    }
    Ok(())
}
