//! Makes the spare networks that starts have ordered, and removes those that are no longer on record.

use super::{Report, pass_on, report};
use crate::Work;
use crate::allocation::task_config;
use crate::node::reach;
use davit_runtime::{Fault, FaultKind, Network, Runtime, SpareConfig};
use davit_shared::model::id::Id;
use davit_shared::model::record::Spare;
use davit_shared::store::SpareStep;
use futures_util::future::try_join_all;
use std::time::Duration;
use tokio::time::Instant;

const NODES_AT_ONCE: usize = 32;
/// A node has this long in one pass, so that the nodes that become due meanwhile soon have their turn.
const TURN: Duration = Duration::from_secs(3);

pub async fn pass(work: &Work) -> anyhow::Result<Report> {
    let (nodes, _) = work.services.store.nodes_due_spares(NODES_AT_ONCE).await?;
    let made = try_join_all(nodes.iter().map(|node| on_node(work, node))).await?;
    Ok(report([("nodes", nodes.len()), ("made", made.into_iter().sum())]))
}

/// How long until a node is due. `None` if no node has orders.
pub async fn next_due(work: &Work) -> Result<Option<Duration>, davit_shared::store::Error> {
    Ok(work.services.store.nodes_due_spares(1).await?.1.map(|at| at.since(work.now())))
}

/// Answers with how many spares were made.
async fn on_node(work: &Work, node: &Id) -> anyhow::Result<usize> {
    let (store, began, mut made) = (&work.services.store, Instant::now(), 0);
    while began.elapsed() < TURN {
        let step = store.next_spare_step(node).await?;
        if step == SpareStep::Rest {
            break;
        }
        let runtime = reach(work, node).await.map_err(pass_on)?;
        match (async { carry_out(&*runtime?, &work.installation, &step).await }.await, step) {
            (Ok(()), SpareStep::Make(spare)) => {
                store.note_spare_made(node, &spare.id).await?;
                made += 1;
            }
            (Ok(()), _) => {}
            // The step that ordered it has yet to make the steps' bridge. The next turn takes the spare off the record.
            (Err(fault), SpareStep::Make(spare)) if fault.kind == FaultKind::NetworkMissing && spare.is_for_step => {}
            (Err(fault), _) => {
                tracing::warn!(%fault, %node, "could not make a spare network; containers make their own");
                store.give_up_spares(node).await?;
                break;
            }
        }
    }
    Ok(made)
}

fn config(installation: &Id, spare: &Spare) -> SpareConfig {
    SpareConfig {
        installation: installation.clone(),
        id: spare.id.clone(),
        network: if spare.is_for_step { Network::Services } else { Network::Sandboxes },
        ports: task_config::published(spare.address, &spare.host_ports),
    }
}

async fn carry_out(runtime: &dyn Runtime, installation: &Id, step: &SpareStep) -> Result<(), Fault> {
    match step {
        SpareStep::Make(spare) => {
            runtime.spares()?.create(davit_guest_client::infra, &config(installation, spare)).await
        }
        SpareStep::Remove(ids) => remove(runtime, installation, ids).await,
        SpareStep::Rest => Ok(()),
    }
}

async fn remove(runtime: &dyn Runtime, installation: &Id, ids: &[Id]) -> Result<(), Fault> {
    for id in ids {
        runtime.spares()?.remove(installation, id).await?;
    }
    Ok(())
}

/// Brings a node's spares and their record into agreement.
pub async fn sweep(work: &Work, node: &Id, runtime: &dyn Runtime) -> anyhow::Result<()> {
    let (Ok(spares), listed_at) = (runtime.spares(), work.now()) else { return Ok(()) };
    let found = spares.sweep(&work.installation).await?;
    let running = found.iter().filter(|spare| spare.running).map(|spare| spare.id.clone()).collect();
    let unused = found.into_iter().map(|spare| spare.id).collect();
    let strays = work.services.store.review_spares(node, &unused, &running, listed_at).await?;
    Ok(remove(runtime, &work.installation, &strays).await?)
}
