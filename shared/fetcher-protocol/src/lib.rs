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

/// Whether a query's parameter is one of those with which S3, Google Cloud, CloudFront and Azure sign a URL.
fn is_for_signing(name: &str) -> bool {
    const NAMES: &str = "signature expires policy key-pair-id awsaccesskeyid googleaccessid \
                         sig se si sip sp spr sr srt ss st sv ske skoid sks skt sktid skv";
    name.starts_with("x-amz-") || name.starts_with("x-goog-") || NAMES.split(' ').any(|known| known == name)
}

impl Source {
    /// The source with no signature in its URL. The rest of the query stays, since it may choose the file.
    pub fn without_signature(&self) -> Self {
        let Self::Http { url, sha256 } = self else { return self.clone() };
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let name = |pair: &str| pair.split('=').next().unwrap_or_default().to_ascii_lowercase();
        if !query.split('&').map(name).any(|name| name == "sig" || name.ends_with("signature")) {
            return self.clone();
        }
        let rest: Vec<_> = query.split('&').filter(|pair| !is_for_signing(&name(pair))).collect();
        Self::Http { url: format!("{place}?{}", rest.join("&")), sha256: sha256.clone() }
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
    /// A digest of the files' names and checksums, and then a hyphen and their size in MiB; or a task's `own_version`.
    pub version: String,
}

impl Cached {
    pub const PREFIX: &str = "input_";

    pub fn name(&self) -> String {
        format!("{}{}_{}", Self::PREFIX, self.key, self.version)
    }

    /// The most that the version takes of its node's disk. `None` if that is not known.
    pub fn bytes(&self) -> Option<u64> {
        Some(self.version.split_once('-')?.1.parse::<u64>().ok()?.saturating_mul(1 << 20))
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
    /// The folder that gets a copy of the files, in place of what it has.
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
