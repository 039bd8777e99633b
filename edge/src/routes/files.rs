//! Files into and out of a sandbox. The edge holds only one window of a file's bytes at a time.

use super::resource::Answer;
use super::table::{Route, routes};
use crate::auth::Session;
use crate::call::{Dialler, OpenCall};
use crate::error::ApiError;
use crate::query::{Query, Target};
use crate::write::declared_length;
use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::IntoResponse;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{MAX_ARCHIVE_BYTES, MAX_FILE_BYTES, WrittenFile};
use davit_shared::model::spec::{ContainerPath, Invalid};
use davit_shared::store::{Call, Callee, FileHead, Frame, Pipe, Tag};
use futures_util::{StreamExt, stream};

/// A batch is half of the pipe's window, so that the sidecar can take one batch while the next is sent.
const BATCH_BYTES: usize = Pipe::WINDOW as usize / 2 - 4096;

pub fn routes() -> Vec<Route> {
    routes! {
        // A download needs `write` too, since a container's files hold its secrets.
        Scope::Write => [download_file, upload_file],
    }
}

fn finish_with_path(mut query: Query) -> Result<ContainerPath, ApiError> {
    let path: Option<ContainerPath> = query.take("path");
    query.invalid.require(
        !path.as_ref().is_some_and(ContainerPath::is_virtual),
        "path",
        "is under /proc, /sys or /dev; use exec",
    );
    query.finish()?;
    path.ok_or_else(|| ApiError::bad_parameter(Invalid::at("path", "is required")))
}

/// Download a file
///
/// A download works on a stopped or paused sandbox too. Links are followed. The limit is 100 MiB.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/files", tag = "sandboxes",
    params(("path" = String, Query, description = "An absolute path, with no `..` in it."),
        ("tar" = Option<bool>, Query, description = "Answer with a tar archive, which may be of a folder.")),
    responses((status = OK, description = "Its bytes", content_type = "application/octet-stream",
        headers(("Davit-File-Size" = u64), ("Davit-File-Mode" = String, description = "In octal.")))))]
async fn download_file(session: Session, dialler: Dialler, Target(target): Target, uri: Uri) -> Answer {
    let mut query = Query::of(&uri);
    let as_tar = query.take("tar").unwrap_or(false);
    let path = finish_with_path(query)?;
    let mut call = dialler.open(&session, &Callee::sandbox(target), &Call::Download { path, as_tar }).await?;
    let FileHead { size, mode } = call.next().await?.parse()?;
    let pieces = stream::try_unfold(call, async |mut call| match call.next().await {
        Ok(Frame { tag: Tag::End, .. }) => Ok(None),
        Ok(frame) => Ok(Some((frame.data, call))),
        Err(error) => Err(error.problem().detail),
    });
    // These headers keep a browser from showing a sandbox's file as one of the API's own pages.
    let headers = [
        (header::CONTENT_TYPE.as_str(), "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION.as_str(), "attachment".into()),
        (header::X_CONTENT_TYPE_OPTIONS.as_str(), "nosniff".into()),
        (header::CACHE_CONTROL.as_str(), "no-store".into()),
        ("davit-file-size", size.to_string()),
        ("davit-file-mode", format!("{mode:o}")),
    ];
    Ok((headers, Body::from_stream(pieces)).into_response())
}

fn too_large() -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "file_too_large", "the limit for a file is 100 MiB")
}

/// Upload a file
///
/// Nothing is written unless the whole file arrives. An existing file keeps its owner and mode, and links are
/// followed. A new file, and any folder that is made for it, belongs to the container's user.
/// An upload works on a stopped or paused sandbox too. The limit is 100 MiB.
#[utoipa::path(put, path = "/v1/sandboxes/{id}/files", tag = "sandboxes",
    params(("path" = String, Query, description = "An absolute path, with no `..` in it."),
        ("mode" = Option<String>, Query, description = "In octal. By default a file keeps its mode, and a new one has 644."),
        ("tar" = Option<bool>, Query, description = "The body is a tar archive, to be unpacked into the folder at `path`.")),
    request_body(content_type = "application/octet-stream", description = "Its bytes"),
    responses((status = OK, description = "It is written", body = WrittenFile)))]
async fn upload_file(
    session: Session,
    dialler: Dialler,
    Target(target): Target,
    headers: HeaderMap,
    uri: Uri,
    body: Body,
) -> Result<Json<WrittenFile>, ApiError> {
    let mut query = Query::of(&uri);
    let parse = |octal: String| u32::from_str_radix(&octal, 8).ok().filter(|mode| *mode <= 0o777);
    let mode = query.take("mode").map(parse);
    query.invalid.require(mode != Some(None), "mode", "must be permissions in octal, such as 644 or 755");
    let is_tar = query.take("tar").unwrap_or(false);
    query.invalid.require(
        !is_tar || mode.is_none(),
        "mode",
        "cannot be given with `tar`, whose entries have their own",
    );
    let path = finish_with_path(query)?;
    if path.names_folder() && !is_tar {
        return Err(ApiError::bad_parameter(Invalid::at("path", "must name a file, not a folder")));
    }
    if headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
        return Err(ApiError::bad_parameter(Invalid::at(
            "Content-Type",
            "the body must be the file itself, not a form",
        )));
    }
    let (upload, limit) = match is_tar {
        true => (Call::Unpack { path: path.clone() }, MAX_ARCHIVE_BYTES),
        false => (Call::Upload { path: path.clone(), mode: mode.flatten() }, MAX_FILE_BYTES),
    };
    if declared_length(&headers).is_some_and(|length| length > limit) {
        return Err(too_large());
    }
    let mut call = dialler.open(&session, &Callee::sandbox(target), &upload).await?;
    let size = pass_on(body, &mut call, limit).await;
    if size.is_err() {
        call.close();
    }
    let size = size?;
    call.next().await?;
    Ok(Json(WrittenFile { path: path.to_string(), size }))
}

async fn pass_on(body: Body, call: &mut OpenCall, limit: u64) -> Result<u64, ApiError> {
    let (mut pieces, mut batch, mut size) = (body.into_data_stream(), Vec::new(), 0);
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|why| ApiError::new(StatusCode::BAD_REQUEST, "body_incomplete", why.to_string()))?;
        size += piece.len() as u64;
        if size > limit {
            return Err(too_large());
        }
        batch.extend_from_slice(&piece);
        if batch.len() >= BATCH_BYTES
            && !call.send(&[Frame { tag: Tag::Data, data: std::mem::take(&mut batch) }]).await?
        {
            return Ok(size);
        }
    }
    call.send(&[Frame { tag: Tag::Data, data: batch }, Frame::json(Tag::End, &())]).await?;
    Ok(size)
}
