//! The route `/files`, which streams a file of any size either way.

use super::Sandbox;
use super::error::{Error, invalid};
use super::filesystem::request;
use crate::connect::Admitted;
use async_compression::tokio::bufread::GzipDecoder;
use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use davit_edge::read_from_guest as read;
use davit_guest_protocol::envd::{Entry, METADATA_PREFIX, Metadata, Operation};
use davit_guest_protocol::{FileHead, Frame, MAX_FRAME_BYTES, MAX_MESSAGE_BYTES, Tag};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use hyper::Uri;
use hyper::header::{self, HeaderMap};
use serde::{Deserialize, Serialize};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio_util::io::{ReaderStream, StreamReader};

/// E2B's limit on a file's metadata, which is what most filesystems hold beside a file.
const MAX_METADATA_BYTES: usize = 4096;
const MAX_UNWANTED_BYTES: usize = 64 * 1024 * 1024;
/// How much of a form may be held while the end of a part's headers is looked for.
const MAX_UNPARSED_BYTES: usize = 2 * 1024 * 1024;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Parameters {
    pub path: String,
    pub username: String,
    pub signature: Option<String>,
    pub signature_expiration: Option<i64>,
}

impl Parameters {
    pub fn of(uri: &Uri) -> Result<Self, Error> {
        serde_urlencoded::from_str(uri.query().unwrap_or_default()).map_err(|why| invalid(format!("the query: {why}")))
    }

    fn user(&self) -> Option<String> {
        Some(self.username.clone()).filter(|name| !name.is_empty())
    }
}

pub async fn download(Extension(sandbox): Sandbox, uri: Uri) -> Result<Response, Error> {
    let parameters = Parameters::of(&uri)?;
    let kind = mime_guess::from_path(&parameters.path).first_or_octet_stream().to_string();
    let mut call = sandbox.call(request(parameters.user(), parameters.path, Operation::Read), None).await?;
    let FileHead { size, .. } = read(&call.next().await?.data)?;
    let pieces = stream::try_unfold(call, async |mut call| {
        let Frame { tag, data } = call.next().await.map_err(|error| io::Error::other(error.message))?;
        Ok::<_, io::Error>((tag == Tag::Data).then_some((data, call)))
    });
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_LENGTH, size.unwrap_or_default().to_string()),
        // Every sandbox's files may be under one host name, so a page among them gets an origin of its own.
        (header::CONTENT_SECURITY_POLICY, "sandbox allow-scripts allow-downloads".into()),
    ];
    Ok((headers, Body::from_stream(pieces)).into_response())
}

#[derive(Serialize)]
pub struct Written {
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    path: String,
    #[serde(skip_serializing_if = "Metadata::is_empty")]
    metadata: Metadata,
}

fn metadata(headers: &HeaderMap) -> Result<Metadata, Error> {
    let (mut metadata, mut bytes) = (Metadata::new(), 0);
    for (name, value) in headers {
        let Some(key) = name.as_str().strip_prefix("x-metadata-") else { continue };
        let value = value.to_str().map_err(|_| invalid(format!("{name}: must be printable ASCII")))?;
        bytes += METADATA_PREFIX.len() + key.len() + value.len();
        metadata.entry(key.into()).or_insert_with(|| value.into());
    }
    if bytes > MAX_METADATA_BYTES { Err(invalid("a file may have 4 KiB of metadata")) } else { Ok(metadata) }
}

fn decoded(headers: &HeaderMap, body: Body) -> Result<BoxStream<'static, io::Result<Bytes>>, Error> {
    let bytes = body.into_data_stream().map_err(io::Error::other);
    match headers.get(header::CONTENT_ENCODING).map(|encoding| encoding.as_bytes()) {
        None | Some(b"identity") => Ok(bytes.boxed()),
        Some(b"gzip") => {
            let mut decoder = GzipDecoder::new(StreamReader::new(bytes));
            decoder.multiple_members(true);
            Ok(ReaderStream::with_capacity(decoder, MAX_FRAME_BYTES).boxed())
        }
        Some(_) => Err(invalid("Content-Encoding: must be `gzip` or `identity`")),
    }
}

/// Paces a form's bytes for `multer`. It would otherwise hold all that is ready, and it takes a form that comes together with
/// its end for one that is cut short. `unparsed` counts the bytes since the reader last set it to zero.
fn one_at_a_time(
    body: BoxStream<'static, io::Result<Bytes>>,
    unparsed: Arc<AtomicUsize>,
) -> impl Stream<Item = io::Result<Bytes>> {
    stream::try_unfold((body, unparsed), async |(mut body, unparsed)| {
        tokio::task::yield_now().await;
        let Some(piece) = body.try_next().await? else { return Ok(None) };
        if unparsed.fetch_add(piece.len(), Ordering::Relaxed) > MAX_UNPARSED_BYTES {
            return Err(io::Error::other("a part's headers have no end"));
        }
        Ok(Some((piece, (body, unparsed))))
    })
}

struct Upload<'a> {
    sandbox: &'a Admitted,
    user: Option<String>,
    metadata: Metadata,
}

impl Upload<'_> {
    /// Nothing is written unless all the content arrives.
    async fn write<E: ToString>(
        &self,
        path: String,
        mut content: impl Stream<Item = Result<Bytes, E>> + Unpin,
    ) -> Result<Written, Error> {
        if path.is_empty() {
            return Err(invalid("path: is required"));
        }
        let write = request(self.user.clone(), path, Operation::Write { metadata: self.metadata.clone() });
        let mut call = self.sandbox.call(write, None).await?;
        // After a refusal some more is read, since a client that is cut off as it sends never sees the answer.
        let mut unwanted = 0;
        while unwanted < MAX_UNWANTED_BYTES
            && let Some(piece) = content.try_next().await.map_err(invalid)?
        {
            let length = piece.len();
            if unwanted > 0 || !call.put(&Frame { tag: Tag::Data, data: piece.into() }).await? {
                unwanted += length;
            }
        }
        call.put(&Frame::end()).await?;
        let Entry { name, path, metadata, .. } = call.answer().await?;
        Ok(Written { name, kind: "file", path, metadata })
    }

    /// A part's file name is its path, unless the query has one.
    async fn write_form(
        &self,
        path: &str,
        boundary: String,
        body: BoxStream<'static, io::Result<Bytes>>,
    ) -> Result<Vec<Written>, Error> {
        let unparsed = Arc::new(AtomicUsize::new(0));
        let body = one_at_a_time(body, unparsed.clone());
        let (mut form, mut written, mut answer_bytes) = (multer::Multipart::new(body, boundary), Vec::new(), 0);
        while let Some(part) = form.next_field().await.map_err(invalid)? {
            match (part.name(), written.len()) {
                (_, count) if answer_bytes > MAX_MESSAGE_BYTES => {
                    return Err(invalid(format!("the form has too many files; its first {count} were written")));
                }
                (Some("file"), 1..) if !path.is_empty() => {
                    return Err(invalid("path: is for one file, and there are more"));
                }
                (Some("file"), _) => {}
                _ => return Err(invalid("each part of the form must be called `file`")),
            }
            let own_path = if path.is_empty() { part.file_name().unwrap_or_default() } else { path }.to_owned();
            unparsed.store(0, Ordering::Relaxed);
            let file = self.write(own_path, part.inspect(|_| unparsed.store(0, Ordering::Relaxed))).await?;
            answer_bytes += serde_json::json!(file).to_string().len();
            written.push(file);
        }
        Ok(written)
    }
}

pub async fn upload(
    Extension(sandbox): Sandbox,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Vec<Written>>, Error> {
    let (parameters, body) = (Parameters::of(&uri)?, decoded(&headers, body)?);
    let upload = Upload { sandbox: &sandbox, user: parameters.user(), metadata: metadata(&headers)? };
    let kind = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    Ok(Json(match kind.split(';').next() {
        Some("application/octet-stream") => vec![upload.write(parameters.path, body).await?],
        _ => {
            let wrong = |_| invalid("Content-Type: must be application/octet-stream or multipart/form-data");
            upload.write_form(&parameters.path, multer::parse_boundary(kind).map_err(wrong)?, body).await?
        }
    }))
}
