//! Gives each claimed resource to the controller for its kind. Only this file names all the controllers.

use crate::build::BuildWork;
use crate::flow::FlowWork;
use crate::handler::attempt;
use crate::node::NodeWork;
use crate::replica::ReplicaWork;
use crate::sandbox::SandboxWork;
use crate::secrets::Vault;
use crate::service::ServiceWork;
use crate::snapshot::SnapshotWork;
use crate::volume::VolumeWork;
use crate::{Services, Work, domain, fleet, rollout, tasks, template, webhook};
use davit_engine::{Controllers, Metrics, Options, WorkError};
use davit_shared::model::api::SidecarIdentity;
use davit_shared::model::spec::{FleetSpec, Purpose, Spec};
use davit_shared::model::vocabulary::{Kind, Phase};
use davit_shared::policy::sidecars::Dependency;
use davit_shared::store::{Contents, Outcome, Store};

impl Controllers for Services {
    const TASKS: &[&str] = tasks::NAMES;

    fn store(&self) -> &Store {
        &self.store
    }

    fn identity(&self) -> &SidecarIdentity {
        &self.identity
    }

    fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    fn options(&self) -> &Options {
        &self.options.engine
    }

    async fn reconcile(work: &mut Work, contents: Contents) -> Result<Option<Outcome>, WorkError> {
        work.has_crash_points = matches!(work.lease.resource.kind(), Kind::Fleet | Kind::Sandbox | Kind::Volume);
        work.interruptible(check_dependencies(work, &contents)).await??;
        // Each future is boxed, since every task would otherwise be as large as the largest of them.
        match contents.view.record.kind {
            Kind::Sandbox => Box::pin(attempt(work, SandboxWork::new(contents)?)).await,
            Kind::Service => Box::pin(attempt(work, ServiceWork::new(contents)?)).await,
            Kind::Replica => Box::pin(attempt(work, ReplicaWork::new(contents)?)).await,
            Kind::Flow => Box::pin(attempt(work, FlowWork::new(contents)?)).await,
            Kind::Template => Box::pin(template::reconcile(work, contents.view)).await.map(Some),
            Kind::Volume => Box::pin(attempt(work, VolumeWork::new(contents))).await,
            Kind::Snapshot => Box::pin(attempt(work, SnapshotWork::new(contents.view)?)).await,
            Kind::Rollout => Box::pin(rollout::reconcile(work, contents.view)).await.map(Some),
            Kind::Build => Box::pin(attempt(work, BuildWork::new(contents.view)?)).await,
            Kind::Domain => Box::pin(domain::reconcile(work, contents.view)).await.map(Some),
            Kind::Node => Box::pin(attempt(work, NodeWork::new(contents.view)?)).await,
            Kind::Fleet => Box::pin(fleet::reconcile(work, contents.view)).await.map(Some),
            Kind::Delivery => Box::pin(webhook::deliver(work, contents.view)).await.map(Some),
            Kind::Task => Box::pin(tasks::run(work, &contents.view.record.name)).await.map(Some),
            _ => Err(WorkError::needs_newer_sidecar()),
        }
    }

    fn check_soon(&self, dependency: Dependency) {
        self.faults.check_soon(dependency);
    }
}

/// Passes the work on before it is begun, where a sidecar with the wrong settings would not fail but do harm: lose a
/// container's last lines, put a snapshot in another store, or buy a server that the others cannot log in to.
async fn check_dependencies(work: &Work, Contents { view, allocations, .. }: &Contents) -> Result<(), WorkError> {
    let (services, record) = (&*work.services, &view.record);
    for node in work.nodes.keys() {
        services.pass_on_if_known(&Dependency::Node(node.clone())).await?;
    }
    if services.faults.lacks_a_secret_key() {
        let vault = Vault { services, project: &record.project, owner: &record.reference, phase: Phase::Start };
        for allocation in allocations {
            vault.check_keys(&allocation.progress.secrets).await?;
        }
    }
    if record.kind == Kind::Snapshot && record.snapshot().purpose != Purpose::Fork {
        services.check_store(true).await?;
    }
    let buys_servers = record.kind == Kind::Fleet
        && view
            .spec
            .as_deref()
            .and_then(|spec| FleetSpec::from_stored(spec).ok())
            .is_some_and(|it| it.hetzner.is_some());
    let is_joining = record.kind == Kind::Node && record.node().server.is_some() && record.node().capacity.is_none();
    if buys_servers || is_joining {
        if services.buyer.client.is_none() || services.identity.ssh_public_key.is_none() {
            services.pass_on(Dependency::Hetzner, "it has no HCLOUD_TOKEN or no SSH key").await?;
        }
        for node in services.faults.nodes_refusing_login() {
            services.pass_on_if_known(&node).await?;
        }
    }
    Ok(())
}
