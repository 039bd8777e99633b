//! Exports traces by OTLP, if a collector is set.

use crate::settings::Settings;
use anyhow::{Result, anyhow};
use davit_edge::trace::{Route, STATUS_ATTRIBUTE};
use davit_shared::model::trace::{CHILD_TARGET, Collector, ROOT_TARGET, TraceParent};
use opentelemetry::KeyValue;
use opentelemetry::trace::{Span, SpanKind, Status, Tracer, TracerProvider};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tracing::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{DynFilterFn, LevelFilter};
use tracing_subscriber::registry::LookupSpan;

/// A collector that is down holds up an exit for no longer than this.
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);

static PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

fn tracer() -> Option<SdkTracer> {
    PROVIDER.get().map(|provider| provider.tracer("davit"))
}

/// `process` is `sidecar`, `api` or the like.
pub fn start(settings: &Settings, process: &str) -> Result<()> {
    let Some(Collector { url, headers }) =
        Collector::from_settings(|name| settings.text(name)).map_err(|why| anyhow!(why))?
    else {
        return Ok(());
    };
    let exporter = SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary).with_endpoint(url);
    // The builder's error may quote a header.
    let exporter = exporter.with_headers(headers.into_iter().collect()).build();
    let exporter = exporter.map_err(|_| anyhow!("the OTEL_EXPORTER_OTLP_ settings cannot be used"))?;
    let resource = Resource::builder().with_service_name(format!("davit-{process}"));
    let resource = resource.with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION"))).build();
    PROVIDER.get_or_init(|| SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource).build());
    Ok(())
}

/// Sends the spans that are waiting.
pub fn finish() {
    let _ = PROVIDER.get().map(|provider| provider.shutdown_with_timeout(FLUSH_DEADLINE));
}

/// Exports jobs' spans, and the spans inside those. The same calls from a heartbeat are in no trace, and are left out.
pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> Option<impl Layer<S>> {
    let layer = tracing_opentelemetry::layer().with_tracer(tracer()?).with_location(false).with_threads(false);
    let filter = DynFilterFn::new(|span, context| {
        span.target() == ROOT_TARGET || span.target() == CHILD_TARGET && context.lookup_current().is_some()
    });
    let filter = filter.with_max_level_hint(LevelFilter::INFO);
    Some(layer.with_tracked_inactivity(false).with_target(false).with_level(false).with_filter(filter))
}

struct Requests(SdkTracer);

struct RequestSpan(opentelemetry_sdk::trace::Span);

pub fn of_requests() -> Option<Arc<dyn davit_edge::trace::Tracer>> {
    Some(Arc::new(Requests(tracer()?)))
}

impl davit_edge::trace::Tracer for Requests {
    fn begin(&self, parent: Option<TraceParent>, route: Route) -> Box<dyn davit_edge::trace::Span> {
        let span = self.0.span_builder(route.span_name()).with_kind(SpanKind::Server);
        let span = span.with_attributes(route.attributes().map(|(key, value)| KeyValue::new(key, value)));
        Box::new(RequestSpan(
            span.start_with_context(&self.0, &parent.map(davit_engine::trace::remote).unwrap_or_default()),
        ))
    }
}

impl davit_edge::trace::Span for RequestSpan {
    fn context(&self) -> TraceParent {
        let own = self.0.span_context();
        TraceParent { trace: own.trace_id().to_bytes(), span: own.span_id().to_bytes(), is_sampled: own.is_sampled() }
    }

    fn end(mut self: Box<Self>, status: u16) {
        self.0.set_attribute(KeyValue::new(STATUS_ATTRIBUTE, i64::from(status)));
        if status >= 500 {
            self.0.set_status(Status::error(""));
        }
        self.0.end();
    }
}
