//! The limits that every driver puts on a user's container.

/// These Linux capabilities are enough for an image that starts as root, sets up its files and drops to another user.
const CAPABILITIES: [&str; 8] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETGID", "SETUID"];
/// Without this capability, sudo and sshd complain or fail at each use.
const FOR_SUDO: &str = "AUDIT_WRITE";
pub const MAX_PROCESSES: u32 = 2048;

/// The Linux capabilities that a container keeps.
pub fn linux_capabilities(sudo: bool) -> impl Iterator<Item = &'static str> {
    CAPABILITIES.into_iter().chain(sudo.then_some(FOR_SUDO))
}
