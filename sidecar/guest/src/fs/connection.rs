//! The connection to the host, for a thread that blocks.

use super::failed_at;
use crate::server::Outcome;
use davit_guest_protocol::Tag;
use davit_guest_protocol::channel::{Receiver, Sender};
use std::io::{self, Write};
use std::path::Path;
use tokio::runtime::Handle;

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    Handle::current().block_on(future)
}

/// Sends what is written to it as `Data`.
pub struct DataWriter<'a>(pub &'a Sender);

impl Write for DataWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        block_on(self.0.send(Tag::Data, bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes all the host's input to `file`, which is to become `path`. Fails unless all of it arrives.
pub fn receive_into(mut file: impl Write, path: &Path, mut receiver: Receiver) -> Outcome {
    while let Some(piece) = block_on(receiver.receive_data())? {
        file.write_all(&piece).map_err(failed_at(path))?;
    }
    Ok(())
}
