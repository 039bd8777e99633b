//! Why a fleet's call to Hetzner fails.

use davit_engine::WorkError;
use davit_hetzner::{CallError, Error};

#[derive(Debug)]
pub enum CloudError {
    Work(WorkError),
    Hetzner(Error),
}

impl From<WorkError> for CloudError {
    fn from(error: WorkError) -> Self {
        Self::Work(error)
    }
}

impl From<Error> for CloudError {
    fn from(error: Error) -> Self {
        Self::Hetzner(error)
    }
}

impl CallError for CloudError {
    fn hetzner_error(&self) -> Option<&Error> {
        match self {
            Self::Hetzner(error) => Some(error),
            Self::Work(_) => None,
        }
    }
}

/// Returns a [`WorkError`] as the outer error, to be passed on, and Hetzner's error as the inner, to be dealt with.
pub fn caught<T>(result: Result<T, CloudError>) -> Result<Result<T, Error>, WorkError> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(CloudError::Hetzner(error)) => Ok(Err(error)),
        Err(CloudError::Work(error)) => Err(error),
    }
}
