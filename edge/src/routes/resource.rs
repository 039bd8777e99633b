//! Reading, listing and changing a resource of any kind.

use crate::auth::Session;
use crate::error::ApiError;
use crate::query::{Paging, Query, Selector, Target};
use crate::write::{Checked, Write};
use axum::Json;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use davit_shared::model::api::{Change, Detail, Page, Plan};
use davit_shared::model::record::ResourceView;
use davit_shared::model::spec::{Admission, Invalid, Name, Recovery, Spec};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{self, Filter, Listing, Refused, Request, Verb, WriteOptions, Written};
use utoipa::IntoParams;

const STALE_TRIES: u32 = 5;

pub type Answer = Result<Response, ApiError>;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DryRun {
    /// Stores nothing, and answers with what would change.
    dry_run: Option<bool>,
}

impl DryRun {
    pub fn is_asked(write: &mut Write) -> bool {
        let Self { dry_run } = Self { dry_run: write.query.take("dry_run") };
        dry_run == Some(true)
    }
}

pub async fn read<D: Detail>(session: Session, Target(target): Target, uri: Uri) -> Answer {
    Query::of(&uri).finish()?;
    show::<D>(&session, StatusCode::OK, session.store.read(&session.caller, &D::KIND, &target).await?)
}

pub async fn list<D: Detail>(session: Session, uri: Uri) -> Result<Json<Page<D>>, ApiError> {
    list_by(session, Query::of(&uri)).await
}

pub async fn list_by<D: Detail>(session: Session, mut query: Query) -> Result<Json<Page<D>>, ApiError> {
    let mut filter = Paging::read(&mut query).filter(&D::KIND, &mut query.invalid);
    Selector::read(&mut query).narrow(&mut filter.labels, &mut query.invalid);
    query.finish()?;
    page(session.store.list(&session.caller, &D::KIND, &filter).await?, |view| session.detail(view))
}

/// The query of a list of jobs, deliveries or volumes, which belong to a resource and have no labels.
pub fn owned_filter(kind: &Kind, uri: &Uri) -> Result<Filter, ApiError> {
    owned_filter_of(kind, Query::of(uri))
}

pub fn owned_filter_of(kind: &Kind, mut query: Query) -> Result<Filter, ApiError> {
    let filter = Paging::read(&mut query).filter(kind, &mut query.invalid);
    let resource = query.take_resource_id();
    query.finish().map(|()| Filter { resource, ..filter })
}

pub fn page<R, T>(listing: Listing<R>, show: impl Fn(R) -> serde_json::Result<T>) -> Result<Json<Page<T>>, ApiError> {
    let items = listing.items.into_iter().map(show).collect::<Result<_, _>>().map_err(ApiError::internal)?;
    Ok(Json(Page { items, next_cursor: listing.next_cursor.map(|cursor| cursor.to_string()) }))
}

pub async fn post<S: Spec, D: Detail>(write: Write) -> Answer {
    let (name, spec) = S::from_request(&write.body).map_err(ApiError::bad_body)?;
    let request = request_for(&write.session, Verb::Post, name.as_ref().map(Name::as_str), &spec)?;
    submit::<D>(write, request).await
}

/// Handles a post whose body may be left out. `admission` gives the admission fields, which the spec lacks.
pub async fn post_with<S: Spec, D: Detail>(write: Write, admission: impl FnOnce(&S) -> Admission) -> Answer {
    let request = optional_post(&write, admission)?;
    submit::<D>(write, request).await
}

pub fn optional_post<S: Spec>(write: &Write, admission: impl FnOnce(&S) -> Admission) -> Result<Request, ApiError> {
    let body = if write.body.trim_ascii().is_empty() { &b"{}"[..] } else { &write.body };
    let (name, spec) = S::from_request(body).map_err(ApiError::bad_body)?;
    let mut request = Request::with_spec(Verb::Post, name.as_ref().map(Name::as_str), &spec);
    request.admission = admission(&spec);
    Ok(request)
}

pub async fn recover<D: Detail>(Target(target): Target, write: Write) -> Answer {
    let admission = Recovery::admission(&write.body).map_err(ApiError::bad_body)?;
    if admission.replica.is_some() && D::KIND != Kind::Service {
        return Err(ApiError::bad_body(Invalid::at("replica", "is only for a service")));
    }
    let (content, mut request) =
        (serde_json::json!(admission).to_string(), Request::new(D::KIND, Verb::Recover, &target));
    request.admission = Admission::Recovery(admission);
    submit_with::<D>(write, &content, request).await
}

/// Builds the request for a post or a put, with the values of its inline secrets sealed.
pub fn request_for(session: &Session, verb: Verb, target: Option<&str>, spec: &impl Spec) -> Result<Request, ApiError> {
    if let Some(index) = spec.hosts().iter().position(|host| session.domain.iter().any(|domain| domain.reserves(host)))
    {
        let why = "is directly under DAVIT_DOMAIN, where names are generated; use the resource's `url`";
        return Err(ApiError::bad_body(Invalid::at(&format!("hosts[{index}]"), why)));
    }
    let mut request = Request::with_spec(verb, target, spec);
    if !spec.inline_secrets().is_empty() {
        let keyring = session.keyring.as_ref().map_err(ApiError::not_configured)?;
        request.seal_inline(spec, &session.caller.project, keyring).map_err(ApiError::not_configured)?;
    }
    Ok(request)
}

pub async fn put<S: Spec, D: Detail>(target: Target, write: Write) -> Answer {
    put_with::<S, D>(target, write, |_, _, _| Ok(())).await
}

/// `complete` adds what a kind stores beside its spec.
pub async fn put_with<S: Spec, D: Detail>(
    target: Target,
    mut write: Write,
    complete: impl FnOnce(&S, &Session, &mut Request) -> Result<(), ApiError>,
) -> Answer {
    target.check_name(&S::KIND).map_err(ApiError::bad_parameter)?;
    let (name, spec) = S::from_request(&write.body).map_err(ApiError::bad_body)?;
    if name.is_some_and(|name| target.is_id() || name.as_str() != target.0) {
        return Err(ApiError::bad_body(Invalid::at("name", "must match the path, or be left out")));
    }
    let mut request = request_for(&write.session, Verb::Put, Some(&target.0), &spec)?;
    complete(&spec, &write.session, &mut request)?;
    if !DryRun::is_asked(&mut write) {
        return submit::<D>(write, request).await;
    }
    plan(&write.for_new_job("")?, &request).await
}

/// Answers with what a put would do.
pub async fn plan(Checked { session, options, .. }: &Checked, request: &Request) -> Answer {
    let rehearsal = session.store.dry_run(&session.caller, request, options).await?;
    let plan = serde_json::from_str(request.spec().unwrap_or_default()).and_then(|spec| Plan::of(rehearsal, spec));
    Ok(Json(plan.map_err(ApiError::internal)?).into_response())
}

/// Handles a write with no body, such as stop or delete.
pub async fn act<D: Detail>(verb: Verb, Target(target): Target, write: Write) -> Answer {
    write.refuse_body()?;
    submit::<D>(write, Request::new(D::KIND, verb, &target)).await
}

pub async fn delete_or_force<D: Detail>(Target(target): Target, mut write: Write) -> Answer {
    write.refuse_body()?;
    let mut request = Request::new(D::KIND, Verb::Delete, &target);
    request.force = write.query.take("force").unwrap_or(false);
    submit::<D>(write, request).await
}

pub async fn submit<D: Detail>(write: Write, request: Request) -> Answer {
    submit_with::<D>(write, &request.content(), request).await
}

/// `content` is what a repeated request must match, beside the route.
pub async fn submit_with<D: Detail>(write: Write, content: &str, request: Request) -> Answer {
    let checked = write.for_new_job(content)?;
    let written = checked.session.store.submit(&checked.session.caller, &request, &checked.options).await?;
    answer::<D>(&checked, written).await
}

/// Submits a put that `derive` works out from the stored resource; `derive` also returns the generation that it read.
/// If something else changes the resource meanwhile, the put is worked out again.
pub async fn amend<D: Detail, Derived: Future<Output = Result<(Request, u64), ApiError>>>(
    checked: &Checked,
    derive: impl Fn() -> Derived,
) -> Answer {
    let (session, derive) = (&checked.session, &derive);
    let submit = || async move {
        let (request, generation) = derive().await?;
        let options =
            WriteOptions { if_match: checked.options.if_match.or(Some(generation)), ..checked.options.clone() };
        Ok(session.store.submit(&session.caller, &request, &options).await)
    };
    answer::<D>(checked, retry_if_stale(checked, submit).await?).await
}

/// Repeats a read and the write that is based on it, while the resource changes between the two. A caller who gave
/// `If-Match` is told of the change instead.
pub async fn retry_if_stale<T, Attempt: Future<Output = Result<Result<T, store::Error>, ApiError>>>(
    checked: &Checked,
    attempt: impl Fn() -> Attempt,
) -> Result<T, ApiError> {
    let mut tries = 1;
    loop {
        let may_retry = checked.options.if_match.is_none() && tries < STALE_TRIES;
        match attempt().await? {
            Err(error) if may_retry && error.refusal() == Some(Refused::GenerationMismatch) => tries += 1,
            written => return Ok(written?),
        }
    }
}

pub async fn answer<D: Detail>(checked: &Checked, written: Written) -> Answer {
    let view = checked.settle(written.view).await;
    let status = match &view.job {
        Some(job) if job.state.is_unfinished() => StatusCode::ACCEPTED,
        _ if written.change == Change::Created => StatusCode::CREATED,
        _ => StatusCode::OK,
    };
    let location = format!("/v1/{}/{}", D::KIND.plural(), view.record.id);
    Ok(([(header::LOCATION, location)], show::<D>(&checked.session, status, view)?).into_response())
}

pub fn show<D: Detail>(session: &Session, status: StatusCode, view: ResourceView) -> Answer {
    let tag = format!("\"{}\"", view.record.generation);
    // The tag is for If-Match. State changes within a generation, so nothing may cache by the tag.
    let headers = [(header::ETAG, tag), (header::CACHE_CONTROL, "no-store".into())];
    Ok((status, headers, Json(session.detail::<D>(view).map_err(ApiError::internal)?)).into_response())
}
