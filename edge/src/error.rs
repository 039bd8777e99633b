//! Every error leaves as a problem document.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use davit_shared::api::Problem;
use davit_shared::spec::{FieldError, Invalid};
use davit_shared::store::{self, Refusal, Refused};

pub const PROBLEM_JSON: &str = "application/problem+json";

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    code: &'static str,
    detail: String,
    errors: Vec<FieldError>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        Self { status, code, detail: detail.into(), errors: Vec::new() }
    }

    fn bad_input(status: StatusCode, code: &'static str, invalid: Invalid) -> Self {
        Self { status, code, detail: invalid.to_string(), errors: invalid.errors }
    }

    /// A mistake in the path, the query or a header.
    pub fn bad_parameter(invalid: Invalid) -> Self {
        Self::bad_input(StatusCode::BAD_REQUEST, "invalid_parameter", invalid)
    }

    pub fn bad_body(invalid: Invalid) -> Self {
        match &invalid.errors[..] {
            [FieldError { path, message }] if path.is_empty() => {
                let invalid = Invalid::at("", format_args!("the body is not one JSON object: {message}"));
                Self::bad_input(StatusCode::BAD_REQUEST, "malformed_json", invalid)
            }
            _ => Self::bad_input(StatusCode::UNPROCESSABLE_ENTITY, "invalid_spec", invalid),
        }
    }

    pub fn not_configured(why: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "not_configured", why.to_string())
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!(%cause, "request failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", cause.to_string())
    }
}

impl From<store::Error> for ApiError {
    fn from(error: store::Error) -> Self {
        let (status, code) = match error.refusal() {
            Some(Refused::NotFound) => (StatusCode::NOT_FOUND, "not_found"),
            Some(Refused::NameTaken) => (StatusCode::CONFLICT, "name_taken"),
            Some(Refused::LimitReached) => (StatusCode::CONFLICT, "limit_reached"),
            Some(Refused::Overlap) => (StatusCode::CONFLICT, "overlap"),
            Some(Refused::SecretMissing) => (StatusCode::UNPROCESSABLE_ENTITY, "secret_missing"),
            Some(Refused::Deleted) => (StatusCode::CONFLICT, "deleted"),
            Some(Refused::JobEnded) => (StatusCode::CONFLICT, "job_ended"),
            Some(Refused::NotCancellable) => (StatusCode::CONFLICT, "not_cancellable"),
            Some(Refused::NotRetryable) => (StatusCode::CONFLICT, "not_retryable"),
            Some(Refused::GenerationMismatch) => (StatusCode::PRECONDITION_FAILED, "generation_mismatch"),
            Some(Refused::IdempotencyConflict) => (StatusCode::UNPROCESSABLE_ENTITY, "idempotency_conflict"),
            Some(Refused::NewerFormat) => (StatusCode::SERVICE_UNAVAILABLE, "newer_format"),
            None if matches!(error, store::Error::Unavailable(_)) => {
                (StatusCode::SERVICE_UNAVAILABLE, "redis_unavailable")
            }
            Some(Refused::LeaseLost | Refused::Interrupted) | None => return Self::internal(error),
        };
        match error {
            store::Error::Refused(Refusal { path: Some(path), message, .. }) => {
                Self::bad_input(status, code, Invalid::at(&path, message))
            }
            error => Self::new(status, code, error.to_string()),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let problem = Problem {
            r#type: "about:blank".into(),
            title: self.status.canonical_reason().unwrap_or_default().into(),
            status: self.status.as_u16(),
            code: self.code.into(),
            detail: self.detail,
            errors: self.errors,
        };
        let mut response = (self.status, [(header::CONTENT_TYPE, PROBLEM_JSON)], axum::Json(problem)).into_response();
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        };
        response.headers_mut().extend(advice);
        response
    }
}
