//! The requests of a driver that has made the guest's program the container's first process.

use crate::server::Outcome;
use rustix::process::{Pid, kill_process};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::net::IpAddr;

const HOSTS_PATH: &str = "/etc/hosts";
const MAX_HOSTS_BYTES: u64 = 1024 * 1024;
/// The end of each line that Davit has put in the hosts file.
const MARK: &str = " # davit";

pub fn launch() -> Outcome {
    Ok(kill_process(Pid::INIT, super::LAUNCH).map_err(io::Error::from)?)
}

/// The file is a mount, so it is written in place.
pub fn set_hosts(hosts: &BTreeMap<String, IpAddr>) -> Outcome {
    let (mut file, mut text) = (File::options().read(true).write(true).open(HOSTS_PATH)?, String::new());
    (&file).take(MAX_HOSTS_BYTES).read_to_string(&mut text)?;
    let kept = text.lines().filter(|line| !line.ends_with(MARK)).map(|line| format!("{line}\n"));
    let text: String = kept.chain(hosts.iter().map(|(name, address)| format!("{address}\t{name}{MARK}\n"))).collect();
    file.rewind().and_then(|()| file.write_all(text.as_bytes()))?;
    Ok(file.set_len(text.len() as u64)?)
}
