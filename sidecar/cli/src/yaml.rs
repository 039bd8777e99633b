//! YAML, and so JSON, as a tree that remembers where each value was written.
//!
//! A YAML library would turn `1.10` into `1.1` and `007` into `7`. Here a scalar becomes a number only
//! if that prints back the same; otherwise it stays text, which every field that takes a number reads.

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput};
use serde::{Serialize, Serializer};
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};

const MAX_DEPTH: usize = 32;
/// Aliases multiply, so a small file can stand for a huge tree. This limit bounds what aliases copy, in bytes.
const MAX_COPIED: usize = 16 * 1024 * 1024;
/// The tags that only name a type. Any other tag asks for a meaning that would be lost.
const TAGS: [&str; 7] = ["str", "int", "float", "bool", "null", "seq", "map"];
const MERGE_KEY: &str = "<<";

/// A place in a file. The line and the column both count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl From<Marker> for Position {
    fn from(marker: Marker) -> Self {
        Self { line: marker.line(), column: marker.col() + 1 }
    }
}

#[derive(Debug)]
pub struct Mistake {
    pub position: Position,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// Where the value was written. For a value in a map, this is the position of its key.
    pub position: Position,
    pub content: Content,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.content.serialize(serializer)
    }
}

impl Node {
    pub fn mistake(&self, message: impl Into<String>) -> Mistake {
        Mistake { position: self.position, message: message.into() }
    }

    /// The node at a path such as `ports[1].protocol`, or else its nearest ancestor that was written.
    pub fn locate(&self, path: &str) -> &Self {
        let path = path.trim_start_matches('.');
        let step = match &self.content {
            Content::Map(entries) => entries.iter().rev().find_map(|(key, child)| {
                let rest = path.strip_prefix(key.as_str())?;
                (rest.is_empty() || rest.starts_with(['.', '['])).then_some((child, rest))
            }),
            Content::List(items) => (path.strip_prefix('[').and_then(|rest| rest.split_once(']')))
                .and_then(|(index, rest)| Some((items.get(index.parse::<usize>().ok()?)?, rest))),
            Content::Scalar(_) => None,
        };
        step.map_or(self, |(child, rest)| child.locate(rest))
    }

    /// The node's rough size in memory, in bytes, and its depth.
    fn measure(&self) -> (usize, usize) {
        let add = |(size, depth): (usize, usize), (key, child): (usize, &Self)| {
            let (child_size, child_depth) = child.measure();
            (size + key + child_size, depth.max(child_depth + 1))
        };
        let own = (size_of::<Self>(), 0);
        match &self.content {
            Content::Scalar(value) => (own.0 + value.as_str().map_or(0, str::len), 0),
            Content::List(items) => items.iter().map(|item| (0, item)).fold(own, add),
            Content::Map(entries) => entries.iter().map(|(key, child)| (key.len(), child)).fold(own, add),
        }
    }
}

/// Parses every document that is not empty.
pub fn parse(text: &str) -> Result<Vec<Node>, Mistake> {
    let mut reader = Reader {
        parser: Parser::new_from_str(text.trim_start_matches('\u{feff}')),
        anchors: HashMap::new(),
        copied: 0,
    };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::DocumentStart(_), _) => {
                documents.extend(reader.node(0)?.filter(|node| !matches!(node.content, Content::Scalar(Value::Null))));
            }
            _ => {}
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    copied: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Position), Mistake> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.into())),
            Some(Err(error)) => Err(Mistake { position: (*error.marker()).into(), message: error.info().to_owned() }),
            None => Ok((Event::StreamEnd, Position { line: 1, column: 1 })),
        }
    }

    /// Reads the next node. Returns `None` at the end of the enclosing list or map.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Mistake> {
        let (event, position) = self.next()?;
        let refuse = |message: &str| Err(Mistake { position, message: message.into() });
        let (content, anchor) = match event {
            _ if depth > MAX_DEPTH => return refuse("is nested more than 32 deep"),
            // A tag with nothing after it is more likely to be a password that begins with `!`, so the error does not
            // quote it.
            Event::Scalar(text, ScalarStyle::Plain, _, Some(tag)) if text.is_empty() && !tag.is_yaml_core_schema() => {
                return refuse("this reads as a tag; put quotes around text that begins with `!`");
            }
            Event::Scalar(.., Some(tag)) | Event::SequenceStart(_, Some(tag)) | Event::MappingStart(_, Some(tag))
                if !tag.is_yaml_core_schema() || !TAGS.contains(&tag.suffix.as_str()) =>
            {
                let handle = if tag.is_yaml_core_schema() { "!!" } else { &tag.handle };
                let tag = format!("{handle}{}", tag.suffix);
                return refuse(&format!(
                    "the tag `{tag}` is not supported; put quotes around text that begins with `!`"
                ));
            }
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix == "str");
                (Content::Scalar(if is_text { text.into() } else { plain_scalar(&text) }), anchor)
            }
            Event::SequenceStart(anchor, _) => (
                Content::List(std::iter::from_fn(|| self.node(depth + 1).transpose()).collect::<Result<_, _>>()?),
                anchor,
            ),
            Event::MappingStart(anchor, _) => (Content::Map(self.entries(depth + 1)?), anchor),
            Event::Alias(anchor) => {
                let Some(target) = self.anchors.get(&anchor) else {
                    return refuse("an alias cannot stand inside its own anchor");
                };
                let (size, height) = target.measure();
                self.copied += size;
                if self.copied > MAX_COPIED || depth + height > MAX_DEPTH {
                    return refuse("aliases expand to more than 16 MiB, or more than 32 deep");
                }
                (target.content.clone(), 0)
            }
            _ => return Ok(None),
        };
        let node = Node { position, content };
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn entries(&mut self, depth: usize) -> Result<BTreeMap<String, Node>, Mistake> {
        let mut entries = BTreeMap::new();
        while let Some(key) = self.node(depth)? {
            let name = match &key.content {
                Content::Scalar(Value::String(name)) => name.clone(),
                Content::Scalar(other) => other.to_string(),
                _ => return Err(key.mistake("a key must be a single value")),
            };
            let value = self.node(depth)?.ok_or_else(|| key.mistake("this key has no value"))?;
            if entries.insert(name.clone(), Node { position: key.position, ..value }).is_some() {
                return Err(key.mistake(format!("`{name}` is given twice")));
            }
        }
        if let Some(merge) = entries.remove(MERGE_KEY) {
            let sources = match merge.content {
                Content::List(sources) => sources,
                _ => vec![merge],
            };
            for source in sources {
                let Content::Map(inherited) = source.content else { return Err(source.mistake("`<<` takes maps")) };
                for (name, value) in inherited {
                    entries.entry(name).or_insert(value);
                }
            }
        }
        Ok(entries)
    }
}

fn plain_scalar(text: &str) -> Value {
    match text {
        "" | "~" | "null" => Value::Null,
        "true" => true.into(),
        "false" => false.into(),
        _ => {
            text.parse::<i64>().ok().filter(|number| number.to_string() == text).map_or_else(|| text.into(), Into::into)
        }
    }
}
