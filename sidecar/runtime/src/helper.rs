//! A program of Davit's own that runs in a container on a node, and speaks TLS.

use crate::Fault;
use davit_shared::model::spec::Arch;

/// The two files in the program's image.
pub struct Helper {
    pub program: fn(Arch) -> Result<&'static [u8], Fault>,
    /// The certificates that the program trusts, as PEM.
    pub certificates: &'static str,
}
