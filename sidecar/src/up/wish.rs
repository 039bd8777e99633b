//! What the user has asked for, by flags and by settings.

use super::Options;
use crate::init;
use crate::init::acl::digest;
use crate::init::folder::{GATEWAY, SIDECAR, STORE_SETTINGS};
use crate::settings::Settings;
use anyhow::{Context, Result, ensure};
use davit_shared::model::domain::Domain;
use davit_shared::model::spec::Host;

/// The settings that go to the host if this machine has them, beside the store's. Each has the file that takes it.
const PASSED_ON: [(&str, &str); 7] = [
    (SIDECAR, "HCLOUD_TOKEN"),
    (SIDECAR, "HCLOUD_ENDPOINT"),
    (GATEWAY, "CLOUDFLARE_DNS_API_TOKEN"),
    (GATEWAY, "CLOUDFLARE_API_BASE_URL"),
    (GATEWAY, "HCLOUD_DNS_TOKEN"),
    (GATEWAY, "HCLOUD_ENDPOINT"),
    (GATEWAY, "DAVIT_ACME_DIRECTORY"),
];
const CLOUDFLARE_TOKEN: &str = "CLOUDFLARE_API_TOKEN";

pub struct Wish {
    pub options: Options,
    pub domain: Domain,
    pub worker_url: Option<String>,
    pub cloudflare_token: Option<String>,
    pub program: Vec<u8>,
    pub program_digest: String,
    /// Each setting's file, name and value.
    pub settings: Vec<(&'static str, &'static str, String)>,
}

impl Wish {
    pub fn new(options: Options, worker_url: Option<String>, settings: &Settings) -> Result<Self> {
        init::check_url(worker_url.as_deref())?;
        settings.require_readable(|name| name == CLOUDFLARE_TOKEN || PASSED_ON.iter().any(|(_, it)| *it == name))?;
        let passed_on = PASSED_ON.into_iter().chain(STORE_SETTINGS.map(|name| (SIDECAR, name)));
        let given = passed_on.filter_map(|(file, name)| Some((file, name, settings.text(name)?)));
        let given: Vec<_> = given.collect();
        for (_, name, value) in &given {
            ensure!(
                init::is_plain(value),
                "{name}: has a character that compose would not read as it is; set it on the host"
            );
        }
        let path = options.binary.clone().map_or_else(std::env::current_exe, Ok)?;
        let program = std::fs::read(&path).with_context(|| format!("--binary: cannot read {}", path.display()))?;
        Ok(Self {
            domain: init::parse_domain(&options.domain)?,
            options,
            worker_url,
            cloudflare_token: settings.text(CLOUDFLARE_TOKEN),
            program_digest: digest(&program),
            program,
            settings: given,
        })
    }

    pub fn under_domain(&self, label: &str) -> Result<Host> {
        format!("{label}.{}", self.domain.host).parse().ok().context("--domain: is too long")
    }
}
