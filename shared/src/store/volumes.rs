//! Volumes' sizes, as a node has to be told them and as it has measured them. None of it needs a lease.

use super::nodes::READ_AT_ONCE;
use super::{Error, Store};
use crate::model::id::Id;
use crate::model::record::{NodeName, Project, Record, Ref};
use crate::model::spec::Memory;
use crate::model::vocabulary::Kind;
use crate::policy::volumes::volume::{self, Fullness, Measured};
use crate::policy::volumes::{home, owned};

fn size_of(volume: &Record) -> Option<Memory> {
    volume.volume().policy.size.map(|mib| Memory { mib })
}

impl Store {
    /// Those of these volumes that have a `size` or have had a hard limit, each with its `size`.
    pub async fn volume_sizes(&self, project: &Project, volumes: &[Id]) -> Result<Vec<(Id, Option<Memory>)>, Error> {
        if volumes.is_empty() {
            return Ok(Vec::new());
        }
        self.query(|tx| {
            let found = volumes.iter().filter_map(|id| tx.brief(&Ref::new(project, &Kind::Volume, id.as_str())));
            let limited = found.map(|it| &tx[it]).filter(|it| size_of(it).is_some() || it.volume().has_hard_limit);
            Ok(limited.map(|it| (it.id.clone(), size_of(it))).collect())
        })
        .await
    }

    /// Each volume of the owner's that has been made on a node, with that node and its `size`.
    pub async fn volume_homes(&self, owner: &Ref) -> Result<Vec<(Id, NodeName, Option<Memory>)>, Error> {
        self.query(|tx| {
            let volumes = tx.brief(owner).into_iter().flat_map(|owner| owned(tx, owner)).map(|volume| &tx[volume]);
            let made = volumes.filter(|volume| volume.volume().made && !volume.is_deleted());
            Ok(made.filter_map(|it| Some((it.id.clone(), home(it)?.node.clone(), size_of(it)))).collect())
        })
        .await
    }

    /// Stores what the volumes on a node hold. The answer for a volume is `None` if the node is not its home.
    pub async fn measure(&self, node: &Id, volumes: &[Measured]) -> Result<Vec<Option<Fullness>>, Error> {
        let mut all = Vec::new();
        for page in volumes.chunks(READ_AT_ONCE) {
            let stored = self.transact_each(None, page, |tx, measured| volume::measure(tx, node, measured)).await?;
            all.extend(stored.into_iter().map(|found| found.ok().flatten()));
        }
        Ok(all)
    }
}
