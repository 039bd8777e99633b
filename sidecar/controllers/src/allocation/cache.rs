//! Evicting from a node's cache of inputs.

use super::AllocationError;
use davit_engine::WorkError;
use davit_fetcher_protocol::Cached;
use davit_runtime::{FoundInput, Runtime};
use davit_shared::model::id::Id;
use davit_shared::model::time::Moment;
use davit_shared::policy::inputs::{LastUses, has_expired};
use davit_shared::store::Store;

pub struct Cache<'a> {
    runtime: &'a dyn Runtime,
    uses: LastUses,
    /// The versions that no container mounts. The last is the one that was used longest ago.
    unused: Vec<Cached>,
}

impl<'a> Cache<'a> {
    /// Reads what the node has, and notes which of it is in use.
    pub async fn read(
        runtime: &'a dyn Runtime,
        store: &Store,
        installation: &Id,
        node: &Id,
    ) -> Result<Self, AllocationError> {
        let cached = |found: Vec<FoundInput>| found.into_iter().map(|it| it.cached).collect::<Vec<_>>();
        let all = cached(runtime.inputs()?.list(installation).await?);
        if all.is_empty() {
            return Ok(Self { runtime, uses: LastUses::new(), unused: all });
        }
        let mut unused = cached(runtime.inputs()?.list_unused(installation).await?);
        let uses = store.review_inputs(node, &all, &unused).await.map_err(WorkError::from)?;
        unused.sort_by_key(|cached| std::cmp::Reverse(uses.get(cached).copied()));
        Ok(Self { runtime, uses, unused })
    }

    /// Answers with how many versions were removed.
    pub async fn evict_expired(&mut self, now: Moment) -> Result<usize, AllocationError> {
        let expired: Vec<_> = self.unused.extract_if(.., |cached| has_expired(cached, &self.uses, now)).collect();
        let mut count = 0;
        for cached in &expired {
            count += usize::from(self.runtime.inputs()?.remove(cached).await?);
        }
        Ok(count)
    }

    /// Removes the version that was used longest ago, unless it is `spared`. False if there is none left to remove.
    pub async fn evict_oldest(&mut self, spared: &[Cached]) -> Result<bool, AllocationError> {
        while let Some(cached) = self.unused.pop() {
            if !spared.contains(&cached) && self.runtime.inputs()?.remove(&cached).await? {
                tracing::info!(input = cached.name(), "evicted");
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether evicting all but the `spared` versions might free this many bytes.
    pub fn could_free(&self, bytes: u64, spared: &[Cached]) -> bool {
        let sizes = self.unused.iter().filter(|it| !spared.contains(it)).map(|it| it.bytes().unwrap_or(u64::MAX));
        sizes.fold(0, u64::saturating_add) >= bytes
    }

    pub fn has_unused(&self) -> bool {
        !self.unused.is_empty()
    }
}
