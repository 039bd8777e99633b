//! Looks for TXT records that have just been made. A resolver remembers for up to an hour that a record was missing, so
//! the zone's own name servers can be asked too.

use futures_util::future::join_all;
use hickory_resolver::config::{NameServerConfig, ResolverConfig};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RData};
use hickory_resolver::{ResolverBuilder, TokioResolver};
use std::net::IpAddr;
use std::time::Duration;

pub use hickory_resolver::net::NetError as Error;

const DEADLINE: Duration = Duration::from_secs(2);
/// Whoever owns a zone can list any number of name servers.
const MAX_NAME_SERVERS: usize = 6;

/// A resolver that remembers nothing.
pub struct Resolver(TokioResolver);

fn absolute(name: &str) -> Result<Name, Error> {
    Ok(Name::from_ascii(format!("{name}."))?)
}

fn answers(found: Result<Lookup, Error>) -> Result<Vec<RData>, Error> {
    match found {
        Err(error) if error.is_no_records_found() => Ok(Vec::new()),
        found => Ok(found?.answers().iter().map(|record| record.data.clone()).collect()),
    }
}

impl Resolver {
    fn build(mut builder: ResolverBuilder<TokioRuntimeProvider>) -> Result<Self, Error> {
        let options = builder.options_mut();
        options.timeout = DEADLINE;
        options.attempts = 1;
        options.cache_size = 0;
        builder.build().map(Self)
    }

    /// Asks the resolvers in `/etc/resolv.conf`.
    pub fn system() -> Result<Self, Error> {
        Self::build(TokioResolver::builder_tokio()?)
    }

    /// Asks whichever of one server's addresses answers.
    pub fn at(addresses: impl IntoIterator<Item = IpAddr>) -> Result<Self, Error> {
        let config =
            ResolverConfig::from_name_servers(addresses.into_iter().map(NameServerConfig::udp_and_tcp).collect());
        Self::build(TokioResolver::builder_with_config(config, TokioRuntimeProvider::default()))
    }

    /// The text of each of a name's TXT records.
    pub async fn txt(&self, name: &str) -> Result<Vec<String>, Error> {
        let text = |data| if let RData::TXT(txt) = data { Some(txt.to_string()) } else { None };
        Ok(answers(self.0.txt_lookup(absolute(name)?).await)?.into_iter().filter_map(text).collect())
    }

    /// The addresses of each name server of the zone that a name is in. A top-level domain's are never given.
    pub async fn name_servers(&self, name: &str) -> Result<Vec<Vec<IpAddr>>, Error> {
        let mut zone = absolute(name)?;
        while zone.num_labels() > 1 {
            let found = self.0.ns_lookup(zone.clone()).await;
            // The answer for an alias is about the zone that it leads to.
            let is_alias = found.as_ref().is_ok_and(|it| it.answers().iter().any(|record| record.name != zone));
            let host = |data| if let RData::NS(host) = data { Some(host.0) } else { None };
            let hosts: Vec<_> = answers(found)?.into_iter().filter_map(host).take(MAX_NAME_SERVERS).collect();
            if !hosts.is_empty() && !is_alias {
                let found = join_all(hosts.into_iter().map(|host| self.0.lookup_ip(host))).await;
                return Ok(found.into_iter().flatten().map(|addresses| addresses.iter().collect()).collect());
            }
            zone = zone.base_name();
        }
        Ok(Vec::new())
    }
}
