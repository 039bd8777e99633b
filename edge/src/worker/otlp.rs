//! Sends a request's span to a collector, in OTLP's JSON, once the request has been answered.

use super::setting;
use crate::trace::{Route, STATUS_ATTRIBUTE, Span, Tracer};
use davit_shared::model::time::Moment;
use davit_shared::model::trace::{Collector, TraceParent};
use serde_json::{Value, json};
use std::sync::Arc;
use worker::{Context, Env, Fetch, Headers, Method, Request, RequestInit, console_error};

const KIND_SERVER: u8 = 2;
const STATUS_ERROR: u8 = 2;

#[derive(Clone)]
struct Exporter {
    collector: Collector,
    request: Arc<Context>,
}

struct OpenSpan {
    exporter: Exporter,
    parent: Option<TraceParent>,
    own: TraceParent,
    route: Route,
    began: Moment,
}

/// A mistake in these settings is logged, and fails no request.
pub fn tracer(env: &Env, request: &Arc<Context>) -> Option<Arc<dyn Tracer>> {
    let collector = Collector::from_settings(|name| setting(env, name)).inspect_err(|why| console_error!("{why}"));
    Some(Arc::new(Exporter { collector: collector.ok()??, request: request.clone() }))
}

impl Tracer for Exporter {
    fn begin(&self, parent: Option<TraceParent>, route: Route) -> Box<dyn Span> {
        Box::new(OpenSpan {
            exporter: self.clone(),
            parent,
            own: TraceParent::under(parent),
            route,
            began: Moment::now(),
        })
    }
}

fn text_attribute((key, value): (&str, String)) -> Value {
    json!({"key": key, "value": {"stringValue": value}})
}

async fn send(collector: Collector, span: Value) -> worker::Result<u16> {
    let resource = json!({"attributes": [text_attribute(("service.name", "davit-edge".into()))]});
    let scope = json!({"name": "davit", "version": env!("CARGO_PKG_VERSION")});
    let body = json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": scope, "spans": [span]}]}]});
    let headers = Headers::new();
    headers.set("content-type", "application/json")?;
    collector.headers.iter().try_for_each(|(name, value)| headers.set(name, value))?;
    let mut options = RequestInit::new();
    options.with_method(Method::Post).with_headers(headers).with_body(Some(body.to_string().into()));
    Ok(Fetch::Request(Request::new_with_init(collector.url.as_str(), &options)?).send().await?.status_code())
}

impl Span for OpenSpan {
    fn context(&self) -> TraceParent {
        self.own
    }

    /// Each span costs a request, so a stranger with no key gets none.
    fn end(self: Box<Self>, status: u16) {
        let Self { exporter, parent, own, route, began } = *self;
        if !own.is_sampled || status == 401 {
            return;
        }
        let (name, mut attributes) = (route.span_name(), route.attributes().map(text_attribute).to_vec());
        attributes.push(json!({"key": STATUS_ATTRIBUTE, "value": {"intValue": status.to_string()}}));
        let span = json!({
            "traceId": hex::encode(own.trace),
            "spanId": hex::encode(own.span),
            "parentSpanId": parent.map(|parent| hex::encode(parent.span)).unwrap_or_default(),
            "name": name,
            "kind": KIND_SERVER,
            "startTimeUnixNano": format!("{began}000000"),
            "endTimeUnixNano": format!("{}000000", Moment::now()),
            "attributes": attributes,
            "status": {"code": if status >= 500 { STATUS_ERROR } else { 0 }},
        });
        exporter.request.wait_until(async {
            match send(exporter.collector, span).await {
                Ok(200..300) => {}
                Ok(status) => console_error!("the collector of traces answered {status}"),
                // The error may quote the URL or a header.
                Err(_) => console_error!("a span could not be sent to the collector of traces"),
            }
        });
    }
}
