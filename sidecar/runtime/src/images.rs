//! The optional part for the images that a node holds.

use crate::{Fault, TaskConfig};
use davit_shared::model::spec::Image;

#[derive(Clone)]
pub struct Credentials {
    pub user: String,
    pub password: String,
}

#[async_trait::async_trait]
pub trait Images: Send + Sync {
    /// The node's id for the image. `None` if the node lacks the image.
    async fn id(&self, image: &Image) -> Result<Option<String>, Fault>;

    /// Dropping the future cancels the pull.
    async fn pull(&self, image: &Image, credentials: Option<Credentials>) -> Result<(), Fault>;

    /// Makes a container of the task's image and no more, which is never started. Answers with its id.
    async fn begin_layer(&self, task: &TaskConfig) -> Result<String, Fault>;

    /// Makes an image of that container, and removes the container.
    async fn commit_layer(&self, container: &str, image: &Image) -> Result<(), Fault>;

    /// False if a container uses the image.
    async fn remove(&self, image: &str) -> Result<bool, Fault>;
}
