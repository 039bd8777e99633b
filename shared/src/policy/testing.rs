//! Runs rules with no Redis. One transaction on an empty store sees all of its own records, so it can stand for a whole
//! installation. Any other read gives nothing, and so each test of a counter holds, unless it is assumed otherwise.

use super::kinds::node::{self, NodeReport, Offer};
use super::queue::ending::{self, AfterFailure, Ending, Outcome};
use super::queue::holder::Changes;
use super::queue::{Lease, job};
use super::request::{self, Caller, Request, Verb, WriteOptions};
use super::transaction::{Handle, Transaction, keys};
use super::{timer, volumes};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::record::{Amounts, Batch, Group, NodeName};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Arch, Capabilities, NodeSpec, SandboxSpec, Spec};
use crate::model::time::Moment;
use crate::model::vocabulary::{Action, State};
use serde_json::{Value, json};

pub const NOW: Moment = Moment(1_800_000_000_000);

pub fn installation() -> Transaction<'static> {
    Transaction::new(NOW, Box::leak(Box::default()), None)
}

pub fn code<T>(result: Result<T, Refusal>) -> Option<Refused> {
    result.err().map(|refusal| refusal.code)
}

pub fn request<S: Spec>(name: &str, spec: Value) -> Request {
    Request::with_spec(Verb::Put, Some(name), &S::from_stored(&spec.to_string()).unwrap())
}

pub fn failure() -> Failure {
    Failure::bare("broken", "it broke")
}

impl Transaction<'_> {
    pub fn submit(&mut self, request: &Request) -> Result<Handle, Refusal> {
        self.submit_in("default", request)
    }

    pub fn submit_in(&mut self, project: &str, request: &Request) -> Result<Handle, Refusal> {
        let caller = Caller { project: project.into(), ..Caller::admin() };
        let answer = request::submit(self, &caller, request, &WriteOptions::default())?;
        super::conclude(self);
        Ok(self.get(&answer.record).unwrap())
    }

    pub fn put<S: Spec>(&mut self, name: &str, spec: Value) -> Result<Handle, Refusal> {
        self.submit(&request::<S>(name, spec))
    }

    pub fn act(&mut self, verb: Verb, record: Handle) -> Result<Handle, Refusal> {
        self.submit(&Request::new(self[record].kind.clone(), verb, self[record].id.as_str()))
    }

    /// A lease on the record, as if a sidecar had just claimed it.
    pub fn lease(&mut self, record: Handle) -> Lease {
        self.pending.leases.clear();
        let (resource, generation) = (self[record].reference.clone(), self[record].generation);
        Lease { resource, token: "token".into(), generation, since: self.now }
    }

    /// Has a sidecar finish its work on the record, which it leaves in this state.
    pub fn settle(&mut self, record: Handle, state: State) {
        let (lease, changes) = (self.lease(record), Changes { state: Some(state), ..Changes::default() });
        ending::settle(self, &Ending::new(&lease, &changes, &Outcome::Done { look_again: None })).unwrap();
        super::conclude(self);
    }

    pub fn fail(&mut self, record: Handle, is_permanent: bool) -> AfterFailure {
        let lease = self.lease(record);
        let after = ending::fail(self, (&lease, &Changes::default()), &failure(), is_permanent, 0.0).unwrap();
        super::conclude(self);
        after
    }

    pub fn fire_timer(&mut self, record: Handle) {
        timer::fire(self, &self[record].reference.clone());
        super::conclude(self);
    }

    /// A sandbox that is ready. Its spec has these fields beside an image.
    pub fn ready_sandbox(&mut self, name: &str, mut fields: Value) -> Handle {
        fields["image"] = "web".into();
        let sandbox = self.put::<SandboxSpec>(name, fields).unwrap();
        self.settle(sandbox, State::Ready);
        sandbox
    }

    pub fn healthy_node(&mut self, name: &str) -> Handle {
        let node = self.put::<NodeSpec>(name, json!({"ssh": {"host": name}})).unwrap();
        let offer = Offer {
            capacity: Amounts { slots: 10, millicores: 4000, mib: 4096, disk: 1000 },
            region: None,
            arch: Arch::Amd64,
            capabilities: Capabilities::all(),
            address: [127, 0, 0, 1].into(),
            spare_limit: 3,
        };
        node::report(self, node, &Changes::default(), &NodeReport { offer: Some(offer), ..NodeReport::default() });
        self.settle(node, State::Healthy);
        node
    }

    /// Gives the record a group on the node, in which the volumes of its spec have been made. Returns those volumes.
    pub fn run_on(&mut self, record: Handle, node: Handle) -> Vec<Handle> {
        let node = NodeName { id: self[node].id.clone(), name: self[node].name.clone() };
        let mut group = Group { id: Id::random("group"), node, reserved: true, ..Group::default() };
        let names: Vec<_> = self[record].volume_policies().into_iter().flat_map(|it| it.keys().cloned()).collect();
        volumes::mount(self, record, &mut group, &names);
        group.volumes.values_mut().for_each(|listed| listed.made = true);
        self[record].put_group(group);
        let owned = volumes::owned(self, record);
        for volume in &owned {
            self[*volume].volume_mut().made = true;
            volumes::review(self, *volume, Some(record));
        }
        owned
    }

    /// The action and the state of the record's newest job.
    pub fn job_of(&self, record: Handle) -> (Action, State) {
        let job = &self[job::newest(self, record).unwrap()];
        (job.job_details().action.clone(), job.state.clone())
    }

    /// The types of the record's events so far, beside those of its jobs.
    pub fn events(&self, record: Handle) -> Vec<String> {
        let (record, list) = (&self[record].reference, keys::events_of(&self[record].reference));
        let writes = self.commands().iter().filter(|command| command.0[0] == "events" && command.0[3] == list);
        let events = writes.flat_map(|write| Batch::read(record, &format!(r#"[0,0,"",{}]"#, write.0[5])).unwrap());
        events.map(|event| event.r#type).filter(|it| !it.starts_with("job.")).collect()
    }
}
