//! Docker makes a missing working folder for root, so that the container's user cannot write in it.

use crate::files::ancestry;
use crate::{DockerNode, labels};
use bollard::models::{ContainerConfig, ContainerCreateBody, ImageConfig};
use davit_runtime::{Entry, Fault, TaskConfig};

impl DockerNode {
    /// Records which folders of the spec's `workdir` the image lacks. Once the container exists, that cannot be told.
    pub(super) async fn label_new_workdir(
        &self,
        task: &TaskConfig,
        image: &ImageConfig,
        body: &mut ContainerCreateBody,
    ) -> Result<(), Fault> {
        let user = body.user.as_ref().or(image.user.as_ref()).and_then(|user| user.split(':').next());
        let Some(workdir) = body.working_dir.as_ref().filter(|_| !matches!(user, None | Some("" | "0" | "root")))
        else {
            return Ok(());
        };
        // A folder in an input is there already, and cannot be changed.
        if task.inputs.iter().any(|input| ancestry(workdir).iter().any(|folder| *folder == input.path[1..])) {
            return Ok(());
        }
        let bare = ContainerCreateBody { image: body.image.clone(), ..Default::default() };
        let bare = self.create_scratch(task, bare).await?;
        let missing = self.missing_folders(&bare, vec![ancestry(workdir)]).await;
        self.remove_container(&bare).await?;
        body.labels.get_or_insert_default().insert(labels::NEW_FOLDERS.into(), missing?.len().to_string());
        Ok(())
    }

    pub(super) async fn hand_over_workdir(&self, id: &str, config: ContainerConfig) -> Result<(), Fault> {
        let count = config.labels.and_then(|labels| labels.get(labels::NEW_FOLDERS)?.parse::<usize>().ok());
        let Some((count, workdir)) = count.zip(config.working_dir) else { return Ok(()) };
        let mut entries = Vec::new();
        for (index, path) in ancestry(&workdir).into_iter().enumerate() {
            // A volume may hide the image's folder, or bring one with an owner of its own.
            let is_new = match self.stat(id, &format!("/{path}")).await? {
                None => true,
                Some(_) => index < count && self.attributes(id, &format!("/{path}")).await?.owner.0 == 0,
            };
            if !is_new {
                break;
            }
            entries.insert(0, Entry { path, mode: None, content: None });
        }
        self.write_entries(id, entries).await
    }
}
