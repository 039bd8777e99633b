//! The requests behind the protocol of `envd`, E2B's program in a sandbox, where they differ from Davit's own. Each acts
//! for a user, and takes a relative path from that user's home. The answers have `envd`'s own names in JSON.

use crate::ProcessConfig;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The extended attributes that hold a file's metadata have names that begin with this.
pub const METADATA_PREFIX: &str = "user.e2b.";

pub type Metadata = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Starts a process and follows it. Gives a [`crate::Process`] as its `Head`, all the output, and a [`crate::Ending`].
    /// The process waits for a host that reads slowly.
    Run {
        config: ProcessConfig,
        tag: Option<String>,
    },
    /// As `Run`, for what a process prints from now on.
    Follow {
        pid: u32,
    },
    /// Answers with a list of [`Running`].
    ListRunning,
    File {
        user: Option<String>,
        path: String,
        operation: Operation,
    },
    /// Answers with a list of the [`Event`]s since the last poll.
    PollWatch {
        id: String,
    },
    EndWatch {
        id: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Answers with an [`Entry`], as do `MakeFolder`, `Move` and `Write`.
    Stat,
    /// Answers with a list of [`Entry`], each folder before what it holds.
    List {
        depth: u32,
    },
    MakeFolder,
    Move {
        to: String,
    },
    /// Removes all that is at the path, if anything is.
    Remove,
    /// Gives a [`crate::FileHead`], and the file as `Data`.
    Read,
    Write {
        metadata: Metadata,
    },
    /// Gives a `Head`, and then an [`Event`] for each change.
    Watch(WatchOptions),
    /// Answers with the id of a watch to poll.
    StartWatch(WatchOptions),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WatchOptions {
    pub recursive: bool,
    /// Whether an event describes its file.
    pub with_entries: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
    pub pid: u32,
    pub config: ProcessConfig,
    pub tag: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryKind {
    #[serde(rename = "FILE_TYPE_FILE")]
    File,
    #[serde(rename = "FILE_TYPE_DIRECTORY")]
    Directory,
    #[serde(rename = "FILE_TYPE_UNSPECIFIED")]
    Other,
}

/// A file. For a link, `kind` and `mode` are of what it leads to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: EntryKind,
    pub path: String,
    pub size: u64,
    pub mode: u32,
    /// As in `drwxr-xr-x`.
    pub permissions: String,
    pub owner: String,
    pub group: String,
    pub modified_time: String,
    /// Where a link leads in the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symlink_target: Option<String>,
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub metadata: Metadata,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    #[serde(rename = "EVENT_TYPE_CREATE")]
    Create,
    #[serde(rename = "EVENT_TYPE_WRITE")]
    Write,
    #[serde(rename = "EVENT_TYPE_REMOVE")]
    Remove,
    /// The file has left this name. Its new name has a `Create`.
    #[serde(rename = "EVENT_TYPE_RENAME")]
    Rename,
    #[serde(rename = "EVENT_TYPE_CHMOD")]
    Chmod,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// The path from the watched folder.
    pub name: String,
    #[serde(rename = "type")]
    pub kind: EventKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<Entry>,
}
