//! The service `filesystem.Filesystem`.

use super::Sandbox;
use super::error::invalid;
use super::rpc::{self, Answer, Call};
use crate::connect::Admitted;
use axum::response::Response;
use axum::{Extension, Json};
use davit_edge::read_from_guest as read;
use davit_guest_protocol::envd::{self, Entry, Event, Operation, WatchOptions};
use davit_guest_protocol::{Frame, Request, Tag};
use serde::Deserialize;
use serde_json::json;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct At {
    path: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    source: String,
    destination: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct List {
    path: String,
    depth: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Watch {
    path: String,
    recursive: bool,
    include_entry: bool,
    /// This lifts a check of E2B's, which Davit does not make.
    #[serde(rename = "allowNetworkMounts")]
    _allow_network_mounts: bool,
}

impl Watch {
    fn options(&self) -> WatchOptions {
        WatchOptions { recursive: self.recursive, with_entries: self.include_entry }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Watcher {
    watcher_id: String,
}

pub fn request(user: Option<String>, path: String, operation: Operation) -> Request {
    Request::Envd(envd::Request::File { user, path, operation })
}

async fn entry(sandbox: &Admitted, request: Request) -> Answer {
    Ok(Json(json!({"entry": sandbox.ask::<Entry>(request).await?})))
}

pub async fn stat(Extension(sandbox): Sandbox, Call { message, user, .. }: Call<At>) -> Answer {
    entry(&sandbox, request(user, message.path, Operation::Stat)).await
}

pub async fn make_folder(Extension(sandbox): Sandbox, Call { message, user, .. }: Call<At>) -> Answer {
    entry(&sandbox, request(user, message.path, Operation::MakeFolder)).await
}

pub async fn rename(Extension(sandbox): Sandbox, Call { message, user, .. }: Call<Move>) -> Answer {
    entry(&sandbox, request(user, message.source, Operation::Move { to: message.destination })).await
}

pub async fn list(Extension(sandbox): Sandbox, Call { message, user, .. }: Call<List>) -> Answer {
    let list = request(user, message.path, Operation::List { depth: message.depth.max(1) });
    Ok(Json(json!({"entries": sandbox.ask::<Vec<Entry>>(list).await?})))
}

pub async fn remove(Extension(sandbox): Sandbox, Call { message, user, .. }: Call<At>) -> Answer {
    // An empty path is the working folder, and is far more likely to be a variable that was never set.
    if message.path.is_empty() {
        return Err(invalid("path: cannot be empty").into());
    }
    sandbox.ask::<()>(request(user, message.path, Operation::Remove)).await?;
    Ok(Json(json!({})))
}

pub async fn watch(Extension(sandbox): Sandbox, Call { message, user, timeout }: Call<Watch>) -> Response {
    let operation = Operation::Watch(message.options());
    let call = sandbox.call(request(user, message.path, operation), None).await;
    rpc::relay(call.map_err(Into::into), timeout, |frame| {
        Ok(match frame {
            None => Some(json!({"keepalive": {}})),
            Some(Frame { tag: Tag::Head, .. }) => Some(json!({"start": {}})),
            Some(Frame { tag: Tag::Event, data }) => Some(json!({"filesystem": read::<Event>(&data)?})),
            Some(_) => None,
        })
    })
}

pub async fn start_watch(Extension(sandbox): Sandbox, Call { message, user, .. }: Call<Watch>) -> Answer {
    let operation = Operation::StartWatch(message.options());
    Ok(Json(json!({"watcherId": sandbox.ask::<String>(request(user, message.path, operation)).await?})))
}

pub async fn poll_watch(Extension(sandbox): Sandbox, Call { message, .. }: Call<Watcher>) -> Answer {
    let poll = Request::Envd(envd::Request::PollWatch { id: message.watcher_id });
    Ok(Json(json!({"events": sandbox.ask::<Vec<Event>>(poll).await?})))
}

pub async fn end_watch(Extension(sandbox): Sandbox, Call { message, .. }: Call<Watcher>) -> Answer {
    sandbox.ask::<()>(Request::Envd(envd::Request::EndWatch { id: message.watcher_id })).await?;
    Ok(Json(json!({})))
}
