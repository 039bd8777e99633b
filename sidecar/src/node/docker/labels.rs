//! The labels by which Davit knows its own containers, networks and volumes.

use crate::node::{Launch, Owner, VolumeOwner};
use davit_shared::id::Id;
use davit_shared::store::Ref;
use davit_shared::vocabulary::Kind;
use std::collections::HashMap;

const INSTALLATION: &str = "davit.installation";
const RESOURCE: &str = "davit.resource";
const ALLOCATION: &str = "davit.allocation";
const NODE: &str = "davit.node";
/// For people who run `docker ps`.
const NAME: &str = "davit.name";

pub fn of_network(installation: &Id) -> HashMap<String, String> {
    HashMap::from([(INSTALLATION.into(), installation.to_string())])
}

pub fn of_container(launch: &Launch<'_>) -> HashMap<String, String> {
    HashMap::from([
        (INSTALLATION.into(), launch.owner.installation.to_string()),
        (RESOURCE.into(), launch.owner.resource.to_string()),
        (ALLOCATION.into(), launch.owner.allocation.to_string()),
        (NODE.into(), launch.allocation.node.id.to_string()),
        (NAME.into(), launch.hostname.into()),
    ])
}

pub fn of_volume(volume: &VolumeOwner<'_>) -> HashMap<String, String> {
    HashMap::from([
        (INSTALLATION.into(), volume.installation.to_string()),
        (RESOURCE.into(), Ref::new(volume.project, &Kind::Volume, volume.id.as_str()).to_string()),
    ])
}

pub fn resource(labels: &HashMap<String, String>) -> Option<Ref> {
    labels.get(RESOURCE).map(|resource| resource.as_str().into())
}

pub fn owner(labels: &HashMap<String, String>) -> Option<Owner> {
    let label = |name| labels.get(name).map(String::as_str);
    Some(Owner {
        installation: label(INSTALLATION)?.into(),
        resource: label(RESOURCE)?.into(),
        allocation: label(ALLOCATION)?.into(),
    })
}

/// Selects what one installation made.
pub fn filter(installation: &Id) -> HashMap<String, Vec<String>> {
    HashMap::from([("label".into(), vec![format!("{INSTALLATION}={installation}")])])
}

/// Selects the deaths of containers that any installation made.
pub fn deaths() -> HashMap<String, Vec<String>> {
    [("type", "container"), ("event", "die"), ("label", RESOURCE)]
        .map(|(name, value)| (name.into(), vec![value.into()]))
        .into()
}
