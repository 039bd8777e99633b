//! Running commands.
//!
//! - `exec` is a command that ends with its connection, perhaps in a `session`.
//! - `background` is one that outlives it, and keeps its output in a `buffer`.
//! - Both are started by `spawn`, read through `child` and `descriptor`, and killed as a `family`.
//! - `reaper` collects exit codes, and `table` reads `/proc`.

mod background;
mod buffer;
mod child;
mod descriptor;
mod exec;
mod family;
mod reaper;
mod session;
mod spawn;
pub mod table;

pub use background::Processes;
pub use descriptor::Reader;
pub use exec::exec;
pub use reaper::Reaper;
pub use session::Sessions;
pub use spawn::{Defaults, enter_session_as, random_id};
