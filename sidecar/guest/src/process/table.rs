//! The container's processes, as `/proc` has them.

use davit_guest_protocol::CpuUse;
use rustix::process::{Pid, getpid};
use std::collections::HashSet;
use std::fs;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const CPU_SAMPLE: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub pid: Pid,
    pub name: String,
    pub parent: Option<Pid>,
    pub session: Option<Pid>,
    pub is_zombie: bool,
    /// The signals that it ignores, and those that it handles. Signal 1 is the lowest bit.
    pub ignored: u64,
    pub caught: u64,
    /// The CPU time of the process itself, in clock ticks.
    own_ticks: u64,
    /// The CPU time of the children that it has collected.
    children_ticks: u64,
}

impl Entry {
    /// A process chooses its own name, so the fields are counted from the end of the name.
    fn parse(stat: &str) -> Option<Self> {
        let ((pid, _), (start, rest)) = (stat.split_once(' ')?, stat.rsplit_once(") ")?);
        let fields: Vec<_> = rest.split(' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        let other = |index: usize| Pid::from_raw(number(index)?.try_into().ok()?);
        Some(Self {
            pid: Pid::from_raw(pid.parse().ok()?)?,
            name: start.split_once('(')?.1.into(),
            parent: other(1),
            session: other(3),
            is_zombie: fields[0] == "Z",
            ignored: number(30).unwrap_or(0),
            caught: number(31).unwrap_or(0),
            own_ticks: number(11)? + number(12)?,
            children_ticks: number(13)? + number(14)?,
        })
    }
}

pub fn read() -> Vec<Entry> {
    let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = folders.filter(|folder| folder.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
    let stats = processes.filter_map(|folder| fs::read(folder.path().join("stat")).ok());
    stats.filter_map(|stat| Entry::parse(&String::from_utf8_lossy(&stat))).collect()
}

/// The CPU time of all that the guest has started, and whether any of it is still there.
fn descendants_ticks() -> (u64, bool) {
    let (table, guest) = (read(), getpid());
    let mut family = HashSet::from([guest]);
    loop {
        let children = table.iter().filter(|it| it.parent.is_some_and(|parent| family.contains(&parent)));
        let new: Vec<_> = children.map(|it| it.pid).filter(|pid| !family.contains(pid)).collect();
        if new.is_empty() {
            break;
        }
        family.extend(new);
    }
    let ticks = |it: &Entry| it.children_ticks + if it.pid == guest { 0 } else { it.own_ticks };
    (table.iter().filter(|it| family.contains(&it.pid)).map(ticks).sum(), family.len() > 1)
}

pub async fn cpu_use() -> CpuUse {
    let (began, (before, has_any)) = (Instant::now(), descendants_ticks());
    if !has_any {
        return CpuUse::default();
    }
    sleep(CPU_SAMPLE).await;
    let seconds = descendants_ticks().0.saturating_sub(before) as f64 / rustix::param::clock_ticks_per_second() as f64;
    CpuUse { cores: seconds / began.elapsed().as_secs_f64() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_the_fields_after_it() {
        let entry = Entry::parse("42 (a) S 1 1 1 (b) R 7 42 9 0 -1 0 0 0 0 0 10 20 30 40 20 0").unwrap();
        assert_eq!((&*entry.name, entry.parent, entry.session), ("a) S 1 1 1 (b", Pid::from_raw(7), Pid::from_raw(9)));
        assert_eq!((entry.own_ticks, entry.children_ticks), (30, 70));
    }
}
