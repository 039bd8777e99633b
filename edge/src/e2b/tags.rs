//! Tags. Each is a template of its own, and giving one to a build copies that build's fields there.

use super::templates::{self, Tagged};
use super::{Answer, not_found, read_body};
use crate::auth::Session;
use crate::error::ApiError;
use crate::query::Target;
use crate::routes::retry_if_stale;
use crate::write::Write;
use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use davit_shared::model::e2b::uuid_of;
use davit_shared::model::spec::{Draft, Fields, Invalid, MAX_TAGS, Tag, TaggedName};
use davit_shared::model::time::Timestamp;
use serde_json::json;
use std::collections::BTreeSet;

/// Takes `tags`. As at E2B, case does not count.
pub fn take(fields: &mut Fields<'_>, invalid: &mut Invalid) -> BTreeSet<Tag> {
    let given: Vec<String> = fields.take_or_default("tags");
    invalid.require(given.len() <= MAX_TAGS, "tags", format_args!("the limit is {MAX_TAGS}"));
    let read = |(index, tag): (usize, &String)| {
        tag.trim().to_lowercase().parse().map_err(|why| invalid.note(&format!("tags[{index}]"), why)).ok()
    };
    given.iter().take(MAX_TAGS).enumerate().filter_map(read).collect()
}

/// Reads a body that has a name, in `field`, and at least one tag.
fn read(write: &Write, field: &'static str) -> Result<(TaggedName, BTreeSet<Tag>), ApiError> {
    let (name, tags) = read_body(write, |fields, invalid| {
        let tags = take(fields, invalid);
        invalid.require(!tags.is_empty(), "tags", "must have at least one");
        (fields.take_or_default::<String>(field), tags)
    })?;
    Ok((templates::parse(field, &name)?, tags))
}

pub async fn assign(write: Write) -> Answer {
    let ((target, tags), checked) = (read(&write, "target")?, write.check("")?);
    let session = &checked.session;
    templates::check_free(session, &target.alias, &tags).await?;
    let assign = || async {
        let missing = || not_found(format!("there is no template `{target}`"));
        let source = templates::find(session, &target).await?.ok_or_else(missing)?;
        let (build, draft) = (source.build(), Draft::parse(source.spec()).map_err(ApiError::internal)?);
        let (source, names) = ((&build, &draft, draft.resources()), (&target.alias, &tags));
        let requests = session.store.plan_tags(&session.caller, source, names).await?;
        Ok(session.store.submit_all(&session.caller, &requests).await.map(|()| build))
    };
    let build = retry_if_stale(&checked, assign).await?;
    Ok((StatusCode::CREATED, Json(json!({"buildID": uuid_of(&build), "tags": tags}))).into_response())
}

pub async fn remove(write: Write) -> Answer {
    let ((name, tags), (session, _)) = (read(&write, "name")?, write.without_job()?);
    let mut invalid = Invalid::default();
    invalid.require(name.tag.is_default(), "name", "cannot have a tag; give the tags to remove in `tags`");
    invalid.require(!tags.iter().any(Tag::is_default), "tags", "cannot have `default`; delete the template instead");
    invalid.or(()).map_err(ApiError::bad_body)?;
    let all = templates::require(&session, &name.alias).await?;
    templates::delete_all(&session, all.iter().filter(|template| tags.contains(&template.name.tag))).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub async fn list(session: Session, Target(name): Target) -> Answer {
    let all = templates::require(&session, &templates::parse("templateID", &name)?.alias).await?;
    let show = |template: &Tagged| {
        let at = Timestamp::from(template.view.record.updated_at);
        json!({"tag": template.name.tag, "buildID": uuid_of(&template.build()), "createdAt": at})
    };
    Ok(Json(Vec::from_iter(all.iter().map(show))).into_response())
}
