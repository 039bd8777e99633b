//! Reads, connects to, pauses and kills a sandbox, and changes how long it lasts.

use super::view::{Details, Issuer};
use super::{Answer, LONGEST_WAIT, SandboxId, finish, read_body, refuse, take_retention, take_timeout, watched};
use crate::auth::Session;
use crate::error::ApiError;
use crate::write::Write;
use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use davit_shared::model::api::Change;
use davit_shared::model::vocabulary::Kind;
use davit_shared::policy::e2b::{DEFAULT_RUN_MS, check_pause, is_running, verb_to_pause};
use davit_shared::store::{self, Connect, Refused, Request};

pub async fn get(session: Session, sandbox: SandboxId) -> Answer {
    Ok(Json(Details::of(&sandbox.read(&session).await?, session.domain.as_ref())?).into_response())
}

pub async fn kill(session: Session, SandboxId(sandbox): SandboxId) -> Answer {
    match super::delete(&session, Kind::Sandbox, &sandbox).await?.change {
        Change::Unchanged => Err(super::not_found(format!("sandbox `{sandbox}` is already gone"))),
        _ => Ok(StatusCode::NO_CONTENT.into_response()),
    }
}

pub async fn connect(SandboxId(sandbox): SandboxId, write: Write) -> Answer {
    let connect = read_body(&write, |fields, invalid| {
        for size in ["cpuCount", "memoryMB"] {
            refuse(fields, invalid, size, "change the sandbox's `resources` with Davit's own API");
        }
        let run_ms = take_timeout(fields, invalid).unwrap_or(DEFAULT_RUN_MS);
        Connect { run_ms, reboot: fields.take("memory") == Some(false) }
    })?;
    let (session, _) = write.without_job()?;
    let issuer = Issuer::of(&session)?;
    let written = session.store.connect(&session.caller, &sandbox, &connect).await?;
    let status = if written.change == Change::Unchanged { StatusCode::OK } else { StatusCode::CREATED };
    Ok((status, Json(issuer.connected(&finish(&session, written.view, LONGEST_WAIT).await?)?)).into_response())
}

/// The SDKs take a 409 to mean that the sandbox was paused already, so no other refusal has that status.
pub async fn pause(sandbox: SandboxId, write: Write) -> Answer {
    let keeps_memory = read_body(&write, |fields, _| {
        // A guest that has stopped answering is started again, so no pause is ever beyond resuming.
        fields.take::<bool>("requireHealthyGuest");
        fields.take("memory").unwrap_or(true)
    })?;
    let (session, _) = write.without_job()?;
    let record = sandbox.read(&session).await?.record;
    if !is_running(&record) {
        let why = format!("sandbox `{}` is {}", record.name, record.state);
        return Err(ApiError::new(StatusCode::CONFLICT, "not_running", why));
    }
    let verb = verb_to_pause(&record, keeps_memory);
    check_pause(&record, verb).map_err(store::Error::Refused)?;
    let request = Request::new(Kind::Sandbox, verb, record.id.as_str());
    let written =
        session.store.submit(&session.caller, &request, &watched()).await.map_err(|error| match error.refusal() {
            Some(code @ (Refused::NotRunning | Refused::Unsupported)) => {
                ApiError::new(StatusCode::BAD_REQUEST, code.to_string(), error.to_string())
            }
            _ => error.into(),
        })?;
    finish(&session, written.view, LONGEST_WAIT).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub async fn set_timeout(SandboxId(sandbox): SandboxId, write: Write) -> Answer {
    let run_ms = read_body(&write, |fields, invalid| {
        let run_ms = take_timeout(fields, invalid);
        invalid.require(run_ms.is_some(), "timeout", "is required");
        run_ms.unwrap_or_default()
    })?;
    let (session, _) = write.without_job()?;
    session.store.set_timeout(&session.caller, &sandbox, run_ms).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub async fn set_retention(SandboxId(sandbox): SandboxId, write: Write) -> Answer {
    let retention_ms = read_body(&write, take_retention)?;
    let (session, _) = write.without_job()?;
    session.store.set_retention(&session.caller, &sandbox, retention_ms).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
