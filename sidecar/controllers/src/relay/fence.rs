//! Keeps an upload and a move or an archive of its sandbox from overlapping, so that an acknowledged file is in the copy.

use super::{CallContext, RelayError};
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::store::{self, CallHandle, Refused, Store, WriteStage};
use std::pin::pin;
use tokio::time::timeout;

pub struct WriteFence {
    store: Store,
    call: Id,
    sandbox: Ref,
    allocation: Id,
}

impl WriteFence {
    pub fn of(context: &CallContext<'_>) -> Self {
        Self {
            store: context.services.store.clone(),
            call: context.call.id.clone(),
            sandbox: context.call.resource.clone(),
            allocation: context.allocation.id.clone(),
        }
    }

    async fn note(&self, stage: WriteStage) -> Result<(), store::Error> {
        self.store.note_write(&self.call, &self.sandbox, &self.allocation, stage).await
    }

    /// Runs `write`, unless the container's files no longer count. No copy of the files begins until `write` has ended.
    pub async fn around<T>(self, write: impl Future<Output = T>) -> Result<T, RelayError> {
        self.note(WriteStage::Begin).await.map_err(|error| match error.refusal() {
            Some(Refused::NotRunning) => RelayError::not_running(&error.to_string()),
            _ => error.into(),
        })?;
        let mut write = pin!(write);
        loop {
            match timeout(CallHandle::RENEW_INTERVAL, &mut write).await {
                Ok(written) => return Ok(self.note(WriteStage::End).await.map(|()| written)?),
                // If the fence lapses for want of a renewal, `End` is refused.
                Err(_) => drop(self.note(WriteStage::Renew).await),
            }
        }
    }
}
