//! What the gateway counts, for Prometheus. No label has a host or a project, so a tenant cannot make the series many.

use crate::Gateway;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use std::time::Duration;

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    requests: Family<Labels, Counter>,
    in_flight: Gauge,
    answer_seconds: Histogram,
    sent_bytes: Counter,
    failed_handshakes: Counter,
    orders: Family<Labels, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let (requests, in_flight, sent_bytes, failed_handshakes, orders) = Default::default();
        let answer_seconds = Histogram::new(exponential_buckets(0.001, 3.0, 11));
        Self { requests, in_flight, answer_seconds, sent_bytes, failed_handshakes, orders }
    }
}

impl Metrics {
    pub fn request_began(&self) {
        self.in_flight.inc();
    }

    pub fn request_answered(&self, after: Duration) {
        self.answer_seconds.observe(after.as_secs_f64());
    }

    pub fn request_ended(&self, status: u16, error: Option<&str>, bytes: u64) {
        self.in_flight.dec();
        self.sent_bytes.inc_by(bytes);
        self.requests
            .get_or_create(&vec![("status", status.to_string()), ("error", error.unwrap_or_default().into())])
            .inc();
    }

    pub fn handshake_failed(&self) {
        self.failed_handshakes.inc();
    }

    pub fn order_ended(&self, is_issued: bool) {
        self.orders.get_or_create(&vec![("outcome", if is_issued { "issued" } else { "failed" }.into())]).inc();
    }
}

impl Gateway {
    /// The metrics as of now.
    pub fn registry(&self) -> Registry {
        let (mut registry, metrics) = (Registry::with_prefix("davit_gateway"), &self.metrics);
        registry.register("requests", "Requests that have ended", metrics.requests.clone());
        registry.register("requests_in_flight", "Requests that have not", metrics.in_flight.clone());
        registry.register("answer_seconds", "The time until an answer's headers", metrics.answer_seconds.clone());
        registry.register("sent_bytes", "The bytes of answers' bodies", metrics.sent_bytes.clone());
        registry.register("failed_handshakes", "TLS handshakes that failed", metrics.failed_handshakes.clone());
        registry.register("certificate_orders", "Orders that this gateway has ended", metrics.orders.clone());
        let mut gauge = |name: &str, help: &str, value: i64| registry.register(name, help, ConstGauge::new(value));
        gauge("connections", "Open connections", self.connections.len() as i64);
        gauge("routes", "The resources that it has routes for", self.table.len() as i64);
        gauge("redis_up", "Whether it reads its routes", self.is_ready().into());
        if let Some((count, soonest)) = self.options.tls.managed.as_ref().map(|managed| managed.held()) {
            gauge("certificates", "The certificates from ACME that it holds", count as i64);
            let left = soonest.map(|end| (end.0 - self.schedule.now().0) / 1000);
            left.into_iter()
                .for_each(|left| gauge("certificate_expiry_seconds", "Until the first of them expires", left));
        }
        registry
    }
}
