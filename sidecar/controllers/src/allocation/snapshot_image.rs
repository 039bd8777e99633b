//! Makes an image on a node from a snapshot: the snapshot's own image, with its root filesystem as one more layer.

use super::calls::{AllocationError, Calls};
use super::{semaphores, task_config};
use crate::volume::TransferError;
use crate::volume::link::Link;
use crate::volume::transfer::{self, Origin};
use davit_archiver::Precedence;
use davit_engine::WorkError;
use davit_runtime::{Fault, FaultKind, Place, TaskConfig};
use davit_shared::model::id::Id;
use davit_shared::model::spec::{Image, ROOT, SecretName};
use davit_shared::model::vocabulary::{Kind, Phase};
use davit_shared::store::Caller;

impl Calls<'_> {
    /// The image under a snapshot's files. It is looked up each time, since only its own project may use the snapshot.
    async fn base_of(&self, snapshot: &Id) -> Result<Image, AllocationError> {
        let caller = Caller::system(self.vault.project.clone());
        let found = self.work.services.store.find(&caller, &Kind::Snapshot, snapshot.as_str()).await;
        let record = found.map_err(WorkError::from)?.map(|view| view.record).filter(|record| !record.is_deleted());
        let missing =
            || Fault::new(FaultKind::ImageRefused, format!("there is no snapshot {snapshot} to make its image from"));
        Ok(record.and_then(|record| record.snapshot().image.clone()).ok_or_else(missing)?)
    }

    async fn add_layer(&self, snapshot: &Id, base: &Image, image: &Image) -> Result<(), TransferError> {
        let (work, allocation) = (&*self.work, &*self.allocation);
        let (_turn, link) = (work.services.transfers.filling.take()?, Link::to(work, &allocation.node).await?);
        let origin = Origin::of_snapshot(work, self.vault.project, snapshot, ROOT).await?;
        let task =
            TaskConfig { image: base.clone(), ..task_config::of(allocation, &self.owner, "", &Default::default()) };
        let images = link.runtime.images().map_err(link.error())?;
        work.services.store.note_image(&allocation.node.id, &image.with_tag()).await.map_err(WorkError::from)?;
        let container = work.outside(images.begin_layer(&task)).await?.map_err(link.error())?;
        let fill = async {
            transfer::copy(work, &origin, (&link, Place::Layer(container.clone())), Precedence::Image).await?;
            Ok::<_, TransferError>(work.outside(images.commit_layer(&container, image)).await?.map_err(link.error())?)
        };
        if let Err(error) = fill.await {
            // The allocation may get no other try, and its removal does not call the node. The container is only this
            // try's, so it is removed even if the work has been interrupted. If that fails, it is swept as an orphan.
            drop(link);
            let _ = self.runtime.remove(&container).await;
            return Err(error);
        }
        link.give_back();
        Ok(())
    }

    pub(super) async fn make_image(
        &mut self,
        snapshot: &Id,
        login: Option<&SecretName>,
    ) -> Result<(), AllocationError> {
        let (base, image) = (self.base_of(snapshot).await?, Image::of_snapshot(snapshot));
        let is_there = async |calls: &Self| {
            Ok::<_, AllocationError>(calls.ask(calls.runtime.images()?.id(&image)).await??.is_some())
        };
        if is_there(self).await? {
            return Ok(());
        }
        Box::pin(self.fetch(&base, login)).await?;
        self.work
            .enter(Some(Phase::Pull), &semaphores::of_download(&self.allocation.node, &image, self.vault.project))
            .await?;
        // Whoever had the turn before may have just made the image.
        if !is_there(self).await?
            && let Err(error) = self.add_layer(snapshot, &base, &image).await
        {
            return Err(error.into_work_error(self.work, Phase::Pull).await.into());
        }
        Ok(())
    }
}
