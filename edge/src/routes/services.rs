use super::resource;
use super::resource::{Answer, DryRun};
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Applied, Named, Written};
use crate::query::{Paging, Query, Selector, Target};
use crate::write::{Attempts, Idempotency, Precondition, Wait, Write};
use axum::Json;
use axum::http::{StatusCode, Uri};
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Page, Revision, Service};
use davit_shared::model::record::{KeptRevision, ResourceView};
use davit_shared::model::spec::{Fields, Invalid, MAX_REPLICAS, Recovery, Release, ServiceSpec, Spec};
use davit_shared::model::vocabulary::{Action, Kind};
use davit_shared::store::{History, Listing, Request, Verb};
use utoipa::ToSchema;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_services, get_service, list_revisions],
        Scope::Write => [
            put_service, delete_service, scale_service, roll_service_back, restart_service, stop_service, start_service,
            recover_service,
        ],
    }
}

/// List services
#[utoipa::path(get, path = "/v1/services", tag = "services", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Service>)))]
async fn list_services(session: Session, uri: Uri) -> Result<Json<Page<Service>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a service
#[utoipa::path(get, path = "/v1/services/{name}", tag = "services",
    responses((status = OK, description = "The service", body = Service)))]
async fn get_service(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Service>(session, target, uri).await
}

/// Create or update a service
///
/// A change to what its replicas run, or to a secret that they have, deploys a new revision. The job ends when the
/// old replicas are gone; if it fails, the old revision is serving.
#[utoipa::path(put, path = "/v1/services/{name}", tag = "services",
    params(Wait, Attempts, DryRun, Idempotency, Precondition),
    request_body = inline(Named<ServiceSpec>), responses(Applied<Service>))]
async fn put_service(target: Target, write: Write) -> Answer {
    resource::put::<ServiceSpec, Service>(target, write).await
}

/// Delete a service
///
/// Its name, hosts and quota are free at once. Requests in flight may finish, and the service's volumes are deleted
/// with it, except those with `retain`. Their backups stay for 7 days. A service that is `protected` is not deleted.
#[utoipa::path(delete, path = "/v1/services/{name}", tag = "services", params(Wait, Idempotency, Precondition),
    responses(Written<Service>))]
async fn delete_service(target: Target, write: Write) -> Answer {
    resource::act::<Service>(Verb::Delete, target, write).await
}

/// Bring a service's lost replicas back on other nodes
///
/// Each index whose volumes are on a lost node begins again from their newest snapshots. The old volumes are kept as
/// `stranded`.
#[utoipa::path(post, path = "/v1/services/{name}/recover", tag = "services",
    params(Wait, Attempts, Idempotency, Precondition), request_body = Option<Recovery>, responses(Written<Service>))]
async fn recover_service(target: Target, write: Write) -> Answer {
    resource::recover::<Service>(target, write).await
}

/// List a service's revisions
#[utoipa::path(get, path = "/v1/services/{name}/revisions", tag = "services",
    responses((status = OK, description = "The last 20, and the live one", body = Page<Revision>)))]
async fn list_revisions(session: Session, Target(target): Target, uri: Uri) -> Result<Json<Page<Revision>>, ApiError> {
    Query::of(&uri).finish()?;
    let items = session.store.history(&session.caller, &target).await?.revisions;
    resource::page(Listing { items, next_cursor: None }, Revision::of)
}

fn unreadable(_: Invalid) -> ApiError {
    let why = "a later release of Davit wrote this service; upgrade the API";
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "newer_format", why)
}

/// Returns a put of the stored spec as `change` leaves it, and the generation that the put is based on.
fn amended(
    stored: &ResourceView,
    action: Action,
    change: impl FnOnce(&mut ServiceSpec),
) -> Result<(Request, u64), ApiError> {
    let mut spec = ServiceSpec::from_stored(stored.spec.as_deref().unwrap_or_default()).map_err(unreadable)?;
    change(&mut spec);
    let mut invalid = Invalid::default();
    spec.check(&mut invalid);
    invalid.or(()).map_err(ApiError::bad_body)?;
    let mut request = Request::with_spec(Verb::Put, Some(stored.record.id.as_str()), &spec);
    request.action = Some(action);
    Ok((request, stored.record.generation))
}

#[derive(ToSchema)]
#[schema(as = ScaleRequest)]
struct Scale {
    #[schema(maximum = 100)]
    replicas: u32,
}

impl Scale {
    fn read(body: &[u8]) -> Result<Self, Invalid> {
        let mut fields = Fields::parse_optional(body)?;
        let replicas = fields.take("replicas");
        let mut invalid = fields.finish();
        invalid.require(replicas.is_some(), "replicas", "is required");
        invalid.require_between("replicas", replicas, 0, MAX_REPLICAS);
        invalid.or(Self { replicas: replicas.unwrap_or_default() })
    }
}

/// Change how many replicas a service has
///
/// Unlike a `PUT`, scaling never deploys. The highest indexes go first, and their volumes are kept.
/// A service with `autoscale` cannot be scaled by hand.
#[utoipa::path(post, path = "/v1/services/{name}/scale", tag = "services",
    params(Wait, Attempts, Idempotency, Precondition), request_body = Scale, responses(Written<Service>))]
async fn scale_service(Target(target): Target, write: Write) -> Answer {
    let Scale { replicas } = Scale::read(&write.body).map_err(ApiError::bad_body)?;
    let checked = write.for_new_job(&replicas.to_string())?;
    let session = &checked.session;
    let derive = || async {
        let stored = session.store.read(&session.caller, &Kind::Service, &target).await?;
        amended(&stored, Action::Scale, |spec| spec.replicas = Some(replicas))
    };
    resource::amend::<Service, _>(&checked, derive).await
}

#[derive(ToSchema)]
struct Rollback {
    /// The revision to deploy again. By default it is the revision that was live before the present one; or the live
    /// revision, if the newest is not live.
    revision: Option<u64>,
}

impl Rollback {
    fn read(body: &[u8]) -> Result<Self, Invalid> {
        let mut fields = Fields::parse_optional(body)?;
        let revision = fields.take("revision");
        fields.finish().or(Self { revision })
    }

    fn choose<'a>(&self, kept: &'a [KeptRevision]) -> Result<&'a KeptRevision, ApiError> {
        let with_outcome = |outcome| kept.iter().find(|kept| kept.revision.outcome == outcome);
        let (found, why) = match self.revision {
            Some(number) => {
                (kept.iter().find(|kept| kept.revision.number == number), format!("revision {number} is not kept"))
            }
            None if kept.first().is_some_and(|newest| newest.revision.outcome != "live") => {
                (with_outcome("live"), "no revision has been live yet".into())
            }
            None => (with_outcome("replaced"), "no earlier revision has been live".into()),
        };
        found.ok_or_else(|| ApiError::new(StatusCode::CONFLICT, "no_such_revision", why))
    }
}

/// Deploy an earlier revision again
///
/// The earlier revision is copied to a new one, with the image digests and secret versions that it had. `replicas`,
/// `hosts` and the rest of the spec stay as they are.
#[utoipa::path(post, path = "/v1/services/{name}/rollback", tag = "services",
    params(Wait, Attempts, Idempotency, Precondition), request_body = Option<Rollback>, responses(Written<Service>))]
async fn roll_service_back(Target(target): Target, write: Write) -> Answer {
    let rollback = Rollback::read(&write.body).map_err(ApiError::bad_body)?;
    let checked = write.for_new_job(&format!("{:?}", rollback.revision))?;
    let session = &checked.session;
    let derive = || async {
        let History { view, revisions } = session.store.history(&session.caller, &target).await?;
        let KeptRevision { revision, release } = rollback.choose(&revisions)?;
        let release = Release::from_stored(release).map_err(unreadable)?;
        let (mut request, generation) = amended(&view, Action::Rollback, |spec| spec.release = release)?;
        request.source = Some(revision.number);
        Ok((request, generation))
    };
    resource::amend::<Service, _>(&checked, derive).await
}

/// Replace every replica
///
/// A restart is a deploy of the same spec, with the newest secrets and whatever its image tags now point to.
#[utoipa::path(post, path = "/v1/services/{name}/restart", tag = "services",
    params(Wait, Attempts, Idempotency, Precondition), responses(Written<Service>))]
async fn restart_service(target: Target, write: Write) -> Answer {
    resource::act::<Service>(Verb::Restart, target, write).await
}

/// Stop a service
///
/// Its replicas are drained and removed, and their volumes kept. No request wakes a stopped service.
#[utoipa::path(post, path = "/v1/services/{name}/stop", tag = "services",
    params(Wait, Attempts, Idempotency, Precondition), responses(Written<Service>))]
async fn stop_service(target: Target, write: Write) -> Answer {
    resource::act::<Service>(Verb::Stop, target, write).await
}

/// Start a service that is stopped, is idle or has failed
#[utoipa::path(post, path = "/v1/services/{name}/start", tag = "services",
    params(Wait, Attempts, Idempotency, Precondition), responses(Written<Service>))]
async fn start_service(target: Target, write: Write) -> Answer {
    resource::act::<Service>(Verb::Start, target, write).await
}
