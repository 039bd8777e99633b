//! An object in an S3 bucket, or a folder of them.

use super::web::strong_tag;
use super::{Page, chosen_files};
use crate::checksum::{Checksum, hex_of};
use crate::error::{Error, retrying};
use crate::http;
use crate::listing::{File, Validator};
use davit_fetcher_protocol::{Cause, S3};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::ETAG;
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_REGION: &str = "us-east-1";
/// A signature has only to last until its request has begun.
const SIGNED_FOR: Duration = Duration::from_secs(900);

struct Store {
    client: Client,
    bucket: Bucket,
    credentials: Option<Credentials>,
}

fn credentials(secret: &str) -> Result<Credentials, Error> {
    match secret.splitn(3, ':').collect::<Vec<_>>()[..] {
        [id, key] => Ok(Credentials::new(id, key)),
        [id, key, token] => Ok(Credentials::new_with_token(id, key, token)),
        _ => Err(Error::invalid("its secret must be `ACCESS_KEY_ID:SECRET_ACCESS_KEY`")),
    }
}

fn bucket(source: &S3, region: &str) -> Result<Bucket, Error> {
    let aws = format!("https://s3.{region}.amazonaws.com");
    let mut endpoint = http::parse(source.endpoint.as_ref().unwrap_or(&aws))?;
    let (style, name) = match &source.bucket {
        // AWS's certificate does not cover a bucket whose name has a dot.
        Some(name) if source.endpoint.is_none() && !name.contains('.') => (UrlStyle::VirtualHost, name.clone()),
        Some(name) => (UrlStyle::Path, name.clone()),
        // The library always adds a name to the endpoint, so the host's first label is taken off for it.
        None => {
            let host = endpoint.domain().and_then(|host| host.split_once('.'));
            let (name, rest) = host.ok_or_else(|| Error::invalid("a bucket's host must be a name with a dot in it"))?;
            let (name, rest) = (name.to_owned(), rest.to_owned());
            endpoint.set_host(Some(&rest)).map_err(|why| Error::invalid(why.to_string()))?;
            (UrlStyle::VirtualHost, name)
        }
    };
    Bucket::new(endpoint, style, name, region.to_owned()).map_err(|why| Error::invalid(why.to_string()))
}

/// Whether an object is encrypted in a way that gives it an ETag which only looks like an MD5.
pub fn has_opaque_tag(response: &Response) -> bool {
    http::header(response, "x-amz-server-side-encryption").is_some_and(|method| method.starts_with("aws:kms"))
}

impl Store {
    fn list_request(&self, prefix: &str, token: Option<&str>, most: usize) -> RequestBuilder {
        let mut action = self.bucket.list_objects_v2(self.credentials.as_ref());
        action.with_prefix(prefix);
        action.with_max_keys(most);
        token.into_iter().for_each(|token| action.with_continuation_token(token));
        self.client.get(action.sign(SIGNED_FOR))
    }

    fn object_request(&self, key: &str) -> RequestBuilder {
        self.client.get(self.bucket.get_object(self.credentials.as_ref(), key).sign(SIGNED_FOR))
    }

    /// AWS names a bucket's region in its answer, even when that is a refusal.
    fn region(&self, prefix: &str) -> Result<Option<String>, Error> {
        let response = retrying(|| 0, || Ok(self.list_request(prefix, None, 1).send()?))?;
        let is_word = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        Ok(http::header(&response, "x-amz-bucket-region").filter(is_word).map(Into::into))
    }

    fn file(self: &Arc<Self>, key: String, path: String, size: Option<u64>, etag: Option<&str>) -> File {
        let (store, tag) = (self.clone(), etag.and_then(strong_tag));
        let checksum = tag.as_deref().and_then(|tag| hex_of(32, tag)).map(Checksum::Md5);
        let request = Box::new(move || store.object_request(&key));
        File { path, size, checksum, validator: tag.map(Validator::ETag), request }
    }

    /// The object with this very key. A key that may read it need not be allowed to list the bucket.
    fn object(self: &Arc<Self>, key: &str) -> Result<Option<File>, Error> {
        let response = match http::peek(|| self.object_request(key)) {
            Err(Error { cause: Cause::NotFound | Cause::Denied, .. }) => return Ok(None),
            other => other?,
        };
        let name = key.rsplit('/').next().unwrap_or_default();
        Ok(Some(self.file(key.into(), name.into(), http::range(&response).1, http::header(&response, ETAG))))
    }

    fn page(self: &Arc<Self>, prefix: &str, token: Option<String>) -> Result<Page<String>, Error> {
        let (_, xml) = http::document(|| self.list_request(prefix, token.as_deref(), 1000))?;
        let listed =
            ListObjectsV2::parse_response(&xml).map_err(|_| Error::invalid("it gave no listing of a bucket"))?;
        // A console makes an empty object with such a key to stand for a folder.
        let objects = listed.contents.into_iter().filter(|object| !object.key.ends_with('/'));
        let files = objects.filter_map(|object| {
            let path = object.key.strip_prefix(prefix)?.to_owned();
            Some(self.file(object.key, path, object.size, object.etag.as_deref()))
        });
        Ok(Page { files: files.collect(), next: listed.next_continuation_token })
    }
}

pub fn list(client: &Client, source: &S3, secret: Option<&str>, room: usize) -> Result<Vec<File>, Error> {
    let (key, credentials) = (source.key.as_str(), secret.map(credentials).transpose()?);
    let prefix = if key.is_empty() || key.ends_with('/') { key.to_owned() } else { format!("{key}/") };
    let region = source.region.as_deref().unwrap_or(DEFAULT_REGION);
    let mut store = Store { client: client.clone(), bucket: bucket(source, region)?, credentials };
    if source.region.is_none()
        && let Some(region) = store.region(&prefix)?
    {
        store.bucket = bucket(source, &region)?;
    }
    let store = Arc::new(store);
    if key != prefix
        && source.files.is_empty()
        && let Some(file) = store.object(key)?
    {
        return Ok(vec![file]);
    }
    chosen_files(&source.files, room, |token| store.page(&prefix, token))
}
