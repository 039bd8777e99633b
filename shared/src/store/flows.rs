//! What users ask of the parts of a running flow.

use super::requests::merged;
use super::script::script;
use super::{Caller, Error, Store, WriteOptions, Written};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// It names a step or a stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub step: Option<String>,
    pub stage: Option<String>,
    /// Otherwise it is to stop.
    pub restart: bool,
}

impl Store {
    pub async fn order_flow(
        &self,
        caller: &Caller,
        flow: &str,
        order: &Order,
        options: &WriteOptions,
    ) -> Result<Written, Error> {
        let args = json!({"project": caller.project, "target": flow, "order": order});
        self.run(script!("order_flow"), merged(options.args(caller), args)).await
    }
}
