//! The answers to dry runs.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeSet;
use utoipa::ToSchema;

/// The answer to a dry run of a `PUT` or a `PATCH`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub dry_run: bool,
    pub change: Change,
    /// The spec that would be stored.
    #[schema(value_type = Object)]
    pub spec: Value,
    /// How `spec` differs from the stored spec, if there is one.
    #[serde(default)]
    pub differences: Vec<Difference>,
    /// Whether processes that are running would be ended, and started again.
    #[serde(default)]
    pub restarts: bool,
    /// For a service: the deploy that the request would start, if any.
    pub deploy: Option<PlannedDeploy>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    /// The path of the field that differs, such as `env.LOG`.
    pub path: String,
    /// The field's stored value. Null if the field was not set.
    pub from: Value,
    pub to: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PlannedDeploy {
    pub revision: u64,
    /// The secrets that have changed, where they are the only reason for the deploy.
    #[serde(default)]
    pub changed_secrets: Vec<String>,
}

impl Plan {
    pub fn of(
        DryRunResult { change, previous, restarts, deploy }: DryRunResult,
        spec: Value,
    ) -> serde_json::Result<Self> {
        let mut differences = Vec::new();
        if let Some(previous) = previous {
            compare("", &serde_json::from_str(&previous)?, &spec, &mut differences);
        }
        Ok(Self { dry_run: true, change, spec, differences, restarts, deploy })
    }
}

fn compare(path: &str, from: &Value, to: &Value, found: &mut Vec<Difference>) {
    match (from, to) {
        _ if from == to => {}
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let names: BTreeSet<_> =
                [from, to].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
            let dot = if path.is_empty() { "" } else { "." };
            names.into_iter().for_each(|name| compare(&format!("{path}{dot}{name}"), &from[name], &to[name], found));
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() && old.iter().all(Value::is_object) => {
            (0..old.len()).for_each(|index| compare(&format!("{path}[{index}]"), &old[index], &new[index], found));
        }
        _ => found.push(Difference { path: path.into(), from: from.clone(), to: to.clone() }),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Created,
    Updated,
    Unchanged,
}

/// The answer to a dry run of a rollout.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct RolloutPlan {
    pub dry_run: bool,
    pub revision: u64,
    /// How many sandboxes would be updated.
    pub total: u32,
    /// How many of them have processes that would be ended, and started again.
    pub restarts: u32,
    /// Whether there are more sandboxes than were looked at, which is at most 1,000.
    pub is_partial: bool,
}

#[derive(Debug)]
pub struct DryRunResult {
    pub change: Change,
    /// The spec that is stored.
    pub previous: Option<String>,
    pub restarts: bool,
    pub deploy: Option<PlannedDeploy>,
}
