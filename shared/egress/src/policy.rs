//! All that decides where one container may connect.

use crate::{Rules, Target};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::RangeInclusive;

const fn range(a: u8, b: u8, c: u8, length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, 0), length)
}

/// The ranges that an operator's own network may use.
pub const PRIVATE: [Ipv4Net; 6] = [
    range(10, 0, 0, 8),
    range(100, 64, 0, 10),
    range(172, 16, 0, 12),
    range(192, 0, 0, 24),
    range(192, 168, 0, 16),
    range(198, 18, 0, 15),
];
/// The ranges that nothing opens: "this network", loopback, link-local, which has the metadata service, and multicast.
pub const CLOSED: [Ipv4Net; 4] = [range(0, 0, 0, 8), range(127, 0, 0, 8), range(169, 254, 0, 16), range(224, 0, 0, 3)];
/// The gateways' stable ports.
pub const GATEWAY_PORTS: RangeInclusive<u16> = 10_000..=19_999;
/// The ports that nodes publish containers on.
pub const HOST_PORTS: RangeInclusive<u16> = 20_000..=32_767;
pub const HTTPS_PORT: u16 = 443;

pub fn is_private(range: Ipv4Net) -> bool {
    PRIVATE.iter().any(|private| private.contains(&range))
}

pub fn is_public(range: Ipv4Net) -> bool {
    !is_private(range) && !CLOSED.iter().any(|closed| closed.contains(&range))
}

/// The default lets a container reach every public address but its node's, and nothing else.
/// A policy has no `Debug`, since an injection holds a secret's value.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// The container's own rules, and its project's. A destination must pass each.
    pub rules: Vec<Rules>,
    /// The parts of the private network that are open to the container.
    pub private: Vec<Ipv4Net>,
    /// Whether the container may connect to its own node.
    pub reaches_node: bool,
    pub gateway: Option<Gateway>,
    pub injections: Vec<Injection>,
}

/// Where the stable ports are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gateway {
    /// The name or the address that containers are given.
    pub host: String,
    pub addresses: Vec<Ipv4Addr>,
    /// The stable ports that the container may use, whatever its rules say.
    pub ports: BTreeSet<u16>,
}

/// A header that is added to each HTTPS request for a host.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Injection {
    pub host: String,
    /// Each header's name and value.
    pub headers: Vec<(String, String)>,
    /// The certificate that the container is shown for the host, as DER.
    pub certificate: Vec<u8>,
    /// The certificate's key, as PKCS #8.
    pub key: Vec<u8>,
}

impl Policy {
    /// Whether any egress rule refuses anything.
    pub fn restricts(&self) -> bool {
        self.rules.iter().any(Rules::restrict)
    }

    pub fn needs_proxy(&self) -> bool {
        self.restricts() || !self.injections.is_empty()
    }

    /// Whether the addresses are public, or in an open part of the private network.
    pub(crate) fn is_open(&self, range: Ipv4Net) -> bool {
        is_public(range) || is_private(range) && self.private.iter().any(|open| open.contains(&range))
    }

    /// Whether a name may be looked up. A look-up of any other name would carry data out.
    pub fn resolves(&self, name: &str) -> bool {
        let is_gateway = |gateway: &Gateway| gateway.host.eq_ignore_ascii_case(name) && !gateway.ports.is_empty();
        self.gateway.as_ref().is_some_and(is_gateway)
            || self.rules.iter().all(|rules| rules.on_name(name).unwrap_or(!rules.denies_rest))
    }

    /// Whether a rule refuses the name at any address.
    pub fn denies(&self, name: &str) -> bool {
        self.rules.iter().any(|rules| rules.on_name(name) == Some(false))
    }

    /// The hosts that are denied by their whole names.
    pub fn denied_hosts(&self) -> impl Iterator<Item = &str> {
        let denied = self.rules.iter().flat_map(|rules| &rules.deny);
        denied.filter_map(|target| if let Target::Host(host) = target { Some(host.as_str()) } else { None })
    }

    /// Whether the container may open a TCP connection to an address that is not its node's. `name` is one that is known
    /// to have the address.
    pub fn allows(&self, name: Option<&str>, to: SocketAddrV4) -> bool {
        let (range, port) = (Ipv4Net::from(*to.ip()), to.port());
        match &self.gateway {
            Some(gateway) if gateway.addresses.contains(to.ip()) && GATEWAY_PORTS.contains(&port) => {
                gateway.ports.contains(&port)
            }
            _ if is_private(range) && HOST_PORTS.contains(&port) => false,
            _ => self.is_open(range) && self.rules.iter().all(|rules| rules.allows(name, range)),
        }
    }

    pub fn injection(&self, host: &str) -> Option<&Injection> {
        self.injections.iter().find(|injection| injection.host == host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::tests::rules;

    fn allows(policy: &Policy, name: Option<&str>, to: &str) -> bool {
        policy.allows(name, to.parse().unwrap())
    }

    #[test]
    fn no_rule_opens_the_metadata_service_or_a_closed_private_address() {
        let everything = rules(true, &["a.test", "0.0.0.0/0", "169.254.169.254/32", "10.0.0.0/8"], &[]);
        let mut policy = Policy { rules: vec![everything], ..Policy::default() };
        assert!(allows(&policy, Some("a.test"), "203.0.113.1:80"));
        for to in ["169.254.169.254:80", "127.0.0.1:80", "0.0.0.0:80", "10.0.0.5:80", "100.100.100.200:80"] {
            assert!(!allows(&policy, Some("a.test"), to), "{to}");
        }
        policy.private = vec!["0.0.0.0/0".parse().unwrap()];
        assert!(allows(&policy, None, "10.0.0.5:80"));
        assert!(!allows(&policy, None, "169.254.169.254:80") && !allows(&policy, None, "10.0.0.5:20000"));
    }

    #[test]
    fn a_destination_must_pass_the_projects_rules_too() {
        let both = vec![rules(true, &["a.test", "b.test"], &[]), rules(true, &["b.test", "c.test"], &[])];
        let policy = Policy { rules: both, ..Policy::default() };
        let names = ["a.test", "b.test", "c.test"];
        assert_eq!(names.map(|name| policy.resolves(name)), [false, true, false]);
        assert_eq!(names.map(|name| allows(&policy, Some(name), "203.0.113.1:443")), [false, true, false]);
    }

    #[test]
    fn only_the_given_stable_ports_are_open_even_with_the_private_network() {
        let addresses = vec![Ipv4Addr::new(10, 0, 0, 2)];
        let gateway = Some(Gateway { host: "gateway.internal".into(), addresses, ports: [10_001].into() });
        let open = Policy { private: PRIVATE.into(), gateway: gateway.clone(), ..Policy::default() };
        let closed = Policy { rules: vec![rules(true, &[], &[])], gateway, ..Policy::default() };
        for policy in [&open, &closed] {
            assert!(allows(policy, None, "10.0.0.2:10001") && !allows(policy, None, "10.0.0.2:10002"));
            assert!(policy.resolves("gateway.internal"));
        }
    }
}
