//! API keys: what a key may do, and how it is written.
//!
//! A key reads `davit_PROJECT_SCOPE_RANDOM`, and only the SHA-256 of all that is stored. So the edge can
//! go by the project and scope before Redis has been asked: if either was altered, no script will run.

use crate::model::id::random_secret;
use crate::model::record::Project;
use crate::model::spec::Name;
use serde::de::IntoDeserializer;
use serde::de::value::Error;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::fmt;

const PREFIX: &str = "davit";

/// What an API key may do. Each scope allows all that the scopes before it allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Read,
    Write,
    Admin,
    Operator,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// All that is stored of a key or a join token.
pub fn token_digest(token: &str) -> String {
    data_encoding::HEXLOWER.encode(&Sha256::digest(token))
}

/// What a key says of itself.
#[derive(Clone, Debug, Serialize)]
pub struct Credential {
    #[serde(skip)]
    pub project: Project,
    pub scope: Scope,
    pub digest: String,
}

impl Credential {
    fn new(project: Project, scope: Scope, key: &str) -> Self {
        Self { project, scope, digest: token_digest(key) }
    }

    /// A new key, and what is stored of it.
    pub fn mint(project: Project, scope: Scope) -> (String, Self) {
        let key = format!("{PREFIX}_{}_{scope}_{}", project.as_str(), random_secret());
        let credential = Self::new(project, scope, &key);
        (key, credential)
    }

    /// `None` if the text does not have the form of a key.
    pub fn of(key: &str) -> Option<Self> {
        let [PREFIX, project, scope, _] = key.splitn(4, '_').collect::<Vec<_>>()[..] else { return None };
        let scope = Scope::deserialize(IntoDeserializer::<Error>::into_deserializer(scope)).ok()?;
        Some(Self::new(project.parse::<Name>().ok()?.into(), scope, key))
    }
}

/// The API key that a token was given to. The token works only while that key does, and counts against its rate limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyRef {
    /// `DAVIT_ADMIN_KEY`.
    Admin,
    Stored {
        project: Project,
        scope: Scope,
        digest: String,
    },
}

impl From<Credential> for KeyRef {
    fn from(Credential { project, scope, digest }: Credential) -> Self {
        Self::Stored { project, scope, digest }
    }
}

impl KeyRef {
    /// `None` for `DAVIT_ADMIN_KEY`, which is not stored.
    pub fn credential(&self) -> Option<Credential> {
        let Self::Stored { project, scope, digest } = self.clone() else { return None };
        Some(Credential { project, scope, digest })
    }

    pub(crate) fn digest(&self) -> &str {
        if let Self::Stored { digest, .. } = self { digest } else { "" }
    }
}
