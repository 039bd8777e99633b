//! Builds of templates.

use super::{BuildChange, Caller, Changes, Error, Filter, Lease, Listing, Refusal, Request, Store, Verb, WriteOptions};
use crate::model::id::Id;
use crate::model::record::{LogLine, ResourceView};
use crate::model::spec::{Alias, BUILD_LABEL, Draft, Invalid, Resources, Tag, TaggedName};
use crate::model::vocabulary::{Kind, State};
use crate::policy::queue::holder;
use crate::policy::transaction::{Depth, Transaction};
use crate::policy::{build, request, view};
use std::collections::BTreeSet;

impl From<Invalid> for Refusal {
    fn from(invalid: Invalid) -> Self {
        super::Refused::InvalidSpec.because(invalid.to_string())
    }
}

impl Store {
    /// The holder's `changes` come last, so that a build's end finds its templates already made.
    pub async fn advance_build(&self, lease: &Lease, changes: &Changes, change: &BuildChange) -> Result<(), Error> {
        let rule = |tx: &mut Transaction| -> Result<(), Refusal> {
            let record = holder::fence(tx, lease)?;
            build::advance(tx, record, change)?;
            holder::apply(tx, record, changes, None);
            Ok(())
        };
        self.transact(rule).await
    }

    /// A build, with a page of its log from `offset`.
    pub async fn read_build(
        &self,
        caller: &Caller,
        id: &Id,
        offset: usize,
    ) -> Result<(ResourceView, Vec<LogLine>), Error> {
        self.query(|tx| {
            let record = request::find(tx, &caller.project, &Kind::Build, id.as_str(), Depth::View)?;
            Ok((view::of(tx, record), build::log_from(tx, record, offset)))
        })
        .await
    }

    /// A template's newest builds, in this state if one is given.
    pub async fn builds_of(
        &self,
        caller: &Caller,
        template: &Alias,
        state: Option<State>,
    ) -> Result<Vec<ResourceView>, Error> {
        let labels = [(BUILD_LABEL.into(), template.to_string())].into();
        let page: Listing<_> = self.list(caller, &Kind::Build, &Filter { state, labels, ..Filter::default() }).await?;
        Ok(page.items)
    }

    /// The template that a name leads to, with its generation.
    pub async fn find_draft(&self, caller: &Caller, template: &str) -> Result<Option<(Draft, u64)>, Error> {
        let Some(found) = self.find(caller, &Kind::Template, template).await? else { return Ok(None) };
        let draft = Draft::parse(&found.spec.unwrap_or_default()).map_err(|invalid| Error::Refused(invalid.into()))?;
        Ok(Some((draft, found.record.generation)))
    }

    /// The requests that point each of a name's tags at a build. One is refused if its template has changed since.
    pub async fn plan_tags(
        &self,
        caller: &Caller,
        (build, draft, asked): (&Id, &Draft, Resources),
        (alias, tags): (&Alias, &BTreeSet<Tag>),
    ) -> Result<Vec<(Request, WriteOptions)>, Error> {
        let (default, _) = self.find_draft(caller, TaggedName::from(alias.clone()).template().as_str()).await?.unzip();
        let mut requests = Vec::new();
        for tag in tags {
            let name = alias.with(tag);
            let template = name.template();
            let (current, generation) = self.find_draft(caller, template.as_str()).await?.unzip();
            let spec = draft
                .template(&name, (build, asked), [current.as_ref(), default.as_ref()])
                .map_err(|invalid| Error::Refused(invalid.into()))?;
            let options = WriteOptions { if_match: generation.or(Some(0)), ..WriteOptions::default() };
            requests.push((Request::with_spec(Verb::Put, Some(template.as_str()), &spec), options));
        }
        Ok(requests)
    }
}
