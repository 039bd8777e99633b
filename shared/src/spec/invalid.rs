//! Mistakes in input, each with the path of its field.

use serde::{Deserialize, Serialize};
use std::fmt;

/// More than this many mistakes help nobody, and would make the answer as large as the input.
const MAX_ERRORS: usize = 20;
const MAX_ECHO_CHARACTERS: usize = 400;

/// The path of `inner` within `outer`. Either may be empty, for the whole.
pub fn field_path(outer: &str, inner: &str) -> String {
    let dot = if outer.is_empty() || inner.is_empty() { "" } else { "." };
    format!("{outer}{dot}{inner}")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct FieldError {
    /// Such as `resources.memory` or `ports[0]`; empty for the input as a whole.
    pub path: String,
    pub message: String,
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => f.write_str(&self.message),
            path => write!(f, "{path}: {}", self.message),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Invalid {
    pub errors: Vec<FieldError>,
}

impl Invalid {
    pub fn at(path: &str, message: impl fmt::Display) -> Self {
        let mut invalid = Self::default();
        invalid.note(path, message);
        invalid
    }

    /// Keeps one mistake a field: a malformed field is not also reported as missing.
    pub fn note(&mut self, path: &str, message: impl fmt::Display) {
        let within = |error: &FieldError| {
            let rest = error.path.strip_prefix(path);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        if self.errors.len() < MAX_ERRORS && !self.errors.iter().any(within) {
            let clip = |text: &str| text.chars().take(MAX_ECHO_CHARACTERS).collect();
            self.errors.push(FieldError { path: clip(path), message: clip(&message.to_string()) });
        }
    }

    pub fn has(&self, path: &str) -> bool {
        self.errors.iter().any(|error| error.path == path)
    }

    /// Takes over the mistakes of a part, which is at `path`.
    pub fn absorb(&mut self, path: &str, part: Self) {
        for error in part.errors {
            self.note(&field_path(path, &error.path), error.message);
        }
    }

    /// Notes `message` unless `holds`.
    pub fn require(&mut self, holds: bool, path: &str, message: impl fmt::Display) {
        if !holds {
            self.note(path, message);
        }
    }

    /// Notes a value that is given and lies outside `low..=high`.
    pub fn require_between<T: PartialOrd + fmt::Display>(&mut self, path: &str, value: Option<T>, low: T, high: T) {
        if let Some(value) = value.filter(|value| *value < low || *value > high) {
            self.note(path, format_args!("must be between {low} and {high}, not {value}"));
        }
    }

    /// `value` if nothing was noted.
    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.errors.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errors: Vec<_> = self.errors.iter().map(ToString::to_string).collect();
        f.write_str(&errors.join("; "))
    }
}

impl std::error::Error for Invalid {}

/// Refuses `word` as a `what` (field, parameter, state), naming the nearest known one.
pub fn unknown_word(what: &str, word: &str, known: &[&str]) -> String {
    let word: String = word.chars().take(64).collect();
    let likeness = |candidate: &str| strsim::jaro_winkler(&word.to_lowercase(), candidate);
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        None => format!("unknown {what} `{word}`; none is accepted here"),
        Some(nearest) if likeness(nearest) >= 0.75 || known.len() > 20 => {
            format!("unknown {what} `{word}`; did you mean `{nearest}`?")
        }
        Some(nearest) => format!("unknown {what} `{word}`; the nearest is `{nearest}`, of: {}", known.join(", ")),
    }
}
