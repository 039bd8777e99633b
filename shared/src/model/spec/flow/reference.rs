//! References, written `%%…%%` in a step's text. Any other `%%` is plain text, as in `printf '100%%'`.

use crate::model::spec::PortNumber;
use serde_json::Value;
use std::fmt;

/// A `%%` that begins no reference, whatever follows it.
pub const ESCAPED: &str = "%%percents%%";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference<'a> {
    Host(&'a str),
    /// A step, and one of its results.
    Result(&'a str, &'a str),
    /// A step, and the port whose host name on the gateway is meant.
    Endpoint(&'a str, PortNumber),
    Variable(&'a str),
    FlowId,
    Node,
    Project,
    Percents,
    /// Text that has the form of a reference, but refers to nothing.
    Unknown(&'a str),
}

impl<'a> Reference<'a> {
    /// Parses the part of a reference that follows `steps.`. A step's id may hold dots.
    pub fn of_step(path: &'a str) -> Option<Self> {
        let result = path.split_once(".results.").map(|(step, name)| Self::Result(step, name));
        let endpoint =
            || path.rsplit_once(".endpoint.").and_then(|(step, port)| Some(Self::Endpoint(step, port.parse().ok()?)));
        result.or_else(endpoint).or_else(|| path.strip_suffix(".host").map(Self::Host))
    }

    fn parse(inner: &'a str) -> Option<Self> {
        Some(match inner.split_once('.') {
            None => return (inner == "percents").then_some(Self::Percents),
            Some(("steps", path)) => Self::of_step(path).unwrap_or(Self::Unknown(inner)),
            Some(("variables", name)) => Self::Variable(name),
            Some(("flow", "id")) => Self::FlowId,
            Some(("flow", "node")) => Self::Node,
            Some(("flow", "project")) => Self::Project,
            Some(("flow", _)) => Self::Unknown(inner),
            Some(_) => return None,
        })
    }
}

impl fmt::Display for Reference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(step) => write!(f, "%%steps.{step}.host%%"),
            Self::Result(step, name) => write!(f, "%%steps.{step}.results.{name}%%"),
            Self::Endpoint(step, PortNumber(port)) => write!(f, "%%steps.{step}.endpoint.{port}%%"),
            Self::Variable(name) => write!(f, "%%variables.{name}%%"),
            Self::FlowId => f.write_str("%%flow.id%%"),
            Self::Node => f.write_str("%%flow.node%%"),
            Self::Project => f.write_str("%%flow.project%%"),
            Self::Percents => f.write_str(ESCAPED),
            Self::Unknown(inner) => write!(f, "%%{inner}%%"),
        }
    }
}

#[derive(Debug)]
pub enum Piece<'a> {
    Text(&'a str),
    Reference(Reference<'a>),
}

pub fn pieces(text: &str) -> Vec<Piece<'_>> {
    pieces_by(text, Reference::parse)
}

/// `parse` is shown what stands between two `%%`, where that has no `%` and no space.
pub fn pieces_by<'a>(text: &'a str, parse: impl Fn(&'a str) -> Option<Reference<'a>>) -> Vec<Piece<'a>> {
    let (mut pieces, mut done, mut at) = (Vec::new(), 0, 0);
    while let Some(found) = text[at..].find("%%") {
        let (start, rest) = (at + found, &text[at + found + 2..]);
        let length = rest.find(|c: char| c == '%' || c.is_whitespace()).unwrap_or(rest.len());
        let Some(reference) = rest[length..].starts_with("%%").then(|| parse(&rest[..length])).flatten() else {
            at = start + 1;
            continue;
        };
        pieces.extend((start > done).then(|| Piece::Text(&text[done..start])));
        pieces.push(Piece::Reference(reference));
        done = start + length + 4;
        at = done;
    }
    pieces.extend((done < text.len()).then(|| Piece::Text(&text[done..])));
    pieces
}

pub fn has_reference(text: &str) -> bool {
    pieces(text).iter().any(|piece| matches!(piece, Piece::Reference(_)))
}

/// Each string in a tree, with its path.
pub fn texts<'a>(path: String, tree: &'a mut Value, found: &mut Vec<(String, &'a mut String)>) {
    match tree {
        Value::String(text) => found.push((path, text)),
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(index, item)| texts(format!("{path}[{index}]"), item, found));
        }
        Value::Object(entries) => {
            let dot = if path.is_empty() { "" } else { "." };
            entries.iter_mut().for_each(|(key, item)| texts(format!("{path}{dot}{key}"), item, found));
        }
        _ => {}
    }
}
