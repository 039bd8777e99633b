//! How the CLI finds an API with no settings: `davit dev` and `davit up` each save a profile.

use crate::folders::{self, write_private};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::path::{Path, PathBuf};

const OF_DEV: &str = "dev.json";
const HOSTS: &str = "hosts";
const OF_HOST: &str = "profile.json";

#[derive(Serialize, Deserialize)]
pub struct Profile {
    pub url: String,
    pub key: String,
}

fn config() -> Result<PathBuf> {
    folders::config().context("there is no home folder to keep the CLI's settings in; set XDG_CONFIG_HOME")
}

/// Where `davit up` keeps an installation's profile, and a copy of its keys.
pub fn host_folder(domain: &str) -> Result<PathBuf> {
    Ok(config()?.join(HOSTS).join(domain))
}

impl Profile {
    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()
    }

    /// The profile of the `davit dev` that was last started on this machine.
    pub fn of_dev() -> Option<Self> {
        Self::read(&config().ok()?.join(OF_DEV))
    }

    /// Every profile, the one that was saved last first.
    pub fn all() -> Vec<Self> {
        let Ok(config) = config() else { return Vec::new() };
        let hosts = std::fs::read_dir(config.join(HOSTS)).into_iter().flatten().flatten();
        let mut paths: Vec<_> = hosts.map(|host| host.path().join(OF_HOST)).chain([config.join(OF_DEV)]).collect();
        paths.sort_by_key(|path| Reverse(path.metadata().and_then(|it| it.modified()).ok()));
        paths.iter().filter_map(|path| Self::read(path)).collect()
    }

    /// Whether verbs would use a profile of `davit up`.
    pub fn is_default_a_host() -> bool {
        Self::all().first().is_some_and(|first| Self::of_dev().is_none_or(|dev| dev.url != first.url))
    }

    fn write(&self, path: PathBuf) -> Result<PathBuf> {
        write_private(&path, &serde_json::to_string(self)?)?;
        Ok(path)
    }

    pub fn save_for_dev(&self) -> Result<PathBuf> {
        self.write(config()?.join(OF_DEV))
    }

    pub fn save_for_host(&self, domain: &str) -> Result<PathBuf> {
        self.write(host_folder(domain)?.join(OF_HOST))
    }
}
