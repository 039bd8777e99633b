//! A container's use of CPU, memory and disk.

use crate::fault::within;
use crate::inspect::run_mark;
use crate::{DockerNode, READ_DEADLINE};
use bollard::models::{ContainerCpuStats, ContainerStatsResponse};
use bollard::query_parameters::StatsOptions;
use davit_monitor::Report;
use davit_runtime::Fault;
use davit_shared::model::api::Stats;
use futures_util::TryStreamExt;
use jiff::Timestamp;

impl DockerNode {
    pub(super) async fn sample_stats(&self, container: &str) -> Result<Stats, Fault> {
        let found = within(READ_DEADLINE, self.docker.inspect_container(container, None)).await?;
        // This has the files measured while the engine takes its sample, which lasts a second.
        self.monitor_report(&found).await;
        let mut samples = self.docker.stats(container, Some(StatsOptions { stream: false, one_shot: false }));
        let sample = within(READ_DEADLINE, samples.try_next()).await?.unwrap_or_default();
        let Report { root, limit, .. } = self.monitor_report(&found).await;
        let stats = read_stats(sample, run_mark(&found).and_then(|time| time.parse().ok()));
        Ok(Stats { disk_bytes: root, disk_limit_bytes: limit, ..stats })
    }
}

/// Every time here is by the node's clock.
fn read_stats(sample: ContainerStatsResponse, started: Option<Timestamp>) -> Stats {
    let [read, read_before] = [sample.read, sample.preread].map(|time| time?.parse::<Timestamp>().ok());
    let seconds_since = |earlier: Option<Timestamp>| Some(read?.duration_since(earlier?).as_secs_f64());
    let cpu_seconds = |cpu: Option<ContainerCpuStats>| Some(cpu?.cpu_usage?.total_usage? as f64 / 1e9);
    let busy = cpu_seconds(sample.cpu_stats).zip(cpu_seconds(sample.precpu_stats)).map(|(now, before)| now - before);
    let cores =
        busy.zip(seconds_since(read_before).filter(|seconds| *seconds > 0.0)).map(|(busy, seconds)| busy / seconds);
    let memory = sample.memory_stats.unwrap_or_default();
    let details = memory.stats.unwrap_or_default();
    // The page cache is `total_inactive_file` under cgroup v1, and `inactive_file` under v2.
    let cache = details.get("total_inactive_file").or(details.get("inactive_file")).copied().unwrap_or(0);
    Stats {
        cpu: (cores.unwrap_or(0.0).max(0.0) * 1000.0).round() / 1000.0,
        memory_bytes: memory.usage.unwrap_or(0).saturating_sub(cache),
        memory_limit_bytes: memory.limit.unwrap_or(0),
        cache_bytes: cache,
        disk_bytes: None,
        disk_limit_bytes: None,
        processes: sample.pids_stats.and_then(|pids| pids.current).unwrap_or(0),
        uptime_seconds: (seconds_since(started).unwrap_or(0.0).max(0.0) * 1000.0).round() / 1000.0,
    }
}
