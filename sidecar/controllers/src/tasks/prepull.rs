//! Pulls templates' images onto the nodes that could run them, one at a time on each, so that a cold start
//! there needs no download.

use super::each_node::{Visit, each_node};
use super::{Report, report};
use crate::Work;
use crate::allocation::{AllocationError, Download};
use crate::secrets::Vault;
use davit_shared::model::record::{Record, ResourceView};
use davit_shared::model::spec::{Blueprint, Container, Spec, TemplateSpec};
use davit_shared::model::vocabulary::{Desired, Phase, Scheduling, State};
use davit_shared::policy::disk::has_space_for_images;
use davit_shared::policy::fit::{Candidate, Needs};

struct Wanted {
    template: Record,
    blueprint: Blueprint,
    container: Container,
    needs: Needs,
}

impl Wanted {
    fn of(ResourceView { record, spec, .. }: ResourceView) -> Option<Self> {
        let blueprint = TemplateSpec::from_stored(&spec?).ok()?.blueprint;
        // An image with no digest is not in the registry.
        let container =
            Container { digest: Some(record.template().image.as_ref()?.digest.clone()?), ..blueprint.resolve()? };
        let needs = Needs::new(container.shape, blueprint.constraints(true));
        Some(Self { template: record, blueprint, container, needs })
    }
}

pub async fn pass(work: &Work) -> anyhow::Result<Report> {
    let (store, mut templates) = (&work.services.store, work.services.store.templates().await?);
    // This task is woken when a node becomes healthy, which is what templates with an unchecked image are waiting for.
    let unchecked: Vec<_> = templates
        .extract_if(.., |template| template.record.template().image.is_none())
        .map(|template| template.record.reference)
        .collect();
    if !unchecked.is_empty() {
        store.wake(&unchecked).await?;
    }
    let wanted: Vec<_> = templates.into_iter().filter_map(Wanted::of).collect();
    if wanted.is_empty() || !work.services.options.tasks.prepull {
        return Ok(report([("pulled", 0)]));
    }
    each_node(work, |visit| on_node(work, visit, &wanted)).await
}

async fn on_node(work: &Work, visit: Visit, wanted: &[Wanted]) -> anyhow::Result<Report> {
    let node = &visit.record;
    let is_open =
        node.desired == Desired::Running && node.node().scheduling.as_ref().is_none_or(|is| *is == Scheduling::Open);
    let Some(candidate) = Candidate::of_node(node).filter(|_| is_open && node.state == State::Healthy) else {
        return Ok(Report::new());
    };
    let Some(runtime) = visit.connect(work).await? else { return Ok(Report::new()) };
    let (mut pulled, mut failed) = (0, 0);
    for Wanted { template, blueprint, container, .. } in wanted.iter().filter(|it| candidate.holds(&it.needs) > 0) {
        let vault = Vault {
            services: &work.services,
            project: &template.project,
            owner: &template.reference,
            phase: Phase::Pull,
        };
        let (image, registry_secret) = (container.image_by_digest(), blueprint.container.registry_secret.as_ref());
        let download = Download { runtime: &*runtime, vault: &vault, node: &node.id, image: &image, registry_secret };
        let fetch = async {
            let goes_ahead =
                download.is_needed().await? && runtime.facts().await?.disk.is_none_or(has_space_for_images);
            if goes_ahead { download.run().await.map(|()| 1) } else { Ok(0) }
        };
        match fetch.await {
            Ok(count) => pulled += count,
            Err(AllocationError::Fault(fault)) if fault.blames_node() => return Err(fault.into()),
            Err(error) => {
                tracing::warn!(%image, ?error, "could not pre-pull");
                failed += 1;
            }
        }
    }
    Ok(report([("pulled", pulled), ("failed", failed)]))
}
