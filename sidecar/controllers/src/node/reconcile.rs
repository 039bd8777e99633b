//! The work on a node resource: look at it and report; and for a drain or a delete, wait until it is empty.

use super::health::{Check, Verdict};
use super::{Connection, Defect, boot, ensure_firewall, health};
use crate::allocation::AllocationError;
use crate::allocation::strays;
use crate::volume::CopyError;
use crate::volume::link::Link;
use crate::{Handler, Work, tasks};
use davit_engine::WorkError;
use davit_runtime::{Facts, Fault, FaultKind, KnownNode, Network, Owner, Runtime};
use davit_shared::model::api::Failure;
use davit_shared::model::record::{Amounts, NodeName, Record, Ref, ResourceView};
use davit_shared::model::spec::{Capacity, NodeSpec};
use davit_shared::model::vocabulary::{Action, Desired, Kind, Phase, State};
use davit_shared::policy::disk::is_filling;
use davit_shared::store::{NodeReport, Occupant, Offer, Outcome};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

/// How often a node that is being emptied is looked at anyway. The node is also woken as each group leaves.
const EMPTYING_RECHECK: Duration = Duration::from_secs(60);
const OCCUPANTS_NAMED: usize = 20;
/// The disk size, in MiB, that is assumed for an engine in a virtual machine, whose disk `df` does not see.
const UNMEASURED_DISK: u64 = 1024 * 1024;

pub struct NodeWork {
    record: Record,
    node: KnownNode,
    /// The action of the node's unfinished job.
    action: Option<Action>,
    /// When to look again, once a check has failed the job.
    after_failure: Option<Duration>,
    parked: bool,
    /// The defect that the last look found.
    defect: Option<Defect>,
}

type Reached = Result<(Arc<dyn Runtime>, Facts), Fault>;

impl NodeWork {
    pub fn new(view: ResourceView) -> Result<Self, WorkError> {
        tracing::Span::current().record("node", view.record.name.as_str());
        let node = KnownNode::of(&view).ok_or_else(WorkError::needs_newer_sidecar)?;
        let action = view.job.filter(|job| job.state.is_unfinished()).map(|job| job.action);
        Ok(Self { record: view.record, node, action, after_failure: None, parked: false, defect: None })
    }

    fn is_joining(&self) -> bool {
        matches!(self.action, Some(Action::Create | Action::Update))
    }

    async fn reach(
        &mut self,
        work: &Work,
        connected: Result<Connection, Fault>,
    ) -> Result<(Arc<dyn Runtime>, Facts), AllocationError> {
        let connection = connected?;
        self.node.status.accepted_key = work.services.identity.ssh_public_key.clone();
        self.node.status.host_key = connection.host_key;
        let facts = connection.runtime.facts().await?;
        if let Ok(networks) = connection.runtime.networks() {
            networks.create(&work.installation, &Network::Sandboxes).await?;
        }
        let firewall = ensure_firewall(work, &*connection.runtime, None).await?;
        self.defect = Defect::find(&self.node.spec, &*connection.runtime, &firewall).await?;
        self.node.status.firewall = Some(firewall);
        let (version, is_cluster) = (Some(facts.engine_version.clone()), self.node.spec.nomad.is_some());
        self.node.status.docker_version = version.clone().filter(|_| !is_cluster);
        self.node.status.nomad_version = version.filter(|_| is_cluster);
        self.node.status.disk = facts.disk;
        Ok((connection.runtime, facts))
    }

    /// A node that was lost comes back with the containers of sandboxes that have since moved. Those containers are
    /// removed before the node counts as reached.
    async fn remove_stale_containers(
        &self,
        work: &Work,
        runtime: &Arc<dyn Runtime>,
    ) -> Result<Result<(), Fault>, WorkError> {
        let name = NodeName { id: self.node.id.clone(), name: self.record.name.clone() };
        let link = Link::over(runtime.clone(), &name, &work.installation);
        let store = &work.services.store;
        for (allocation, resource) in store.stale_containers(&self.node.id, &[]).await? {
            let owner = Owner { installation: work.installation.clone(), resource, allocation };
            let removed = match strays::salvage_if_wanted(work, &link, &owner).await? {
                Ok(()) => work.interruptible(strays::remove(&**runtime, &owner)).await?,
                Err(CopyError::Node(_, fault)) => Err(fault),
                Err(error) => Err(Fault::new(FaultKind::Engine, error.to_string())),
            };
            match removed {
                Ok(()) => drop(store.stale_containers(&self.node.id, &[owner.allocation]).await?),
                Err(fault) if fault.blames_node() => return Ok(Err(fault)),
                // The node is healthy, and the orphan sweep will come to this container.
                Err(fault) => {
                    tracing::warn!(%fault, container = %owner.allocation, "could not remove a stale container")
                }
            }
        }
        Ok(Ok(()))
    }

    async fn look(&mut self, work: &mut Work) -> Result<Reached, WorkError> {
        work.enter(Some(if self.action == Some(Action::Delete) { Phase::Remove } else { Phase::Connect }), &[]).await?;
        let connected = work.interruptible(work.services.connect(&self.node, self.is_joining())).await??;
        match AllocationError::split(work.interruptible(self.reach(work, connected)).await?)? {
            Ok((runtime, facts)) => Ok(self.remove_stale_containers(work, &runtime).await?.map(|()| (runtime, facts))),
            failed => Ok(failed),
        }
    }

    /// Stores the verdict, and returns how many groups are on the node.
    async fn report(&mut self, work: &mut Work, reached: &Reached, verdict: &Verdict) -> Result<u32, WorkError> {
        let offer = reached.as_ref().ok().map(|(runtime, facts)| offer(&self.node.spec, &**runtime, facts));
        let unguarded = self.node.spec.needs_firewall()
            && self.node.status.firewall.as_ref().is_some_and(|firewall| !firewall.active);
        let report = NodeReport { unguarded, offer, error: verdict.error.clone(), lost: verdict.lost };
        let state = if self.record.desired == Desired::Deleted { State::Deleting } else { verdict.state.clone() };
        if state != self.record.state {
            tracing::info!(%state, error = verdict.error.as_ref().map(|error| &error.message), "the node's state has changed");
            if self.node.status.disk.is_some_and(is_filling) {
                work.services.store.wake(&[Ref::system(&Kind::Task, tasks::IMAGES)]).await?;
            }
        }
        work.show(state, &self.node.status);
        work.write(async |store, lease, changes| store.report_node(lease, changes, &report).await).await
    }

    async fn leave(&self, work: &mut Work, reached: Reached) -> Result<Outcome, WorkError> {
        // Sandboxes that were forced off the node may have left stale containers since the look.
        let cleared = match reached {
            Ok((runtime, _)) => self.remove_stale_containers(work, &runtime).await?.map(|()| runtime),
            Err(fault) => Err(fault),
        };
        if let Err(fault) = work.interruptible(async { cleared?.tear_down(&work.installation).await }).await? {
            tracing::warn!(%fault, "whatever of ours is on the machine stays there");
        }
        Ok(self.depart(work))
    }

    fn depart(&self, work: &mut Work) -> Outcome {
        work.services.nodes.disconnect(&self.node.id);
        work.show(State::Deleted, &self.node.status);
        Outcome::Done { look_again: None }
    }
}

impl Handler for NodeWork {
    async fn run(&mut self, work: &mut Work) -> Result<Outcome, WorkError> {
        if self.parked {
            // The job has failed, but a node is worth another look for as long as it is listed.
            work.show(State::Offline, &self.node.status);
            return Ok(Outcome::Done { look_again: self.after_failure });
        }
        if let Some(server) = self.record.node().server.as_ref().filter(|_| self.record.node().capacity.is_none()) {
            // The server never joined, so nothing was ever put on it.
            if self.record.desired == Desired::Deleted {
                return Ok(self.depart(work));
            }
            if self.node.status.host_key.is_none() {
                self.node.status.host_key = Some(boot::host_key(work, &self.record, &self.node, server).await?);
            }
        }
        let reached = self.look(work).await?;
        let (fault, lost_after) = (reached.as_ref().err(), work.services.options.lost_after);
        let ssh_key = work.services.identity.ssh_public_key.as_deref();
        let defect = self.defect.as_ref();
        let check = Check {
            record: &self.record,
            fault,
            defect,
            asked: self.is_joining(),
            ssh_key,
            lost_after,
            now: work.now(),
        };
        let verdict = health::judge(&check, &mut self.node.status);
        let groups = self.report(work, &reached, &verdict).await?;
        let lacks_address = matches!(self.defect, Some(Defect::LacksAddress(_)));
        let is_permanent = fault.map(Fault::is_permanent).or(lacks_address.then_some(true));
        match (&self.action, is_permanent.zip(verdict.error)) {
            (Some(Action::Drain | Action::Delete), _) if groups > 0 => {
                let reason = left_to_move(&work.services.store.occupants(&self.node.id).await?);
                Err(WorkError::waiting(reason, verdict.look_again.unwrap_or(EMPTYING_RECHECK)))
            }
            (Some(Action::Delete), _) => self.leave(work, reached).await,
            (_, Some((is_permanent, failure))) if self.is_joining() => {
                self.after_failure = verdict.look_again;
                Err(WorkError::failed(failure, is_permanent))
            }
            _ => Ok(Outcome::Done { look_again: verdict.look_again }),
        }
    }

    fn park(&mut self, _: Failure) {
        self.parked = true;
    }
}

/// Names the first few resources on the node with their projects, and counts the rest by project.
fn left_to_move(occupants: &[Occupant]) -> String {
    let (named, rest) = occupants.split_at(occupants.len().min(OCCUPANTS_NAMED));
    let mut more = BTreeMap::<_, usize>::new();
    rest.iter().for_each(|occupant| *more.entry(occupant.project.as_str()).or_default() += 1);
    let named = named.iter().map(|Occupant { project, kind, name, state }| {
        format!("{kind}/{name} ({state}, project {})", project.as_str())
    });
    let list: Vec<_> =
        named.chain(more.iter().map(|(project, count)| format!("{count} more in project {project}"))).collect();
    format!("what is on it to move or be deleted; {} left: {}", occupants.len(), list.join(", "))
}

fn offer(spec: &NodeSpec, runtime: &dyn Runtime, facts: &Facts) -> Offer {
    let measured = facts.disk.map(|disk| Capacity::disk_share(disk.total));
    let (slots, cpu, memory) = spec.offer(facts.millicores, facts.mib);
    let address = if spec.nomad.is_some() { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST };
    Offer {
        capacity: Amounts {
            slots,
            millicores: cpu.millicores,
            mib: memory.mib,
            disk: spec.capacity.disk.map_or(measured.unwrap_or(UNMEASURED_DISK), |disk| disk.mib.into()),
        },
        region: spec.region.clone(),
        arch: facts.arch,
        capabilities: davit_guest_client::capabilities(spec, runtime, facts),
        address: spec.private_address.unwrap_or(address.into()),
        spare_limit: spare_limit(spec, runtime, facts),
    }
}

pub fn spare_limit(spec: &NodeSpec, runtime: &dyn Runtime, facts: &Facts) -> u32 {
    let is_able = facts.allows_spares && runtime.spares().is_ok() && davit_guest_client::infra(facts.arch).is_ok();
    if is_able { spec.spare_limit(facts.mib) } else { 0 }
}
