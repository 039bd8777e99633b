//! How the CLI finds the `davit dev` that was last started on this machine.

use crate::folders::{self, write_private};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Serialize, Deserialize)]
pub struct Profile {
    pub url: String,
    pub key: String,
}

fn path() -> Option<PathBuf> {
    Some(folders::config()?.join("dev.json"))
}

impl Profile {
    pub fn load() -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path()?).ok()?).ok()
    }

    pub fn save(&self) -> Result<PathBuf> {
        let path = path().context("there is no home folder to keep the CLI's settings in; set XDG_CONFIG_HOME")?;
        write_private(&path, &serde_json::to_string(self)?)?;
        Ok(path)
    }
}
