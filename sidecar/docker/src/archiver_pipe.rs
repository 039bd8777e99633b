//! The messages on a running archiver's stdin and stdout.

use davit_archiver::{MAX_MESSAGE_BYTES, Reply, decode, encode};
use davit_runtime::{Fault, FaultKind};
use futures_util::future::{Either, select};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;
use std::collections::VecDeque;
use std::io;
use std::pin::{Pin, pin};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::codec::LengthDelimitedCodec;

pub struct Pipe {
    input: Pin<Box<dyn AsyncWrite + Send>>,
    output: BoxStream<'static, io::Result<Reply>>,
    /// The replies that came while a request was being sent.
    early: VecDeque<Reply>,
}

fn gone(error: io::Error) -> Fault {
    Fault::new(FaultKind::Engine, format!("its archiver has ended, perhaps for lack of memory: {error}"))
}

async fn next(output: &mut BoxStream<'static, io::Result<Reply>>) -> Result<Reply, Fault> {
    output.next().await.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into())).map_err(gone)
}

impl Pipe {
    pub fn new(input: Pin<Box<dyn AsyncWrite + Send>>, output: impl AsyncRead + Send + 'static) -> Self {
        let messages = LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_read(output);
        let output = messages.and_then(async |message| decode(&message)).fuse().boxed();
        Self { input, output, early: VecDeque::new() }
    }

    /// Sends the request that `request` gives. Replies are read all the while, since one that is left unread can stall
    /// the whole SSH connection, and so the request too.
    pub async fn send(&mut self, request: impl Future<Output = Result<impl Serialize, Fault>>) -> Result<(), Fault> {
        let Self { input, output, early } = self;
        let mut write = pin!(async {
            let message = encode(&request.await?);
            input.write_all(&message).await.map_err(gone)?;
            input.flush().await.map_err(gone)
        });
        loop {
            match select(&mut write, pin!(next(output))).await {
                Either::Left((written, _)) => return written,
                Either::Right((reply, _)) => early.push_back(reply?),
            }
        }
    }

    pub async fn receive(&mut self) -> Result<Reply, Fault> {
        match self.early.pop_front() {
            Some(reply) => Ok(reply),
            None => next(&mut self.output).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;
    use futures_util::future::join;
    use std::task::{Context, Waker};
    use tokio::io::{AsyncReadExt, duplex, split};

    #[test]
    fn a_request_gets_through_to_an_archiver_that_reads_nothing_until_its_replies_are_read() {
        let (ours, mut theirs) = duplex(8);
        let (output, input) = split(ours);
        let (mut pipe, request) = (Pipe::new(Box::pin(input), output), vec![7_u8; 100]);
        let replies = [encode(&Reply::Working).repeat(20), encode(&Reply::Done)].concat();
        let archiver = async {
            theirs.write_all(&replies).await.unwrap();
            theirs.read_exact(&mut vec![0; encode(&request).len()]).await.unwrap();
        };
        let mut both = join(pipe.send(async { Ok(&request) }), archiver).boxed();
        let sent = (0..1000).any(|_| both.poll_unpin(&mut Context::from_waker(Waker::noop())).is_ready());
        assert!(sent, "the two wait for each other");
        drop(both);
        let received: Vec<_> = std::iter::from_fn(|| pipe.receive().now_or_never()?.ok()).collect();
        assert!(matches!(received[..], [.., Reply::Done]) && received.len() == 21);
    }
}
