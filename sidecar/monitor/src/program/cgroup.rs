//! A container's processes and counters. Its cgroup is there only while it runs.

use rustix::process::{Pid, Signal, kill_process};
use std::fs::read_to_string;
use std::path::PathBuf;

const ID_LENGTH: usize = 64;

/// The path of a container's cgroup, as the parts before and after its id. Docker names all its containers' cgroups
/// alike, so the monitor learns this from its own.
#[derive(Debug, PartialEq)]
pub struct Layout(String, String);

impl Layout {
    /// `own` is the text of `/proc/self/cgroup`.
    pub fn of(own: &str) -> Option<Self> {
        let lines = || own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let version_1 = lines().find(|(controllers, _)| controllers.split(',').any(|name| name == "cpuacct"));
        let (controllers, path) = version_1.or_else(|| lines().find(|(controllers, _)| controllers.is_empty()))?;
        let id = path.rsplit(['/', '-', '.', ':']).find(|word| word.len() == ID_LENGTH)?;
        let (before, after) = path.rsplit_once(id)?;
        Some(Self(format!("/sys/fs/cgroup/{controllers}{before}"), after.into()))
    }

    pub fn cgroup(&self, container: &str) -> Cgroup {
        Cgroup(format!("{}{container}{}", self.0, self.1).into())
    }
}

#[derive(Clone)]
pub struct Cgroup(PathBuf);

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

impl Cgroup {
    fn read(&self, file: &str) -> Option<String> {
        read_to_string(self.0.join(file)).ok()
    }

    /// The CPU time of the container's present run. `None` if it is not running.
    pub fn cpu_microseconds(&self) -> Option<u64> {
        let version_1 = self.read("cpuacct.usage").and_then(|nanoseconds| field(&nanoseconds, ""));
        version_1.map(|nanoseconds| nanoseconds / 1000).or_else(|| field(&self.read("cpu.stat")?, "usage_usec"))
    }

    pub fn processes(&self) -> Vec<i32> {
        self.read("cgroup.procs").unwrap_or_default().lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// The bytes that the processes have written to disks. The cgroup's own counter lags until they are flushed.
    pub fn bytes_written(&self) -> u64 {
        let of = |process| field(&read_to_string(format!("/proc/{process}/io")).ok()?, "write_bytes:");
        self.processes().into_iter().filter_map(of).sum()
    }

    /// A process that is started meanwhile ends with the container's first.
    pub fn kill(&self) {
        self.processes()
            .into_iter()
            .filter_map(Pid::from_raw)
            .for_each(|process| _ = kill_process(process, Signal::KILL));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_cgroup_is_named_as_the_monitors_own_is() {
        let path = |own: &str| Layout::of(&own.replace("ID", &"a".repeat(64))).map(|it| it.cgroup("b").0);
        let systemd = path("0::/system.slice/docker-ID.scope\n");
        assert_eq!(systemd, Some("/sys/fs/cgroup/system.slice/docker-b.scope".into()));
        let hybrid = path("5:pids:/docker/ID\n3:cpu,cpuacct:/docker/ID\n0::/docker/ID\n");
        assert_eq!((hybrid, path("0::/\n")), (Some("/sys/fs/cgroup/cpu,cpuacct/docker/b".into()), None));
    }
}
