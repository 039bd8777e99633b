//! Downloads one file, going on from what an earlier try has left.

use crate::checksum::Checksum;
use crate::error::{Error, retrying};
use crate::listing::{File, Validator};
use crate::sources::{s3, web};
use crate::{http, space};
use davit_fetcher_protocol::{Cause, KeepFree};
use reqwest::blocking::Response;
use reqwest::header::{ETAG, IF_MATCH, IF_UNMODIFIED_SINCE, LAST_MODIFIED, RANGE};
use std::fs;
use std::io::{self, BufWriter, Read};
use std::path::Path;

/// The disk's free space is looked at again after this many bytes.
const BATCH_BYTES: u64 = 16 << 20;

pub fn length(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|metadata| metadata.len())
}

/// Asks for the file from an offset, as it was when it was listed.
fn open(file: &File, offset: u64) -> Result<Response, Error> {
    let request = match &file.validator {
        Some(Validator::ETag(tag)) => (file.request)().header(IF_MATCH, format!("\"{tag}\"")),
        Some(Validator::LastModified(date)) => (file.request)().header(IF_UNMODIFIED_SINCE, date),
        None => (file.request)(),
    };
    let request = if offset > 0 { request.header(RANGE, format!("bytes={offset}-")) } else { request };
    let response = http::successful(request.send()?)?;
    // Not every server heeds the condition.
    let has_changed = match &file.validator {
        Some(Validator::ETag(tag)) => {
            http::header(&response, ETAG).and_then(web::strong_tag).is_some_and(|it| it != *tag)
        }
        Some(Validator::LastModified(date)) => http::header(&response, LAST_MODIFIED).is_some_and(|it| it != date),
        None => false,
    };
    match has_changed {
        true => Err(Error::new(Cause::Unavailable, "the file has changed since it was listed")),
        false => Ok(response),
    }
}

fn append_rest(file: &File, partial: &Path, keep_free: KeepFree) -> Result<(), Error> {
    let output = fs::File::options().create(true).append(true).open(partial)?;
    // A file that has nothing to be known by may have changed since the last try, and may have another size too.
    let (have, listed_size) = (output.metadata()?.len(), file.size.filter(|_| file.content_id().is_some()));
    if listed_size == Some(have) {
        return Ok(());
    }
    let have = if listed_size.is_some_and(|size| have < size) { have } else { 0 };
    let response = open(file, have)?;
    let (start, size) = http::range(&response);
    let start = start.filter(|start| [0, have].contains(start));
    output
        .set_len(start.ok_or_else(|| Error::invalid("the source answered with another range than was asked for"))?)?;

    // One byte past the size is enough to tell that the source sends too much.
    let size = listed_size.or(size);
    let most = size.map_or(u64::MAX, |size| size.saturating_sub(start.unwrap_or(0)).saturating_add(1));
    let (mut body, mut writer) = (response.take(most), BufWriter::with_capacity(1 << 18, &output));
    while io::copy(&mut body.by_ref().take(BATCH_BYTES), &mut writer)? == BATCH_BYTES {
        space::require(partial, BATCH_BYTES.min(body.limit()), keep_free)?;
    }
    writer.into_inner().map_err(io::IntoInnerError::into_error)?;
    match (output.metadata()?.len(), size) {
        (length, Some(size)) if length < size => {
            Err(Error::new(Cause::Unavailable, format!("the source sent {length} of {size} bytes")))
        }
        (length, Some(size)) if length > size => {
            Err(Error::new(Cause::Corrupt, format!("it is larger than the {size} bytes that were listed")))
        }
        _ => Ok(()),
    }
}

fn verify(file: &File, partial: &Path) -> Result<(), Error> {
    let Some(checksum) = &file.checksum else { return Ok(()) };
    let found = checksum.measure(partial)?;
    if found == checksum.hex()
        || matches!(checksum, Checksum::Md5(_)) && s3::has_opaque_tag(&http::peek(&file.request)?)
    {
        return Ok(());
    }
    Err(Error::new(Cause::Corrupt, format!("its {} is {found}, not {}", checksum.name(), checksum.hex())))
}

/// Leaves the whole file at `partial`, verified.
pub fn download(file: &File, partial: &Path, keep_free: KeepFree) -> Result<(), Error> {
    let fetch = || {
        let fetched = retrying(|| length(partial).unwrap_or(0), || append_rest(file, partial, keep_free));
        match fetched.and_then(|()| verify(file, partial)) {
            Err(error) if error.cause == Cause::Corrupt => {
                Err(fs::remove_file(partial).map_or_else(Error::from, |()| error))
            }
            other => other,
        }
    };
    let was_begun = length(partial).is_some_and(|length| length > 0);
    match fetch() {
        // What an earlier run left may be at fault, as after a power cut.
        Err(error) if error.cause == Cause::Corrupt && was_begun => fetch(),
        other => other,
    }
}
