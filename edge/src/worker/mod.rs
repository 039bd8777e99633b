//! The Cloudflare Worker's entry points.

mod otlp;
mod redis_url;
mod socket;

use crate::{Context, Platform};
use axum::body::HttpBody;
use axum::response::Response;
use davit_shared::model::keyring::Keyring;
use davit_shared::model::time::Moment;
use davit_shared::store::topology::{Servers, Topology};
use davit_shared::store::{Cache, Prefix, Store};
use socket::SocketTransport;
use std::sync::{Arc, LazyLock, Mutex};
use tower_service::Service;
use worker::send::SendFuture;
use worker::{Body, Delay, Env, Headers, HttpRequest, ScheduleContext, ScheduledEvent, console_error, event, web_sys};

static ROUTER: LazyLock<axum::Router> = LazyLock::new(crate::router);

fn platform(env: &Env, request: Arc<worker::Context>) -> Platform {
    Platform {
        tracer: otlp::tracer(env, &request),
        spawn: |task| worker::wasm_bindgen_futures::spawn_local(task),
        finish: Arc::new(move |task| request.wait_until(task)),
        sleep: |pause| Box::pin(SendFuture::new(Delay::from(pause))),
    }
}

/// Reads a setting from a variable or a secret: the Worker sees no difference.
fn setting(env: &Env, name: &str) -> Option<String> {
    env.var(name).ok().map(|value| value.to_string().trim().to_owned()).filter(|value| !value.is_empty())
}

/// A Worker has no start-up to abort, so a malformed setting fails each call that needs Redis, with an error that names
/// the setting.
fn connect(env: &Env) -> (Store, Arc<SocketTransport>) {
    let prefix = setting(env, "DAVIT_PREFIX").map_or_else(|| Ok(Prefix::default()), |prefix| prefix.parse());
    let replicas = setting(env, "DAVIT_WAIT_REPLICAS").map_or(Ok(0), |count| count.parse());
    let topology = match (&prefix, &replicas, Servers::from_settings(|name| setting(env, name))) {
        (Err(why), ..) => Err(format!("DAVIT_PREFIX {why}")),
        (_, Err(_), _) => Err("DAVIT_WAIT_REPLICAS must be a small number".to_owned()),
        (.., None) => Err("REDIS_URL is not set".to_owned()),
        (.., Some(servers)) => Ok(topology(servers)),
    };
    let transport = Arc::new(SocketTransport::new(topology));
    let store = Store::new(transport.clone(), prefix.unwrap_or_default()).with_cache(CACHE.clone());
    (store.with_replicas(replicas.unwrap_or(0)), transport)
}

/// The isolate's cache spares its later requests a round trip. Redis checks each entry before any use.
static CACHE: LazyLock<Arc<Cache>> = LazyLock::new(Arc::default);

/// An isolate remembers where the primary is, for as long as its settings stay the same.
fn topology(servers: Servers) -> Arc<Topology> {
    static KNOWN: Mutex<Option<Arc<Topology>>> = Mutex::new(None);
    let mut known = KNOWN.lock().expect("no holder panics");
    known.take_if(|known| known.servers != servers);
    known.get_or_insert_with(|| Arc::new(Topology::new(servers))).clone()
}

#[event(fetch)]
async fn fetch(request: web_sys::Request, env: Env, context: worker::Context) -> worker::Result<worker::Response> {
    let (mut request, context) = (take_over(&request)?, Arc::new(context));
    let (store, transport) = connect(&env);
    let (current, previous) = (setting(&env, "DAVIT_SECRET_KEY"), setting(&env, "DAVIT_SECRET_KEY_PREVIOUS"));
    let keyring = Keyring::from_settings(current.as_deref(), previous.as_deref());
    let stream_budget = setting(&env, "DAVIT_STREAM_BUDGET").map_or_else(
        || Ok(Default::default()),
        |size| size.parse().map_err(|why| format!("DAVIT_STREAM_BUDGET: {why}")),
    );
    let domain = setting(&env, "DAVIT_DOMAIN").map(|domain| domain.parse()).transpose();
    let admin_key = setting(&env, "DAVIT_ADMIN_KEY");
    request.extensions_mut().insert(Context {
        store,
        admin_key,
        keyring,
        stream_budget,
        domain: domain.map_err(|why| format!("DAVIT_DOMAIN: {why}")),
        platform: platform(&env, context.clone()),
    });
    let response = ROUTER.clone().call(request).await?;
    // A streamed answer goes on after this close, and opens the socket again.
    context.wait_until(async move { transport.close().await });
    hand_over(response).await
}

/// Copies only what routes read. The `worker` crate's own conversion also asks for the signal and for `cf`, which is a
/// twentieth of a request's time in workerd.
fn take_over(request: &web_sys::Request) -> worker::Result<HttpRequest> {
    let head = axum::http::Request::builder().method(request.method().as_str()).uri(request.url());
    let head = Headers(request.headers()).entries().fold(head, |head, (name, value)| head.header(name, value));
    Ok(head.body(request.body().map_or_else(Body::empty, Body::new))?)
}

/// A body that is already complete is handed over as bytes, which spares a JavaScript stream and chunked encoding.
async fn hand_over(response: Response) -> worker::Result<worker::Response> {
    if response.body().size_hint().exact().is_none_or(|length| length == 0) {
        return response.try_into();
    }
    let (head, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.map_err(|error| error.to_string())?;
    let builder = worker::Response::builder().with_status(head.status.as_u16());
    Ok(builder.with_headers((&head.headers).into()).fixed(bytes.into()))
}

#[event(scheduled)]
async fn scheduled(event: ScheduledEvent, env: Env, _: ScheduleContext) {
    let (store, transport) = connect(&env);
    if let Err(error) = crate::tick(&store, Moment(event.schedule() as i64)).await {
        console_error!("the minute tick failed: {error}");
    }
    transport.close().await;
}
