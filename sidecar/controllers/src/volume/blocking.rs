//! Work that would hold up the async runtime, such as compressing or hashing a volume.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

/// Starts `work` on the blocking pool. A panic in it is passed on to whoever awaits it.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> BoxFuture<'static, T> {
    #[cfg(feature = "simulation")]
    if davit_shared::simulation::is_running() {
        // Awaiting this blocks the whole simulation, since the moment at which a thread ends would not replay.
        let thread = std::thread::spawn(work);
        return async { thread.join().expect("blocking work does not panic") }.boxed();
    }
    tokio::task::spawn_blocking(work).map(|ended| ended.expect("blocking work does not panic")).boxed()
}
