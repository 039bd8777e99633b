//! A sidecar's connection to an in-memory node. It has no exec and no files, and its containers print nothing.

use super::faults::Disruptions;
use super::machine::{Container, Machine, Volume};
use davit_runtime::{
    Archive, ContainerInfo, Credentials, Entry, ExecAndFiles, Facts, Fault, FaultKind, FoundVolume, KillTarget, Launch,
    Listed, Network, Printed, Process, Run, Runtime, Storage, Stream, Tar, VolumeOwner,
};
use davit_shared::model::api::{Disk, Firewall, Stats};
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::spec::{Arch, ContainerPath, Exec, Image};
use davit_shared::store::LogQuery;
use futures_util::stream::{self, BoxStream, StreamExt};
use hyper::body::Bytes;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::sleep;

const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Link {
    machine: Arc<Machine>,
    /// The faults that the sidecar suffers.
    disruptions: Arc<Disruptions>,
    boot: u32,
}

fn unsupported<T>() -> Result<T, Fault> {
    Err(Fault::new(FaultKind::Rejected, "an in-memory node cannot do that"))
}

impl Link {
    pub fn open(machine: &Arc<Machine>, disruptions: &Arc<Disruptions>) -> Arc<dyn Runtime> {
        Arc::new(Self { machine: machine.clone(), disruptions: disruptions.clone(), boot: machine.holdings().boot })
    }

    async fn call<T>(&self, act: impl FnOnce(&Arc<Machine>) -> Result<T, Fault>) -> Result<T, Fault> {
        let Self { machine, disruptions, .. } = self;
        if !machine.latency.is_zero() {
            disruptions.sit_out_stall().await;
            sleep(machine.latency).await;
        }
        if machine.disruptions.is_cut_off() || !self.is_connected() {
            sleep(DEADLINE).await;
            return Err(Fault::new(FaultKind::Unreachable, "no answer"));
        }
        let answer = act(machine);
        if machine.disruptions.loses_answer() {
            Err(Fault::new(FaultKind::TimedOut, "the answer was lost"))
        } else {
            answer
        }
    }

    async fn look<T>(&self, look: impl FnOnce(&mut super::machine::MachineState) -> T) -> Result<T, Fault> {
        self.call(|machine| Ok(look(&mut machine.holdings()))).await
    }

    /// Sends a call that arrives even once its sender has given up or died. `act` is told whether the call was held up.
    async fn send<T: Send + 'static>(
        &self,
        act: impl FnOnce(&Arc<Machine>, bool) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let link = self.clone();
        let sent = async move {
            let was_late = link.disruptions.sit_out_stall().await;
            link.call(|machine| act(machine, was_late)).await
        };
        tokio::spawn(sent).await.unwrap()
    }
}

#[async_trait::async_trait]
impl Runtime for Link {
    fn is_connected(&self) -> bool {
        self.machine.holdings().boot == self.boot
    }

    async fn facts(&self) -> Result<Facts, Fault> {
        let facts =
            Facts { arch: Arch::Amd64, millicores: 16_000, mib: 65_536, engine_version: "0".into(), disk: None };
        self.look(|_| facts).await
    }

    async fn lacks_address(&self, _: std::net::IpAddr) -> Result<bool, Fault> {
        Ok(false)
    }

    async fn prepare(&self, _: &Id) -> Result<(), Fault> {
        self.look(|_| ()).await
    }

    async fn guard(&self, _: &Id, _: bool) -> Result<Firewall, Fault> {
        Ok(Firewall { active: true, error: None })
    }

    async fn vacate(&self, _: &Id) -> Result<(), Fault> {
        self.look(|_| ()).await
    }

    async fn has_network(&self, _: &Id, network: &Network) -> Result<bool, Fault> {
        self.look(|it| !matches!(network, Network::Group { owner, .. } if !it.networks.contains(owner))).await
    }

    async fn create_network(&self, _: &Id, network: &Network) -> Result<(), Fault> {
        let Network::Group { owner, .. } = network else { return Ok(()) };
        self.look(|it| it.networks.extend([owner.clone()])).await
    }

    async fn networks(&self, _: &Id) -> Result<Vec<Ref>, Fault> {
        self.look(|it| it.networks.iter().cloned().collect()).await
    }

    async fn remove_network(&self, _: &Id, owner: &Ref) -> Result<(), Fault> {
        self.look(|it| it.networks.retain(|other| other != owner)).await
    }

    async fn image_id(&self, image: &Image) -> Result<Option<String>, Fault> {
        self.look(|it| it.images.get(&image.to_string()).cloned()).await
    }

    async fn digest(&self, image: &Image, _: Option<Credentials>) -> Result<String, Fault> {
        let (name, refusal) = (image.with_tag(), Fault::new(FaultKind::ImageRefused, "no such image"));
        let digest = format!("sha256:{:0>64}", name.rsplit(':').next().unwrap());
        self.call(|_| if name.contains("none") { Err(refusal) } else { Ok(digest) }).await
    }

    async fn pull(&self, image: &Image, _: Option<Credentials>) -> Result<(), Fault> {
        self.digest(image, None).await?;
        sleep(1000 * self.machine.latency).await;
        self.look(|it| it.images.extend([image.to_string()])).await
    }

    async fn remove_image(&self, image: &str) -> Result<bool, Fault> {
        self.look(|it| it.images.remove(image)).await
    }

    async fn list(&self, installation: &Id) -> Result<Vec<Listed>, Fault> {
        let listed = |(id, container): (&String, &Container)| Listed {
            id: id.clone(),
            owner: container.owner.clone(),
            running: container.is_running(),
            paused: matches!(container.run, Run::Running { paused: true, .. }),
            address: None,
        };
        self.look(|it| it.containers.iter().map(listed).filter(|it| it.owner.installation == *installation).collect())
            .await
    }

    fn deaths(&self) -> BoxStream<'_, Ref> {
        let next = async |mut heard: tokio::sync::broadcast::Receiver<_>| Some((heard.recv().await.ok()??, heard));
        let is_heard = |_: &Ref| std::future::ready(!self.machine.disruptions.is_cut_off());
        stream::unfold(self.machine.deaths.subscribe(), next).filter(is_heard).boxed()
    }

    async fn create(&self, launch: &Launch<'_>) -> Result<String, Fault> {
        let container = Container::of(launch.owner, launch.allocation);
        self.send(|machine, _| machine.create(container)).await
    }

    async fn inspect(&self, id_or_name: &str) -> Result<Option<ContainerInfo>, Fault> {
        self.look(|it| {
            let named = || it.containers.iter().find(|(_, container)| container.name == id_or_name);
            let (id, container) = it.containers.get_key_value(id_or_name).or_else(named)?;
            let run_mark = container.started.map(|(boot, count)| format!("{boot}/{count}"));
            Some(ContainerInfo { id: id.clone(), owner: Some(container.owner.clone()), run_mark, run: container.run })
        })
        .await
    }

    async fn start(&self, id: &str) -> Result<(), Fault> {
        let id = id.to_owned();
        self.send(move |machine, was_late| machine.start(&id, was_late)).await
    }

    async fn set_paused(&self, id: &str, paused: bool) -> Result<(), Fault> {
        let id = id.to_owned();
        let set = move |it: &mut Container| {
            (it.run == Run::Running { address: None, paused: !paused })
                .then(|| it.run = Run::Running { address: None, paused })
        };
        self.send(move |machine, _| {
            machine.change(&id, set).flatten().ok_or(Fault::new(FaultKind::NotRunning, "it is not so"))
        })
        .await
    }

    async fn signal_stop(&self, id: &str, patience: Duration) -> Result<bool, Fault> {
        self.stop(id, patience).await.map(|()| true)
    }

    async fn stop(&self, id: &str, _: Duration) -> Result<(), Fault> {
        let id = id.to_owned();
        self.send(move |machine, _| {
            machine.end(&id, 143);
            Ok(())
        })
        .await
    }

    async fn remove(&self, id: &str) -> Result<(), Fault> {
        let id = id.to_owned();
        self.send(move |machine, _| {
            machine.end(&id, 137);
            machine.holdings().containers.remove(&id);
            Ok(())
        })
        .await
    }

    async fn restarted_since(&self, run_mark: &str) -> Result<bool, Fault> {
        self.look(|it| !run_mark.starts_with(&format!("{}/", it.boot))).await
    }

    async fn dial(&self, _: SocketAddr) -> io::Result<Box<dyn Stream>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn dial_inside(&self, inside: SocketAddr) -> io::Result<Box<dyn Stream>> {
        self.dial(inside).await
    }

    async fn knock(&self, published: SocketAddr, _: Option<SocketAddr>) -> io::Result<()> {
        let listens = |it: &Container| it.ports.contains(&published.port()) && it.is_running() && it.end.is_none();
        let is_open = self.look(|it| it.containers.values().any(listens)).await.map_err(io::Error::other)?;
        is_open.then_some(()).ok_or(io::ErrorKind::ConnectionRefused.into())
    }
}

#[async_trait::async_trait]
impl ExecAndFiles for Link {
    async fn exec(&self, _: &str, _: &Id, _: &Exec, _: bool) -> Result<Process, Fault> {
        unsupported()
    }

    async fn exit_code(&self, _: &str) -> Result<i64, Fault> {
        unsupported()
    }

    async fn has_started(&self, _: &str) -> Result<bool, Fault> {
        unsupported()
    }

    async fn ran_out_of_memory(&self, _: &str, _: &str) -> Result<bool, Fault> {
        unsupported()
    }

    async fn kill(&self, _: &KillTarget<'_>) -> Result<(), Fault> {
        unsupported()
    }

    fn logs(&self, _: &str, _: &LogQuery) -> Printed {
        stream::empty().boxed()
    }

    async fn stats(&self, _: &str) -> Result<Stats, Fault> {
        unsupported()
    }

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

fn volume(VolumeOwner { installation, project, id, .. }: &VolumeOwner<'_>, file: String, is_partial: bool) -> Volume {
    let reference = format!("{}:volume:{id}", project.as_str()).as_str().into();
    Volume { installation: (*installation).clone(), reference, file, is_partial }
}

#[async_trait::async_trait]
impl Storage for Link {
    async fn create_volume(&self, owner: &VolumeOwner<'_>) -> Result<(), Fault> {
        self.look(|it| _ = it.volumes.entry(owner.id.clone()).or_insert(volume(owner, String::new(), false))).await
    }

    async fn volume_disk(&self) -> Result<Option<Disk>, Fault> {
        Ok(None)
    }

    async fn has_volume(&self, owner: &VolumeOwner<'_>) -> Result<bool, Fault> {
        self.look(|it| it.volumes.contains_key(owner.id)).await
    }

    async fn has_whole_volume(&self, owner: &VolumeOwner<'_>) -> Result<bool, Fault> {
        self.look(|it| it.volumes.get(owner.id).is_some_and(|volume| !volume.is_partial)).await
    }

    async fn remove_volume(&self, owner: &VolumeOwner<'_>) -> Result<(), Fault> {
        self.look(|it| match it.containers.values().any(|container| container.volumes.contains(owner.id)) {
            true if it.volumes.contains_key(owner.id) => Err(Fault::new(FaultKind::Engine, "the volume is in use")),
            _ => Ok(it.volumes.remove(owner.id)),
        })
        .await?
        .map(drop)
    }

    async fn volumes(&self, _: &Id) -> Result<Vec<Ref>, Fault> {
        self.look(|it| it.volumes.values().map(|volume| volume.reference.clone()).collect()).await
    }

    async fn all_volumes(&self) -> Result<Vec<FoundVolume>, Fault> {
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

    async fn volume_sizes(&self) -> Result<Vec<(Ref, u64)>, Fault> {
        self.look(|it| it.volumes.values().map(|it| (it.reference.clone(), it.file.len() as u64)).collect()).await
    }

    /// The file's text is the name of the archive's one entry.
    async fn read_volume(&self, owner: &VolumeOwner<'_>) -> Result<Option<Tar>, Fault> {
        let Some(file) = self.look(|it| it.volumes.get(owner.id).map(|it| it.file.clone())).await? else {
            return Ok(None);
        };
        let (mut header, mut builder) = (tar::Header::new_gnu(), tar::Builder::new(Vec::new()));
        header.set_size(0);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        builder.append_data(&mut header, format!("file:{file}"), io::empty()).unwrap();
        Ok(Some(stream::iter([Ok(builder.into_inner().unwrap().into())]).boxed()))
    }

    /// Reads the whole archive before waiting, since the clock stands still while an archive is being checked.
    async fn fill_volume(&self, owner: &VolumeOwner<'_>, tar: BoxStream<'static, Bytes>) -> Result<(), Fault> {
        let bytes = tar.collect::<Vec<_>>().await.concat();
        let name = tar::Header::from_byte_slice(&bytes[..512]).path().unwrap().display().to_string();
        self.look(|it| _ = it.volumes.insert(owner.id.clone(), volume(owner, name["file:".len()..].into(), true))).await
    }

    async fn flush_volume(&self, _: &VolumeOwner<'_>) -> Result<(), Fault> {
        self.look(|_| ()).await
    }

    async fn close_volume(&self, owner: &VolumeOwner<'_>) -> Result<(), Fault> {
        self.look(|it| it.volumes.get_mut(owner.id).into_iter().for_each(|volume| volume.is_partial = false)).await
    }

    async fn evict(&self, _: &VolumeOwner<'_>) -> Result<(), Fault> {
        unsupported()
    }
}
