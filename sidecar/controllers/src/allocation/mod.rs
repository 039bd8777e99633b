//! One container's life, the same for every kind of workload.
//!
//! ```text
//! placed → fetching → mounting → creating → created → starting → started → claiming → running ⇄ paused
//!                                                        ↑  ↑       └──────────┴──────────┴──→ exited
//!                                                        │  └────────────────────────────────────┘
//!                                                     stopped ← stopping ← (any)      (any) → removing → forgotten
//! ```
//!
//! - `life_cycle` is pure: it names the next [`Op`] towards a [`Goal`], and reads observations.
//! - `driver` carries an op out: intent to Redis first, then the `calls` to the node.
//! - `task_config` describes a container to its node's driver.
//! - `setup` is what a container is given besides its spec, and `provision` has the calls that give it.
//! - `images` pulls its image, and `snapshot_image` makes one from a snapshot.
//! - `inputs` fetches its inputs into the node's cache, and `cache` evicts from that.
//! - `guard` starts a container only under its network policy.
//! - `guest` runs commands in a container, and `tail` keeps the end of their output.
//! - `probe` runs health checks, `freeze` holds a container still for a snapshot, and `strays` ends containers that
//!   have lost their allocation.

mod cache;
mod calls;
mod driver;
mod freeze;
mod guard;
pub mod guest;
mod images;
mod inputs;
mod life_cycle;
pub mod logs;
pub(crate) mod placement;
pub mod probe;
mod provision;
pub mod semaphores;
mod setup;
mod snapshot_image;
pub mod strays;
mod tail;
pub mod task_config;

pub use cache::Cache;
pub use calls::AllocationError;
pub use driver::{Driver, DriverConfig, PREFETCH_PREFIX};
pub use freeze::freeze;
pub use images::{Download, check_registry};
pub use inputs::PROGRESS_EVERY;
pub use life_cycle::{
    Goal, LONG_RUN, Next, Observations, Op, claimed, exit_failure, has_no_container, is_downloaded, is_healthy,
    missing_failure, next, next_probe, restart_delay,
};
pub use setup::Setup;
