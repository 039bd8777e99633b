//! What all writes share: the body limit, `?wait=`, `Idempotency-Key` and `If-Match`.

use crate::auth::Session;
use crate::error::ApiError;
use crate::query::Query;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::{HeaderMap, StatusCode, header};
use davit_shared::model::record::ResourceView;
use davit_shared::model::spec::{Fields, Invalid, MAX_BODY_BYTES};
use davit_shared::model::time::Moment;
use davit_shared::store::WriteOptions;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use sha2::{Digest, Sha256};
use std::time::Duration;
use utoipa::IntoParams;

const MAX_ATTEMPTS: u32 = 10;
const MAX_KEY_BYTES: usize = 255;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wait {
    /// Holds the answer until the job ends, for this long at most (`30s`; up to `60s`).
    #[param(value_type = Option<String>)]
    pub wait: Option<Duration>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Idempotency {
    /// For 24 hours, a repeat gets the same resource and job. The same key on another request gets 422.
    #[param(rename = "Idempotency-Key", min_length = 1, max_length = 255)]
    pub key: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Precondition {
    /// The generation that the resource must have, or 0 if it must not exist. Otherwise the answer is 412.
    #[param(rename = "If-Match", value_type = Option<String>)]
    generation: Option<u64>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Attempts {
    /// How often the job is tried before it fails; 3 by default.
    #[param(minimum = 1, maximum = 10)]
    attempts: Option<u32>,
}

/// An authenticated write, with its body read.
pub struct Write {
    pub session: Session,
    pub query: Query,
    pub body: Bytes,
    route: String,
    wait: Wait,
    idempotency: Idempotency,
    precondition: Precondition,
}

impl<S: Send + Sync> FromRequest<S> for Write {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let (mut parts, body) = request.into_parts();
        let session = Session::from_request_parts(&mut parts, state).await?;
        let mut query = Query::of(&parts.uri);
        Ok(Self {
            session,
            body: read_body(&parts.headers, body).await?,
            route: format!("{} {}", parts.method, parts.uri.path()),
            wait: Wait { wait: query.take_wait() },
            idempotency: Idempotency::read(&parts.headers, &mut query.invalid),
            precondition: Precondition::read(&parts.headers, &mut query.invalid),
            query,
        })
    }
}

pub fn declared_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

pub async fn read_body(headers: &HeaderMap, body: axum::body::Body) -> Result<Bytes, ApiError> {
    let too_large = || ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", "the limit for a body is 1 MiB");
    if declared_length(headers).is_some_and(|length| length > MAX_BODY_BYTES as u64) {
        return Err(too_large());
    }
    let body = match Limited::new(body, MAX_BODY_BYTES).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(too_large()),
        Err(error) => return Err(ApiError::bad_body(Invalid::at("", error))),
    };
    Ok(body.strip_prefix("\u{feff}".as_bytes()).map_or_else(|| body.clone(), |rest| body.slice_ref(rest)))
}

impl Idempotency {
    pub fn read(headers: &HeaderMap, invalid: &mut Invalid) -> Self {
        let key = headers.get("idempotency-key").map(|key| key.to_str().unwrap_or_default().to_owned());
        let fits = key.as_ref().is_none_or(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
        invalid.require(fits, "Idempotency-Key", format_args!("must be 1 to {MAX_KEY_BYTES} ASCII characters"));
        Self { key }
    }
}

impl Precondition {
    fn read(headers: &HeaderMap, invalid: &mut Invalid) -> Self {
        let given = headers.get(header::IF_MATCH);
        // Proxies that compress turn the ETag `"3"` into `W/"3"`.
        let generation =
            given.and_then(|tag| tag.to_str().ok()?.trim_start_matches("W/").trim_matches('"').parse().ok());
        invalid.require(given.is_none() || generation.is_some(), "If-Match", "must be a generation, such as `3`");
        Self { generation }
    }
}

/// A write whose parameters have all been read and found good.
pub struct Checked {
    pub session: Session,
    pub options: WriteOptions,
    wait: Option<Duration>,
}

impl Write {
    /// Refuses a body, for the routes that take none. `{}` is let through, since some clients always send one.
    pub fn refuse_body(&self) -> Result<(), ApiError> {
        Fields::parse_optional(&self.body).and_then(|fields| fields.finish().or(())).map_err(ApiError::bad_body)
    }

    /// The body, for telling a repeated request by. It may hold a secret, so it is a keyed digest whenever a secret key is set.
    pub fn keyed_body(&self) -> String {
        let text = String::from_utf8_lossy(&self.body);
        let keyed =
            self.session.keyring.as_ref().ok().and_then(|ring| ring.seal(&self.session.caller.project, "", &text).ok());
        keyed.map_or_else(|| text.into(), |sealed| sealed.digest)
    }

    /// Checks a write that makes no job and no generation. Returns its `Idempotency-Key` too.
    pub fn without_job(mut self) -> Result<(Session, Option<String>), ApiError> {
        for (name, is_given) in
            [("wait", self.wait.wait.is_some()), ("If-Match", self.precondition.generation.is_some())]
        {
            self.query.invalid.require(!is_given, name, "has no meaning here, since this route makes no job");
        }
        self.query.finish().map(|()| (self.session, self.idempotency.key))
    }

    /// Checks a write that makes a job. `content` is what a repeated request must match, beside the route.
    pub fn for_new_job(mut self, content: &str) -> Result<Checked, ApiError> {
        let Attempts { attempts } = Attempts { attempts: self.query.take("attempts") };
        self.query.invalid.require_between("attempts", attempts, 1, MAX_ATTEMPTS);
        let mut checked = self.check(content)?;
        checked.options.max_attempts = attempts;
        Ok(checked)
    }

    pub fn check(self, content: &str) -> Result<Checked, ApiError> {
        self.query.finish()?;
        let fingerprint = || hex::encode(Sha256::new().chain_update(&self.route).chain_update(content).finalize());
        let options = WriteOptions {
            marked_member: None,
            idempotency: self.idempotency.key.map(|key| (key, fingerprint())),
            if_match: self.precondition.generation,
            max_attempts: None,
            watch: self.wait.wait.is_some(),
        };
        Ok(Checked { session: self.session, options, wait: self.wait.wait })
    }
}

impl Checked {
    /// Like [`Self::settle`], with one wait for all the jobs together.
    pub async fn settle_all(&self, views: Vec<ResourceView>) -> Vec<ResourceView> {
        let (mut settled, began) = (Vec::new(), Moment::now());
        for view in views {
            // The shortest wait still reads the job again.
            let left =
                self.wait.map(|wait| wait.saturating_sub(Moment::now().since(began)).max(Duration::from_millis(1)));
            settled.push(self.settle_within(view, left).await);
        }
        settled
    }

    /// Holds the answer while the job is unfinished, if the caller asked for that.
    pub async fn settle(&self, view: ResourceView) -> ResourceView {
        self.settle_within(view, self.wait).await
    }

    async fn settle_within(&self, view: ResourceView, wait: Option<Duration>) -> ResourceView {
        let (Some(wait), Some(job)) = (wait, view.job.as_ref().filter(|job| job.state.is_unfinished())) else {
            return view;
        };
        // The write is stored whatever happens now, so a failed wait must not read as a failed write.
        self.session.store.wait(job, wait).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "could not wait for the job");
            view
        })
    }
}
