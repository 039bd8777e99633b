//! The program of an *infra container*, which holds a network for another container to join. `program` is the program,
//! and this is how it is used.
//!
//! Docker gives a container that joins a network the host name of the container that holds it, and has no option against
//! that. So the joining container runs [`ENTER`] ahead of its own command. That has the infra container, which runs
//! [`HOLD`], change the host name, and then becomes the command.
//!
//! An infra container serves one run of one container. It gives up its capabilities before that container's command
//! begins, and exits when the container does.

/// The only argument of an infra container. It needs the capability `SYS_ADMIN`.
pub const HOLD: &str = "hold";
/// This is followed by the host name, and then by the command. PID 1 must be the container's init.
pub const ENTER: &str = "enter";
