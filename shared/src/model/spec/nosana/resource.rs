//! Converts an op's `resources` to a step's inputs, and what a definition requires to a step's memory.

use super::expose::{Rewrite, push};
use super::op::{REMOVE_IF_EMPTY, Spread};
use super::{has_reference, translate};
use crate::model::spec::input::MAX_INPUTS;
use crate::model::spec::{Fields, Invalid, Memory, Text, UniqueMap, unknown_word};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// Nosana's own bucket, and the host that Nosana reads it from.
const OWN_BUCKET: (&str, &str) = ("s3://nos-ai-models-qllsn32u", "https://models.nosana.io");
/// The names under which definitions require video memory, each with its unit in MiB.
const VRAM_FIELDS: [(&str, f64); 2] = [("vram_total_mb", 1.0), ("required_vram", 1024.0)];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Bucket {
    url: Text,
    #[serde(default)]
    files: Vec<Text>,
}

/// A bucket's folder as an input's `url`. To Nosana an HTTPS URL is never one file.
fn folder_url(url: &str) -> String {
    let url = url.strip_prefix(OWN_BUCKET.0).map_or_else(|| url.into(), |key| format!("{}{key}", OWN_BUCKET.1));
    if url.starts_with("s3://") || url.ends_with('/') { url } else { url + "/" }
}

fn s3_input(Bucket { url, files }: &Bucket, name: Option<&Text>) -> Value {
    let url = folder_url(url.as_str());
    // With the bucket named apart, the URL's host is the S3 server's.
    let parts = url.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.split_once('/')?)));
    match name.zip(parts.filter(|(scheme, _)| *scheme != "s3")) {
        Some((name, (scheme, (host, key)))) => {
            json!({"url": format!("s3://{name}/{key}"), "endpoint": format!("{scheme}://{host}"), "files": files})
        }
        None => json!({"url": url, "files": files}),
    }
}

/// The region and the secret. `IAM` is read as a map, since any other type's error message would quote its keys.
fn login(UniqueMap(iam): &UniqueMap<Text>) -> Result<(Option<&Text>, String), String> {
    match (iam.get("REGION"), iam.get("ACCESS_KEY_ID"), iam.get("SECRET_ACCESS_KEY")) {
        (region, Some(id), Some(key)) if iam.len() == 2 + usize::from(region.is_some()) => {
            Ok((region.filter(|region| !region.as_str().is_empty()), format!("{id}:{key}")))
        }
        _ => Err("`IAM` must be `{REGION, ACCESS_KEY_ID, SECRET_ACCESS_KEY}`".into()),
    }
}

/// A resource's inputs, without their secret, and the secret.
fn read(fields: &mut Fields<'_>) -> Result<(Vec<Value>, Option<String>), String> {
    let (kind, target) = (fields.take::<Text>("type"), fields.take::<Text>("target"));
    let (mut inputs, secret) = match kind.as_ref().map_or("", Text::as_str) {
        "Ollama" => (vec![json!({"ollama": fields.take::<Text>("model")})], None),
        "HF" => {
            let [repository, revision, token] = ["repo", "revision", "accessToken"].map(|it| fields.take::<Text>(it));
            let files: Vec<Text> = fields.take_or_default("files");
            let token = token.map(|token| token.to_string()).filter(|token| !token.is_empty());
            (vec![json!({"huggingface": repository, "revision": revision, "files": files})], token)
        }
        "S3" => {
            let (url, files) = (fields.take("url"), fields.take_or_default("files"));
            let (more, name) = (fields.take_or_default::<Vec<Bucket>>("buckets"), fields.take::<Text>("bucket"));
            let (is_writable, iam) = (fields.take_or_default::<bool>("allowWrite"), fields.take("IAM"));
            let (region, secret) = iam.as_ref().map(login).transpose()?.unzip();
            let input = |bucket: Bucket| {
                let mut input = s3_input(&bucket, name.as_ref());
                (input["region"], input["writable"]) = (json!(region.flatten()), is_writable.into());
                input
            };
            let buckets = url.map(|url| Bucket { url, files }).into_iter().chain(more).take(MAX_INPUTS + 1);
            (buckets.map(input).collect(), secret)
        }
        other => return Err(unknown_word("type", other, &["S3", "HF", "Ollama"])),
    };
    inputs.iter_mut().for_each(|input| input["path"] = json!(target));
    if inputs.is_empty() { Err("needs a `url`, or `buckets`".into()) } else { Ok((inputs, secret)) }
}

fn inputs_of(resource: &RawValue, rewrite: Rewrite) -> Result<(Vec<Value>, Option<String>), String> {
    let mut fields = Fields::parse(resource.get().as_bytes()).map_err(|_| "each resource must be a map")?;
    let (mut inputs, secret) = read(&mut fields)?;
    fields.finish().or(()).map_err(|invalid: Invalid| invalid.to_string())?;
    let mut found = Vec::new();
    inputs.iter_mut().for_each(|input| crate::model::spec::flow::texts(String::new(), input, &mut found));
    for (_, text) in found {
        *text = rewrite(text)?;
    }
    Ok((inputs, secret))
}

/// Adds `resources` to `step`, as they are written in a job definition, where they may hold references.
pub fn add_written(resources: &[Box<RawValue>], step: &mut Value) -> Result<(), String> {
    let is_marker = |item: &RawValue| serde_json::from_str::<&str>(item.get()).is_ok_and(|it| it == REMOVE_IF_EMPTY);
    // One past the limit is enough for the usual refusal.
    for item in resources.iter().filter(|item| !is_marker(item)).take(MAX_INPUTS + 1) {
        if let Ok(spread) = serde_json::from_str::<Spread>(item.get()) {
            push(step, "inputs_from", spread.source()?.into());
            continue;
        }
        let (inputs, secret) = inputs_of(item, translate)?;
        if secret.as_deref().is_some_and(has_reference) {
            return Err("references are not filled in in `IAM` or `accessToken`; give the values themselves".into());
        }
        for mut input in inputs {
            input["secret"] = json!(secret.as_ref().map(|value| json!({"value": value})));
            push(step, "inputs", input);
        }
    }
    Ok(())
}

/// Adds resources that a step has printed, as a JSON list.
pub fn add_printed(json: &str, step: &mut Value) -> Result<(), String> {
    let resources: Vec<&RawValue> = serde_json::from_str(json).map_err(|_| "is not a JSON list of resources")?;
    for resource in resources.into_iter().take(MAX_INPUTS + 1) {
        match inputs_of(resource, |text| Ok(text.into()))? {
            (inputs, None) => inputs.into_iter().for_each(|input| push(step, "inputs", input)),
            _ => return Err("cannot hold `IAM` or `accessToken`, since results are not secret".into()),
        }
    }
    Ok(())
}

/// The video memory that a definition's `meta` requires. A model that fills it passes through as much memory.
pub fn required_vram(requirements: &Value) -> Option<Memory> {
    let amount = |(name, unit): (&str, f64)| {
        let given = &requirements[name];
        Some(given.as_f64().or_else(|| given.as_str()?.parse().ok())? * unit)
    };
    VRAM_FIELDS.into_iter().find_map(amount).map(|mib| Memory { mib: mib as u32 })
}
