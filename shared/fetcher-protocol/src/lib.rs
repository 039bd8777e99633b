//! What the fetcher is asked, and what it reports.
//!
//! The fetcher reads one [`Task`] from a file, and prints a [`Report`] on each line of its output. A node caches each
//! version of an input in a folder of its own, which never changes once it is whole. Only the source knows the present
//! version, so a fetcher that has not been given that version's folder asks for it, and is run again.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The fetcher's task, relative to its working folder.
pub const TASK_FILE: &str = "task.json";
/// The folder that has each [`Cached`] folder under its name, relative to the fetcher's working folder.
pub const CACHE_FOLDER: &str = "cache";

/// Where files come from. Allocations store this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Http { url: String, sha256: Option<String> },
    S3(S3),
    HuggingFace(HuggingFace),
    Ollama(Ollama),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct S3 {
    /// `None` for AWS.
    pub endpoint: Option<String>,
    /// `None` if the endpoint serves one bucket.
    pub bucket: Option<String>,
    pub region: Option<String>,
    /// An object's key, or a folder of objects.
    pub key: String,
    pub files: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HuggingFace {
    pub endpoint: String,
    /// The repository as its page's path has it, such as `acme/model` or `datasets/acme/data`.
    pub repository: String,
    pub revision: String,
    pub files: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ollama {
    pub scheme: String,
    pub host: String,
    /// The namespace and the model, such as `library/gemma3`.
    pub repository: String,
    pub tag: String,
}

impl Source {
    /// The source with no query, if its URL is signed as S3, Google Cloud, CloudFront or Azure sign them.
    pub fn without_signature(&self) -> Self {
        let is_signature = |pair: &str| {
            let name = pair.split('=').next().unwrap_or_default().to_ascii_lowercase();
            name == "sig" || name.ends_with("signature")
        };
        match self {
            Self::Http { url, sha256 } => {
                let signed = url.split_once('?').filter(|(_, query)| query.split('&').any(is_signature));
                Self::Http { url: signed.map_or(url.as_str(), |(bare, _)| bare).into(), sha256: sha256.clone() }
            }
            other => other.clone(),
        }
    }
}

/// Names the source for a user. A URL's query is left out, since it may hold a signature.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http { url, .. } => f.write_str(url.split(['?', '#']).next().unwrap_or_default()),
            Self::S3(S3 { bucket: Some(bucket), key, .. }) => write!(f, "s3://{bucket}/{key}"),
            Self::S3(S3 { endpoint, key, .. }) => write!(f, "{}/{key}", endpoint.as_deref().unwrap_or_default()),
            Self::HuggingFace(HuggingFace { repository, .. }) => f.write_str(repository),
            Self::Ollama(Ollama { repository, tag, .. }) => {
                write!(f, "{}:{tag}", repository.strip_prefix("library/").unwrap_or(repository))
            }
        }
    }
}

/// One version of an input in a node's cache.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cached {
    /// A digest of the input's sources, and of who may see their files.
    pub key: String,
    /// A digest of the files' names and checksums, or else a task's `own_version`.
    pub version: String,
}

impl Cached {
    pub const PREFIX: &str = "input_";

    pub fn name(&self) -> String {
        format!("{}{}_{}", Self::PREFIX, self.key, self.version)
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let (key, version) = name.strip_prefix(Self::PREFIX)?.split_once('_')?;
        Some(Self { key: key.into(), version: version.into() })
    }
}

/// A task has no `Debug`, since it holds the values of secrets.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub inputs: Vec<TaskInput>,
    /// A version that no other container has. It is for a source that does not say when it has changed. A fetcher that
    /// is given this version's folder uses it for any source, so that one that changes all the time can be fetched.
    pub own_version: String,
    pub keep_free: KeepFree,
}

/// The files of one folder in a container.
#[derive(Serialize, Deserialize)]
pub struct TaskInput {
    pub key: String,
    pub sources: Vec<SourceAndSecret>,
    /// The folder that gets a copy of the files, unless it has files of its own.
    pub copy_to: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct SourceAndSecret {
    pub source: Source,
    pub secret: Option<String>,
}

/// The fetcher leaves the smaller of these two amounts free on the node's disk.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KeepFree {
    pub percent: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// `input` is an index into the task's inputs. `total` is `None` if the source does not give sizes.
    Progress {
        input: usize,
        bytes: u64,
        total: Option<u64>,
    },
    /// The version that each input's source has now. The fetcher lacks the folder of at least one.
    Needs {
        versions: Vec<String>,
    },
    /// The version of each input, whose folder is whole.
    Done {
        versions: Vec<String>,
    },
    Failed {
        input: usize,
        cause: Cause,
        message: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NotFound,
    Denied,
    /// The source's answer, or the secret, cannot be used.
    Invalid,
    /// A file does not have the checksum that its source gives.
    Corrupt,
    /// The source or the disk failed, and may not the next time.
    Unavailable,
    /// The files would fit if this many more bytes were free.
    NoSpace {
        lacking: u64,
    },
    /// The files would not fit on the disk if it were empty.
    TooLarge,
}
