//! Nomad Variables, which hold what Davit keeps in a cluster beside its jobs.

use crate::api::{Api, Rule, unreadable};
use davit_runtime::{Fault, FaultKind};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;

/// A task may read the Variables at this path followed by its job's id, its group's name and its own.
pub const OF_JOBS: &str = "nomad/jobs/";
/// The paths of all of Davit's Variables match this pattern.
pub const PATTERN: &str = "nomad/jobs/davit_*";
/// Nomad's limit for the names and values in one Variable.
pub const MAX_BYTES: usize = 64 * 1024;

pub type Items = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Variable {
    pub path: String,
    pub modify_index: u64,
    /// Nanoseconds since 1970.
    pub create_time: i64,
    /// A list leaves the items out.
    #[serde(default)]
    pub items: Items,
}

impl Variable {
    pub fn parse<T: DeserializeOwned>(&self, item: &str) -> Result<T, Fault> {
        serde_json::from_str(self.items.get(item).map_or("", String::as_str)).map_err(unreadable)
    }
}

pub fn item(name: &str, value: &impl Serialize) -> (String, String) {
    (name.into(), serde_json::to_string(value).expect("it is plain data"))
}

pub fn conflict() -> Fault {
    Fault::new(FaultKind::Cluster, "something else changed it in Nomad at the same time")
}

impl Api {
    pub async fn variable(&self, path: &str) -> Result<Option<Variable>, Fault> {
        self.get(&format!("var/{path}"), Rule::Variables("read")).find().await
    }

    /// The Variables whose paths begin with `prefix`.
    pub async fn variables(&self, prefix: &str) -> Result<Vec<Variable>, Fault> {
        Ok(self.get("vars", Rule::Variables("list")).query("prefix", prefix).list().await?.value)
    }

    /// Writes a Variable, and returns its new index. With `check`, gives `None` unless the Variable has that index now;
    /// one that does not exist has 0.
    pub async fn put_variable(&self, path: &str, items: &Items, check: Option<u64>) -> Result<Option<u64>, Fault> {
        let call = self.call(Method::PUT, &format!("var/{path}"), Rule::Variables("write"));
        let call = check.into_iter().fold(call, |call, index| call.query("cas", index));
        Ok(call.body(&json!({"Path": path, "Items": items})).find::<Variable>().await?.map(|it| it.modify_index))
    }

    pub async fn delete_variable(&self, path: &str) -> Result<(), Fault> {
        self.call(Method::DELETE, &format!("var/{path}"), Rule::Variables("destroy")).send().await.map(drop)
    }
}
