//! What a machine reports when its bootstrap has ended.

use super::node::SshHost;
use super::{Fields, HostKey, Invalid, Text};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const MAX_ERROR_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct JoinReport {
    /// The machine's SSH host key. It is required unless there is an `error`.
    pub host_key: Option<HostKey>,
    /// Where sidecars can reach the machine. It is used only if Davit has no other address for the machine.
    pub address: Option<SshHost>,
    /// The step that failed.
    pub error: Option<Text>,
}

impl JoinReport {
    pub fn from_request(body: &[u8]) -> Result<Self, Invalid> {
        let mut fields = Fields::parse(body)?;
        let report =
            Self { host_key: fields.take("host_key"), address: fields.take("address"), error: fields.take("error") };
        let mut invalid = fields.finish();
        invalid.require(report.host_key.is_some() || report.error.is_some(), "host_key", "is required");
        let fits = report.error.as_ref().is_none_or(|error| error.as_str().len() <= MAX_ERROR_BYTES);
        invalid.require(fits, "error", format_args!("the limit is {MAX_ERROR_BYTES} bytes"));
        invalid.or(report)
    }
}
