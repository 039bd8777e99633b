//! Hetzner's errors.

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: &'static str,
    message: String,
    details: Value,
}

impl Refusal {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), details: Value::Null }
    }

    /// The message names only the field, and the details have the cause.
    pub fn of_field(name: &str, why: &str) -> Self {
        let details = json!({"fields": [{"name": name, "messages": [why]}]});
        Self { details, ..Self::new("invalid_input", format!("invalid input in field '{name}'")) }
    }

    pub(super) fn body(&self) -> Value {
        json!({"error": {"code": self.code, "message": self.message, "details": self.details}})
    }
}

pub(super) fn refusal<T>(code: &'static str, message: &str) -> Result<T, Refusal> {
    Err(Refusal::new(code, message))
}
