//! Where each container may connect, and the count of what it was refused.

use super::transaction::{Transaction, keys, read};
use super::{event, queue};
use crate::model::record::{Project, Ref};
use crate::model::spec::NetworkSpec;
use crate::model::vocabulary::Kind;
use davit_egress::{Gateway, PRIVATE, Policy, Target, is_private};
use std::collections::BTreeSet;
use std::net::Ipv4Addr;

/// The maintenance task that brings every node's firewall up to date.
pub const FIREWALL_TASK: &str = "node_health";

/// What is the same for all the containers of a project.
#[derive(Clone, Debug, Default)]
pub struct ProjectAccess {
    pub rules: NetworkSpec,
    pub has_private_network: bool,
    /// The stable ports of the project's own services and sandboxes.
    pub gateway_ports: BTreeSet<u16>,
    /// The host of the stable ports, as a gateway last reported it.
    pub tcp_host: Option<String>,
    /// The addresses that the gateways have their stable ports on, which that host need not resolve to.
    pub tcp_addresses: Vec<Ipv4Addr>,
}

pub fn access(tx: &Transaction, project: &Project) -> ProjectAccess {
    let ports = tx.read(read!["SMEMBERS", keys::gateway_ports_of(project)]).list();
    let rules = super::kinds::project::rules(tx, project);
    ProjectAccess {
        rules: rules.network,
        has_private_network: rules.private_network.unwrap_or(project.is_default()),
        gateway_ports: ports.iter().filter_map(|port| port.parse().ok()).collect(),
        tcp_host: tx.read(super::route::tcp_host_read()).text(),
        tcp_addresses: tx
            .read(super::route::tcp_addresses_read())
            .as_str()
            .split(' ')
            .filter_map(|it| it.parse().ok())
            .collect(),
    }
}

/// Has the nodes' firewalls follow a change to some project's access.
pub fn note_change(tx: &mut Transaction) {
    queue::wake_ref(tx, &Ref::system(&Kind::Task, FIREWALL_TASK));
}

/// A container, as far as its access depends on it.
pub struct Member<'a> {
    pub network: &'a NetworkSpec,
    /// A sandbox runs code that its project need not trust, so it gets only what its spec names.
    pub is_sandbox: bool,
    /// The `host:port` of each service that the container requires.
    pub required: Vec<&'a str>,
}

/// A container's policy, without its injections. `tcp_addresses` are all those of the stable ports.
pub fn policy(project: &ProjectAccess, tcp_addresses: &[Ipv4Addr], member: &Member<'_>) -> Policy {
    let (own, mut ports) = (member.network.rules(), project.gateway_ports.clone());
    if member.is_sandbox {
        ports.retain(|port| member.required.iter().any(|address| address.ends_with(&format!(":{port}"))));
    }
    let private = match (project.has_private_network, member.is_sandbox) {
        (false, _) => Vec::new(),
        (true, false) => PRIVATE.to_vec(),
        (true, true) => own.allow.iter().filter_map(Target::range).filter(|range| is_private(*range)).collect(),
    };
    Policy {
        rules: [own, project.rules.rules()].into_iter().filter(|rules| rules.restrict()).collect(),
        private,
        reaches_node: project.has_private_network && !member.is_sandbox,
        gateway: project.tcp_host.clone().map(|host| Gateway { host, addresses: tcp_addresses.to_vec(), ports }),
        injections: Vec::new(),
    }
}

/// Counts connections that a resource's containers were refused. A replica's count for its service.
pub fn note_refusals(tx: &mut Transaction, resource: &Ref, count: u64, reason: &str) {
    let record = tx.get(resource).and_then(|it| if tx[it].kind == Kind::Replica { tx.owner(it) } else { Some(it) });
    if let Some(record) = record.filter(|record| !tx[*record].hidden) {
        tx[record].workload.refused_connections += count;
        event::note(tx, record, "egress_refused", Some(reason.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reached(has_private_network: bool, is_sandbox: bool, network: &str) -> Vec<&'static str> {
        let (gateway_ports, tcp_host) = ([10_001, 10_002].into(), Some("10.0.0.2".into()));
        let project = ProjectAccess { has_private_network, gateway_ports, tcp_host, ..ProjectAccess::default() };
        let network = &serde_json::from_str(network).unwrap();
        // The second port has gone to another project since the container was given it.
        let member = Member { network, is_sandbox, required: vec!["10.0.0.2:10001", "10.0.0.2:10003"] };
        let policy = policy(&project, &[Ipv4Addr::new(10, 0, 0, 2)], &member);
        let all = ["10.0.0.2:10001", "10.0.0.2:10002", "10.0.0.2:10003", "10.0.0.5:80", "10.0.0.6:80"];
        all.into_iter().filter(|to| policy.allows(None, to.parse().unwrap())).collect()
    }

    #[test]
    fn a_sandbox_gets_what_it_names_of_its_projects_access_and_a_service_gets_all_of_it() {
        let named = r#"{"allow": ["10.0.0.5"]}"#;
        assert_eq!(reached(false, true, named), ["10.0.0.2:10001"]);
        assert_eq!(reached(true, true, "{}"), ["10.0.0.2:10001"]);
        assert_eq!(reached(true, true, named), ["10.0.0.2:10001", "10.0.0.5:80"]);
        assert_eq!(reached(false, false, named), ["10.0.0.2:10001", "10.0.0.2:10002"]);
        assert_eq!(reached(true, false, "{}"), ["10.0.0.2:10001", "10.0.0.2:10002", "10.0.0.5:80", "10.0.0.6:80"]);
    }
}
