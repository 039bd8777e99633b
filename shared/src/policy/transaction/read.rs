//! The reads and the writes that a transaction has Redis make. `lua/lib/read.lua` evaluates the reads.

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::str::FromStr;
use std::sync::Arc;

/// One read, as a JSON list of words. Its text identifies it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct Read(pub String);

/// Makes a [`Read`] of words that can be serialized.
macro_rules! read {
    ($($word:expr),+ $(,)?) => {
        $crate::policy::transaction::Read::of_json(&[$($crate::policy::transaction::to_json(&$word)),+])
    };
}

/// Makes a [`Command`] of words that can be displayed.
macro_rules! command {
    ($($word:expr),+ $(,)?) => {
        $crate::policy::transaction::Command(vec![$($word.to_string()),+])
    };
}

pub(crate) use {command, read};

pub fn to_json<T: Serialize + ?Sized>(value: &T) -> String {
    serde_json::to_string(value).expect("it is plain data")
}

/// How much comes with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// The record without its body.
    Brief,
    Whole,
    /// The whole record, and all that its view needs.
    View,
    /// All that the view needs, and how to reach the record's nodes.
    Work,
}

impl Serialize for Depth {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(*self as u8)
    }
}

impl Read {
    pub fn of_json(words: &[String]) -> Self {
        Self(format!("[{}]", words.join(",")))
    }

    pub fn field(hash: &str, field: &str) -> Self {
        read!["HGET", hash, field]
    }

    /// A test that the reads add up to no more than `bound`. Unlike their values, it holds while a busy counter moves.
    pub fn at_most(bound: i64, reads: impl IntoIterator<Item = Self>) -> Self {
        Self::test("AT_MOST", bound, reads.into_iter().collect())
    }

    pub fn at_least(bound: i64, reads: impl IntoIterator<Item = Self>) -> Self {
        Self::test("AT_LEAST", bound, reads.into_iter().collect())
    }

    fn test(name: &str, bound: i64, reads: Vec<Self>) -> Self {
        let words = [to_json(name), bound.to_string()].into_iter().chain(reads.into_iter().map(|read| read.0));
        Self::of_json(&words.collect::<Vec<_>>())
    }

    /// This read, which also fetches the records that its values are the refs of.
    pub fn and_records(self, depth: Depth) -> Self {
        self.follow(depth, "", 1)
    }

    /// This read, which also fetches a record for each `step`th value. The record's ref is `start` and that value.
    pub fn follow(self, depth: Depth, start: &str, step: u8) -> Self {
        Self::of_json(&[to_json("FOLLOW"), to_json(&depth), to_json(start), step.to_string(), self.0])
    }

    /// The text of this read without what it fetches, which has no bearing on its value.
    pub(super) fn unfollowed(&self) -> &str {
        let inner = self.0.strip_prefix(r#"["FOLLOW","#).and_then(|rest| rest.get(rest.find('[')?..rest.len() - 1));
        inner.unwrap_or(&self.0)
    }
}

/// A read's result. Nothing, zero and an empty list are all the empty text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Value(pub Option<Arc<str>>);

impl Value {
    pub fn new(text: &str) -> Self {
        Self((!text.is_empty()).then(|| text.into()))
    }

    pub fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn exists(&self) -> bool {
        self.0.is_some()
    }

    pub fn text(&self) -> Option<String> {
        self.0.as_deref().map(String::from)
    }

    pub fn parse<T: FromStr>(&self) -> Option<T> {
        self.0.as_ref()?.parse().ok()
    }

    pub fn number(&self) -> i64 {
        self.parse().unwrap_or(0)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.0.as_ref()?).ok()
    }

    pub fn list(&self) -> Vec<String> {
        self.json().unwrap_or_default()
    }

    /// A scan's next cursor, which is `0` at the end, and what it found.
    pub fn scanned(&self) -> (String, Vec<String>) {
        // Lua writes an empty list as an empty object.
        let empty = || self.json().map(|(cursor, _): (String, serde::de::IgnoredAny)| (cursor, Vec::new()));
        self.json().or_else(empty).unwrap_or(("0".into(), Vec::new()))
    }

    /// A hash's fields with their values, or a sorted set's members with their scores.
    pub fn pairs(&self) -> Vec<(String, String)> {
        let mut words = self.list().into_iter();
        std::iter::from_fn(|| words.next().zip(words.next())).collect()
    }
}

/// One write. A name in capitals is a Redis command, whose first word is its key. Any other is one of the operations of
/// `lua/commit.lua`.
#[derive(Clone, Debug, PartialEq)]
pub struct Command(pub Vec<String>);

impl Command {
    pub fn is_operation(&self) -> bool {
        self.0[0].starts_with(|first: char| first.is_ascii_lowercase())
    }

    pub fn with(mut self, words: impl IntoIterator<Item = String>) -> Self {
        self.0.extend(words);
        self
    }
}
