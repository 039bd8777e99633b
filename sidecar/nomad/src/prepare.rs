//! Brings a container to where its guest is waiting to launch its command.
//!
//! Each step is worked out from what Nomad has, so any sidecar can go on from any point.

use crate::Cluster;
use crate::api::{Indexed, Rule};
use crate::container::{Container, Instance, Stage};
use crate::jobs::{Change, TaskGroup};
use crate::model::{Allocation, Evaluation, EvaluationStatus, Placed};
use crate::stop::Tasks;
use crate::task_group::{self, GUEST_PORT, Submission, port_label};
use crate::{logs, run};
use davit_guest_client::published::{self, Listener};
use davit_guest_protocol::Request;
use davit_guest_protocol::init::SETUP_FAILED;
use davit_runtime::{Fault, FaultKind};
use davit_shared::model::address::is_public;
use davit_shared::model::record::Published;
use davit_shared::model::time::Moment;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// How long one call waits for Nomad. After that the caller is told what it is waiting for.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a client is given to report that it has stopped a lost allocation. It may never, if it has lost its state.
const LONGEST_STOP: Duration = Duration::from_secs(300);
const BETWEEN_DIALS: Duration = Duration::from_millis(20);

/// The next step in preparing a container, once its job has been read.
enum Next {
    Done,
    LookAgain,
    /// Wait for a change to the job's allocations. The text says what for.
    AwaitAllocations(u64, String),
    AwaitEvaluations(u64),
}

fn pending(reason: String) -> Fault {
    Fault::new(FaultKind::Pending, reason)
}

impl Cluster {
    /// `last_run` is the mark of the run that the caller knows of. No other is replaced, since it would go unseen.
    pub(crate) async fn prepare(&self, mut container: Container, last_run: Option<&str>) -> Result<(), Fault> {
        let guest = data_encoding::HEXLOWER.encode(&Sha256::digest(davit_guest_client::program(self.spec.arch())?));
        let deadline = Instant::now() + PATIENCE;
        loop {
            let next = self.advance(&mut container, &guest, last_run).await?;
            let left = deadline.saturating_duration_since(Instant::now());
            match next {
                Next::Done => return self.share_names(&container).await,
                Next::AwaitAllocations(_, reason) if left.is_zero() => return Err(pending(reason)),
                _ if left.is_zero() => return Err(pending("Nomad to start it".into())),
                Next::LookAgain => {}
                Next::AwaitAllocations(index, _) => drop(self.allocations_after(&container.job, index, left).await?),
                Next::AwaitEvaluations(index) => {
                    let call = self.api.get(&format!("job/{}/evaluations", container.job), Rule::READ_JOB);
                    call.after(index, left).list::<Evaluation>().await?;
                }
            }
        }
    }

    /// The client that the container has to be on: the one with its group's volumes, or with its group's first container.
    async fn client_for(&self, container: &Container, allocations: &[Allocation]) -> Result<Option<String>, Fault> {
        let has_network = container.record.config.aliases.is_some();
        let others = allocations.iter().filter(|it| has_network && it.is_wanted());
        let first = others.min_by_key(|it| it.create_index).map(|it| it.client.clone());
        Ok(self.client_of_volumes(&container.record.config).await?.or(first))
    }

    async fn advance(&self, container: &mut Container, guest: &str, last_run: Option<&str>) -> Result<Next, Fault> {
        // An evaluation ends after the allocations that it makes, so it is read before them.
        let evaluations = self.api.get(&format!("job/{}/evaluations", container.job), Rule::READ_JOB).list().await?;
        let (job, Indexed { value: allocations, index }) =
            (self.job(container).await?, self.allocations(&container.job).await?);
        match &container.record.instance {
            Some(instance)
                if instance.running_in(&allocations).is_some_and(|it| it.is_wanted() || container.was_launched()) =>
            {
                return Ok(Next::Done);
            }
            Some(instance) if container.was_launched() && Some(&*instance.mark()) != last_run => {
                return Err(pending("a look at the run that has just ended".into()));
            }
            Some(_) => {
                container.record.last_run = container.newest_run().cloned();
                container.record.instance = None;
                self.store(container).await?;
            }
            None => {}
        }
        let group = job.as_ref().and_then(|job| job.submitted(container));
        let client = self.client_for(container, &allocations).await?;
        if let Some(client) = &client {
            self.create_volumes(&container.record.config, client).await?;
        }
        let wanted = Submission { guest: guest.into(), client };
        let Some((group, submitted)) = group.and_then(|group| Some((group, group.submission()?))) else {
            return self.submit(container, wanted).await;
        };
        let is_choosing = submitted.is_choosing(container);
        let is_current = submitted.guest == wanted.guest && !(is_choosing && wanted.client.is_some());
        match group.own(&allocations).find(|allocation| allocation.is_wanted()) {
            Some(placed) if !is_current || wanted.client.as_ref().is_some_and(|client| *client != placed.client) => {
                self.submit(container, wanted).await
            }
            Some(placed) if is_choosing => {
                self.create_volumes(&container.record.config, &placed.client).await.map(|()| Next::LookAgain)
            }
            Some(placed) => match placed.started().filter(|_| placed.is_running()) {
                Some(started) => {
                    self.check_for_lost_writers(container, placed).await?;
                    self.meet_guest(container, placed, started).await
                }
                None => Ok(Next::AwaitAllocations(index, placed.activity())),
            },
            None if submitted != wanted => self.submit(container, wanted).await,
            None => self.explain_absence(container, (group, wanted), &allocations, evaluations).await,
        }
    }

    async fn submit(&self, container: &Container, submission: Submission) -> Result<Next, Fault> {
        let sources = match submission.client {
            Some(_) => self.volume_sources(&container.record.config).await?,
            None => BTreeMap::new(),
        };
        let loader = davit_guest_client::loader(self.spec.arch())?;
        let group = task_group::of(container, &submission, &sources, &self.spec, loader);
        self.change_job(container, Change::Submit(group, submission)).await.map(|()| Next::LookAgain)
    }

    /// Finds out why a task group that has been submitted has no allocation.
    async fn explain_absence(
        &self,
        container: &Container,
        (group, submission): (&TaskGroup, Submission),
        allocations: &[Allocation],
        evaluations: Indexed<Vec<Evaluation>>,
    ) -> Result<Next, Fault> {
        if let Some(ended) = group.own(allocations).max_by_key(|allocation| allocation.create_index) {
            let has_run = container.newest_run().is_some_and(|run| run.allocation == ended.id);
            if has_run || ended.was_taken_away() || !ended.has_ended() {
                return self.submit(container, submission).await;
            }
            let fault = match (ended.failure(&container.record.config.image), ended.exit_code()) {
                (Some(fault), _) => fault,
                (None, Some(code)) if code == i64::from(SETUP_FAILED) => {
                    Fault::new(FaultKind::Rejected, logs::last_error(self, &ended.id).await)
                }
                (None, code) => Fault::new(
                    FaultKind::Cluster,
                    format!("it ended before its command was started, with code {}", code.unwrap_or(-1)),
                ),
            };
            // The failure is reported once, and the next call makes a new allocation.
            self.kill(container, Tasks::All).await?;
            return Err(fault);
        }
        let is = |status| evaluations.value.iter().any(|evaluation| evaluation.status == status);
        let failed =
            evaluations.value.iter().filter_map(|it| Some((it.modify_index, it.unplaced.get(&container.name)?)));
        match failed.max_by_key(|(index, _)| *index) {
            Some((_, metrics)) if is(EvaluationStatus::Blocked) && !is(EvaluationStatus::Pending) => {
                let tied =
                    submission.client.map(|id| format!(" on client {id:.8}, which has its group")).unwrap_or_default();
                Err(pending(format!("Nomad to place it{tied}: {}", run::reasons(metrics))))
            }
            _ if is(EvaluationStatus::Pending) || is(EvaluationStatus::Blocked) => {
                Ok(Next::AwaitEvaluations(evaluations.index))
            }
            // Nomad has collected the allocation, and makes no other unasked.
            _ => self.submit(container, submission).await,
        }
    }

    /// A client that was cut off is still stopping its old containers as it starts new ones, and both may have a volume.
    async fn check_for_lost_writers(&self, container: &Container, placed: &Allocation) -> Result<(), Fault> {
        let age_ms = Moment::now().0.saturating_sub(placed.create_time / 1_000_000);
        if container.record.config.mounts.is_empty() || age_ms > LONGEST_STOP.as_millis() as i64 {
            return Ok(());
        }
        let all = self.all_allocations(&container.record.installation, Some(&placed.client)).await?;
        match all.iter().any(Allocation::is_lost_and_running) {
            true => {
                Err(pending(format!("Nomad's client {} to stop what it ran while it was cut off", placed.client_name)))
            }
            false => Ok(()),
        }
    }

    async fn published(&self, container: &Container, placed: &Allocation) -> Result<Published, Fault> {
        let found: Option<Placed> = self.api.get(&format!("allocation/{}", placed.id), Rule::READ_JOB).find().await?;
        let all = found.map(|it| it.allocated_resources.shared.ports).unwrap_or_default();
        let labelled = |label: &str| all.iter().find(|port| port.label == label);
        let port = labelled(GUEST_PORT)
            .ok_or_else(|| Fault::new(FaultKind::Cluster, "Nomad gave it no port for its guest"))?;
        if is_public(port.host_ip) || port.host_ip.is_loopback() || port.host_ip.is_unspecified() {
            self.kill(container, Tasks::All).await?;
            let (client, address) = (&placed.client_name, port.host_ip);
            let why = format!(
                "Nomad's client {client} publishes ports on {address}, which is not on a private network; set `nomad.host_network`"
            );
            return Err(Fault::new(FaultKind::Rejected, why));
        }
        let ports = container.record.config.ports.iter().filter_map(|it| Some((*it, labelled(&port_label(it))?.value)));
        Ok(Published { guest: SocketAddr::new(port.host_ip, port.value), ports: ports.collect() })
    }

    /// Gives the loader the guest, and stores the instance once the guest answers.
    async fn meet_guest(&self, container: &mut Container, placed: &Allocation, started: i64) -> Result<Next, Fault> {
        let published = self.published(container, placed).await?;
        for _ in 0..10 {
            match published::dial(published.guest, &container.task.key).await? {
                Listener::Loader(loader) => drop(loader.send(davit_guest_client::program(self.spec.arch())?).await),
                Listener::Nothing => sleep(BETWEEN_DIALS).await,
                Listener::Guest(stream) => {
                    let address = crate::guest::ask_over(stream, container, Request::Address, None).await?;
                    let allocation = placed.id.clone();
                    container.record.instance =
                        Some(Instance { allocation, started, published, address, stage: Stage::Waiting });
                    return self.store(container).await.map(|()| Next::Done);
                }
            }
        }
        Ok(Next::LookAgain)
    }

    /// Has the guest start the container's command. The intent is stored first, so that the command never runs twice.
    pub(crate) async fn launch(&self, mut container: Container) -> Result<(), Fault> {
        let allocations = self.allocations(&container.job).await?.value;
        let instance = container.record.instance.clone().filter(|it| it.running_in(&allocations).is_some());
        let instance =
            instance.ok_or_else(|| Fault::new(FaultKind::NotRunning, "Nomad ended it before it was started"))?;
        if instance.stage == Stage::Launched {
            return Ok(());
        }
        container.record.instance = Some(Instance { stage: Stage::Launching, ..instance.clone() });
        self.store(&mut container).await?;
        if let Err(fault) = crate::guest::ask::<()>(&container, Request::Launch, None).await {
            // A command that ends at once can take the guest with it before the answer is out.
            return if self.await_end(&container, Duration::from_secs(3)).await? { Ok(()) } else { Err(fault) };
        }
        container.record.instance = Some(Instance { stage: Stage::Launched, ..instance });
        self.store(&mut container).await
    }
}
