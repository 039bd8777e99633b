//! Who may have a host name. Each has one holder, and a project other than `default` must have verified its domain.

use super::request::Submission;
use super::transaction::{Depth, Handle, Read, Transaction, keys};
use super::{event, route};
use crate::model::record::{Project, Record, Ref};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Protocol, SandboxFields, enclosing_domains};
use crate::model::vocabulary::{Kind, State};

/// Each name costs the gateways a certificate, and reads of Redis.
const MAX_FOR_A_TENANT: i64 = 1000;
/// The field of a project's usage that counts its names.
pub const COUNTER: &str = "hosts";

/// The sandbox or the service that holds a name.
pub fn holder(tx: &Transaction, host: &str) -> Option<Handle> {
    let stored = tx.read(Read::field(keys::HOSTS, host).and_records(Depth::Brief)).text();
    tx.listed(stored.as_deref().map(Ref::from), Depth::Brief, |record| record.hosts().iter().any(|it| it == host)).pop()
}

/// Whether the project has shown that the name is its own. The operator's project is taken at its word.
pub fn is_verified(tx: &Transaction, project: &Project, host: &str) -> bool {
    let is_verified =
        |name: &&str| tx.find(project, &Kind::Domain, name).is_some_and(|it| tx[it].state == State::Verified);
    // `any` would stop at a wrong guess, and so cost a round trip for each domain.
    project.is_default() || enclosing_domains(host).filter(is_verified).count() > 0
}

pub fn not_verified(host: &str) -> String {
    format!("the project has not verified `{host}`, or a domain above it; see `davit domain add`")
}

fn check_one(tx: &Transaction, request: &Submission, record: Option<Handle>, host: &str) -> Result<(), Refusal> {
    let holder = holder(tx, host);
    if holder.is_some() && holder == record {
        return Ok(());
    }
    if !is_verified(tx, &request.project, host) {
        return Err(Refused::DomainNotVerified.because(not_verified(host)));
    }
    let whose = match holder.map(|holder| &tx[holder]) {
        Some(other) if other.project == request.project => format!("{} `{}`", other.kind, other.name),
        Some(other) if is_verified(tx, &other.project, host) => "another project".into(),
        _ => return Ok(()),
    };
    Err(Refused::HostTaken.because(format!("`{host}` belongs to {whose}")))
}

/// Whether the record has lost one of the request's names, and can now have it back.
pub fn can_regain(tx: &Transaction, request: &Submission, record: Handle) -> bool {
    let mut lost = tx[record].workload.lost_hosts.iter().filter(|host| request.hosts.contains(host));
    lost.any(|host| check_one(tx, request, Some(record), host).is_ok())
}

/// Checks the request's `hosts`, and returns those that it gets. A name stays with its holder when the holder's domain
/// lapses, so that a slip in DNS takes nothing down, but only until a project that has verified the domain asks for it.
/// A name that was lost in that way is passed over, so that the resource can still be scaled and changed.
pub fn check(tx: &Transaction, request: &Submission, record: Option<Handle>) -> Result<Vec<String>, Refusal> {
    // Every name is looked at first, so that all are read in one round trip.
    let verdicts: Vec<_> = request.hosts.iter().map(|host| (host, check_one(tx, request, record, host))).collect();
    let mut granted = Vec::new();
    for (place, (host, verdict)) in verdicts.into_iter().enumerate() {
        match verdict {
            Ok(()) => granted.push(host.clone()),
            Err(_) if record.is_some_and(|record| tx[record].workload.lost_hosts.contains(host)) => {}
            Err(refusal) => return Err(refusal.at(format!("hosts[{place}]"))),
        }
    }
    let more = granted.len() as i64 - record.map_or(0, |record| tx[record].hosts().len()) as i64;
    let has_room =
        || tx.holds(Read::at_most(MAX_FOR_A_TENANT - more, [Read::field(&keys::usage(&request.project), COUNTER)]));
    if more > 0 && !request.project.is_default() && !has_room() {
        return Err(Refused::LimitReached
            .because(format!("a project may have {MAX_FOR_A_TENANT} host names"))
            .at("hosts"));
    }
    Ok(granted)
}

pub fn check_port(hosts: &[String], sandbox: &SandboxFields) -> Result<(), Refusal> {
    match hosts.is_empty() || sandbox.ports.iter().flatten().any(|port| port.protocol != Protocol::Tcp) {
        true => Ok(()),
        false => Err(Refused::InvalidSpec.because("need an HTTP port in `ports` to be routed to").at("hosts")),
    }
}

fn held_mut(record: &mut Record) -> &mut Vec<String> {
    match record.kind {
        Kind::Service => &mut record.service_mut().admission.hosts,
        _ => &mut record.sandbox_mut().hosts,
    }
}

/// Gives a sandbox or a service the names that [`check`] has granted, of those that it has `asked` for.
pub fn assign(tx: &mut Transaction, record: Handle, asked: &[String], granted: Vec<String>) {
    if !matches!(tx[record].kind, Kind::Sandbox | Kind::Service) {
        return;
    }
    held_mut(&mut tx[record]).clear();
    for host in &granted {
        let Some(former) = holder(tx, host) else { continue };
        held_mut(&mut tx[former]).retain(|held| held != host);
        tx[former].workload.lost_hosts.push(host.clone());
        event::note(tx, former, "host_lost", Some(host.clone()));
        route::touch(tx, former);
    }
    tx[record].workload.lost_hosts = asked.iter().filter(|host| !granted.contains(host)).cloned().collect();
    *held_mut(&mut tx[record]) = granted;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::{DomainSpec, SandboxSpec};
    use crate::policy::request::Verb;
    use crate::policy::testing::{code, installation, request};
    use serde_json::json;

    fn ask(tx: &mut Transaction, (project, name): (&str, &str), host: &str) -> Result<Handle, Refusal> {
        tx.submit_in(project, &request::<SandboxSpec>(name, json!({"image": "web", "ports": [80], "hosts": [host]})))
    }

    fn domain(tx: &mut Transaction, project: &str, name: &str, state: State) -> Handle {
        let domain = tx.submit_in(project, &request::<DomainSpec>(name, json!({}))).unwrap();
        tx.settle(domain, state);
        domain
    }

    #[test]
    fn a_verified_domain_gives_its_own_project_the_names_under_it() {
        let mut tx = installation();
        domain(&mut tx, "acme", "example.com", State::Verified);
        domain(&mut tx, "rival", "example.com", State::Pending);
        for (project, host) in [("rival", "www.example.com"), ("acme", "badexample.com"), ("acme", "example.com.au")] {
            assert_eq!(code(ask(&mut tx, (project, "a"), host)), Some(Refused::DomainNotVerified), "{host}");
        }
        assert!(
            ask(&mut tx, ("acme", "a"), "a.b.example.com").is_ok()
                && ask(&mut tx, ("acme", "b"), "example.com").is_ok()
        );
        for asker in [("acme", "c"), ("default", "c")] {
            assert_eq!(code(ask(&mut tx, asker, "example.com")), Some(Refused::HostTaken));
        }
        tx.assume(Read::at_most(MAX_FOR_A_TENANT - 1, [Read::field(&keys::usage("acme"), COUNTER)]), "no");
        assert_eq!(code(ask(&mut tx, ("acme", "c"), "c.example.com")), Some(Refused::LimitReached));
    }

    #[test]
    fn a_name_whose_domain_has_lapsed_is_kept_until_its_owner_asks() {
        let mut tx = installation();
        let sold = domain(&mut tx, "acme", "example.com", State::Verified);
        let former = ask(&mut tx, ("acme", "a"), "example.com").unwrap();
        tx.settle(sold, State::Pending);
        let relabelled = json!({"image": "web", "ports": [80], "hosts": ["example.com"], "labels": {"a": "b"}});
        tx.submit_in("acme", &request::<SandboxSpec>("a", relabelled)).unwrap();
        assert_eq!(holder(&tx, "example.com"), Some(former));

        domain(&mut tx, "buyer", "example.com", State::Verified);
        let owner = ask(&mut tx, ("buyer", "a"), "example.com").unwrap();
        assert!(holder(&tx, "example.com") == Some(owner) && tx[former].hosts().is_empty());
        assert_eq!(tx.events(former).pop().unwrap(), "sandbox.host_lost");
        assert!(ask(&mut tx, ("acme", "a"), "example.com").is_ok() && holder(&tx, "example.com") == Some(owner));

        crate::policy::request::order(&mut tx, owner, Verb::Delete);
        assert_eq!(holder(&tx, "example.com"), None);
        tx.settle(sold, State::Verified);
        assert_eq!(ask(&mut tx, ("acme", "a"), "example.com").ok(), holder(&tx, "example.com"));
    }
}
