//! A service: which replicas it has, and which of them are routed. Each replica is a resource, and is run as one.

mod migration;
mod plan;
#[cfg(test)]
mod plan_tests;
mod resolve;
mod status;

use crate::requires::{self, Unmet};
use crate::{Handler, Work};
use davit_engine::WorkError;
use davit_shared::model::api::{Failure, ServiceStatus};
use davit_shared::model::record::{Resolved, ResourceView, ServiceView};
use davit_shared::model::spec::{Release, ServiceSpec, Spec};
use davit_shared::model::vocabulary::Desired;
use davit_shared::store::{Contents, Outcome, Park, ServiceChange};
use plan::Situation;
use std::time::Duration;

/// A service is woken by its replicas, and by a service that it requires. It is not woken by a gateway or a node that
/// it is waiting for, so it rechecks.
const RECHECK: Duration = Duration::from_secs(30);
const HINDERED_RECHECK: Duration = Duration::from_secs(3);

pub struct ServiceWork {
    view: ResourceView,
    /// The service's spec. `None` only while deleting, which must work even on a spec that a later release wrote.
    spec: Option<ServiceSpec>,
    /// Whether a failure has changed the service's target since the resource view was read.
    is_stale: bool,
}

impl ServiceWork {
    pub fn new(Contents { view, .. }: Contents) -> Result<Self, WorkError> {
        let spec = view.spec.as_deref().and_then(|spec| ServiceSpec::from_stored(spec).ok());
        if spec.is_none() && view.record.desired != Desired::Deleted {
            return Err(WorkError::needs_newer_sidecar());
        }
        Ok(Self { view, spec, is_stale: false })
    }

    fn service_view(&self) -> Result<&ServiceView, WorkError> {
        self.view.service.as_ref().ok_or_else(WorkError::needs_newer_sidecar)
    }

    /// Whether a replica that was serving has died or is paused.
    fn has_failed_replica(&self) -> Result<bool, WorkError> {
        Ok(self
            .service_view()?
            .replicas
            .iter()
            .any(|replica| replica.was_ready && !replica.is_leaving() && !replica.is_ready()))
    }

    async fn change(&mut self, work: &mut Work, change: &ServiceChange) -> Result<(), WorkError> {
        let version = self.service_view()?.view;
        self.view = work
            .write(async |store, lease, changes| store.reconcile_service(lease, changes, version, change).await)
            .await?;
        Ok(())
    }

    /// Resolves the target revision's digests and addresses. Returns what the service has to wait for first,
    /// if anything.
    async fn resolve(&mut self, work: &mut Work) -> Result<Option<String>, WorkError> {
        let (ResourceView { record, base, tcp_host, .. }, service_view) = (&self.view, self.service_view()?);
        let unresolved = service_view
            .target
            .as_ref()
            .filter(|target| target.resolved.is_none() && record.desired == Desired::Running);
        let Some(target) = unresolved else { return Ok(None) };
        let release = base
            .as_deref()
            .and_then(|base| Release::from_stored(base).ok())
            .ok_or_else(WorkError::needs_newer_sidecar)?;
        resolve::check_capabilities(&release, service_view).map_err(|failure| WorkError::failed(failure, true))?;
        let addresses = match requires::addresses(&release.requires.0, &service_view.required, tcp_host.as_deref()) {
            Ok(addresses) => addresses,
            Err(Unmet::NotYet(reason)) => return Ok(Some(reason)),
            Err(Unmet::Never(failure)) => return Err(WorkError::failed(failure, true)),
        };
        let digests = match &target.inherited {
            Some(earlier) => earlier.digests.clone(),
            None => resolve::digests(work, record, &release, service_view).await?,
        };
        resolve::prefetch(work, record, &release, service_view, &digests).await?;
        let resolved = Some(Resolved { digests, addresses });
        self.change(work, &ServiceChange { resolved, ..ServiceChange::default() }).await.map(|()| None)
    }
}

impl Handler for ServiceWork {
    async fn run(&mut self, work: &mut Work) -> Result<Outcome, WorkError> {
        if std::mem::take(&mut self.is_stale) {
            self.change(work, &ServiceChange::default()).await?;
        }
        crate::volume::apply_changed_sizes(work, &self.view.record).await?;
        // Resolving the target may take long, or keep failing, so failed replicas are mended first.
        let mut mends_first = self.has_failed_replica()?;
        loop {
            let blocked = if mends_first { None } else { self.resolve(work).await? };
            let record = &self.view.record;
            let before: ServiceStatus = self.view.status().map_err(|_| WorkError::needs_newer_sidecar())?;
            let situation = Situation {
                record,
                spec: self.spec.as_ref(),
                view: self.service_view()?,
                setbacks: if before.generation == record.generation { &before.setbacks } else { &[] },
                has_job: work.has_job,
                now: work.now(),
            };
            let plan = plan::plan(&situation);
            let mut status =
                ServiceStatus { setbacks: plan.setbacks.clone(), generation: record.generation, ..before.clone() };
            if plan.failure.is_some() || plan.change != ServiceChange::default() {
                work.show(record.state.clone(), &status);
                work.changes.park = plan.failure.map(|failure| Park { error: Some(failure) });
                self.change(work, &plan.change).await?;
                continue;
            }
            let standing = status::of(&situation, &plan, blocked.as_deref(), before.established);
            status.established = standing.established;
            if let Some(group) = &standing.spare_reservation {
                work.write(async |store, lease, changes| store.release(lease, changes, group, false).await).await?;
                self.change(work, &ServiceChange::default()).await?;
                continue;
            }
            if std::mem::take(&mut mends_first) {
                continue;
            }
            let (phase, reason) = standing.waiting_for.unzip();
            (status.phase, work.changes.phase) = (phase.clone(), phase);
            work.show(standing.state, &status);
            let recheck = if blocked.is_some() || plan.hindrance.is_some() { HINDERED_RECHECK } else { RECHECK };
            let until_due = plan.look_again.map(|at| at.since(work.now()));
            return Ok(match reason {
                // Once the job has ended, the service is looked at again to say what it still waits for.
                Some(_) if standing.is_done && work.has_job => Outcome::Done { look_again: Some(Duration::ZERO) },
                Some(reason) => {
                    let look_again = until_due.map_or(recheck, |due| due.min(recheck));
                    Outcome::Waiting { reason, look_again, in_wait_queue: false }
                }
                None => Outcome::Done { look_again: until_due.or((!status.setbacks.is_empty()).then_some(RECHECK)) },
            });
        }
    }

    fn park(&mut self, _: Failure) {
        self.is_stale = true;
    }
}
