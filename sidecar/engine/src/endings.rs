//! Ends leases together. Each call to Redis takes all the leases that have finished since the last.

use davit_shared::store::{Ending, Error, Lane, Store};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio::sync::{Notify, Semaphore, oneshot};

/// How many leases are ended in one script, during which Redis does nothing else.
const ENDED_AT_ONCE: usize = 32;
/// With two calls, the next is planned while Redis runs the last.
const CALLS_AT_ONCE: usize = 2;

type Answer = oneshot::Sender<Result<(), Error>>;

pub struct Endings {
    /// The endings that are yet to be sent, in the order of their tickets.
    waiting: Mutex<BTreeMap<usize, (Ending, Answer)>>,
    next_ticket: AtomicUsize,
    /// Whoever has a turn sends its own ending, and the oldest of the others.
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
        Self {
            waiting: Mutex::default(),
            next_ticket: AtomicUsize::new(0),
            turns: Semaphore::new(CALLS_AT_ONCE),
            resources_sent: AtomicUsize::new(0),
            sent: Notify::new(),
        }
    }

    /// How many resources' endings are on their way. Their work is over, so other work may have their places.
    pub fn resources_sent(&self) -> usize {
        self.resources_sent.load(Ordering::Relaxed)
    }

    pub async fn settle(&self, store: &Store, ending: Ending) -> Result<(), Error> {
        let ((sender, answer), ticket) = (oneshot::channel(), self.next_ticket.fetch_add(1, Ordering::Relaxed));
        self.waiting.lock().expect("no holder panics").insert(ticket, (ending, sender));
        // Work that was claimed together is about to end together.
        tokio::task::yield_now().await;
        let turn = self.turns.acquire().await;
        self.send(store, ticket).await;
        drop(turn);
        answer.await.unwrap_or_else(|_| Err(Error::Unavailable("the call was given up".into())))
    }

    /// Does nothing if the ticket's ending has been sent. That lease may have ended, and so its task may be dropped at
    /// any time, with any call that it is making for others.
    async fn send(&self, store: &Store, ticket: usize) {
        let (endings, senders): (Vec<_>, Vec<_>) = {
            let mut waiting = self.waiting.lock().expect("no holder panics");
            let Some(own) = waiting.remove(&ticket) else { return };
            let others = std::iter::from_fn(|| waiting.pop_first()).map(|(_, other)| other);
            std::iter::once(own).chain(others).take(ENDED_AT_ONCE).unzip()
        };
        let resources = endings.iter().filter(|ending| ending.lane() == Lane::Resources).count();
        self.resources_sent.fetch_add(resources, Ordering::Relaxed);
        let _counted = Counted(&self.resources_sent, resources);
        self.sent.notify_one();
        for (sender, answer) in senders.into_iter().zip(store.settle_all(&endings).await) {
            // The lease's holder may have given the lease up, and so no longer be listening.
            let _ = sender.send(answer);
        }
    }
}
