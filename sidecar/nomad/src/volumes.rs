//! [`Volumes`] for a cluster: dynamic host volumes of the `mkdir` plugin, each named after its record's id.
//!
//! A volume begins as only a Variable. Its folder is made once Nomad has chosen a client for the first container that
//! mounts it, and from then on holds its group to that client.

use crate::Cluster;
use crate::api::Rule;
use crate::container::Config;
use crate::variables::{OF_JOBS, Variable, conflict, item};
use davit_runtime::{Fault, FaultKind, FoundVolume, Runtime, VolumeOwner, Volumes};
use davit_shared::model::api::ResourceName;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::vocabulary::Kind;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

pub const ACCESS_MODE: &str = "single-node-multi-writer";
const ITEM: &str = "volume";
/// How many names a host volume may try.
const NAMES: u32 = 10;
const EVICTION_GRACE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct Record {
    installation: Id,
    volume: Ref,
    name: Option<String>,
    owner: Option<ResourceName>,
    /// Whether the volume's folder has been made, and so may hold a user's files.
    is_placed: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HostVolume {
    #[serde(rename = "ID")]
    id: String,
    name: String,
    #[serde(rename = "NodeID")]
    client: String,
    create_index: u64,
}

/// No job has this id, so no task may read these Variables. It names no installation, since a volume can be adopted.
fn prefix() -> String {
    format!("{OF_JOBS}davit_volumes/")
}

fn path(id: &Id) -> String {
    format!("{}{id}", prefix())
}

/// The first name that a host volume tries. An ACL rule can have no `_` in its pattern.
pub fn name_of(id: &Id) -> String {
    format!("davit-{}", id.to_name())
}

fn missing(id: &Id) -> Fault {
    Fault::new(FaultKind::Rejected, format!("volume {id} was removed from Nomad by something else"))
}

impl Cluster {
    async fn volume(&self, id: &Id) -> Result<Option<(Record, Variable)>, Fault> {
        self.api.variable(&path(id)).await?.map(|variable| Ok((variable.parse(ITEM)?, variable))).transpose()
    }

    /// The oldest comes first. There is more than one only if a call that had timed out arrived after its repeat.
    async fn host_volumes(&self, id: &Id) -> Result<Vec<HostVolume>, Fault> {
        let call = self.api.get("volumes", Rule::READ_VOLUMES).query("type", "host");
        let filter = format!(r#"Name matches "^{}(-[0-9]+)?$""#, name_of(id));
        let mut found: Vec<HostVolume> = call.query("filter", filter).list().await?.value;
        found.sort_by_key(|volume| volume.create_index);
        Ok(found)
    }

    /// The client that has the container's volumes, or else its group's. `None` while none has a folder.
    pub(crate) async fn client_of_volumes(&self, config: &Config) -> Result<Option<String>, Fault> {
        let mut clients = Vec::new();
        for id in config.mounts.values() {
            clients.extend(self.host_volumes(id).await?.into_iter().next().map(|volume| volume.client));
        }
        if clients.iter().any(|client| *client != clients[0]) {
            return Err(Fault::new(FaultKind::Rejected, "its volumes are on different Nomad clients"));
        }
        for id in &config.group_volumes {
            if clients.is_empty() {
                clients.extend(self.host_volumes(id).await?.into_iter().next().map(|volume| volume.client));
            }
        }
        Ok(clients.pop())
    }

    /// Makes the folders of the container's new volumes on this client.
    pub(crate) async fn create_volumes(&self, config: &Config, client: &str) -> Result<(), Fault> {
        for id in config.mounts.values() {
            let (record, variable) = self.volume(id).await?.ok_or_else(|| missing(id))?;
            if self.host_volumes(id).await?.is_empty() {
                if record.is_placed {
                    return Err(missing(id));
                }
                self.create_host_volume(id, client).await?;
            }
            if !record.is_placed {
                let items = [item(ITEM, &Record { is_placed: true, ..record })].into();
                self.api
                    .put_variable(&variable.path, &items, Some(variable.modify_index))
                    .await?
                    .ok_or_else(conflict)?;
            }
        }
        Ok(())
    }

    /// Nomad's server has the client make a volume before it records it. If the server dies in between, the client keeps
    /// the name for good, and no call can free it. So the volume takes the next name.
    async fn create_host_volume(&self, id: &Id, client: &str) -> Result<(), Fault> {
        let later_names = (2..=NAMES).map(|number| format!("{}-{number}", name_of(id)));
        for name in std::iter::once(name_of(id)).chain(later_names) {
            let volume = json!({
                "Name": name,
                "Namespace": self.spec.namespace(),
                "PluginID": "mkdir",
                "NodeID": client,
                "Parameters": {"mode": "0755"},
                "RequestedCapabilities": [{"AccessMode": ACCESS_MODE, "AttachmentMode": "file-system"}],
            });
            let call = self.api.call(Method::PUT, "volume/host/create", Rule::CREATE_VOLUMES);
            match call.body(&json!({"Volume": volume})).send().await {
                Err(fault) if fault.message.contains("volume name already exists") => {}
                Err(fault) if fault.message.contains("No path to node") => {
                    return Err(Fault::new(FaultKind::Pending, format!("Nomad's server to reach client {client:.8}")));
                }
                answer => return answer.map(drop),
            }
        }
        Err(Fault::new(FaultKind::Rejected, format!("Nomad's client {client:.8} has no name left for volume {id}")))
    }

    /// The names of the host volumes that the container mounts, by their records' ids.
    pub(crate) async fn volume_sources(&self, config: &Config) -> Result<BTreeMap<Id, String>, Fault> {
        let mut sources = BTreeMap::new();
        for id in config.mounts.values() {
            let oldest = self.host_volumes(id).await?.into_iter().next().ok_or_else(|| missing(id))?;
            sources.insert(id.clone(), oldest.name);
        }
        Ok(sources)
    }

    /// A volume is forced out only once Nomad has forgotten its client. Until then the client may return with its folder.
    async fn delete_host_volume(&self, volume: &HostVolume) -> Result<(), Fault> {
        let client = self.api.get(&format!("node/{}", volume.client), Rule::ReadNodes).send().await?;
        let call = self.api.call(Method::DELETE, &format!("volume/host/{}/delete", volume.id), Rule::DELETE_VOLUMES);
        call.query("force", !client.status().is_success()).send().await.map(drop)
    }
}

#[async_trait::async_trait]
impl Volumes for Cluster {
    async fn create(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        let record = Record {
            installation: volume.installation.clone(),
            volume: Ref::new(volume.project, &Kind::Volume, volume.id.as_str()),
            name: volume.tag.map(|tag| tag.name.into()),
            owner: volume.tag.map(|tag| ResourceName {
                kind: tag.owner.kind(),
                id: tag.owner.id(),
                name: tag.owner_name.into(),
            }),
            is_placed: false,
        };
        self.api.put_variable(&path(volume.id), &[item(ITEM, &record)].into(), Some(0)).await.map(drop)
    }

    async fn exists(&self, volume: &VolumeOwner<'_>) -> Result<bool, Fault> {
        let Some((record, _)) = self.volume(volume.id).await? else { return Ok(false) };
        Ok(record.volume.project() == *volume.project
            && !(record.is_placed && self.host_volumes(volume.id).await?.is_empty()))
    }

    async fn is_whole(&self, volume: &VolumeOwner<'_>) -> Result<bool, Fault> {
        self.exists(volume).await
    }

    async fn remove(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        if self.volume(volume.id).await?.is_some_and(|(record, _)| record.volume.project() == *volume.project) {
            for host_volume in self.host_volumes(volume.id).await? {
                self.delete_host_volume(&host_volume).await?;
            }
            self.api.delete_variable(&path(volume.id)).await?;
        }
        Ok(())
    }

    async fn list(&self, installation: &Id) -> Result<Vec<Ref>, Fault> {
        let all = self.list_all().await?.into_iter();
        Ok(all.filter(|found| found.installation == *installation).map(|found| found.volume).collect())
    }

    async fn list_all(&self) -> Result<Vec<FoundVolume>, Fault> {
        let (prefix, mut found) = (prefix(), Vec::new());
        for listed in self.api.variables(&prefix).await? {
            let Some((record, variable)) = self.volume(&listed.path[prefix.len()..].into()).await? else { continue };
            let Record { installation, volume, name, owner, .. } = record;
            let created_at = jiff::Timestamp::from_nanosecond(variable.create_time.into()).ok();
            found.push(FoundVolume { installation, volume, name, owner, created_at, is_partial: false });
        }
        Ok(found)
    }

    async fn evict(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        for container in self.find_all(volume.installation).await? {
            if container.record.config.mounts.values().any(|id| id == volume.id) {
                self.stop(&container.name, None, EVICTION_GRACE).await?;
                self.destroy(&container).await?;
            }
        }
        Ok(())
    }
}
