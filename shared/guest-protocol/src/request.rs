//! What a guest can be asked. Each request says what answers it. "Answers with T" means T's JSON as `Data`, then `End`.

use crate::envd::{self, Operation};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The line of JSON that the guest reads from its standard input as it starts. It has no `Debug`, since it has secrets.
#[derive(Serialize, Deserialize)]
pub struct Startup {
    pub key: String,
    /// The container's user, as `USER` or `USER:GROUP`. Empty for root.
    pub user: String,
    /// The container's working folder. Empty for `/`.
    pub workdir: String,
    /// `HOME`, if the container's image or spec sets it. Otherwise each user has their own.
    pub home: Option<String>,
    /// Whether the guest's port is published, in which case each connection is sealed.
    pub is_published: bool,
}

/// What the claim of a pool member brought to a container that was already running.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Setup {
    /// The guest gives this back in each handshake, so that a host can tell whether the guest is up to date.
    pub version: u64,
    /// Variables for every process that is started from now on.
    pub env: BTreeMap<String, String>,
}

/// The host's first message.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub setup: Option<Setup>,
    pub request: Request,
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {cols: 80, rows: 24}")]
pub struct TerminalSize {
    pub cols: u16,
    pub rows: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessConfig {
    /// The program and its arguments. If empty, the user's shell.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub workdir: Option<String>,
    pub user: Option<String>,
    pub timeout_ms: Option<u64>,
    /// Whether the process has a standard input. One with a terminal always has.
    pub stdin: bool,
    pub tty: Option<TerminalSize>,
}

/// A command that ends with its connection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exec {
    pub config: ProcessConfig,
    pub session: Option<String>,
    /// Unless the output is streamed, the guest sends only its start.
    pub streamed: bool,
    /// An id for the command. Whatever is left of an earlier command with the same id is killed first.
    pub id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub path: String,
    /// A glob that a file's name must match.
    pub name: Option<String>,
    /// Text that a line must hold.
    pub content: Option<String>,
    /// Whether `content` is a regular expression.
    pub regex: bool,
    /// Globs for the names of files and folders to pass over.
    pub exclude: Vec<String>,
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Does nothing. It brings a guest up, and gives it its [`Setup`].
    Ping,
    /// Marks a pool member as taken. Answers with true, unless it has been marked before.
    MarkClaimed,
    /// Gives a `Head` once it is under way, the output, and then an [`crate::Ending`].
    Exec(Exec),
    EndSession {
        name: String,
    },

    /// Answers with a [`crate::Process`]. If the id is in use, that process is the answer, and nothing is started.
    Start {
        id: Option<String>,
        config: ProcessConfig,
    },
    /// Answers with a list of [`crate::Process`].
    ListProcesses,
    GetProcess {
        id: String,
    },
    /// Kills a process with its children, and forgets it.
    DeleteProcess {
        id: String,
    },
    /// Gives a [`crate::Position`] as its `Head`, the output, and an [`crate::Ending`]. While it follows, the host may
    /// send `Data` for the process's input, and `Resize`.
    Output {
        id: String,
        offset: u64,
        follow: bool,
    },
    Input {
        id: String,
        close: bool,
    },
    Signal {
        id: String,
        signal: i32,
    },
    Resize {
        id: String,
        size: TerminalSize,
    },

    /// Answers with a [`crate::Folder`].
    List {
        path: String,
        cursor: Option<String>,
        limit: usize,
    },
    /// Answers with a [`crate::FileInfo`], as do `MakeFolder`, `Move` and `Remove`.
    Stat {
        path: String,
    },
    /// Answers with [`crate::Matches`].
    Search(Search),
    /// Gives a `Head`, and then an `Event` for each change.
    Watch {
        path: String,
        recursive: bool,
    },
    MakeFolder {
        path: String,
        mode: Option<u32>,
    },
    Move {
        from: String,
        to: String,
        overwrite: bool,
    },
    Remove {
        path: String,
        recursive: bool,
    },

    /// Gives a [`crate::FileHead`], and the file or its archive as `Data`.
    Download {
        path: String,
        as_tar: bool,
    },
    Upload {
        path: String,
        mode: Option<u32>,
    },
    /// The input is a tar archive, to be written into this folder.
    Unpack {
        path: String,
    },

    /// Answers with a list of [`crate::Listener`].
    Ports,
    /// Connects to a port of the container, and gives a `Head`. Each side then sends `Data`, and `End` when it has no more.
    Dial {
        port: u16,
    },
    /// Answers with [`crate::CpuUse`].
    CpuUse,
    /// Answered with how many commands are running: execs, and processes other than terminals and the `on_start` hook.
    CountCommands,

    /// Starts the container's own command, which [`crate::init`] has held back. It is started only once.
    Launch,
    /// Answers with the container's address on its network.
    Address,
    /// Answers with [`crate::init::Usage`].
    Usage,
    /// Puts these names in `/etc/hosts`, in place of those that were last put there.
    SetHosts(BTreeMap<String, std::net::IpAddr>),

    Envd(envd::Request),
}

impl Request {
    /// Whether the host sends `Data` and then `End`, before there is any answer.
    pub fn has_input(&self) -> bool {
        match self {
            Self::Exec(exec) => exec.config.stdin,
            Self::Envd(envd::Request::File { operation, .. }) => matches!(operation, Operation::Write { .. }),
            _ => matches!(self, Self::Input { .. } | Self::Upload { .. } | Self::Unpack { .. }),
        }
    }

    /// Whether the answer is a file or a connection's bytes, and so may have any size.
    pub fn is_bulk(&self) -> bool {
        matches!(
            self,
            Self::Download { .. }
                | Self::Dial { .. }
                | Self::Envd(envd::Request::File { operation: Operation::Read, .. })
        )
    }

    /// Whether someone is waiting for each frame of the answer, and not only for its end.
    pub fn is_live(&self) -> bool {
        match self {
            Self::Exec(exec) => exec.streamed,
            Self::Envd(envd::Request::File { operation, .. }) => matches!(operation, Operation::Watch(_)),
            Self::Envd(request) => matches!(request, envd::Request::Run { .. } | envd::Request::Follow { .. }),
            _ => matches!(self, Self::Output { follow: true, .. } | Self::Watch { .. } | Self::Dial { .. }),
        }
    }
}
