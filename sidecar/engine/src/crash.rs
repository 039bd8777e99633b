//! Fault injection, compiled only into debug builds. With `DAVIT_CRASH_AT=N` the process kills itself
//! at the Nth crash point. There is a point before each write and each outside call that is made for a job, a sandbox,
//! a volume or a fleet, which is also just after the previous write or call.

#[cfg(debug_assertions)]
pub fn point() {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU32, Ordering};

    static CRASH_AT: LazyLock<Option<u32>> = LazyLock::new(|| std::env::var("DAVIT_CRASH_AT").ok()?.parse().ok());
    static PASSED: AtomicU32 = AtomicU32::new(0);

    if *CRASH_AT == Some(PASSED.fetch_add(1, Ordering::Relaxed).wrapping_add(1)) {
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}

#[cfg(not(debug_assertions))]
pub fn point() {}
