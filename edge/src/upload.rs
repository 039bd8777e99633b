//! Sends a request's body as a call's input.

use crate::call::OpenCall;
use crate::error::ApiError;
use axum::body::{Body, BodyDataStream};
use axum::http::StatusCode;
use davit_guest_protocol::MAX_FRAME_BYTES;
use davit_shared::store::{Frame, Pipe, Tag};
use futures_util::StreamExt;
use futures_util::future::{Either, select};
use std::pin::pin;

pub fn too_large() -> ApiError {
    ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "file_too_large",
        "the limit for a file is 100 MiB; the gateway has no limit",
    )
}

/// A body, and what has been read of it and not yet sent.
struct Incoming {
    pieces: BodyDataStream,
    limit: u64,
    batch: Vec<u8>,
    size: u64,
    is_over: bool,
}

impl Incoming {
    /// Reads until the batch has this many bytes, or the body ends. Nothing is lost if the future is dropped.
    async fn gather(&mut self, bytes: usize) -> Result<(), ApiError> {
        // A `Vec` that is left to grow would take up to twice the batch, of a Worker's 128 MB.
        self.batch.reserve_exact((bytes + MAX_FRAME_BYTES).saturating_sub(self.batch.len()));
        while !self.is_over && self.batch.len() < bytes {
            let piece = self.pieces.next().await.transpose();
            let piece =
                piece.map_err(|why| ApiError::new(StatusCode::BAD_REQUEST, "body_incomplete", why.to_string()))?;
            self.is_over = piece.is_none();
            let piece = piece.unwrap_or_default();
            self.size += piece.len() as u64;
            if self.size > self.limit {
                return Err(too_large());
            }
            self.batch.extend_from_slice(&piece);
        }
        Ok(())
    }

    /// What arrives during one write goes together in the next. So batches grow with the distance to Redis, and a slow
    /// client's bytes are not kept back.
    async fn pass_on(&mut self, call: &mut OpenCall) -> Result<(), ApiError> {
        loop {
            self.gather(Pipe::SMALLEST_BATCH).await?;
            if self.is_over {
                return call.send_whole(std::mem::take(&mut self.batch)).await;
            }
            call.expect_file();
            let (frames, most) =
                ([Frame { tag: Tag::Data, data: std::mem::take(&mut self.batch) }], call.batch_bytes());
            let wants_more = match select(pin!(call.send(&frames)), pin!(self.gather(most))).await {
                Either::Left((sent, _)) => sent?,
                Either::Right((gathered, sending)) => sending.await.and_then(|sent| gathered.map(|()| sent))?,
            };
            if !wants_more {
                return Ok(());
            }
        }
    }
}

/// Sends the body, and waits for the call's end. Returns the body's size.
pub async fn send_body(body: Body, mut call: OpenCall, limit: u64) -> Result<u64, ApiError> {
    let mut incoming = Incoming { pieces: body.into_data_stream(), limit, batch: Vec::new(), size: 0, is_over: false };
    incoming.pass_on(&mut call).await.inspect_err(|_| call.close())?;
    while call.next().await?.tag != Tag::End {}
    Ok(incoming.size)
}
