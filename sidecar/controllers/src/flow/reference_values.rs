//! What a step's references stand for.

use davit_shared::model::api::{Flow, FlowStatus};
use davit_shared::model::domain::Domain;
use davit_shared::model::record::Record;
use davit_shared::model::spec::{FlowSpec, PortNumber, ReferenceValues};

pub struct SoFar<'a> {
    pub record: &'a Record,
    pub spec: &'a FlowSpec,
    pub status: &'a FlowStatus,
    pub domain: Option<&'a Domain>,
}

impl ReferenceValues for SoFar<'_> {
    fn flow_id(&self) -> &str {
        self.record.id.as_str()
    }

    fn node(&self) -> &str {
        self.status.node.as_deref().unwrap_or_default()
    }

    fn project(&self) -> &str {
        self.record.project.as_str()
    }

    fn result(&self, step: &str, name: &str) -> Result<Vec<String>, String> {
        let run = &self.status.steps.iter().find(|it| it.id == step).ok_or("there is no such step")?.run;
        if let Some(why) = run.result_errors.get(name) {
            return Err(format!("the result {why}"));
        }
        run.results.get(name).cloned().ok_or_else(|| format!("`{step}` has not run"))
    }

    fn endpoint(&self, step: &str, port: PortNumber) -> Result<String, String> {
        let index = self.spec.position(step).ok_or("there is no such step")?;
        let written = self.spec.steps[index].ports().iter().position(|it| it.port == port);
        let added = || self.status.steps[index].run.endpoints.iter().position(|it| it.port == port.0);
        let at = written.or_else(added).ok_or_else(|| format!("`{step}` has no such port"))?;
        let url = Flow::url(self.domain.ok_or("no gateway with a domain is running")?, &self.record.id, index, at);
        Ok(url.split_once("://").map_or(&*url, |(_, host)| host).into())
    }
}
