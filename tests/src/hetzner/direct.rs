//! Lets Davit call a [`Project`](super::Project) with no HTTP between them, for a simulated clock.

use super::{Reply, Request};
use davit_hetzner::{Call, Error};
use serde_json::Value;

impl From<Call> for Request {
    fn from(Call { method, path, query, body }: Call) -> Self {
        let query = query.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Self { method: method.to_string(), path, query, body: body.unwrap_or_default(), is_authorized: true }
    }
}

impl Reply {
    pub fn into_result(mut self) -> Result<Value, Error> {
        match self.status {
            ..400 => Ok(self.body),
            _ => Err(serde_json::from_value(self.body["error"].take()).unwrap()),
        }
    }
}
