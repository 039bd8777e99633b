//! Listens to a node's engine for as long as its connection lasts, so that a container's exit is known at once.

use crate::tasks::HEARTBEAT;
use davit_runtime::Runtime;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Store;
use futures_util::StreamExt;
use std::sync::Arc;
use std::time::Duration;

/// Keeps an engine that refuses the stream from being asked in a tight loop.
const PAUSE_AFTER_END: Duration = Duration::from_secs(1);
const WOKEN_AT_ONCE: usize = 100;

/// A wake-up that cannot be stored is dropped: the next heartbeat finds the same thing.
pub async fn watch(runtime: Arc<dyn Runtime>, store: Store, node: Id) {
    let listen = async {
        let mut exits = runtime.exits().ready_chunks(WOKEN_AT_ONCE);
        while let Some(resources) = exits.next().await {
            let _ = store.wake(&resources).await;
        }
    };
    // The heartbeat lists the containers again, to find any that died while nobody was listening.
    let heartbeat = [Ref::system(&Kind::Task, HEARTBEAT)];
    let _ = tokio::join!(listen, store.wake(&heartbeat));
    tokio::time::sleep(PAUSE_AFTER_END).await;
    let _ = store.note_node_failure(&node, false).await;
}
