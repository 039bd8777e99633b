//! Limits on disk that the node's kernel enforces. A volume gets a file system of its own, which `hard_limits.sh` makes.
//! A root filesystem gets a quota, where Docker's folder is on XFS with project quotas.

use crate::fault::{of_ssh, within};
use crate::volumes::WALK_DEADLINE;
use crate::{DockerNode, READ_DEADLINE, labels, seccomp};
use bollard::models::{ContainerCreateBody, ContainerInspectResponse, SystemInfo};
use davit_runtime::{Fault, FaultKind, TaskConfig};
use davit_shared::model::id::Id;
use davit_shared::model::spec::Memory;
use davit_ssh::Link;
use std::collections::{BTreeMap, HashMap};
use tokio::time::timeout;

/// A login that cannot become root has no hard limits to look after.
const AS_ROOT: &str = r#"[ "$(id -u)" = 0 ] && exec "$@"; sudo -n true 2>/dev/null || exit 0; exec sudo -n "$@""#;
const HAS_PROJECT_QUOTAS: &str = r#"findmnt -n -o OPTIONS --target "$1" | tr , '\n' | grep -qx prjquota"#;
const SIZE_OPTION: &str = "size";

fn is_overlay_on_xfs(info: &SystemInfo) -> bool {
    let is_xfs = |pair: &Vec<String>| *pair == ["Backing Filesystem", "xfs"];
    info.driver.as_deref() == Some("overlay2") && info.driver_status.iter().flatten().any(is_xfs)
}

impl DockerNode {
    pub(super) async fn docker_root(&self) -> Result<&str, Fault> {
        let read = async || Ok(within(READ_DEADLINE, self.docker.info()).await?.docker_root_dir.unwrap_or_default());
        self.docker_root.get_or_try_init(read).await.map(String::as_str)
    }

    /// `davit dev` mounts nothing on its user's machine.
    async fn run_hard_limits(&self, action: &str, arguments: &[&str]) -> Result<String, Fault> {
        if matches!(self.link, Link::Local) {
            return Ok(String::new());
        }
        let script = ["sh", "-c", include_str!("hard_limits.sh"), "sh", action, self.docker_root().await?];
        let ran = timeout(WALK_DEADLINE, self.link.shell(AS_ROOT, &[&script, arguments].concat())).await;
        let ran = ran.map_err(|_| Fault::new(FaultKind::Engine, "setting a limit on disk took too long"))?;
        match ran.map_err(of_ssh)? {
            ran if ran.succeeded => Ok(ran.output),
            ran => {
                Err(Fault::new(FaultKind::Engine, format!("could not {action} a disk: {:.2000}", ran.output.trim())))
            }
        }
    }

    /// Mounts the volumes that have a file system of their own, which a restart of the node has unmounted. Answers with
    /// their limits, by name. One that is being filled has none yet.
    pub(super) async fn mount_volumes(&self) -> Result<BTreeMap<String, Option<Memory>>, Fault> {
        let printed = self.run_hard_limits("mount", &[]).await?;
        let volumes = printed.lines().filter_map(|line| line.strip_prefix("volume ")?.split_once(' '));
        Ok(volumes.map(|(name, mib)| (name.into(), mib.parse().ok().map(|mib| Memory { mib }))).collect())
    }

    /// Gives a volume a file system that can hold `size`, if no container is running with it and the node can.
    pub(super) async fn make_file_system(&self, volume: &Id, size: Memory) -> Result<(), Fault> {
        let mut filters = labels::mounting(labels::any(), volume);
        filters.insert("status".into(), vec!["running".into(), "paused".into()]);
        if self.list_containers(filters).await?.is_empty() {
            self.run_hard_limits("make", &[volume.as_str(), &size.mib.to_string()]).await?;
        }
        Ok(())
    }

    /// A file system has to have some size, so one with no limit is as large as the node's disk.
    pub(super) async fn set_volume_limit(&self, volume: &Id, size: Option<Memory>) -> Result<(), Fault> {
        let mib = match size {
            Some(size) => Some(size.mib.into()),
            None => self.link.disk(self.docker_root().await?).await.map(|disk| disk.total),
        };
        let Some(mib) = mib else { return Ok(()) };
        self.run_hard_limits("limit", &[volume.as_str(), &mib.to_string()]).await.map(drop)
    }

    /// Runs Docker's removal of a volume, which cannot remove a folder that is mounted on.
    pub(super) async fn remove_with_file_system(
        &self,
        volume: &Id,
        remove: impl Future<Output = Result<(), Fault>>,
    ) -> Result<(), Fault> {
        self.run_hard_limits("unmount", &[volume.as_str()]).await?;
        match remove.await {
            Ok(()) => self.remove_file_system(volume).await,
            Err(fault) => self.run_hard_limits("remount", &[volume.as_str()]).await.and(Err(fault)),
        }
    }

    /// Deletes the file system of a volume that Docker no longer has.
    pub(super) async fn remove_file_system(&self, volume: &Id) -> Result<(), Fault> {
        self.run_hard_limits("remove", &[volume.as_str()]).await.map(drop)
    }

    /// Whether Docker can put a quota on a container's root filesystem. Under `davit dev` one could not be changed.
    pub(super) async fn has_quotas(&self) -> Result<bool, Fault> {
        let find = async || {
            if matches!(self.link, Link::Local) || !is_overlay_on_xfs(&within(READ_DEADLINE, self.docker.info()).await?)
            {
                return Ok(false);
            }
            let ran = timeout(READ_DEADLINE, self.link.shell(HAS_PROJECT_QUOTAS, &[self.docker_root().await?])).await;
            let ran = ran.map_err(|_| Fault::new(FaultKind::TimedOut, "`findmnt` did not finish in time"))?;
            Ok(ran.map_err(of_ssh)?.succeeded)
        };
        self.has_quotas.get_or_try_init(find).await.copied()
    }

    /// Has Docker make an XFS project for the container. Its real limit comes before it starts, so that it can first be given
    /// files that are over that.
    pub(super) async fn add_quota(&self, body: &mut ContainerCreateBody, task: &TaskConfig) -> Result<(), Fault> {
        if !self.has_quotas().await? {
            return Ok(());
        }
        let host = body.host_config.get_or_insert_default();
        host.storage_opt = task.disk_limit.map(|_| HashMap::from([(SIZE_OPTION.into(), "1P".into())]));
        let profile = self.seccomp_profile(task.monitor, &task.owner.installation).await?;
        let option = profile.map(|profile| format!("seccomp={}", seccomp::without_project_changes(profile)));
        host.security_opt.get_or_insert_default().extend(option);
        Ok(())
    }

    /// Changes the quota of a container that was made with one.
    pub(super) async fn set_quota(
        &self,
        container: &ContainerInspectResponse,
        limit: Option<Memory>,
    ) -> Result<(), Fault> {
        let options = container.host_config.as_ref().and_then(|host| host.storage_opt.as_ref());
        let layer = container.graph_driver.as_ref().and_then(|driver| driver.data.get("UpperDir"));
        if let Some(layer) = layer.filter(|_| options.is_some_and(|options| options.contains_key(SIZE_OPTION))) {
            self.run_hard_limits("quota", &[layer, &limit.map_or(0, |limit| limit.mib).to_string()]).await?;
        }
        Ok(())
    }
}
