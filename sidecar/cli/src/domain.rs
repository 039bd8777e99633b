//! `davit domain` and `davit certificate`.

use crate::args::{Filter, Named};
use crate::client::Client;
use crate::output::{self, age, or_dash};
use crate::{resources, tables};
use anyhow::Result;
use clap::Subcommand;
use davit_shared::model::api::{Certificate, DnsRecord, Domain};
use davit_shared::model::time::Timestamp;
use davit_shared::model::vocabulary::{Kind, State};
use reqwest::Method;

pub const HEADER: [&str; 6] = ["NAME", "STATE", "TXT RECORD", "VALUE", "AGE", "NOTE"];
pub const CERTIFICATE_HEADER: [&str; 5] = ["NAME", "STATE", "EXPIRES", "NEXT ORDER", "NOTE"];

#[derive(Subcommand)]
pub enum DomainVerb {
    /// Print the DNS record that proves a domain, and look for it
    Add { name: String },
    /// List the project's domains
    Ls(Filter),
    /// Delete domains
    Rm(Named),
}

#[derive(Subcommand)]
pub enum CertificateVerb {
    /// List the project's certificates
    Ls(Filter),
    /// Order a certificate again, without waiting for its renewal or its back-off
    Renew { name: String },
}

pub async fn run(client: &Client, verb: DomainVerb) -> Result<()> {
    match verb {
        DomainVerb::Add { name } => add(client, &name).await,
        DomainVerb::Ls(filter) => resources::list(client, &Kind::Domain, &filter).await,
        DomainVerb::Rm(named) => resources::remove_named(client, &Kind::Domain, &named, false).await,
    }
}

async fn add(client: &Client, name: &str) -> Result<()> {
    let request = client.request(Method::PUT, &["domains", name]).query(&[("wait", "20s")]);
    let domain: Domain = client.send(request).await?;
    if client.json {
        return output::json(&domain);
    }
    output::line(&format!("domain/{} is {}", domain.resource.name, domain.resource.state))?;
    if domain.resource.state == State::Verified {
        return Ok(());
    }
    domain.status.problem.inspect(|problem| output::progress(&format!("So far, {problem}.")));
    output::progress("Add this record in the domain's DNS, and leave it there. Then run this again, or wait:");
    let DnsRecord { r#type, name, value } = domain.record;
    output::line(&format!("{name}  {type}  {value}"))
}

pub async fn run_for_certificates(client: &Client, verb: CertificateVerb) -> Result<()> {
    let name = match verb {
        CertificateVerb::Ls(filter) => return resources::list(client, &Kind::Certificate, &filter).await,
        CertificateVerb::Renew { name } => name,
    };
    let certificate: Certificate = client.send(client.request(Method::POST, &["certificates", &name, "renew"])).await?;
    match client.json {
        true => output::json(&certificate),
        false => output::line(&format!("certificate/{name} is to be ordered at {}", time(certificate.next_order_at))),
    }
}

fn time(Timestamp(at): Timestamp) -> String {
    format!("{at:.0}")
}

pub fn row(Domain { resource, status, record }: Domain) -> [String; 6] {
    let (state, age) = (resource.state.to_string(), age(resource.created_at));
    [resource.name, state, record.name, record.value, age, status.problem.unwrap_or_default()]
}

pub fn certificate_row(Certificate { resource, not_after, next_order_at }: Certificate) -> [String; 5] {
    let (state, note) = (resource.state.to_string(), tables::problem(&resource));
    [resource.name, state, or_dash(not_after.map(time)), time(next_order_at), note]
}
