//! How a sidecar takes work, keeps it and ends it.

use super::commit::Run;
use super::script::{Reply, script};
use super::{AfterFailure, Changes, Claim, Ending, Error, Lane, Lease, LeaseStatus, Outcome, Store};
use crate::model::api::{Failure, SidecarIdentity};
use crate::model::id::{Id, random_bytes};
use crate::model::record::Ref;
use crate::model::time::Moment;
use crate::policy::queue::ending::{self, UNREADABLE_RETRY};
use crate::policy::queue::{self, Due, claim, holder};
use crate::policy::timer;
use crate::policy::transaction::{Depth, command, keys, to_json};
use serde::Deserialize;
use serde_json::json;
use std::time::Duration;

pub const LEASE: Duration = Duration::from_secs(12);
/// More timers than this are fired at once only if the sidecar can take the work that they make.
const TIMERS_FIRED: usize = 8;

/// A count for each lane of the queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

#[derive(Debug)]
pub struct Claimed {
    /// The installation's id. It is read in the same script as the records, so an emptied Redis cannot pass for the old
    /// one.
    pub installation: Id,
    pub now: Moment,
    pub claims: Vec<Claim>,
    /// When something next falls due or a lease next runs out.
    pub next_due: Option<Moment>,
}

/// The answer of `lua/claim.lua`.
#[derive(Deserialize)]
struct Leased {
    installation: Id,
    upkeep: Option<Upkeep>,
    #[serde(default)]
    refs: Vec<Ref>,
    next_due: Option<Moment>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Upkeep {
    is_new: bool,
    expired: Vec<Ref>,
    timers: Vec<Ref>,
}

impl Store {
    async fn lease(&self, request: &ClaimRequest<'_>, token: &Id, skips_upkeep: bool) -> Result<Reply, Error> {
        let Limits { resources, tasks, deliveries } = request.limits;
        let lanes = [(Lane::Resources, resources), (Lane::Tasks, tasks), (Lane::Deliveries, deliveries)];
        let args = json!({
            "sidecar": to_json(request.sidecar),
            "lanes": lanes.map(|(lane, limit)| (lane.key(), limit)),
            "lease_ms": request.lease.as_millis(),
            "token": token,
            "depth": Depth::Work,
            "installation": Id::random("davit"),
            "timers": resources.max(TIMERS_FIRED),
            "skips_upkeep": skips_upkeep,
        });
        self.run(None, script!("claim"), args, &[]).await
    }

    /// Frees those of these leases that have expired. One whose job cannot be read is freed all the same.
    pub(super) async fn expire(&self, expired: &[Ref]) -> Result<(), Error> {
        for (resource, freed) in expired.iter().zip(self.transact_each(None, expired, ending::expire).await?) {
            if freed.is_err() {
                self.apply(|tx| queue::release_ref(tx, resource, Due::At(tx.now + UNREADABLE_RETRY))).await?;
            }
        }
        Ok(())
    }

    /// Frees expired leases and fires timers, and then leases the resources that are due. Projects take turns.
    pub async fn claim(&self, request: &ClaimRequest<'_>) -> Result<Claimed, Error> {
        let token = Id::random("lease");
        let mut reply = self.lease(request, &token, false).await?;
        if let Some(Upkeep { is_new, expired, timers }) = reply.value::<Leased>()?.upkeep {
            if is_new {
                self.apply(|tx| claim::schedule_tasks(tx, request.tasks)).await?;
            }
            self.expire(&expired).await?;
            self.transact_each(None, &timers, timer::fire).await?;
            reply = self.lease(request, &token, true).await?;
        }
        let (Leased { installation, refs, next_due, .. }, now) = (reply.value()?, reply.now);
        let lease =
            |(resource, number)| Lease { resource, token: format!("{token}.{number}"), generation: 0, since: now };
        let leases: Vec<_> = refs.into_iter().zip(1..).map(lease).collect();
        let run = Run { known: self.known(reply, true), ..Run::default() };
        let handed_out = self.commit(run, |tx| {
            let (unwanted, wanted): (Vec<_>, Vec<_>) = leases.iter().partition(|lease| claim::is_unwanted(tx, lease));
            Ok((unwanted, wanted.into_iter().filter_map(|lease| claim::hand_out(tx, lease)).collect()))
        });
        let (unwanted, claims) = handed_out.await?.value;
        let hand_back = |lease| Ending::new(lease, &Changes::default(), &Outcome::HandBack);
        // A lease that cannot be handed back expires.
        self.settle_all(&Vec::from_iter(unwanted.into_iter().map(hand_back))).await;
        Ok(Claimed { installation, now, claims, next_due })
    }

    /// Shows that the jobs of these leases are running. A holder's first write does the same, so this is needed only
    /// for a holder that is slow to write.
    pub async fn start(&self, leases: &[Lease]) -> Result<(), Error> {
        self.transact_each(None, leases, |tx, lease| drop(holder::fence(tx, lease))).await.map(drop)
    }

    pub async fn renew(&self, leases: &[Lease], duration: Duration) -> Result<Vec<LeaseStatus>, Error> {
        if leases.is_empty() {
            return Ok(Vec::new());
        }
        let leases: Vec<_> = leases.iter().map(|lease| (&lease.resource, &lease.token)).collect();
        self.run(None, script!("renew"), json!({"leases": leases, "lease_ms": duration.as_millis()}), &[])
            .await?
            .value()
    }

    pub async fn fail(
        &self,
        lease: &Lease,
        changes: &Changes,
        error: &Failure,
        permanent: bool,
    ) -> Result<AfterFailure, Error> {
        let jitter = f64::from(u16::from_le_bytes(random_bytes())) / f64::from(u16::MAX);
        self.transact(|tx| ending::fail(tx, (lease, changes), error, permanent, jitter)).await
    }

    /// Ends a lease. If the holder was interrupted, the lease is handed back whatever the outcome, and no changes are
    /// stored.
    pub async fn settle(&self, lease: &Lease, changes: &Changes, outcome: &Outcome) -> Result<(), Error> {
        self.settle_all(&[Ending::new(lease, changes, outcome)]).await.remove(0)
    }

    /// Ends several leases in one commit, and answers for each as [`Self::settle`] would.
    pub async fn settle_all(&self, endings: &[Ending]) -> Vec<Result<(), Error>> {
        match self.transact_each(None, endings, ending::settle).await {
            Ok(answers) => answers.into_iter().map(|answer| answer?.map_err(Error::Refused)).collect(),
            Err(error) => vec![Err(error); endings.len()],
        }
    }

    /// Marks resources due, with no job.
    pub async fn wake(&self, resources: &[Ref]) -> Result<(), Error> {
        self.apply(|tx| resources.iter().for_each(|resource| queue::wake_ref(tx, resource))).await
    }

    /// Takes a sidecar that is exiting off the list of live ones.
    pub async fn sign_off(&self, sidecar: &SidecarIdentity) -> Result<(), Error> {
        self.apply(|tx| tx.write(command!["ZREM", keys::SIDECARS, to_json(sidecar)])).await
    }
}
