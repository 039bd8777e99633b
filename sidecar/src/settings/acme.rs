//! The settings for obtaining certificates.

use super::Settings;
use anyhow::{Context, Result, ensure};
use davit_acme::{Authority, Cloudflare, Dns, LETS_ENCRYPT, Provider};
use davit_gateway::Acme;
use davit_shared::model::spec::Host;

impl Settings {
    fn dns(&self) -> Result<Dns> {
        let endpoint = self.endpoint("CLOUDFLARE_API_BASE_URL", Cloudflare::ENDPOINT)?;
        let cloudflare = self.token("CLOUDFLARE_DNS_API_TOKEN")?.map(|token| Cloudflare::new(endpoint, token));
        let cloudflare = cloudflare.transpose().context("cannot set up TLS for Cloudflare")?.map(Provider::Cloudflare);
        let hetzner = self.hetzner_client("HCLOUD_DNS_TOKEN")?.map(Provider::Hetzner);
        Ok(Dns(cloudflare.into_iter().chain(hetzner).collect()))
    }

    pub(crate) fn acme(&self, own_names: Vec<Host>) -> Result<Acme> {
        let seed = self.keyring()?.acme_seed();
        let seed = seed.context("--acme: needs DAVIT_SECRET_KEY, which certificates' keys are sealed with")?;
        let directory = self.endpoint("DAVIT_ACME_DIRECTORY", LETS_ENCRYPT)?;
        ensure!(directory.scheme() == "https", "DAVIT_ACME_DIRECTORY: must begin https://");
        let authority = Authority::new(directory.into(), &seed).context("cannot set up TLS for ACME")?;
        Ok(Acme { authority, dns: self.dns()?, own_names })
    }
}
