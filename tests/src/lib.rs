//! What the end-to-end suites, the benchmark and the demo share.
//!
//! - [`lab`]: real Redis, registry, nodes and workerd, in namespaces of their own.
//! - [`api`]: a plain HTTP client for the API.
//! - [`by_hand`]: the queue protocol with no edge and no sidecar. [`beside`]: the same, beside a running stack.
//! - [`hetzner`]: the stand-in for Hetzner Cloud.
//! - [`week`]: simulated demand, replayed through a fleet's real code.
//! - [`sim`]: the real engine and scripts with in-memory nodes, a clock of its own, and faults. [`user`] gives it work.
//! - [`stack`]: a lab with Davit running in it, and the checks that hold after any scenario.
//! - [`online`]: a stack whose nodes reach the lab's internet. [`e2b`]: the same, set up for E2B's SDKs.
//! - [`flows`], [`volumes`], [`cluster`]: a stack's helpers and checks for flows, volumes and Nomad.
//! - [`tree`]: random changes to a container's files, and a listing of them.
//! - [`services`], [`load`]: a stack's helpers and checks for services, and requests to keep them busy.

pub mod api;
pub mod beside;
pub mod by_hand;
pub mod cluster;
pub mod e2b;
pub mod flows;
pub mod hetzner;
pub mod lab;
pub mod laptop;
pub mod load;
pub mod online;
pub mod services;
pub mod sim;
pub mod stack;
pub mod tree;
pub mod user;
pub mod volumes;
pub mod week;

use davit_shared::model::record::Ref;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// How long a test waits for anything. The limit is generous, since it bounds a hang and measures nothing.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Sleeps between polls. The pause grows as a wait goes on, since the tests that run beside it need the processor.
async fn pause_since(began: Instant) {
    sleep((began.elapsed() / 4).clamp(Duration::from_millis(80), Duration::from_millis(400))).await;
}

/// Polls until `look` finds something.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        pause_since(began).await;
    }
}

/// Polls until `holds`.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

/// The text of a JSON string.
#[track_caller]
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// The ref of a resource that the API has shown. `project_and_kind` is, for example, `default:sandbox`.
#[track_caller]
pub fn reference(project_and_kind: &str, resource: &serde_json::Value) -> Ref {
    format!("{project_and_kind}:{}", text(&resource["id"])).as_str().into()
}

/// Asserts that a JSON string has `part` in it.
#[track_caller]
pub fn assert_mentions(value: &serde_json::Value, part: &str) {
    assert!(text(value).contains(part), "{value} does not mention `{part}`");
}
