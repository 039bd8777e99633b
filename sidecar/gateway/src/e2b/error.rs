//! Errors in the two forms that the SDKs read: Connect's, for a call to a service, and a plain one for all else.

use crate::Gateway;
use crate::refusal::Refusal;
use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use davit_edge::ApiError;
use davit_shared::model::api::Problem;
use davit_shared::store::CallError;
use hyper::StatusCode;
use serde_json::{Value, json};

/// The SDKs look for these words, to tell a sandbox that is gone or paused from one that is out of reach.
const NOT_RUNNING: &str = "The sandbox was not found";

#[derive(Debug)]
pub enum Error {
    InvalidArgument(String),
    Unauthenticated(String),
    NotFound(String),
    AlreadyExists(String),
    FailedPrecondition(String),
    ResourceExhausted(String),
    DiskFull(String),
    DeadlineExceeded,
    Unimplemented(String),
    /// The sandbox is gone, paused or out of reach.
    Unavailable(String),
    Internal(String),
}

pub fn invalid(why: impl ToString) -> Error {
    Error::InvalidArgument(why.to_string())
}

impl From<Problem> for Error {
    fn from(Problem { status, code, detail, .. }: Problem) -> Self {
        match code.as_str() {
            "not_found" | "deleted" | "not_running" => Self::not_running(&detail),
            "unauthorized" | "user_not_found" => Self::Unauthenticated(detail),
            "file_not_found" | "process_not_found" | "process_ended" | "watch_not_found" => Self::NotFound(detail),
            "file_exists" => Self::AlreadyExists(detail),
            "not_a_file" | "not_a_folder" | "file_rejected" | "exec_rejected" => Self::InvalidArgument(detail),
            "disk_full" => Self::DiskFull(detail),
            "quota_exceeded" => Self::ResourceExhausted(detail),
            "guest_lost" => Self::Unavailable(format!("The sandbox was killed or reached its end of life: {detail}")),
            _ => match status {
                400 => Self::InvalidArgument(detail),
                409 => Self::FailedPrecondition(detail),
                429 => Self::ResourceExhausted(detail),
                502 | 503 => Self::Unavailable(detail),
                _ => Self::Internal(detail),
            },
        }
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        error.problem().into()
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        ApiError::from(error).into()
    }
}

impl Error {
    fn not_running(why: &str) -> Self {
        Self::Unavailable(format!("{NOT_RUNNING}: {why}"))
    }

    /// For a sandbox that has no route. Only a gateway that can read its routes knows that the sandbox is gone.
    pub fn no_route(gateway: &Gateway) -> Self {
        match gateway.schedule.has_routes() && !gateway.schedule.is_cut_off() {
            true => Self::not_running("it has been deleted, or never was"),
            false => Self::Unavailable("The gateway cannot read its routes".into()),
        }
    }

    /// Connect's code and its status, the status in the plain form, and the message.
    fn parts(self) -> (&'static str, StatusCode, StatusCode, String) {
        use StatusCode as S;
        let same = |code, status, message| (code, status, status, message);
        match self {
            Self::InvalidArgument(why) => same("invalid_argument", S::BAD_REQUEST, why),
            Self::Unauthenticated(why) => same("unauthenticated", S::UNAUTHORIZED, why),
            Self::NotFound(why) => same("not_found", S::NOT_FOUND, why),
            Self::AlreadyExists(why) => same("already_exists", S::CONFLICT, why),
            Self::FailedPrecondition(why) => ("failed_precondition", S::BAD_REQUEST, S::CONFLICT, why),
            Self::ResourceExhausted(why) => same("resource_exhausted", S::TOO_MANY_REQUESTS, why),
            Self::DiskFull(why) => ("failed_precondition", S::BAD_REQUEST, S::INSUFFICIENT_STORAGE, why),
            Self::DeadlineExceeded => same("deadline_exceeded", S::GATEWAY_TIMEOUT, "its time is up".into()),
            Self::Unimplemented(why) => same("unimplemented", S::NOT_IMPLEMENTED, why),
            Self::Unavailable(why) => ("unavailable", S::SERVICE_UNAVAILABLE, S::BAD_GATEWAY, why),
            Self::Internal(why) => same("internal", S::INTERNAL_SERVER_ERROR, why),
        }
    }

    pub fn in_connects_form(self) -> (StatusCode, Value) {
        let (code, status, _, message) = self.parts();
        (status, json!({"code": code, "message": message}))
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (_, _, status, message) = self.parts();
        (status, Json(json!({"code": status.as_u16(), "message": message}))).into_response()
    }
}

/// The gateway's answer to a request for a port, as E2B's proxy would give it.
pub fn port_refusal(gateway: &Gateway, refusal: Refusal) -> Response {
    let error = match &refusal {
        Refusal::UnknownHost => Error::no_route(gateway),
        Refusal::NotRunning(state) => Error::not_running(&format!("it is {state}")),
        Refusal::PortClosed => Error::Unavailable("The sandbox is running, but the port is not open".into()),
        Refusal::TokenNeeded => {
            let message = "The sandbox is private; send its token as `E2B-Traffic-Access-Token`";
            return (StatusCode::FORBIDDEN, Json(json!({"code": 403, "message": message}))).into_response();
        }
        _ => return refusal.response().map(Body::new),
    };
    error.into_response()
}
