//! Finds the addresses of the services that a workload `requires`.

use crate::Work;
use davit_engine::WorkError;
use davit_shared::model::api::Failure;
use davit_shared::model::record::Required;
use davit_shared::model::spec::Requirement;
use davit_shared::model::vocabulary::Phase;
use std::collections::BTreeMap;
use std::time::Duration;

const RECHECK: Duration = Duration::from_secs(1);

pub enum Unmet {
    /// The service or the gateway that the workload is waiting for, in words.
    NotYet(String),
    Never(Failure),
}

/// The address of each required service, by the name of the variable that is to hold it. `host` is the gateways'.
pub fn addresses(
    requires: &BTreeMap<String, Requirement>,
    services: &BTreeMap<String, Required>,
    host: Option<&str>,
) -> Result<BTreeMap<String, String>, Unmet> {
    let address = |(variable, Requirement { service, port }): (&String, &Requirement)| {
        let other = services.get(service.as_str());
        let other = other.ok_or_else(|| Unmet::NotYet(format!("service `{service}`, which does not exist")))?;
        if !other.is_up {
            return Err(Unmet::NotYet(format!("service `{service}` to be ready")));
        }
        let inner = port.or(other.ports.first().map(|first| first.port));
        let outer = inner.and_then(|port| other.gateway_ports.get(&port.0)).ok_or_else(|| {
            let which = port.map(|port| format!(" {}", port.0)).unwrap_or_default();
            let message = format!("requires.{variable}: service `{service}` has no port{which}");
            Unmet::Never(Failure::new(Phase::Requires, "port_missing", message))
        })?;
        let no_host = || Unmet::NotYet(format!("a gateway with --tcp-address, to reach service `{service}` through"));
        Ok((variable.clone(), format!("{}:{outer}", host.ok_or_else(no_host)?)))
    };
    requires.iter().map(address).collect()
}

/// The addresses for a container of a sandbox or a flow, which waits until it can have them all.
pub async fn look_up(
    work: &Work,
    requires: &BTreeMap<String, Requirement>,
) -> Result<BTreeMap<String, String>, WorkError> {
    let names = requires.values().map(|required| required.service.to_string()).collect();
    let (services, host) = work.services.store.required_services(&work.lease.resource.project(), &names).await?;
    addresses(requires, &services, host.as_deref()).map_err(|unmet| match unmet {
        Unmet::NotYet(reason) => WorkError::waiting(reason, RECHECK),
        Unmet::Never(failure) => WorkError::failed(failure, true),
    })
}
