//! The optional part for running commands in a container. The guest runs them, so a driver only has to start the guest
//! and reach it.

use crate::{Fault, Stream};
use davit_shared::model::spec::Arch;

#[async_trait::async_trait]
pub trait Exec: Send + Sync {
    /// The node's architecture, which the guest's program must be built for.
    async fn arch(&self) -> Result<Arch, Fault>;

    /// Copies the guest's program into a running container, and runs it there as root. Succeeds once a guest with this
    /// key is listening, which may be one that was already there.
    async fn start_guest(&self, container: &str, program: &'static [u8], key: &str) -> Result<(), Fault>;

    /// Connects to the guest's port. `None` if nothing is listening. What answers need not be the guest.
    async fn dial_guest(&self, container: &str) -> Result<Option<Box<dyn Stream>>, Fault>;
}
