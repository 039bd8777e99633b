//! What E2B's API and its gateway do beside Davit's own requests.

use super::{Caller, Connect, Error, Store, Written};
use crate::model::access::KeyRef;
use crate::model::record::Ref;
use crate::policy::call::Need;
use crate::policy::kinds::{Rules, e2b, sandbox::Sandbox};

impl Store {
    /// The API key that this store works for.
    pub fn key_ref(&self) -> KeyRef {
        self.bearer.as_ref().map_or(KeyRef::Admin, |bearer| bearer.credential.clone().into())
    }

    /// Lets this store's key use a sandbox. The answer has a job if the sandbox is not ready yet.
    pub async fn connect(&self, caller: &Caller, sandbox: &str, connect: &Connect) -> Result<Written, Error> {
        let key = self.key_ref();
        self.write(caller, |tx| e2b::connect(tx, (caller, &key), sandbox, connect)).await
    }

    pub async fn set_timeout(&self, caller: &Caller, sandbox: &str, run_ms: u64) -> Result<(), Error> {
        self.transact(|tx| e2b::set_timeout(tx, &caller.project, sandbox, run_ms)).await
    }

    pub async fn set_retention(&self, caller: &Caller, sandbox: &str, ms: Option<u64>) -> Result<(), Error> {
        self.transact(|tx| e2b::set_retention(tx, &caller.project, sandbox, ms)).await
    }

    /// Wakes a sandbox that a request is being held for.
    pub async fn wake_for_request(&self, sandbox: &Ref) -> Result<(), Error> {
        self.transact(|tx| match tx.get(sandbox) {
            Some(record) => Sandbox.wake_for_call(tx, record, Need::Run, None).map(drop),
            None => Ok(()),
        })
        .await
    }
}
