use super::{Detail, Event, Resource, ResourceName};
use crate::model::id::Id;
use crate::model::record::ResourceView;
use crate::model::time::Timestamp;
use crate::model::vocabulary::{Kind, State};
use serde::de::Error;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Webhook {
    #[serde(flatten)]
    pub resource: Resource,
}

impl Detail for Webhook {
    const KIND: Kind = Kind::Webhook;

    fn of(view: ResourceView) -> serde_json::Result<Self> {
        Ok(Self { resource: Resource::of(view)? })
    }
}

/// One event on its way to one receiver.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    /// The delivery's id. It is sent as `webhook-id`, and is the same on every attempt and replay.
    pub id: Id,
    /// The webhook that the delivery is for, or the sandbox if the delivery is for a sandbox's own `webhook`.
    pub owner: ResourceName,
    pub state: State,
    pub event: Event,
    #[serde(flatten)]
    pub status: DeliveryStatus,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct DeliveryStatus {
    /// The delivery's last 50 attempts, oldest first.
    pub attempts: Vec<DeliveryAttempt>,
    pub next_attempt_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeliveryAttempt {
    pub at: Timestamp,
    pub seconds: f64,
    /// The receiver's HTTP status, if it answered.
    pub status: Option<u16>,
    /// Why the attempt failed. Null if it succeeded.
    pub error: Option<String>,
}

impl Detail for Delivery {
    const KIND: Kind = Kind::Delivery;

    fn of(view: ResourceView) -> serde_json::Result<Self> {
        Ok(Self {
            status: view.status()?,
            event: Event::from_stored(view.spec.as_deref().unwrap_or_default())?,
            owner: view.record.owner.ok_or_else(|| Error::missing_field("resource"))?,
            id: view.record.id,
            state: view.record.state,
            created_at: view.record.created_at.into(),
        })
    }
}
