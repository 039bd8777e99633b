//! A handler's way to a container's guest. The same handlers serve the API, where a sidecar relays each call, and the
//! gateway, which reaches the guest itself.

use crate::auth::Session;
use crate::call::{Dialler, OpenCall};
use crate::error::ApiError;
use crate::query::{Query, Target};
use crate::write::{Idempotency, read_body};
use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use davit_guest_protocol::Request;
use davit_shared::model::spec::{Invalid, Name, StepId};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Call, Callee, Frame};
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use std::collections::HashMap;
use std::sync::Arc;
use utoipa::IntoParams;

/// The gateway's way to one container's guest. It puts this in the extensions of each request that it has admitted.
pub trait Direct: Send + Sync {
    /// A call with the same `once` as an earlier one is refused.
    fn open(&self, request: Request, once: Option<String>) -> BoxFuture<'_, Result<Box<dyn DirectCall>, ApiError>>;
}

pub trait DirectCall: Send {
    /// Returns false if the guest wants no more input.
    fn send<'a>(&'a mut self, frame: &'a Frame) -> BoxFuture<'a, Result<bool, ApiError>>;

    /// Returns `None` if no frame came for a moment.
    fn receive(&mut self) -> BoxFuture<'_, Result<Option<Frame>, ApiError>>;
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WhichReplica {
    /// The replica's index; by default the lowest that is serving.
    replica: Option<u32>,
    /// The task's name; by default the main task.
    task: Option<Name>,
    /// Only a replica of this revision. During a deploy an index may have two replicas, and by default the one that
    /// serves is chosen.
    revision: Option<u64>,
}

pub fn in_service(Target(target): Target, query: &mut Query) -> Callee {
    let WhichReplica { replica, task, revision } =
        WhichReplica { replica: query.take("replica"), task: query.take("task"), revision: query.take("revision") };
    Callee { kind: Kind::Service, target, replica, task: task.map(|task| task.to_string()), revision }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WhichStep {
    /// The step's id. It is required, unless the flow has only one step.
    step: Option<StepId>,
}

pub fn in_flow(Target(target): Target, query: &mut Query) -> Callee {
    let WhichStep { step } = WhichStep { step: query.take("step") };
    Callee { kind: Kind::Flow, target, replica: None, task: step.map(|step| step.to_string()), revision: None }
}

/// A call that goes through Redis and a sidecar.
pub struct Relayed {
    pub dialler: Dialler,
    pub session: Session,
    pub callee: Callee,
}

pub enum Way {
    Relayed(Box<Relayed>),
    Direct(Arc<dyn Direct>),
}

/// The extractor for a route into a container. It has read the parameters that choose the container.
pub struct Guest {
    pub way: Way,
    pub query: Query,
    pub headers: HeaderMap,
    pub idempotency_key: Option<String>,
    path: HashMap<String, String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Guest {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let found = RawPathParams::from_request_parts(parts, state).await;
        let found = found.map_err(|_| ApiError::bad_parameter(Invalid::at("id", "is not UTF-8")))?;
        let mut path: HashMap<_, _> = found.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let mut query = Query::of(&parts.uri);
        let way = match parts.extensions.remove() {
            Some(direct) => Way::Direct(direct),
            None => {
                let target = Target::new(path.remove("id").or(path.remove("name")).unwrap_or_default())?;
                let callee = match parts.uri.path().split('/').nth(2) {
                    Some("services") => in_service(target, &mut query),
                    Some("flows") => in_flow(target, &mut query),
                    _ => Callee::sandbox(target.0),
                };
                let session = Session::from_request_parts(parts, state).await?;
                Way::Relayed(Box::new(Relayed {
                    dialler: Dialler::from_request_parts(parts, state).await?,
                    session,
                    callee,
                }))
            }
        };
        let idempotency_key = Idempotency::read(&parts.headers, &mut query.invalid).key;
        Ok(Self { way, query, headers: std::mem::take(&mut parts.headers), idempotency_key, path })
    }
}

impl Guest {
    /// A parameter in the path, after the container's.
    pub fn in_path(&mut self, name: &str) -> Result<String, ApiError> {
        Ok(Target::new(self.path.remove(name).unwrap_or_default())?.0)
    }

    pub async fn body(&mut self, body: Body) -> Result<Bytes, ApiError> {
        read_body(&self.headers, body).await
    }

    pub fn is_direct(&self) -> bool {
        matches!(self.way, Way::Direct(_))
    }

    /// Refuses any parameter that has not been taken, and opens the call.
    pub async fn open(self, request: Request) -> Result<OpenCall, ApiError> {
        Self { idempotency_key: None, ..self }.open_once(request).await
    }

    /// As [`Self::open`], for a request that must not be carried out twice for one `Idempotency-Key`.
    pub async fn open_once(self, request: Request) -> Result<OpenCall, ApiError> {
        self.query.finish()?;
        match self.way {
            Way::Direct(direct) => direct.open(request, self.idempotency_key).await.map(OpenCall::direct),
            Way::Relayed(way) => {
                way.dialler
                    .open_once(&way.session, &way.callee, &Call::Guest(request), self.idempotency_key.as_deref())
                    .await
            }
        }
    }

    pub async fn ask<T: DeserializeOwned>(self, request: Request) -> Result<T, ApiError> {
        self.open(request).await?.answer().await
    }
}
