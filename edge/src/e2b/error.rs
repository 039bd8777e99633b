//! Errors in E2B's form. The SDKs choose their exception by the status.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use davit_shared::model::api::Problem;
use davit_shared::model::spec::FieldError;
use serde::Serialize;

/// The fields of a spec, each with the field of E2B's request that it was made from.
const FIELDS: [(&str, &str); 9] = [
    ("labels", "metadata"),
    ("secrets", "envVars"),
    ("env", "envVars"),
    ("template", "templateID"),
    ("resources.cpu_max", "cpuCount"),
    ("resources.memory", "memoryMB"),
    ("resources.disk", "minFreeDiskMb"),
    ("network.allow", "network.allowOut"),
    ("network.deny", "network.denyOut"),
];

#[derive(Serialize)]
pub struct Error {
    code: u16,
    message: String,
    error_code: String,
}

fn renamed(FieldError { path, message }: &FieldError) -> String {
    let rename = |(ours, theirs): &(&str, &str)| {
        let rest = path.strip_prefix(ours).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))?;
        Some(format!("{theirs}{rest}: {message}"))
    };
    FIELDS.iter().find_map(rename).unwrap_or_else(|| format!("{path}: {message}").trim_start_matches(": ").into())
}

impl From<Problem> for Error {
    fn from(Problem { status, code, detail, errors, .. }: Problem) -> Self {
        let status = match code.as_str() {
            "deleted" | "template_missing" | "snapshot_missing" => 404,
            "quota_exceeded" => 429,
            // The SDKs try again after a 503, and that would not help.
            "not_configured" => 500,
            _ if status == 422 => 400,
            _ => status,
        };
        let message = if errors.is_empty() { detail } else { Vec::from_iter(errors.iter().map(renamed)).join("; ") };
        Self { code: status, message, error_code: code }
    }
}

/// Any answer but a problem is left as it is.
pub fn translate(mut response: Response) -> Response {
    let Some(error) = response.extensions_mut().remove::<Problem>().map(Error::from) else { return response };
    let status = StatusCode::from_u16(error.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let retry_after = response.headers_mut().remove(header::RETRY_AFTER).filter(|_| status == response.status());
    let mut translated = (status, Json(error)).into_response();
    translated.headers_mut().extend(retry_after.map(|seconds| (header::RETRY_AFTER, seconds)));
    translated
}
