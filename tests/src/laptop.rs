//! The machine that `davit up` is run from, with DNS and a certificate authority around it.

use crate::lab::pebble::OWN_AUTHORITY;
use crate::lab::zones::RESOLVER;
use crate::lab::{Lab, Pebble, Ran, Zones, davit_binary, run, run_beside};
use serde_json::Value;
use std::process::Command;
use std::time::Duration;

pub const DOMAIN: &str = "apps.cloudflare.test";

/// The fields are dropped in this order, the lab last.
pub struct Laptop {
    pub pebble: Pebble,
    pub zones: Zones,
    pub lab: Lab,
}

impl Laptop {
    pub async fn start() -> Self {
        let lab = Lab::enter();
        let (zones, pebble) = tokio::join!(Zones::start(&lab), Pebble::start(&lab, Duration::from_secs(90 * 86_400)));
        let trust = format!("cat {} {OWN_AUTHORITY} >trusted.pem", Pebble::ROOT);
        run(lab.command("sh").args(["-c", &trust])).ok();
        run(lab.command("strip").args(["-o", "program"]).arg(davit_binary())).ok();
        Self { pebble, zones, lab }
    }

    /// A script that gives a host the lab's resolver, and has it trust Pebble's API as it would Let's Encrypt's.
    pub fn surroundings(&self) -> String {
        let authority = std::fs::read_to_string(OWN_AUTHORITY).unwrap();
        format!("echo nameserver {RESOLVER} >/etc/resolv.conf; echo '{authority}' >>/etc/ssl/certs/ca-certificates.crt")
    }

    /// Makes the program that `up` installs another one, as a new release would be.
    pub fn make_new_release(&self) {
        run(self.lab.command("sh").args(["-c", "echo >>program"])).ok();
    }

    /// The CLI, with no settings but the profile that `up` has saved.
    pub fn davit(&self, arguments: &[&str]) -> Command {
        let mut davit = self.lab.davit(arguments);
        davit.env("SSL_CERT_FILE", self.lab.path("trusted.pem"));
        davit
    }

    pub fn up(&self, target: &str, domain: &str) -> Command {
        let mut up = self.davit(&["up", target, "--domain", domain, "--binary", "program"]);
        up.args(["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oLogLevel=error"]);
        up.arg(format!("-oIdentityFile={}", self.lab.ssh_key().display()));
        up.envs(Pebble::SETTINGS.into_iter().filter(|(name, _)| *name == "DAVIT_ACME_DIRECTORY"));
        up
    }

    pub async fn run(&self, arguments: &[&str]) -> Ran {
        run_beside(&mut self.davit(arguments)).await
    }

    pub async fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[&["--json"], arguments].concat()).await.ok()).unwrap()
    }

    pub fn http(&self) -> reqwest::ClientBuilder {
        reqwest::Client::builder().no_proxy().tls_certs_only([Pebble::root()]).timeout(Duration::from_secs(60))
    }

    pub async fn page(&self, url: &str) -> String {
        self.http().build().unwrap().get(url).send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
    }
}
