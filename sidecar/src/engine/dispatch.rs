//! Runs the code for a claimed resource's kind, and ends the lease with what came of it.

use super::endings::Endings;
use super::{Halt, Work, tasks};
use crate::node::NodeWork;
use crate::secrets::Vault;
use crate::workload::{FlowWork, ReplicaWork, SandboxWork, ServiceWork, SnapshotWork, VolumeWork, rollout, template};
use davit_shared::model::api::Failure;
use davit_shared::model::spec::{FleetSpec, Spec};
use davit_shared::model::vocabulary::{Kind, Phase, State};
use davit_shared::policy::sidecars::Dependency;
use davit_shared::store::{AfterFailure, Changes, Claim, Contents, Ending, Outcome};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;
use tracing::{Instrument, field};

const AFTER_STORE_ERROR: Duration = Duration::from_secs(1);
/// Failures that a sidecar with other store settings might not have had.
const STORE_FAILURES: [&str; 3] = ["store_failed", "snapshot_corrupt", "sidecar_not_configured"];

/// The work on one kind of resource, for the length of one lease.
pub trait Handler: Send {
    /// Plans and acts until there is nothing to do now.
    fn run(&mut self, work: &mut Work) -> impl Future<Output = Result<Outcome, Halt>> + Send;

    /// The generation has failed for good. The next `run` tidies up after it.
    fn park(&mut self, failure: Failure);
}

pub async fn run(mut work: Work, claim: Claim, endings: Arc<Endings>) {
    let mut contents = claim.contents();
    let span = tracing::info_span!("work", resource = %work.lease.resource, name = field::Empty, job = field::Empty, node = field::Empty);
    if let Some(Contents { snapshot, groups, nodes, .. }) = &mut contents {
        work.nodes = std::mem::take(nodes);
        let job = snapshot.job.as_ref().filter(|job| job.state.is_unfinished());
        work.has_job = job.is_some();
        span.record("name", snapshot.record.name.as_str());
        span.record("job", job.map(|job| job.id.as_str()));
        span.record("node", groups.first().map(|group| group.node.name.as_str()));
    }
    let (distrust, began) = (work.distrust(), Instant::now());
    let supervised = async {
        tokio::select! {
            biased;
            () = distrust => {
                tracing::warn!("the lease could not be kept; leaving the work to its next holder");
                "lost"
            }
            outcome = work_and_settle(&mut work, contents, &endings) => outcome,
        }
    };
    let outcome = supervised.instrument(span).await;
    work.services.metrics.lease_ended(&work.lease.resource.kind(), outcome, began.elapsed());
}

/// Names the outcome, for the metrics.
async fn work_and_settle(work: &mut Work, contents: Option<Contents>, endings: &Endings) -> &'static str {
    let ended = match contents {
        Some(contents) => by_kind(work, contents).await,
        None => Err(Halt::needs_newer_sidecar()),
    };
    let outcome = match ended {
        Ok(None) => return "retrying",
        Ok(Some(outcome)) | Err(Halt::Pause(outcome)) => outcome,
        Err(Halt::LeaseLost) => {
            tracing::warn!("the lease has passed to another holder");
            return "lost";
        }
        Err(Halt::Store(error)) => {
            tracing::warn!(%error, "a write failed");
            // It may have been made, so what is in memory cannot be trusted.
            work.changes = Changes::default();
            Outcome::Waiting { reason: format!("another try: {error}"), look_again: AFTER_STORE_ERROR, in_line: false }
        }
        Err(Halt::PassOn) => {
            let services = &work.services;
            services.pauses.begin(&work.lease.resource.kind(), services.options.tasks.heartbeat_interval);
            Outcome::HandBack
        }
        Err(Halt::Interrupted | Halt::Failed { .. }) => Outcome::HandBack,
    };
    settle(work, &outcome, endings).await
}

/// Tried until it is stored, or the lease runs out. Only the first try is with others, since one of them may be at fault.
async fn settle(work: &mut Work, outcome: &Outcome, endings: &Endings) -> &'static str {
    let state = work.changes.state.clone();
    let mut written = work
        .write(async |store, lease, changes| endings.settle(store, Ending::new(lease, changes, outcome)).await)
        .await;
    while let Err(Halt::Store(error)) = written {
        tracing::warn!(%error, "could not end the lease");
        tokio::time::sleep(AFTER_STORE_ERROR).await;
        written = work.write(async |store, lease, changes| store.settle(lease, changes, outcome).await).await;
    }
    let (name, reason) = match outcome {
        Outcome::Done { .. } => ("done", None),
        Outcome::Waiting { reason, .. } => ("waiting", Some(reason)),
        Outcome::HandBack => ("handed_back", None),
    };
    let state = state.as_ref().map(State::as_str);
    if work.has_job && reason.is_none() {
        tracing::info!(outcome = name, state, "settled");
    } else {
        tracing::debug!(outcome = name, state, reason, "settled");
    }
    name
}

/// Passes the work on before it is begun, where a sidecar with the wrong settings would not fail but do harm: lose a
/// container's last lines, put a snapshot in another store, or buy a server that the others cannot log in to.
async fn check_dependencies(work: &Work, Contents { snapshot, allocations, .. }: &Contents) -> Result<(), Halt> {
    let (services, record) = (&*work.services, &snapshot.record);
    for node in work.nodes.keys() {
        services.pass_on_if_known(&Dependency::Node(node.clone())).await?;
    }
    if services.faults.lacks_a_secret_key() {
        let vault = Vault { services, project: &record.project, owner: &record.reference, phase: Phase::Start };
        for allocation in allocations {
            vault.check_keys(&allocation.progress.secrets).await?;
        }
    }
    if record.kind == Kind::Snapshot {
        services.check_store(true).await?;
    }
    let buys_servers = record.kind == Kind::Fleet
        && snapshot
            .spec
            .as_deref()
            .and_then(|spec| FleetSpec::from_stored(spec).ok())
            .is_some_and(|it| it.hetzner.is_some());
    if buys_servers || record.server.is_some() && record.ledger.is_none() {
        if services.buyer.client.is_none() || services.identity.ssh_public_key.is_none() {
            services.pass_on(Dependency::Hetzner, "it has no HCLOUD_TOKEN or no SSH key").await?;
        }
        for node in services.faults.refusals() {
            services.pass_on_if_known(&node).await?;
        }
    }
    Ok(())
}

/// `None` if the lease has already ended.
async fn by_kind(work: &mut Work, contents: Contents) -> Result<Option<Outcome>, Halt> {
    work.interruptible(check_dependencies(work, &contents)).await??;
    match contents.snapshot.record.kind {
        Kind::Sandbox => attempt(work, SandboxWork::new(contents)?).await,
        Kind::Service => attempt(work, ServiceWork::new(contents)?).await,
        Kind::Replica => attempt(work, ReplicaWork::new(contents)?).await,
        Kind::Flow => attempt(work, FlowWork::new(contents)?).await,
        Kind::Template => template::tend(work, contents.snapshot).await.map(Some),
        Kind::Volume => attempt(work, VolumeWork::new(contents)).await,
        Kind::Snapshot => attempt(work, SnapshotWork::new(contents.snapshot)?).await,
        Kind::Rollout => rollout::tend(work, contents.snapshot).await.map(Some),
        Kind::Node => attempt(work, NodeWork::new(contents.snapshot)?).await,
        Kind::Fleet => crate::fleet::tend(work, contents.snapshot).await.map(Some),
        Kind::Delivery => crate::webhook::deliver(work, contents.snapshot).await.map(Some),
        Kind::Task => tasks::run(work, &contents.snapshot.record.name).await.map(Some),
        _ => Err(Halt::needs_newer_sidecar()),
    }
}

async fn attempt(work: &mut Work, mut handler: impl Handler) -> Result<Option<Outcome>, Halt> {
    loop {
        let (failure, permanent) = match handler.run(work).await {
            Err(Halt::Failed { failure, permanent }) => (*failure, permanent),
            other => return other.map(Some),
        };
        if STORE_FAILURES.contains(&failure.code.as_str()) {
            work.interruptible(work.services.check_store(false)).await??;
        }
        let after =
            work.write(async |store, lease, changes| store.fail(lease, changes, &failure, permanent).await).await?;
        tracing::warn!(
            code = failure.code,
            error = failure.message,
            will_retry = after == AfterFailure::Retrying,
            "failed"
        );
        work.services.metrics.failed(&failure.code);
        match after {
            AfterFailure::Retrying => return Ok(None),
            AfterFailure::Parked => handler.park(failure),
        }
    }
}
