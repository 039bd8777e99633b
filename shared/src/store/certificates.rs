//! Certificates, which the gateways share.

use super::{Caller, Error, Store};
use crate::model::id::Id;
use crate::model::record::{Challenge, ResourceView};
use crate::model::vocabulary::Kind;
use crate::policy::certificate::{self, Asker, Issued, Next, OrderError, Ticket, Wanted};
use crate::policy::transaction::Transaction;

const GATEWAY: Option<&str> = Some("gateway");

impl Store {
    /// Reads what is stored for each name, and what is to be done about it. `None` where a record cannot be read.
    pub async fn certificates(
        &self,
        names: &[Wanted],
        asker: Asker<'_>,
    ) -> Result<Vec<Option<(Next, Option<Issued>)>>, Error> {
        self.query(|tx| {
            let read = |wanted| tx.isolated(|| (certificate::next(tx, wanted, asker), certificate::issued(tx, wanted)));
            Ok(names.iter().map(read).collect())
        })
        .await
    }

    pub async fn challenge(&self, wanted: &Wanted) -> Result<Option<Challenge>, Error> {
        self.query(|tx| Ok(certificate::challenge(tx, wanted))).await
    }

    async fn as_gateway<T: Send>(&self, rule: impl Fn(&mut Transaction) -> T + Sync) -> Result<T, Error> {
        self.transact_each(GATEWAY, &[()], |tx, ()| rule(tx)).await?.remove(0)
    }

    /// `None` if the name is not to be ordered now.
    pub async fn begin_order(&self, wanted: &Wanted, asker: Asker<'_>) -> Result<Option<Ticket>, Error> {
        let id = Id::random(Kind::Certificate.id_prefix());
        self.as_gateway(|tx| certificate::begin(tx, wanted, asker, &id)).await
    }

    pub async fn offer_challenge(&self, ticket: &Ticket, challenge: &Challenge) -> Result<(), Error> {
        self.transact(|tx| certificate::offer(tx, ticket, challenge)).await
    }

    pub async fn end_order(
        &self,
        ticket: &Ticket,
        directory: &str,
        outcome: &Result<Issued, OrderError>,
    ) -> Result<(), Error> {
        self.as_gateway(|tx| match outcome {
            Ok(issued) => certificate::succeed(tx, ticket, directory, issued),
            Err(error) => certificate::fail(tx, ticket, error),
        })
        .await
    }

    pub async fn renew_certificate(&self, caller: &Caller, target: &str) -> Result<ResourceView, Error> {
        self.transact(|tx| certificate::renew(tx, &caller.project, target).map(drop)).await?;
        self.read(caller, &Kind::Certificate, target).await
    }
}
