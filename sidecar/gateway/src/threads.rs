//! The threads that serve connections: one for each core, each with a runtime of its own.
//!
//! A request passes between its client's task and its backend's. On a runtime that steals work, that often wakes another
//! core, which slows the request. Here both tasks stay on the thread that was given the connection.

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio::runtime::{Builder, Handle};

/// A debug build's futures overflow the default stack.
const STACK_BYTES: usize = 8 << 20;

/// The threads last as long as the process, since a connection to Redis or to a node that one has opened serves others too.
static THREADS: LazyLock<Vec<Handle>> =
    LazyLock::new(|| (0..std::thread::available_parallelism().map_or(1, NonZero::get)).map(|_| start()).collect());

fn start() -> Handle {
    let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime needs only a few descriptors");
    let (handle, thread) = (runtime.handle().clone(), std::thread::Builder::new().name("http".into()));
    let started = thread.stack_size(STACK_BYTES).spawn(move || runtime.block_on(std::future::pending::<()>()));
    started.map(|_| handle).expect("a process can start a thread for each core")
}

/// Starts the threads now, so that a process which cannot have them ends before it serves.
pub fn start_all() {
    LazyLock::force(&THREADS);
}

/// The thread whose turn it is to get a connection.
pub fn next() -> &'static Handle {
    static TURN: AtomicUsize = AtomicUsize::new(0);
    &THREADS[TURN.fetch_add(1, Ordering::Relaxed) % THREADS.len()]
}
