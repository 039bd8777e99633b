//! The optional part for a node's cache of inputs, and for the image of the fetcher that fills it.

use crate::{Fault, Helper};
use davit_fetcher_protocol::Cached;
use davit_shared::model::id::Id;
use davit_shared::model::spec::Image;

/// The fetcher's program in its image.
pub const FETCHER_PATH: &str = "/fetcher";

/// A version of an input, as a container mounts it. The node makes its folder if there is none.
pub struct CacheMount {
    pub cached: Cached,
    /// The absolute path in the container.
    pub path: String,
    /// Only a fetcher may write to the cache.
    pub is_writable: bool,
}

#[derive(Clone, Debug)]
pub struct FoundInput {
    pub cached: Cached,
    pub created_at: Option<jiff::Timestamp>,
}

#[async_trait::async_trait]
pub trait Inputs: Send + Sync {
    /// Makes the fetcher's image, unless the node has it.
    async fn fetcher_image(&self, installation: &Id, fetcher: &Helper) -> Result<Image, Fault>;

    /// Every version in the cache, whole or not.
    async fn list(&self, installation: &Id) -> Result<Vec<FoundInput>, Fault>;

    /// The versions that no container mounts, whether running or stopped.
    async fn list_unused(&self, installation: &Id) -> Result<Vec<FoundInput>, Fault>;

    /// False if a container mounts the version.
    async fn remove(&self, cached: &Cached) -> Result<bool, Fault>;
}
