//! Calls that a gateway makes straight to a guest, and the secret that guests' keys are made from.

use super::{Callee, Caller, Error, Grant, Location, Store};
use crate::model::access::{KeyRef, token_digest};
use crate::model::id::{Id, random_secret};
use crate::model::record::Ref;
use crate::model::time::Moment;
use crate::policy::direct;
use crate::policy::transaction::keys;
use std::time::Duration;

const GUEST_SECRET: &str = "guest_secret";

/// An open call. It keeps its resource awake for as long as it is renewed.
#[derive(Clone)]
pub struct DirectCall {
    store: Store,
    id: Id,
    resource: Ref,
}

impl DirectCall {
    /// The renewal is refused once the API key behind the call has been revoked.
    pub async fn renew(&self) -> Result<(), Error> {
        self.store.apply(|tx| direct::renew(tx, &self.id, &self.resource)).await
    }

    pub async fn close(&self) -> Result<(), Error> {
        self.store.apply(|tx| direct::close(tx, &self.id, &self.resource)).await
    }
}

impl Store {
    /// The installation's secret for its guests' keys. It is made when it is first asked for.
    pub async fn guest_secret(&self) -> Result<String, Error> {
        let new = random_secret();
        self.transact(|tx| {
            let stored = tx.field(keys::META, GUEST_SECRET).text();
            if stored.is_none() {
                tx.set_field(keys::META, GUEST_SECRET, Some(new.clone()));
            }
            Ok(stored.unwrap_or_else(|| new.clone()))
        })
        .await
    }

    /// Lets `token` reach the callee through a gateway, for as long as `ttl` and this store's own key both last.
    pub async fn grant(&self, caller: &Caller, callee: Callee, token: &str, ttl: Duration) -> Result<Grant, Error> {
        let grant =
            Grant { project: caller.project.clone(), callee, key: self.key_ref(), expires_at: Moment::default() };
        self.transact(|tx| direct::grant(tx, &token_digest(token), &grant, ttl.as_millis() as u64)).await
    }

    /// Finds the grant that a token was minted for.
    pub async fn find_grant(&self, token: &str) -> Result<Grant, Error> {
        self.query(|tx| direct::find_grant(tx, &token_digest(token))).await
    }

    /// A store that works only while the key does.
    pub fn on_behalf_of(&self, key: &KeyRef) -> Self {
        key.credential().map_or_else(|| self.clone(), |credential| self.with_key(credential))
    }

    /// `None` if the callee had gone idle, and is being woken. A call with the same `once` as an earlier one is refused.
    pub async fn open_direct(
        &self,
        grant: &Grant,
        once: Option<&str>,
    ) -> Result<Option<(DirectCall, Location)>, Error> {
        let id = Id::random("call");
        let opened = self.transact(|tx| direct::open(tx, &id, grant, once)).await?;
        Ok(opened.map(|(resource, location)| (DirectCall { store: self.clone(), id, resource }, location)))
    }

    /// Where a sandbox's container is.
    pub async fn locate(&self, sandbox: &Ref) -> Result<Location, Error> {
        self.query(|tx| direct::locate(tx, sandbox, None)).await
    }
}
