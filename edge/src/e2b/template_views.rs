//! Templates and their builds as the SDKs list and read them.

use super::builds::{spec_of, status_of};
use super::templates::{self, Tagged};
use super::{Answer, list, not_found};
use crate::auth::Session;
use crate::error::ApiError;
use crate::query::{Query, Target};
use axum::Json;
use axum::http::Uri;
use axum::response::IntoResponse;
use davit_shared::model::e2b::{ENVD_VERSION, uuid_of};
use davit_shared::model::record::{Record, ResourceView};
use davit_shared::model::spec::{Alias, DEFAULT_DISK, Resources, Tag};
use davit_shared::model::time::{Moment, Timestamp};
use davit_shared::store::Filter;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Build {
    #[serde(rename = "buildID")]
    build_id: String,
    status: &'static str,
    created_at: Timestamp,
    updated_at: Timestamp,
    cpu_count: u32,
    #[serde(rename = "memoryMB")]
    memory_mb: u32,
    #[serde(rename = "diskSizeMB")]
    disk_size_mb: u32,
    envd_version: &'static str,
    /// The tags that point at the build.
    tags: Vec<Tag>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    resources: Resources,
}

impl Build {
    /// `spec` is any JSON that has the build's `resources`.
    fn new(build_id: String, status: &'static str, [created_at, updated_at]: [Moment; 2], spec: &str) -> Self {
        let Stored { resources } = serde_json::from_str(spec).unwrap_or_default();
        let millicores = resources.cpu_max.map_or(resources.shape().millicores, |cap| cap.millicores);
        Self {
            build_id,
            status,
            created_at: created_at.into(),
            updated_at: updated_at.into(),
            cpu_count: millicores.div_ceil(1000),
            memory_mb: resources.memory_limit().mib,
            disk_size_mb: resources.disk.unwrap_or(DEFAULT_DISK).mib,
            envd_version: ENVD_VERSION,
            tags: Vec::new(),
        }
    }

    fn of_record(ResourceView { record, spec, base, .. }: &ResourceView) -> Self {
        let spec = base.as_ref().or(spec.as_ref()).map_or("", String::as_str);
        Self::new(uuid_of(&record.id), status_of(record), [record.created_at, record.updated_at], spec)
    }

    fn of_template(template: &Tagged) -> Self {
        Self::new(uuid_of(&template.build()), "ready", [template.view.record.updated_at; 2], template.spec())
    }
}

/// One of E2B's templates: its tags, and the builds that Davit still has a record of, newest first.
struct Template {
    alias: Alias,
    tagged: Vec<Tagged>,
    builds: Vec<ResourceView>,
}

impl Template {
    async fn read(session: &Session, name: &str) -> Result<Self, ApiError> {
        let alias = templates::parse("templateID", name)?.alias;
        let tagged = templates::of_alias(session, &alias).await?;
        let mut builds = session.store.builds_of(&session.caller, &alias, None).await?;
        // Builds that have ended do not keep a deleted template in sight.
        builds.retain(|build| !tagged.is_empty() || ["waiting", "building"].contains(&status_of(&build.record)));
        if tagged.is_empty() && builds.is_empty() {
            return Err(not_found(format!("there is no template `{alias}`")));
        }
        Ok(Self { alias, tagged, builds })
    }

    fn default_build(&self) -> Option<Build> {
        self.tagged.iter().find(|template| template.name.tag.is_default()).map(Build::of_template)
    }

    /// The fields that a list and a read have in common. Davit does not count a template's sandboxes.
    fn summary(&self) -> Value {
        let records = || self.tagged.iter().map(|it| &it.view).chain(&self.builds).map(|view| &view.record);
        let is_default = |build: &&ResourceView| spec_of(build).is_ok_and(|spec| spec.tags.contains(&Tag::default()));
        let newest = self.builds.iter().find(is_default).map(|build| status_of(&build.record));
        let revisions = |record: &Record| record.template().revision;
        json!({
            "templateID": self.alias,
            "names": [self.alias],
            "public": false,
            "isDefault": false,
            "createdAt": records().map(|record| record.created_at).min().map(Timestamp::from),
            "updatedAt": records().map(|record| record.updated_at).max().map(Timestamp::from),
            "createdBy": null,
            "lastSpawnedAt": null,
            "spawnCount": 0,
            "buildCount": self.tagged.iter().map(|it| revisions(&it.view.record)).chain([self.builds.len() as u64]).max(),
            "buildStatus": newest.unwrap_or(if self.tagged.is_empty() { "building" } else { "ready" }),
        })
    }

    fn all_builds(&self) -> Vec<Build> {
        let mut builds: Vec<_> = self.builds.iter().map(Build::of_record).collect();
        for template in &self.tagged {
            let build = Build::of_template(template);
            let place = builds.iter().position(|other| other.build_id == build.build_id).unwrap_or(builds.len());
            builds.extend((place == builds.len()).then_some(build));
            builds[place].tags.push(template.name.tag.clone());
        }
        builds
    }
}

/// Pages of a list that is read whole. A page's token is the key of its last item, so it holds while others come and go.
struct Paging {
    after: String,
    limit: usize,
}

impl Paging {
    fn take(query: &mut Query) -> Self {
        Self { after: query.take("nextToken").unwrap_or_default(), limit: list::take_limit(query) as usize }
    }

    fn answer(self, mut items: BTreeMap<String, impl Serialize>) -> Answer {
        items.retain(|key, _| *key > self.after);
        let next = items.keys().nth(self.limit - 1).filter(|_| items.len() > self.limit).cloned();
        list::answer(items.into_values().take(self.limit).collect(), next)
    }
}

pub async fn get(session: Session, Target(name): Target) -> Answer {
    let template = Template::read(&session, &name).await?;
    let mut answer = template.summary();
    template.default_build().into_iter().for_each(|build| answer["defaultBuild"] = json!(build));
    Ok(Json(answer).into_response())
}

pub async fn list(session: Session, uri: Uri) -> Answer {
    let mut query = Query::of(&uri);
    let paging = Paging::take(&mut query);
    query.finish()?;
    let mut by_alias = BTreeMap::<_, Vec<_>>::new();
    for template in templates::all(&session, Filter::default()).await? {
        by_alias.entry(template.name.alias.clone()).or_default().push(template);
    }
    let show = |(alias, tagged)| {
        let template = Template { alias, tagged, builds: Vec::new() };
        let build = json!(template.default_build().unwrap_or_else(|| Build::of_template(&template.tagged[0])));
        let mut item = template.summary();
        for field in ["buildID", "cpuCount", "memoryMB", "diskSizeMB", "envdVersion"] {
            item[field] = build[field].clone();
        }
        item["aliases"] = item["names"].clone();
        (template.alias.to_string(), item)
    };
    paging.answer(by_alias.into_iter().map(show).collect())
}

pub async fn list_builds(session: Session, Target(name): Target, uri: Uri) -> Answer {
    let mut query = Query::of(&uri);
    let paging = Paging::take(&mut query);
    let [statuses, tags] = ["statuses", "tags"].map(|name| query.take_all(name).join(",").to_lowercase());
    query.finish()?;
    let mut builds = Template::read(&session, &name).await?.all_builds();
    let has = |list: &str, word: &str| list.split(',').any(|wanted| wanted.trim() == word);
    builds.retain(|build| statuses.is_empty() || has(&statuses, build.status));
    builds.retain(|build| tags.is_empty() || build.tags.iter().any(|tag| has(&tags, tag.as_str())));
    let newest_first = |build: &Build| format!("{}-{}", i64::MAX - Moment::from(build.created_at).0, build.build_id);
    paging.answer(builds.into_iter().map(|build| (newest_first(&build), build)).collect())
}
