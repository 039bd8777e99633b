//! The pieces that a call is made of, between the guest and its host, and through Redis.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Larger data is sent as several frames.
pub const MAX_FRAME_BYTES: usize = 63 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Tag {
    /// Input, a file, or a part of a message in JSON.
    Data = b'd',
    Stdout = b'o',
    Stderr = b'e',
    /// JSON: the call is under way, and this describes what follows.
    Head = b'h',
    /// JSON: the last frame of a side that has succeeded.
    End = b'.',
    /// JSON: the last frame of a server that has failed.
    Error = b'!',
    /// Some output is missing here. For a process, the frame has the [`crate::Position`] at which its output goes on.
    Gap = b'g',
    /// A [`crate::FileEvent`].
    Event = b'v',
    /// A [`crate::TerminalSize`], from a host that follows a process.
    Resize = b'r',
}

impl Tag {
    /// `None` for a tag from a later release.
    pub fn from_byte(byte: u8) -> Option<Self> {
        use Tag::{Data, End, Error, Event, Gap, Head, Resize, Stderr, Stdout};
        [Data, Stdout, Stderr, Head, End, Error, Gap, Event, Resize].into_iter().find(|tag| *tag as u8 == byte)
    }

    /// Whether a frame has plain bytes, which may be joined with those of its neighbour.
    pub fn has_bytes(self) -> bool {
        matches!(self, Self::Data | Self::Stdout | Self::Stderr)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub tag: Tag,
    pub data: Vec<u8>,
}

impl Frame {
    pub fn json(tag: Tag, value: &impl Serialize) -> Self {
        Self { tag, data: serde_json::to_vec(value).expect("a frame is plain data") }
    }

    /// An `End` with nothing to say.
    pub fn end() -> Self {
        Self::json(Tag::End, &())
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.data)
    }
}
