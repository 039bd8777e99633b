//! `Template.build`. An SDK asks for a build, uploads its files, starts it with its steps, and polls its status.

use super::recipe::{self, GivenBase, GivenRecipe};
use super::{Answer, not_found, read_body, tags, templates};
use crate::auth::Session;
use crate::error::ApiError;
use crate::query::Query;
use crate::write::Write;
use axum::Json;
use axum::extract::Path;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use davit_shared::model::e2b::{build_of, registry_secret_name, uuid_of};
use davit_shared::model::id::Id;
use davit_shared::model::keyring::KeyError;
use davit_shared::model::record::{LogLine, Record, ResourceView};
use davit_shared::model::spec::{
    Admission, Base, BuildSpec, Cpu, DEFAULT_DISK, Fields, Invalid, Memory, Recipe, Resources, SecretName, SecretSpec,
    Spec,
};
use davit_shared::model::time::Timestamp;
use davit_shared::model::vocabulary::State;
use davit_shared::policy::build::is_waiting;
use davit_shared::store::{Request, Verb, WriteOptions};
use serde::Serialize;
use serde_json::json;

/// A build's job lasts as long as the build, so it has more attempts than most.
const ATTEMPTS: u32 = 10;

fn options() -> WriteOptions {
    WriteOptions { max_attempts: Some(ATTEMPTS), ..WriteOptions::default() }
}

fn checked(spec: &BuildSpec) -> Result<(), ApiError> {
    let mut invalid = Invalid::default();
    spec.check(&mut invalid);
    invalid.or(()).map_err(ApiError::bad_body)
}

fn read_resources(fields: &mut Fields<'_>) -> Resources {
    // At E2B these let a sandbox ask for more than its template has. On Davit any sandbox may.
    fields.take::<u32>("maxCpuCount");
    fields.take::<u32>("maxMemoryMB");
    let cpu = fields.take::<u32>("cpuCount").map(|cores| Cpu { millicores: cores.saturating_mul(1000) });
    let disk = fields.take("minFreeDiskMb").map(|mib| Memory { mib }).filter(|disk| *disk > DEFAULT_DISK);
    Resources::limited_to(cpu, fields.take("memoryMB").map(|mib| Memory { mib }), disk)
}

pub async fn request(write: Write) -> Answer {
    let (name, mut tags, resources) = read_body(&write, |fields, invalid| {
        let name = fields.take::<String>("name").or(fields.take("alias")).unwrap_or_default();
        (name, tags::take(fields, invalid), read_resources(fields))
    })?;
    let tagged = templates::parse("name", &name)?;
    if name.contains(':') || tags.is_empty() {
        tags.insert(tagged.tag);
    }
    let (spec, (session, _)) = (BuildSpec::new(tagged.alias, tags, resources), write.without_job()?);
    checked(&spec)?;
    templates::check_free(&session, &spec.template, &spec.tags).await?;
    let written =
        session.store.submit(&session.caller, &Request::with_spec(Verb::Post, None, &spec), &options()).await?;
    let (name, build) = (&spec.template, uuid_of(&written.view.record.id));
    let answer = json!({"templateID": name, "buildID": build, "public": false, "names": [name], "aliases": [name], "tags": spec.tags});
    Ok((StatusCode::ACCEPTED, Json(answer)).into_response())
}

pub fn spec_of(build: &ResourceView) -> Result<BuildSpec, ApiError> {
    BuildSpec::from_stored(build.spec.as_deref().unwrap_or_default()).map_err(ApiError::internal)
}

/// Reads the build in a path, with a page of its log.
async fn read(
    session: &Session,
    (template, uuid): &(String, String),
    offset: usize,
) -> Result<(Record, BuildSpec, Vec<LogLine>), ApiError> {
    let missing = || not_found("the template has no such build".into());
    let id: Id = build_of(uuid).ok_or_else(missing)?;
    let (view, log) = session.store.read_build(&session.caller, &id, offset).await?;
    let spec = Some(spec_of(&view)?).filter(|spec| spec.template.as_str() == template).ok_or_else(missing)?;
    Ok((view.record, spec, log))
}

/// The secret for a registry's login. Each node that is to run the template pulls its base image, so the secret outlasts the build.
fn secret_for(session: &Session, login: &str) -> Result<(SecretName, Request), ApiError> {
    let (keyring, project) = (session.keyring.as_ref().map_err(ApiError::not_configured)?, &session.caller.project);
    let name =
        registry_secret_name(keyring, project, login).ok_or_else(|| ApiError::not_configured(KeyError::NoKey))?;
    let too_long = |_| ApiError::bad_body(Invalid::at("fromImageRegistry", "is too long to be a secret"));
    let (_, spec) = SecretSpec::from_request(json!({"value": login}).to_string().as_bytes()).map_err(too_long)?;
    let mut request = Request::with_spec(Verb::Put, Some(&name), &spec);
    request.admission = Admission::Secret(keyring.seal(project, &name, login).map_err(ApiError::not_configured)?);
    Ok((name.parse().map_err(ApiError::internal)?, request))
}

/// Returns the base, and the request that stores its login if it has one.
async fn resolve(session: &Session, base: GivenBase) -> Result<(Base, Option<Request>), ApiError> {
    match base {
        GivenBase::Image { image, login } => {
            let (registry_secret, request) = login.map(|login| secret_for(session, &login)).transpose()?.unzip();
            Ok((Base::Image { image, registry_secret }, request))
        }
        // A template that is missing fails the build, so that the SDK points at the line which named it.
        GivenBase::Template(name) => {
            let name = templates::find(session, &name).await?.map_or(name, |found| found.name);
            Ok((Base::Template(name.template()), None))
        }
    }
}

pub async fn start(Path(path): Path<(String, String)>, write: Write) -> Answer {
    let given = read_body(&write, recipe::read)?.ok_or_else(|| ApiError::internal("a recipe has no base"))?;
    let (GivenRecipe { base, steps, start }, (session, _)) = (given, write.without_job()?);
    let (record, mut spec, _) = read(&session, &path, 0).await?;
    let (base, secret) = resolve(&session, base).await?;
    spec.recipe = Some(Recipe { base, steps, start });
    checked(&spec)?;
    let requests = secret.into_iter().chain([Request::with_spec(Verb::Put, Some(record.id.as_str()), &spec)]);
    session.store.submit_all(&session.caller, &Vec::from_iter(requests.map(|request| (request, options())))).await?;
    Ok(StatusCode::ACCEPTED.into_response())
}

pub fn status_of(build: &Record) -> &'static str {
    match build.state {
        State::Succeeded => "ready",
        _ if build.parked => "error",
        _ if is_waiting(build) => "waiting",
        _ => "building",
    }
}

#[derive(Serialize)]
struct Entry {
    timestamp: Timestamp,
    message: String,
    level: &'static str,
    step: String,
}

pub async fn status(session: Session, Path(path): Path<(String, String)>, uri: Uri) -> Answer {
    let mut query = Query::of(&uri);
    let (offset, limit) = (query.take("logsOffset").unwrap_or(0), query.take("limit").unwrap_or(usize::MAX));
    query.finish()?;
    let (record, spec, log) = read(&session, &path, offset).await?;
    // By a step's name, an SDK points its exception at the line of the program that added the step.
    let step_name = |number: usize| match number {
        0 => "base".into(),
        _ if number > spec.recipe.as_ref().map_or(0, |recipe| recipe.steps.len()) => "finalize".into(),
        _ => number.to_string(),
    };
    let entry = |LogLine { at, step, text }| Entry {
        timestamp: at.into(),
        message: text,
        level: "info",
        step: step_name(step),
    };
    let mut answer = json!({
        "templateID": spec.template,
        "buildID": path.1,
        "status": status_of(&record),
        "logs": [],
        "logEntries": Vec::from_iter(log.into_iter().take(limit).map(entry)),
    });
    if status_of(&record) == "error" {
        let message = record.error.as_ref().map_or("the build was cancelled".into(), |error| match &error.logs {
            Some(logs) => format!("{}\n{logs}", error.message),
            None => error.message.clone(),
        });
        answer["reason"] =
            json!({"message": message, "step": step_name(record.build().progress.step), "logEntries": []});
    }
    Ok(Json(answer).into_response())
}
