//! One-time tokens, with which machines report to `/v1/join`. Only a token's digest is stored.

use super::script::script;
use super::{Caller, Error, Request, Store, WriteOptions};
use crate::model::access::token_digest;
use crate::model::record::Embedded;
use crate::model::spec::{JoinReport, Name, NodeSpec, Spec};
use crate::model::time::Moment;
use serde::Deserialize;
use serde_json::json;

/// What a token is good for.
#[derive(Debug, Deserialize)]
pub struct Ticket {
    pub name: String,
    /// The node to add, for a user's own machine. A fleet adds its servers' nodes itself.
    pub spec: Option<String>,
}

impl Store {
    /// Stores a token for a user's own machine. Answers with when the token expires.
    pub async fn issue_ticket(&self, token: &str, name: &Name, spec: &NodeSpec) -> Result<Moment, Error> {
        let args = json!({"digest": token_digest(token), "name": name, "spec": spec.canonical(), "fleet": spec.fleet});
        self.run(script!("ticket_issue"), args).await
    }

    pub async fn ticket(&self, token: &str) -> Result<Ticket, Error> {
        self.run(script!("ticket_use"), json!({"digest": token_digest(token)})).await
    }

    /// Uses a token up, to add the node of a user's own machine.
    pub async fn join_own(&self, token: &str, node: &Request) -> Result<Ticket, Error> {
        let request = node.submission(&Caller::admin(), &WriteOptions::default(), false);
        self.run(script!("ticket_use"), json!({"digest": token_digest(token), "request": request, "actor": "join"}))
            .await
    }

    /// Uses a token up, to keep the report of a fleet's server for its node.
    pub async fn join_bought(&self, token: &str, report: &JoinReport) -> Result<Ticket, Error> {
        self.run(script!("ticket_use"), json!({"digest": token_digest(token), "report": Embedded(report)})).await
    }

    pub async fn join_report(&self, node: &str) -> Result<Option<JoinReport>, Error> {
        let report: Option<Embedded<JoinReport>> = self.run(script!("join_report"), json!({"name": node})).await?;
        Ok(report.map(|Embedded(report)| report))
    }
}
