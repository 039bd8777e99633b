//! What a look at a node means for its state. No I/O.
//!
//! One failed check changes no state, though new work already avoids the node. Two make it `degraded`,
//! and half a minute of them `offline`. It takes two good checks to come back.

use super::Defect;
use davit_runtime::{Fault, FaultKind};
use davit_shared::model::api::{Failure, NodeStatus};
use davit_shared::model::record::Record;
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Phase, State};
use davit_shared::policy::disk::{is_filling, is_full};
use std::time::Duration;

const CHECKS_TO_CHANGE: u32 = 2;
const OFFLINE_AFTER: Duration = Duration::from_secs(30);
const CONFIRM: Duration = Duration::from_secs(2);
const FAILING_RECHECK: Duration = Duration::from_secs(5);
/// The longest pause after a refused login, since sshd bans a source that keeps failing to log in.
const REFUSED_RECHECK: Duration = Duration::from_secs(60);
const DISK_RECHECK: Duration = Duration::from_secs(30);

pub struct Check<'a> {
    pub record: &'a Record,
    /// Why the check failed, or `None` if the node was reached.
    pub fault: Option<&'a Fault>,
    pub defect: Option<&'a Defect>,
    /// Whether a user is waiting for the node to join, in which case one good check is enough.
    pub asked: bool,
    /// The public half of this sidecar's SSH key.
    pub ssh_key: Option<&'a str>,
    pub lost_after: Duration,
    pub now: Moment,
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub state: State,
    pub error: Option<Failure>,
    pub lost: bool,
    pub look_again: Option<Duration>,
}

/// Decides the node's state from a check, and updates the counts of checks in `status`.
pub fn judge(check: &Check<'_>, status: &mut NodeStatus) -> Verdict {
    match check.fault {
        Some(fault) => failed(check, fault, status),
        None => passed(check, status),
    }
}

fn failed(check: &Check<'_>, fault: &Fault, status: &mut NodeStatus) -> Verdict {
    (status.checks_passed, status.checks_failed) = (0, status.checks_failed.saturating_add(1));
    let failing_for = check.now.since((*status.failing_since.get_or_insert(check.now.into())).into());
    let confirmed = status.checks_failed >= CHECKS_TO_CHANGE;
    let state = match &check.record.state {
        State::Joining if check.asked => State::Joining,
        State::Joining | State::Offline => State::Offline,
        _ if fault.is_permanent() || confirmed && failing_for >= OFFLINE_AFTER.min(check.lost_after) => State::Offline,
        _ if confirmed => State::Degraded,
        unchanged => unchanged.clone(),
    };
    // A sidecar that has lost its key, or been given another, has learnt nothing about the node's containers.
    let blames_node = match fault.kind {
        FaultKind::NotConfigured => false,
        FaultKind::LoginRefused => status.accepted_key.as_deref().is_some_and(|key| Some(key) == check.ssh_key),
        _ => true,
    };
    let lost = state == State::Offline && blames_node && failing_for >= check.lost_after;
    let until_lost = if blames_node && !lost { check.lost_after.saturating_sub(failing_for) } else { Duration::MAX };
    Verdict {
        lost,
        state,
        error: Some(fault.failure(Phase::Connect, &check.record.name)),
        look_again: Some(match fault.kind {
            FaultKind::LoginRefused | FaultKind::HostKeyChanged => until_lost.clamp(CONFIRM, REFUSED_RECHECK),
            _ if confirmed => FAILING_RECHECK,
            _ => CONFIRM,
        }),
    }
}

fn passed(check: &Check<'_>, status: &mut NodeStatus) -> Verdict {
    (status.checks_failed, status.failing_since) = (0, None);
    status.checks_passed = (status.checks_passed + 1).min(CHECKS_TO_CHANGE);
    let record = check.record;
    let degraded = |code, why: String, look_again| {
        let error = Some(Failure::new(Phase::Connect, code, format!("node {}: {why}", record.name)));
        Verdict { state: State::Degraded, error, lost: false, look_again: Some(look_again) }
    };
    let was_full = record.error.as_ref().is_some_and(|error| error.code == "disk_full");
    let is_recovering =
        matches!(record.state, State::Degraded | State::Offline) && status.checks_passed < CHECKS_TO_CHANGE;
    if let Some(defect) = check.defect {
        return degraded(defect.code(), defect.to_string(), FAILING_RECHECK);
    }
    match (record.node().skipped_until.filter(|until| *until > check.now), status.disk) {
        (Some(until), _) => degraded(
            "node_timing_out",
            "calls to Docker keep timing out, so it is skipped for now".into(),
            until.since(check.now),
        ),
        (_, Some(disk)) if is_full(disk) || was_full && is_filling(disk) => degraded(
            "disk_full",
            format!("Docker's disk is {}% full, with {} MiB free", disk.used_percent, disk.free),
            DISK_RECHECK,
        ),
        _ if is_recovering && !check.asked => {
            Verdict { state: record.state.clone(), error: None, lost: false, look_again: Some(CONFIRM) }
        }
        _ => Verdict { state: State::Healthy, error: None, lost: false, look_again: None },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use davit_shared::model::api::Disk;

    /// Runs one check each 10 s. `.` passes, `x` gets no answer, `k` has its login refused, `w` too but with a key that
    /// is new to the node, and a digit `n` passes with the disk `82 + n` percent full. Returns the first letter of the
    /// node's state after each check, or `L` if the node is lost.
    fn states(checks: &str) -> String {
        let mut record = Record { state: State::Healthy, ..Record::new("_system:node:node_1".into(), "n", Moment(0)) };
        let mut status = NodeStatus::default();
        let step = |(number, finding): (usize, char)| {
            let kind = [('x', FaultKind::Unreachable), ('k', FaultKind::LoginRefused), ('w', FaultKind::LoginRefused)]
                .into_iter()
                .find(|(mark, _)| *mark == finding);
            let fault = kind.map(|(_, kind)| Fault::new(kind, "why"));
            status.disk = finding.to_digit(10).map(|digit| Disk { used_percent: 82 + digit, free: 100, total: 1000 });
            let (now, lost_after) = (Moment(number as i64 * 10_000), Duration::from_secs(50));
            status.accepted_key = Some("right".into());
            let ssh_key = Some(if finding == 'w' { "wrong" } else { "right" });
            let verdict = judge(
                &Check { record: &record, fault: fault.as_ref(), defect: None, asked: false, ssh_key, lost_after, now },
                &mut status,
            );
            (record.state, record.error) = (verdict.state, verdict.error);
            if verdict.lost { 'L' } else { record.state.as_str().chars().next().unwrap() }
        };
        checks.chars().enumerate().map(step).collect()
    }

    #[test]
    fn a_node_changes_state_only_when_the_change_has_lasted() {
        assert_eq!(states("x.x.x.x."), "hhhhhhhh");
        assert_eq!(states("xx.x.x.."), "hddddddh");
        assert_eq!(states("xxxxxxx.."), "hddooLLoh");
        assert_eq!(states("kkkkkkkk"), "hddooLLL");
        assert_eq!(states("wwwwwwww"), "hddooooo");
        assert_eq!(states("787478327"), "hddddddhh");
    }
}
