//! What the monitor knows of one container, and when it looks again.

use crate::budget::{Budget, Space};
use crate::cgroup::Cgroup;
use davit_monitor::{KillReason, Report, Watched};
use std::time::{Duration, Instant};

/// A run's CPU time since its last sample is lost when it ends. So samples come at a tenth of its age, within these bounds.
const SAMPLE_PAUSE: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(1)];
/// A container that has been at work is measured this often, whatever the disk has lost.
const MEASURE_INTERVAL: Duration = Duration::from_secs(60);
/// A container rests this many times as long as its measurement took, so that its files cannot keep the node busy.
const REST_FACTOR: u32 = 4;

pub struct Container {
    pub watched: Watched,
    pub cgroup: Cgroup,
    pub budget: Budget,
    pub killed: Option<KillReason>,
    /// Whether a thread is going through the container's files.
    pub is_walked: bool,
    /// Whether a sidecar has asked for a measurement.
    pub is_asked: bool,
    /// The present run's CPU time at the last sample. `None` while the container is not running.
    cpu: Option<u64>,
    /// What the processes had written at the last look, while the disk is short.
    written: Option<u64>,
    admitted_at: Instant,
    sampled_at: Instant,
    last_measurement: Option<Measurement>,
}

struct Measurement {
    began_at: Instant,
    rests_until: Instant,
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
            budget: Budget::default(),
            killed: None,
            is_walked: false,
            is_asked: false,
            cpu,
            written: None,
            admitted_at: now,
            sampled_at: now,
            last_measurement: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.cpu.is_some()
    }

    pub fn begin_run(&mut self) {
        self.budget.begin_run();
        (self.killed, self.is_asked, self.admitted_at) = (None, true, Instant::now());
        self.cpu = self.cpu.and(self.cgroup.cpu_microseconds());
    }

    pub fn report(&mut self) -> Report {
        self.is_asked = true;
        Report { root: self.budget.last.map(|usage| usage.root), limit: self.budget.limit(), killed: self.killed }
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

    /// Follows the container's writes while the disk is short.
    pub fn follow_writes(&mut self, gained: i64, space: Space) {
        if !space.is_short() {
            self.budget.end_shortage();
            self.written = None;
        } else if self.is_running() && gained != 0 {
            let written = self.cgroup.bytes_written();
            let bytes = written.saturating_sub(self.written.replace(written).unwrap_or(written));
            self.budget.wrote(bytes, gained, space).into_iter().for_each(|reason| self.kill(reason));
        }
    }

    pub fn kill(&mut self, reason: KillReason) {
        if !self.cgroup.processes().is_empty() {
            self.killed.get_or_insert(reason);
            self.cgroup.kill();
        }
    }

    /// How much more the disks may lose before the container has to be measured.
    pub fn slack(&self, taken: u64, space: Space) -> u64 {
        let since = self.last_measurement.as_ref().map_or(u64::MAX, |last| taken - last.taken);
        if self.is_running() { self.budget.slack(space).saturating_sub(since) } else { u64::MAX }
    }

    pub fn is_measurement_due(&self, taken: u64, space: Space) -> bool {
        let Some(last) = &self.last_measurement else { return self.is_asked || self.is_running() };
        let is_stale = last.began_at.elapsed() >= MEASURE_INTERVAL && self.cpu != last.cpu;
        let has_rested = space.is_short() || Instant::now() >= last.rests_until;
        !self.is_walked && has_rested && (self.is_asked || is_stale || self.slack(taken, space) == 0)
    }

    pub fn begin_measurement(&mut self, taken: u64) {
        let now = Instant::now();
        self.last_measurement = Some(Measurement { began_at: now, rests_until: now, taken, cpu: self.cpu });
        (self.is_walked, self.is_asked) = (true, false);
    }

    pub fn end_measurement(&mut self) {
        self.is_walked = false;
        if let Some(last) = &mut self.last_measurement {
            last.rests_until = Instant::now() + last.began_at.elapsed() * REST_FACTOR;
        }
    }
}
