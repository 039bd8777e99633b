//! When a container is measured, and when it is killed. No I/O.
//!
//! A container is killed when its root filesystem grows past its limit. Limits may add up to more than the disk, so the
//! last part of the disk is a *reserve*. Once that is reached, any container is killed that takes an eighth of what is left.

use davit_monitor::KillReason;
use std::time::Duration;

/// How far a container may go past a bound. On a node with hard limits, this leaves the refusal to the kernel.
const TOLERANCE: u64 = 4 << 20;
const MAX_RESERVE: u64 = 4 << 30;
/// The fastest that a disk is taken to fill, in bytes a millisecond.
const FASTEST_WRITER: u64 = 4 << 20;

/// A disk's size and free space, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub total: u64,
    pub free: u64,
}

impl Space {
    fn reserve(self) -> u64 {
        (self.total / 20).min(MAX_RESERVE)
    }

    /// How much can be written before the reserve is reached. It is negative inside the reserve.
    pub fn headroom(self) -> i64 {
        self.free as i64 - self.reserve() as i64
    }

    pub fn is_short(self) -> bool {
        self.headroom() < 0
    }

    /// How much one container may take of the reserve.
    fn share(self) -> u64 {
        (self.free / 8).max(TOLERANCE)
    }
}

/// What a container's files take, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub root: u64,
    /// The root filesystem and the volumes, with each file counted as at least one block, since inodes run out too.
    pub total: u64,
    /// The part of `total` that has just been set aside with `fallocate`, and not written.
    pub preallocated: u64,
    /// Whether some folders were too deeply nested to be measured.
    pub is_partial: bool,
}

#[derive(Debug, Default)]
pub struct Budget {
    limit: Option<u64>,
    pub last: Option<Usage>,
    /// The least that the root filesystem has taken in this run. One that began over its limit may stay that large, so
    /// that it can be started to delete files.
    least_root: Option<u64>,
    /// The least that the container has taken since the disk became short.
    least_total: Option<u64>,
    /// How much of the reserve has gone while the container was writing.
    blamed: u64,
}

impl Budget {
    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    pub fn set_limit(&mut self, limit: Option<u64>) {
        if std::mem::replace(&mut self.limit, limit) != limit {
            self.least_root = None;
        }
    }

    pub fn begin_run(&mut self) {
        self.least_root = None;
    }

    /// Each start would otherwise let a container that is over its limit take a little more.
    pub fn may_start(&self, space: Space) -> bool {
        !space.is_short() || self.last.zip(self.limit).is_none_or(|(usage, limit)| usage.root <= limit + TOLERANCE)
    }

    fn allowed_root(&self) -> Option<u64> {
        Some(self.limit?.max(self.least_root.unwrap_or(0)) + TOLERANCE)
    }

    /// How much the disk may lose, from the start of the last measurement, before the container has to be measured again.
    pub fn slack(&self, space: Space) -> u64 {
        let by_limit = self
            .allowed_root()
            .map(|allowed| self.least_root.and(self.last).map_or(0, |it| allowed.saturating_sub(it.root)));
        let by_reserve = space.is_short().then(|| self.least_total.map_or(0, |_| space.share() / 4));
        by_limit.into_iter().chain(by_reserve).min().unwrap_or(u64::MAX)
    }

    pub fn measured(&mut self, usage: Usage, space: Space) -> Option<KillReason> {
        let least = |before: Option<u64>, now: u64| before.map_or(now, |before| before.min(now));
        // A container that has never been measured may have come with its files, from another node or a snapshot.
        self.least_root = Some(least(self.least_root, usage.root.saturating_sub(usage.preallocated)));
        self.least_total =
            space.is_short().then(|| least(self.least_total, usage.total.saturating_sub(usage.preallocated)));
        self.last = Some(usage);
        if self.allowed_root().is_some_and(|allowed| usage.root > allowed || usage.is_partial) {
            return Some(KillReason::OverLimit);
        }
        self.least_total.is_some_and(|least| usage.total - least > space.share()).then_some(KillReason::FillingNode)
    }

    /// Takes what the container's processes wrote while the free space changed by `gained`. This catches a writer that
    /// hides its files, or has so many that a measurement would come too late.
    pub fn wrote(&mut self, bytes: u64, gained: i64, space: Space) -> Option<KillReason> {
        self.blamed = self.blamed.saturating_add_signed((-gained).min(bytes as i64));
        (gained < 0 && bytes > 0 && self.blamed > (space.reserve() / 4).max(TOLERANCE))
            .then_some(KillReason::FillingNode)
    }

    pub fn end_shortage(&mut self) {
        (self.least_total, self.blamed) = (None, 0);
    }
}

/// How long the monitor may sleep, if it has to act once `slack` bytes have been written.
pub fn pause(slack: u64) -> Duration {
    Duration::from_millis((slack / FASTEST_WRITER).clamp(5, 50))
}

#[cfg(test)]
mod tests {
    use super::*;
    use KillReason::{FillingNode, OverLimit};

    fn space(free_mib: u64) -> Space {
        Space { total: 16_000 << 20, free: free_mib << 20 }
    }

    fn root(mib: u64) -> Usage {
        Usage { root: mib << 20, total: mib << 20, ..Usage::default() }
    }

    fn limited(mib: u64) -> Budget {
        Budget { limit: Some(mib << 20), ..Budget::default() }
    }

    #[test]
    fn a_container_is_killed_past_its_limit_and_may_start_again_to_delete_files() {
        let mut budget = limited(100);
        assert_eq!([0, 100, 150].map(|mib| budget.measured(root(mib), space(9000))), [None, None, Some(OverLimit)]);
        assert_eq!([space(9000), space(700)].map(|space| budget.may_start(space)), [true, false]);
        budget.begin_run();
        let verdicts = [150, 152, 120, 130].map(|mib| budget.measured(root(mib), space(9000)));
        assert_eq!(verdicts, [None, None, None, Some(OverLimit)]);
    }

    #[test]
    fn a_container_is_measured_only_when_enough_has_been_written_to_matter() {
        let mut budget = limited(100);
        assert_eq!(budget.slack(space(9000)), 0);
        budget.measured(root(40), space(9000));
        assert_eq!([budget.slack(space(9000)), budget.slack(space(700))], [64 << 20, 0]);
        assert_eq!(Budget::default().slack(space(9000)), u64::MAX);
    }

    #[test]
    fn in_the_reserve_only_growth_counts_and_fresh_preallocation_is_growth() {
        let mut large = Budget::default();
        let verdicts =
            [(9000, 790), (9050, 740), (9100, 690)].map(|(mib, free)| large.measured(root(mib), space(free)));
        assert_eq!(verdicts, [None, None, Some(FillingNode)]);
        let sudden = Usage { preallocated: 5000 << 20, ..root(5010) };
        assert_eq!(limited(10_000).measured(sudden, space(0)), Some(FillingNode));
    }

    #[test]
    fn a_writer_is_blamed_only_for_space_that_went_while_it_wrote_and_has_not_come_back() {
        let mut budget = Budget::default();
        let ticks = [(900, -1), (0, -300), (150, -150), (0, 150), (150, -150), (60, -60)];
        let verdicts = ticks.map(|(wrote, gained): (u64, i64)| budget.wrote(wrote << 20, gained << 20, space(500)));
        assert_eq!(verdicts, [None, None, None, None, None, Some(FillingNode)]);
    }
}
