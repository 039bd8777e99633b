//! A repository on Hugging Face, at one commit.

use super::{Page, chosen_files};
use crate::checksum::{Checksum, hex_of};
use crate::error::Error;
use crate::http;
use crate::listing::File;
use davit_fetcher_protocol::HuggingFace;
use reqwest::Url;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::{HeaderMap, LINK};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::sync::Arc;

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct TreeEntry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    size: Option<u64>,
    /// For a large file, this is the id of its pointer.
    oid: String,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

struct Hub {
    client: Client,
    token: Option<String>,
    /// The URL under which the commit's files are, once the commit is known.
    files: Url,
}

fn next_page(headers: &HeaderMap, page: &Url) -> Result<Option<Url>, Error> {
    let links = headers.get_all(LINK).iter().flat_map(|links| links.to_str().unwrap_or_default().split('<'));
    let mut links = links.filter_map(|link| link.split_once('>'));
    // The token goes with the request, so the next page must be on the same host.
    let on_same_host = |(url, _)| {
        let next = page.join(url).ok().filter(|next| next.origin() == page.origin());
        next.ok_or_else(|| Error::invalid("its listing goes on at another host"))
    };
    links.find(|(_, rest)| rest.replace('"', "").contains("rel=next")).map(on_same_host).transpose()
}

impl Hub {
    fn request(&self, url: Url) -> RequestBuilder {
        self.token.iter().fold(self.client.get(url), RequestBuilder::bearer_auth)
    }

    fn read<T: DeserializeOwned>(&self, url: &Url) -> Result<(HeaderMap, T), Error> {
        let (headers, json) = http::document(|| self.request(url.clone()))?;
        Ok((headers, serde_json::from_str(&json).map_err(|_| Error::invalid("its answer is not Hugging Face's"))?))
    }

    fn file(self: &Arc<Self>, TreeEntry { path, size, oid, lfs, .. }: TreeEntry) -> File {
        let checksum = match lfs {
            Some(LargeFile { oid }) => hex_of(64, &oid).map(Checksum::Sha256),
            None => hex_of(40, &oid).map(Checksum::GitBlob),
        };
        let (hub, own_path) = (self.clone(), path.clone());
        let request = Box::new(move || hub.request(http::join(&hub.files, own_path.split('/'))));
        File { path, size, checksum, validator: None, request }
    }

    fn page(self: &Arc<Self>, url: &Url) -> Result<Page<Url>, Error> {
        let (headers, entries) = self.read::<Vec<TreeEntry>>(url)?;
        let files = entries.into_iter().filter(|entry| entry.kind == "file").map(|entry| self.file(entry));
        Ok(Page { files: files.collect(), next: next_page(&headers, url)? })
    }
}

pub fn list(client: &Client, source: &HuggingFace, token: Option<&str>, room: usize) -> Result<Vec<File>, Error> {
    let (endpoint, repository) = (http::parse(&source.endpoint)?, source.repository.as_str());
    let is_model = !repository.starts_with("datasets/") && !repository.starts_with("spaces/");
    let api =
        http::join(&endpoint, ["api"].into_iter().chain(is_model.then_some("models")).chain(repository.split('/')));
    let hub = Hub { client: client.clone(), token: token.map(Into::into), files: endpoint };

    // All else goes by the commit, so that a push in the meantime cannot mix two revisions.
    let (_, Revision { sha }) = hub.read(&http::join(&api, ["revision", &source.revision]))?;
    let files = http::join(&hub.files, repository.split('/').chain(["resolve", &sha]));
    let (hub, mut tree) = (Arc::new(Hub { files, ..hub }), http::join(&api, ["tree", &sha]));
    tree.set_query(Some("recursive=true&expand=false"));
    chosen_files(&source.files, room, |next| hub.page(next.as_ref().unwrap_or(&tree)))
}
