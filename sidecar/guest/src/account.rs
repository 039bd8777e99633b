//! The container's users, read from `/etc/passwd` and `/etc/group` as a container engine reads them.

use crate::fs::open_plain_file;
use crate::server::Outcome;
use davit_guest_protocol::Code;
use rustix::process::{Gid, Uid, geteuid, getgid, getuid};
use rustix::thread::{CapabilitySet, capabilities, set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use std::io::{self, Read};

const MAX_TABLE_BYTES: u64 = 1024 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    /// The user's number, if they have no name.
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    /// Every group that the user is in, `gid` included.
    pub groups: Vec<u32>,
    pub home: String,
    pub shell: Option<String>,
}

/// The table's text, which is empty if the container has no such file.
fn read_table(path: &str) -> String {
    let mut bytes = Vec::new();
    let _ = open_plain_file(path.as_ref()).and_then(|file| file.take(MAX_TABLE_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|row| row.trim().split(':').collect::<Vec<_>>()).filter(|row| row.len() >= 3)
}

/// The row with this name or number, if there is one, and the number.
fn look_up<'a>(table: &'a str, who: &str) -> Option<(Vec<&'a str>, u32)> {
    let row = rows(table).find(|row| row[0] == who || row[2] == who).unwrap_or_default();
    // The largest number means "no change" to the kernel, which would leave a process as root.
    let number = row.get(2).unwrap_or(&who).parse().ok().filter(|number| *number != u32::MAX)?;
    Some((row, number))
}

/// The names of users and groups. One that has none goes by its number.
pub struct Names {
    users: String,
    groups: String,
}

fn name_in(table: &str, number: u32) -> String {
    let number = number.to_string();
    rows(table).find(|row| row[2] == number).map_or(number, |row| row[0].into())
}

impl Names {
    pub fn read() -> Self {
        Self { users: read_table("/etc/passwd"), groups: read_table("/etc/group") }
    }

    pub fn user(&self, uid: u32) -> String {
        name_in(&self.users, uid)
    }

    pub fn group(&self, gid: u32) -> String {
        name_in(&self.groups, gid)
    }
}

/// Docker 20.10.14 to 23 gives an exec no capabilities in a container whose user is not root, even an exec as root.
pub fn is_powerless_root() -> bool {
    getuid().is_root() && capabilities(None).is_ok_and(|sets| !sets.effective.contains(CapabilitySet::SETUID))
}

/// A guest that is not root can act only as its own user.
pub fn can_change_user() -> bool {
    getuid().is_root()
}

/// Does one thing as root, on a thread that may be acting as another user.
pub fn as_root<T>(work: impl FnOnce() -> T) -> T {
    let user = geteuid();
    let _ = set_thread_res_uid(None, Uid::ROOT, None);
    let done = work();
    set_thread_res_uid(None, user, None).expect("a thread may return to its own user");
    done
}

impl Account {
    /// `user` is `USER` or `USER:GROUP`, by name or by number. Empty means root.
    pub fn find(user: &str) -> Outcome<Self> {
        let found = Self::find_in(user, &read_table("/etc/passwd"), &read_table("/etc/group"))
            .ok_or_else(|| Code::ExecRejected.because(format!("`user`: the container has no {user}")))?;
        if !can_change_user() && (found.uid, found.gid) != (getuid().as_raw(), getgid().as_raw()) {
            return Err(Code::ExecRejected.because(
                "`user`: this node's Docker lets commands run only as the container's user; \
                 use Docker 24 or later, or give the container `sudo: true`",
            ));
        }
        Ok(found)
    }

    /// Gives this thread the account's rights over files, for the rest of the thread's life.
    pub fn act_as(&self) -> io::Result<()> {
        if geteuid().is_root() {
            set_thread_groups(&self.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
            set_thread_res_gid(None, Gid::from_raw(self.gid), None)?;
            set_thread_res_uid(None, Uid::from_raw(self.uid), None)?;
        }
        Ok(())
    }

    fn find_in(user: &str, users: &str, groups: &str) -> Option<Self> {
        let (name, group) = user.split_once(':').unwrap_or((user, ""));
        let (row, uid) = look_up(users, if name.is_empty() { "0" } else { name })?;
        let column = |index: usize| row.get(index).copied().filter(|text| !text.is_empty());
        let gid = look_up(groups, if group.is_empty() { column(3).unwrap_or("0") } else { group })?.1;
        let is_member = |row: &Vec<&str>| row.get(3).is_some_and(|all| all.split(',').any(|it| Some(it) == column(0)));
        let others =
            rows(groups).filter(|row| group.is_empty() && is_member(row)).filter_map(|row| row[2].parse().ok());
        Some(Self {
            name: column(0).map_or_else(|| uid.to_string(), Into::into),
            uid,
            gid,
            groups: [gid].into_iter().chain(others.filter(|other| *other != gid && *other != u32::MAX)).collect(),
            home: column(5).unwrap_or("/").into(),
            shell: column(6).map(Into::into),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_found_by_name_or_number_and_a_named_group_replaces_their_own() {
        let users = "root:x:0:0::/root:/bin/sh\r\n\nada:x:1000:1001::/home/ada:/bin/bash\n";
        let groups = "ada:x:1001:\nsudo:x:27:bob,ada\nweb:x:33:\n";
        let find = |user| Account::find_in(user, users, groups).map(|it| (it.uid, it.groups, it.home));
        assert_eq!(find(""), Some((0, vec![0], "/root".into())));
        assert_eq!(find("ada"), Some((1000, vec![1001, 27], "/home/ada".into())));
        assert_eq!(find("1000"), find("ada"));
        assert_eq!(find("ada:web"), Some((1000, vec![33], "/home/ada".into())));
        assert_eq!(find("5:6"), Some((5, vec![6], "/".into())));
        assert_eq!([find("bob"), find("ada:none"), find("4294967295")], [None, None, None]);
    }
}
