//! Bounds what a tool answers with, since all of it goes into an agent's context.

use std::collections::VecDeque;

const END_BYTES: usize = 8 * 1024;
pub const PAGE_BYTES: usize = 32 * 1024;

/// The two ends of some output. A command's first lines say what it did, and its last say why it failed.
#[derive(Default)]
pub struct Excerpt {
    start: Vec<u8>,
    end: VecDeque<u8>,
    left_out: usize,
}

impl Excerpt {
    pub fn of(bytes: &[u8]) -> Self {
        let mut excerpt = Self::default();
        excerpt.push(bytes);
        excerpt
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (start, rest) = bytes.split_at(bytes.len().min(END_BYTES - self.start.len()));
        self.start.extend(start);
        self.end.extend(rest);
        self.left_out += self.end.drain(..self.end.len().saturating_sub(END_BYTES)).len();
    }

    pub fn text(self) -> String {
        let gap = if self.left_out > 0 { format!("\n[{} bytes are left out]\n", self.left_out) } else { String::new() };
        String::from_utf8_lossy(&[self.start, gap.into(), self.end.into()].concat()).into()
    }
}

/// The text at the start of `bytes`, up to a page's worth and with no character cut. `None` if it is not UTF-8.
pub fn first_page(bytes: &[u8]) -> Option<&str> {
    match str::from_utf8(&bytes[..bytes.len().min(PAGE_BYTES)]) {
        Err(cut) if cut.error_len().is_none() && bytes.len() > PAGE_BYTES => {
            str::from_utf8(&bytes[..cut.valid_up_to()]).ok()
        }
        whole => whole.ok(),
    }
}
