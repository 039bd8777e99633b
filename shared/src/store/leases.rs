//! How a sidecar takes work, keeps it and ends it.

use super::script::script;
use super::{Error, KeptLogs, PublishedPorts, Refusal, Refused, Store};
use crate::model::api::{Failure, SidecarIdentity};
use crate::model::id::{Id, random_bytes};
use crate::model::record::{Allocation, ConnectionInfo, Embedded, FORMAT, Group, Progress, Ref, ResourceView};
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, Phase, State};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use std::time::Duration;

pub const LEASE: Duration = Duration::from_secs(12);

/// The right to work on one generation of one resource.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    #[serde(rename = "ref")]
    pub resource: Ref,
    /// The lease's fencing token. It is random, since a counter can move backwards in a failover.
    pub token: String,
    pub generation: u64,
}

/// A part of the queue with limits of its own, so that maintenance and webhooks never hold up a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Resources,
    Tasks,
    Deliveries,
}

impl Lease {
    pub fn lane(&self) -> Lane {
        match self.resource.kind() {
            Kind::Task => Lane::Tasks,
            Kind::Delivery => Lane::Deliveries,
            _ => Lane::Resources,
        }
    }
}

/// A count for each lane of the queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Limits {
    pub resources: usize,
    pub tasks: usize,
    pub deliveries: usize,
}

#[derive(Clone, Debug)]
pub struct ClaimRequest<'a> {
    pub sidecar: &'a SidecarIdentity,
    pub limits: Limits,
    /// The tasks that this sidecar knows. They are due when it first appears.
    pub tasks: &'a [&'a str],
    pub lease: Duration,
}

#[derive(Debug, Deserialize)]
pub struct Claimed {
    /// The installation's id. It is read in the same script as the records, so an emptied Redis cannot pass for the old
    /// one.
    pub installation: Id,
    pub now: Moment,
    #[serde(default)]
    pub claims: Vec<Claim>,
    /// When something next falls due or a lease next runs out.
    pub next_due: Option<Moment>,
}

#[derive(Debug, Deserialize)]
pub struct Claim {
    pub lease: Lease,
    format: u32,
    contents: Box<RawValue>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Contents {
    pub view: ResourceView,
    #[serde(default)]
    pub groups: Vec<Group>,
    #[serde(default)]
    pub allocations: Vec<Allocation>,
    /// How to reach the nodes of the resource's groups, by node id.
    pub nodes: BTreeMap<Id, ConnectionInfo>,
}

impl Claim {
    /// Parses the claim's contents; `None` if they need a later release. Each claim is parsed by itself, so that an
    /// unreadable one holds up no other.
    pub fn contents(&self) -> Option<Contents> {
        serde_json::from_str(self.contents.get()).ok().filter(|_| self.format <= FORMAT)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseStatus {
    Held,
    /// The lease is still held, but the resource has changed and no write will be accepted.
    Interrupted,
    Lost,
}

/// What a holder has learnt since its last write. Every fenced write carries these.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Changes {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// The resource's status, as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The progress of allocations, by allocation id.
    pub progress: BTreeMap<Id, Embedded<Progress>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub park: Option<Park>,
    /// The reason to give in the event, if the state changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The volumes of this allocation now exist on its node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mounted: Option<Id>,
    /// The last lines of a container that is about to be removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_logs: Option<Embedded<KeptLogs>>,
    /// The replica's task or the flow's step that `last_logs` are from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<PresentImage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<PublishedPorts>,
    /// A flow's active stage; empty if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// A flow's results by step, for the event of the flow's end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub results: Option<Embedded<BTreeMap<String, crate::model::api::Results>>>,
}

/// An image that was found on a node, and that the resource's project may use.
#[derive(Clone, Debug, Serialize)]
pub struct PresentImage {
    pub node: Id,
    pub image: String,
}

/// Ends a generation with no attempt having failed, as when its container has exited for good.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Park {
    pub error: Option<Failure>,
}

/// Admits at most `limit` lease holders at once, across all sidecars.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Semaphore {
    pub name: String,
    pub limit: u32,
}

/// How a lease ends, other than by failure.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The job ends.
    Done { look_again: Option<Duration> },
    /// The job goes on, at no cost in attempts.
    Waiting {
        reason: String,
        look_again: Duration,
        /// Whether the resource is in a wait queue, and so is woken sooner when its turn comes.
        in_wait_queue: bool,
    },
    /// The lease is given back, and any sidecar may take the resource at once.
    HandBack,
}

/// The last write under a lease.
#[derive(Debug, Serialize)]
pub struct Ending {
    lease: Lease,
    changes: Changes,
    outcome: &'static str,
    after_ms: Option<u128>,
    reason: Option<String>,
    in_wait_queue: bool,
}

impl Ending {
    pub fn new(lease: &Lease, changes: &Changes, outcome: &Outcome) -> Self {
        let (outcome, after, reason, in_wait_queue) = match outcome.clone() {
            Outcome::Done { look_again } => ("done", look_again, None, false),
            Outcome::Waiting { reason, look_again, in_wait_queue } => {
                ("waiting", Some(look_again), Some(reason), in_wait_queue)
            }
            Outcome::HandBack => ("hand_back", None, None, false),
        };
        let after_ms = after.map(|after| after.as_millis());
        Self { lease: lease.clone(), changes: changes.clone(), outcome, after_ms, reason, in_wait_queue }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AfterFailure {
    /// The lease has ended, and the resource is due after a back-off.
    Retrying,
    /// There will be no retry. The holder tidies up and settles, which ends the job.
    Parked,
}

impl Store {
    pub async fn claim(&self, request: &ClaimRequest<'_>) -> Result<Claimed, Error> {
        let args = json!({
            "sidecar": Embedded(request.sidecar),
            "limits": request.limits,
            "tasks": request.tasks,
            "lease_ms": request.lease.as_millis(),
            "token": Id::random("lease"),
            "installation": Id::random("davit"),
        });
        self.run(script!("claim"), args).await
    }

    pub async fn renew(&self, leases: &[Lease], duration: Duration) -> Result<Vec<LeaseStatus>, Error> {
        if leases.is_empty() {
            return Ok(Vec::new());
        }
        self.run(script!("renew"), json!({"leases": leases, "lease_ms": duration.as_millis()})).await
    }

    /// Stores `changes` and holds exactly `semaphores`. Answers with the name of a semaphore that is full.
    pub async fn advance(
        &self,
        lease: &Lease,
        changes: &Changes,
        semaphores: &[Semaphore],
    ) -> Result<Option<String>, Error> {
        self.run(script!("advance"), json!({"lease": lease, "changes": changes, "semaphores": semaphores})).await
    }

    pub async fn fail(
        &self,
        lease: &Lease,
        changes: &Changes,
        error: &Failure,
        permanent: bool,
    ) -> Result<AfterFailure, Error> {
        let jitter = f64::from(u16::from_le_bytes(random_bytes())) / f64::from(u16::MAX);
        let args =
            json!({"lease": lease, "changes": changes, "error": error, "permanent": permanent, "jitter": jitter});
        self.run(script!("fail"), args).await
    }

    /// Ends a lease. If the holder was interrupted, the lease is handed back whatever the outcome, and no changes are
    /// stored.
    pub async fn settle(&self, lease: &Lease, changes: &Changes, outcome: &Outcome) -> Result<(), Error> {
        self.settle_all(&[Ending::new(lease, changes, outcome)]).await.remove(0)
    }

    /// Ends several leases, and answers for each as [`Self::settle`] would.
    pub async fn settle_all(&self, endings: &[Ending]) -> Vec<Result<(), Error>> {
        let lost = || {
            let message = "the lease has ended".into();
            Error::Refused(Refusal { code: Refused::LeaseLost, message, path: None, retry_after: None })
        };
        match self.run::<Vec<bool>>(script!("settle"), BTreeMap::from([("endings", endings)])).await {
            Ok(were_held) => were_held.into_iter().map(|was_held| was_held.then_some(()).ok_or_else(lost)).collect(),
            Err(error) => vec![Err(error); endings.len()],
        }
    }

    /// Marks resources due, with no job.
    pub async fn wake(&self, resources: &[Ref]) -> Result<(), Error> {
        self.run(script!("wake"), json!({"refs": resources})).await
    }

    pub async fn sign_off(&self, sidecar: &SidecarIdentity) -> Result<(), Error> {
        self.run(script!("sign_off"), json!({"sidecar": Embedded(sidecar)})).await
    }
}
