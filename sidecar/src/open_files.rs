//! The limit on open files of Davit's own processes. Docker 29 and systemd start a process with 1,024,
//! and a gateway takes two files for each request.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// macOS refuses a limit above this, although it calls its hard limit unlimited.
const WITHOUT_HARD_LIMIT: u64 = 10_240;

/// Raises the limit to the hard limit, which any process may do. A failure only leaves the limit as it was.
pub fn raise_limit() {
    let limit = getrlimit(Resource::Nofile);
    let highest = limit.maximum.unwrap_or(WITHOUT_HARD_LIMIT);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.current.map(|now| now.max(highest)), ..limit });
}
