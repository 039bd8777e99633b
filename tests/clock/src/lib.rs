//! Replaces the two functions from which Redis reads the time of day. The lab loads it with `LD_PRELOAD`.
//!
//! `DAVIT_CLOCK` names a file of two native 64-bit numbers, in microseconds, which `lab::Clock` writes. The first is
//! the time at which the clock stands still, or zero while it runs. The second is added to the time.
//!
//! libfaketime is no alternative: it deadlocks at start-up with jemalloc, which Redis uses.

use memmap2::MmapOptions;
use std::fs::File;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::UNIX_EPOCH;

const MICROS_A_SECOND: i64 = 1_000_000;

type Setting = [AtomicI64; 2];

static SETTING: LazyLock<&Setting> = LazyLock::new(|| {
    let file = File::open(std::env::var_os("DAVIT_CLOCK").expect("DAVIT_CLOCK is set")).expect("the file opens");
    let map = MmapOptions::new().len(size_of::<Setting>()).map_raw_read_only(&file).expect("the file can be mapped");
    // SAFETY: the map is aligned, holds a `Setting` and is never unmapped. Relaxed loads are allowed on read-only memory.
    unsafe { &*Box::leak(Box::new(map)).as_ptr().cast() }
});

fn now() -> i64 {
    let [stopped_at, skipped] = SETTING.each_ref().map(|number| number.load(Ordering::Relaxed));
    // The standard library calls `clock_gettime`, which is not replaced.
    let real = || UNIX_EPOCH.elapsed().expect("it is after 1970").as_micros() as i64;
    skipped + if stopped_at == 0 { real() } else { stopped_at }
}

#[unsafe(no_mangle)]
extern "C" fn gettimeofday(time: Option<&mut libc::timeval>, zone: Option<&mut [libc::c_int; 2]>) -> libc::c_int {
    let now = now();
    if let Some(time) = time {
        *time = libc::timeval { tv_sec: now / MICROS_A_SECOND, tv_usec: now % MICROS_A_SECOND };
    }
    if let Some(zone) = zone {
        *zone = [0, 0];
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn time(copy: Option<&mut libc::time_t>) -> libc::time_t {
    let seconds = now() / MICROS_A_SECOND;
    if let Some(copy) = copy {
        *copy = seconds;
    }
    seconds
}
