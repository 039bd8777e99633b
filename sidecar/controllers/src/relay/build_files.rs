//! Takes an archive for a template's builds, and puts it in the store.

use super::{RelayError, receive};
use crate::volume::CopyError;
use crate::{Services, build};
use davit_shared::model::record::Project;
use davit_shared::model::spec::{Alias, FilesHash};
use davit_shared::store::{Frame, Pipe};

impl From<CopyError> for RelayError {
    fn from(error: CopyError) -> Self {
        match error {
            CopyError::TooLarge(why) => Self::new(413, "file_too_large", why),
            CopyError::NotConfigured(why) => Self::new(503, "not_configured", why),
            other => Self::new(502, "store_failed", other),
        }
    }
}

pub async fn store(
    services: &Services,
    pipe: &mut Pipe,
    (project, template): (&Project, &Alias),
    hash: &FilesHash,
) -> Result<Vec<Frame>, RelayError> {
    let installation = services.store.installation().await?.ok_or_else(RelayError::called_off)?;
    let uploads = services.transfers.snapshot_store()?.uploads(&installation, project, template);
    let mut writer = uploads.begin(hash).await?;
    pipe.expect_file();
    let written = async {
        loop {
            let (bytes, is_last) = receive(pipe).await?;
            writer.write(&bytes).await?;
            if is_last {
                return Ok::<_, RelayError>(writer.finish().await?);
            }
        }
    };
    let written = written.await;
    if written.is_err() {
        writer.abandon().await?;
    }
    // The last build may have ended meanwhile, and then nothing else would delete this upload.
    build::erase_unneeded_uploads(services, &installation, project, template).await??;
    written.map(|()| vec![Frame::end()])
}
