use crate::model::spec::unknown_word;
use crate::model::time::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageReport {
    /// The start of the period that this page covers. The period is made of whole buckets.
    pub from: Timestamp,
    pub to: Timestamp,
    pub bucket: Bucket,
    /// The usage in each bucket, oldest first. A bucket with no use has no item.
    pub items: Vec<UsageItem>,
    /// Pass as `cursor` for the days that follow. Null on the last page.
    pub next_cursor: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UsageItem {
    pub start: Timestamp,
    /// The value of each `group_by`; null for a label that is not set.
    pub group: BTreeMap<String, Option<String>>,
    pub running_seconds: f64,
    pub paused_seconds: f64,
    /// Reserved cores, times seconds.
    pub cpu_seconds: f64,
    pub memory_mib_seconds: f64,
    /// The MiB of volumes that have a `size`, times the seconds that they are on a node.
    pub disk_mib_seconds: f64,
    /// The MiB of `resources.disk`, times the seconds that the container is on a node.
    pub root_disk_mib_seconds: f64,
    /// The CPU time that was really used.
    pub cpu_used_seconds: f64,
}

/// The period that usage is summed over, in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Bucket {
    Hour,
    #[default]
    Day,
}

impl Bucket {
    pub fn millis(self) -> i64 {
        3_600_000 * if self == Self::Day { 24 } else { 1 }
    }
}

impl FromStr for Bucket {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "hour" => Ok(Self::Hour),
            "day" => Ok(Self::Day),
            _ => Err(unknown_word("bucket", text, &["hour", "day"])),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grouping {
    Label(String),
    /// Groups by the resource's id.
    Resource,
    Name,
    Kind,
}

impl FromStr for Grouping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.strip_prefix("label.")) {
            (_, Some(key)) if (1..=63).contains(&key.len()) => Ok(Self::Label(key.into())),
            ("resource", _) => Ok(Self::Resource),
            ("name", _) => Ok(Self::Name),
            ("kind", _) => Ok(Self::Kind),
            _ => Err("must be `label.KEY`, `resource`, `name` or `kind`".into()),
        }
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(key) => write!(f, "label.{key}"),
            Self::Resource => f.write_str("resource"),
            Self::Name => f.write_str("name"),
            Self::Kind => f.write_str("kind"),
        }
    }
}
