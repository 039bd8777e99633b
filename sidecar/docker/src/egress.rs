//! [`Egress`] for a Docker engine: keeps the firewall's chains and the proxy's entries as containers' policies say.

use crate::fault::within;
use crate::networks::service_bridges;
use crate::policies::{self, Chains, is_version_of, mac_of, new_version};
use crate::proxy::Proxy;
use crate::{DockerNode, READ_DEADLINE, inspect, labels};
use bollard::models::ContainerSummary;
use davit_egress::Policy;
use davit_egress::control::{Change, Command, Entry, Refusals, Versions};
use davit_runtime::{Egress, Fault, FaultKind, Guarded, Helper, PolicyUpdate, Scope};
use davit_shared::model::api::Firewall;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use futures_util::future::join;
use std::collections::{BTreeMap, BTreeSet};

struct Update<'a> {
    node: &'a DockerNode,
    installation: Id,
    firewall: Firewall,
    chains: Chains,
    /// `None` if the node's proxy is not known to be running.
    proxy: Option<(Proxy, Versions)>,
    containers: Vec<Guarded>,
    /// Each container's MAC address, by its name.
    macs: BTreeMap<String, String>,
    /// Whether `containers` has all of the node's.
    is_of_node: bool,
    /// The container that the update was asked for.
    subject: Option<String>,
}

/// A container of the first release's has an address of Docker's choosing, and only while it runs.
fn guarded(container: ContainerSummary) -> Option<(Guarded, String)> {
    let name = inspect::name(&container)?.to_owned();
    let networks = container.network_settings.as_ref().and_then(|settings| settings.networks.as_ref());
    let chosen = networks.into_iter().flatten().find_map(|(_, network)| network.mac_address.clone());
    let has_own_mac = container.labels.as_ref()?.contains_key(labels::GUARDED);
    let listed = inspect::listed(container)?;
    let mac = if has_own_mac { mac_of(&name) } else { chosen.filter(|mac| listed.running && !mac.is_empty())? };
    Some((Guarded { name, owner: listed.owner, running: listed.running }, mac))
}

/// Bounds one request to the proxy, which a container's injections can make large.
const ENTRIES_AT_ONCE: usize = 32;

fn conflict() -> Fault {
    Fault::new(FaultKind::Pending, "other changes to its node's firewall to end")
}

#[async_trait::async_trait]
impl Egress for DockerNode {
    async fn begin(&self, installation: &Id, scope: Scope<'_>) -> Result<Box<dyn PolicyUpdate + '_>, Fault> {
        let (subject, afresh) = match scope {
            Scope::Node => (None, true),
            Scope::Container { container, afresh } => (Some(container), afresh),
        };
        let check = self.install_firewall(installation, afresh).await?;
        let is_active = check.firewall.active;
        // What is remembered of the proxy may be out of date, but then it refuses the change.
        let proxy = if is_active && afresh { self.read_proxy(installation).await? } else { self.known_proxy().clone() };
        let is_proxy_new = proxy.as_ref().is_some_and(|(_, versions)| versions.is_empty()) && afresh;
        let is_of_node = is_active && (subject.is_none() || !check.chains.is_whole || is_proxy_new);
        // The containers are listed last, so that a policy with no container is known to be left over.
        let listed = if is_of_node { self.list_containers(labels::filter(installation)).await? } else { Vec::new() };
        let mut all = Vec::from_iter(listed.into_iter().filter_map(guarded));
        if let Some(subject) = subject.filter(|it| all.iter().all(|(other, _)| other.name != it.name)) {
            all.push((subject.clone(), mac_of(&subject.name)));
        }
        Ok(Box::new(Update {
            node: self,
            installation: installation.clone(),
            firewall: check.firewall,
            chains: check.chains,
            proxy,
            macs: all.iter().map(|(container, mac)| (container.name.clone(), mac.clone())).collect(),
            containers: all.into_iter().map(|(container, _)| container).collect(),
            is_of_node,
            subject: subject.map(|container| container.name.clone()),
        }))
    }

    async fn check_ahead(&self, installation: &Id) -> Result<(), Fault> {
        self.install_firewall(installation, false).await.map(drop)
    }

    async fn take_refusals(&self, installation: &Id) -> Result<BTreeMap<Ref, Refusals>, Fault> {
        let Some(proxy) = self.find_proxy(installation).await? else { return Ok(BTreeMap::new()) };
        self.ask_proxy(&proxy, Command::TakeRefusals).await
    }
}

/// The changes that a node's firewall and its proxy need.
#[derive(Default)]
struct Changes {
    /// The commands for each container's chain, by its MAC address.
    commands: BTreeMap<String, String>,
    for_proxy: Vec<Change>,
}

impl Update<'_> {
    /// The subject's policy gets a new version even if it is the same. That fails any update which took the container
    /// for stopped, and is about to remove its policy.
    fn plan(&mut self, mac: &str, container: Option<(&Guarded, Policy)>, changes: &mut Changes) {
        let is_subject = container.as_ref().is_some_and(|(it, _)| self.subject.as_ref() == Some(&it.name));
        let is_current = |version: Option<&String>, content: &[u8]| match version {
            Some(version) => !is_subject && is_version_of(version, content),
            None => content.is_empty(),
        };
        let routes = container.as_ref().map(|(_, policy)| policy.routes()).unwrap_or_default();
        let rules = policies::rules(&service_bridges(&self.installation), &routes);
        if !is_current(self.chains.versions.get(mac), rules.as_bytes()) {
            changes.commands.insert(mac.into(), self.chains.set(mac, &rules));
        }
        let container = container.filter(|(_, policy)| policy.needs_proxy());
        let content = container.as_ref().map(|(it, policy)| serde_json::to_vec(&(&it.owner.resource, policy)));
        let content = content.transpose().expect("a policy is plain data").unwrap_or_default();
        let from = self.proxy.as_ref().and_then(|(_, versions)| versions.get(mac));
        if !is_current(from, &content) {
            let entry = |(Guarded { owner, .. }, policy): (&Guarded, Policy)| Entry {
                version: new_version(&content),
                project: owner.resource.project().to_string(),
                resource: owner.resource.to_string(),
                policy,
            };
            changes.for_proxy.push(Change { mac: mac.into(), from: from.cloned(), to: container.map(entry) });
        }
    }

    fn plan_all(&mut self, mut policies: BTreeMap<String, Policy>) -> Changes {
        let mut changes = Changes::default();
        for container in self.containers.clone() {
            if let Some(policy) = policies.remove(&container.name) {
                self.plan(&self.macs[&container.name].clone(), Some((&container, policy)), &mut changes);
            }
        }
        if self.is_of_node {
            let of_proxy = self.proxy.iter().flat_map(|(_, versions)| versions.keys());
            let mut left_over = BTreeSet::from_iter(self.chains.versions.keys().chain(of_proxy).cloned());
            self.macs.values().for_each(|mac| _ = left_over.remove(mac));
            left_over.iter().for_each(|mac| self.plan(mac, None, &mut changes));
        }
        changes
    }

    /// Rules hold only if the container's MAC address is known ahead, and its look-ups leave from its own network.
    async fn check_subject(&self, policies: &BTreeMap<String, Policy>) -> Result<(), Fault> {
        let Some(name) = self.subject.as_ref().filter(|it| policies.get(*it).is_some_and(Policy::restricts)) else {
            return Ok(());
        };
        let found = within(READ_DEADLINE, self.node.docker.inspect_container(name, None)).await?;
        // A container whose infra container is gone cannot start, and is replaced.
        let Some(owner) = self.node.network_owner(&found).await? else { return Ok(()) };
        if owner.host_config.and_then(|host| host.dns).is_some_and(|resolvers| !resolvers.is_empty()) {
            return Ok(());
        }
        let why = "for egress rules, a container has to be made while its node has a working firewall, and a resolver \
                   that is not on loopback in /etc/resolv.conf or as Docker's `dns`";
        Err(Fault::new(FaultKind::Unsupported, why))
    }

    /// A container whose chain another sidecar has changed meanwhile is passed over, so that it holds up no other.
    async fn change_chains(&self, before: &Chains, mut commands: BTreeMap<String, String>) -> Result<(), Fault> {
        let (mark, planned) = (if self.is_of_node { before.mark_whole() } else { String::new() }, commands.len());
        while !commands.is_empty() || !mark.is_empty() {
            let mut known = self.node.firewall.lock().await;
            let input = format!("*mangle\n{}{mark}COMMIT\n", commands.values().map(String::as_str).collect::<String>());
            let ran = self.node.run_firewall("apply", &self.installation, &input).await?;
            if ran.succeeded {
                known.iter_mut().for_each(|it| commands.keys().for_each(|mac| it.chains.copy_from(&self.chains, mac)));
                break;
            }
            drop(known);
            let (now, tried) = (self.node.install_firewall(&self.installation, true).await?.chains, commands.len());
            commands.retain(|mac, _| now.versions.get(mac) == before.versions.get(mac));
            if commands.len() == tried {
                let why = format!("its containers' policies could not be changed: {:.2000}", ran.output.trim());
                return Err(Fault::new(FaultKind::NoFirewall, why));
            }
        }
        if commands.len() == planned { Ok(()) } else { Err(conflict()) }
    }

    async fn change_entries(&self, mut changes: Vec<Change>) -> Result<(), Fault> {
        let mut outcome = Ok(());
        while let Some((proxy, _)) = self.proxy.as_ref().filter(|_| !changes.is_empty()) {
            let batch = changes.split_off(changes.len().saturating_sub(ENTRIES_AT_ONCE));
            let sent =
                Vec::from_iter(batch.iter().map(|it| (it.mac.clone(), it.to.as_ref().map(|to| to.version.clone()))));
            let passed_over: Vec<String> = self.node.ask_proxy(proxy, Command::Change(batch)).await?;
            if !passed_over.is_empty() {
                outcome = Err(conflict());
            } else if let Some((_, versions)) = &mut *self.node.known_proxy() {
                for (mac, version) in sent {
                    versions.remove(&mac);
                    versions.extend(version.map(|version| (mac, version)));
                }
            }
        }
        outcome
    }
}

#[async_trait::async_trait]
impl PolicyUpdate for Update<'_> {
    fn firewall(&self) -> &Firewall {
        &self.firewall
    }

    fn containers(&self) -> &[Guarded] {
        &self.containers
    }

    async fn apply(mut self: Box<Self>, policies: BTreeMap<String, Policy>, helper: &Helper) -> Result<(), Fault> {
        let (node, installation, before) = (self.node, self.installation.clone(), self.chains.clone());
        self.check_subject(&policies).await?;
        if let Some((proxy, _)) = self.proxy.as_ref().filter(|_| self.subject.is_none())
            && node.is_proxy_outdated(&installation, proxy, helper).await?
        {
            node.remove_proxy(&installation).await?;
            self.proxy = None;
        }
        let Changes { commands, for_proxy } = self.plan_all(policies);
        let lacks_proxy = self.proxy.is_none() && !for_proxy.is_empty();
        // Either may land first: what the firewall sends to a proxy that does not know the container is refused.
        let (of_chains, of_entries) = join(self.change_chains(&before, commands), self.change_entries(for_proxy)).await;
        if !before.is_whole {
            node.install_firewall(&installation, true).await?;
        }
        if lacks_proxy {
            // The node's containers are well even if its proxy cannot start, so the node must not be taken for lost.
            node.start_proxy(&installation, helper).await.map_err(|fault| match fault.blames_node() {
                true => fault,
                false => Fault::new(FaultKind::NoFirewall, format!("its egress proxy does not start: {fault}")),
            })?;
            return Err(Fault::new(FaultKind::NoFirewall, "its egress proxy keeps stopping"));
        }
        of_chains.and(of_entries)
    }
}
