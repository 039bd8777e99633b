//! Snapshots, which E2B treats as templates. A name of E2B's can be given again, to a newer snapshot, so it is a label.

use super::view::template_of;
use super::{Answer, LONGEST_WAIT, SandboxId, finish, list, read_body, templates, watched};
use crate::auth::Session;
use crate::error::ApiError;
use crate::query::Query;
use crate::write::Write;
use axum::Json;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use davit_shared::model::record::{Record, ResourceView};
use davit_shared::model::spec::{Admission, BUILD_LABEL, Invalid, Purpose, SnapshotFields, SnapshotSpec, Spec};
use davit_shared::model::vocabulary::{Kind, State};
use davit_shared::store::{Filter, Listing, Request, Verb};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

const NAME_LABEL: &str = "e2b/name";
/// The template of the sandbox that the snapshot is of. It gives new sandboxes their command, their user and the like.
const TEMPLATE_LABEL: &str = "e2b/template";
const LONGEST_NAME: usize = 128;

#[derive(Serialize)]
struct Snapshot {
    #[serde(rename = "snapshotID")]
    snapshot_id: String,
    names: Vec<String>,
}

impl Snapshot {
    fn of(record: &Record) -> Self {
        let name = record.labels.get(NAME_LABEL).cloned();
        Self { snapshot_id: name.clone().unwrap_or_else(|| record.name.clone()), names: Vec::from_iter(name) }
    }
}

/// At E2B, a name with no tag has the tag `default`.
pub fn without_default_tag(name: &str) -> &str {
    name.strip_suffix(":default").unwrap_or(name)
}

/// Whether a sandbox can be made from the snapshot. Backups, archives and builds' snapshots are Davit's own affair.
fn is_usable(record: &Record) -> bool {
    let is_users = record.snapshot().purpose == Purpose::Manual && !record.labels.contains_key(BUILD_LABEL);
    is_users && record.state == State::Ready && record.snapshot().image.is_some()
}

async fn with_label(session: &Session, name: &str) -> Result<Vec<ResourceView>, ApiError> {
    let filter = Filter { labels: [(NAME_LABEL.into(), name.into())].into(), ..Filter::default() };
    Ok(list::page(session, &Kind::Snapshot, filter, is_usable).await?.items)
}

/// The snapshots that have this name at E2B, newest first; or else the one that has it in Davit.
pub async fn find(session: &Session, name: &str) -> Result<Vec<ResourceView>, ApiError> {
    if name.len() > LONGEST_NAME {
        return Ok(Vec::new());
    }
    let mut found = with_label(session, name).await?;
    if found.is_empty() {
        let named = session.store.find(&session.caller, &Kind::Snapshot, name).await?;
        found.extend(named.filter(|view| !view.record.is_deleted() && is_usable(&view.record)));
    }
    Ok(found)
}

/// The fields of a spec that make a sandbox from the snapshot.
pub fn origin(snapshot: &Record) -> Map<String, Value> {
    let fields = [
        ("from_snapshot", json!(snapshot.id)),
        ("image", json!(snapshot.snapshot().image)),
        ("template", json!(snapshot.labels.get(TEMPLATE_LABEL))),
    ];
    fields.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

pub async fn take(sandbox: SandboxId, write: Write) -> Answer {
    let name = read_body(&write, |fields, invalid| {
        let why = "cannot be true, since a snapshot holds files and not memory";
        invalid.require(fields.take("memory") != Some(true), "memory", why);
        let name = fields.take::<String>("name").map(|name| without_default_tag(&name).to_owned());
        let fits = name.as_ref().is_none_or(|name| (1..=LONGEST_NAME).contains(&name.len()));
        invalid.require(fits, "name", format_args!("must have 1 to {LONGEST_NAME} bytes"));
        name
    })?;
    let (session, _) = write.without_job()?;
    let (source, mut replaced) = (sandbox.read(&session).await?.record, Vec::new());
    if let Some(name) = &name {
        if let Ok(name) = name.parse()
            && templates::find(&session, &name).await?.is_some()
        {
            return Err(ApiError::bad_body(Invalid::at("name", "is a template's")));
        }
        replaced = with_label(&session, name).await?;
    }
    let labels = [(NAME_LABEL, name.as_deref()), (TEMPLATE_LABEL, template_of(&source))];
    let labels: BTreeMap<_, _> = labels.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    let (_, spec) =
        SnapshotSpec::from_request(json!({"labels": labels}).to_string().as_bytes()).map_err(ApiError::bad_body)?;
    let mut request = Request::with_spec(Verb::Post, None, &spec);
    let fields =
        SnapshotFields { kind: Kind::Sandbox, target: source.id.to_string(), live: false, purpose: Purpose::Manual };
    request.admission = Admission::Snapshot(fields);
    let written = session.store.submit(&session.caller, &request, &watched()).await?;
    let taken = finish(&session, written.view, LONGEST_WAIT).await?;
    for older in replaced {
        // One that a sandbox is being made from stays, until the name is next given or deleted.
        let _ = super::delete(&session, Kind::Snapshot, older.record.id.as_str()).await;
    }
    Ok((StatusCode::CREATED, Json(Snapshot::of(&taken.record))).into_response())
}

pub async fn list(session: Session, uri: Uri) -> Answer {
    let mut query = Query::of(&uri);
    let mut filter = list::paging(&mut query);
    let (sandbox, name) = (query.take("sandboxID").map(SandboxId::of), query.take::<String>("name"));
    query.finish()?;
    filter.labels.extend(name.map(|name| (NAME_LABEL.into(), without_default_tag(&name).into())));
    if let Some(SandboxId(sandbox)) = sandbox {
        let found = session.store.find(&session.caller, &Kind::Sandbox, &sandbox).await?;
        filter.resource = Some(found.map_or_else(|| sandbox.as_str().into(), |view| view.record.id));
    }
    let Listing { items, next_cursor } = list::page(&session, &Kind::Snapshot, filter, is_usable).await?;
    list::answer(items.iter().map(|view| Snapshot::of(&view.record)).collect(), next_cursor)
}
