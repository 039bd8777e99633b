//! A secret: a value that goes in and never comes out.

use super::name::check_labels;
use super::scalar::checked_string;
use super::{Fields, Invalid, Labels, Name, Spec, Text};
use crate::vocabulary::Kind;
use serde::Serialize;

const MAX_VALUE_BYTES: usize = 64 * 1024;

checked_string!(SecretName, check_secret_name, [String], "The name of a stored secret.");

/// What is given here is often the value itself, so it is not quoted.
fn check_secret_name(name: &str) -> Result<(), String> {
    name.parse::<Name>().map(drop).map_err(|_| "must be the name of a stored secret, not its value".into())
}

/// A stored secret that a spec names, and the field that names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SecretReference {
    pub path: String,
    pub name: String,
}

impl SecretReference {
    pub fn new(path: impl Into<String>, name: &impl ToString) -> Self {
        Self { path: path.into(), name: name.to_string() }
    }
}

// No `Debug`, and the value is left out of what is stored and shown.
#[derive(Serialize, utoipa::ToSchema)]
pub struct SecretSpec {
    /// Up to 64 KiB. It is never shown again.
    #[serde(skip_serializing_if = "always")]
    #[schema(required, nullable = false, write_only)]
    pub value: Option<Text>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub labels: Labels,
}

/// `skip_serializing` would drop the field from the OpenAPI document too.
fn always<T>(_: &T) -> bool {
    true
}

impl Spec for SecretSpec {
    const KIND: Kind = Kind::Secret;

    fn read(fields: &mut Fields<'_>) -> Self {
        Self { value: fields.take("value"), labels: fields.take_or_default("labels") }
    }

    fn check(&self, invalid: &mut Invalid) {
        let length = self.value.as_ref().map_or(0, |value| value.as_str().len());
        invalid.require(length > 0, "value", "is required, and cannot be empty");
        invalid.require(length <= MAX_VALUE_BYTES, "value", "the limit is 64 KiB");
        check_labels("labels", &self.labels, invalid);
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }
}
