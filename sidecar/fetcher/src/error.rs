//! How fetching fails, and trying again.

use davit_fetcher_protocol::Cause;
use std::io;
use std::time::Duration;

/// The pauses between tries that bring nothing. The sidecar runs the fetcher again after longer ones.
const PAUSES_MS: [u64; 4] = [100, 400, 1500, 4000];

#[derive(Debug)]
pub struct Error {
    pub cause: Cause,
    pub message: String,
}

impl Error {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Cause::Invalid, message)
    }

    /// Gives the error's whole chain of causes, since the outermost one of a request says only that it failed.
    pub fn unavailable(error: &dyn std::error::Error) -> Self {
        let chain = std::iter::successors(Some(error), |error| error.source());
        let mut causes: Vec<_> = chain.map(ToString::to_string).collect();
        causes.dedup();
        Self::new(Cause::Unavailable, causes.join(": "))
    }

    /// Begins the message with the file or the source that it is about.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::unavailable(&error)
    }
}

/// The URL is left out, since its query may hold a signature.
impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let cause = if error.is_redirect() || error.is_builder() { Cause::Invalid } else { Cause::Unavailable };
        Self { cause, ..Self::unavailable(&error.without_url()) }
    }
}

/// Repeats `attempt` while its source is unavailable. The tries are counted anew whenever `progress` has grown.
pub fn retrying<T>(progress: impl Fn() -> u64, mut attempt: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    let (mut pauses, mut furthest) = (PAUSES_MS.iter(), progress());
    loop {
        let error = match attempt() {
            Err(error) if error.cause == Cause::Unavailable => error,
            other => return other,
        };
        if progress() > furthest {
            (pauses, furthest) = (PAUSES_MS.iter(), progress());
        }
        std::thread::sleep(Duration::from_millis(*pauses.next().ok_or(error)?));
    }
}
