//! A sidecar's connection to an in-memory node. Its containers print nothing. `parts` has its optional parts.

use super::faults::Disruptions;
use super::machine::{Container, Machine};
use davit_runtime::{
    ContainerInfo, ContainerPort, Credentials, Facts, Fault, FaultKind, Listed, Printed, Run, Runtime, Stream,
    TaskConfig,
};
use davit_shared::model::api::Stats;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::spec::{Arch, Image};
use davit_shared::model::vocabulary::{Capability, ExitCause};
use davit_shared::store::LogQuery;
use futures_util::stream::{self, BoxStream, StreamExt};
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::sleep;

const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Link {
    pub(super) machine: Arc<Machine>,
    /// The faults that the sidecar suffers.
    disruptions: Arc<Disruptions>,
    boot: u32,
}

pub(super) fn unsupported<T>() -> Result<T, Fault> {
    Err(Fault::new(FaultKind::Rejected, "an in-memory node cannot do that"))
}

impl Link {
    pub fn open(machine: &Arc<Machine>, disruptions: &Arc<Disruptions>) -> Arc<dyn Runtime> {
        Arc::new(Self { machine: machine.clone(), disruptions: disruptions.clone(), boot: machine.holdings().boot })
    }

    fn with_part(&self, capability: &Capability) -> Result<&Self, Fault> {
        if self.machine.holdings().lacks.contains(capability) { Err(Fault::unsupported(capability)) } else { Ok(self) }
    }

    pub(super) async fn call<T>(&self, act: impl FnOnce(&Arc<Machine>) -> Result<T, Fault>) -> Result<T, Fault> {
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

    pub(super) async fn look<T>(&self, look: impl FnOnce(&mut super::machine::MachineState) -> T) -> Result<T, Fault> {
        self.call(|machine| Ok(look(&mut machine.holdings()))).await
    }

    /// Sends a call that arrives even once its sender has given up or died. `act` is told whether the call was held up.
    pub(super) async fn send<T: Send + 'static>(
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
        let facts = Facts {
            allows_spares: false,
            arch: Arch::Amd64,
            millicores: 16_000,
            mib: 65_536,
            engine_version: "0".into(),
            disk: None,
            capabilities: Default::default(),
        };
        self.look(|_| facts).await
    }

    async fn tear_down(&self, _: &Id) -> Result<(), Fault> {
        self.look(|_| ()).await
    }

    async fn list(&self, installation: &Id) -> Result<Vec<Listed>, Fault> {
        let listed = |(id, container): (&String, &Container)| Listed {
            id: id.clone(),
            owner: container.owner.clone(),
            running: container.is_running(),
            paused: matches!(container.run, Run::Running { paused: true, .. }),
            address: None,
            created_at: None,
            volumes: Vec::new(),
        };
        self.look(|it| it.containers.iter().map(listed).filter(|it| it.owner.installation == *installation).collect())
            .await
    }

    fn exits(&self) -> BoxStream<'_, Ref> {
        let next = async |mut heard: tokio::sync::broadcast::Receiver<_>| Some((heard.recv().await.ok()??, heard));
        let is_heard = |_: &Ref| std::future::ready(!self.machine.disruptions.is_cut_off());
        stream::unfold(self.machine.deaths.subscribe(), next).filter(is_heard).boxed()
    }

    async fn digest(&self, image: &Image, _: Option<Credentials>) -> Result<String, Fault> {
        let (name, refusal) = (image.with_tag(), Fault::new(FaultKind::ImageRefused, "no such image"));
        let digest = format!("sha256:{:0>64}", name.rsplit(':').next().unwrap());
        self.call(|_| if name.contains("none") { Err(refusal) } else { Ok(digest) }).await
    }

    fn is_ephemeral(&self) -> bool {
        self.machine.holdings().lacks.contains(&Capability::Filesystem)
    }

    async fn create(&self, task: &TaskConfig) -> Result<String, Fault> {
        let container = Container::of(task);
        self.send(|machine, _| machine.create(container)).await
    }

    async fn inspect(&self, id_or_name: &str) -> Result<Option<ContainerInfo>, Fault> {
        self.look(|it| {
            let named = || it.containers.iter().find(|(_, container)| container.name == id_or_name);
            let (id, container) = it.containers.get_key_value(id_or_name).or_else(named)?;
            let run_mark = container.started.map(|(boot, count)| format!("{boot}/{count}"));
            let is_from_earlier_boot = container.started.is_some_and(|(boot, _)| boot != it.boot);
            let run = match container.run.clone() {
                Run::Exited { code, .. } if is_from_earlier_boot => {
                    Run::Exited { code, cause: ExitCause::NodeRestarted }
                }
                run => run,
            };
            Some(ContainerInfo {
                id: id.clone(),
                owner: Some(container.owner.clone()),
                image_id: None,
                run_mark,
                run,
                published: None,
            })
        })
        .await
    }

    async fn start(&self, id: &str) -> Result<(), Fault> {
        let id = id.to_owned();
        self.send(move |machine, was_late| machine.start(&id, was_late)).await
    }

    async fn resize(&self, _: &str, _: davit_runtime::Limits) -> Result<(), Fault> {
        self.look(|_| ()).await
    }

    async fn signal_stop(&self, id: &str, signal: Option<&str>, patience: Duration) -> Result<bool, Fault> {
        self.stop(id, signal, patience).await.map(|()| true)
    }

    async fn stop(&self, id: &str, _: Option<&str>, _: Duration) -> Result<(), Fault> {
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

    async fn dial(&self, _: ContainerPort) -> io::Result<Box<dyn Stream>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn probe_port(&self, port: ContainerPort) -> io::Result<()> {
        let published = port.published.ok_or(io::ErrorKind::Unsupported)?;
        let listens = |it: &Container| it.ports.contains(&published.port()) && it.is_running() && it.end.is_none();
        let is_open = self.look(|it| it.containers.values().any(listens)).await.map_err(io::Error::other)?;
        is_open.then_some(()).ok_or(io::ErrorKind::ConnectionRefused.into())
    }

    fn logs(&self, _: &str, _: &LogQuery) -> Printed {
        stream::empty().boxed()
    }

    async fn stats(&self, _: &str) -> Result<Stats, Fault> {
        unsupported()
    }

    fn files(&self) -> Result<&dyn davit_runtime::Files, Fault> {
        Ok(self.with_part(&Capability::Files)?)
    }

    fn images(&self) -> Result<&dyn davit_runtime::Images, Fault> {
        Ok(self.with_part(&Capability::Images)?)
    }

    fn networks(&self) -> Result<&dyn davit_runtime::Networks, Fault> {
        Ok(self.with_part(&Capability::Networks)?)
    }

    fn pause(&self) -> Result<&dyn davit_runtime::Pause, Fault> {
        Ok(self.with_part(&Capability::Pause)?)
    }

    fn snapshots(&self) -> Result<&dyn davit_runtime::Snapshots, Fault> {
        Ok(self.with_part(&Capability::Snapshots)?)
    }

    fn volumes(&self) -> Result<&dyn davit_runtime::Volumes, Fault> {
        Ok(self.with_part(&Capability::Volumes)?)
    }
}
