//! Gateways' routes and reports.

use super::commit::Run;
use super::{Activity, Error, GatewayReport, RoutePage, Store};
use crate::policy::route;
use crate::policy::transaction::{command, keys};

const GATEWAY: Option<&str> = Some("gateway");
/// How many resources' activity is noted in one commit.
const NOTED_AT_ONCE: usize = 50;

impl Store {
    /// The channel that carries a hint when a route has changed.
    pub fn route_channel(&self) -> String {
        self.prefix.key(keys::ROUTES)
    }

    /// Wakes the draining resources that the gateways have let go of.
    async fn finish_drains(&self) -> Result<(), Error> {
        let drained = self.query(|tx| Ok(tx.unchecked(|| route::drained(tx)))).await?;
        self.transact_each(GATEWAY, &drained, route::finish_drain).await.map(drop)
    }

    /// Stores a gateway's report, and reads a page of changed routes. The `active` resources have had requests, which
    /// wakes those that are idle.
    pub async fn sync_gateway(
        &self,
        id: &str,
        report: &GatewayReport,
        after: u64,
        active: &[Activity],
    ) -> Result<RoutePage, Error> {
        // The activity comes first, since an idle action waits for the report and then goes by the activity.
        let mut unwoken = Vec::new();
        for page in active.chunks(NOTED_AT_ONCE) {
            let noted = self.transact_each(GATEWAY, page, |tx, it| route::note_activity(tx, id, it)).await?;
            let noted = page.iter().zip(noted);
            unwoken
                .extend(noted.filter(|(_, is_awake)| matches!(is_awake, Ok(false))).map(|(it, _)| it.resource.clone()));
        }
        let known = self
            .commit(Run::default(), |tx| {
                route::report(tx, id, report, after);
                Ok(())
            })
            .await?
            .known;
        let read = self.commit(Run { known, is_query: true, ..Run::default() }, |tx| {
            route::tidy(tx, report);
            Ok(tx.unchecked(|| route::page(tx, after)))
        });
        let page = RoutePage { unwoken, ..read.await?.value };
        if page.awaited {
            self.finish_drains().await?;
        }
        Ok(page)
    }

    /// Forgets a gateway, so that no drain waits for it.
    pub async fn sign_gateway_off(&self, id: &str) -> Result<(), Error> {
        self.apply(|tx| tx.write(command!["HDEL", keys::GATEWAYS, id])).await?;
        self.finish_drains().await
    }
}
