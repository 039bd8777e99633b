use crate::model::spec::FieldError;
use serde::{Deserialize, Serialize};

/// An error, as RFC 9457 describes.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Problem {
    /// Always `about:blank`; branch on `code`.
    pub r#type: String,
    pub title: String,
    pub status: u16,
    /// A stable error code, for programs. Later releases may add codes.
    pub code: String,
    pub detail: String,
    /// For bad input, each field at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<FieldError>,
}
