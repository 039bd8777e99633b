//! Files into and out of a container. The edge holds only one window of a file's bytes at a time.

use super::resource::Answer;
use super::table::{Route, routes};
use crate::call::read;
use crate::error::ApiError;
use crate::guest::Guest;
use crate::query::Query;
use crate::upload::{send_body, too_large};
use crate::write::declared_length;
use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::{AppendHeaders, IntoResponse};
use davit_guest_protocol::{FileHead, Request};
use davit_shared::model::access::Scope;
use davit_shared::model::api::{MAX_ARCHIVE_BYTES, MAX_FILE_BYTES, WrittenFile};
use davit_shared::model::spec::{ContainerPath, Invalid};
use davit_shared::store::{Frame, Tag};
use futures_util::stream;

pub fn routes() -> Vec<Route> {
    routes! {
        // A download needs `write` too, since a container's files hold its secrets.
        Scope::Write => [download_file, upload_file],
    }
}

/// Takes `?path=`. If it is missing or wrong, the query will be refused.
pub fn required_path(query: &mut Query) -> String {
    let path: Option<ContainerPath> = query.take("path");
    query.invalid.require(path.is_some(), "path", "is required");
    path.map(|path| path.to_string()).unwrap_or_default()
}

/// As [`required_path`], for a path whose bytes are to be read or written.
fn transferred_path(query: &mut Query) -> String {
    let path = required_path(query);
    let is_virtual = path.parse::<ContainerPath>().is_ok_and(|path| path.is_virtual());
    query.invalid.require(!is_virtual, "path", "is under /proc, /sys or /dev; use exec");
    path
}

pub fn take_mode(octal: Option<String>, invalid: &mut Invalid) -> Option<u32> {
    let mode = u32::from_str_radix(&octal?, 8).ok().filter(|mode| *mode <= 0o777);
    invalid.require(mode.is_some(), "mode", "must be permissions in octal, such as 644 or 755");
    mode
}

/// Download a file
///
/// A download works on a stopped or paused sandbox too. Links are followed. The limit is 100 MiB, except through the gateway.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/files", tag = "sandboxes",
    params(("path" = String, Query, description = "An absolute path, with no `..` in it."),
        ("tar" = Option<bool>, Query, description = "Answer with a tar archive, which may be of a folder.")),
    responses((status = OK, description = "Its bytes", content_type = "application/octet-stream",
        headers(("Davit-File-Size" = u64), ("Davit-File-Mode" = String, description = "In octal.")))))]
async fn download_file(mut guest: Guest) -> Answer {
    let (as_tar, path) = (guest.query.take("tar").unwrap_or(false), transferred_path(&mut guest.query));
    let is_direct = guest.is_direct();
    let mut call = guest.open(Request::Download { path, as_tar }).await?;
    let FileHead { size, mode } = read(&call.next().await?.data)?;
    call.expect_file();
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
        ("davit-file-mode", format!("{mode:o}")),
    ];
    // A Worker sets the length of a body itself.
    let names = [Some("davit-file-size"), is_direct.then_some("content-length")].into_iter().flatten();
    let sizes = AppendHeaders(names.filter_map(|name| Some((name, size?.to_string()))));
    Ok((headers, sizes, Body::from_stream(pieces)).into_response())
}

/// Upload a file
///
/// Nothing is written unless the whole file arrives. An existing file keeps its owner and mode, and links are
/// followed. A new file, and any folder that is made for it, belongs to the container's user.
/// An upload works on a stopped or paused sandbox too. The limit is 100 MiB, except through the gateway.
#[utoipa::path(put, path = "/v1/sandboxes/{id}/files", tag = "sandboxes",
    params(("path" = String, Query, description = "An absolute path, with no `..` in it."),
        ("mode" = Option<String>, Query, description = "In octal. By default a file keeps its mode, and a new one has 644."),
        ("tar" = Option<bool>, Query, description = "The body is a tar archive, to be unpacked into the folder at `path`.")),
    request_body(content_type = "application/octet-stream", description = "Its bytes"),
    responses((status = OK, description = "It is written", body = WrittenFile)))]
async fn upload_file(mut guest: Guest, body: Body) -> Result<Json<WrittenFile>, ApiError> {
    let query = &mut guest.query;
    let (mode, is_tar) = (take_mode(query.take("mode"), &mut query.invalid), query.take("tar").unwrap_or(false));
    let (path, invalid) = (transferred_path(query), &mut query.invalid);
    invalid.require(!is_tar || mode.is_none(), "mode", "cannot be given with `tar`, whose entries have their own");
    let names_folder = path.parse::<ContainerPath>().is_ok_and(|path| path.names_folder());
    invalid.require(is_tar || !names_folder, "path", "must name a file, not a folder");
    let is_form =
        guest.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/"));
    invalid.require(!is_form, "Content-Type", "the body must be the file itself, not a form");
    let (upload, limit) = match is_tar {
        true => (Request::Unpack { path: path.clone() }, MAX_ARCHIVE_BYTES),
        false => (Request::Upload { path: path.clone(), mode }, MAX_FILE_BYTES),
    };
    let limit = if guest.is_direct() { u64::MAX } else { limit };
    if declared_length(&guest.headers).is_some_and(|length| length > limit) {
        return Err(too_large());
    }
    let size = send_body(body, guest.open(upload).await?, limit).await?;
    Ok(Json(WrittenFile { path, size }))
}
