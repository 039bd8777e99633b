//! What the claim loop counts, for `/healthz` and `/metrics`.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use std::sync::Mutex;
use std::time::Duration;
use tokio::time::Instant;

/// How long the claim loop may go without a claim and still count as claiming. It goes round at least every 5 s.
const LOOP_SILENCE: Duration = Duration::from_secs(20);
type Labels = Vec<(&'static str, String)>;

/// What this process counts. The installation's gauges are read from Redis at each scrape.
pub struct Metrics {
    leases: Family<Labels, Counter>,
    lease_seconds: Family<Labels, Histogram>,
    failures: Family<Labels, Counter>,
    last_claim: Mutex<Option<Instant>>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            leases: Family::default(),
            lease_seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.005, 3.0, 10))),
            failures: Family::default(),
            last_claim: Mutex::default(),
        }
    }
}

impl Metrics {
    pub(super) fn claimed(&self) {
        *self.last_claim.lock().expect("no holder panics") = Some(Instant::now());
    }

    pub(super) fn lease_ended(&self, kind: &str, outcome: &str, held: Duration) {
        let kind = ("kind", kind.to_string());
        self.lease_seconds.get_or_create(&vec![kind.clone()]).observe(held.as_secs_f64());
        self.leases.get_or_create(&vec![kind, ("outcome", outcome.into())]).inc();
    }

    /// Whether the claim loop has reached Redis lately.
    pub fn is_claiming(&self) -> bool {
        self.last_claim.lock().expect("no holder panics").is_some_and(|at| at.elapsed() < LOOP_SILENCE)
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("leases", "Leases that this sidecar has ended", self.leases.clone());
        registry.register("lease_seconds", "How long it held them", self.lease_seconds.clone());
        registry.register("failures", "Its failed attempts, at jobs and at webhooks", self.failures.clone());
    }

    pub fn failed(&self, code: &str) {
        self.failures.get_or_create(&vec![("code", code.into())]).inc();
    }
}
