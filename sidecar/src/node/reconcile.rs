//! The work on a node resource: reach it and learn what it offers, or let it go.

use super::{Facts, Fault, KnownNode};
use crate::engine::{Halt, Handler, Work};
use davit_shared::api::Failure;
use davit_shared::spec::{Capacity, NodeSpec};
use davit_shared::store::{Amounts, Offer, Outcome, Record, Snapshot};
use davit_shared::vocabulary::{Desired, Phase, State};
use std::net::Ipv4Addr;
use std::time::Duration;

const OFFLINE_RECHECK: Duration = Duration::from_secs(20);
/// It is woken as each group leaves.
const LEAVING_RECHECK: Duration = Duration::from_secs(60);

pub struct NodeWork {
    record: Record,
    node: KnownNode,
    has_job: bool,
    just_failed: bool,
}

impl NodeWork {
    pub fn new(snapshot: Snapshot) -> Result<Self, Halt> {
        tracing::Span::current().record("node", snapshot.record.name.as_str());
        let node = KnownNode::of(&snapshot).ok_or_else(Halt::needs_newer_sidecar)?;
        let has_job = snapshot.job.is_some_and(|job| job.state.is_unfinished());
        Ok(Self { record: snapshot.record, node, has_job, just_failed: false })
    }

    async fn reach(&mut self, work: &Work) -> Result<Facts, Fault> {
        let connection = work.services.nodes.connect(&self.node, self.has_job).await?;
        self.node.status.host_key = connection.host_key.and_then(|key| key.to_openssh().ok());
        let facts = connection.runtime.facts().await?;
        connection.runtime.prepare(&work.installation).await?;
        self.node.status.docker_version = Some(facts.engine_version.clone());
        Ok(facts)
    }

    async fn check(&mut self, work: &mut Work) -> Result<Outcome, Halt> {
        work.enter(Some(Phase::Connect), &[]).await?;
        let reached = work.interruptible(self.reach(work)).await?;
        let offer = reached.as_ref().ok().map(|facts| offer(&self.node.spec, facts));
        let failure = reached.as_ref().err().map(|fault| fault.failure(Phase::Connect, &self.record.name));
        let state = match reached {
            Ok(_) => State::Healthy,
            Err(_) if self.has_job && self.record.ledger.is_none() => State::Joining,
            Err(_) => State::Offline,
        };
        work.show(state, &self.node.status);
        work.write(async |store, lease, changes| {
            store.report_node(lease, changes, offer.as_ref(), failure.as_ref()).await
        })
        .await?;
        match reached.err().zip(failure) {
            None => Ok(Outcome::Done { look_again: None }),
            Some((fault, failure)) if self.has_job => Err(Halt::failed(failure, fault.is_permanent())),
            Some(_) => Ok(Outcome::Done { look_again: Some(OFFLINE_RECHECK) }),
        }
    }

    async fn leave(&mut self, work: &mut Work) -> Result<Outcome, Halt> {
        work.changes.phase = Some(Phase::Remove);
        let groups =
            work.write(async |store, lease, changes| store.report_node(lease, changes, None, None).await).await?;
        if groups > 0 {
            return Err(Halt::waiting(format!("the sandboxes on it to be deleted; {groups} left"), LEAVING_RECHECK));
        }
        if self.record.ledger.is_some() {
            let vacate =
                async { work.services.nodes.connect(&self.node, true).await?.runtime.vacate(&work.installation).await };
            if let Err(fault) = work.interruptible(vacate).await? {
                tracing::warn!(%fault, "our network stays on the machine");
            }
        }
        work.services.nodes.disconnect(&self.node.id);
        work.show(State::Deleted, &self.node.status);
        Ok(Outcome::Done { look_again: None })
    }
}

impl Handler for NodeWork {
    async fn run(&mut self, work: &mut Work) -> Result<Outcome, Halt> {
        if self.record.desired == Desired::Deleted {
            return self.leave(work).await;
        }
        if !self.just_failed {
            return self.check(work).await;
        }
        // The job has failed, but a node is worth another look for as long as it is listed.
        work.show(State::Offline, &self.node.status);
        Ok(Outcome::Done { look_again: Some(OFFLINE_RECHECK) })
    }

    fn park(&mut self, _: Failure) {
        self.just_failed = true;
    }
}

fn offer(spec: &NodeSpec, facts: &Facts) -> Offer {
    Offer {
        capacity: Amounts {
            slots: spec.capacity.slots.unwrap_or(Capacity::DEFAULT_SLOTS),
            millicores: spec.capacity.cpu.map_or(facts.millicores, |cpu| cpu.millicores),
            mib: spec.capacity.memory.map_or(facts.mib, |memory| memory.mib),
        },
        region: spec.region.clone(),
        arch: facts.arch,
        address: spec.private_address.unwrap_or(Ipv4Addr::LOCALHOST.into()),
    }
}
