//! Exponential back-off.

use std::time::Duration;

/// Pauses that double with each failure in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The pause after this many failures in a row. There is none before the first failure.
    pub fn after(self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        self.first.saturating_mul(2_u32.saturating_pow(doublings)).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_however_many_failures_there_are() {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        let pauses = [0, 1, 2, 3, 4, 33, u32::MAX].map(|failures| backoff.after(failures).as_secs());
        assert_eq!(pauses, [0, 1, 2, 4, 5, 5, 5]);
    }
}
