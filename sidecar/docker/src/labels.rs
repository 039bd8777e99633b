//! The labels by which Davit knows its own containers, networks and volumes.

use davit_runtime::{Owner, TaskConfig, VolumeOwner};
use davit_shared::model::api::ResourceName;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::vocabulary::Kind;
use std::collections::HashMap;

const INSTALLATION: &str = "davit.installation";
const RESOURCE: &str = "davit.resource";
const ALLOCATION: &str = "davit.allocation";
const NODE: &str = "davit.node";
/// The name label is for people who run `docker ps`.
const NAME: &str = "davit.name";
const ARCHIVER: &str = "davit.archiver";
const PROXY: &str = "davit.proxy";
const MONITOR: &str = "davit.monitor";
const INFRA: &str = "davit.infra";
const INPUT: &str = "davit.input";
const OWNER: &str = "davit.owner";
const OWNER_NAME: &str = "davit.owner_name";
/// How many folders at the end of a container's working folder its image lacks.
pub const NEW_FOLDERS: &str = "davit.new_folders";
/// Marks a container whose MAC address follows from its name.
pub const GUARDED: &str = "davit.guarded";
pub const GVISOR: &str = "davit.gvisor";

pub type Filters = HashMap<String, Vec<String>>;

/// The labels that tie a network or a volume to its installation, and to its record if it has one.
pub fn of_resource(installation: &Id, resource: Option<&Ref>) -> HashMap<String, String> {
    let resource = resource.map(|resource| (RESOURCE.into(), resource.to_string()));
    [(INSTALLATION.into(), installation.to_string())].into_iter().chain(resource).collect()
}

pub fn of_container(task: &TaskConfig) -> HashMap<String, String> {
    HashMap::from([
        (INSTALLATION.into(), task.owner.installation.to_string()),
        (RESOURCE.into(), task.owner.resource.to_string()),
        (ALLOCATION.into(), task.owner.allocation.to_string()),
        (NODE.into(), task.node.to_string()),
        (NAME.into(), task.hostname.clone()),
    ])
}

/// An archiver belongs to no resource, and is not among its installation's containers.
pub fn of_archiver(installation: &Id) -> HashMap<String, String> {
    HashMap::from([(ARCHIVER.into(), installation.to_string())])
}

/// Like an archiver, the proxy is not among its installation's containers.
pub fn of_proxy(installation: &Id) -> HashMap<String, String> {
    HashMap::from([(PROXY.into(), installation.to_string())])
}

/// Like the proxy, the monitor is not among its installation's containers.
pub fn of_monitor(installation: &Id) -> HashMap<String, String> {
    HashMap::from([(MONITOR.into(), installation.to_string())])
}

/// An infra container is made before its resource, and is not among its installation's containers. The volume that has its
/// program is labelled in the same way.
pub fn of_infra(installation: &Id) -> HashMap<String, String> {
    HashMap::from([(INFRA.into(), installation.to_string())])
}

pub fn is_infra_of(labels: &HashMap<String, String>, installation: &Id) -> bool {
    labels.get(INFRA).is_some_and(|id| id == installation.as_str())
}

pub fn infra(installation: &Id) -> Filters {
    HashMap::from([("label".into(), vec![format!("{INFRA}={installation}")])])
}

pub fn archivers(installation: &Id) -> Filters {
    HashMap::from([("label".into(), vec![format!("{ARCHIVER}={installation}")])])
}

/// A cached input belongs to no resource, and is not among its installation's volumes.
pub fn of_input(installation: &Id) -> HashMap<String, String> {
    HashMap::from([(INPUT.into(), installation.to_string())])
}

pub fn inputs(installation: &Id) -> Filters {
    HashMap::from([("label".into(), vec![format!("{INPUT}={installation}")])])
}

pub fn volume_ref(volume: &VolumeOwner<'_>) -> Ref {
    Ref::new(volume.project, &Kind::Volume, volume.id.as_str())
}

pub fn of_volume(volume: &VolumeOwner<'_>) -> HashMap<String, String> {
    let mut labels = of_resource(volume.installation, Some(&volume_ref(volume)));
    let tag = volume
        .tag
        .map(|tag| [(NAME, tag.name.into()), (OWNER, tag.owner.to_string()), (OWNER_NAME, tag.owner_name.into())]);
    labels.extend(tag.into_iter().flatten().map(|(name, value)| (name.into(), value)));
    labels
}

pub fn installation(labels: &HashMap<String, String>) -> Option<Id> {
    labels.get(INSTALLATION).map(|id| id.as_str().into())
}

/// The volume's name and its owner, as its labels give them.
pub fn volume_tag(labels: &HashMap<String, String>) -> Option<(String, ResourceName)> {
    let owner = Ref::from(labels.get(OWNER)?.as_str());
    Some((
        labels.get(NAME)?.clone(),
        ResourceName { kind: owner.kind(), id: owner.id(), name: labels.get(OWNER_NAME)?.clone() },
    ))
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
pub fn filter(installation: &Id) -> Filters {
    HashMap::from([("label".into(), vec![format!("{INSTALLATION}={installation}")])])
}

/// Selects what any installation made.
pub fn any() -> Filters {
    HashMap::from([("label".into(), vec![INSTALLATION.into()])])
}

/// Narrows `filters` to the containers that mount a volume.
pub fn mounting(mut filters: Filters, volume: &Id) -> Filters {
    filters.insert("volume".into(), vec![volume.to_string()]);
    filters
}

/// Selects the exits of containers that any installation made.
pub fn exits() -> Filters {
    [("type", "container"), ("event", "die"), ("label", RESOURCE)]
        .map(|(name, value)| (name.into(), vec![value.into()]))
        .into()
}
