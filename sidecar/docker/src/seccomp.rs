//! The seccomp profile for a node with XFS quotas. A file's owner may move it to any XFS project, and so could use up a
//! neighbour's quota. Docker cannot add a rule to its own profile, so that is read from the monitor's container and amended.

use serde_json::{Value, json};

const FS_IOC_FSSETXATTR: u64 = 0x401c_5820;
const ALLOW: &str = "SCMP_ACT_ALLOW";
/// `file_setattr` does what that `ioctl` does. The last four are allowed to the monitor only for its capabilities.
const TAKEN_OUT: [&str; 6] = ["ioctl", "file_setattr", "chroot", "kcmp", "pidfd_getfd", "process_madvise"];

/// A rule for the `ioctl` requests that have these bits. The kernel ignores the upper half of a request.
fn ioctl_rule(action: &str, mask: u64, bits: u64) -> Value {
    let test = json!({"index": 1, "op": "SCMP_CMP_MASKED_EQ", "value": mask, "valueTwo": bits});
    json!({"names": ["ioctl"], "action": action, "args": [test]})
}

/// The monitor's profile, as one for a tenant's container.
pub fn without_project_changes(mut profile: Value) -> Value {
    let mut rules: Vec<Value> = serde_json::from_value(profile["syscalls"].take()).unwrap_or_default();
    for names in rules.iter_mut().filter(|rule| rule["action"] == ALLOW).filter_map(|rule| rule["names"].as_array_mut())
    {
        names.retain(|name| TAKEN_OUT.iter().all(|taken_out| name != taken_out));
    }
    rules.retain(|rule| rule["names"] != json!([]));
    if profile["defaultAction"] == ALLOW {
        rules.push(ioctl_rule("SCMP_ACT_ERRNO", u32::MAX.into(), FS_IOC_FSSETXATTR));
    } else {
        // Seccomp has no masked test for "not equal", so a request is allowed if any one of its bits differs.
        rules.extend((0..32).map(|bit| ioctl_rule(ALLOW, 1 << bit, !FS_IOC_FSSETXATTR & 1 << bit)));
    }
    profile["syscalls"] = rules.into();
    profile
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_ioctl_is_allowed_but_the_one_whatever_its_upper_half() {
        let allowed =
            [json!({"names": ["read", "ioctl"], "action": ALLOW}), json!({"names": ["chroot"], "action": ALLOW})];
        let profile = without_project_changes(json!({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": allowed}));
        let (first, rules) = profile["syscalls"].as_array().unwrap().split_first().unwrap();
        let allows = |request: u64| {
            rules
                .iter()
                .map(|rule| &rule["args"][0])
                .any(|it| it["valueTwo"] == request & it["value"].as_u64().unwrap())
        };
        assert_eq!(first["names"], json!(["read"]));
        assert_eq!(
            [0x5401, 0x801c_581f, FS_IOC_FSSETXATTR, FS_IOC_FSSETXATTR | 1 << 40].map(allows),
            [true, true, false, false]
        );
    }
}
