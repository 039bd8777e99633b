//! A template: what its image is, and how many members its pool has. Each member is a sandbox, and is run as one.

mod image;
mod plan;

use crate::Work;
use crate::allocation::semaphores;
use davit_engine::WorkError;
use davit_shared::model::api::TemplateStatus;
use davit_shared::model::record::ResourceView;
use davit_shared::model::spec::{SandboxSpec, Spec, TemplateSpec};
use davit_shared::model::vocabulary::{Desired, State};
use davit_shared::store::{Outcome, PoolChange};
use std::time::Duration;

/// This recheck is only a fallback: the template is woken when a node becomes healthy.
const NO_NODE_RECHECK: Duration = Duration::from_secs(60);

pub async fn reconcile(
    work: &mut Work,
    ResourceView { mut record, spec, .. }: ResourceView,
) -> Result<Outcome, WorkError> {
    if record.desired == Desired::Deleted {
        return Ok(Outcome::Done { look_again: None });
    }
    let spec =
        spec.and_then(|spec| TemplateSpec::from_stored(&spec).ok()).ok_or_else(WorkError::needs_newer_sidecar)?;
    let reference = spec.blueprint.container.image.as_ref().ok_or_else(WorkError::needs_newer_sidecar)?;
    let member = SandboxSpec { template: record.name.parse().ok(), ..SandboxSpec::default() }.canonical();
    let (interval, mut change) = (work.services.options.image_check_interval, PoolChange::default());
    if image::due(&record, interval) <= work.now() {
        work.enter(None, &[semaphores::of_lookup(&record.project)]).await?;
        change.image = image::check(work, &record, &spec.blueprint, reference).await?;
        record.template_mut().image = change.image.clone();
    }
    loop {
        let pool = work
            .write(async |store, lease, changes| store.reconcile_pool(lease, changes, &change, &member).await)
            .await?;
        let plan = plan::plan(&spec.pool.unwrap_or_default(), &pool, work.now());
        work.show(State::Active, &TemplateStatus { target: plan.target });
        if plan.add == 0 && plan.discard.is_empty() {
            // Even with no node, members join the wait queue, which is what has a fleet buy the first node.
            let no_node = record.template().image.is_none().then_some("a healthy node, to look its image up from");
            let next_check = no_node.map_or_else(|| image::due(&record, interval), |_| work.now() + NO_NODE_RECHECK);
            let look_again = plan.look_again.map_or(next_check, |at| at.min(next_check)).since(work.now());
            return Ok(match no_node.or(plan.waiting_for) {
                Some(reason) => Outcome::Waiting { reason: reason.into(), look_again, in_wait_queue: false },
                None => Outcome::Done { look_again: Some(look_again) },
            });
        }
        change = PoolChange { image: None, add: plan.add, discard: plan.discard };
    }
}
