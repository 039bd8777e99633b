//! Asks each kind of source for its files.

mod huggingface;
mod ollama;
pub mod s3;
pub mod web;

use crate::error::Error;
use crate::listing::File;
use davit_fetcher_protocol::{Cause, Source, SourceAndSecret};
use glob::Pattern;
use reqwest::blocking::Client;

/// A listing ends here even if the source says that it has more.
const MAX_PAGES: usize = 2000;

/// `room` is the most files that the source may have.
pub fn list(client: &Client, source: &SourceAndSecret, room: usize) -> Result<Vec<File>, Error> {
    // A secret that was read from a file often ends with a newline.
    let secret = source.secret.as_deref().map(str::trim);
    let files = match &source.source {
        Source::Http { url, sha256 } => vec![web::file(client, url, sha256.clone(), secret)?],
        Source::S3(source) => s3::list(client, source, secret, room)?,
        Source::HuggingFace(source) => huggingface::list(client, source, secret, room)?,
        Source::Ollama(source) => ollama::list(client, source)?,
    };
    if files.len() > room { Err(too_many()) } else { Ok(files) }
}

fn too_many() -> Error {
    Error::invalid("the limit for a container's inputs is 100,000 files; choose some with `files`")
}

/// One page of a listing, and what names the next.
struct Page<T> {
    files: Vec<File>,
    next: Option<T>,
}

/// Whether a word of `files` chooses the path: as its name, as a folder that it is in, or as a pattern.
fn chooses(word: &str, pattern: Option<&Pattern>, path: &str) -> bool {
    let rest = path.strip_prefix(word.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/')) || pattern.is_some_and(|it| it.matches(path))
}

/// Reads a listing to its end, and keeps the files that `words` choose. With no words, it keeps all.
fn chosen_files<T>(
    words: &[String],
    room: usize,
    read_page: impl Fn(Option<T>) -> Result<Page<T>, Error>,
) -> Result<Vec<File>, Error> {
    let words: Vec<_> = words.iter().map(|word| (word, Pattern::new(word).ok())).collect();
    let is_chosen = |file: &File| words.iter().any(|(word, pattern)| chooses(word, pattern.as_ref(), &file.path));
    let (mut chosen, mut next) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let page = read_page(next)?;
        chosen.extend(page.files.into_iter().filter(|file| words.is_empty() || is_chosen(file)));
        if chosen.len() > room {
            break;
        }
        next = page.next;
        if next.is_none() {
            let is_idle = |word, pattern| !chosen.iter().any(|file| chooses(word, pattern, &file.path));
            return match words.iter().find(|(word, pattern)| is_idle(word, pattern.as_ref())) {
                Some((word, _)) => Err(Error::new(Cause::NotFound, format!("no file matches `{word}`"))),
                None => Ok(chosen),
            };
        }
    }
    Err(too_many())
}
