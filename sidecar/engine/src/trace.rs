//! The span of a lease's work on a job. It is a child of the request that made the job, so a job that takes several leases
//! has several spans side by side.

use davit_shared::model::record::JobRecord;
use davit_shared::model::trace::{ROOT_TARGET, TraceParent};
use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use tracing::{Span, field};
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The context of a span in another process.
pub fn remote(TraceParent { trace, span, is_sampled }: TraceParent) -> Context {
    let (trace, span, flags) =
        (TraceId::from_bytes(trace), SpanId::from_bytes(span), TraceFlags::new(is_sampled.into()));
    Context::new().with_remote_span_context(SpanContext::new(trace, span, flags, true, TraceState::NONE))
}

pub(super) fn of_job(job: &JobRecord) -> Span {
    let span = tracing::info_span!(
        target: ROOT_TARGET,
        "job",
        otel.name = format!("{} {}", job.action, job.resource.kind),
        otel.kind = "consumer",
        otel.status_description = field::Empty,
        davit.project = %job.project,
        davit.resource.id = %job.resource.id,
        davit.resource.name = job.resource.name,
        davit.job.id = %job.id,
        davit.outcome = field::Empty,
    );
    // Setting a parent fails only where no traces are exported.
    let _ = job.trace.map(|parent| span.set_parent(remote(parent)));
    span
}

/// Marks a span that has the field `otel.status_description` as failed.
pub fn fail(span: &Span, why: &str) {
    span.record("otel.status_description", why);
}
