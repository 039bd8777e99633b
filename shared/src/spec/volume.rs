//! Named storage that outlives a container.

use super::{ContainerPath, Invalid, Name};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const MAX_VOLUMES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {name: data, path: /data}")]
pub struct Mount {
    /// Its own sandbox knows it by this name. No other can mount it.
    pub name: Name,
    pub path: ContainerPath,
}

pub(super) fn check_mounts(mounts: &[Mount], invalid: &mut Invalid) {
    invalid.require(mounts.len() <= MAX_VOLUMES, "volumes", format_args!("the limit is {MAX_VOLUMES} volumes"));
    let (mut names, mut paths) = (BTreeSet::new(), BTreeSet::new());
    for (index, Mount { name, path }) in mounts.iter().enumerate().take(MAX_VOLUMES) {
        invalid.require(names.insert(name), &format!("volumes[{index}].name"), format_args!("`{name}` is given twice"));
        let (field, relative) = (format!("volumes[{index}].path"), path.relative());
        invalid.require(!relative.is_empty() && !path.is_virtual(), &field, "cannot be /, /proc, /sys or /dev");
        invalid.require(paths.insert(relative), &field, "another volume is mounted there");
    }
}
