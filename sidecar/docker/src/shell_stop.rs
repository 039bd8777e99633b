//! Gets the stop signal to an app that runs behind a shell. `shell_stop.sh` says how.

use crate::fault::{OrAbsent, within};
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE};
use bollard::query_parameters::TopOptions;
use davit_runtime::Fault;
use futures_util::TryStreamExt;
use std::time::Duration;
use tokio::time::timeout;

/// The script is run by the image's `sh`, which could be anything.
const SCRIPT_DEADLINE: Duration = Duration::from_secs(5);

/// Linux's number for the signal. `None` for a signal that no app can handle, or that is not listed here.
fn signal_number(name: &str) -> Option<u8> {
    match name.to_uppercase().trim_start_matches("SIG") {
        "HUP" | "1" => Some(1),
        "INT" | "2" => Some(2),
        "QUIT" | "3" => Some(3),
        "USR1" | "10" => Some(10),
        "USR2" | "12" => Some(12),
        "TERM" | "15" => Some(15),
        "WINCH" | "28" => Some(28),
        _ => None,
    }
}

fn is_shell(command: &str) -> bool {
    let program = command.split(' ').next().and_then(|path| path.rsplit('/').next());
    matches!(program, Some("sh" | "ash" | "dash" | "bash"))
}

impl DockerNode {
    /// Listing the container's processes costs less than the exec that it may spare. A script is listed under the shell
    /// that runs it.
    async fn may_run_shell(&self, id: &str) -> bool {
        let listed = within(READ_DEADLINE, self.docker.top_processes(id, None::<TopOptions>)).await;
        let Some(processes) = listed.ok().and_then(|listed| listed.processes) else { return true };
        processes.iter().filter_map(|columns| columns.last()).any(|command| is_shell(command))
    }

    /// Signals an app that runs behind a shell, and does not wait for the app. Call this just before the engine sends
    /// the stop signal. Answers with the stop signal's name, or `None` if the container is not running.
    pub(super) async fn signal_behind_shell(&self, id: &str, wanted: Option<&str>) -> Result<Option<String>, Fault> {
        let found = within(CHANGE_DEADLINE, self.docker.inspect_container(id, None).or_absent()).await?;
        let Some(container) = found.filter(crate::inspect::is_running) else {
            return Ok(None);
        };
        // The engine takes gVisor's process ids for the node's, and so lists the wrong processes.
        let can_list = !crate::gvisor::runs(&container);
        let made_with = container.config.and_then(|config| config.stop_signal).filter(|name| !name.is_empty());
        let name = match (wanted, made_with, &container.image) {
            (Some(wanted), ..) => Some(wanted.into()),
            // The container's own may be one that its spec has since dropped.
            (None, Some(_), Some(image)) => {
                let image = within(READ_DEADLINE, self.docker.inspect_image(image).or_absent()).await?;
                image.and_then(|image| image.config?.stop_signal).filter(|name| !name.is_empty())
            }
            (None, made_with, _) => made_with,
        };
        let name = name.unwrap_or_else(|| "SIGTERM".into());
        let Some(signal) = signal_number(&name) else { return Ok(Some(name)) };
        if can_list && !self.may_run_shell(id).await {
            return Ok(Some(name));
        }
        let has_init = container.host_config.and_then(|host| host.init) == Some(true);
        let command = ["sh", "-c", include_str!("shell_stop.sh"), "sh", &signal.to_string(), &has_init.to_string()];
        let run = async { self.attach(id, &command, None).await?.output.try_for_each(async |_| Ok(())).await };
        // The stop goes ahead in any case.
        if !matches!(timeout(SCRIPT_DEADLINE, run).await, Ok(Ok(()))) {
            tracing::debug!(container = id, "could not pass the stop signal on to what its shell runs");
        }
        Ok(Some(name))
    }
}
