//! `davit dev`: everything on one machine, with no configuration.

mod data_dir;
mod forwarding;
mod redis_server;

use crate::serve::{self, Sidecar};
use crate::settings::Settings;
use anyhow::{Context as _, Result};
use data_dir::DataDir;
use data_encoding::BASE64;
use davit_cli::profile::Profile;
use davit_edge::Context;
use davit_gateway::{Gateway, Listeners};
use davit_shared::model::id::{random_bytes, random_secret};
use davit_shared::model::spec::{NodeSpec, Spec};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Caller, Refused, Request, Store, Verb, WriteOptions};
use redis_server::RedisServer;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;
use tokio::net::TcpListener;

const LOCAL_NODE: &str = "local";
const JOIN_PATIENCE: Duration = Duration::from_secs(20);

pub async fn run(mut settings: Settings, data_dir: Option<PathBuf>, listen: &str, gateway: Option<&str>) -> Result<()> {
    let shutdown = serve::shutdown_signal()?;
    let data_dir = DataDir::open(data_dir)?;
    settings.fill_in("DAVIT_SECRET_KEY", || data_dir.secret("secret-key", || BASE64.encode(&random_bytes::<32>())))?;
    let snapshots = || reqwest::Url::from_file_path(data_dir.path().join("snapshots")).ok().map(String::from);
    settings.fill_in("DAVIT_STORE_URL", || snapshots().context("the data folder has no URL"))?;
    // An app under development listens on this machine.
    settings.fill_in("DAVIT_WEBHOOK_ALLOW", || Ok("127.0.0.0/8,::1".into()))?;
    // The store is in the same folder as Redis's own files.
    settings.fill_in("DAVIT_BACKUP", || Ok("false".into()))?;
    let prefix = settings.prefix()?;
    let mut options = settings.sidecar(false)?;
    options.engine.once = None;
    let listener = serve::bind(listen, "--listen").await?;
    let gateway_listener = match gateway {
        Some(address) => serve::bind(address, "--gateway-listen").await?,
        None => beside(listener.local_addr()?).await?,
    };
    let gateway_port = gateway_listener.local_addr()?.port();
    settings.fill_in("DAVIT_DOMAIN", || Ok(format!("localhost:{gateway_port}")))?;
    let forwarding = forwarding::find(settings.text("DOCKER_HOST").as_deref()).await;
    let serving = davit_gateway::Options { shutdown_grace: serve::DRAIN, ..settings.gateway(Some(forwarding))? };
    let (access, connector) = (settings.access(true)?, Box::new(settings.docker(true)?));
    let key = settings.text("DAVIT_ADMIN_KEY").map_or_else(|| data_dir.secret("admin-key", random_secret), Ok)?;
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let profile = Profile { url: format!("http://{address}"), key: key.clone() };
    let displaced = Profile::of_dev().filter(|other| other.url != profile.url);
    let profile_path = profile.save_for_dev()?;

    let (redis, own_redis) = match settings.redis()? {
        Some(redis) => (redis, None),
        None => RedisServer::start(&data_dir).await.map(|server| (server.link(), Some(server)))?,
    };
    let store = redis.store(prefix);
    let served = async {
        let joining = add_local_node(&store).await?;
        let greet = async {
            if let Some(outcome) = shutdown.run_until_cancelled(joining).await {
                println!("Davit is running at {}, with its data in {}", profile.url, data_dir.path().display());
                println!("The CLI on this machine finds it, and its key, in {}", profile_path.display());
                println!("Its gateway serves containers at http://NAME.localhost:{gateway_port}");
                println!("`davit dashboard` prints a link to its dashboard");
                println!("For E2B's SDKs:");
                println!("  export E2B_API_URL={}/e2b E2B_SANDBOX_URL=http://localhost:{gateway_port}", profile.url);
                println!("  export E2B_API_KEY=$(davit key e2b)");
                println!("{outcome}");
            }
            Ok(())
        };
        let context = Context { admin_key: Some(key), ..serve::api_context(&settings, store.clone())? };
        let api = serve::api(listener, context.clone(), &shutdown);
        let listeners = Listeners { http: gateway_listener, https: None, redis: None };
        let gateway = Gateway::new(serving, context, access, connector, &shutdown).run(redis.clone(), listeners);
        let sidecar = Sidecar::new(&settings, redis, options, true)?.run(None, &shutdown);
        tokio::try_join!(api, gateway, sidecar, greet).map(drop)
    };
    let result = served.await;
    if let Some(server) = own_redis {
        server.stop().await;
    }
    // The CLI goes back to the `davit dev` that was started before this one.
    displaced.map(|other| other.save_for_dev()).transpose()?;
    result
}

/// Listens on the port after the API's, so that URLs stay the same from run to run; or on any port, if that one is
/// taken.
async fn beside(api: SocketAddr) -> Result<TcpListener> {
    match TcpListener::bind((api.ip(), api.port().wrapping_add(1))).await {
        Ok(listener) => Ok(listener),
        Err(_) => serve::bind(&SocketAddr::new(api.ip(), 0).to_string(), "--gateway-listen").await,
    }
}

/// Adds the node unless it is there, so that a user's changes to it last. The future that it returns
/// says how joining went, once a sidecar is running.
async fn add_local_node(store: &Store) -> Result<impl Future<Output = String>> {
    let request = Request::with_spec(Verb::Post, Some(LOCAL_NODE), &NodeSpec::from_stored(r#"{"local":true}"#)?);
    let options = WriteOptions { watch: true, max_attempts: Some(1), ..WriteOptions::default() };
    let job = match store.submit(&Caller::admin(), &request, &options).await {
        Err(error) if error.refusal() == Some(Refused::NameTaken) => None,
        written => written.context("cannot add the local node")?.view.job,
    };
    Ok(async move {
        let node = match job {
            Some(job) => store.wait(&job, JOIN_PATIENCE).await,
            None => store.read(&Caller::admin(), &Kind::Node, LOCAL_NODE).await,
        };
        match node.map(|node| (node.record.state, node.record.error)) {
            Ok((state, None)) => format!("Node `{LOCAL_NODE}` is {state}. Try `davit status`."),
            Ok((_, Some(failure))) => format!("Sandboxes will stay pending until this is mended: {}", failure.message),
            Err(error) => error.to_string(),
        }
    })
}
