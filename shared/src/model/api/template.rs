use super::{Detail, Resource};
use crate::model::record::ResourceView;
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Template {
    /// The template's `error` is that of the last pool member that failed, until a member becomes ready.
    #[serde(flatten)]
    pub resource: Resource,
    /// The template's revision, which rises by one with each change to anything but `pool` and `labels`.
    pub revision: u64,
    /// The digest that the image's tag pointed to when the registry was last asked. New sandboxes get this digest.
    pub image_digest: Option<String>,
    pub pool: Pool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    /// Members that can be claimed now.
    pub ready: u32,
    /// Members that are starting, or waiting for capacity.
    pub starting: u32,
    /// How many members recent demand calls for.
    pub target: u32,
}

/// What a sidecar last worked out for a template.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TemplateStatus {
    pub target: u32,
}

impl Detail for Template {
    const KIND: Kind = Kind::Template;

    fn of(mut view: ResourceView) -> serde_json::Result<Self> {
        let (members, TemplateStatus { target }) = (view.pool.take().unwrap_or_default(), view.status()?);
        view.record.waiting_for = members.waiting_for.or(view.record.waiting_for);
        view.outlook = members.outlook;
        Ok(Self {
            revision: view.record.template().revision,
            image_digest: view.record.template_mut().image.take().and_then(|image| image.digest),
            pool: Pool { ready: members.ready, starting: members.starting, target },
            resource: Resource::of(view)?,
        })
    }
}
