//! Ends leases together. Each call to Redis takes all the leases that have finished since the last.

use davit_shared::store::{Ending, Error, Lane, Store};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio::sync::{Notify, Semaphore, oneshot};

/// How many leases are ended in one script, during which Redis does nothing else.
const ENDED_AT_ONCE: usize = 32;
/// With two calls, the next is planned while Redis runs the last.
const CALLS_AT_ONCE: usize = 2;

type Answer = oneshot::Sender<Result<(), Error>>;

pub struct Endings {
    waiting: Mutex<Vec<(Ending, Answer)>>,
    /// Whoever has a turn sends the endings of all who are waiting.
    turns: Semaphore,
    resources_sent: AtomicUsize,
    /// Notified when a call is made.
    pub sent: Notify,
}

/// Counts a call's resources for as long as the call lasts.
struct Counted<'a>(&'a AtomicUsize, usize);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl Endings {
    pub fn new() -> Self {
        let turns = Semaphore::new(CALLS_AT_ONCE);
        Self { waiting: Mutex::default(), turns, resources_sent: AtomicUsize::new(0), sent: Notify::new() }
    }

    /// How many resources' endings are on their way. Their work is over, so other work may have their places.
    pub fn resources_sent(&self) -> usize {
        self.resources_sent.load(Ordering::Relaxed)
    }

    pub async fn settle(&self, store: &Store, ending: Ending) -> Result<(), Error> {
        let (sender, mut answer) = oneshot::channel();
        self.waiting.lock().expect("no holder panics").push((ending, sender));
        // Work that was claimed together is about to end together.
        tokio::task::yield_now().await;
        let turn = self.turns.acquire().await;
        let answer = loop {
            match answer.try_recv() {
                Ok(answer) => return answer,
                Err(oneshot::error::TryRecvError::Closed) => break None,
                Err(_) if self.send(store).await => {}
                Err(_) => {
                    drop(turn);
                    break answer.await.ok();
                }
            }
        };
        answer.unwrap_or_else(|| Err(Error::Unavailable("the call was given up".into())))
    }

    /// Returns false if no ending was waiting.
    async fn send(&self, store: &Store) -> bool {
        let (endings, senders): (Vec<_>, Vec<_>) = {
            let mut waiting = self.waiting.lock().expect("no holder panics");
            let count = waiting.len().min(ENDED_AT_ONCE);
            waiting.drain(..count).unzip()
        };
        if endings.is_empty() {
            return false;
        }
        let resources = endings.iter().filter(|ending| ending.lane() == Lane::Resources).count();
        self.resources_sent.fetch_add(resources, Ordering::Relaxed);
        let _counted = Counted(&self.resources_sent, resources);
        self.sent.notify_one();
        for (sender, answer) in senders.into_iter().zip(store.settle_all(&endings).await) {
            // The lease's holder may have given the lease up, and so no longer be listening.
            let _ = sender.send(answer);
        }
        true
    }
}
