//! A group's job. Each change is submitted with a check index, so that a repeated or a late one doubles nothing.

use crate::Cluster;
use crate::api::{Indexed, Rule};
use crate::container::{Container, job_prefix};
use crate::model::{Allocation, or_default};
use crate::task_group::Submission;
use crate::variables::conflict;
use davit_runtime::{Fault, FaultKind};
use davit_shared::model::id::Id;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

const TRIES: usize = 5;
const INSTALLATION: &str = "davit_installation";
const SUBMISSION: &str = "davit_submission";
/// The job's version at which a task group was last submitted. Its change is what has Nomad make a new allocation.
const SINCE: &str = "davit_since";

type Meta = BTreeMap<String, String>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TaskGroup {
    name: String,
    #[serde(default)]
    count: u32,
    #[serde(default, deserialize_with = "or_default")]
    meta: Meta,
    /// Nomad replaces a task group's allocation if any of this changes, so it goes back as it came.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl TaskGroup {
    /// The allocations that were made for its last submission.
    pub fn own<'a>(&'a self, allocations: &'a [Allocation]) -> impl Iterator<Item = &'a Allocation> {
        let since = self.meta.get(SINCE).and_then(|version| version.parse().ok()).unwrap_or(0);
        allocations.iter().filter(move |it| it.task_group == self.name && it.job_version >= since)
    }

    pub fn submission(&self) -> Option<Submission> {
        serde_json::from_str(self.meta.get(SUBMISSION)?).ok()
    }

    fn has_ended(&self, allocations: &[Allocation]) -> bool {
        self.own(allocations).next().is_some() && self.own(allocations).all(Allocation::has_ended)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Job {
    #[serde(rename = "ID")]
    id: String,
    #[serde(default)]
    version: u64,
    #[serde(default)]
    job_modify_index: u64,
    /// Whether someone has run `nomad job stop`.
    #[serde(default)]
    stop: bool,
    #[serde(default, deserialize_with = "or_default")]
    meta: Meta,
    #[serde(default)]
    task_groups: Vec<TaskGroup>,
}

impl Job {
    fn belongs_to(&self, installation: &Id) -> bool {
        self.meta.get(INSTALLATION).is_some_and(|id| id == installation.as_str())
    }

    /// The container's task group, unless Nomad has been told to run none of it.
    pub fn submitted(&self, container: &Container) -> Option<&TaskGroup> {
        self.task_groups.iter().find(|group| group.name == container.name && group.count > 0 && !self.stop)
    }
}

/// A change to a container's task group.
pub enum Change {
    /// Has Nomad make a new allocation of this task group.
    Submit(Value, Submission),
    Stop,
    Remove,
}

/// The task groups after a change.
fn changed(job: Option<&Job>, allocations: &[Allocation], name: &str, change: &Change) -> Vec<TaskGroup> {
    let mut groups = job.map(|job| job.task_groups.clone()).unwrap_or_default();
    // Each new version of a batch job runs its ended task groups again.
    for group in &mut groups {
        if group.name == name || group.has_ended(allocations) || job.is_some_and(|job| job.stop) {
            group.count = 0;
        }
    }
    groups.retain(|group| group.name != name || matches!(change, Change::Stop));
    if let Change::Submit(group, submission) = change {
        let since = job.map_or(0, |job| job.version + 1).to_string();
        let meta = [(SINCE.into(), since), (SUBMISSION.into(), json!(submission).to_string())].into();
        groups.push(TaskGroup { count: 1, meta, ..TaskGroup::deserialize(group).expect("it has a name") });
    }
    groups
}

impl Cluster {
    /// Fails if a job has this container's job's id, and is not its installation's.
    pub(crate) async fn job(&self, container: &Container) -> Result<Option<Job>, Fault> {
        let job: Option<Job> = self.api.get(&format!("job/{}", container.job), Rule::READ_JOB).find().await?;
        match job {
            Some(job) if !job.belongs_to(&container.record.installation) => Err(Fault::new(
                FaultKind::Rejected,
                format!("Nomad's job {} is not Davit's, and is left alone", job.id),
            )),
            job => Ok(job),
        }
    }

    pub(crate) async fn allocations(&self, job: &str) -> Result<Indexed<Vec<Allocation>>, Fault> {
        self.api.get(&format!("job/{job}/allocations"), Rule::READ_JOB).list().await
    }

    pub(crate) async fn allocations_after(
        &self,
        job: &str,
        index: u64,
        patience: Duration,
    ) -> Result<Indexed<Vec<Allocation>>, Fault> {
        self.api.get(&format!("job/{job}/allocations"), Rule::READ_JOB).after(index, patience).list().await
    }

    pub(crate) async fn all_allocations(
        &self,
        installation: &Id,
        client: Option<&str>,
    ) -> Result<Vec<Allocation>, Fault> {
        let on_client = client.map(|id| format!(" and NodeID == {}", json!(id))).unwrap_or_default();
        let filter = format!("JobID contains {}{on_client}", json!(job_prefix(installation)));
        Ok(self.api.get("allocations", Rule::READ_JOB).query("filter", filter).list().await?.value)
    }

    async fn purge(&self, job: &str) -> Result<(), Fault> {
        self.api
            .call(Method::DELETE, &format!("job/{job}"), Rule::SUBMIT_JOB)
            .query("purge", true)
            .send()
            .await
            .map(drop)
    }

    pub(crate) async fn change_job(&self, container: &Container, change: Change) -> Result<(), Fault> {
        // A container is submitted without its volumes first, so a refusal of a submission with them is for their sake.
        let has_volumes = matches!(&change, Change::Submit(_, submission) if submission.client.is_some())
            && !container.record.config.mounts.is_empty();
        let rule = if has_volumes { Rule::MountVolumes } else { Rule::SUBMIT_JOB };
        for _ in 0..TRIES {
            let (job, allocations) = (self.job(container).await?, self.allocations(&container.job).await?.value);
            if matches!(change, Change::Stop) && job.as_ref().is_none_or(|job| job.submitted(container).is_none()) {
                return Ok(());
            }
            let groups = changed(job.as_ref(), &allocations, &container.name, &change);
            if groups.is_empty() {
                return if job.is_some() { self.purge(&container.job).await } else { Ok(()) };
            }
            let datacenters: Vec<_> = self.spec.datacenters.iter().map(|name| name.as_str()).collect();
            let body = json!({
                "EnforceIndex": true,
                "JobModifyIndex": job.map_or(0, |job| job.job_modify_index),
                "Job": {
                    "ID": container.job,
                    "Type": "batch",
                    "Namespace": self.spec.namespace(),
                    "NodePool": self.spec.node_pool(),
                    "Datacenters": if datacenters.is_empty() { vec!["*"] } else { datacenters },
                    "Meta": {INSTALLATION: container.record.installation, "davit_resource": container.record.resource},
                    "TaskGroups": groups,
                },
            });
            match self.api.call(Method::PUT, "jobs", rule).body(&body).send().await {
                Err(fault) if fault.message.contains("Enforcing job modify index") => {}
                sent => return sent.map(drop),
            }
        }
        Err(conflict())
    }

    /// Purges the installation's jobs that have no container, which a submission that arrives late can leave.
    pub(crate) async fn purge_empty_jobs(&self, installation: &Id) -> Result<(), Fault> {
        let list = self.api.get("jobs", Rule::LIST_JOBS).query("prefix", job_prefix(installation)).query("meta", true);
        // A container is stored before its job, so the jobs are listed first.
        let jobs: Vec<Job> = list.list().await?.value;
        let used: HashSet<_> = self.find_all(installation).await?.into_iter().map(|container| container.job).collect();
        for job in jobs.iter().filter(|job| job.belongs_to(installation) && !used.contains(&job.id)) {
            // A token that may not list Variables is given an empty list, and no error.
            let mut containers = Vec::new();
            for allocation in self.allocations(&job.id).await?.value {
                containers.extend(self.resource_of(&job.id, &allocation.task_group).await?);
            }
            if containers.is_empty() {
                tracing::warn!(job = job.id, "purging a Nomad job of ours that has no container");
                self.purge(&job.id).await?;
            }
        }
        Ok(())
    }
}
