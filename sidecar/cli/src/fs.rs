//! `davit fs`: a container's files, with no need of a shell in its image.

use crate::client::Client;
use crate::container::{open_stream, reach};
use crate::container_args::Place;
use crate::output;
use crate::refusal::Refusal;
use anyhow::{Result, bail};
use clap::Subcommand;
use davit_shared::model::api::{FileEvent, FileInfo, FileKind, Folder, Match, Matches};
use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

#[derive(Subcommand)]
pub enum FsVerb {
    /// List a folder
    Ls(Place),
    /// Describe a file, a folder or a link
    Stat(Place),
    /// Find files by name, or lines by their text
    #[command(group = clap::ArgGroup::new("wanted").required(true).multiple(true))]
    Search {
        #[command(flatten)]
        place: Place,
        /// The text that a line must hold
        #[arg(group = "wanted")]
        content: Option<String>,
        /// A glob that a file's name must match, such as '*.py'
        #[arg(long, group = "wanted")]
        name: Option<String>,
        /// The text is a regular expression
        #[arg(long, requires = "content")]
        regex: bool,
        /// A glob for the names of files and folders to pass over; may be repeated
        #[arg(long)]
        exclude: Vec<String>,
        /// The most matches to print, up to 1000
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Print the changes in a folder as they happen
    Watch {
        #[command(flatten)]
        place: Place,
        /// Also watch the folders below it
        #[arg(short, long)]
        recursive: bool,
    },
    /// Make a folder, and those above it
    Mkdir(Place),
    /// Move a file or a folder within its container
    Mv {
        #[command(flatten)]
        place: Place,
        /// The new path itself
        to: String,
        /// Replace what is at the new path
        #[arg(short, long)]
        force: bool,
    },
    /// Remove a file or a folder
    Rm {
        #[command(flatten)]
        place: Place,
        /// Remove a folder with all that is in it
        #[arg(short, long)]
        recursive: bool,
    },
}

fn get(client: &Client, place: &Place, route: &str) -> Result<RequestBuilder> {
    let (subject, path) = place.split()?;
    Ok(reach(&subject, &["fs", route], |path| client.get(path))?.query(&[("path", path)]))
}

async fn change(client: &Client, place: &Place, route: &str, body: impl FnOnce(&str) -> Value) -> Result<()> {
    let (subject, path) = place.split()?;
    let request = reach(&subject, &["fs", route], |path| client.slow_request(Method::POST, path))?;
    let changed: FileInfo = client.send(request.json(&body(path))).await?;
    if client.json { output::json(&changed) } else { Ok(()) }
}

fn show(client: &Client, files: Vec<FileInfo>) -> Result<()> {
    if client.json {
        return output::json(&files);
    }
    let row = |FileInfo { name, kind, size, mode, uid, gid, modified_at, target, .. }| {
        let ending = target.map(|target| format!(" -> {target}")).or((kind == FileKind::Directory).then(|| "/".into()));
        [mode, format!("{uid}:{gid}"), size.to_string(), modified_at, name + &ending.unwrap_or_default()]
    };
    output::table(Some(["MODE", "OWNER", "SIZE", "MODIFIED", "NAME"]), files.into_iter().map(row))
}

async fn list(client: &Client, place: &Place) -> Result<()> {
    let (mut files, mut cursor) = (Vec::new(), None);
    loop {
        let Folder { items, next_cursor } =
            client.send(get(client, place, "list")?.query(&[("cursor", &cursor)])).await?;
        files.extend(items);
        cursor = next_cursor;
        if cursor.is_none() {
            return show(client, files);
        }
    }
}

async fn search(client: &Client, request: RequestBuilder) -> Result<()> {
    let found: Matches = client.send(request).await?;
    if client.json {
        return output::json(&found);
    }
    for Match { path, line, text, .. } in found.items {
        output::line(&line.zip(text).map_or(path.clone(), |(line, text)| format!("{path}:{line}:{text}")))?;
    }
    if found.truncated {
        output::progress("davit: there may be more; raise --limit, or search a smaller folder");
    }
    Ok(())
}

async fn watch(client: &Client, request: RequestBuilder) -> Result<()> {
    let mut messages = open_stream(client, request).await?.bytes_stream().eventsource();
    while let Some(Ok(message)) = messages.next().await {
        match message.event.as_str() {
            "change" if client.json => output::line(&message.data)?,
            "change" => {
                let FileEvent { kind, path } = serde_json::from_str(&message.data)?;
                output::line(&format!("{} {path}", format!("{kind:?}").to_lowercase()))?;
            }
            "error" => return Err(Refusal(serde_json::from_str(&message.data)?).into()),
            _ => return Ok(()),
        }
    }
    bail!("the connection to the API was lost")
}

pub async fn run(client: &Client, verb: FsVerb) -> Result<()> {
    match verb {
        FsVerb::Ls(place) => list(client, &place).await,
        FsVerb::Stat(place) => show(client, vec![client.send(get(client, &place, "stat")?).await?]),
        FsVerb::Search { place, content, name, regex, exclude, limit } => {
            let excluded: Vec<_> = exclude.iter().map(|glob| ("exclude", glob)).collect();
            let request =
                get(client, &place, "search")?.query(&[("content", content), ("name", name)]).query(&excluded);
            search(client, request.query(&[("regex", regex.then_some(true))]).query(&[("limit", limit)])).await
        }
        FsVerb::Watch { place, recursive } => {
            watch(client, get(client, &place, "watch")?.query(&[("recursive", recursive)])).await
        }
        FsVerb::Mkdir(place) => change(client, &place, "mkdir", |path| json!({"path": path})).await,
        FsVerb::Mv { place, to, force } => {
            change(client, &place, "move", |from| json!({"from": from, "to": to, "overwrite": force})).await
        }
        FsVerb::Rm { place, recursive } => {
            change(client, &place, "remove", |path| json!({"path": path, "recursive": recursive})).await
        }
    }
}
