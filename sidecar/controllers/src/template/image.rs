//! Finding out what a template's image is just now.

use crate::Work;
use crate::allocation::{check_registry, placement};
use crate::secrets::Vault;
use davit_engine::WorkError;
use davit_shared::model::record::{ImageRecord, Project, Record};
use davit_shared::model::spec::{Blueprint, Image};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Phase;
use std::time::Duration;

const UNKNOWN_RECHECK: Duration = Duration::from_secs(60);

/// When the registry is next to be asked.
pub fn due(record: &Record, interval: Duration) -> Moment {
    match &record.template().image {
        Some(image) if record.template().recheck_at > image.checked_at => Moment(0),
        Some(image) if image.identity.is_empty() => image.checked_at + interval.min(UNKNOWN_RECHECK),
        Some(image) => image.checked_at + interval,
        None => Moment(0),
    }
}

/// Asks the registry what the image is. With no answer, what was last known stands. If the image cannot be had, a pool
/// member's failure says why. Returns `None` if nothing is known, and there is no node to ask from.
pub async fn check(
    work: &Work,
    record: &Record,
    blueprint: &Blueprint,
    image: &Image,
) -> Result<Option<ImageRecord>, WorkError> {
    let checked_at = work.now().max(record.template().recheck_at);
    if let Some(snapshot) = image.snapshot() {
        return Ok(Some(ImageRecord { identity: snapshot.to_string(), digest: None, checked_at }));
    }
    let known = record.template().image.clone().map(|known| ImageRecord { checked_at, ..known });
    let Some(node) = placement::healthy_node(work, &blueprint.constraints(true)).await? else {
        return Ok(known);
    };
    let vault =
        Vault { services: &work.services, project: &record.project, owner: &record.reference, phase: Phase::Pull };
    let connected = work.interruptible(work.services.connect(&node, false)).await??;
    let credentials = match vault.credentials(blueprint.container.registry_secret.as_ref()).await {
        Err(WorkError::PassOn) => return Err(WorkError::PassOn),
        credentials => credentials,
    };
    let ask = async {
        let (runtime, credentials) = (connected.ok()?.runtime, credentials.ok()?);
        check_registry(&work.services, &*runtime, &record.project, image).await.ok()?;
        let fault = match runtime.digest(image, credentials).await {
            Ok(digest) => return Some(ImageRecord { identity: digest.clone(), digest: Some(digest), checked_at }),
            Err(fault) => fault,
        };
        tracing::info!(%fault, "the registry did not say what the image is");
        let may_be_local =
            record.project == Project::default() && known.as_ref().is_none_or(|known| known.digest.is_none());
        let identity = runtime.images().ok()?.id(image).await.ok()?.filter(|_| may_be_local)?;
        Some(ImageRecord { identity, digest: None, checked_at })
    };
    let found = work.interruptible(ask).await?;
    Ok(Some(found.or(known).unwrap_or(ImageRecord { identity: String::new(), digest: None, checked_at })))
}
