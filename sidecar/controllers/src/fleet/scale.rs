//! Carries out the planner's answer, and says what came of it.

use super::pass::Pass;
use super::plan;
use super::plan::{Fleet, Hindrance, Obstacle, Outlook, Plan, World};
use super::state::{FleetState, MINUTE, Pause};
use davit_engine::WorkError;
use davit_shared::model::spec::Constraints;
use davit_shared::model::spec::{Cpu, FleetSpec, HetznerSpec, Memory, Spec};
use davit_shared::model::time::Timestamp;
use davit_shared::model::vocabulary::{FleetAction, ServerState};
use davit_shared::policy::fit::Needs;
use davit_shared::store::{FleetChange, ForceLevel, NodeView, OtherFleet};
use std::collections::BTreeMap;
use std::time::Duration;

/// How often a fleet plans again while work waits, since nothing wakes it when another fleet turns out unable to buy.
const DEMAND_RECHECK: Duration = Duration::from_secs(10);

impl Pass<'_> {
    /// Scales the fleet, and returns the message for each wait queue.
    pub(super) async fn scale(&mut self) -> Result<BTreeMap<String, String>, WorkError> {
        let Some(hetzner) = &self.fleet.spec.hetzner else {
            self.decide(FleetAction::Noop, "it has no `hetzner` section, so it only groups nodes".into()).await?;
            return Ok(BTreeMap::new());
        };
        let (plan, hindrance) = self.grow(hetzner).await?;
        if self.survey.restored_at.is_none() {
            self.shrink(&plan).await?;
            self.mark_surplus(&plan).await?;
        }
        if !self.has_decided {
            let (action, detail) = self.standing_decision(&plan, hindrance);
            self.decide(action, detail).await?;
        }
        if self.fleet_state.buying.cause.is_some() && plan.obstacle.is_none() {
            // With nothing to buy, no order will show that the cause has been mended.
            match self.fleet_state.buying.is_over(self.now()) {
                true => self.fleet_state.buying = Pause::default(),
                false => self.wake_at(self.fleet_state.buying.until),
            }
        }
        let (now, fleet_state) = (self.now(), &self.fleet_state);
        let pauses = [fleet_state.buying.until, fleet_state.booting.until, fleet_state.calls.until].into_iter();
        let lapses = pauses
            .chain(fleet_state.sold_out.values().copied())
            .chain(fleet_state.ordered.iter().map(|at| *at + MINUTE));
        let relief = lapses.filter(|at| *at > now && plan.obstacle.is_some()).min();
        let recheck = (!self.survey.demand.is_empty()).then(|| now + DEMAND_RECHECK);
        let release = plan.next_release.filter(|_| self.survey.restored_at.is_none());
        [relief, recheck, release].into_iter().flatten().for_each(|at| self.wake_at(at));
        Ok(plan.outlook.into_iter().map(|(queue, outlook)| (queue, tell(outlook).into())).collect())
    }

    fn plan(&self) -> (Plan, Option<Hindrance>) {
        let (own, now, lacking) = (self.fleet, self.now(), self.fleet_settings.lacking());
        let other = |OtherFleet { id, name, desired, generation, spec, status }: &OtherFleet| {
            let spec = FleetSpec::from_stored(spec).ok()?;
            let mut fleet_state: FleetState = serde_json::from_str(status.as_deref().unwrap_or("{}")).ok()?;
            fleet_state.open_for(*generation);
            Some(Fleet::of((id, name), desired, (&spec, &fleet_state), lacking, &self.survey, now))
        };
        let this =
            Fleet::of((&own.id, &own.name), &own.desired, (&own.spec, &self.fleet_state), lacking, &self.survey, now);
        let hindrance = this.hindrance.clone();
        let world = World::of(self.survey.fleets.iter().filter_map(other).chain([this]).collect(), &self.survey, now);
        let index = world.fleets.iter().position(|fleet| fleet.id.as_ref() == Some(&own.id));
        (plan::plan(&world, index.expect("it was just added")), hindrance)
    }

    /// Plans again after each step, so that nothing is bought for work that has gone meanwhile. Each step uses up
    /// some allowance, an offering or a drain, or begins a pause. Returns the last plan.
    async fn grow(&mut self, hetzner: &HetznerSpec) -> Result<(Plan, Option<Hindrance>), WorkError> {
        let mut done = Vec::new();
        let last = loop {
            self.refresh().await?;
            let (plan, hindrance) = self.plan();
            let wanted_back = self.nodes().find(|node| plan.reopen.contains(&node.id)).cloned();
            if let Some(node) = wanted_back {
                done.push(format!("called off the drain of {}", node.name));
                self.store(FleetChange::Reopen { node: node.id }, None).await?;
            } else if let Some((offering, site)) = plan.buy.first().zip(self.fleet_state.site.clone()) {
                let bought = self.order(hetzner, &site, offering).await?;
                done.extend(bought.map(|name| format!("bought {name} ({})", offering.key())));
            } else {
                break (plan, hindrance);
            }
        };
        if !done.is_empty() {
            self.decide(FleetAction::ScaleUp, done.join(", ")).await?;
            // Whatever stopped the fleet from buying more is for the next pass to report.
            if last.0.obstacle.is_some() {
                self.wake_at(self.now());
            }
        }
        Ok(last)
    }

    async fn shrink(&mut self, plan: &Plan) -> Result<(), WorkError> {
        for index in 0..self.fleet_state.servers.len() {
            let node = self.node_of(index).filter(|_| self.fleet_state.servers[index].is(ServerState::Joined));
            if let Some(node) = node.filter(|node| node.retiring_since.is_some()) {
                self.finish_drain(index, &node).await?;
            }
        }
        let Some(node) = self.nodes().find(|node| Some(&node.id) == plan.retire.as_ref()).cloned() else {
            return Ok(());
        };
        self.store(FleetChange::Retire { node: node.id.clone() }, Some("it is idle".into())).await?;
        self.refresh().await?;
        self.wake_at(self.now());
        if self.nodes().any(|now| now.id == node.id && now.retiring_since.is_some()) {
            self.decide(FleetAction::ScaleDown, format!("releasing {}, which is idle", node.name)).await?;
        }
        Ok(())
    }

    async fn mark_surplus(&mut self, plan: &Plan) -> Result<(), WorkError> {
        self.refresh().await?;
        let changed = self.nodes().filter(|node| node.is_surplus != plan.surplus.contains(&node.id));
        let changes: Vec<_> = changed
            .map(|node| FleetChange::SetSurplus { node: node.id.clone(), is_surplus: !node.is_surplus })
            .collect();
        for change in changes {
            self.store(change, None).await?;
        }
        Ok(())
    }

    async fn finish_drain(&mut self, index: usize, node: &NodeView) -> Result<(), WorkError> {
        let timeout = self.fleet.spec.scale.drain_timeout;
        let deadline = node.retiring_since.unwrap_or_default() + timeout.0;
        if node.empty {
            return self.mark_for_deletion(index, ForceLevel::Nothing, "it is idle".into()).await;
        }
        if deadline > self.now() {
            self.wake_at(deadline);
            return Ok(());
        }
        let detail =
            format!("the pool members on {} did not leave in {timeout}, so they go with its server", node.name);
        self.mark_for_deletion(index, ForceLevel::Members, detail.clone()).await?;
        self.decide(FleetAction::DrainFailed, detail).await
    }

    /// What stands in the way of a server's delete.
    pub(super) fn undeletable(&self) -> Option<String> {
        let deleting = self.fleet_state.servers.iter().filter(|tracked| tracked.is(ServerState::Deleting));
        let (name, error) =
            deleting.filter_map(|tracked| Some((&tracked.shown.name, tracked.shown.error.as_ref()?))).next()?;
        Some(format!("server {name} is still billed, and its delete is being tried again: {error}"))
    }

    /// The decision to report for a pass that did nothing.
    fn standing_decision(&self, plan: &Plan, hindrance: Option<Hindrance>) -> (FleetAction, String) {
        use FleetAction::{DrainFailed, Noop, ScaleUpFailed, ScaleUpSkipped};
        let (spec, has) = (&self.fleet.spec, |state: ServerState| {
            self.fleet_state.servers.iter().any(|tracked| tracked.shown.state == state)
        });
        match (self.undeletable(), &plan.obstacle, hindrance) {
            (Some(detail), ..) => (DrainFailed, detail),
            (_, Some(Obstacle::Hindered(count)), Some(Hindrance { reason, is_failure })) => (
                if is_failure { ScaleUpFailed } else { ScaleUpSkipped },
                format!("would buy {}, but {reason}", servers(*count)),
            ),
            (_, Some(Obstacle::AtMax), Some(Hindrance { reason, is_failure: true })) => {
                (ScaleUpFailed, format!("more room is needed, but {reason}"))
            }
            (_, Some(Obstacle::SoldOut), _) => {
                let with_reason = |key: &String| match self.fleet_state.refusals.get(key) {
                    Some(reason) => format!("{key} ({reason})"),
                    None => key.clone(),
                };
                let sold_out: Vec<_> = self.fleet_state.unavailable(self.now()).iter().map(with_reason).collect();
                (ScaleUpFailed, format!("all that would do is refused or sold out: {}", sold_out.join(", ")))
            }
            (_, Some(Obstacle::AtMax), _) => {
                let max = spec.nodes.unwrap_or_default().max;
                (ScaleUpSkipped, format!("more room is needed, but `nodes.max` is {max}"))
            }
            (_, Some(Obstacle::Paced(_)), _) if self.fleet_state.booting.failures > 0 => {
                (ScaleUpSkipped, "more servers are needed, but one is tried alone after one that never joined".into())
            }
            (_, Some(Obstacle::Paced(count)), _) => {
                let limit = spec.scale.per_minute;
                (ScaleUpSkipped, format!("would buy {} more, but `scale.per_minute` is {limit}", servers(*count)))
            }
            (_, Some(Obstacle::TooLarge(needs)), _) => {
                (ScaleUpSkipped, format!("no server type could hold a workload that needs {}", describe(needs)))
            }
            _ if !self.is_active() => (Noop, "the fleet is suspended".into()),
            _ if has(ServerState::Booting) => (Noop, "waiting for servers to join".into()),
            _ if has(ServerState::Deleting) => (Noop, "waiting for servers to be deleted".into()),
            _ => match plan.next_release.map(|at| Timestamp::from(at).0.strftime("%F %R UTC")) {
                Some(at) => (Noop, format!("an idle node is kept for `idle_after` and its paid hour, until {at}")),
                None => (Noop, "nothing needs buying or releasing".into()),
            },
        }
    }
}

fn servers(count: usize) -> String {
    if count == 1 { "1 server".into() } else { format!("{count} servers") }
}

fn describe(Needs { millicores, mib, disk, constraints: Constraints { region, arch, .. } }: &Needs) -> String {
    let disk = if *disk > 0 { format!(", with {disk}Mi of volumes") } else { String::new() };
    let arch = arch.map(|arch| format!(" on {arch}")).unwrap_or_default();
    let region = region.as_ref().map(|region| format!(" in region {region}")).unwrap_or_default();
    format!("{} of cpu and {} of memory{arch}{region}{disk}", Cpu { millicores: *millicores }, Memory { mib: *mib })
}

/// The message for waiting work. Tenants read these messages, so they name nothing of the operator's.
fn tell(outlook: Outlook) -> &'static str {
    match outlook {
        Outlook::Coming => "A server is on its way",
        Outlook::Blocked => "No fleet can buy enough servers; `davit fleet` tells an operator why",
        Outlook::TooLarge => "No server that a fleet buys could hold it",
    }
}
