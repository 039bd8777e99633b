use super::{Detail, Resource};
use crate::model::record::ResourceView;
use crate::model::time::Timestamp;
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A certificate that the gateways obtain and renew. Its name is the host name that it is for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Certificate {
    #[serde(flatten)]
    pub resource: Resource,
    /// When the certificate that is being served expires. Null until one has been issued.
    pub not_after: Option<Timestamp>,
    /// When the certificate is next renewed, or tried for again.
    pub next_order_at: Timestamp,
}

impl Detail for Certificate {
    const KIND: Kind = Kind::Certificate;

    fn of(view: ResourceView) -> serde_json::Result<Self> {
        let details = view.record.certificate();
        Ok(Self {
            not_after: details.validity.map(|validity| validity.not_after.into()),
            next_order_at: details.next_order_at.into(),
            resource: Resource::of(view)?,
        })
    }
}
