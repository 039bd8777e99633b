//! What `davit sidecar --listen` serves: `/healthz` and Prometheus `/metrics`; and a gateway's `--metrics-listen`.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use davit_controllers::Services;
use davit_gateway::Gateway;
use davit_shared::model::api::Status;
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Caller;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub fn router(services: Arc<Services>) -> axum::Router {
    axum::Router::new().route("/healthz", get(health)).route("/metrics", get(scrape)).with_state(services)
}

pub fn gateway_router(gateway: Arc<Gateway>) -> axum::Router {
    let health = async |State(gateway): State<Arc<Gateway>>| match gateway.is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not reading its routes; is Redis reachable?\n"),
    };
    let scrape = async |State(gateway): State<Arc<Gateway>>| page(&gateway.registry());
    axum::Router::new().route("/healthz", get(health)).route("/metrics", get(scrape)).with_state(gateway)
}

async fn health(State(services): State<Arc<Services>>) -> impl IntoResponse {
    match services.metrics.is_claiming() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not claiming work; is Redis reachable?\n"),
    }
}

fn gauge(registry: &mut Registry, name: &str, help: &str, readings: impl IntoIterator<Item = (Labels, f64)>) {
    let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    for (labels, value) in readings {
        family.get_or_create(&labels).inc_by(value);
    }
    registry.register(name, help, family);
}

async fn scrape(State(services): State<Arc<Services>>) -> impl IntoResponse {
    let mut registry = Registry::with_prefix("davit");
    services.metrics.register(&mut registry);
    let (admin, secret_key) = (Caller::admin(), services.options.keyring.current_id());
    let status = tokio::try_join!(services.store.status(&admin, secret_key), services.store.counts());
    gauge(&mut registry, "redis_up", "Whether Redis answered this scrape", [(vec![], f64::from(status.is_ok()))]);
    if let Ok((status, counts)) = status {
        installation_gauges(&mut registry, &status, &counts);
    }
    page(&registry)
}

fn page(registry: &Registry) -> impl IntoResponse + use<> {
    let mut text = String::new();
    encode(&mut text, registry).expect("writing to a string cannot fail");
    ([(header::CONTENT_TYPE, OPEN_METRICS)], text)
}

fn installation_gauges(registry: &mut Registry, status: &Status, counts: &BTreeMap<String, i64>) {
    for (name, help, value) in [
        ("queue_depth", "Resources that are due and unclaimed", status.queue.depth as f64),
        ("queue_oldest_wait_seconds", "How long the oldest of them has waited", status.queue.oldest_wait_seconds),
        ("gateways", "Live gateways", status.gateways.len() as f64),
        ("sidecars", "Live sidecars", status.sidecars.len() as f64),
    ] {
        gauge(registry, name, help, [(vec![], value)]);
    }
    for kind in Kind::COUNTED {
        let reading = |state: &&str| {
            (
                vec![("state", (*state).to_owned())],
                counts.get(&format!("{kind}:{state}")).map_or(0.0, |count| *count as f64),
            )
        };
        gauge(registry, &kind.plural(), "By state", kind.states().iter().map(reading));
    }
    let warnings = status.warnings.iter().map(|warning| (vec![("code", warning.code.clone())], 1.0));
    gauge(registry, "warnings", "As in `davit status`", warnings);
    let ages = status.tasks.iter().filter_map(|task| {
        let age = Moment::from(status.time).since(task.last_run.as_ref()?.finished_at.into());
        Some((vec![("task", task.name.clone())], age.as_secs_f64()))
    });
    gauge(registry, "task_age_seconds", "Since each task last finished a pass", ages);
}
