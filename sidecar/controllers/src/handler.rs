//! Runs a kind's work, and stores its failures so that they count against the job's attempts.

use crate::Work;
use davit_engine::{WorkError, trace};
use davit_shared::model::api::Failure;
use davit_shared::store::{AfterFailure, Outcome};

/// Failures that a sidecar with other store settings might not have had.
const STORE_FAILURES: [&str; 3] = ["store_failed", "snapshot_corrupt", "sidecar_not_configured"];

/// The work on one kind of resource, for the length of one lease.
pub trait Handler: Send {
    /// Plans and acts until there is nothing to do now.
    fn run(&mut self, work: &mut Work) -> impl Future<Output = Result<Outcome, WorkError>> + Send;

    /// The generation has failed for good. The next `run` tidies up after it.
    fn park(&mut self, failure: Failure);
}

/// Runs the handler. Returns `None` if the work failed and will be retried, which ends the lease.
pub async fn attempt(work: &mut Work, mut handler: impl Handler) -> Result<Option<Outcome>, WorkError> {
    loop {
        let (failure, permanent) = match handler.run(work).await {
            Err(WorkError::Failed { failure, permanent }) => (*failure, permanent),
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
        trace::fail(&work.job_span, &failure.code);
        work.services.metrics.failed(&failure.code);
        match after {
            AfterFailure::Retrying => return Ok(None),
            AfterFailure::Parked => handler.park(failure),
        }
    }
}
