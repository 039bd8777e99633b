//! Counts the leases that are only waiting on a slow call, such as a pull, a probe or a hook.
//!
//! A tenant can make such calls last, so their leases do not count against the sidecar's concurrency.
//! Semaphores bound them instead.

use std::pin::pin;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::timeout;

const SLOW: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct SlowCalls(watch::Sender<usize>);

struct Counted<'a>(&'a SlowCalls);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}

impl SlowCalls {
    pub fn count(&self) -> usize {
        *self.0.borrow()
    }

    /// Ends when the count next changes.
    pub fn changed(&self) -> impl Future<Output = ()> + use<> {
        let mut count = self.0.subscribe();
        async move { drop(count.changed().await) }
    }

    pub async fn watch<T>(&self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        if let Ok(answer) = timeout(SLOW, &mut call).await {
            return answer;
        }
        self.0.send_modify(|count| *count += 1);
        let _counted = Counted(self);
        call.await
    }
}
