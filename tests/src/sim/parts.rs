//! The optional parts of an in-memory node's driver. It has no exec.

use super::archiver::{Connection, Session};
use super::link::{Link, unsupported};
use super::machine::{Container, Volume};
use davit_runtime::{
    Archive, Archiver, Credentials, Entry, Fault, FaultKind, Files, FoundVolume, Images, Network, Networks, Pause,
    Program, Run, Runtime, Snapshots, TaskConfig, VolumeOwner, Volumes,
};
use davit_shared::model::api::{Disk, Firewall};
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::spec::Memory;
use davit_shared::model::spec::{ContainerPath, Image};
use davit_shared::store::Measured;
use futures_util::stream::{BoxStream, StreamExt};
use hyper::body::Bytes;
use tokio::time::sleep;

#[async_trait::async_trait]
impl Pause for Link {
    async fn set_paused(&self, id: &str, paused: bool) -> Result<(), Fault> {
        let id = id.to_owned();
        let set = move |it: &mut Container| it.is_running().then(|| it.run = Run::Running { address: None, paused });
        self.send(move |machine, _| {
            machine.change(&id, set).flatten().ok_or(Fault::new(FaultKind::NotRunning, "it is not running"))
        })
        .await
    }
}

#[async_trait::async_trait]
impl Networks for Link {
    async fn lacks_address(&self, _: std::net::IpAddr) -> Result<bool, Fault> {
        Ok(false)
    }

    async fn resolve(&self, _: &str) -> Result<Vec<std::net::IpAddr>, Fault> {
        Ok(Vec::new())
    }

    async fn ensure_firewall(&self, _: &Id) -> Result<Firewall, Fault> {
        Ok(Firewall { active: true, error: None })
    }

    async fn exists(&self, _: &Id, network: &Network) -> Result<bool, Fault> {
        self.look(|it| !matches!(network, Network::Group { owner, .. } if !it.networks.contains(owner))).await
    }

    async fn create(&self, _: &Id, network: &Network) -> Result<(), Fault> {
        let Network::Group { owner, .. } = network else { return Ok(()) };
        self.look(|it| it.networks.extend([owner.clone()])).await
    }

    async fn owners(&self, _: &Id) -> Result<Vec<Ref>, Fault> {
        self.look(|it| it.networks.iter().cloned().collect()).await
    }

    async fn remove(&self, _: &Id, owner: &Ref) -> Result<(), Fault> {
        self.look(|it| it.networks.retain(|other| other != owner)).await
    }
}

#[async_trait::async_trait]
impl Images for Link {
    async fn id(&self, image: &Image) -> Result<Option<String>, Fault> {
        self.look(|it| it.images.get(&image.to_string()).cloned()).await
    }

    async fn pull(&self, image: &Image, _: Option<Credentials>) -> Result<(), Fault> {
        self.digest(image, None).await?;
        sleep(1000 * self.machine.latency).await;
        self.look(|it| it.images.extend([image.to_string()])).await
    }

    async fn begin_layer(&self, _: &TaskConfig) -> Result<String, Fault> {
        unsupported()
    }

    async fn commit_layer(&self, _: &str, _: &Image) -> Result<(), Fault> {
        unsupported()
    }

    async fn remove(&self, image: &str) -> Result<bool, Fault> {
        self.look(|it| it.images.remove(image)).await
    }
}

#[async_trait::async_trait]
impl Files for Link {
    /// The files are accepted, and not kept.
    async fn write(&self, _: &str, _: Vec<Entry>) -> Result<(), Fault> {
        self.look(|_| ()).await
    }

    async fn unpack(&self, _: &str, _: &ContainerPath, _: Vec<davit_runtime::Member>) -> Result<(), Fault> {
        unsupported()
    }

    async fn read(&self, _: &str, _: &ContainerPath) -> Result<Option<Archive>, Fault> {
        unsupported()
    }
}

fn volume(VolumeOwner { installation, project, id, .. }: &VolumeOwner<'_>, is_partial: bool) -> Volume {
    let reference = format!("{}:volume:{id}", project.as_str()).as_str().into();
    let (file, packed, mark) = Default::default();
    Volume { installation: (*installation).clone(), reference, file, packed, mark, is_partial }
}

#[async_trait::async_trait]
impl Volumes for Link {
    async fn create(&self, owner: &VolumeOwner<'_>) -> Result<(), Fault> {
        self.look(|it| _ = it.volumes.entry(owner.id.clone()).or_insert(volume(owner, false))).await
    }

    async fn exists(&self, owner: &VolumeOwner<'_>) -> Result<bool, Fault> {
        self.look(|it| it.volumes.contains_key(owner.id)).await
    }

    async fn is_whole(&self, owner: &VolumeOwner<'_>) -> Result<bool, Fault> {
        self.look(|it| it.volumes.get(owner.id).is_some_and(|volume| !volume.is_partial)).await
    }

    async fn remove(&self, owner: &VolumeOwner<'_>) -> Result<(), Fault> {
        self.look(|it| match it.containers.values().any(|container| container.volumes.contains(owner.id)) {
            true if it.volumes.contains_key(owner.id) => Err(Fault::new(FaultKind::Engine, "the volume is in use")),
            _ => Ok(it.volumes.remove(owner.id)),
        })
        .await?
        .map(drop)
    }

    async fn list(&self, _: &Id) -> Result<Vec<Ref>, Fault> {
        self.look(|it| it.volumes.values().map(|volume| volume.reference.clone()).collect()).await
    }

    async fn list_all(&self) -> Result<Vec<FoundVolume>, Fault> {
        let found = |Volume { installation, reference, is_partial, .. }: &Volume| FoundVolume {
            installation: installation.clone(),
            volume: reference.clone(),
            name: None,
            owner: None,
            created_at: None,
            is_partial: *is_partial,
        };
        self.look(|it| it.volumes.values().map(found).collect()).await
    }

    async fn evict(&self, _: &VolumeOwner<'_>) -> Result<(), Fault> {
        unsupported()
    }
}

#[async_trait::async_trait]
impl Snapshots for Link {
    async fn disk(&self) -> Result<Option<Disk>, Fault> {
        Ok(None)
    }

    async fn sizes(&self) -> Result<Vec<Measured>, Fault> {
        let measure =
            |it: &Volume| Measured { volume: it.reference.clone(), bytes: it.file.len() as u64, hard_limit: None };
        self.look(|it| it.volumes.values().map(measure).collect()).await
    }

    async fn check_root_filesystems(&self, _: Program) -> Result<(), Fault> {
        self.look(|_| ()).await
    }

    async fn archiver(&self, _: &Id, _: Program) -> Result<Box<dyn Archiver + '_>, Fault> {
        self.look(|_| ()).await?;
        Ok(Box::new(Connection(self, Session::default())))
    }

    async fn begin_fill(&self, owner: &VolumeOwner<'_>, _: Option<Memory>) -> Result<(), Fault> {
        self.look(|it| _ = it.volumes.entry(owner.id.clone()).or_insert(volume(owner, true))).await
    }

    /// In format 1, the file's text is the name of the archive's one entry. The whole archive is read before waiting,
    /// since the clock stands still while an archive is being checked.
    async fn unpack(&self, owner: &VolumeOwner<'_>, tar: BoxStream<'static, Bytes>) -> Result<(), Fault> {
        let bytes = tar.collect::<Vec<_>>().await.concat();
        let name = tar::Header::from_byte_slice(&bytes[..512]).path().unwrap().display().to_string();
        self.look(|it| it.volumes.get_mut(owner.id).into_iter().for_each(|it| it.file = name["file:".len()..].into()))
            .await
    }

    async fn flush(&self, _: &VolumeOwner<'_>) -> Result<(), Fault> {
        self.look(|_| ()).await
    }

    async fn end_fill(&self, owner: &VolumeOwner<'_>) -> Result<(), Fault> {
        self.look(|it| it.volumes.get_mut(owner.id).into_iter().for_each(|volume| volume.is_partial = false)).await
    }
}
