//! The Cloudflare Worker's entry points.

mod redis_url;
mod socket;

use crate::{Context, Platform};
use axum::response::Response;
use davit_shared::keyring::Keyring;
use davit_shared::store::{Prefix, Store};
use davit_shared::time::Moment;
use socket::SocketTransport;
use std::sync::{Arc, LazyLock};
use tower_service::Service;
use worker::send::SendFuture;
use worker::{Delay, Env, HttpRequest, ScheduleContext, ScheduledEvent, console_error, event};

static ROUTER: LazyLock<axum::Router> = LazyLock::new(crate::router);

fn platform(request: Arc<worker::Context>) -> Platform {
    Platform {
        spawn: |task| worker::wasm_bindgen_futures::spawn_local(task),
        finish: Arc::new(move |task| request.wait_until(task)),
        sleep: |pause| Box::pin(SendFuture::new(Delay::from(pause))),
    }
}

/// A variable or a secret: the Worker sees no difference.
fn setting(env: &Env, name: &str) -> Option<String> {
    env.var(name).ok().map(|value| value.to_string().trim().to_owned()).filter(|value| !value.is_empty())
}

/// A Worker has no start to stop, so a malformed setting fails each call that needs Redis, by name.
fn connect(env: &Env) -> (Store, Arc<SocketTransport>) {
    let prefix = setting(env, "DAVIT_PREFIX").map_or_else(|| Ok(Prefix::default()), |prefix| prefix.parse());
    let address = match (&prefix, setting(env, "REDIS_URL")) {
        (Err(why), _) => Err(format!("DAVIT_PREFIX {why}")),
        (_, None) => Err("REDIS_URL is not set".to_owned()),
        (_, Some(url)) => url.parse().map_err(|why| format!("REDIS_URL {why}")),
    };
    let transport = Arc::new(SocketTransport::new(address));
    (Store::new(transport.clone(), prefix.unwrap_or_default()), transport)
}

#[event(fetch)]
async fn fetch(mut request: HttpRequest, env: Env, context: worker::Context) -> worker::Result<Response> {
    let context = Arc::new(context);
    let (store, transport) = connect(&env);
    let (current, previous) = (setting(&env, "DAVIT_SECRET_KEY"), setting(&env, "DAVIT_SECRET_KEY_PREVIOUS"));
    let keyring = Keyring::from_settings(current.as_deref(), previous.as_deref());
    let stream_budget = setting(&env, "DAVIT_STREAM_BUDGET").map_or_else(
        || Ok(Default::default()),
        |size| size.parse().map_err(|why| format!("DAVIT_STREAM_BUDGET: {why}")),
    );
    let admin_key = setting(&env, "DAVIT_ADMIN_KEY");
    request.extensions_mut().insert(Context {
        store,
        admin_key,
        keyring,
        stream_budget,
        platform: platform(context.clone()),
    });
    let response = ROUTER.clone().call(request).await?;
    // A stream goes on after this, and opens the socket again.
    context.wait_until(async move { transport.close().await });
    Ok(response)
}

#[event(scheduled)]
async fn scheduled(event: ScheduledEvent, env: Env, _: ScheduleContext) {
    let (store, transport) = connect(&env);
    if let Err(error) = crate::tick(&store, Moment(event.schedule() as i64)).await {
        console_error!("the minute tick failed: {error}");
    }
    transport.close().await;
}
