//! The end of some output, in bounded memory.

use davit_runtime::{Fault, Printed};
use futures_util::TryStreamExt;

pub struct Tail {
    bytes: Vec<u8>,
    limit: usize,
    seen: usize,
}

impl Tail {
    pub fn of(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit, seen: 0 }
    }

    pub fn push(&mut self, more: &[u8]) {
        self.seen += more.len();
        self.bytes.extend_from_slice(more);
        // The buffer is not trimmed at each push, which would move all the kept bytes each time.
        if self.bytes.len() > 2 * self.limit {
            self.bytes.drain(..self.bytes.len() - self.limit);
        }
    }

    pub fn is_cut(&self) -> bool {
        self.seen > self.limit
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.bytes.len().saturating_sub(self.limit)..]
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    /// Reads the output to its end, taking stdout and stderr together.
    pub async fn fill(&mut self, mut output: Printed) -> Result<(), Fault> {
        while let Some(frame) = output.try_next().await? {
            self.push(&frame.data);
        }
        Ok(())
    }
}
