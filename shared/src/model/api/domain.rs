use super::{Detail, Resource};
use crate::model::record::{Record, ResourceView};
use crate::model::time::Timestamp;
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A domain that a project says is its own. Once it is `verified`, the project may use it and the names under it as `hosts`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Domain {
    #[serde(flatten)]
    pub resource: Resource,
    #[serde(flatten)]
    pub status: DomainStatus,
    /// The record that proves the domain, for as long as it is in DNS.
    pub record: DnsRecord,
}

/// The result of the last check of the domain's TXT record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct DomainStatus {
    pub checked_at: Option<Timestamp>,
    /// When the record was last found.
    pub found_at: Option<Timestamp>,
    /// Why the last check did not find the record.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DnsRecord {
    pub r#type: String,
    pub name: String,
    pub value: String,
}

impl DnsRecord {
    /// The record that proves a domain. It has the resource's id, which no other project's claim to the domain has.
    pub fn proving(domain: &Record) -> Self {
        Self { r#type: "TXT".into(), name: format!("_davit.{}", domain.name), value: domain.id.to_string() }
    }
}

impl Detail for Domain {
    const KIND: Kind = Kind::Domain;

    fn of(view: ResourceView) -> serde_json::Result<Self> {
        Ok(Self { status: view.status()?, record: DnsRecord::proving(&view.record), resource: Resource::of(view)? })
    }
}
