//! Runs the archiver in a helper container, which has the node's root mounted and no network. The container lasts as
//! long as its stdin is open, and removes itself.

use crate::archiver_pipe::Pipe;
use crate::fault::{of_docker, within};
use crate::{CHANGE_DEADLINE, DockerNode, labels, own_images, places};
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig};
use bollard::query_parameters::AttachContainerOptions;
use davit_archiver::{HOST, LINGERS, Reply, Request};
use davit_runtime::{Archiver, Exec, Fault, FaultKind, Place, Program};
use davit_shared::model::id::Id;
use futures_util::{StreamExt, TryStreamExt};
use std::io;
use std::time::Duration;
use tokio::time::{Instant, timeout};
use tokio_util::io::StreamReader;

const REPOSITORY: &str = "davit.invalid/archiver";
const PROGRAM_PATH: &str = "archiver";
/// Enough to read and write any file with any attribute. Overlayfs's own attributes take `SYS_ADMIN`.
const CAPABILITIES: &[&str] =
    &["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD", "SETFCAP", "SYS_ADMIN", "SYS_CHROOT"];
/// A helper container that has not been started in this long was left by a sidecar that died.
const ABANDONED_AFTER_SECONDS: i64 = 120;
const CLOSE_DEADLINE: Duration = Duration::from_secs(1);

struct Connection<'a> {
    node: &'a DockerNode,
    pipe: Pipe,
}

fn body(image: String, installation: &Id, docker_root: &str) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image),
        entrypoint: Some(vec![format!("/{PROGRAM_PATH}"), HOST.into()]),
        labels: Some(labels::of_archiver(installation)),
        open_stdin: Some(true),
        stdin_once: Some(true),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        network_disabled: Some(true),
        host_config: Some(HostConfig {
            auto_remove: Some(true),
            // Docker shares the mounts under its own folder, even where the node's root does not. Volumes are among them.
            binds: Some(vec![format!("/:{HOST}"), format!("{docker_root}:{HOST}{docker_root}")]),
            network_mode: Some("none".into()),
            cap_drop: Some(vec!["ALL".into()]),
            cap_add: Some(CAPABILITIES.iter().map(ToString::to_string).collect()),
            security_opt: Some(vec!["no-new-privileges".into(), "label=disable".into()]),
            // If the node runs out of memory, a copy is what can best be done again.
            oom_score_adj: Some(1000),
            userns_mode: Some("host".into()),
            // Users' files pass through stdout.
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

impl DockerNode {
    async fn start_archiver(&self, installation: &Id, program: Program) -> Result<Pipe, Fault> {
        let files = [(PROGRAM_PATH, program(self.arch().await?)?)];
        let image = own_images::name(REPOSITORY, installation, &files);
        let body = body(image.clone(), installation, self.docker_root().await?);
        let create = || within(CHANGE_DEADLINE, self.docker.create_container(None, body.clone()));
        let id = match create().await {
            Err(fault) if fault.kind == FaultKind::ImageMissing => {
                self.import_own_image(&image, &files).await?;
                create().await?.id
            }
            created => created?.id,
        };
        let streams = AttachContainerOptions { stdin: true, stdout: true, stream: true, ..Default::default() };
        let AttachContainerResults { output, input } =
            within(CHANGE_DEADLINE, self.docker.attach_container(&id, Some(streams))).await?;
        within(CHANGE_DEADLINE, self.docker.start_container(&id, None)).await?;
        let output = output.map_ok(LogOutput::into_bytes).map_err(|error| io::Error::other(of_docker(error)));
        Ok(Pipe::new(input, StreamReader::new(output.boxed())))
    }

    /// Uses the archiver that this connection last used, if that is still running.
    pub(super) async fn connect_archiver(
        &self,
        installation: &Id,
        program: Program,
    ) -> Result<Box<dyn Archiver + '_>, Fault> {
        let idle = self.idle_archiver.lock().expect("no holder panics").take();
        let mut idle =
            idle.filter(|(_, since)| since.elapsed() < LINGERS / 2).map(|(pipe, _)| Connection { node: self, pipe });
        if let Some(connection) = &mut idle
            && !connection.answers().await
        {
            idle = None;
        }
        Ok(Box::new(match idle {
            Some(connection) => connection,
            None => Connection { node: self, pipe: self.start_archiver(installation, program).await? },
        }))
    }

    /// Removes the helper containers that were never started or, with `all`, each of them and their images.
    pub(super) async fn remove_archivers(&self, installation: &Id, all: bool) -> Result<(), Fault> {
        let mut filters = labels::archivers(installation);
        filters.extend((!all).then(|| ("status".into(), vec!["created".into()])));
        let before = jiff::Timestamp::now().as_second() - ABANDONED_AFTER_SECONDS;
        for container in self.list_containers(filters).await? {
            if let Some(id) = container.id.filter(|_| all || container.created.is_some_and(|at| at < before)) {
                self.remove_container(&id).await?;
            }
        }
        if all { self.remove_own_images(REPOSITORY, installation).await } else { Ok(()) }
    }
}

impl Connection<'_> {
    /// An archiver that was idle may have been removed, or its engine restarted.
    async fn answers(&mut self) -> bool {
        let ask = async {
            self.send(Request::Open { trees: Vec::new(), spool: None }).await?;
            while matches!(self.receive().await?, Reply::Working) {}
            Ok::<_, Fault>(())
        };
        matches!(timeout(CHANGE_DEADLINE, ask).await, Ok(Ok(())))
    }
}

#[async_trait::async_trait]
impl Archiver for Connection<'_> {
    async fn send(&mut self, request: Request<Place>) -> Result<(), Fault> {
        let located = async {
            let mut locations = Vec::new();
            for place in request.places() {
                locations.push(places::locate(self.node, place).await?);
            }
            Ok(request.at(locations))
        };
        self.pipe.send(located).await
    }

    async fn receive(&mut self) -> Result<Reply, Fault> {
        self.pipe.receive().await
    }

    async fn close(mut self: Box<Self>) {
        if matches!(timeout(CLOSE_DEADLINE, self.send(Request::Close)).await, Ok(Ok(()))) {
            *self.node.idle_archiver.lock().expect("no holder panics") = Some((self.pipe, Instant::now()));
        }
    }
}
