//! Mistakes in input, each with the path of its field.

use serde::{Deserialize, Serialize};
use std::fmt;

/// More than this many mistakes help nobody, and would make the answer as large as the input.
const MAX_ERRORS: usize = 20;
const MAX_ECHO_CHARACTERS: usize = 400;
const MAX_WORD_CHARACTERS: usize = 64;
const MAX_LISTED_BYTES: usize = 300;
/// What Docker, Compose or Kubernetes call a field, and its name here.
const SYNONYMS: [(&str, &str); 7] = [
    ("environment", "env"),
    ("healthcheck", "health"),
    ("cmd", "command"),
    ("workingdir", "workdir"),
    ("restartpolicy", "restart"),
    ("mem", "memory"),
    ("username", "user"),
];

/// The path of `inner` within `outer`. Either may be empty, for the whole.
pub fn field_path(outer: &str, inner: &str) -> String {
    let dot = if outer.is_empty() || inner.is_empty() { "" } else { "." };
    format!("{outer}{dot}{inner}")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct FieldError {
    /// The field's path, such as `resources.memory` or `ports[0]`; empty for the input as a whole.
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

/// Refuses `word` as a `what` (field, parameter, state). It suggests a known word only if that was very likely meant.
pub fn unknown_word(what: &str, word: &str, known: &[&str]) -> String {
    let word: String = word.chars().take(MAX_WORD_CHARACTERS).collect();
    let mut known = known.to_vec();
    known.sort_unstable();
    known.dedup();
    let meant = known.iter().filter_map(|candidate| Some((typing_distance(&word, candidate)?, candidate))).min();
    let advice = match meant {
        Some((_, meant)) => format!("; did you mean `{meant}`?"),
        None if known.is_empty() => "; none is accepted here".into(),
        None if known.iter().map(|it| it.len() + 2).sum::<usize>() > MAX_LISTED_BYTES => String::new(),
        None => format!("; expected one of: {}", known.join(", ")),
    };
    format!("unknown {what} `{word}`{advice}")
}

/// How many slips of the hand turn `known` into `word`, or `None` if it is more likely to be another word.
fn typing_distance(word: &str, known: &str) -> Option<usize> {
    let letters = |text: &str| -> String {
        text.chars().take(MAX_WORD_CHARACTERS).filter(|c| !"_- ".contains(*c)).flat_map(char::to_lowercase).collect()
    };
    let (word, known) = (letters(word), letters(known));
    let is_slip = |meant: &str| {
        let distance = strsim::osa_distance(&word, meant);
        let allowed = match word.len().max(meant.len()) {
            // With one of three letters changed it is another word, as `gpu` and `tty` are beside `cpu` and `ttl`.
            ..=3 => usize::from(word.len() != meant.len() || word.chars().all(|c| meant.contains(c))),
            4..=7 => 1,
            _ => 2,
        };
        (distance <= allowed && word.chars().next() == meant.chars().next()).then_some(distance)
    };
    let synonyms = SYNONYMS.iter().filter(|(_, ours)| *ours == known).map(|(theirs, _)| *theirs);
    synonyms.chain([&*known]).filter_map(is_slip).min()
}
