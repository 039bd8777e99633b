//! Runs the egress proxy, in a container that has the node's own network and no capabilities. A node gets one when a
//! container there first needs it. Docker restarts it, so it outlasts every sidecar.

use crate::fault::{OrAbsent, within};
use crate::{CHANGE_DEADLINE, DockerNode, POLL, READ_DEADLINE, labels, logs, own_images};
use bollard::models::{ContainerCreateBody, HostConfig, RestartPolicy, RestartPolicyNameEnum};
use davit_egress::control::{Command, MAX_MESSAGE_BYTES, PORT_VARIABLE, Ports, Request, TOKEN_VARIABLE, Versions};
use davit_runtime::{Fault, FaultKind, Helper};
use davit_shared::model::id::Id;
use davit_shared::model::id::random_secret;
use serde::de::DeserializeOwned;
use std::io;
use std::net::Ipv4Addr;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::{Instant, sleep, timeout};

const REPOSITORY: &str = "davit.invalid/proxy";
const PROGRAM_PATH: &str = "/proxy";
/// Linux's ports for outgoing connections end below this one.
const FIRST_PORT: u16 = 61_000;
const PORT_SETS: u16 = 1000;
const MAX_MEMORY_BYTES: i64 = 2 << 30;

/// Installations that share a node have different ports.
pub fn ports(installation: &Id) -> Ports {
    let digest = blake3::hash(installation.as_str().as_bytes());
    let set = u16::from_be_bytes([digest.as_bytes()[0], digest.as_bytes()[1]]) % PORT_SETS;
    Ports::from_first(FIRST_PORT + set * Ports::COUNT)
}

fn name(installation: &Id) -> String {
    format!("{}-proxy", installation.to_name())
}

/// A proxy that is running.
#[derive(Clone)]
pub struct Proxy {
    token: String,
    port: u16,
    image: String,
}

impl DockerNode {
    pub(super) async fn find_proxy(&self, installation: &Id) -> Result<Option<Proxy>, Fault> {
        Ok(self.running_helper(&name(installation)).await?.and_then(|config| {
            let token =
                config.env?.iter().find_map(|it| Some(it.strip_prefix(TOKEN_VARIABLE)?.strip_prefix('=')?.into()))?;
            Some(Proxy { token, port: ports(installation).control, image: config.image? })
        }))
    }

    pub(super) async fn ask_proxy<T: DeserializeOwned>(&self, proxy: &Proxy, command: Command) -> Result<T, Fault> {
        let request = serde_json::to_string(&Request { token: proxy.token.clone(), command });
        let ask = async {
            let (mut stream, mut answer) =
                (self.link.dial((Ipv4Addr::LOCALHOST, proxy.port).into()).await?, Vec::new());
            stream.write_all((request? + "\n").as_bytes()).await?;
            BufReader::new(stream.take(MAX_MESSAGE_BYTES)).read_until(b'\n', &mut answer).await?;
            io::Result::Ok(serde_json::from_slice(&answer)?)
        };
        let answer = timeout(READ_DEADLINE, ask).await.map_err(Into::into).flatten();
        answer.map_err(|why| Fault::new(FaultKind::NoFirewall, format!("its egress proxy does not answer: {why}")))
    }

    pub(super) fn known_proxy(&self) -> MutexGuard<'_, Option<(Proxy, Versions)>> {
        self.proxy.lock().expect("no holder panics")
    }

    /// The proxy and its policies, if it is running and answers.
    pub(super) async fn read_proxy(&self, installation: &Id) -> Result<Option<(Proxy, Versions)>, Fault> {
        let found = match self.find_proxy(installation).await? {
            Some(proxy) => self.ask_proxy(&proxy, Command::List).await.ok().map(|versions| (proxy, versions)),
            None => None,
        };
        *self.known_proxy() = found.clone();
        Ok(found)
    }

    /// Whether the proxy is of another build. That is said once a connection, so that sidecars of two releases do not
    /// keep replacing each other's.
    pub(super) async fn is_proxy_outdated(
        &self,
        installation: &Id,
        proxy: &Proxy,
        helper: &Helper,
    ) -> Result<bool, Fault> {
        if self.has_checked_proxy.swap(true, Ordering::Relaxed) {
            return Ok(false);
        }
        Ok(own_images::name(REPOSITORY, installation, &self.files_of(helper, PROGRAM_PATH).await?) != proxy.image)
    }

    async fn create_proxy(&self, installation: &Id, helper: &Helper) -> Result<(), Fault> {
        let variables = [(TOKEN_VARIABLE, random_secret()), (PORT_VARIABLE, ports(installation).traffic.to_string())];
        let body = ContainerCreateBody {
            image: Some(
                self.ensure_own_image(REPOSITORY, installation, &self.files_of(helper, PROGRAM_PATH).await?).await?,
            ),
            entrypoint: Some(vec![PROGRAM_PATH.into()]),
            env: Some(variables.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            labels: Some(labels::of_proxy(installation)),
            stop_signal: Some("SIGKILL".into()),
            host_config: Some(HostConfig {
                network_mode: Some("host".into()),
                userns_mode: Some("host".into()),
                cap_drop: Some(vec!["ALL".into()]),
                security_opt: Some(vec!["no-new-privileges".into()]),
                restart_policy: Some(RestartPolicy { name: Some(RestartPolicyNameEnum::ALWAYS), ..Default::default() }),
                ulimits: self.open_files_limit().await?.map(|limit| vec![limit]),
                memory: Some(MAX_MEMORY_BYTES),
                log_config: Some(logs::config(false)),
                ..Default::default()
            }),
            ..Default::default()
        };
        match self.create_named(name(installation), body).await {
            Err(fault) if fault.kind == FaultKind::NameTaken => Ok(()),
            created => created.map(drop),
        }
    }

    /// A proxy that is only starting refuses at once.
    async fn is_hung(&self, proxy: &Proxy) -> bool {
        timeout(READ_DEADLINE / 2, self.ask_proxy::<Versions>(proxy, Command::List)).await.is_err()
    }

    /// Starts the proxy, and waits until it answers.
    pub(super) async fn start_proxy(&self, installation: &Id, helper: &Helper) -> Result<(), Fault> {
        let name = name(installation);
        match self.find_proxy(installation).await? {
            None => self.create_proxy(installation, helper).await?,
            Some(proxy) if self.is_hung(&proxy).await => self.signal(&name, "SIGKILL".into()).await?,
            Some(_) => {}
        }
        let began = Instant::now();
        while self.read_proxy(installation).await?.is_none() {
            if began.elapsed() > READ_DEADLINE {
                let why = format!("its egress proxy does not start; `docker logs {name}` there says why");
                return Err(Fault::new(FaultKind::NoFirewall, why));
            }
            within(CHANGE_DEADLINE, self.docker.start_container(&name, None).or_absent()).await?;
            sleep(POLL).await;
        }
        Ok(())
    }

    pub(super) async fn remove_proxy(&self, installation: &Id) -> Result<(), Fault> {
        self.remove_container(&name(installation)).await?;
        self.remove_own_images(REPOSITORY, installation).await
    }
}
