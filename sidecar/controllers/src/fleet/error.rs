//! Why a fleet's call to Hetzner fails.

use davit_engine::Halt;
use davit_hetzner::{CallError, Error};

#[derive(Debug)]
pub enum Setback {
    Halt(Halt),
    Cloud(Error),
}

impl From<Halt> for Setback {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Cloud(error)
    }
}

impl CallError for Setback {
    fn hetzner_error(&self) -> Option<&Error> {
        match self {
            Self::Cloud(error) => Some(error),
            Self::Halt(_) => None,
        }
    }
}

/// Passes a halt on, and leaves Hetzner's error to be dealt with.
pub fn caught<T>(result: Result<T, Setback>) -> Result<Result<T, Error>, Halt> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Setback::Cloud(error)) => Ok(Err(error)),
        Err(Setback::Halt(halt)) => Err(halt),
    }
}
