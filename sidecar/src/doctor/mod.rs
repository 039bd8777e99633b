//! `davit doctor`: tries what a sidecar with these settings would need, and changes nothing. [`live`] runs a sandbox.

mod finding;
pub mod live;

pub use finding::{Finding, Verdict, failed, found, judged, print, require_passed};

use crate::settings::Settings;
use anyhow::Result;
use davit_cli::Client;
use davit_cli::profile::Profile;
use davit_docker::{DockerConnector, DockerNode};
use davit_hetzner::Call;
use davit_nomad::{NomadConnector, Problem};
use davit_runtime::{Connector, Fault, FaultKind, KnownNode, Runtime, Sharing};
use davit_shared::model::api::Status;
use davit_shared::model::id::Id;
use davit_shared::model::record::ResourceView;
use davit_shared::model::spec::{NodeSpec, Nomad};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Caller, Store};
use futures_util::{StreamExt, stream};

const NODES_AT_ONCE: usize = 16;

/// `url` is the API's address, if it was given by a flag.
pub async fn examine(settings: &Settings, url: Option<String>) -> Vec<Finding> {
    let has_api = url.is_some() || settings.text("DAVIT_URL").is_some() || Profile::is_default_a_host();
    let (api, seen_by_api) = api(settings.client(url, false), has_api).await;
    let (mut findings, mut status) = (vec![api], seen_by_api);
    if settings.text("REDIS_URL").is_some() {
        let (redis, reached) = redis(settings).await;
        let (store, seen_here) = reached.unzip();
        findings.extend([redis, secret_key(settings, seen_here.as_ref()), ssh_key(settings)]);
        findings.extend([hetzner(settings, seen_here.as_ref()).await, snapshots(settings).await]);
        if let Some(store) = store {
            findings.extend(nodes(settings, &store).await);
        }
        status = status.or(seen_here);
    } else {
        findings.push(found(
            Verdict::Skipped,
            "Redis, keys, SSH and Hetzner",
            "REDIS_URL is not set; run this with the sidecar's settings",
        ));
        if !has_api {
            findings.extend(for_dev(settings).await);
        }
    }
    let warnings = status.into_iter().flat_map(|status| status.warnings);
    findings.extend(warnings.map(|warning| found(Verdict::Warning, &warning.code, warning.message)));
    findings
}

async fn api(client: Result<Client>, is_named: bool) -> (Finding, Option<Status>) {
    let client = match client {
        Ok(client) => client,
        Err(why) if is_named => return (failed("API", why, "Set DAVIT_URL and DAVIT_KEY, as `admin.env` does."), None),
        Err(why) => return (found(Verdict::Skipped, "API", why), None),
    };
    let status = client.send::<Status>(client.get(&["status"])).await.map_err(|why| why.context(client.url.clone()));
    let seen =
        status.as_ref().map(|status| format!("{} takes the key, for project {}", client.url, status.project.name));
    let fix = "DAVIT_URL must be the API's address, and DAVIT_KEY its DAVIT_ADMIN_KEY or one from `davit key create`. \
               For `redis_unavailable`, mend the API's own REDIS_URL; a Worker needs a certificate from a public authority.";
    (judged("API", seen, fix), status.ok())
}

async fn redis(settings: &Settings) -> (Finding, Option<(Store, Status)>) {
    let reach = async {
        let (store, keyring) = (settings.required_redis()?.store(settings.prefix()?), settings.keyring().ok());
        let status = store.status(&Caller::admin(), keyring.as_ref().and_then(|it| it.current_id())).await?;
        anyhow::Ok((store, status))
    };
    let reached = reach.await;
    let seen = reached.as_ref().map(|(_, status)| format!("it runs scripts; sidecars seen: {}", status.sidecars.len()));
    let fix = "Start Redis 6.2 or later, and check the host, user and password in REDIS_URL, and that its ACL covers DAVIT_PREFIX.";
    (judged("Redis", seen, fix), reached.ok())
}

fn secret_key(settings: &Settings, status: Option<&Status>) -> Finding {
    let (check, fix) = (
        "Secret key",
        "Give the API and every sidecar the same DAVIT_SECRET_KEY. For a new installation, make one with `openssl rand -base64 32`.",
    );
    let keyring = match settings.keyring() {
        Ok(keyring) => keyring,
        Err(why) => return failed(check, why, fix),
    };
    let mut sidecars = status.iter().flat_map(|status| &status.sidecars).map(|sidecar| &sidecar.identity);
    match (keyring.current_id(), sidecars.find(|it| it.secret_key.as_deref() != keyring.current_id())) {
        (_, Some(other)) => failed(check, format!("sidecar {} has another", other.id), fix),
        (None, _) => failed(check, "there is none, so secrets and snapshots cannot be stored", fix),
        (Some(id), _) => found(Verdict::Ok, check, format!("its id is {id}")),
    }
}

fn public_key(settings: &Settings) -> Result<String> {
    let key = settings.access(false)?.ssh_key.ok_or_else(|| anyhow::anyhow!("there is none"))?;
    Ok(key.public_key().to_openssh()?)
}

fn ssh_key(settings: &Settings) -> Finding {
    judged("SSH key", public_key(settings), "Set DAVIT_SSH_KEY_PATH to a key from `ssh-keygen -t ed25519 -N ''`.")
}

async fn hetzner(settings: &Settings, status: Option<&Status>) -> Finding {
    let fix = "Set HCLOUD_TOKEN to a Read & Write token from the Hetzner Console, under Security, API tokens.";
    let client = match settings.sidecar(false).and_then(|options| settings.buyer(settings.hetzner()?, &options.tasks)) {
        Ok(buyer) => buyer.client,
        Err(why) => return failed("Settings", why, "Correct it, or no sidecar will start."),
    };
    let list = Call { method: reqwest::Method::GET, path: "/ssh_keys".into(), query: Vec::new(), body: None };
    match client {
        Some(client) => judged("Hetzner", client.send(list).await.map(|_| "it takes the token for reading"), fix),
        None if status.is_some_and(|it| !it.fleets.is_empty()) => {
            failed("Hetzner", "there is a fleet, and no token", fix)
        }
        None => found(Verdict::Skipped, "Hetzner", "HCLOUD_TOKEN is not set, and only fleets need it"),
    }
}

async fn snapshots(settings: &Settings) -> Finding {
    let fix = "Check DAVIT_STORE_URL, DAVIT_STORE_ENDPOINT and the access keys, and that the bucket exists.";
    match settings.snapshot_store() {
        Ok(Some(snapshot_store)) => {
            judged("Store", snapshot_store.installations().await.map(|_| "it can be listed"), fix)
        }
        Ok(None) => found(Verdict::Skipped, "Store", "DAVIT_STORE_URL is not set, and only snapshots need it"),
        Err(why) => failed("Store", why, fix),
    }
}

async fn nodes(settings: &Settings, store: &Store) -> Vec<Finding> {
    let Ok(drivers) = settings.drivers(store, true) else { return Vec::new() };
    let key = public_key(settings).ok();
    let examine = async |record: &ResourceView| {
        let name = &record.record.name;
        match (KnownNode::of(record), &key) {
            (None, _) => vec![failed(&format!("Node {name}"), "a later release wrote it", "Upgrade `davit`.")],
            (Some(KnownNode { id, spec: NodeSpec { nomad: Some(spec), .. }, .. }), _) => {
                cluster(&drivers.nomad, name, &id, &spec).await
            }
            (Some(node), Some(key)) => vec![machine(&drivers.docker, name, &node, key).await],
            (Some(_), None) => Vec::new(),
        }
    };
    match store.list_all(&Kind::Node).await {
        Ok(all) => stream::iter(&all).map(examine).buffered(NODES_AT_ONCE).concat().await,
        Err(why) => vec![failed("Nodes", why, "Try again.")],
    }
}

async fn cluster(nomad: &NomadConnector, name: &str, id: &Id, spec: &Nomad) -> Vec<Finding> {
    let check = format!("Nomad at node {name}");
    match async { nomad.open(id, spec).await?.examine().await }.await {
        Ok((seen, problems)) if problems.is_empty() => vec![found(Verdict::Ok, &check, seen)],
        Ok((_, problems)) => problems.into_iter().map(|Problem { what, fix }| failed(&check, what, fix)).collect(),
        Err(Fault { kind: FaultKind::Denied, .. }) => {
            let fix = "Put a valid token's secret ID in the secret that `nomad.token_secret` names.";
            vec![failed(&check, "it does not take the token", fix)]
        }
        Err(fault) => vec![failed(
            &check,
            fault,
            "Check the node's `nomad` section, and that this machine can reach its `address`.",
        )],
    }
}

async fn machine(docker: &DockerConnector, name: &str, node: &KnownNode, key: &str) -> Finding {
    if let Err(Fault { kind, message }) = docker.try_login(node).await {
        let fix = match kind {
            FaultKind::LoginRefused => format!("Add this line to its user's ~/.ssh/authorized_keys: {key}"),
            FaultKind::HostKeyChanged => {
                format!("If it was reinstalled, run `davit node add {name} HOST --host-key KEY`.")
            }
            _ => format!(
                "Start sshd, and let this machine through to it. If it is gone for good, `davit node rm --force {name}`."
            ),
        };
        return failed(&format!("SSH to node {name}"), message, fix);
    }
    let facts = async { docker.connect(node, Sharing::Exclusive).await?.runtime.facts().await }.await;
    let fix = "Install and start Docker, put the user in the `docker` group, and leave sshd's AllowStreamLocalForwarding and AllowTcpForwarding on.";
    judged(&format!("Docker on node {name}"), facts.map(|facts| format!("version {}", facts.engine_version)), fix)
}

async fn for_dev(settings: &Settings) -> [Finding; 2] {
    let host = settings.text("DOCKER_HOST");
    let engine = async { DockerNode::local(host.as_deref()).await?.facts().await }.await;
    let version = |program| std::process::Command::new(program).arg("--version").output().ok();
    let redis = ["redis-server", "valkey-server"].into_iter().find(|program| version(*program).is_some());
    [
        judged(
            "Docker, for `davit dev`",
            engine.map(|facts| format!("version {}", facts.engine_version)),
            "Install and start Docker, and put yourself in the `docker` group.",
        ),
        judged(
            "Redis, for `davit dev`",
            redis.ok_or("neither redis-server nor valkey-server is on the PATH"),
            "Install one, as with `apt install redis-server`; or set REDIS_URL.",
        ),
    ]
}
