//! [`Exec`], [`Files`] and stats for a cluster. The guest is there from a container's start, and its port is published.

use crate::Cluster;
use crate::container::Container;
use davit_guest_client::published;
use davit_guest_protocol::channel::{self, SMALLEST_WINDOW, Side};
use davit_guest_protocol::init::Usage;
use davit_guest_protocol::{Envelope, Frame, MAX_MESSAGE_BYTES, Refusal, Request, Tag, handshake};
use davit_runtime::{Archive, Entry, Exec, Fault, FaultKind, Files, Member, Stream};
use davit_shared::model::api::Stats;
use davit_shared::model::spec::{Arch, ContainerPath};
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use std::io;
use std::time::Duration;
use tokio::time::{sleep, timeout};

const ANSWER_DEADLINE: Duration = Duration::from_secs(30);
/// The container's first process replaces a guest that has been killed, well within this many looks.
const LOOKS_FOR_GUEST: u32 = 30;
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
const MAX_REFUSAL_CHARACTERS: usize = 1000;

fn unavailable(why: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::GuestUnavailable, format!("its guest does not answer: {why}"))
}

fn not_running() -> Fault {
    Fault::new(FaultKind::NotRunning, "the container is not running")
}

async fn dial(container: &Container) -> Result<Option<Box<dyn Stream>>, Fault> {
    let instance = container.record.instance.as_ref().ok_or_else(not_running)?;
    Ok(published::dial(instance.published.guest, &container.task.key).await?.into_guest())
}

async fn dial_patiently(container: &Container) -> Result<Box<dyn Stream>, Fault> {
    for _ in 0..LOOKS_FOR_GUEST {
        match dial(container).await? {
            Some(stream) => return Ok(stream),
            None => sleep(BETWEEN_LOOKS).await,
        }
    }
    Err(unavailable("nothing is listening on its port"))
}

/// Makes one of the driver's own requests of the container's guest.
pub async fn ask<T: DeserializeOwned>(
    container: &Container,
    request: Request,
    input: Option<&[u8]>,
) -> Result<T, Fault> {
    ask_over(dial_patiently(container).await?, container, request, input).await
}

pub async fn ask_over<T: DeserializeOwned>(
    mut stream: Box<dyn Stream>,
    container: &Container,
    request: Request,
    input: Option<&[u8]>,
) -> Result<T, Fault> {
    let exchange = async {
        handshake::greet(&mut stream, &container.task.key).await?;
        let ((sender, mut receiver), mut json) = (channel::open(stream, Side::Host, SMALLEST_WINDOW), Vec::new());
        sender.send_message(&Envelope { setup: None, request }).await?;
        if let Some(input) = input {
            // A guest that wants no more input says why in its answer.
            let _ = sender.send(Tag::Data, input).await.and(sender.end().await);
        }
        while json.len() <= MAX_MESSAGE_BYTES {
            match receiver.receive().await? {
                Frame { tag: Tag::Data, data } => json.extend(data),
                refusal @ Frame { tag: Tag::Error, .. } => return Ok(Err(refusal.parse::<Refusal>()?)),
                _ => break,
            }
        }
        // The parser's error is left out, since it would quote the guest.
        serde_json::from_slice(&json).map(Ok).map_err(|_| io::Error::other("its answer cannot be read"))
    };
    let answer = timeout(ANSWER_DEADLINE, exchange).await.map_err(unavailable)?.map_err(unavailable)?;
    answer.map_err(|it| {
        Fault::new(FaultKind::PathRefused, it.message.chars().take(MAX_REFUSAL_CHARACTERS).collect::<String>())
    })
}

impl Cluster {
    /// The container, if an instance of it is running, whether or not its command has been launched.
    pub(crate) async fn require_instance(&self, name: &str) -> Result<Container, Fault> {
        let container = self.require(name).await?;
        let allocations = self.allocations(&container.job).await?.value;
        container.running_in(&allocations).ok_or_else(not_running)?;
        Ok(container)
    }

    pub(crate) async fn sample_stats(&self, name: &str) -> Result<Stats, Fault> {
        let container = self.require_launched(name).await?;
        let Usage { cores, memory_bytes, cache_bytes, processes, at_ms } =
            ask(&container, Request::Usage, None).await?;
        let started_ms = container.record.instance.as_ref().map_or(at_ms, |instance| instance.started / 1_000_000);
        Ok(Stats {
            cpu: (cores.max(0.0) * 1000.0).round() / 1000.0,
            memory_bytes,
            memory_limit_bytes: u64::from(container.record.config.max_mib) << 20,
            cache_bytes,
            disk_bytes: None,
            disk_limit_bytes: None,
            processes,
            uptime_seconds: at_ms.saturating_sub(started_ms).max(0) as f64 / 1000.0,
        })
    }

    async fn require_launched(&self, name: &str) -> Result<Container, Fault> {
        Some(self.require_instance(name).await?).filter(Container::was_launched).ok_or_else(not_running)
    }
}

#[async_trait::async_trait]
impl Exec for Cluster {
    async fn arch(&self) -> Result<Arch, Fault> {
        Ok(self.spec.arch())
    }

    /// The container's first process starts the guest, so this only waits for it.
    async fn start_guest(&self, container: &str, _: &'static [u8], _: &str) -> Result<(), Fault> {
        dial_patiently(&self.require_launched(container).await?).await.map(drop)
    }

    async fn dial_guest(&self, container: &str) -> Result<Option<Box<dyn Stream>>, Fault> {
        dial(&self.require_launched(container).await?).await
    }
}

/// A container that is not running has no files.
#[async_trait::async_trait]
impl Files for Cluster {
    /// The only folders that are written are volumes' own, which the container's first process hands over.
    async fn write(&self, container: &str, entries: Vec<Entry>) -> Result<(), Fault> {
        let container = self.require_instance(container).await?;
        for Entry { path, mode, content } in entries {
            let Some((_, pieces)) = content else { continue };
            let bytes = pieces.try_collect::<Vec<_>>().await.map_err(unavailable)?.concat();
            ask::<()>(&container, Request::Upload { path: format!("/{path}"), mode }, Some(&bytes)).await?;
        }
        Ok(())
    }

    async fn unpack(&self, _: &str, _: &ContainerPath, _: Vec<Member>) -> Result<(), Fault> {
        Err(not_running())
    }

    async fn read(&self, _: &str, _: &ContainerPath) -> Result<Option<Archive>, Fault> {
        Err(not_running())
    }
}
