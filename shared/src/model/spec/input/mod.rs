//! Inputs: files that are fetched to a node, and mounted in a container.

mod source;

use super::scalar::boolean;
use super::volume::VolumeSpec;
use super::{ContainerPath, InlineSecret, Invalid, Name, SecretReference, SecretSource, Text, digest};
use davit_fetcher_protocol::Source;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;

pub(super) const MAX_INPUTS: usize = 16;
const VOLUME_PREFIX: &str = "input-";
/// Where Ollama looks for its models when it runs as root, as it does in its own image.
const OLLAMA_MODELS: &str = "/root/.ollama/models";

/// Files to fetch. Give one of `url`, `huggingface` and `ollama`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {huggingface: acme/model, path: /models/acme}")]
pub struct Input {
    /// A file at `https://…`, or an object or a folder at `s3://BUCKET/KEY`. An HTTPS URL that ends in `/` is a folder
    /// of the bucket that its host serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<Text>,
    /// A repository on Hugging Face, such as `acme/model` or `datasets/acme/data`.
    #[serde(skip_serializing_if = "Option::is_none")]
    huggingface: Option<Text>,
    /// A model as `ollama pull` names it, such as `gemma3:4b`.
    #[serde(skip_serializing_if = "Option::is_none")]
    ollama: Option<Text>,
    /// The folder in the container that gets the files. For `ollama` it is `/root/.ollama/models` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<Text>,
    /// The files to take from a repository or a folder: names, folders, or patterns such as `*.json`. All by default.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    files: Vec<Text>,
    /// A branch, a tag or a commit of the repository; `main` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<Text>,
    /// The checksum that a file at an HTTPS URL must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    sha256: Option<Text>,
    /// The URL of an S3 server other than AWS, or of a mirror of Hugging Face.
    #[serde(skip_serializing_if = "Option::is_none")]
    endpoint: Option<Text>,
    /// The bucket's region, if its server does not tell it.
    #[serde(skip_serializing_if = "Option::is_none")]
    region: Option<Text>,
    /// The stored secret to fetch with: `ACCESS_KEY_ID:SECRET_ACCESS_KEY` for S3, and otherwise a token. A flow's step
    /// may give `{value}` instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<SecretSource>,
    /// With `true`, the folder is a volume of the container's own, which begins as a copy of the files.
    #[serde(default, deserialize_with = "boolean", skip_serializing_if = "std::ops::Not::not")]
    writable: bool,
}

/// One folder of a container, with the sources of all the inputs that have it as their `path`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputMount {
    pub path: ContainerPath,
    pub sources: Vec<InputSource>,
    /// The volume that holds a writable copy. It is among the container's volumes too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputSource {
    pub source: Source,
    /// The name that the secret is looked up under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

/// What stands in an inline secret's name where a variable's has the variable. No variable's name can hold `@`.
fn secret_word(index: usize) -> String {
    format!("@input{index}")
}

impl Input {
    pub(super) fn is_writable(&self) -> bool {
        self.writable
    }

    /// The path, in its one spelling.
    fn folder(&self) -> Result<ContainerPath, String> {
        let given = self.path.as_ref().map(Text::as_str).or(self.ollama.as_ref().map(|_| OLLAMA_MODELS));
        let path: ContainerPath = given.ok_or("is required")?.parse()?;
        if path.relative().is_empty() || path.is_virtual() {
            return Err("cannot be /, /proc, /sys or /dev".into());
        }
        format!("/{}", path.relative()).parse()
    }
}

/// Whether a volume's name is of the form that only a writable input's has.
pub fn is_input_volume(name: &str) -> bool {
    name.strip_prefix(VOLUME_PREFIX)
        .is_some_and(|rest| rest.len() == 24 && rest.bytes().all(|it| it.is_ascii_hexdigit()))
}

impl InputMount {
    /// Whether `path` is in this folder, and so cannot be written to or mounted on.
    pub fn is_read_only_at(&self, path: &ContainerPath) -> bool {
        let (own, other) = (self.path.relative(), path.relative());
        self.volume.is_none() && other.strip_prefix(&own).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// Another source gets another volume, but a signed URL is the same source under each new signature. Stored volumes are
/// found by this name, so a change to the JSON that it is made from would hide their files.
fn volume_name(owner: &str, path: &ContainerPath, sources: &[InputSource]) -> Name {
    let sources: Vec<_> = sources.iter().map(|it| it.source.without_signature()).collect();
    let identity = serde_json::to_string(&(owner, path, sources)).expect("a spec is plain data");
    format!("{VOLUME_PREFIX}{}", digest(&identity)).parse().expect("a digest is hex")
}

/// The inputs by folder, leaving out those that are not valid. `owner` keeps apart the writable copies of containers
/// that share their volumes.
pub(super) fn mounts(inputs: &[Input], owner: &str) -> Vec<InputMount> {
    let mut folders = BTreeMap::<ContainerPath, (Vec<InputSource>, bool)>::new();
    for (index, input) in inputs.iter().enumerate() {
        if let (Ok(path), Ok(source)) = (input.folder(), input.source()) {
            let (sources, is_writable) = folders.entry(path).or_default();
            sources.push(InputSource { source, secret: input.secret.as_ref().map(|it| it.name(&secret_word(index))) });
            *is_writable |= input.writable;
        }
    }
    let mount = |(path, (sources, is_writable)): (ContainerPath, (Vec<InputSource>, bool))| {
        let volume = is_writable.then(|| volume_name(owner, &path, &sources));
        InputMount { path, sources, volume }
    };
    folders.into_iter().map(mount).collect()
}

/// `is_known` is false for an input whose text has references that are still to be filled in.
pub(super) fn check(inputs: &[Input], volumes: &[VolumeSpec], is_known: fn(&Input) -> bool, invalid: &mut Invalid) {
    invalid.require(inputs.len() <= MAX_INPUTS, "inputs", format_args!("the limit is {MAX_INPUTS} inputs"));
    let inputs = &inputs[..inputs.len().min(MAX_INPUTS)];
    let (mounts, volumes) = (mounts(inputs, ""), Vec::from_iter(volumes.iter().map(|volume| volume.mount().path)));
    for (index, input) in inputs.iter().enumerate().filter(|(_, input)| is_known(input)) {
        let field = |name: &str| format!("inputs[{index}].{name}").trim_end_matches('.').to_owned();
        if let Err((name, why)) = input.source() {
            invalid.note(&field(name), why);
        }
        let Ok(path) = input.folder().map_err(|why| invalid.note(&field("path"), why)) else { continue };
        let is_free = volumes.iter().all(|volume| volume.relative() != path.relative());
        invalid.require(is_free, &field("path"), "a volume is mounted there");
        let is_alike = mounts.iter().all(|it| it.path != path || it.volume.is_some() == input.writable);
        invalid.require(is_alike, &field("writable"), "must be the same for all the inputs with one `path`");
        if let Some(outer) = mounts.iter().find(|it| it.path != path && it.is_read_only_at(&path)) {
            invalid.note(&field("path"), format_args!("is inside the read-only input at {}", outer.path));
        }
    }
    for (index, path) in volumes.iter().enumerate() {
        if let Some(outer) = mounts.iter().find(|it| it.path.relative() != path.relative() && it.is_read_only_at(path))
        {
            let why = format_args!("is inside the read-only input at {}", outer.path);
            invalid.note(&format!("volumes[{index}].path"), why);
        }
    }
}

pub(super) fn secret_references(inputs: &[Input]) -> impl Iterator<Item = SecretReference> {
    inputs.iter().enumerate().filter_map(|(index, input)| match &input.secret {
        Some(SecretSource::Stored(name)) => Some(SecretReference::new(format!("inputs[{index}].secret"), name)),
        _ => None,
    })
}

pub(super) fn inline_secrets(inputs: &[Input]) -> impl Iterator<Item = InlineSecret<'_>> {
    inputs.iter().enumerate().filter_map(|(index, input)| {
        let secret = input.secret.as_ref()?.as_inline(&secret_word(index))?;
        Some(InlineSecret { path: format!("inputs[{index}].secret"), ..secret })
    })
}
