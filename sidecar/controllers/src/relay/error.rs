//! Why a call fails, as the status and code that the API answers with.

use davit_engine::WorkError;
use davit_guest_client::{GUEST_LOST, call_error};
use davit_runtime::Fault;
use davit_shared::store::{self, CallError, Frame, PipeError, Tag};

#[derive(Debug)]
pub struct RelayError(CallError);

impl RelayError {
    pub fn new(status: u16, code: &str, message: impl ToString) -> Self {
        Self(CallError::new(status, code, message))
    }

    pub fn frame(&self) -> Frame {
        Frame::json(Tag::Error, &self.0)
    }

    pub fn needs_newer_sidecar() -> Self {
        Self::new(503, "newer_format", "this needs a later release of the sidecar")
    }

    pub fn not_running(why: &str) -> Self {
        Self(CallError::not_running(why))
    }

    pub fn is_guest_lost(&self) -> bool {
        self.0.code == GUEST_LOST
    }

    pub fn stalled() -> Self {
        Self::new(408, "client_stalled", "the client has neither read nor sent anything for a minute")
    }

    /// The error for a call that is called off. A client that has left reads nothing, so the message names only the
    /// other cause, a shutdown.
    pub fn called_off() -> Self {
        Self::new(502, "sidecar_lost", "the sidecar is shutting down, and has ended the call")
    }
}

impl From<Fault> for RelayError {
    fn from(fault: Fault) -> Self {
        Self(call_error(fault))
    }
}

impl From<CallError> for RelayError {
    fn from(error: CallError) -> Self {
        Self(error)
    }
}

impl From<store::Error> for RelayError {
    fn from(error: store::Error) -> Self {
        Self::new(503, "redis_unavailable", error)
    }
}

impl From<PipeError> for RelayError {
    fn from(error: PipeError) -> Self {
        match error {
            PipeError::Store(error) => error.into(),
            PipeError::Stalled | PipeError::Ended => Self::stalled(),
        }
    }
}

/// Converts an error from opening secrets.
impl From<WorkError> for RelayError {
    fn from(error: WorkError) -> Self {
        match error {
            WorkError::Failed { failure, .. } => Self::new(409, &failure.code, failure.message),
            WorkError::Store(error) => error.into(),
            _ => Self::called_off(),
        }
    }
}

/// Converts an error from the spool.
impl From<std::io::Error> for RelayError {
    fn from(error: std::io::Error) -> Self {
        Self::new(500, "internal", format!("the sidecar could not hold the file: {error}"))
    }
}
