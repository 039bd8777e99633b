//! Path and query parameters. As in a body, an unknown name is refused.

use crate::error::ApiError;
use axum::extract::{FromRequestParts, Path};
use axum::http::Uri;
use axum::http::request::Parts;
use davit_shared::model::id::Id;
use davit_shared::model::spec::{Invalid, Name, Span, unknown_word};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Filter;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;
use utoipa::IntoParams;

const MAX_WAIT: Span = Span::seconds(60);
pub const MAX_PAGE: u32 = 200;
/// Lua counts in doubles, and cjson prints 14 digits.
pub const MAX_CURSOR: u64 = 10_u64.pow(14);

pub struct Query {
    unread: Vec<(String, String)>,
    known: Vec<&'static str>,
    pub invalid: Invalid,
}

impl Query {
    pub fn of(uri: &Uri) -> Self {
        let unread = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Self { unread, known: Vec::new(), invalid: Invalid::default() }
    }

    pub fn take_all(&mut self, name: &'static str) -> Vec<String> {
        self.known.push(name);
        self.unread.extract_if(.., |(key, _)| key == name).map(|(_, value)| value).collect()
    }

    pub fn take<T: FromStr<Err: Display>>(&mut self, name: &'static str) -> Option<T> {
        let values = self.take_all(name);
        self.invalid.require(values.len() < 2, name, "is given twice");
        values.first()?.parse().map_err(|why| self.invalid.note(name, why)).ok()
    }

    /// Takes `?wait=`. A wait of zero counts as none.
    pub fn take_wait(&mut self) -> Option<Duration> {
        let wait = self.take("wait");
        self.invalid.require_between("wait", wait, Span::seconds(0), MAX_WAIT);
        wait.map(|Span(wait)| wait).filter(|wait| !wait.is_zero())
    }

    /// Takes `?resource=`, for the routes where it must be an id.
    pub fn take_resource_id(&mut self) -> Option<Id> {
        let id = self.take::<String>("resource")?;
        self.invalid.require(Kind::of_id(&id).is_some(), "resource", "takes an id, not a name");
        Some(id.as_str().into())
    }

    /// The parameters that have not been taken, as a query string for the handler to read.
    pub fn into_rest(self) -> Result<String, ApiError> {
        let rest = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.unread).finish();
        self.invalid.or(rest).map_err(ApiError::bad_parameter)
    }

    pub fn finish(mut self) -> Result<(), ApiError> {
        for (name, _) in &self.unread {
            self.invalid.note(name, unknown_word("parameter", name, &self.known));
        }
        self.invalid.or(()).map_err(ApiError::bad_parameter)
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The most items to list in one page; 50 by default.
    #[param(minimum = 1, maximum = 200)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    #[param(value_type = Option<String>)]
    cursor: Option<u64>,
    /// Only the items in this state. Deleted resources are listed only with `state=deleted`.
    state: Option<String>,
}

impl Paging {
    pub fn read(query: &mut Query) -> Self {
        Self { limit: query.take("limit"), cursor: query.take("cursor"), state: query.take("state") }
    }

    pub fn filter(self, kind: &Kind, invalid: &mut Invalid) -> Filter {
        invalid.require_between("limit", self.limit, 1, MAX_PAGE);
        invalid.require(self.cursor.is_none_or(|cursor| cursor < MAX_CURSOR), "cursor", "is not from this API");
        if let Some(state) = self.state.as_deref().filter(|state| !kind.states().contains(state)) {
            invalid.note("state", unknown_word("state", state, kind.states()));
        }
        let default = Filter::default();
        let limit = self.limit.unwrap_or(default.limit);
        Filter { state: self.state.map(Into::into), cursor: self.cursor, limit, ..default }
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Selector {
    /// A label that the items must have, as `key=value`. Repeat it to require several.
    #[param(required = false)]
    label: Vec<String>,
}

impl Selector {
    pub fn read(query: &mut Query) -> Self {
        Self { label: query.take_all("label") }
    }

    pub fn narrow(self, labels: &mut BTreeMap<String, String>, invalid: &mut Invalid) {
        for pair in &self.label {
            let Some((key, value)) = pair.split_once('=') else {
                return invalid.note("label", format_args!("`{pair}` must be `key=value`"));
            };
            let earlier = labels.insert(key.to_owned(), value.to_owned());
            invalid.require(earlier.is_none(), "label", format_args!("`{key}` is given twice"));
        }
    }
}

/// The id or name in a path.
pub struct Target(pub String);

impl Target {
    pub fn new(target: String) -> Result<Self, ApiError> {
        let too_long = || ApiError::bad_parameter(Invalid::at("id", "is longer than any id or name"));
        if target.len() > 255 { Err(too_long()) } else { Ok(Self(target)) }
    }

    pub fn is_id(&self) -> bool {
        self.0.contains('_')
    }

    /// The target of a kind whose names are host names, which are stored in lower case and with no dot at the end.
    pub fn as_host_name(&self) -> Self {
        Self(self.0.trim_end_matches('.').to_ascii_lowercase())
    }

    /// Checks that the target is a valid name or an id of this kind, for a request that may create the resource.
    pub fn check_name(&self, kind: &Kind) -> Result<(), Invalid> {
        if Kind::of_id(&self.0).as_ref() == Some(kind) {
            return Ok(());
        }
        self.0.parse::<Name>().map(drop).map_err(|why| Invalid::at("name", why))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let not_text = |_| ApiError::bad_parameter(Invalid::at("id", "is not UTF-8"));
        Self::new(Path::<String>::from_request_parts(parts, state).await.map_err(not_text)?.0)
    }
}
