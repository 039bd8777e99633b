//! The part of a policy that a firewall can apply to each packet.

use crate::policy::{CLOSED, GATEWAY_PORTS, HOST_PORTS, HTTPS_PORT, PRIVATE, is_public};
use crate::{Policy, Rules, Target};
use ipnet::Ipv4Net;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

const DNS_PORT: u16 = 53;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allow,
    Refuse,
    /// The proxy decides, and counts what it refuses. It refuses all but TCP.
    Proxy,
    /// The proxy answers, as a resolver.
    Resolve,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Range(Ipv4Net),
    /// Any of the node's own addresses.
    Node,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Traffic {
    All,
    Tcp(RangeInclusive<u16>),
    Udp(RangeInclusive<u16>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub to: Destination,
    pub traffic: Traffic,
    pub action: Action,
}

/// Consecutive ports, as ranges.
fn runs(ports: &BTreeSet<u16>) -> Vec<RangeInclusive<u16>> {
    let ports = Vec::from_iter(ports.iter().copied());
    ports.chunk_by(|port, next| port + 1 == *next).map(|run| run[0]..=run[run.len() - 1]).collect()
}

impl Policy {
    fn gateway_routes(&self, refuse: Action) -> Vec<Route> {
        let mut routes = Vec::new();
        for (gateway, address) in self.gateway.iter().flat_map(|it| it.addresses.iter().map(move |at| (it, at))) {
            let range = Ipv4Net::from(*address);
            let route = |ports, action| Route { to: Destination::Range(range), traffic: Traffic::Tcp(ports), action };
            routes.extend(runs(&gateway.ports).into_iter().map(|ports| route(ports, Action::Allow)));
            routes.extend(self.is_open(range).then(|| route(GATEWAY_PORTS, refuse)));
        }
        routes
    }

    /// The routes for the addresses of a range that are in no narrower range which the policy names.
    fn range_routes(&self, range: Ipv4Net, refuse: Action) -> Vec<Route> {
        let route = |traffic, action| Route { to: Destination::Range(range), traffic, action };
        if !self.is_open(range) || !self.rules.iter().all(|rules| rules.allows(None, range)) {
            return vec![route(Traffic::All, refuse)];
        }
        let mut routes = Vec::from_iter((!is_public(range)).then(|| route(Traffic::Tcp(HOST_PORTS), refuse)));
        if self.rules.iter().any(Rules::denies_names) {
            routes.push(route(Traffic::Tcp(0..=u16::MAX), Action::Proxy));
        } else if !self.injections.is_empty() {
            routes.push(route(Traffic::Tcp(HTTPS_PORT..=HTTPS_PORT), Action::Proxy));
        }
        // Only TCP can be held to a name, so the rest has to be allowed by its address where names are denied.
        let passes = |rules: &Rules| !rules.denies_names() || rules.on_range(range) == Some(true);
        routes.push(route(Traffic::All, if self.rules.iter().all(passes) { Action::Allow } else { refuse }));
        routes
    }

    /// The routes, of which the first that fits a packet counts. A packet that none fits is under the default policy, so
    /// that policy has no routes.
    pub fn routes(&self) -> Vec<Route> {
        let refuse = if self.restricts() { Action::Proxy } else { Action::Refuse };
        let mut routes = self.gateway_routes(refuse);
        if !self.needs_proxy() && self.private.is_empty() && !self.reaches_node {
            return routes;
        }
        let anywhere = Destination::Range(Ipv4Net::default());
        if self.restricts() {
            let dns = [Traffic::Udp(DNS_PORT..=DNS_PORT), Traffic::Tcp(DNS_PORT..=DNS_PORT)];
            routes.extend(dns.map(|traffic| Route { to: anywhere, traffic, action: Action::Resolve }));
        }
        if !self.reaches_node {
            routes.push(Route { to: Destination::Node, traffic: Traffic::All, action: refuse });
        }
        let named = self.rules.iter().flat_map(|rules| rules.allow.iter().chain(&rules.deny)).filter_map(Target::range);
        let all = named.chain(self.private.iter().copied()).chain(PRIVATE).chain(CLOSED).chain([Ipv4Net::default()]);
        let narrowest_first = BTreeSet::from_iter(all.map(|range| (u8::MAX - range.prefix_len(), range)));
        routes.extend(narrowest_first.into_iter().flat_map(|(_, range)| self.range_routes(range, refuse)));
        routes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Gateway;
    use crate::rules::tests::rules;
    use std::net::SocketAddrV4;

    fn action(policy: &Policy, to: SocketAddrV4, is_tcp: bool) -> Action {
        let fits = |route: &Route| {
            matches!(route.to, Destination::Range(range) if range.contains(to.ip()))
                && match &route.traffic {
                    Traffic::All => true,
                    Traffic::Tcp(ports) => is_tcp && ports.contains(&to.port()),
                    Traffic::Udp(ports) => !is_tcp && ports.contains(&to.port()),
                }
        };
        let by_default = if is_public((*to.ip()).into()) { Action::Allow } else { Action::Refuse };
        policy.routes().into_iter().find(fits).map_or(by_default, |route| route.action)
    }

    fn gateway(address: &str) -> Option<Gateway> {
        Some(Gateway { host: address.into(), addresses: vec![address.parse().unwrap()], ports: [10_001].into() })
    }

    #[test]
    fn a_sandbox_with_no_rules_needs_no_routes() {
        let gateway = gateway("10.0.0.2").map(|gateway| Gateway { ports: BTreeSet::new(), ..gateway });
        assert_eq!(Policy { gateway, rules: vec![Rules::default()], ..Policy::default() }.routes(), []);
    }

    #[test]
    fn the_firewall_decides_nothing_that_the_policy_would_decide_otherwise() {
        let sets = [
            rules(false, &[], &[]),
            rules(true, &["a.test", "203.0.113.0/24", "10.1.0.0/16"], &["203.0.113.128/25"]),
            rules(false, &["203.0.113.7/32"], &["203.0.0.0/16", "10.1.2.0/24"]),
            rules(false, &["203.0.113.7/32"], &["*.a.test"]),
            rules(true, &["0.0.0.0/0", "169.254.0.0/24"], &[]),
        ];
        let hosts = "203.0.113.7 203.0.113.200 203.0.1.1 198.51.100.1 10.0.0.2 10.1.2.3 10.1.9.9 169.254.0.1";
        let ports = [80, 443, 10_001, 10_002, 20_000];
        let places = hosts.split(' ').flat_map(|host| ports.map(|port| SocketAddrV4::new(host.parse().unwrap(), port)));
        for (own, of_project) in sets.iter().flat_map(|own| sets.iter().map(move |other| (own, other))) {
            for private in [vec![], vec!["10.1.0.0/16".parse().unwrap()], PRIVATE.to_vec()] {
                for gateway in [None, gateway("10.0.0.2"), gateway("198.51.100.1")] {
                    let (rules, private) = (vec![own.clone(), of_project.clone()], private.clone());
                    let policy = Policy { rules, private, gateway, ..Policy::default() };
                    for to in places.clone() {
                        let verdicts = [None, Some("a.test"), Some("b.a.test")].map(|name| policy.allows(name, to));
                        let is_right = match action(&policy, to, true) {
                            Action::Allow => verdicts == [true; 3],
                            Action::Refuse => verdicts == [false; 3],
                            _ => policy.needs_proxy(),
                        };
                        assert!(is_right, "{to} under {own:?} and {of_project:?}");
                        let is_udp_right = verdicts[0] || action(&policy, to, false) != Action::Allow;
                        assert!(is_udp_right || to.port() > 443, "UDP to {to} under {own:?} and {of_project:?}");
                    }
                }
            }
        }
    }
}
