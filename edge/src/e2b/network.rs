//! E2B's network rules as Davit's. At E2B an allowed destination always wins, and here the closest rule does.

use super::{Answer, LONGEST_WAIT, SandboxId, finish, read_body, refuse, watched};
use crate::error::ApiError;
use crate::routes::{patched_spec, request_for, retry_if_stale};
use crate::write::Write;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use davit_shared::model::spec::{Egress, Fields, Invalid, MAX_DESTINATIONS};
use davit_shared::store::{Verb, WriteOptions};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::net::IpAddr;

pub const EVERYTHING: &str = "0.0.0.0/0";

/// The part of a spec's `network` that E2B has too. A field that is `None` comes from the template.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub egress: Option<Egress>,
    pub allow: Option<Vec<String>>,
    pub deny: Option<Vec<String>>,
}

/// `None` for a host's name.
fn range(destination: &str) -> Option<IpNet> {
    destination.parse().or_else(|_| destination.parse::<IpAddr>().map(IpNet::from)).ok()
}

impl Rules {
    fn of(allow: Vec<String>, mut deny: Vec<String>, invalid: &mut Invalid) -> Self {
        // The spec's limit is checked early, since each rule is compared with each other.
        let is_few = allow.len().max(deny.len()) <= MAX_DESTINATIONS;
        invalid.require(is_few, "network", format_args!("the limit is {MAX_DESTINATIONS} destinations in a list"));
        if !is_few {
            return Self::default();
        }
        let are_ranges = deny.iter().all(|it| range(it).is_some());
        invalid.require(are_ranges, "network.denyOut", "takes only addresses and ranges");
        let allowed: Vec<_> = allow.iter().filter_map(|it| range(it)).collect();
        if allowed.iter().any(is_everything) {
            return Self { egress: Some(Egress::Allow), allow: Some(Vec::new()), deny: Some(Vec::new()) };
        }
        let why = format_args!("refuses nothing by itself; put {EVERYTHING} in `denyOut`");
        invalid.require(allow.is_empty() || !deny.is_empty(), "network.allowOut", why);
        // Containers have no IPv6, so all of it is refused already.
        let has_effect = |denied: IpNet| denied.addr().is_ipv4() && !allowed.iter().any(|it| it.contains(&denied));
        deny.retain(|denied| range(denied).is_some_and(has_effect));
        if deny.iter().filter_map(|denied| range(denied)).any(|denied| is_everything(&denied)) {
            return Self { egress: Some(Egress::Deny), allow: Some(allow), deny: None };
        }
        let why = format_args!("can have a host's name only if `denyOut` has {EVERYTHING}");
        invalid.require(allowed.len() == allow.len(), "network.allowOut", why);
        match deny.is_empty() {
            true => Self::default(),
            false => Self { egress: None, allow: Some(allow).filter(|allow| !allow.is_empty()), deny: Some(deny) },
        }
    }
}

fn is_everything(range: &IpNet) -> bool {
    range.addr().is_ipv4() && range.prefix_len() == 0
}

/// What a request says of the traffic that leaves a sandbox.
#[derive(Default)]
struct Outgoing {
    allow: Vec<String>,
    deny: Vec<String>,
}

impl Outgoing {
    fn read(fields: &mut Fields<'_>, invalid: &mut Invalid) -> Self {
        refuse(fields, invalid, "rules", "the template's `network.inject` adds a header from a stored secret");
        refuse(fields, invalid, "egressProxy", "traffic leaves from the sandbox's node");
        let has_servers = fields.take::<Vec<String>>("dnsServers").is_some();
        invalid.require(!has_servers, "dnsServers", "is not supported; only allowed names can be looked up");
        Self { allow: fields.take_or_default("allowOut"), deny: fields.take_or_default("denyOut") }
    }

    /// `fields` are those that may have `allow_internet_access`.
    fn into_rules(mut self, fields: &mut Fields<'_>, invalid: &mut Invalid) -> Rules {
        self.deny.extend((fields.take("allow_internet_access") == Some(false)).then(|| EVERYTHING.into()));
        Rules::of(self.allow, self.deny, invalid)
    }
}

pub struct ForCreate {
    pub rules: Rules,
    /// Whether the sandbox's ports need no token.
    pub is_public: bool,
}

impl ForCreate {
    pub fn read(fields: &mut Fields<'_>, invalid: &mut Invalid) -> Self {
        let (mut inside, mut is_public) = (Invalid::default(), true);
        let outgoing = fields.nested("network", |fields| {
            is_public = fields.take("allowPublicTraffic").unwrap_or(true);
            refuse(fields, &mut inside, "maskRequestHost", "the gateway keeps a request's `Host`");
            refuse(fields, &mut inside, "httpsPorts", "the gateway speaks plain HTTP to a sandbox");
            let hides_loopback = fields.take("exposeLocalhostPorts") == Some(false);
            inside.require(!hides_loopback, "exposeLocalhostPorts", "cannot be false; turn `allowPublicTraffic` off");
            Outgoing::read(fields, &mut inside)
        });
        invalid.absorb("network", inside);
        Self { rules: outgoing.unwrap_or_default().into_rules(fields, invalid), is_public }
    }
}

/// Replaces the sandbox's own rules. Those that it is left without come from its template again.
pub async fn update(sandbox: SandboxId, write: Write) -> Answer {
    let rules = read_body(&write, |fields, invalid| Outgoing::read(fields, invalid).into_rules(fields, invalid))?;
    let (patch, checked) = (json!({"network": rules}).to_string(), write.check("")?);
    let session = &checked.session;
    let submit = || async {
        let view = sandbox.read(session).await?;
        let spec = patched_spec(&view.spec.unwrap_or_default(), patch.as_bytes()).map_err(ApiError::bad_body)?;
        let request = request_for(session, Verb::Put, Some(view.record.id.as_str()), &spec)?;
        let options = WriteOptions { if_match: Some(view.record.generation), ..watched() };
        Ok(session.store.submit(&session.caller, &request, &options).await)
    };
    finish(session, retry_if_stale(&checked, submit).await?.view, LONGEST_WAIT).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(allow: &[&str], deny: &[&str]) -> Result<serde_json::Value, Invalid> {
        let (mut invalid, owned) =
            (Invalid::default(), |list: &[&str]| Vec::from_iter(list.iter().map(|it| it.to_string())));
        let Rules { egress, allow, deny } = Rules::of(owned(allow), owned(deny), &mut invalid);
        invalid.or(json!([egress, allow, deny]))
    }

    #[test]
    fn an_allowed_destination_wins_however_wide_it_is() {
        let (wide, narrow) = ("203.0.113.0/24", "203.0.113.7");
        assert_eq!(rules(&[narrow], &[wide, "::/0"]).unwrap(), json!([null, [narrow], [wide]]));
        assert_eq!(rules(&[wide], &[narrow]).unwrap(), json!([null, null, null]));
        assert_eq!(rules(&[EVERYTHING], &[EVERYTHING]).unwrap(), json!(["allow", [], []]));
        assert_eq!(rules(&[], &[narrow]).unwrap(), json!([null, null, [narrow]]));
        assert_eq!(
            rules(&["a.example", wide], &[narrow, EVERYTHING]).unwrap(),
            json!(["deny", ["a.example", wide], null])
        );
    }

    #[test]
    fn what_is_allowed_must_be_an_exception_and_a_name_an_exception_to_everything() {
        assert!(rules(&["a.example"], &["203.0.113.0/24"]).unwrap_err().has("network.allowOut"));
        assert!(rules(&["203.0.113.7"], &[]).unwrap_err().has("network.allowOut"));
        assert!(rules(&[], &["a.example"]).unwrap_err().has("network.denyOut"));
    }
}
