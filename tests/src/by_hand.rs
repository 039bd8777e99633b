//! The queue protocol, driven by hand against real Redis: the test plays both edge and sidecar.

use crate::lab::{Lab, Redis};
use davit_shared::model::api::{Event, Failure};
use davit_shared::model::record::{Amounts, JobRecord, ResourceView};
use davit_shared::model::spec::{Arch, Capabilities, NodeSpec, SandboxSpec, Spec};
use davit_shared::model::vocabulary::{Kind, Phase, State};
use davit_shared::store::{
    Caller, Changes, Claim, ClaimRequest, Claimed, Direction, Error, EventQuery, LEASE, Lease, Limits, NodeReport,
    Offer, Outcome, Request, Store, Verb, WriteOptions,
};
use std::time::Duration;

pub const DONE: Outcome = Outcome::Done { look_again: None };

pub struct ByHand {
    pub store: Store,
    pub redis: Redis,
    pub lab: Lab,
}

pub fn failure() -> Failure {
    Failure::new(Phase::Pull, "pull_failed", "the registry is down")
}

pub fn showing(state: State) -> Changes {
    Changes { state: Some(state), ..Changes::default() }
}

pub async fn claim(store: &Store, resources: usize, lease: Duration) -> Claimed {
    let limits = Limits { resources, ..Limits::default() };
    store.claim(&ClaimRequest { sidecar: &Default::default(), limits, tasks: &[], lease }).await.unwrap()
}

impl ByHand {
    pub async fn start() -> Self {
        let lab = Lab::enter();
        let redis = Redis::start(&lab).await;
        Self { store: redis.store(), redis, lab }
    }

    pub async fn submit(&self, request: &Request) -> Result<ResourceView, Error> {
        Ok(self.store.submit(&Caller::admin(), request, &WriteOptions::default()).await?.view)
    }

    pub async fn create(&self, name: &str) -> ResourceView {
        let spec = SandboxSpec::from_stored(r#"{"image":"web"}"#).unwrap();
        self.submit(&Request::with_spec(Verb::Post, Some(name), &spec)).await.unwrap()
    }

    pub async fn act(&self, verb: Verb, name: &str) -> ResourceView {
        self.submit(&Request::new(Kind::Sandbox, verb, name)).await.unwrap()
    }

    pub async fn read(&self, name: &str) -> ResourceView {
        self.store.read(&Caller::admin(), &Kind::Sandbox, name).await.unwrap()
    }

    /// The present state of the job in a write's answer.
    pub async fn job(&self, written: &ResourceView) -> JobRecord {
        self.store.read_job(&Caller::admin(), written.job.as_ref().unwrap().id.as_str(), false).await.unwrap()
    }

    /// Every event that is kept, oldest first.
    pub async fn events(&self) -> Vec<Event> {
        let query = EventQuery { resource: None, filter: Default::default(), limit: 500 };
        let (mut events, mut cursor) = (Vec::new(), None);
        loop {
            let page = self.store.events(&Caller::admin(), &query, &Direction::Before(cursor)).await.unwrap();
            events.extend(page.events().unwrap());
            if !page.more {
                events.reverse();
                return events;
            }
            cursor = page.cursor;
        }
    }

    /// Claims what is due, and shows its jobs as running.
    pub async fn claim_for(&self, resource_limit: usize, lease: Duration) -> Vec<Claim> {
        let claims = claim(&self.store, resource_limit, lease).await.claims;
        self.store.start(&Vec::from_iter(claims.iter().map(|claim| claim.lease.clone()))).await.unwrap();
        claims
    }

    /// Claims everything that is due, and answers with each resource's name and lease.
    pub async fn claim_all(&self) -> Vec<(String, Lease)> {
        let named = |claim: Claim| (claim.contents.unwrap().view.record.name, claim.lease);
        self.claim_for(1000, LEASE).await.into_iter().map(named).collect()
    }

    /// Claims the one resource that is due.
    pub async fn claim(&self) -> Lease {
        let mut claims = self.claim_all().await;
        assert_eq!(claims.len(), 1, "{claims:?}");
        claims.remove(0).1
    }

    pub async fn settle(&self, lease: &Lease, outcome: &Outcome) {
        self.store.settle(lease, &Changes::default(), outcome).await.unwrap();
    }

    /// Adds a healthy node. Nothing else may be due.
    pub async fn add_node(&self, name: &str, capacity: Amounts, region: Option<&str>, arch: Arch) {
        let region = region.map(|region| region.parse().unwrap());
        self.join(
            name,
            r#"{"local":true}"#,
            Offer {
                capacity,
                region,
                arch,
                capabilities: Capabilities::all(),
                address: [127, 0, 0, 1].into(),
                spare_limit: 0,
            },
        )
        .await;
    }

    /// Adds a node with this spec, or updates it, and reports it healthy.
    pub async fn join(&self, name: &str, spec: &str, offer: Offer) {
        let spec = NodeSpec::from_stored(spec).unwrap();
        self.submit(&Request::with_spec(Verb::Put, Some(name), &spec)).await.unwrap();
        let lease = self.claim().await;
        let report = NodeReport { offer: Some(offer), ..NodeReport::default() };
        self.store.report_node(&lease, &showing(State::Healthy), &report).await.unwrap();
        self.settle(&lease, &DONE).await;
    }
}
