//! The images of Davit's own programs. They are imported from the sidecar, so a node needs no registry for them.

use crate::fault::{OrAbsent, within};
use crate::files::{Attributes, BLOCK, in_tar, zeros};
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE};
use bollard::query_parameters::{CreateImageOptions, ListImagesOptions};
use davit_runtime::{Entry, Exec, Fault, Helper, Images};
use davit_shared::model::id::Id;
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::body::Bytes;
use std::collections::HashMap;

const CERTIFICATES_PATH: &str = "etc/ssl/certs/ca-certificates.crt";

/// A path from the root, and the file's bytes.
pub type File = (&'static str, &'static [u8]);

/// The name changes with the files, so that each release runs its own programs.
pub fn name(repository: &str, installation: &Id, files: &[File]) -> String {
    let mut hasher = blake3::Hasher::new();
    files.iter().for_each(|(_, bytes)| _ = hasher.update(bytes));
    format!("{repository}:{installation}-{:.12}", hasher.finalize().to_string())
}

impl DockerNode {
    /// The files of a helper's image. `program_path` is absolute.
    pub(super) async fn files_of(&self, helper: &Helper, program_path: &'static str) -> Result<[File; 2], Fault> {
        Ok([
            (&program_path[1..], (helper.program)(self.arch().await?)?),
            (CERTIFICATES_PATH, helper.certificates.as_bytes()),
        ])
    }

    /// Imports the files unless the node has their image, and answers with its name.
    pub(super) async fn ensure_own_image(
        &self,
        repository: &str,
        installation: &Id,
        files: &[File],
    ) -> Result<String, Fault> {
        let image = name(repository, installation, files);
        if within(READ_DEADLINE, self.docker.inspect_image(&image).or_absent()).await?.is_none() {
            self.import_own_image(&image, files).await?;
        }
        Ok(image)
    }

    pub(super) async fn import_own_image(&self, image: &str, files: &[File]) -> Result<(), Fault> {
        let member = |(path, bytes): &File| {
            let content = Some((bytes.len() as u64, stream::iter([Ok(Bytes::from_static(bytes))]).boxed()));
            in_tar((Entry { path: (*path).into(), mode: None, content }, Attributes { owner: (0, 0), mode: 0o755 }))
        };
        let tar = stream::iter(files.iter().map(member).collect::<Vec<_>>()).flatten().chain(zeros(2 * BLOCK));
        let options = CreateImageOptions { from_src: Some("-".into()), repo: Some(image.into()), ..Default::default() };
        let import = self.docker.create_image(Some(options), Some(bollard::body_try_stream(tar)), None);
        within(CHANGE_DEADLINE, import.try_collect::<Vec<_>>()).await.map(drop)
    }

    pub(super) async fn remove_own_images(&self, repository: &str, installation: &Id) -> Result<(), Fault> {
        let filters = Some(HashMap::from([("reference".into(), vec![format!("{repository}:{installation}-*")])]));
        let listed = self.docker.list_images(Some(ListImagesOptions { filters, ..Default::default() }));
        for tag in within(CHANGE_DEADLINE, listed).await?.into_iter().flat_map(|image| image.repo_tags) {
            Images::remove(self, &tag).await?;
        }
        Ok(())
    }
}
