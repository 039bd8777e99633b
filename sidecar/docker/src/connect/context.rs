//! Finds the engine that the `docker` command would use. Docker Desktop, Colima, OrbStack and rootless Docker each
//! name their socket in a context.

use anyhow::{Context, Result, ensure};
use data_encoding::HEXLOWER;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    current_context: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Metadata {
    endpoints: Endpoints,
}

#[derive(Deserialize)]
struct Endpoints {
    docker: Endpoint,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Endpoint {
    host: String,
}

/// The first answer is kept, so that `docker context use` does not move a running node to another engine.
pub fn host() -> Result<&'static str> {
    static HOST: OnceLock<String> = OnceLock::new();
    if let Some(host) = HOST.get() {
        return Ok(host);
    }
    let found = look_up()?;
    Ok(HOST.get_or_init(|| found))
}

fn look_up() -> Result<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let folder = variable("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".docker")));
    let Some(folder) = folder else { return Ok(DEFAULT_HOST.into()) };
    // The `docker` command also goes on without a `config.json` that it cannot read.
    let current = || read::<Config>(&folder.join("config.json")).ok()?.current_context;
    let Some(name) = variable("DOCKER_CONTEXT").or_else(current).filter(|name| !["", "default"].contains(&&**name))
    else {
        return Ok(DEFAULT_HOST.into());
    };
    let path = folder.join("contexts/meta").join(HEXLOWER.encode(&Sha256::digest(&name))).join("meta.json");
    let metadata: Metadata = read(&path).with_context(|| format!("cannot read the Docker context `{name}`"))?;
    let host = metadata.endpoints.docker.host;
    // Another machine's engine may be in production, and its published ports could not be reached from here.
    ensure!(host.starts_with("unix://"), "the Docker context `{name}` is at {host}, which is not a local socket");
    Ok(host)
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}
