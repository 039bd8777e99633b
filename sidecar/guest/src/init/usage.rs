//! The container's use of CPU and memory, as its own cgroup has it. Nomad's clients collect none by default.

use crate::process::table;
use davit_guest_protocol::init::Usage;
use std::time::{Duration, Instant, SystemTime};

const CPU_SAMPLE: Duration = Duration::from_secs(1);

/// The number after `key` in one of the cgroup's files, or the file's only number if `key` is empty.
fn read(file: &str, key: &str) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}

/// Each figure is looked for as cgroup v2 has it, and then as v1 does.
fn cpu_time() -> Duration {
    let v2 = read("cpu.stat", "usage_usec").map(Duration::from_micros);
    v2.or_else(|| read("cpuacct/cpuacct.usage", "").map(Duration::from_nanos)).unwrap_or_default()
}

pub async fn sample() -> Usage {
    let (began, before) = (Instant::now(), cpu_time());
    tokio::time::sleep(CPU_SAMPLE).await;
    let used = read("memory.current", "").or_else(|| read("memory/memory.usage_in_bytes", ""));
    let cache = read("memory.stat", "inactive_file").or_else(|| read("memory/memory.stat", "total_inactive_file"));
    Usage {
        cores: cpu_time().saturating_sub(before).div_duration_f64(began.elapsed()),
        memory_bytes: used.unwrap_or(0).saturating_sub(cache.unwrap_or(0)),
        cache_bytes: cache.unwrap_or(0),
        processes: table::read().len() as u64,
        at_ms: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64,
    }
}
