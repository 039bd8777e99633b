//! The guest's ends of a pipe or a terminal.

use rustix::io::Errno;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use tokio::io::Interest;
use tokio::net::unix::pipe;

const READ_BYTES: usize = 32 * 1024;

pub struct Reader(pipe::Receiver);

pub struct Writer(pipe::Sender);

impl Reader {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        pipe::Receiver::from_owned_fd_unchecked(descriptor).map(Self)
    }

    /// What can be read at once. Empty at the end of the output.
    pub fn try_read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(READ_BYTES);
        match rustix::io::read(&self.0, rustix::buffer::spare_capacity(&mut bytes)) {
            // A terminal gives this error once no process has it open.
            Ok(_) | Err(Errno::IO) => Ok(bytes),
            Err(error) => Err(error.into()),
        }
    }

    /// Waits until `attempt` does not fail with `WouldBlock`.
    pub async fn when_readable<T>(&self, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
        loop {
            // A process that prints without end must not keep the guest's other requests from running.
            tokio::task::consume_budget().await;
            let ready = self.0.ready(Interest::READABLE).await?;
            match self.0.try_io(&attempt) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && !ready.is_read_closed() => {}
                done => return done,
            }
        }
    }

    /// Empty at the end of the output. Nothing is lost if the future is dropped.
    pub async fn read(&self) -> Vec<u8> {
        self.when_readable(|| self.try_read()).await.unwrap_or_default()
    }
}

impl Writer {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        pipe::Sender::from_owned_fd_unchecked(descriptor).map(Self)
    }

    /// Writes from the front of `bytes`, and leaves there what has not been written.
    pub async fn write_all(&self, bytes: &mut &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            // A terminal that no process has open stays "ready", and takes nothing.
            if self.0.ready(Interest::WRITABLE).await?.is_write_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            match self.0.try_write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => *bytes = &bytes[written?..],
            }
        }
        Ok(())
    }
}

impl AsFd for Reader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Writer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
