//! Reads what containers' network policies are to be.

use super::authority::Authority;
use crate::Services;
use crate::allocation::AllocationError;
use crate::secrets::Vault;
use davit_egress::{Injection, Policy};
use davit_engine::WorkError;
use davit_runtime::{Guarded, Owner, Runtime};
use davit_shared::model::api::Failure;
use davit_shared::model::record::{Allocation, Project, Stage};
use davit_shared::model::spec::{Inject, NetworkSpec, Text};
use davit_shared::model::vocabulary::{Kind, Phase};
use davit_shared::policy::network::{self, Member, ProjectAccess};
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

const MAX_HEADER_BYTES: usize = 8192;

/// A container that is about to start, or whose rules are being changed. Its allocation has been stored as it is here.
pub struct Subject<'a> {
    pub container: Guarded,
    pub allocation: &'a Allocation,
}

pub struct Policies<'a> {
    services: &'a Services,
    runtime: &'a dyn Runtime,
    /// Each project's access, with all the addresses of the stable ports.
    projects: BTreeMap<Project, (ProjectAccess, Vec<Ipv4Addr>)>,
}

/// A secret that was stored from a file ends in a line break, which is dropped.
fn header_value(Inject { secret, prefix, .. }: &Inject, value: &str) -> Result<String, WorkError> {
    if value.trim().len() > MAX_HEADER_BYTES || value.trim().contains(char::is_control) {
        let why = format!("secret `{secret}` must be one line of up to 8 KiB to serve in `network.inject`");
        return Err(WorkError::failed(Failure::new(Phase::Start, "secret_unreadable", why), true));
    }
    Ok(format!("{}{}", prefix.as_ref().map_or("", Text::as_str), value.trim()))
}

fn is_fetcher(container: &Guarded) -> bool {
    container.name == container.owner.fetcher_name()
}

impl<'a> Policies<'a> {
    pub fn new(services: &'a Services, runtime: &'a dyn Runtime) -> Self {
        Self { services, runtime, projects: BTreeMap::new() }
    }

    async fn access(&mut self, project: Project) -> Result<&(ProjectAccess, Vec<Ipv4Addr>), AllocationError> {
        if !self.projects.contains_key(&project) {
            let access = self.services.store.project_access(&project).await.map_err(WorkError::from)?;
            let found = match &access.tcp_host {
                Some(host) => self.runtime.networks()?.resolve(host).await?,
                None => Vec::new(),
            };
            let addresses = found.into_iter().filter_map(|it| if let IpAddr::V4(it) = it { Some(it) } else { None });
            let addresses = BTreeSet::from_iter(addresses.chain(access.tcp_addresses.iter().copied()));
            self.projects.insert(project.clone(), (access, addresses.into_iter().collect()));
        }
        Ok(&self.projects[&project])
    }

    /// With `is_strict`, a secret that cannot be read is an error. Otherwise its header is left out.
    async fn injections(
        &self,
        owner: &Owner,
        wanted: &[Inject],
        is_strict: bool,
    ) -> Result<Vec<Injection>, AllocationError> {
        let (project, mut by_host) = (&owner.resource.project(), BTreeMap::<_, Vec<_>>::new());
        let vault = Vault { services: self.services, project, owner: &owner.resource, phase: Phase::Start };
        for inject in wanted {
            let value = match vault
                .newest_value(inject.secret.as_str())
                .await
                .and_then(|(value, _)| header_value(inject, &value))
            {
                Err(WorkError::Failed { .. }) if !is_strict => None,
                found => Some(found?),
            };
            by_host.entry(inject.host.to_string()).or_default().extend(value.map(|it| (inject.header.to_string(), it)));
        }
        if by_host.is_empty() {
            return Ok(Vec::new());
        }
        let authority = Authority::of(self.services, project).await?;
        let injection = |(host, headers): (String, _)| {
            let (certificate, key) = authority.issue(&host);
            Injection { host, headers, certificate, key }
        };
        Ok(by_host.into_iter().map(injection).collect())
    }

    /// A fetcher, which has no allocation here, is under its project's rules alone, since it fetches what a spec names.
    async fn of(
        &mut self,
        owner: &Owner,
        allocation: Option<&Allocation>,
        is_strict: bool,
    ) -> Result<Policy, AllocationError> {
        let no_rules = NetworkSpec::default();
        let member = Member {
            network: allocation.map_or(&no_rules, |allocation| &allocation.spec.network),
            is_sandbox: owner.resource.kind() == Kind::Sandbox,
            required: allocation.iter().flat_map(|it| it.progress.addresses.values()).map(String::as_str).collect(),
        };
        let injections = self.injections(owner, member.network.injections(), is_strict).await?;
        let (access, tcp_addresses) = self.access(owner.resource.project()).await?;
        Ok(Policy { injections, ..network::policy(access, tcp_addresses, &member) })
    }

    /// The containers' policies, by name. A container with no record is left out, and so keeps its policy.
    pub async fn of_all(
        mut self,
        containers: &[Guarded],
        subject: Option<&Subject<'_>>,
    ) -> Result<BTreeMap<String, Policy>, AllocationError> {
        let others = || containers.iter().filter(|it| subject.is_none_or(|subject| subject.container.name != it.name));
        let resources = others().map(|container| &container.owner.resource).collect();
        let allocations = self.services.store.allocations_of(resources).await.map_err(WorkError::from)?;
        let mut policies = BTreeMap::new();
        for container @ Guarded { name, owner, running } in others() {
            let allocation = allocations.get(&owner.allocation);
            let policy = match allocation.map(|allocation| allocation.progress.stage) {
                Some(Stage::Stopped) if !running => Policy::default(),
                _ if is_fetcher(container) => self.of(owner, None, false).await?,
                // One that is not running may be about to start, under what its holder read a moment ago.
                Some(_) => self.of(owner, allocation, false).await?,
                None => continue,
            };
            policies.insert(name.clone(), policy);
        }
        if let Some(Subject { container, allocation }) = subject {
            let allocation = Some(*allocation).filter(|_| !is_fetcher(container));
            // A container that has been ready is restarted even if a secret has been deleted since.
            let is_strict = allocation.is_some_and(|it| !it.progress.used || it.progress.is_changing_rules);
            policies.insert(container.name.clone(), self.of(&container.owner, allocation, is_strict).await?);
        }
        Ok(policies)
    }
}
