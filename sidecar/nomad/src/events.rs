//! Follows Nomad's event stream, so that no job has to be polled.

use crate::Cluster;
use crate::api::{Rule, unreachable};
use crate::model::Allocation;
use crate::variables::{OF_JOBS, PATTERN};
use davit_runtime::Fault;
use davit_shared::model::record::Ref;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use serde::Deserialize;
use std::collections::VecDeque;
use std::io;
use std::time::Duration;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

/// Nomad sends a heartbeat every 10 s.
const SILENCE: Duration = Duration::from_secs(25);
const MAX_LINE_BYTES: usize = 64 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Batch {
    #[serde(default)]
    events: Vec<Event>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    payload: Payload,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Payload {
    allocation: Allocation,
}

/// Whether the allocation is Davit's, and someone may be waiting for what it has come to.
fn is_news(allocation: &Allocation) -> bool {
    let prefix = PATTERN[OF_JOBS.len()..].trim_end_matches('*');
    allocation.job.starts_with(prefix) && (allocation.has_ended() || allocation.is_running())
}

impl Cluster {
    async fn event_lines(&self) -> Result<BoxStream<'static, String>, Fault> {
        let call = self.api.get("event/stream", Rule::READ_JOB).query("topic", "Allocation").without_deadline();
        let response = timeout(SILENCE, call.send()).await.map_err(crate::api::unreadable)??;
        let bytes = response.error_for_status().map_err(unreachable)?.bytes_stream().map_err(io::Error::other);
        let lines = FramedRead::new(StreamReader::new(bytes), LinesCodec::new_with_max_length(MAX_LINE_BYTES));
        Ok(stream::unfold(Box::pin(lines), async move |mut lines| {
            let line: String = timeout(SILENCE, lines.next()).await.ok()??.ok()?;
            Some((line, lines))
        })
        .boxed())
    }

    /// The resource of each container whose allocation starts or ends. The stream ends at the first failure.
    pub(crate) fn changes(&self) -> BoxStream<'_, Ref> {
        let lines =
            self.event_lines().map(|opened| opened.unwrap_or_else(|_| stream::empty().boxed())).flatten_stream();
        stream::unfold((lines.boxed(), VecDeque::<Allocation>::new()), move |(mut lines, mut news)| async move {
            loop {
                let Some(allocation) = news.pop_front() else {
                    let batch: Batch = serde_json::from_str(&lines.next().await?).ok()?;
                    news.extend(batch.events.into_iter().map(|event| event.payload.allocation).filter(is_news));
                    continue;
                };
                if let Some(resource) = self.resource_of(&allocation.job, &allocation.task_group).await.ok()? {
                    return Some((resource, (lines, news)));
                }
            }
        })
        .boxed()
    }
}
