//! One container's life, the same for every kind of workload.
//!
//! ```text
//! placed → creating → created → starting → started → running
//!                                  ↑  ↑       └──────────┴──→ exited
//!                                  │  └─────────────────────────┘
//!                               stopped ← stopping ← (any)      (any) → removing → forgotten
//! ```
//!
//! - `life_cycle` is pure: it names the next [`Op`] towards a [`Goal`], and reads observations.
//! - `driver` carries an op out: intent to Redis first, then the `calls` to the node.
//! - `probe` runs health checks, and `strays` ends containers that have lost their allocation.

mod calls;
mod driver;
mod gates;
mod life_cycle;
pub mod probe;
pub mod strays;

pub use driver::Driver;
pub use life_cycle::{Goal, Looks, Next, Op, exit_failure, is_healthy, next, next_probe};
