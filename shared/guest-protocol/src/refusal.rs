//! Why the guest did not do as it was asked.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The codes are those of the API. A guest chooses only among these, so it cannot make a client sign out or try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidParameter,
    ExecRejected,
    ProcessNotFound,
    ProcessEnded,
    SessionNotFound,
    UserNotFound,
    WatchNotFound,
    InputClosed,
    InputBlocked,
    NoTerminal,
    LimitReached,
    FileNotFound,
    NotAFile,
    NotAFolder,
    FileExists,
    FolderNotEmpty,
    FileRejected,
    FileChanged,
    InvalidArchive,
    DiskFull,
    PortClosed,
    GuestFailed,
}

impl Code {
    /// The HTTP status that the API answers with.
    pub fn status(self) -> u16 {
        use Code::*;
        match self {
            InvalidParameter => 400,
            ProcessNotFound | SessionNotFound | WatchNotFound | FileNotFound => 404,
            ProcessEnded | InputClosed | InputBlocked | NoTerminal | LimitReached | NotAFile | NotAFolder
            | FileExists | FolderNotEmpty | FileRejected | FileChanged | DiskFull | PortClosed => 409,
            ExecRejected | UserNotFound | InvalidArchive => 422,
            GuestFailed => 502,
        }
    }

    pub fn because(self, message: impl ToString) -> Refusal {
        Refusal { code: self, message: message.to_string() }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub code: Code,
    pub message: String,
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        Code::GuestFailed.because(error)
    }
}
