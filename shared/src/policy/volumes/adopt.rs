//! Registers a volume or a snapshot that an earlier installation left.

use super::{place, review, snapshot};
use crate::model::api::{ResourceName, SnapshotStatus};
use crate::model::id::Id;
use crate::model::record::{NodeName, Project, Record, Ref};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Image, Purpose};
use crate::model::vocabulary::{Kind, State};
use crate::policy::kinds::{node, project};
use crate::policy::transaction::{Handle, Transaction, to_json};
use crate::policy::{event, retention};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug)]
pub struct Adoption {
    pub project: Project,
    pub id: Id,
    pub owner: ResourceName,
    pub found: Found,
}

#[derive(Debug)]
pub enum Found {
    /// A volume that is on a node, or else archived in a snapshot.
    Volume { name: String, node: Option<NodeName>, restore_source: Option<Id> },
    Snapshot {
        name: String,
        /// The volume or the sandbox that the snapshot was asked of.
        asked_of: ResourceName,
        parts: BTreeSet<String>,
        image: Option<Image>,
        purpose: Purpose,
        labels: BTreeMap<String, String>,
        status: Box<SnapshotStatus>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Adopted {
    Adopted,
    Known,
    NoProject,
}

/// The node that a volume has been found on, if it was adopted as archived before that node was added. It may have been
/// written to since that snapshot.
fn newer_copy<'a>(tx: &Transaction, known: Handle, found: &'a Found) -> Option<&'a NodeName> {
    let Found::Volume { node: Some(node), .. } = found else { return None };
    let is_archived = tx[known].volume().kept.is_some() && tx[known].volume().restore_source.is_some();
    (is_archived && node::get(tx, &node.id).is_some()).then_some(node)
}

fn create(
    tx: &mut Transaction,
    reference: Ref,
    Adoption { project, id, owner, found }: &Adoption,
) -> Result<(), Refusal> {
    let (Found::Volume { name, .. } | Found::Snapshot { name, .. }) = found;
    let record = Record { owner: Some(owner.clone()), generation: 1, ..Record::new(reference, name, tx.now) };
    match found {
        Found::Volume { node, restore_source, .. } => {
            let source = restore_source.as_ref().and_then(|source| tx.brief(&record.sibling(&Kind::Snapshot, source)));
            if restore_source.is_some() != source.is_some()
                || node.as_ref().is_some_and(|it| node::get(tx, &it.id).is_none())
            {
                return Err(Refused::NotFound.because(format!("what held volume {id} has been deleted meanwhile")));
            }
            let volume = retention::create(tx, record);
            tx[volume].volume_mut().kept = Some(State::Retained);
            tx[volume].volume_mut().made = true;
            snapshot::set_restore_source(tx, volume, source.map(|source| (source, name.as_str())));
            node.iter().filter(|_| source.is_none()).for_each(|node| place(tx, volume, node, None));
            review(tx, volume, None);
        }
        Found::Snapshot { asked_of, parts, image, purpose, labels, status, .. } => {
            let shares_name = tx.find(project, &Kind::Snapshot, name).is_some();
            let snapshot = retention::create(
                tx,
                Record { owner: Some(asked_of.clone()), labels: labels.clone(), shares_name, ..record },
            );
            snapshot::change_image(tx, snapshot, None, image.as_ref().and_then(Image::snapshot).as_ref());
            tx[snapshot].snapshot_mut().parts = parts.clone();
            tx[snapshot].snapshot_mut().image = image.clone();
            // An owner that is on record does not know that this archive has its files, and would discard it.
            let is_stray = *purpose == Purpose::Archive && tx.owner(snapshot).is_some_and(|it| !tx[it].is_deleted());
            tx[snapshot].snapshot_mut().purpose = if is_stray { Purpose::Manual } else { *purpose };
            tx[snapshot].snapshot_mut().taken_of = Some(owner.clone());
            tx.set_status(snapshot, to_json(status));
            event::set_state(tx, snapshot, State::Ready);
        }
    }
    Ok(())
}

pub fn adopt(tx: &mut Transaction, adoption: &Adoption, dry_run: bool) -> Result<Adopted, Refusal> {
    let kind = if matches!(adoption.found, Found::Volume { .. }) { Kind::Volume } else { Kind::Snapshot };
    let reference = Ref::new(&adoption.project, &kind, adoption.id.as_str());
    match tx.brief(&reference).map(|known| (known, newer_copy(tx, known, &adoption.found))) {
        Some((_, None)) => return Ok(Adopted::Known),
        None if !project::exists(tx, &adoption.project) => return Ok(Adopted::NoProject),
        _ if dry_run => {}
        Some((known, Some(node))) => {
            snapshot::set_restore_source(tx, known, None);
            place(tx, known, node, None);
        }
        None => create(tx, reference, adoption)?,
    }
    Ok(Adopted::Adopted)
}
