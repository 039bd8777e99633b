//! Looks up the fleet's server types and network, and keeps its SSH key and firewall as they should be.

use super::pass::Pass;
use super::state::{Pause, Site};
use super::{CloudError, catalogue, caught, labels};
use davit_engine::WorkError;
use davit_hetzner::{Error, Remedy, Rule, calls};
use davit_shared::model::spec::{HetznerSpec, digest};
use davit_shared::policy::backoff::Backoff;
use davit_shared::store::FleetChange;
use std::time::Duration;

const AUDIT_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

impl Pass<'_> {
    pub(super) async fn audit_if_due(&mut self, spec: &HetznerSpec) -> Result<(), WorkError> {
        if let Some(setting) = self.fleet_settings.lacking() {
            self.fleet_state.warnings =
                vec![format!("the sidecar has no {setting}, so the spec is unchecked and nothing is bought")];
            return Ok(());
        }
        if !self.is_active() || !self.may_check(self.fleet_state.audit.clone()) {
            return Ok(());
        }
        let (audited, now) = (caught(self.audit(spec).await)?, self.now());
        match audited {
            Ok(site) => {
                self.fleet_state.site = Some(site);
                self.fleet_state.audit = Pause::resting(now + self.fleet_settings.audit_interval * self.fleet_count());
            }
            Err(error) => {
                tracing::warn!(%error, "could not prepare to buy servers");
                self.fleet_state.site.take_if(|_| error.remedy() == Remedy::None);
                self.fleet_state.audit.back_off(now, AUDIT_BACKOFF, Some(error));
            }
        }
        self.wake_at(self.fleet_state.audit.until);
        Ok(())
    }

    async fn audit(&mut self, spec: &HetznerSpec) -> Result<Site, CloudError> {
        let (types, pricing) = (calls::server_types(self).await?, calls::pricing(self).await?);
        let (offerings, warnings) = catalogue::offerings(spec, &types, &pricing, self.now().into());
        if offerings.is_empty() {
            return Err(Error::new("invalid_input", warnings.join("; ")).into());
        }
        (self.fleet_state.currency, self.fleet_state.warnings) = (Some(pricing.currency), warnings);
        // An image that is a Hetzner snapshot has only an id, which the first order checks.
        if spec.image().parse::<u64>().is_err() && !calls::has_image(self, spec.image()).await? {
            return Err(Error::new("not_found", format!("hetzner.image: there is no image `{}`", spec.image())).into());
        }
        let network = match &spec.network {
            None => None,
            Some(name) => {
                let missing =
                    || Error::new("not_found", format!("hetzner.network: the project has no network `{name}`"));
                Some(calls::network_named(self, name.as_str()).await?.ok_or_else(missing)?)
            }
        };
        if !std::mem::replace(&mut self.fleet_state.has_footprint, true) {
            self.store(FleetChange::Nothing, None).await?;
        }
        Ok(Site { offerings, network, ssh_key_name: self.ssh_key().await?, firewall: self.firewall(spec).await? })
    }

    /// Returns the name of our SSH key at Hetzner. Hetzner takes a key only once, so if the user has already uploaded
    /// the key, that upload is used as it is.
    async fn ssh_key(&mut self) -> Result<String, CloudError> {
        let (ours, installation) = (&self.fleet_settings.public_keys[0], &self.fleet.installation);
        let is_ours = |key: &str| key.split_whitespace().take(2).eq(ours.split_whitespace());
        if let Some(key) = calls::ssh_keys(self).await?.iter().find(|key| is_ours(&key.public_key)) {
            return Ok(key.name.clone());
        }
        let name = format!("{}-{:.8}", installation.to_name(), digest(ours));
        Ok(calls::create_ssh_key(self, &name, ours, &labels::of_installation(installation)).await?.name)
    }

    async fn firewall(&mut self, spec: &HetznerSpec) -> Result<u64, CloudError> {
        let (labels, rules) = (self.labels(), [ssh_rule(spec)]);
        let Some(firewall) = calls::firewalls(self, &labels).await?.pop() else {
            let name = format!("davit-{}-{}", self.fleet.name, self.fleet.id.to_name());
            return Ok(calls::create_firewall(self, &name, &labels, &rules).await?.id);
        };
        if firewall.rules != rules {
            tracing::info!("setting the firewall's rules");
            calls::set_rules(self, firewall.id, &rules).await?;
        }
        Ok(firewall.id)
    }
}

fn ssh_rule(spec: &HetznerSpec) -> Rule {
    let source_ips = match &spec.ssh_from {
        None => ["0.0.0.0/0".into(), "::/0".into()].into(),
        Some(sources) => sources.iter().map(ToString::to_string).collect(),
    };
    Rule { direction: "in".into(), protocol: "tcp".into(), port: Some("22".into()), source_ips }
}
