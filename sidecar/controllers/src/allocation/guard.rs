//! The calls that put a container under its project's rules, its network policy and its limits on disk: before it starts,
//! and when its egress rules change.

use super::calls::{AllocationError, Calls};
use super::{Setup, task_config};
use crate::node::{Subject, ensure_firewall};
use davit_engine::WorkError;
use davit_runtime::{ContainerInfo, Fault, FaultKind, Guarded, KnownNode, Runtime};
use davit_shared::model::api::Firewall;
use davit_shared::model::id::Id;
use davit_shared::model::record::{NodeName, Stage};
use davit_shared::model::spec::ProjectRules;
use davit_shared::model::vocabulary::{Capability, Kind};
use davit_shared::store::Caller;
use std::sync::Arc;
use std::time::Duration;

const FIREWALL_RECHECK: Duration = Duration::from_secs(5);

/// Has the firewall checked beside the steps that lead to a start. If that fails, the start checks again and says why.
pub(super) fn check_firewall_ahead(runtime: Arc<dyn Runtime>, installation: Id) {
    if runtime.egress().is_ok() {
        tokio::spawn(async move { runtime.egress()?.check_ahead(&installation).await });
    }
}

impl Calls<'_> {
    pub(super) async fn project_rules(&self) -> Result<ProjectRules, WorkError> {
        Ok(self.work.services.store.project_rules(self.vault.project).await?)
    }

    fn has_egress_rules(&self, of_project: &ProjectRules) -> bool {
        self.allocation.spec.network.needs_enforcing() || of_project.network.needs_enforcing()
    }

    async fn guard(&self, name: String, running: bool) -> Result<Firewall, AllocationError> {
        let subject =
            Subject { container: Guarded { name, owner: self.owner.clone(), running }, allocation: self.allocation };
        self.change(ensure_firewall(self.work, self.runtime, Some(&subject))).await?
    }

    /// Starts the container with this id and name, but never ahead of the firewall and its own policy. A node loses those
    /// when it restarts, and can lose them at any other time.
    pub(super) async fn start_guarded(&self, id: &str, name: String) -> Result<Result<(), Fault>, AllocationError> {
        let firewall = self.guard(name, false).await?;
        self.require(firewall).await?;
        Ok(self.change(self.runtime.start(id)).await?)
    }

    /// Puts a container that runs a tenant's code under its limits on disk.
    pub(super) async fn limit_disk(&self, id: &str) -> Result<(), AllocationError> {
        let volumes = Vec::from_iter(self.allocation.volumes.values().map(|listed| listed.id.clone()));
        let sizes =
            self.work.services.store.volume_sizes(self.vault.project, &volumes).await.map_err(WorkError::from)?;
        for (volume, size) in sizes {
            let volumes = self.runtime.volumes()?;
            self.change(size.map_or_else(|| volumes.resize(&volume, None), |size| volumes.limit(&volume, size)))
                .await??;
        }
        let Ok(monitor) = self.runtime.monitor() else { return Ok(()) };
        Ok(self.change(monitor.admit(davit_guest_client::monitor, id, self.allocation.spec.disk_limit)).await??)
    }

    /// Whether the allocation's container can be given its policy only once it runs.
    fn is_of_first_release(&self) -> bool {
        !self.allocation.progress.takes_rules && self.runtime.egress().is_ok()
    }

    /// Has a sandbox's container that cannot start replaced by a new one, which gets its files. Any other fails with `fault`.
    pub(super) fn make_way(&mut self, fault: Fault) -> Result<(), AllocationError> {
        let (progress, generation) = (&mut self.allocation.progress, Some(self.work.lease.generation));
        if self.owner.resource.kind() != Kind::Sandbox || progress.replaced_in == generation {
            return Err(fault.into());
        }
        (progress.stage, progress.replaced_in) = (Stage::Stopped, generation);
        Ok(())
    }

    /// Brings a container that is about to start under its project's present rules. Answers with false if the container has to
    /// make way for another: one cannot come to run under gVisor, nor be given egress rules ahead if it is of the first release.
    pub(super) async fn follow_project(&mut self, container: &ContainerInfo) -> Result<bool, AllocationError> {
        let rules = self.project_rules().await?;
        let (wanted, has) =
            (rules.confine(&self.allocation.spec), self.allocation.progress.confinement.unwrap_or_default());
        // An ephemeral container's limits cannot change.
        let keeps_old_cap = wanted.cpu_limit != has.cpu_limit && self.runtime.is_ephemeral();
        if wanted.isolation > has.isolation
            || keeps_old_cap
            || self.is_of_first_release() && self.has_egress_rules(&rules)
        {
            let why = "its container is from before its project's rules, and cannot be held to them";
            return self.make_way(Fault::new(FaultKind::Unsupported, why)).map(|()| false);
        }
        if wanted.cpu_limit != has.cpu_limit {
            self.change(self.runtime.resize(&container.id, task_config::limits(&self.allocation.spec, wanted)))
                .await??;
            self.allocation.progress.confinement.get_or_insert_default().cpu_limit = wanted.cpu_limit;
        }
        Ok(true)
    }

    /// Starts the allocation's own container. One of the first release's may be given a MAC address that another has had,
    /// so all policies are brought up to date before it starts, and again after.
    pub(super) async fn start_own(&self, id: &str) -> Result<Result<(), Fault>, AllocationError> {
        self.limit_disk(id).await?;
        if !self.is_of_first_release() {
            return self.start_guarded(id, self.allocation.id.to_string()).await;
        }
        let guard_all = || self.change(ensure_firewall(self.work, self.runtime, None));
        self.require(guard_all().await??).await?;
        let started = self.change(self.runtime.start(id)).await?;
        guard_all().await??;
        Ok(started)
    }

    /// Gives a container that may be running the rules in its allocation's spec.
    pub(super) async fn change_rules(&self) -> Result<(), AllocationError> {
        // The container has to trust the proxy before any of its requests goes there.
        if let Some(container) = self.find().await?.filter(|_| self.allocation.progress.lacks_trust) {
            self.write_owed(&container.id, &Setup::of_trust(&self.allocation.spec)).await?;
        }
        let firewall = match self.is_of_first_release() {
            true => self.change(ensure_firewall(self.work, self.runtime, None)).await??,
            false => self.guard(self.allocation.id.to_string(), true).await?,
        };
        self.require(firewall).await
    }

    /// On a node that needs the firewall that it lacks, a container that may hold a user's files waits. Any other
    /// fails its attempt, so that it can be placed on another node.
    async fn require(&self, firewall: Firewall) -> Result<(), AllocationError> {
        if firewall.active {
            return Ok(());
        }
        let (store, NodeName { id, name }) = (&self.work.services.store, &self.allocation.node);
        let record = store.read(&Caller::admin(), &Kind::Node, id.as_str()).await.map_err(WorkError::from)?;
        if !KnownNode::of(&record).ok_or_else(WorkError::needs_newer_sidecar)?.spec.needs_firewall() {
            let has_rules = self.has_egress_rules(&self.project_rules().await?);
            return if has_rules { Err(Fault::unsupported(&Capability::Egress).into()) } else { Ok(()) };
        }
        if !self.allocation.progress.used && self.allocation.volumes.is_empty() {
            let why = format!("its firewall does not work: {}", firewall.error.unwrap_or_default());
            return Err(Fault::new(FaultKind::NoFirewall, why).into());
        }
        store.note_node_failure(id, false).await.map_err(WorkError::from)?;
        Err(WorkError::waiting(format!("a working firewall on node {name}"), FIREWALL_RECHECK).into())
    }
}
