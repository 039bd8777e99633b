//! The wait for a bought server's bootstrap. The server's host key is learnt only from the bootstrap, since addresses
//! are reused and Hetzner does not say what the key is.

use crate::Work;
use davit_engine::WorkError;
use davit_runtime::{FaultKind, KnownNode};
use davit_shared::model::api::Failure;
use davit_shared::model::record::{FleetServer, Record};
use davit_shared::model::spec::JoinReport;
use davit_shared::model::vocabulary::Phase;
use std::time::Duration;

pub const BOOTSTRAP_FAILED: &str = "bootstrap_failed";

/// How often a node that awaits its bootstrap's report is looked at anyway. The report itself wakes the node.
const REPORT_RECHECK: Duration = Duration::from_secs(60);
const QUICKEST_LOOK: Duration = Duration::from_millis(500);
const SLOWEST_LOOK: Duration = Duration::from_secs(5);
/// The pause after a refused login, since sshd bans a source that keeps failing to log in.
const AFTER_REFUSAL: Duration = Duration::from_secs(30);

/// Returns the server's host key. Gives the lease back until the bootstrap has ended.
pub async fn host_key(
    work: &mut Work,
    record: &Record,
    node: &KnownNode,
    server: &FleetServer,
) -> Result<String, WorkError> {
    work.changes.phase = Some(Phase::Boot);
    let report = if server.reports {
        let report = work.services.store.join_report(&record.name).await?;
        report.ok_or_else(|| WorkError::waiting("its bootstrap to report to DAVIT_JOIN_URL", REPORT_RECHECK))?
    } else {
        look_for_report(work, record, node).await?
    };
    match (report.error, report.host_key) {
        (None, Some(key)) => Ok(key.to_string()),
        (error, _) => {
            let message = format!("its bootstrap failed: {}", error.as_ref().map_or("", |error| error.as_str()));
            Err(WorkError::failed(Failure::new(Phase::Boot, BOOTSTRAP_FAILED, message), true))
        }
    }
}

/// Reads the report over SSH. Its file is named after the node, so another machine that has the address is
/// not taken for the node.
async fn look_for_report(work: &Work, record: &Record, node: &KnownNode) -> Result<JoinReport, WorkError> {
    let target = node.spec.ssh.as_ref().ok_or_else(WorkError::needs_newer_sidecar)?;
    let pause = (work.now().since(record.created_at) / 4).clamp(QUICKEST_LOOK, SLOWEST_LOOK);
    let path = format!("/var/lib/davit/report-{}", record.name);
    let (text, presented) =
        work.interruptible(work.services.nodes.connector.read_file(target, &path)).await?.map_err(|fault| {
            let pause = if fault.kind == FaultKind::LoginRefused { AFTER_REFUSAL } else { pause };
            WorkError::waiting(format!("SSH to come up: {fault}"), pause)
        })?;
    let report =
        JoinReport::from_request(text.as_bytes()).map_err(|_| WorkError::waiting("its bootstrap to end", pause))?;
    Ok(JoinReport { host_key: presented.and_then(|key| key.parse().ok()), ..report })
}
