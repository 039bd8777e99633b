//! Acts as one more sidecar beside a running stack, to bring about a state that no request leads to.

use crate::by_hand::DONE;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::store::{Changes, Claim, ClaimRequest, Contents, Lease, Limits, Outcome, Semaphore, Store};
use std::time::Duration;

/// A lease time that is longer than any test, since nothing renews this module's leases.
const LONG_LEASE: Duration = Duration::from_secs(3600);
/// A claim limit that is more than can be due in a test.
const ALL: usize = 1000;

/// Claims what is due in the lanes of `limits`, keeps what is `wanted`, and hands the rest back.
async fn claim_only(store: &Store, limits: Limits, tasks: &[&str], wanted: impl Fn(&Ref) -> bool) -> Vec<Claim> {
    let sidecar = &Default::default();
    let claimed = store.claim(&ClaimRequest { sidecar, limits, tasks, lease: LONG_LEASE }).await.unwrap();
    store.sign_off(sidecar).await.unwrap();
    let (kept, others): (Vec<_>, Vec<_>) = claimed.claims.into_iter().partition(|claim| wanted(&claim.lease.resource));
    for other in others {
        store.settle(&other.lease, &Changes::default(), &Outcome::HandBack).await.unwrap();
    }
    kept
}

/// Stores the changes that `edit` makes of a resource, as its holder would. No sidecar may be running.
pub async fn rewrite(store: &Store, resource: &Ref, edit: impl FnOnce(Contents) -> Changes) {
    store.wake(std::slice::from_ref(resource)).await.unwrap();
    let limits = Limits { resources: ALL, ..Limits::default() };
    let claim = claim_only(store, limits, &[], |claimed| claimed == resource).await.pop();
    let claim = claim.unwrap_or_else(|| panic!("{resource} has a holder"));
    store.settle(&claim.lease, &edit(claim.contents.unwrap()), &Outcome::HandBack).await.unwrap();
}

/// A semaphore whose every place is taken, so that the work which needs it waits.
pub struct FullSemaphore(Vec<Lease>);

impl FullSemaphore {
    /// Fills the semaphore. Its holders are tasks that are made for this. A real sidecar may claim one first, and then
    /// another is made.
    pub async fn fill(store: &Store, semaphore: Semaphore) -> Self {
        let mut leases = Vec::new();
        for holder in (0..ALL).map(|_| Id::random("holder")) {
            if leases.len() == semaphore.limit as usize {
                return Self(leases);
            }
            let limits = Limits { tasks: ALL, ..Limits::default() };
            for Claim { lease, .. } in claim_only(store, limits, &[holder.as_str()], |it| it.id() == holder).await {
                let full = store.advance(&lease, &Changes::default(), std::slice::from_ref(&semaphore)).await.unwrap();
                assert_eq!(full, None, "other work holds the semaphore");
                leases.push(lease);
            }
        }
        panic!("a sidecar claimed each holder first");
    }

    /// Frees the places and wakes whoever waits. A replica that has been parted from its primary needs this too.
    pub async fn open(&self, store: &Store) {
        for lease in &self.0 {
            store.settle(lease, &Changes::default(), &DONE).await.unwrap();
        }
    }
}
