//! Finds files by their names, and lines by their text. Links are not followed, so no loop of them is entered.

use super::list::{MAX_NAMES_BYTES, kind_of};
use super::{is_virtual, not_found, open_plain_file, refuse_virtual, walk};
use crate::server::Outcome;
use davit_guest_protocol::{Code, Match, Matches, Search};
use glob::Pattern;
use regex_lite::Regex;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};
use walkdir::DirEntry;

const DEADLINE: Duration = Duration::from_secs(30);
/// Only this much of a line is searched.
const MAX_LINE_BYTES: u64 = 1024 * 1024;
const SHOWN_BYTES: usize = 1024;
/// Of a long line, this much is shown from before the match.
const CONTEXT_BYTES: usize = 200;

enum Needle {
    Text(String),
    Regex(Regex),
}

impl Needle {
    fn find(&self, line: &str) -> Option<usize> {
        match self {
            Self::Text(text) => line.contains(text).then(|| line.find(text))?,
            Self::Regex(regex) => regex.find(line).map(|found| found.start()),
        }
    }
}

/// A file that can be read only until a deadline.
struct Timed(File, Instant);

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.1 { Err(io::ErrorKind::TimedOut.into()) } else { self.0.read(buffer) }
    }
}

struct Searcher {
    limit: usize,
    deadline: Instant,
    bytes: usize,
    found: Matches,
}

fn glob(field: &str, text: &str) -> Outcome<Pattern> {
    Pattern::new(text).map_err(|why| Code::InvalidParameter.because(format!("`{field}`: {}", why.msg)))
}

fn needle(search: &Search, content: &str) -> Outcome<Needle> {
    let regex = search.regex.then(|| Regex::new(content)).transpose();
    let regex = regex.map_err(|why| Code::InvalidParameter.because(format!("`content`: {why}")))?;
    Ok(regex.map_or_else(|| Needle::Text(content.into()), Needle::Regex))
}

fn excerpt(line: &str, found_at: usize) -> String {
    let start = if line.len() > SHOWN_BYTES { found_at.saturating_sub(CONTEXT_BYTES) } else { 0 };
    line[line.floor_char_boundary(start)..line.floor_char_boundary(start + SHOWN_BYTES)].into()
}

pub fn search(search: &Search) -> Outcome<Matches> {
    let name = search.name.as_ref().map(|name| glob("name", name)).transpose()?;
    let excluded = search.exclude.iter().map(|name| glob("exclude", name)).collect::<Outcome<Vec<_>>>()?;
    let needle = search.content.as_ref().map(|content| needle(search, content)).transpose()?;
    let top = Path::new(&search.path);
    refuse_virtual(&top.canonicalize().map_err(not_found(top))?)?;
    let has_name = |entry: &DirEntry, glob: &Pattern| glob.matches(&entry.file_name().to_string_lossy());
    let is_wanted = |entry: &DirEntry| {
        entry.depth() == 0 || !is_virtual(entry.path()) && !excluded.iter().any(|glob| has_name(entry, glob))
    };
    let mut searcher =
        Searcher { limit: search.limit, deadline: Instant::now() + DEADLINE, bytes: 0, found: Matches::default() };
    for entry in walk(top, is_wanted).skip(top.is_dir().into()) {
        let goes_on = match (entry, &needle) {
            _ if Instant::now() > searcher.deadline => ControlFlow::Break(()),
            (Err(error), _) => searcher.pass_over(&error),
            (Ok(entry), _) if name.as_ref().is_some_and(|glob| !has_name(&entry, glob)) => continue,
            (Ok(entry), None) => searcher.add(&entry, None),
            (Ok(entry), Some(_)) if !entry.file_type().is_file() => continue,
            (Ok(entry), Some(needle)) => {
                searcher.read(&entry, needle).unwrap_or_else(|error| searcher.pass_over(&error))
            }
        };
        if goes_on.is_break() {
            searcher.found.truncated = true;
            break;
        }
    }
    searcher.found.items.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(searcher.found)
}

impl Searcher {
    /// Notes a file or a folder that could not be read, unless it is only gone.
    fn pass_over(&mut self, error: &io::Error) -> ControlFlow<()> {
        self.found.truncated |= error.kind() != io::ErrorKind::NotFound;
        ControlFlow::Continue(())
    }

    fn add(&mut self, entry: &DirEntry, line: Option<(u64, String)>) -> ControlFlow<()> {
        if self.found.items.len() == self.limit || self.bytes > MAX_NAMES_BYTES {
            return ControlFlow::Break(());
        }
        let (path, (line, text)) = (entry.path().to_string_lossy().into_owned(), line.unzip());
        self.bytes += path.len() + text.as_ref().map_or(0, String::len);
        let (kind, lossy) = (kind_of(entry.file_type()), entry.path().to_str().is_none());
        self.found.items.push(Match { path, kind, line, text, lossy });
        ControlFlow::Continue(())
    }

    /// A file with a NUL near its start is not text, and is passed over, as by grep.
    fn read(&mut self, entry: &DirEntry, needle: &Needle) -> io::Result<ControlFlow<()>> {
        let (mut reader, mut bytes) =
            (BufReader::new(Timed(open_plain_file(entry.path())?, self.deadline)), Vec::new());
        if reader.fill_buf()?.contains(&0) {
            return Ok(ControlFlow::Continue(()));
        }
        let mut number = 1;
        while reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
            let line = String::from_utf8_lossy(&bytes);
            let text = line.trim_end_matches(['\r', '\n']);
            let added = needle.find(text).map(|at| self.add(entry, Some((number, excerpt(text, at)))));
            if added.is_some_and(|added| added.is_break()) {
                return Ok(ControlFlow::Break(()));
            }
            if !bytes.ends_with(b"\n") {
                self.found.truncated |= reader.skip_until(b'\n')? > 1;
            }
            bytes.clear();
            number += 1;
        }
        Ok(ControlFlow::Continue(()))
    }
}
