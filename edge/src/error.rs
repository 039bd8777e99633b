//! Every error is answered as a problem document.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use davit_shared::model::api::Problem;
use davit_shared::model::spec::{FieldError, Invalid};
use davit_shared::store::{self, CallError, Refusal, Refused};

pub const PROBLEM_JSON: &str = "application/problem+json";

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    code: String,
    detail: String,
    errors: Vec<FieldError>,
    /// The value of the `Retry-After` header, in seconds.
    retry_after: Option<u64>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: impl Into<String>, detail: impl Into<String>) -> Self {
        let retry_after =
            matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS).then_some(1);
        Self { status, code: code.into(), detail: detail.into(), errors: Vec::new(), retry_after }
    }

    fn bad_input(status: StatusCode, code: impl Into<String>, invalid: Invalid) -> Self {
        Self { errors: invalid.errors.clone(), ..Self::new(status, code, invalid.to_string()) }
    }

    pub fn forbidden(why: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", why)
    }

    pub fn sidecar_lost(why: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "sidecar_lost", why.to_string())
    }

    pub fn problem(self) -> Problem {
        Problem {
            r#type: "about:blank".into(),
            title: self.status.canonical_reason().unwrap_or_default().into(),
            status: self.status.as_u16(),
            code: self.code,
            detail: self.detail,
            errors: self.errors,
        }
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

/// Returns `None` for a refusal that only a sidecar is ever told.
fn status_of(refused: Refused) -> Option<StatusCode> {
    use Refused::*;
    Some(match refused {
        Unauthorized => StatusCode::UNAUTHORIZED,
        Forbidden | QuotaExceeded | DomainNotVerified => StatusCode::FORBIDDEN,
        NotFound | UnknownStep | UnknownStage => StatusCode::NOT_FOUND,
        NameTaken | LimitReached | Overlap | Deleted | JobEnded | NotCancellable | NotRetryable | NotRunning
        | ProjectNotEmpty | VolumeInUse | VolumeUnavailable | SnapshotInUse | DiskFull | Protected | NotLost
        | HostTaken | StageNotActive | ManagedByFleet | AlreadyRun | Unsupported | NoGateway | OnHold => {
            StatusCode::CONFLICT
        }
        GenerationMismatch => StatusCode::PRECONDITION_FAILED,
        SecretMissing | TemplateMissing | ProjectMissing | FleetMissing | VolumeMissing | SnapshotMissing
        | RevisionMissing | Immutable | RequiresCycle | InvalidSpec | IdempotencyConflict => {
            StatusCode::UNPROCESSABLE_ENTITY
        }
        RedisFull => StatusCode::INSUFFICIENT_STORAGE,
        RateLimited | StreamBudget => StatusCode::TOO_MANY_REQUESTS,
        SidecarLost | CallEnded => StatusCode::BAD_GATEWAY,
        NewerFormat | Upgrading | Restoring | NoSidecar => StatusCode::SERVICE_UNAVAILABLE,
        LeaseLost | Interrupted => return None,
    })
}

impl From<store::Error> for ApiError {
    fn from(error: store::Error) -> Self {
        match (error.refusal().and_then(status_of), error) {
            (Some(status), store::Error::Refused(Refusal { code, path: Some(path), message, .. })) => {
                Self::bad_input(status, code.to_string(), Invalid::at(&path, message))
            }
            (Some(status), store::Error::Refused(Refusal { code, message, retry_after, .. })) => {
                let error = Self::new(status, code.to_string(), message);
                Self { retry_after: retry_after.or(error.retry_after), ..error }
            }
            (_, error @ store::Error::Unavailable(_)) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "redis_unavailable", error.to_string())
            }
            (_, error) => Self::internal(error),
        }
    }
}

impl From<CallError> for ApiError {
    fn from(CallError { status, code, message }: CallError) -> Self {
        Self::new(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), code, message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, retry_after) = (self.status, self.retry_after);
        let problem = self.problem();
        let mut response = (status, [(header::CONTENT_TYPE, PROBLEM_JSON)], axum::Json(&problem)).into_response();
        // E2B's routes make their own form of the error from this.
        response.extensions_mut().insert(problem);
        let headers = response.headers_mut();
        headers.extend(retry_after.map(|seconds| (header::RETRY_AFTER, HeaderValue::from(seconds))));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
