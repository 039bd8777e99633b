//! Containers' policies, as chains of iptables' mangle table. No I/O.
//!
//! A container is known by its MAC address. Each that has a policy has a chain, and a rule in the chain `policies` that
//! leads there and holds the policy's version. A change names the rule that it replaces, or makes a chain that must be new,
//! so iptables refuses it if another sidecar has been there first.

use davit_egress::control::Versions;
use davit_egress::{Action, Destination, Route, Traffic};
use std::collections::BTreeSet;

/// The comment of the rule that says that every container has been given its policy since the node last lost them.
const WHOLE: &str = "whole";

/// A container's MAC address, which is known before the container has an IP address and is never another's.
pub fn mac_of(container_name: &str) -> String {
    // This first byte makes the address a private one, and is not Docker's own.
    let bytes = [&[0x0a], &blake3::hash(container_name.as_bytes()).as_bytes()[..5]].concat();
    Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(":")
}

/// A version is a digest of what it stands for, and a part that is never the same twice.
pub fn new_version(content: &[u8]) -> String {
    format!("{:.16}-{:08x}", blake3::hash(content).to_string(), fastrand::u32(..))
}

pub fn is_version_of(version: &str, content: &[u8]) -> bool {
    version.split_once('-').is_some_and(|(digest, _)| blake3::hash(content).to_string().starts_with(digest))
}

/// The rules of a container's chain, without the chain's name.
pub fn rules(prefix: &str, routes: &[Route]) -> String {
    let rule = |Route { to, traffic, action }: &Route| {
        let to = match to {
            Destination::Range(range) => format!("-d {range}"),
            Destination::Node => "-m addrtype --dst-type LOCAL,BROADCAST".into(),
        };
        let traffic = match traffic {
            Traffic::All => String::new(),
            Traffic::Tcp(ports) => format!(" -p tcp --dport {}:{}", ports.start(), ports.end()),
            Traffic::Udp(ports) => format!(" -p udp --dport {}:{}", ports.start(), ports.end()),
        };
        let action = match action {
            Action::Allow => "allow",
            Action::Refuse => "refuse",
            Action::Proxy => "proxy",
            Action::Resolve => "resolve",
        };
        format!("{to}{traffic} -g {prefix}{action}\n")
    };
    routes.iter().map(rule).collect()
}

/// The policies that a node's firewall has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chains {
    prefix: String,
    pub versions: Versions,
    /// The names of all of Davit's chains, which a flush leaves behind empty.
    names: BTreeSet<String>,
    pub is_whole: bool,
}

impl Chains {
    /// Reads lines as `iptables -S` prints them.
    pub fn parse(prefix: &str, lines: &[&str]) -> Self {
        let mut chains = Self { prefix: prefix.into(), ..Self::default() };
        for line in lines {
            let after =
                |option| line.split(' ').skip_while(|word| *word != option).nth(1).map(|it| it.trim_matches('"'));
            match (after("-N"), after("--mac-source"), after("--comment")) {
                (Some(name), ..) => drop(chains.names.insert(name.into())),
                (_, Some(mac), Some(version)) => drop(chains.versions.insert(mac.to_lowercase(), version.into())),
                (_, None, comment) => chains.is_whole |= comment == Some(WHOLE),
                _ => {}
            }
        }
        chains
    }

    /// Gives a container these rules, or no chain if there are none. Answers with the commands that do so on the node.
    pub fn set(&mut self, mac: &str, rules: &str) -> String {
        let (prefix, mut commands) = (&self.prefix, Vec::new());
        let name = format!("{prefix}{}", mac.replace(':', ""));
        let jump =
            |version| format!("{prefix}policies -m mac --mac-source {mac} -m comment --comment {version} -g {name}");
        commands.extend(self.versions.remove(mac).map(|version| format!("-D {}", jump(version))));
        if self.names.remove(&name) {
            commands.extend([format!("-F {name}"), format!("-X {name}")]);
        }
        if !rules.is_empty() {
            let version = new_version(rules.as_bytes());
            commands.push(format!("-N {name}"));
            commands.extend(rules.lines().map(|rule| format!("-A {name} {rule}")));
            commands.push(format!("-I {}", jump(version.clone())));
            self.versions.insert(mac.into(), version);
            self.names.insert(name);
        }
        commands.iter().map(|command| format!("{command}\n")).collect()
    }

    /// The command that notes that every container has its policy, unless that is noted.
    pub fn mark_whole(&self) -> String {
        match self.is_whole {
            true => String::new(),
            false => format!("-A {}policies -m comment --comment {WHOLE}\n", self.prefix),
        }
    }

    /// Takes over from `other` what it has for one container.
    pub fn copy_from(&mut self, other: &Self, mac: &str) {
        let name = format!("{}{}", self.prefix, mac.replace(':', ""));
        self.versions.remove(mac);
        self.names.remove(&name);
        self.versions.extend(other.versions.get(mac).map(|version| (mac.into(), version.clone())));
        self.names.extend(other.names.contains(&name).then_some(name));
    }
}
