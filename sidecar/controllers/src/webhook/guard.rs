//! Keeps webhooks away from addresses that are not public. As the HTTP client's resolver, the guard hands over only
//! addresses that it has judged, so a name cannot resolve one way for the check and another for the connection.

use davit_shared::model::address::{address_ranges, is_public};
use ipnet::IpNet;
use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

#[derive(Debug, thiserror::Error)]
#[error("{0} is not a public address, and DAVIT_WEBHOOK_ALLOW does not cover it")]
pub struct Barred(IpAddr);

/// The address check for webhooks, with the ranges that `DAVIT_WEBHOOK_ALLOW` allows.
#[derive(Clone, Debug, Default)]
pub struct Guard {
    allowed: Vec<IpNet>,
}

impl FromStr for Guard {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        address_ranges(list).map(|allowed| Self { allowed })
    }
}

impl Guard {
    fn check(&self, address: IpAddr) -> Result<(), Barred> {
        let address = address.to_canonical();
        if is_public(address) || self.allowed.iter().any(|range| range.contains(&address)) {
            Ok(())
        } else {
            Err(Barred(address))
        }
    }

    /// Checks an IP address that is written in the URL, since such an address never reaches the resolver. Parsing the
    /// URL has already put the address in its plain form.
    pub fn check_literal(&self, url: &Url) -> Result<(), Barred> {
        url.host_str()
            .and_then(|host| host.trim_matches(['[', ']']).parse().ok())
            .map_or(Ok(()), |address| self.check(address))
    }

    fn keep_allowed(&self, resolved: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Barred> {
        let (allowed, barred): (Vec<_>, Vec<_>) =
            resolved.into_iter().partition(|address| self.check(address.ip()).is_ok());
        barred.first().filter(|_| allowed.is_empty()).map_or(Ok(allowed), |address| Err(Barred(address.ip())))
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let resolved = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            Ok(Box::new(guard.keep_allowed(resolved)?.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_in_a_url_is_judged_however_it_is_spelled() {
        let guard: Guard = "10.1.0.0/16, fd00::7".parse().unwrap();
        let allows = |host: &str| guard.check_literal(&format!("http://{host}/").parse().unwrap()).is_ok();
        for barred in [
            "127.0.0.1",
            "2130706433",
            "0x7f.1",
            "0",
            "[::1]",
            "[::ffff:169.254.169.254]",
            "169.254.169.254",
            "10.2.0.1",
        ] {
            assert!(!allows(barred), "{barred}");
        }
        assert!(["1.1.1.1", "10.1.2.3", "[::ffff:10.1.2.3]", "[fd00::7]"].into_iter().all(allows));
    }

    #[test]
    fn of_a_names_addresses_only_the_allowed_ones_are_handed_over() {
        let [public, private] = ["1.1.1.1:0", "10.0.0.1:0"].map(|address| address.parse::<SocketAddr>().unwrap());
        assert_eq!(Guard::default().keep_allowed(vec![private, public]).unwrap(), [public]);
        assert!(Guard::default().keep_allowed(vec![private]).is_err());
    }
}
