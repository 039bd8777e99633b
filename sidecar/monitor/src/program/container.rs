//! What the monitor knows of one container, and when it looks again.

use crate::budget::{ReserveBudget, RootBudget, Space};
use crate::cgroup::Cgroup;
use davit_monitor::{KillReason, Report, Watched};
use std::time::{Duration, Instant};

/// A run's CPU time since its last sample is lost when it ends. So samples come at a tenth of its age, within these bounds.
const SAMPLE_PAUSE: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(1)];
/// A container that has been at work has its root filesystem measured this often, whatever the disk has lost.
const MEASURE_INTERVAL: Duration = Duration::from_secs(60);
/// A measurement is followed by a rest this many times as long, up to a limit, so that no files keep the node busy.
const REST_FACTOR: u32 = 4;
const MAX_REST: Duration = Duration::from_secs(5);
/// Writes that were made longer ago than this say nothing of what the disk has just lost.
const RECENT: Duration = Duration::from_millis(200);

/// The two are measured apart, so that large volumes do not delay the limit on the root filesystem.
#[derive(Clone, Copy)]
pub enum Scope {
    Root,
    Total,
}

pub struct Container {
    pub watched: Watched,
    pub cgroup: Cgroup,
    pub root: RootBudget,
    pub reserve: ReserveBudget,
    pub killed: Option<KillReason>,
    /// Whether the container has been killed, and its preallocated blocks have yet to be freed.
    pub owes_space: bool,
    /// Whether the root filesystem is to be measured, whatever the disk has lost.
    pub is_asked: bool,
    /// The present run's CPU time at the last sample. `None` while the container is not running.
    cpu: Option<u64>,
    /// What the processes had written when that was last read, during a shortage.
    written: Option<(u64, Instant)>,
    admitted_at: Instant,
    sampled_at: Instant,
    measurements: [Option<Measurement>; 2],
}

#[derive(Clone, Copy)]
struct Measurement {
    began_at: Instant,
    /// `None` until the measurement has ended.
    rests_until: Option<Instant>,
    /// The disks' `taken`, and the container's CPU time, when it began.
    taken: u64,
    cpu: Option<u64>,
}

impl Container {
    /// The CPU time that a running container has already used is not counted, since an earlier monitor may have.
    pub fn new(watched: Watched, cgroup: Cgroup) -> Self {
        let (cpu, now) = (cgroup.cpu_microseconds(), Instant::now());
        Self {
            watched,
            cgroup,
            root: RootBudget::default(),
            reserve: ReserveBudget::default(),
            killed: None,
            owes_space: false,
            is_asked: false,
            cpu,
            written: None,
            admitted_at: now,
            sampled_at: now,
            measurements: [None; 2],
        }
    }

    pub fn is_running(&self) -> bool {
        self.cpu.is_some()
    }

    pub fn begin_run(&mut self) {
        self.root.begin_run();
        self.reserve.begin_run();
        (self.killed, self.is_asked, self.admitted_at) = (None, true, Instant::now());
        self.cpu = self.cpu.and(self.cgroup.cpu_microseconds());
    }

    pub fn report(&mut self) -> Report {
        self.is_asked = true;
        Report { root: self.root.last, limit: self.root.limit(), killed: self.killed }
    }

    pub fn sample_pause(&self) -> Duration {
        (self.admitted_at.elapsed() / 10).clamp(SAMPLE_PAUSE[0], SAMPLE_PAUSE[1])
    }

    pub fn is_sample_due(&self) -> bool {
        self.sampled_at.elapsed() >= self.sample_pause()
    }

    /// Answers with the CPU time since the last sample, in microseconds.
    pub fn sample(&mut self) -> u64 {
        let before = std::mem::replace(&mut self.cpu, self.cgroup.cpu_microseconds());
        self.sampled_at = Instant::now();
        // A counter that has fallen is that of a new run.
        self.cpu.map_or(0, |now| now.checked_sub(before.unwrap_or(0)).unwrap_or(now))
    }

    /// Takes the change in the free space since the last look.
    pub fn follow_disk(&mut self, gained: i64, space: Space) {
        if !space.is_short() {
            self.reserve.note_plenty((-gained).max(0) as u64);
        } else if self.is_running() && gained != 0 {
            let written = self.cgroup.bytes_written();
            let before = self.written.replace((written, Instant::now())).filter(|(_, at)| at.elapsed() < RECENT);
            if self.reserve.wrote(before.map_or(0, |(before, _)| written.saturating_sub(before)), gained, space) {
                self.kill(KillReason::FillingNode);
            }
        }
    }

    fn kill(&mut self, reason: KillReason) {
        if !self.cgroup.processes().is_empty() {
            self.owes_space |= self.killed.is_none();
            self.killed.get_or_insert(reason);
            self.cgroup.kill();
        }
    }

    /// How much more the disks may lose before a measurement is due.
    pub fn slack(&self, scope: Scope, taken: u64, space: Space) -> u64 {
        let since = self.measurements[scope as usize].map_or(0, |last| taken - last.taken);
        match scope {
            _ if !self.is_running() => u64::MAX,
            Scope::Root => self.root.slack().saturating_sub(since),
            Scope::Total => self.reserve.slack(space).saturating_sub(since),
        }
    }

    /// Begins a measurement if one is due, and says whether it was.
    pub fn begin_measurement(&mut self, scope: Scope, taken: u64, space: Space) -> bool {
        let (last, now) = (self.measurements[scope as usize], Instant::now());
        let is_free = last.is_none_or(|last| last.rests_until.is_some_and(|until| space.is_short() || now >= until));
        let is_wanted = match scope {
            Scope::Root => {
                self.is_asked || last.is_some_and(|it| now >= it.began_at + MEASURE_INTERVAL && self.cpu != it.cpu)
            }
            Scope::Total => last.is_none(),
        };
        let is_due = is_free && (is_wanted || self.slack(scope, taken, space) == 0);
        if is_due {
            self.measurements[scope as usize] =
                Some(Measurement { began_at: now, rests_until: None, taken, cpu: self.cpu });
            self.is_asked &= matches!(scope, Scope::Total);
        }
        is_due
    }

    /// Ends a measurement, and kills the container if it has too much. `bytes` is `None` if that could not be counted.
    pub fn end_measurement(&mut self, scope: Scope, bytes: Option<u64>, taken: u64, space: Space) {
        let Some(last) = &mut self.measurements[scope as usize] else { return };
        last.rests_until = Some(Instant::now() + (last.began_at.elapsed() * REST_FACTOR).min(MAX_REST));
        let lost = taken - last.taken;
        match scope {
            Scope::Root if self.root.measured(bytes) => self.kill(KillReason::OverLimit),
            Scope::Total if self.reserve.measured(bytes.unwrap_or(0), lost, space) => {
                self.kill(KillReason::FillingNode)
            }
            _ => {}
        }
    }
}
