//! What users ask of the parts of a running flow.

use super::requests::merged;
use super::script::script;
use super::{Caller, Error, Store, WriteOptions, Written};
use crate::model::record::Order;
use serde_json::json;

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
