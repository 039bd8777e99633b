//! Which certificate a host name needs. A name that leads nowhere needs none, so no stranger can have one ordered.

use super::Acme;
use crate::Gateway;
use crate::e2b::API_LABEL;
use davit_shared::model::domain::Domain;
use davit_shared::policy::certificate::{Subject, Wanted};

fn https_domain(gateway: &Gateway) -> Option<&Domain> {
    gateway.options.domain.as_ref().filter(|domain| domain.is_https)
}

/// Only a challenge in DNS can prove a wildcard.
fn wildcard(gateway: &Gateway, acme: &Acme) -> Option<String> {
    https_domain(gateway).filter(|_| !acme.dns.0.is_empty()).map(|domain| format!("*.{}", domain.host))
}

/// With no wildcard, each generated name has a certificate of its own. A sandbox has a name for every port, and more than
/// one way to spell each, so only the declared ports' usual names count.
fn of_generated(gateway: &Gateway, host: &str, (label, port): (&str, Option<u16>)) -> Option<Subject> {
    if port.is_some_and(|port| !host.starts_with(&format!("{label}--{port}."))) {
        return None;
    }
    match gateway.table.by_label(label) {
        Some(entry) => entry.route()?.declares_http(port).then(|| Subject::Generated(entry.resource.clone())),
        None => ((label, port) == (API_LABEL, None) || https_domain(gateway)?.is_for_connecting(host))
            .then_some(Subject::Own),
    }
}

/// `None` if the name is not served, or a file has its certificate.
pub fn wanted(gateway: &Gateway, acme: &Acme, host: &str) -> Option<Wanted> {
    if gateway.options.tls.files.covering(host).is_some() {
        return None;
    }
    let generated = gateway.options.domain.as_ref().and_then(|domain| domain.split(host));
    if let Some(name) = generated.and_then(|_| wildcard(gateway, acme)) {
        return Some(Wanted { name, subject: Subject::Own });
    }
    let subject = match generated {
        _ if acme.own_names.iter().any(|own| own.as_str() == host) => Subject::Own,
        Some(parts) => https_domain(gateway).and_then(|_| of_generated(gateway, host, parts))?,
        None => Subject::Host(gateway.table.by_host(host, None)?.0.resource.clone()),
    };
    Some(Wanted { name: host.into(), subject })
}

/// The certificates that are ordered before any client asks. A generated name's waits for its first client, since most
/// are never visited.
pub fn wanted_ahead(gateway: &Gateway, acme: &Acme) -> Vec<Wanted> {
    let under_wildcard = wildcard(gateway, acme).map(|wildcard| wildcard.replacen('*', API_LABEL, 1));
    let hosts = gateway.table.hosts().into_iter().chain(acme.own_names.iter().map(ToString::to_string));
    hosts.chain(under_wildcard).filter_map(|host| wanted(gateway, acme, &host)).collect()
}
