//! How records are addressed.

use crate::model::id::Id;
use crate::model::spec::Name;
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The tenant that a record belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Project(String);

impl Project {
    /// The project that owns what belongs to no tenant: nodes, fleets, projects, their jobs, and tasks.
    pub fn system() -> Self {
        Self("_system".into())
    }

    pub fn is_system(&self) -> bool {
        self.0 == "_system"
    }

    /// Whether this is the project of `DAVIT_ADMIN_KEY`, which exists with or without a record.
    pub fn is_default(&self) -> bool {
        self.0 == "default"
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Project {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<&str> for Project {
    fn from(name: &str) -> Self {
        Self(name.to_owned())
    }
}

impl From<Name> for Project {
    fn from(name: Name) -> Self {
        Self(name.to_string())
    }
}

impl Default for Project {
    fn default() -> Self {
        Self("default".into())
    }
}

/// A record's address: `project:kind:id`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ref(String);

impl Ref {
    pub fn new(project: &Project, kind: &Kind, id: &str) -> Self {
        Self(format!("{}:{kind}:{id}", project.0))
    }

    pub fn system(kind: &Kind, id: &str) -> Self {
        Self::new(&Project::system(), kind, id)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn id(&self) -> Id {
        self.0.rsplit(':').next().unwrap_or_default().into()
    }

    pub fn project(&self) -> Project {
        Project(self.0.split(':').next().unwrap_or_default().into())
    }

    pub fn kind(&self) -> Kind {
        self.0.split(':').nth(1).unwrap_or_default().to_owned().into()
    }
}

impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<&str> for Ref {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}
