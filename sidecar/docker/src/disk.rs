//! How full the disks are that an engine fills.

use crate::DockerNode;
use bollard::models::SystemInfo;
use davit_shared::model::api::Disk;
use davit_shared::policy::disk::is_filling;
use std::cmp::Reverse;

/// Prints the `root` of containerd's settings. Docker's API does not say where that is.
const CONTAINERD_ROOT: &str =
    r#"sed -n "/^\[/q; s/^ *root *= *[\"']\([^\"']*\).*/\1/p" /etc/containerd/config.toml 2>/dev/null"#;
const DEFAULT_CONTAINERD_ROOT: &str = "/var/lib/containerd";

/// A containerd that dockerd has started itself keeps its files under Docker's own folder.
fn keeps_layers_elsewhere(info: &SystemInfo) -> bool {
    let uses_store = info.driver_status.iter().flatten().flatten().any(|word| word == "io.containerd.snapshotter.v1");
    let address = info.containerd.as_ref().and_then(|containerd| containerd.address.as_deref());
    uses_store && !address.is_some_and(|address| address.contains("/docker/containerd/"))
}

impl DockerNode {
    /// With the containerd image store, images and containers' files can be on another disk than volumes. The usage
    /// then comes from the disk that is nearer to full, and `total` is still the size of the volumes' disk.
    pub(super) async fn fullest_disk(&self, info: &SystemInfo) -> Option<Disk> {
        let own = self.link.disk(info.docker_root_dir.as_deref()?).await?;
        let layers = if keeps_layers_elsewhere(info) { self.containerd_disk().await } else { None };
        let urgency =
            |disk: &Disk| (is_filling(*disk), is_filling(*disk).then_some(disk.used_percent), Reverse(disk.free));
        let fuller = layers.filter(|layers| urgency(layers) > urgency(&own)).unwrap_or(own);
        Some(Disk { total: own.total, ..fuller })
    }

    async fn containerd_disk(&self) -> Option<Disk> {
        let configured = self.link.shell(CONTAINERD_ROOT, &[]).await.ok()?.output;
        let root = configured.lines().rfind(|line| line.starts_with('/'));
        self.link.disk(root.unwrap_or(DEFAULT_CONTAINERD_ROOT)).await
    }
}
