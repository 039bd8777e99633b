//! Kills a command with its children: whatever has its mark, descends from such a process, or shares its session.

use super::table;
use rustix::process::{Gid, Pid, Signal, Uid, getegid, geteuid, getpid, kill_process};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};
use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

/// The variable that has a command's id, and that its children inherit.
pub const MARK: &str = "DAVIT_EXEC_ID";

/// A container's root lacks `CAP_SYS_PTRACE`, so it reads another user's variables only while it acts as that user.
fn has_mark(pid: Pid, mark: &[u8]) -> bool {
    let path = format!("/proc/{pid}/environ");
    let (Ok(owner), uid, gid) = (fs::metadata(&path), geteuid(), getegid()) else { return false };
    let _ = set_thread_res_gid(None, Gid::from_raw(owner.gid()), None);
    let _ = set_thread_res_uid(None, Uid::from_raw(owner.uid()), None);
    let variables = fs::read(path).unwrap_or_default();
    set_thread_res_uid(None, uid, None).and(set_thread_res_gid(None, gid, None)).expect("the saved ids are unchanged");
    variables.split(|byte| *byte == 0).any(|variable| variable == mark)
}

/// `leader` is the command's own process, which leads its session. Each process is stopped as it is found, so that none
/// can fork or be orphaned meanwhile. Nothing is forked here, since the container may have no room for a process.
pub fn kill(id: &str, leader: Option<Pid>) {
    let (mark, guest) = (format!("{MARK}={id}"), Some(getpid()));
    let (mut caught, mut count) = (HashSet::<Pid>::from_iter(leader), None);
    leader.into_iter().for_each(|leader| _ = kill_process(leader, Signal::STOP));
    while count.replace(caught.len()) != Some(caught.len()) {
        for process in table::read() {
            let is_kin = [process.parent, process.session].iter().flatten().any(|other| caught.contains(other));
            // A process that has lost its parent is the guest's child, unless an earlier guest started its command.
            let may_be_orphan = process.parent == guest || leader.is_none();
            let belongs = is_kin || may_be_orphan && has_mark(process.pid, mark.as_bytes());
            if belongs && caught.insert(process.pid) {
                let _ = kill_process(process.pid, Signal::STOP);
            }
        }
    }
    caught.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
}
