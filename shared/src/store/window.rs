//! How many of a call's bytes may be unread in Redis, and how many go in one round trip.
//!
//! A call moves at most one window for each round trip, so a narrow window is slow when Redis is far away. A file's
//! transfer therefore asks for a wide one, which it gets while the stream budget has some to spare.

use serde::Serialize;
use std::time::Duration;

/// The shares that a wide window takes beside the call's own.
const WIDE_SHARES: u64 = 16;
/// The part of the budget that wide windows may take together. It also bounds what one Worker holds of them.
const WIDE_FRACTION: f64 = 0.25;
/// A writer holds several copies of a batch, and Redis does nothing else while it stores one.
const LARGEST_WRITE: usize = 2 << 20;
/// Two such reads fit in a wide window, so the next is whole by the time that the last has been freed.
const LARGEST_READ: usize = 4 << 20;
/// Before a link's pace is known, a read is limited to this.
const FIRST_READ: usize = 1 << 20;
/// A batch is sized to take at most about this long, so that on a slow link it stays well within Redis's deadline.
const BATCH_TIME: Duration = Duration::from_secs(1);

/// A writer's request for a wide window: the shares that it takes, and the part of the budget that such windows may fill.
#[derive(Serialize)]
pub(super) struct Widening {
    shares: u64,
    fraction: f64,
}

#[derive(Default)]
pub(super) struct Window {
    pub is_for_a_file: bool,
    pub is_wide: bool,
    /// The bytes that would go in [`BATCH_TIME`], at the rate of the last round trip.
    pace: Option<usize>,
}

/// A batch is a little under half of a window, so that the other side can take one while the next is sent.
const fn batch_in(window: u64) -> usize {
    (window / 2 - window / 64) as usize
}

impl Window {
    pub const NARROW_BYTES: u64 = 256 * 1024;
    /// One share of the stream budget: a narrow window each way. A call's request is smaller, and is gone before they fill.
    pub const SHARE_BYTES: u64 = 2 * Self::NARROW_BYTES;
    pub const SMALLEST_BATCH: usize = batch_in(Self::NARROW_BYTES);

    pub fn bytes(&self) -> u64 {
        Self::NARROW_BYTES + if self.is_wide { WIDE_SHARES * Self::SHARE_BYTES } else { 0 }
    }

    pub fn widening(&self) -> Option<Widening> {
        (self.is_for_a_file && !self.is_wide).then_some(Widening { shares: WIDE_SHARES, fraction: WIDE_FRACTION })
    }

    pub fn note_round_trip(&mut self, bytes: u64, took: Duration) {
        self.pace = Some((bytes as f64 * BATCH_TIME.div_duration_f64(took.max(Duration::from_millis(1)))) as usize);
    }

    /// How many bytes to write in the next round trip.
    pub fn batch_bytes(&self) -> usize {
        self.pace.unwrap_or(0).clamp(Self::SMALLEST_BATCH, batch_in(self.bytes()).min(LARGEST_WRITE))
    }

    /// The most bytes to read in the next round trip. Only a file needs a limit, since only it can have a wide window.
    pub fn read_limit(&self) -> Option<usize> {
        self.is_for_a_file.then(|| self.pace.unwrap_or(FIRST_READ).clamp(Self::NARROW_BYTES as usize, LARGEST_READ))
    }
}

#[test]
fn batches_grow_only_with_a_wide_window_and_a_fast_link() {
    let mut window = Window { is_for_a_file: true, ..Window::default() };
    window.note_round_trip(124 << 10, Duration::from_millis(50));
    assert_eq!((window.batch_bytes() >> 10, window.read_limit()), (124, Some(2480 << 10)));
    window.is_wide = true;
    assert_eq!(window.batch_bytes() >> 10, 2048);
    window.note_round_trip(2 << 20, Duration::from_secs(4));
    assert_eq!((window.batch_bytes() >> 10, window.read_limit()), (512, Some(512 << 10)));
}
