//! What Docker's errors mean. Where the status does not tell, the engine's wording has to.

use bollard::errors::Error;
use davit_runtime::{Fault, FaultKind};
use davit_shared::model::spec::Image;
use std::time::Duration;

fn mentions(message: &str, phrases: &[&str]) -> bool {
    let message = message.to_lowercase();
    phrases.iter().any(|phrase| message.contains(phrase))
}

fn kind_of(status: u16, message: &str) -> FaultKind {
    match status {
        404 if mentions(message, &["no such image"]) => FaultKind::ImageMissing,
        404 if mentions(message, &["network"]) => FaultKind::NetworkMissing,
        404 | 409 if mentions(message, &["no such container", "no such exec", "is not running"]) => {
            FaultKind::NotRunning
        }
        409 if mentions(message, &["is paused"]) => FaultKind::Frozen,
        409 if mentions(message, &["is already in use by container"]) => FaultKind::NameTaken,
        _ if mentions(message, &["port is already allocated", "address already in use"]) => FaultKind::PortTaken,
        400 => FaultKind::Rejected,
        _ if mentions(
            message,
            &["unable to find user", "unable to find group", "no command specified", "not a directory"],
        ) =>
        {
            FaultKind::Rejected
        }
        _ => FaultKind::Engine,
    }
}

pub fn of_docker(error: Error) -> Fault {
    match error {
        Error::DockerResponseServerError { status_code, message } => {
            Fault::new(kind_of(status_code, &message), message)
        }
        Error::DockerStreamError { error } => Fault::new(FaultKind::Engine, error),
        // bollard's error text would quote the answer, which can hold a container's environment.
        Error::JsonDataError { .. } | Error::JsonSerdeError { .. } => {
            Fault::new(FaultKind::Engine, "Docker's answer could not be read")
        }
        other => {
            let cause = anyhow::Error::from(other);
            Fault::new(FaultKind::Unreachable, format!("Docker did not answer: {}", cause.root_cause()))
        }
    }
}

/// A pull fails before its stream or inside it, in the words of the registry or of the engine's image store.
pub fn of_pull(image: &Image, error: Error) -> Fault {
    let status = match &error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    };
    let Fault { kind, message } = of_docker(error);
    let kind = match (kind, status, davit_registry::kind_of_failed_pull(&message)) {
        (FaultKind::Unreachable, ..) => kind,
        (_, Some(429), _) => FaultKind::RateLimited,
        (_, Some(401 | 403), FaultKind::PullFailed) => FaultKind::ImageRefused,
        (.., said) => said,
    };
    Fault::new(kind, format!("could not pull {image}: {message}"))
}

/// Classifies a fault from reading or writing a path in a container.
pub fn of_path(fault: Fault) -> Fault {
    const REFUSALS: &[&str] =
        &["cannot overwrite", "not a directory", "resource busy", "read-only", "too many levels", "too many links"];
    // The rest of the engine's message names the wrong path.
    if let Some((_, rest)) = fault.message.split_once("cannot overwrite directory ") {
        let folder = rest.split(" with non-directory").next().unwrap_or_default();
        return Fault::new(FaultKind::PathRefused, format!("{folder} is a folder; name a file in it"));
    }
    if mentions(&fault.message, REFUSALS) { Fault { kind: FaultKind::PathRefused, ..fault } } else { fault }
}

pub fn of_ssh(error: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::Unreachable, format!("SSH failed: {error}"))
}

pub fn is_removal_in_progress(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 409, message } if mentions(message, &["in progress"]))
}

pub async fn within<T>(deadline: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, Fault> {
    let silent = |_| Fault::new(FaultKind::TimedOut, format!("Docker did not answer in {} s", deadline.as_secs()));
    tokio::time::timeout(deadline, call).await.map_err(silent)?.map_err(of_docker)
}

pub trait OrAbsent<T>: Future<Output = Result<T, Error>> + Sized {
    /// Turns a 404 into `None`.
    async fn or_absent(self) -> Result<Option<T>, Error> {
        match self.await {
            Err(Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// For a removal: true if the thing is gone now, and false if the engine refused because it is in use.
    async fn unless_in_use(self) -> Result<bool, Error> {
        match self.or_absent().await {
            Err(Error::DockerResponseServerError { status_code: 409, .. }) => Ok(false),
            other => other.map(|_| true),
        }
    }
}

impl<T, F: Future<Output = Result<T, Error>>> OrAbsent<T> for F {}
