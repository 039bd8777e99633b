//! Advice for a program whose output shows that one of a container's defaults is in its way.

/// What sudo, su and doas print when setuid is blocked.
const NEEDS_SUDO: [&str; 4] = ["no new privileges", "effective uid is not 0", "must be suid", "not installed setuid"];
/// What s6-overlay prints when it is not PID 1.
const NEEDS_PID_1: &str = "can only run as pid 1";

/// `sudo` and `init` are the container's settings of those names.
pub fn hint(output: &str, sudo: bool, init: bool) -> Option<&'static str> {
    if !sudo && NEEDS_SUDO.iter().any(|words| output.contains(words)) {
        Some("setuid programs such as sudo need `sudo: true` in the spec, or --sudo")
    } else if init && output.contains(NEEDS_PID_1) {
        Some("an entrypoint that must be PID 1 needs `init: false` in the spec, or --no-init")
    } else {
        None
    }
}
