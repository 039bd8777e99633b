//! When a container is measured, and when it is killed. No I/O.
//!
//! A container is killed when its root filesystem grows past its limit. Limits may add up to more than the disk, so the
//! last part of the disk is a *reserve*. Once that is reached, any container is killed that takes an eighth of what is left.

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

/// The least that some files have taken. It falls only when two measurements in a row agree, since one can miss a file
/// that is being moved.
#[derive(Clone, Copy, Debug)]
struct Baseline {
    least: u64,
    last: u64,
}

impl Baseline {
    fn after(known: Option<Self>, bytes: u64) -> Self {
        Self { least: known.map_or(bytes, |it| it.least.min(it.last.max(bytes))), last: bytes }
    }
}

/// Holds a root filesystem to its limit.
#[derive(Debug, Default)]
pub struct RootBudget {
    limit: Option<u64>,
    pub last: Option<u64>,
    /// A run that begins over its limit may stay that large, so that it can delete files.
    baseline: Option<Baseline>,
}

impl RootBudget {
    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    pub fn set_limit(&mut self, limit: Option<u64>) {
        if std::mem::replace(&mut self.limit, limit) != limit {
            self.baseline = None;
        }
    }

    pub fn begin_run(&mut self) {
        self.baseline = None;
    }

    /// Each start would otherwise let a container that is over its limit take a little more.
    pub fn may_start(&self, space: Space) -> bool {
        !space.is_short() || self.last.zip(self.limit).is_none_or(|(bytes, limit)| bytes <= limit + TOLERANCE)
    }

    fn allowed(&self) -> Option<u64> {
        Some(self.limit?.max(self.baseline.map_or(0, |it| it.least)) + TOLERANCE)
    }

    /// How much the disk may lose, from the start of the last measurement, before another is due.
    pub fn slack(&self) -> u64 {
        self.allowed().map_or(u64::MAX, |allowed| self.baseline.map_or(0, |it| allowed.saturating_sub(it.last)))
    }

    /// Takes a measurement, which is `None` if there was too much to measure. Answers with whether to kill.
    pub fn measured(&mut self, bytes: Option<u64>) -> bool {
        let Some(bytes) = bytes else { return self.limit.is_some() };
        (self.baseline, self.last) = (Some(Baseline::after(self.baseline, bytes)), Some(bytes));
        self.allowed().is_some_and(|allowed| bytes > allowed)
    }
}

/// Holds all of a container's files to its share of the reserve.
#[derive(Debug, Default)]
pub struct ReserveBudget {
    /// The most that the files can have taken at the last look before the shortage: what they took when they were
    /// measured, and all that the disk has lost since. So one sudden allocation counts as growth.
    before_shortage: Option<u64>,
    baseline: Option<Baseline>,
    /// How much of the reserve has gone while the container was writing.
    blamed: u64,
    /// A container that has been killed gets no second share in the same shortage.
    was_killed: bool,
}

impl ReserveBudget {
    /// Called at each look while the disk is not short, with what it has lost since the last look.
    pub fn note_plenty(&mut self, lost: u64) {
        let known = self.baseline.map(|it| it.last).or(self.before_shortage);
        *self = Self { before_shortage: known.map(|bytes| bytes + lost), ..Self::default() };
    }

    pub fn begin_run(&mut self) {
        if self.was_killed {
            *self = Self { was_killed: true, ..Self::default() };
        }
    }

    pub fn may_start(&self, space: Space) -> bool {
        !self.was_killed || space.free > space.reserve() / 4
    }

    fn share(&self, space: Space) -> u64 {
        if self.was_killed { TOLERANCE } else { space.share() }
    }

    /// How much the disk may lose, from the start of the last measurement, before another is due.
    pub fn slack(&self, space: Space) -> u64 {
        match space.is_short() {
            true => self.baseline.map_or(0, |_| self.share(space) / 4),
            false => self.before_shortage.map_or(0, |_| (space.headroom() as u64 / 2).max(space.share())),
        }
    }

    /// Takes a measurement, with what the disk lost while it was made. Answers with whether to kill.
    pub fn measured(&mut self, bytes: u64, lost: u64, space: Space) -> bool {
        if !space.is_short() {
            self.before_shortage = Some(bytes + lost);
            return false;
        }
        let first = self.before_shortage.map(|most| Baseline { least: most.min(bytes), last: bytes });
        let baseline = *self.baseline.insert(Baseline::after(self.baseline.or(first), bytes));
        let must_end = bytes.saturating_sub(baseline.least) > self.share(space);
        self.was_killed |= must_end;
        must_end
    }

    /// Takes what the container's processes wrote while the free space changed by `gained`, and answers with whether to
    /// kill. This catches a writer that hides its files, or has so many that a measurement would come too late. One that
    /// wrote little of what was lost may only have been overwriting.
    pub fn wrote(&mut self, bytes: u64, gained: i64, space: Space) -> bool {
        let lost = (-gained).max(0) as u64;
        let caused = if bytes >= lost / 4 { bytes.min(lost) } else { 0 };
        self.blamed = (self.blamed + caused).saturating_sub(gained.max(0) as u64);
        let must_end = caused > 0 && self.blamed > (space.reserve() / 4).max(TOLERANCE);
        self.was_killed |= must_end;
        must_end
    }
}

/// How long the monitor may sleep, if it has to act once `slack` bytes have been written.
pub fn pause(slack: u64) -> Duration {
    Duration::from_millis((slack / FASTEST_WRITER).clamp(5, 50))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A disk whose reserve is 800 MiB.
    fn space(free_mib: u64) -> Space {
        Space { total: 16_000 << 20, free: free_mib << 20 }
    }

    fn limited(mib: u64) -> RootBudget {
        RootBudget { limit: Some(mib << 20), ..RootBudget::default() }
    }

    #[test]
    fn a_container_is_killed_past_its_limit_and_may_start_again_to_delete_files() {
        let mut budget = limited(100);
        assert_eq!([0, 100, 150].map(|mib| budget.measured(Some(mib << 20))), [false, false, true]);
        assert_eq!([space(9000), space(700)].map(|space| budget.may_start(space)), [true, false]);
        budget.begin_run();
        let verdicts = [150, 10, 152, 120, 120, 130].map(|mib| budget.measured(Some(mib << 20)));
        assert_eq!(verdicts, [false, false, false, false, false, true]);
        assert_eq!([budget.measured(None), RootBudget::default().measured(None)], [true, false]);
    }

    #[test]
    fn a_container_is_measured_only_when_enough_has_been_written_to_matter() {
        let (mut root, mut all) = (limited(100), ReserveBudget::default());
        assert_eq!([root.slack(), all.slack(space(8800)), RootBudget::default().slack()], [0, 0, u64::MAX]);
        root.measured(Some(40 << 20));
        all.measured(40 << 20, 0, space(8800));
        assert_eq!([root.slack(), all.slack(space(8800)), all.slack(space(700))], [64 << 20, 4000 << 20, 0]);
    }

    #[test]
    fn in_the_reserve_only_growth_counts_and_a_second_start_gets_no_second_share() {
        let mut budget = ReserveBudget::default();
        let mut measured = |(mib, free): (u64, u64)| budget.measured(mib << 20, 0, space(free));
        assert_eq!([(9000, 790), (9050, 740), (9100, 690)].map(&mut measured), [false, false, true]);
        budget.begin_run();
        let mut measured = |(mib, free): (u64, u64)| budget.measured(mib << 20, 0, space(free));
        assert_eq!([(9110, 680), (9112, 678), (9120, 670)].map(&mut measured), [false, false, true]);
        assert_eq!([space(670), space(100)].map(|space| budget.may_start(space)), [true, false]);
    }

    #[test]
    fn a_sudden_allocation_is_blamed_on_the_container_that_cannot_have_grown_so_much_before() {
        let is_killed_at = |mib: u64| {
            let mut budget = ReserveBudget::default();
            budget.measured(100 << 20, 0, space(6000));
            budget.note_plenty(1000 << 20);
            budget.measured(mib << 20, 0, space(0))
        };
        assert_eq!([1100, 5100].map(is_killed_at), [false, true]);
    }

    #[test]
    fn a_writer_is_blamed_only_for_space_that_went_while_it_wrote_and_has_not_come_back() {
        let mut budget = ReserveBudget::default();
        let ticks = [(900, -1), (60, -300), (150, -150), (0, 150), (150, -150), (60, -60)];
        let verdicts = ticks.map(|(wrote, gained): (u64, i64)| budget.wrote(wrote << 20, gained << 20, space(500)));
        assert_eq!(verdicts, [false, false, false, false, false, true]);
    }
}
