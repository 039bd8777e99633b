//! Keeps a pack for as long as any snapshot uses it, and deletes it afterwards. Only the store is consulted, so this holds
//! whatever Redis has lost.
//!
//! A snapshot that shares the packs of another try, its *lender*, writes a *claim* that lists them. It then checks that
//! its base is still published, and gives up if it is not. Erasing goes the other way round: the manifest first, and only
//! then are the claims read. So either the eraser sees the new claim, or the new snapshot sees that its base has gone.

use super::table::Table;
use super::{CHUNKS, CLAIMS, LENDERS, MANIFESTS, PACKS, Place, SnapshotStore, TABLES};
use crate::volume::CopyError;
use davit_shared::model::id::Id;
use futures_util::future::{try_join, try_join_all, try_join3};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt};
use serde::de::DeserializeOwned;
use std::collections::BTreeSet;

const CLAIMS_AT_ONCE: usize = 16;

/// The folder of a snapshot's claims. Each try has its own there, so that one which lands late replaces no other.
fn claims_of(lender: &Place, snapshot: &Id) -> Path {
    lender.path(CLAIMS).join(snapshot.as_str())
}

impl SnapshotStore {
    async fn is_published(&self, place: &Place) -> Result<bool, CopyError> {
        match self.objects.head(&place.path(MANIFESTS)).await {
            Err(Error::NotFound { .. }) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    /// Claims the packs that a table shares. Returns false if `base` has been erased meanwhile, and so they may be gone.
    pub async fn claim(&self, table: &Table, base: &Place) -> Result<bool, CopyError> {
        let (own, borrowed) = (&table.writers[0].place, table.borrowed());
        if borrowed.is_empty() {
            return Ok(true);
        }
        let put = async |path: Path, value: serde_json::Value| self.objects.put(&path, value.to_string().into()).await;
        put(own.path(LENDERS), serde_json::json!(borrowed.iter().map(|(lender, _)| lender).collect::<Vec<_>>()))
            .await?;
        let path = |lender| claims_of(lender, &own.snapshot).join(own.attempt.as_str());
        let claims = borrowed.iter().map(|(lender, packs)| put(path(lender), serde_json::json!(packs)));
        try_join_all(claims).await?;
        self.is_published(base).await
    }

    /// `None` if the object is not there, or cannot be read.
    async fn read_json<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>, CopyError> {
        match async { self.objects.get(path).await?.bytes().await }.await {
            Err(Error::NotFound { .. }) => Ok(None),
            bytes => Ok(serde_json::from_slice(&bytes?).ok()),
        }
    }

    async fn paths(&self, prefix: Path) -> Result<BTreeSet<Path>, CopyError> {
        Ok(self.list(prefix).await?.into_iter().map(|found| found.location).collect())
    }

    async fn delete(&self, paths: impl IntoIterator<Item = Path>) -> Result<(), CopyError> {
        let paths: Vec<_> = paths.into_iter().map(Ok).collect();
        let mut deleted = self.objects.delete_stream(stream::iter(paths).boxed());
        while let Some(outcome) = deleted.next().await {
            if !matches!(outcome, Err(Error::NotFound { .. })) {
                outcome?;
            }
        }
        Ok(())
    }

    /// Deletes the packs of a try that no snapshot uses.
    async fn collect(&self, lender: &Place) -> Result<(), CopyError> {
        if self.is_published(lender).await? {
            return Ok(());
        }
        let (mut unused, claims) = try_join(self.paths(lender.path(PACKS)), self.paths(lender.path(CLAIMS))).await?;
        let mut read = stream::iter(claims.clone())
            .map(async |claim| self.read_json::<Vec<u64>>(&claim).await)
            .buffered(CLAIMS_AT_ONCE);
        while !unused.is_empty()
            && let Some(numbers) = read.try_next().await?
        {
            // A claim that is damaged may be to any pack. One that has gone leaves the rest to whoever removed it.
            let Some(numbers) = numbers else { return Ok(()) };
            numbers.into_iter().for_each(|number| _ = unused.remove(&lender.pack(number)));
        }
        // A listing is not of one instant: it can miss both a claim that comes, and the claim of its base that goes.
        if !unused.is_empty() && self.paths(lender.path(CLAIMS)).await?.is_subset(&claims) {
            self.delete(unused).await?;
        }
        Ok(())
    }

    /// Erases every try at a snapshot, but for the packs that other snapshots use.
    pub async fn erase(&self, installation: &Id, snapshot: &Id) -> Result<(), CopyError> {
        let under = |folder| self.paths(Path::from_iter([installation.as_str(), folder, snapshot.as_str()]));
        let ((manifests, lists, packs), (tables, chunks)) =
            try_join(try_join3(under(MANIFESTS), under(LENDERS), under(PACKS)), try_join(under(TABLES), under(CHUNKS)))
                .await?;
        self.delete(manifests).await?;
        let mut lenders = BTreeSet::<Place>::new();
        for list in &lists {
            lenders.extend(self.read_json::<Vec<Place>>(list).await?.unwrap_or_default());
        }
        let claims = try_join_all(lenders.iter().map(|lender| self.paths(claims_of(lender, snapshot)))).await?;
        self.delete(claims.into_iter().flatten()).await?;
        let attempts = packs.iter().filter_map(|pack| pack.as_ref().rsplit('/').nth(1));
        lenders.extend(attempts.map(|it| Place {
            installation: installation.clone(),
            snapshot: snapshot.clone(),
            attempt: it.into(),
        }));
        try_join_all(lenders.iter().map(|lender| self.collect(lender))).await?;
        self.delete(tables.into_iter().chain(chunks).chain(lists)).await
    }
}
