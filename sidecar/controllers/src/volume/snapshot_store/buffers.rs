//! Buffers for the chunks of one copy. They are used again, since a chunk is freed on another thread than the one that
//! made it, and mimalloc can leave dozens of such blocks unused before it takes them back.

use hyper::body::Bytes;
use std::sync::{Arc, Mutex};

#[derive(Clone, Default)]
pub struct Buffers(Arc<Mutex<Vec<Vec<u8>>>>);

/// It goes back to its [`Buffers`] when it is dropped.
pub struct Buffer {
    pub bytes: Vec<u8>,
    home: Buffers,
}

impl Buffers {
    /// An empty buffer with at least this capacity.
    pub fn take(&self, capacity: usize) -> Buffer {
        let mut bytes = self.0.lock().expect("no holder panics").pop().unwrap_or_default();
        bytes.clear();
        bytes.reserve_exact(capacity);
        Buffer { bytes, home: self.clone() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.home.0.lock().expect("no holder panics").push(std::mem::take(&mut self.bytes));
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Self {
        Self::from_owner(buffer)
    }
}
