//! Named storage that outlives a container.

use super::scalar::Count;
use super::{ContainerPath, Invalid, Memory, Name, Policies, Span, check_lifetime};
use crate::model::sparse::sparse;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use utoipa::ToSchema;

const MAX_VOLUMES: usize = 8;
const DEFAULT_KEPT: u32 = 7;
const MAX_KEPT: u32 = 100;

/// What a container needs to know of a volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub name: Name,
    pub path: ContainerPath,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {name: data, path: /data}")]
pub struct VolumeSpec {
    /// The volume's name within its own sandbox or replica. No other sandbox or replica can mount the volume.
    name: Name,
    path: ContainerPath,
    /// The most that the volume may hold, which is reserved on the node's disk. A write past it fails with ENOSPC.
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<Memory>,
    /// How long the volume is kept after its owner is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    retain: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backup: Option<Backup>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {every: 6h, keep: 8}")]
pub struct Backup {
    pub every: Span,
    /// How many backups are kept; 7 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    keep: Option<Count>,
    /// With `true`, the containers are not frozen during a backup, so the files are not all of one instant.
    #[serde(default, deserialize_with = "super::scalar::boolean", skip_serializing_if = "std::ops::Not::not")]
    live: bool,
}

sparse! {
    /// A volume's size, retention and backup settings, in MiB and milliseconds.
    #[derive(Copy, Eq)]
    pub struct Policy {
        pub size: Option<u32>,
        pub retain: Option<u64>,
        pub every: Option<u64>,
        pub keep: Option<u32>,
        pub live: Option<bool>,
    }
}

impl Backup {
    pub(super) fn freezes(self) -> bool {
        !self.live
    }

    pub(super) fn policy(self) -> Policy {
        Policy {
            every: Some(self.every.0.as_millis() as u64),
            keep: Some(self.keep.map_or(DEFAULT_KEPT, |Count(count)| count)),
            live: Some(self.live),
            ..Policy::default()
        }
    }

    pub(super) fn check(self, field: &str, invalid: &mut Invalid) {
        let (year, kept) = (Span::seconds(365 * 24 * 3600), self.keep.map(|Count(count)| count));
        invalid.require_between(&format!("{field}.every"), Some(self.every), Span::seconds(1), year);
        invalid.require_between(&format!("{field}.keep"), kept, 1, MAX_KEPT);
    }
}

impl VolumeSpec {
    pub(super) fn mount(&self) -> Mount {
        Mount { name: self.name.clone(), path: self.path.clone() }
    }

    /// Whether the volume's files are read on its node, to measure them or to back them up.
    pub(super) fn is_read_on_node(&self) -> bool {
        self.size.is_some() || self.backup.is_some()
    }

    pub(super) fn freezes_for_backups(&self) -> bool {
        self.backup.is_some_and(Backup::freezes)
    }

    fn policy(&self) -> Policy {
        let millis = |Span(span)| span.as_millis() as u64;
        Policy {
            size: self.size.map(|size| size.mib),
            retain: self.retain.map(millis).filter(|millis| *millis > 0),
            ..self.backup.map(Backup::policy).unwrap_or_default()
        }
    }
}

/// The volumes' policies by name, or `None` if there are no volumes.
/// Where several containers name one volume, the larger of each figure holds.
pub(super) fn policies<'a>(volumes: impl IntoIterator<Item = &'a VolumeSpec>) -> Option<Policies> {
    let mut all = BTreeMap::<_, Policy>::new();
    for volume in volumes {
        let (known, own) = (all.entry(volume.name.to_string()).or_default(), volume.policy());
        *known = Policy {
            size: known.size.max(own.size),
            retain: known.retain.max(own.retain),
            every: known.every.max(own.every),
            keep: known.keep.max(own.keep),
            live: known.live.max(own.live),
        };
    }
    Some(all).filter(|all| !all.is_empty())
}

/// `policies`, and the default policy for the volume of each writable input.
pub(super) fn with_copies(policies: Option<Policies>, copies: impl IntoIterator<Item = String>) -> Option<Policies> {
    let mut all = policies.unwrap_or_default();
    copies.into_iter().for_each(|name| _ = all.entry(name).or_default());
    Some(all).filter(|all| !all.is_empty())
}

pub(super) fn check_volumes(volumes: &[VolumeSpec], invalid: &mut Invalid) {
    invalid.require(volumes.len() <= MAX_VOLUMES, "volumes", format_args!("the limit is {MAX_VOLUMES} volumes"));
    let (mut names, mut paths) = (BTreeSet::new(), BTreeSet::new());
    for (index, VolumeSpec { name, path, size, retain, backup }) in volumes.iter().enumerate().take(MAX_VOLUMES) {
        let (field, relative) = (|name| format!("volumes[{index}].{name}"), path.relative());
        invalid.require(names.insert(name), &field("name"), format_args!("`{name}` is given twice"));
        invalid.require(!relative.is_empty() && !path.is_virtual(), &field("path"), "cannot be /, /proc, /sys or /dev");
        invalid.require(paths.insert(relative), &field("path"), "another volume is mounted there");
        invalid.require_between(&field("size"), *size, Memory { mib: 1 }, super::resources::MAX_DISK);
        check_lifetime(&field("retain"), *retain, invalid);
        backup.iter().for_each(|backup| backup.check(&field("backup"), invalid));
    }
}

/// Refuses `retain` and `backup` on a flow's volumes.
pub(super) fn refuse_keeping(volumes: &[VolumeSpec], invalid: &mut Invalid) {
    for (index, volume) in volumes.iter().enumerate().take(MAX_VOLUMES) {
        for (field, is_given) in [("retain", volume.retain.is_some()), ("backup", volume.backup.is_some())] {
            invalid.require(!is_given, &format!("volumes[{index}].{field}"), "a flow's volumes are deleted with it");
        }
    }
}
