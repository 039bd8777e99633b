//! A domain: looks in DNS for the record that proves it.

use crate::Work;
use crate::allocation::semaphores;
use davit_dns::Resolver;
use davit_engine::WorkError;
use davit_shared::model::address::is_public;
use davit_shared::model::api::DnsRecord;
use davit_shared::model::record::ResourceView;
use davit_shared::policy::domain::{Verdict, judge};
use davit_shared::store::Outcome;
use std::time::Duration;
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(15);

/// The record's values as the zone's own servers have them. A tenant chooses those servers, so only public ones are asked.
async fn at_source(resolver: &Resolver, domain: &str, record: &DnsRecord) -> Result<Vec<String>, davit_dns::Error> {
    let servers = resolver.name_servers(domain).await?.concat();
    Resolver::at(servers.into_iter().filter(|address| is_public(*address)))?.txt(&record.name).await
}

/// The error says why the record was not found. It quotes no value, since the resolver may know a private zone.
async fn look_up(domain: &str, record: &DnsRecord) -> Result<(), String> {
    let (name, has_it) = (&record.name, |values: &[String]| values.iter().any(|value| value.trim() == record.value));
    let resolver = Resolver::system().map_err(|error| format!("the sidecar has no resolver: {error}"))?;
    let remembered = resolver.txt(name).await;
    if remembered.as_deref().is_ok_and(has_it) {
        return Ok(());
    }
    match at_source(&resolver, domain, record).await.or(remembered) {
        Ok(values) if has_it(&values) => Ok(()),
        Ok(values) if values.is_empty() => Err(format!("{name} has no TXT record")),
        Ok(_) => Err(format!("no TXT record of {name} has the value {}", record.value)),
        Err(error) => Err(format!("{name} cannot be looked up: {error}")),
    }
}

pub async fn reconcile(work: &mut Work, view: ResourceView) -> Result<Outcome, WorkError> {
    let domain = &view.record;
    if domain.is_deleted() {
        return Ok(Outcome::Done { look_again: None });
    }
    work.enter(None, &[semaphores::of_lookup(&domain.project)]).await?;
    let record = DnsRecord::proving(domain);
    let found = work.while_wanted(timeout(DEADLINE, look_up(&domain.name, &record))).await?;
    let problem = found.unwrap_or_else(|_| Err(format!("DNS gave no answer for {}", record.name))).err();
    let Verdict { state, status, look_again } = judge(domain, view.status().unwrap_or_default(), problem, work.now());
    work.show(state, &status);
    Ok(Outcome::Done { look_again: Some(look_again) })
}
