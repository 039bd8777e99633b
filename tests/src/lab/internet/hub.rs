//! Hugging Face's routes for a revision, a tree and a file. A tree comes in pages, and a large file from another host.

use super::{Internet, Shared, files};
use crate::lab::run;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::process::Command;

/// The token of the one account that may read a gated repository.
pub const HUB_TOKEN: &str = "hf_labtoken";
const PAGE_ENTRIES: usize = 2;

#[derive(Clone)]
pub struct Repository {
    commit: String,
    /// Anyone may list a gated repository, but not read its files.
    is_gated: bool,
    tree: Vec<Value>,
}

fn git_id(lab_file: &std::path::Path, bytes: &[u8]) -> String {
    std::fs::write(lab_file, bytes).unwrap();
    run(Command::new("git").arg("hash-object").arg(lab_file)).ok().trim().into()
}

impl Internet {
    /// Commits these files as the repository's `main`. One whose name ends in `.bin` is a large file.
    pub fn push_repository(&self, name: &str, is_gated: bool, files: &[(&str, &[u8])]) {
        let scratch = self.authority.with_file_name("blob");
        let entry = |(path, bytes): &(&str, &[u8])| {
            let mut entry = json!({"type": "file", "path": path, "size": bytes.len(), "oid": git_id(&scratch, bytes)});
            if path.ends_with(".bin") {
                let oid = hex::encode(Sha256::digest(bytes));
                entry["oid"] = git_id(&scratch, oid.as_bytes()).into();
                entry["lfs"] = json!({"oid": oid, "size": bytes.len(), "pointerSize": 133});
            }
            self.put(&Self::hub_file(name, path), *bytes);
            entry
        };
        let folder = json!({"type": "directory", "path": "empty", "size": 0, "oid": "0".repeat(40)});
        let tree: Vec<_> = [folder].into_iter().chain(files.iter().map(entry)).collect();
        let commit = git_id(&scratch, json!(tree).to_string().as_bytes());
        self.shared.site().repositories.insert(name.into(), Repository { commit, is_gated, tree });
    }

    /// The place that a repository's file is served from.
    pub fn hub_file(repository: &str, path: &str) -> String {
        format!("cdn.hf.test/{repository}/{}", path.replace(' ', "%20"))
    }
}

fn refusal(status: StatusCode, code: &'static str) -> Response {
    (status, [("x-error-code", code)]).into_response()
}

fn page(repository: &Repository, uri: &Uri) -> Response {
    let query = uri.query().unwrap_or_default();
    let cursor: usize = query.split_once("cursor=").map_or(0, |(_, cursor)| cursor.parse().unwrap());
    let is_listed = |entry: &&Value| query.contains("recursive=true") || !entry["path"].to_string().contains('/');
    let entries: Vec<_> = repository.tree.iter().filter(is_listed).skip(cursor).collect();
    let mut response = json!(entries[..entries.len().min(PAGE_ENTRIES)]).to_string().into_response();
    if entries.len() > PAGE_ENTRIES {
        let next = format!("https://huggingface.co{}?recursive=true&cursor={}", uri.path(), cursor + PAGE_ENTRIES);
        response.headers_mut().insert(header::LINK, format!("<{next}>; rel=\"next\"").parse().unwrap());
    }
    response
}

pub(super) fn answer(shared: &Shared, uri: &Uri, headers: &HeaderMap) -> Response {
    let (path, api) = (&uri.path()[1..], uri.path().strip_prefix("/api/models/").or(uri.path().strip_prefix("/api/")));
    let verbs: &[&str] = if api.is_some() { &["/revision/", "/tree/"] } else { &["/resolve/"] };
    let route = verbs.iter().find_map(|verb| Some((*verb, api.unwrap_or(path).split_once(verb)?)));
    let Some((verb, (name, rest))) = route else { return StatusCode::NOT_FOUND.into_response() };
    // The hub does not tell a repository that is private from one that is not there.
    let Some(repository) = shared.site().repositories.get(name).cloned() else {
        return refusal(StatusCode::UNAUTHORIZED, "RepoNotFound");
    };
    let (revision, file) = rest.split_once('/').unwrap_or((rest, ""));
    let may_read = headers.get(header::AUTHORIZATION).is_some_and(|it| *it == format!("Bearer {HUB_TOKEN}"));
    match verb {
        _ if revision != "main" && revision != repository.commit => refusal(StatusCode::NOT_FOUND, "RevisionNotFound"),
        "/revision/" => json!({"id": name, "sha": repository.commit}).to_string().into_response(),
        "/tree/" => page(&repository, uri),
        _ if repository.is_gated && !may_read => refusal(StatusCode::UNAUTHORIZED, "GatedRepo"),
        _ if file.ends_with(".bin") => {
            let signed = format!("https://{}?Signature=lab", Internet::hub_file(name, file));
            (StatusCode::FOUND, [(header::LOCATION, signed)]).into_response()
        }
        _ => files::answer(shared, &Internet::hub_file(name, file), headers),
    }
}
