//! Ends leases together. One call is on its way at a time, and the next takes all the leases that finished meanwhile.

use davit_shared::store::{Ending, Error, Store};
use std::sync::Mutex;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::oneshot::{self};

/// How many leases are ended in one script, during which Redis does nothing else.
const ENDED_AT_ONCE: usize = 32;

type Answer = oneshot::Sender<Result<(), Error>>;

#[derive(Default)]
pub struct Endings {
    waiting: Mutex<Vec<(Ending, Answer)>>,
    /// Whoever holds this lock sends the endings of all who are waiting.
    turn: tokio::sync::Mutex<()>,
}

impl Endings {
    pub async fn settle(&self, store: &Store, ending: Ending) -> Result<(), Error> {
        let (sender, mut answer) = oneshot::channel();
        self.waiting.lock().expect("no holder panics").push((ending, sender));
        let _turn = self.turn.lock().await;
        loop {
            match answer.try_recv() {
                Ok(answer) => return answer,
                Err(TryRecvError::Closed) => return Err(Error::Unavailable("the call was given up".into())),
                Err(TryRecvError::Empty) => self.send(store).await,
            }
        }
    }

    async fn send(&self, store: &Store) {
        let (endings, senders): (Vec<_>, Vec<_>) = {
            let mut waiting = self.waiting.lock().expect("no holder panics");
            let count = waiting.len().min(ENDED_AT_ONCE);
            waiting.drain(..count).unzip()
        };
        for (sender, answer) in senders.into_iter().zip(store.settle_all(&endings).await) {
            // The lease's holder may have given the lease up, and so no longer be listening.
            let _ = sender.send(answer);
        }
    }
}
