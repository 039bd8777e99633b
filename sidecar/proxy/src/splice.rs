//! Passes a connection's bytes on, through a pipe where it can, so that they are never copied out of the kernel.
//!
//! Linux limits pipes' buffers by user, and the proxy is the same user as containers' root. So it makes a few pipes as it
//! starts, and a connection borrows one only while it has bytes on their way. With none free, the bytes are copied.

use std::io;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

const BUFFER_BYTES: usize = 64 * 1024;

pub use pipes::make_pipes;

#[cfg(target_os = "linux")]
mod pipes {
    use rustix::fd::OwnedFd;
    use rustix::io::Errno;
    use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
    use std::io;
    use std::sync::Mutex;
    use tokio::io::Interest;
    use tokio::net::TcpStream;

    const PIPES: usize = 16;
    const PIPE_BYTES: usize = 1 << 20;

    /// Each pipe's two ends, while it is empty and not borrowed.
    static FREE: Mutex<Vec<(OwnedFd, OwnedFd)>> = Mutex::new(Vec::new());

    fn give(pipe: (OwnedFd, OwnedFd)) {
        FREE.lock().expect("no holder panics").push(pipe);
    }

    fn make_pipe() {
        let pipe = pipe_with(PipeFlags::NONBLOCK).ok();
        pipe.filter(|(end, _)| fcntl_setpipe_size(end, PIPE_BYTES).is_ok()).into_iter().for_each(give);
    }

    pub fn make_pipes() {
        (0..PIPES).for_each(|_| make_pipe());
    }

    /// A pipe that may hold a connection's bytes. It is never lent again: another is made in its place.
    struct Borrowed(Option<(OwnedFd, OwnedFd)>);

    impl Drop for Borrowed {
        fn drop(&mut self) {
            if self.0.take().is_some() {
                make_pipe();
            }
        }
    }

    /// Passes on what `from` has ready, and answers with how much that was. `None` if no pipe is free, or nothing came:
    /// only a read tells the end of the stream from a byte of urgent data, which `splice` stops at.
    pub async fn pass(from: &TcpStream, to: &TcpStream) -> Option<io::Result<usize>> {
        let mut borrowed = Borrowed(FREE.lock().expect("no holder panics").pop());
        let (out, into) = borrowed.0.as_ref()?;
        let filled = match splice(from, None, into, None, PIPE_BYTES, SpliceFlags::NONBLOCK) {
            Err(Errno::AGAIN) => 0,
            Err(error) => return Some(Err(error.into())),
            Ok(filled) => filled,
        };
        let mut left = filled;
        while left > 0 {
            match to
                .async_io(Interest::WRITABLE, || Ok(splice(out, None, to, None, left, SpliceFlags::NONBLOCK)?))
                .await
            {
                Ok(sent) => left -= sent,
                Err(error) => return Some(Err(error)),
            }
        }
        borrowed.0.take().into_iter().for_each(give);
        (filled > 0).then_some(Ok(filled))
    }
}

/// Nodes run Linux. This only lets the workspace build elsewhere.
#[cfg(not(target_os = "linux"))]
mod pipes {
    pub fn make_pipes() {}

    pub async fn pass(_: &super::TcpStream, _: &super::TcpStream) -> Option<std::io::Result<usize>> {
        None
    }
}

async fn copy(from: &ReadHalf<'_>, to: &mut WriteHalf<'_>) -> io::Result<usize> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    from.try_read_buf(&mut buffer)?;
    to.write_all(&buffer).await.map(|()| buffer.len())
}

async fn one_way(from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
    // Only a connection that carries a lot borrows a pipe.
    let mut is_busy = false;
    loop {
        from.readable().await?;
        let spliced = if is_busy { pipes::pass(from.as_ref(), to.as_ref()).await } else { None };
        let passed = match spliced {
            Some(passed) => passed,
            None => copy(&from, &mut to).await,
        };
        match passed {
            Ok(0) => return to.shutdown().await,
            Ok(bytes) => is_busy = bytes >= BUFFER_BYTES / 4,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// Ends when both ends have closed, or either has failed.
pub async fn both_ways(client: &mut TcpStream, server: &mut TcpStream) -> io::Result<()> {
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::try_join!(one_way(from_client, to_server), one_way(from_server, to_client)).map(drop)
}
