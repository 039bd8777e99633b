//! Publishes a challenge's record with whichever provider has its zone.

use crate::challenge::Record;
use crate::{Cloudflare, hetzner};
use anyhow::{Result, anyhow};
use davit_dns::Resolver;
use davit_shared::model::spec::enclosing_domains;
use futures_util::future::join_all;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// The record's lifetime in caches, in seconds. Neither provider allows less.
pub const TTL: u32 = 60;
const PROPAGATION_DEADLINE: Duration = Duration::from_secs(120);
const PROPAGATION_POLL: Duration = Duration::from_secs(1);

pub enum Provider {
    Cloudflare(Cloudflare),
    Hetzner(davit_hetzner::Client),
}

pub struct Zone {
    /// The zone's id in the provider's API.
    pub id: String,
    pub name: String,
}

pub struct Dns(pub Vec<Provider>);

impl Provider {
    async fn zone(&self, name: &str) -> Result<Option<Zone>> {
        match self {
            Self::Cloudflare(client) => client.zone(name).await,
            Self::Hetzner(client) => hetzner::zone(client, name).await,
        }
    }
}

/// Waits until each of the zone's name servers has the record, since the authority may ask any.
async fn propagation(zone: &Zone, record: &Record) -> Result<()> {
    let until_found = async |addresses| {
        let server = Resolver::at(addresses)?;
        while !server.txt(&record.name).await.is_ok_and(|values| values.contains(&record.value)) {
            sleep(PROPAGATION_POLL).await;
        }
        Ok(())
    };
    let servers = Resolver::system()?.name_servers(&zone.name).await?;
    anyhow::ensure!(!servers.is_empty(), "{} has no name servers", zone.name);
    join_all(servers.into_iter().map(until_found)).await.into_iter().collect()
}

impl Dns {
    /// The nearest zone above the record. One provider's failure matters only if no other has a zone.
    async fn zone(&self, record: &Record) -> Result<(&Provider, Zone)> {
        let mut failure = None;
        for name in enclosing_domains(&record.name).filter(|name| *name != record.name) {
            for provider in &self.0 {
                match provider.zone(name).await {
                    Ok(Some(zone)) => return Ok((provider, zone)),
                    Ok(None) => {}
                    Err(error) => failure = Some(error),
                }
            }
        }
        Err(failure.unwrap_or_else(|| anyhow!("the DNS token is for no zone that {} is in", record.name)))
    }

    pub async fn publish(&self, record: &Record) -> Result<()> {
        let (provider, zone) = self.zone(record).await?;
        match provider {
            Provider::Cloudflare(client) => client.add(&zone, record).await?,
            Provider::Hetzner(client) => hetzner::add(client, &zone, record).await?,
        }
        // A firewall may keep this machine from asking the name servers. The authority can ask them all the same.
        let waited = timeout(PROPAGATION_DEADLINE, async {
            while let Err(error) = propagation(&zone, record).await {
                tracing::debug!(%error, "cannot ask the zone's name servers");
                sleep(PROPAGATION_POLL).await;
            }
        });
        if waited.await.is_err() {
            tracing::warn!(record = record.name, "the record was not seen on every name server; going on");
        }
        Ok(())
    }

    /// Removes this value alone, since another program may have a challenge under the same name.
    pub async fn remove(&self, record: &Record) -> Result<()> {
        match self.zone(record).await? {
            (Provider::Cloudflare(client), zone) => client.remove(&zone, record).await,
            (Provider::Hetzner(client), zone) => hetzner::remove(client, &zone, record).await,
        }
    }
}
