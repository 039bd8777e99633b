//! How many files a container may have open. Docker 29's own default is 1,024, which many servers outgrow.

use crate::fault::of_ssh;
use crate::{DockerNode, READ_DEADLINE};
use bollard::models::ResourcesUlimits;
use davit_runtime::{Fault, FaultKind};
use tokio::time::timeout;

/// The limit that Docker gave before version 29, which is also the most that Linux allows by default.
const WANTED: i64 = 1 << 20;
/// Prints the hard limit of each of the engine's processes, or else the login's limit. A container can give a process
/// any name, but such a process has more than one number in `NSpid`.
const HARD_LIMITS: &str = r#"
    for name in $(grep -lxE 'dockerd|containerd' /proc/[0-9]*/comm 2>/dev/null); do
      grep -qE '^NSpid:[[:space:]]*[0-9]+$' "${name%comm}status" && awk '/^Max open files/ { print $5 }' "${name%comm}limits"
    done 2>/dev/null | grep . || ulimit -Hn"#;

impl DockerNode {
    /// A container's limit on open files. It is no more than the engine's own, since with a higher limit a container
    /// may fail to start. `None` if the node cannot say.
    pub(super) async fn open_files_limit(&self) -> Result<Option<ResourcesUlimits>, Fault> {
        let ask = async || {
            let ran = timeout(READ_DEADLINE, self.link.shell(HARD_LIMITS, &[])).await;
            let ran = ran.map_err(|_| Fault::new(FaultKind::TimedOut, "the node's shell did not answer in time"))?;
            let ran = ran.map_err(of_ssh)?;
            let limit = |line: &str| if line == "unlimited" { Some(WANTED) } else { line.parse().ok() };
            Ok::<_, Fault>(ran.output.lines().filter_map(limit).min().map(|lowest| lowest.min(WANTED)))
        };
        let limit = *self.open_files.get_or_try_init(ask).await?;
        Ok(limit.map(|_| ResourcesUlimits { name: Some("nofile".into()), soft: limit, hard: limit }))
    }
}
