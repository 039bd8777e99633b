//! Finding and deleting templates. One of E2B's is all of Davit's that have its name, one for each tag.

use super::{Answer, list, not_found, snapshots};
use crate::auth::Session;
use crate::error::ApiError;
use crate::query::Target;
use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use davit_shared::model::e2b::uuid_of;
use davit_shared::model::id::Id;
use davit_shared::model::record::ResourceView;
use davit_shared::model::spec::{ALIAS_LABEL, Alias, BUILD_ID_LABEL, Invalid, Tag, TaggedName};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Filter, Request, Verb, WriteOptions};
use serde_json::json;
use std::collections::BTreeSet;

/// One of Davit's templates, with its name and its tag at E2B.
pub struct Tagged {
    pub name: TaggedName,
    pub view: ResourceView,
}

impl From<ResourceView> for Tagged {
    fn from(view: ResourceView) -> Self {
        Self { name: TaggedName::of_template(&view.record), view }
    }
}

impl Tagged {
    /// The build that the template is from. One that was made in another way stands for its own build.
    pub fn build(&self) -> Id {
        let record = &self.view.record;
        record.labels.get(BUILD_ID_LABEL).map_or_else(|| record.id.clone(), |id| id.as_str().into())
    }

    pub fn spec(&self) -> &str {
        self.view.spec.as_deref().unwrap_or_default()
    }
}

pub fn parse(field: &str, name: &str) -> Result<TaggedName, ApiError> {
    name.parse().map_err(|why| ApiError::bad_body(Invalid::at(field, why)))
}

/// A project has no more templates than fit on a page.
pub async fn all(session: &Session, filter: Filter) -> Result<Vec<Tagged>, ApiError> {
    let page = list::page(session, &Kind::Template, Filter { limit: 100, ..filter }, |_| true).await?;
    Ok(page.items.into_iter().map(Tagged::from).collect())
}

async fn named(session: &Session, name: &TaggedName) -> Result<Option<Tagged>, ApiError> {
    Ok(session.store.find(&session.caller, &Kind::Template, name.template().as_str()).await?.map(Tagged::from))
}

/// The templates for all of a name's tags.
pub async fn of_alias(session: &Session, alias: &Alias) -> Result<Vec<Tagged>, ApiError> {
    let labels = [(ALIAS_LABEL.into(), alias.to_string())].into();
    let mut found = all(session, Filter { labels, ..Filter::default() }).await?;
    found.retain(|template| template.name.alias == *alias && !template.name.tag.is_default());
    found.extend(named(session, &alias.clone().into()).await?);
    Ok(found)
}

/// As [`of_alias`], for a name that must have one.
pub async fn require(session: &Session, alias: &Alias) -> Result<Vec<Tagged>, ApiError> {
    let found = Some(of_alias(session, alias).await?).filter(|found| !found.is_empty());
    found.ok_or_else(|| not_found(format!("there is no template `{alias}`")))
}

/// The template for a name whose tag is a build's id. That works while some tag points at the build.
pub async fn by_build_id(session: &Session, name: &TaggedName) -> Result<Option<Tagged>, ApiError> {
    if name.tag.is_default() {
        return Ok(None);
    }
    Ok(of_alias(session, &name.alias).await?.into_iter().find(|it| uuid_of(&it.build()) == name.tag.as_str()))
}

/// The template that a name leads to, by its tag or by a build's id.
pub async fn find(session: &Session, name: &TaggedName) -> Result<Option<Tagged>, ApiError> {
    match named(session, name).await? {
        None => by_build_id(session, name).await,
        found => Ok(found),
    }
}

/// The templates that a name stands for: that of its tag, or all of them if it has none.
async fn matching(session: &Session, text: &str) -> Result<Vec<Tagged>, ApiError> {
    match text.parse::<TaggedName>() {
        Ok(name) if text.contains(':') => Ok(Vec::from_iter(named(session, &name).await?)),
        Ok(name) => of_alias(session, &name.alias).await,
        Err(_) => Ok(Vec::new()),
    }
}

/// Refuses tags whose names a snapshot has, since the SDKs create from both and delete both in the same way.
pub async fn check_free(session: &Session, alias: &Alias, tags: &BTreeSet<Tag>) -> Result<(), ApiError> {
    for name in tags.iter().map(|tag| alias.with(tag).to_string()) {
        if !snapshots::find(session, &name).await?.is_empty() {
            return Err(ApiError::new(StatusCode::CONFLICT, "name_taken", format!("a snapshot is called `{name}`")));
        }
    }
    Ok(())
}

pub async fn exists(session: Session, Target(name): Target) -> Answer {
    let id = match matching(&session, &name).await?.first() {
        Some(template) => template.name.alias.to_string(),
        None if !snapshots::find(&session, snapshots::without_default_tag(&name)).await?.is_empty() => name,
        None => return Err(not_found(format!("there is no template or snapshot `{name}`"))),
    };
    Ok(Json(json!({"templateID": id, "public": false})).into_response())
}

pub async fn delete_all(session: &Session, templates: impl Iterator<Item = &Tagged>) -> Result<(), ApiError> {
    let delete = |template: &Tagged| {
        (Request::new(Kind::Template, Verb::Delete, template.view.record.id.as_str()), WriteOptions::default())
    };
    Ok(session.store.submit_all(&session.caller, &Vec::from_iter(templates.map(delete))).await?)
}

/// Deletes a snapshot or a template. The SDKs do not say which they mean.
pub async fn delete(session: Session, Target(name): Target) -> Answer {
    let snapshots = snapshots::find(&session, snapshots::without_default_tag(&name)).await?;
    match (&snapshots[..], &matching(&session, &name).await?[..]) {
        ([], []) => return Err(not_found(format!("there is no template or snapshot `{name}`"))),
        ([], templates) => delete_all(&session, templates.iter()).await?,
        (snapshots, []) => {
            for snapshot in snapshots {
                super::delete(&session, Kind::Snapshot, snapshot.record.id.as_str()).await?;
            }
        }
        _ => {
            let why = format!("a template and a snapshot are both called `{name}`; delete either with `davit rm`");
            return Err(ApiError::new(StatusCode::CONFLICT, "name_taken", why));
        }
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}
