//! A container's logs.

use super::{CallContext, RelayError, forward};
use crate::allocation::logs::{GapFlag, masked, tails};
use davit_runtime::Runtime;
use davit_shared::model::api::{Ending, MAX_BUFFERED_BYTES};
use davit_shared::store::{Frame, LogQuery, Pipe, Tag};
use std::time::Duration;
use tokio::time::timeout;

const READ_DEADLINE: Duration = Duration::from_secs(60);

/// The empty logs of a sandbox whose container has yet to be made.
pub fn none() -> Vec<Frame> {
    vec![Frame::json(Tag::Head, &()), Frame::json(Tag::End, &Ending::default())]
}

pub async fn send(
    context: &CallContext<'_>,
    pipe: &mut Pipe,
    query: &LogQuery,
    streamed: bool,
) -> Result<Vec<Frame>, RelayError> {
    let mask = context.vault().mask(&context.allocation.progress.secrets).await?;
    let gap = GapFlag::default();
    let output = |node: &dyn Runtime| masked(gap.watch(node.logs(&context.container, query)), mask);
    if streamed {
        let own = context.services.nodes.borrow(&context.node).await?;
        forward(pipe, output(&*own.runtime)).await?;
        own.give_back();
        return Ok(vec![Frame::json(Tag::End, &Ending { gap: gap.is_set(), ..Ending::default() })]);
    }
    let read = timeout(READ_DEADLINE, tails(output(&*context.runtime), MAX_BUFFERED_BYTES)).await;
    let [stdout, stderr] =
        read.map_err(|_| RelayError::new(502, "node_unreachable", "Docker did not give the logs in a minute"))??;
    let ending = Ending { truncated: stdout.is_cut() || stderr.is_cut(), gap: gap.is_set(), ..Ending::default() };
    Ok(vec![
        Frame { tag: Tag::Stdout, data: stdout.bytes().into() },
        Frame { tag: Tag::Stderr, data: stderr.bytes().into() },
        Frame::json(Tag::End, &ending),
    ])
}
