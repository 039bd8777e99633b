//! One-time tokens, with which machines report to `/v1/join`.

use super::commit::Run;
use super::{Caller, Error, Request, Store, Ticket, WriteOptions};
use crate::model::access::token_digest;
use crate::model::spec::{JoinReport, Name, NodeSpec, Spec};
use crate::model::time::Moment;
use crate::policy::kinds::{joining, node};
use crate::policy::request::{self, Submission};
use crate::policy::transaction::{keys, read, to_json};

impl Store {
    /// Stores a token for a user's own machine. Answers with when the token expires.
    pub async fn issue_ticket(&self, token: &str, name: &Name, spec: &NodeSpec) -> Result<Moment, Error> {
        self.transact(|tx| {
            node::check_own(tx, node::find(tx, name.as_str()), spec.fleet.as_ref())?;
            Ok(joining::issue(tx, &token_digest(token), name.as_str(), Some(spec.canonical())))
        })
        .await
    }

    pub async fn ticket(&self, token: &str) -> Result<Ticket, Error> {
        self.query(|tx| joining::ticket(tx, &token_digest(token))).await
    }

    /// Uses a token up, to add the node of a user's own machine.
    pub async fn join_own(&self, token: &str, node: &Request) -> Result<Ticket, Error> {
        let joined = self.commit(Run { actor: Some("join"), ..Run::default() }, |tx| {
            let ticket = joining::use_up(tx, &token_digest(token))?;
            let node = Submission::new(&Caller::admin(), node, &WriteOptions::default());
            let checked = request::check(tx, &node)?;
            request::apply(tx, node, checked);
            Ok(ticket)
        });
        Ok(joined.await?.value)
    }

    /// Uses a token up, to keep the report of a fleet's server for its node.
    pub async fn join_bought(&self, token: &str, report: &JoinReport) -> Result<Ticket, Error> {
        let digest = token_digest(token);
        self.transact(|tx| {
            joining::use_up(tx, &digest).inspect(|it| joining::keep_report(tx, &it.name, to_json(report)))
        })
        .await
    }

    /// The report of a fleet's server, if it has sent one.
    pub async fn join_report(&self, node: &str) -> Result<Option<JoinReport>, Error> {
        self.query(|tx| Ok(tx.read(read!["GET", keys::report(node)]).json())).await
    }
}
