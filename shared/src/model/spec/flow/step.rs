//! One of a flow's containers, and when it runs.

use super::reference::{has_reference, texts};
use crate::model::spec::Capabilities;
use crate::model::spec::inherit::Part;
use crate::model::spec::input::{self, Input};
use crate::model::spec::scalar::{Count, boolean, checked_string, word};
use crate::model::spec::{
    ContainerSpec, Fields, HealthSpec, Image, InlineSecret, Invalid, Port, Restart, SecretName, SecretReference,
    SecretSource, Shape, Span, Text, UniqueMap, check_lifetime, digest, short_or_long,
};
use crate::model::vocabulary::Capability;
use serde::{Deserialize, Deserializer, Serialize};
use std::ops::Not;
use utoipa::ToSchema;

const MAX_NAME_BYTES: usize = 128;
const MAX_RESULTS: usize = 20;
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_LISTED: usize = 8;
const MAX_RETRIES: u32 = 100;
/// The name of a step's inline registry secret.
/// No variable's name can hold `@`, so the name cannot clash with another of the step's secrets.
const LOGIN: &str = "@registry";

checked_string!(StepId, check_name, [String, Integer], "Up to 128 bytes of text.");

checked_string!(
    Alias,
    check_host_name,
    [String, Integer],
    "Up to 63 letters, digits and `._-`, the first a letter or digit."
);

/// Steps, stages and results take nearly any name, because those of Nosana's job definitions do.
fn check_name(name: &str) -> Result<(), String> {
    Err(match name {
        _ if !(1..=MAX_NAME_BYTES).contains(&name.len()) => format!("must have 1 to {MAX_NAME_BYTES} bytes"),
        _ if name.contains(char::is_control) => "cannot hold a control character".into(),
        "." | ".." => format!("cannot be `{name}`, which a URL's path cannot hold"),
        _ => return Ok(()),
    })
}

fn check_host_name(name: &str) -> Result<(), String> {
    word(name, 63, "._-")?;
    name.starts_with(char::is_alphanumeric).then_some(()).ok_or_else(|| "must begin with a letter or a digit".into())
}

/// A step's id, if that can be a host name. Otherwise a digest of the id keeps `a:b` and `a/b` apart.
pub(super) fn host_name(id: &str) -> String {
    if check_host_name(id).is_ok() {
        return id.into();
    }
    let words = id.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let stem: String = words.flat_map(|word| [word, "-"]).collect();
    format!("{stem:.54}{:.8}", digest(id))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    Started,
    Ready,
    Succeeded,
}

/// A step to wait for. It may also be written as that step's id alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Dependency {
    pub step: StepId,
    /// The state to wait for.
    /// By default it is `ready` if the awaited step has a check or a port, and otherwise `succeeded`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Until>,
    /// With `true`, the waiting step is stopped when the awaited step ends.
    #[serde(default, deserialize_with = "boolean", skip_serializing_if = "Not::not")]
    pub stop_with: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// How a result is captured from a step's output. It may also be written as the regex alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Capture {
    /// Each line's first match is collected, and then its groups.
    pub regex: Text,
    /// The output stream to search; both by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<Stream>,
}

/// A step's id, or a map with the id and options.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it is only for the OpenAPI document")]
enum DependencySpec {
    Short(StepId),
    Long(Dependency),
}

/// A regex, or a map with the regex and a stream.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it is only for the OpenAPI document")]
enum CaptureSpec {
    Short(Text),
    Long(Capture),
}

short_or_long!(Dependency, |step| Dependency { step, until: None, stop_with: false });
short_or_long!(Capture, |regex| Capture { regex, stream: None });

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct StepSpec {
    /// The step's id. The other steps reach the step by this name, if the id can be a host name.
    #[schema(required, nullable = false)]
    id: Option<StepId>,
    /// The stage that the step runs in. By default each step is a stage of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) stage: Option<StepId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<DependencySpec>)]
    pub(super) depends_on: Vec<Dependency>,
    /// With `true`, the step is stopped when the rest of its stage is done.
    #[serde(skip_serializing_if = "Not::not")]
    #[schema(required = false)]
    pub background: bool,
    /// With `true`, the flow goes on if the step fails.
    #[serde(skip_serializing_if = "Not::not")]
    #[schema(required = false)]
    pub allow_failure: bool,
    /// How many more times the step is run while it fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    retries: Option<Count>,
    /// How long one run of the step may take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    #[serde(skip_serializing_if = "UniqueMap::is_empty")]
    #[schema(value_type = BTreeMap<String, CaptureSpec>)]
    pub results: UniqueMap<Capture>,
    // `image`, `workdir` and `registry_secret` are kept apart from `container`, since a step's may hold
    // references or an inline value.
    #[schema(ignore)]
    image: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    workdir: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    registry_secret: Option<SecretSource>,
    #[serde(flatten)]
    #[schema(inline)]
    pub(super) container: ContainerSpec,
    /// Checks that must pass once, and are not repeated as those of `health` are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) startup: Option<HealthSpec>,
    /// References to JSON objects of variables, which override the variables in `env`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) env_from: Vec<Text>,
    /// References to JSON lists of more ports, each written as in Nosana's `expose`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) ports_from: Vec<Text>,
    /// References to JSON lists of more inputs, each written as in Nosana's `resources`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) inputs_from: Vec<Text>,
    /// More names that the other steps reach this step by.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<Alias>,
    /// With `true`, the step is given every GPU of the node, which must have the label `gpu: "true"`.
    #[serde(skip_serializing_if = "Not::not")]
    #[schema(required = false)]
    pub gpu: bool,
    /// With `true`, the step may also use the memory that nothing has reserved on its node when it starts. That does not
    /// hold in a project with a memory quota.
    #[serde(skip_serializing_if = "Not::not")]
    #[schema(required = false)]
    pub burst_memory: bool,
}

/// Whether an input has no reference, and so can be checked before its step runs.
fn is_known(input: &Input) -> bool {
    let (mut fields, mut found) = (serde_json::to_value(input).expect("a spec is plain data"), Vec::new());
    texts(String::new(), &mut fields, &mut found);
    found.iter().all(|(_, text)| !has_reference(text))
}

impl StepSpec {
    pub(super) fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            id: fields.take("id"),
            stage: fields.take("stage"),
            depends_on: fields.take_or_default("depends_on"),
            background: fields.take_or_default("background"),
            allow_failure: fields.take_or_default("allow_failure"),
            retries: fields.take("retries").filter(|Count(count)| *count > 0),
            timeout: fields.take("timeout").filter(|span: &Span| !span.0.is_zero()),
            results: fields.take_or_default("results"),
            image: fields.take("image"),
            workdir: fields.take("workdir"),
            registry_secret: fields.take("registry_secret"),
            container: ContainerSpec::read(fields),
            startup: fields.take("startup"),
            env_from: fields.take_or_default("env_from"),
            ports_from: fields.take_or_default("ports_from"),
            inputs_from: fields.take_or_default("inputs_from"),
            aliases: fields.take_or_default("aliases"),
            gpu: fields.take_or_default("gpu"),
            burst_memory: fields.take_or_default("burst_memory"),
        }
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        self.container.capabilities().union(Capabilities::of([
            (Capability::Exec, self.startup.as_ref().is_some_and(HealthSpec::runs_commands)),
            (Capability::Inputs, !self.inputs_from.is_empty()),
        ]))
    }

    pub(super) fn check(&self, invalid: &mut Invalid) {
        invalid.require(self.id.is_some(), "id", "is required");
        invalid.require(!self.id().contains(char::is_whitespace), "id", "cannot hold a space");
        let plain = |text: &Option<Text>| text.clone().filter(|text| !has_reference(text.as_str()));
        invalid.require(self.image.is_some(), "image", "is required");
        if let Some(Err(why)) = plain(&self.image).map(|image| image.as_str().parse::<Image>()) {
            invalid.note("image", why);
        }
        let is_absolute = plain(&self.workdir).is_none_or(|path| path.as_str().starts_with('/'));
        invalid.require(is_absolute, "workdir", "must be an absolute path");
        self.container.check_own_fields(invalid);
        input::check(&self.container.inputs, &self.container.volumes, is_known, invalid);
        crate::model::spec::volume::refuse_keeping(&self.container.volumes, invalid);
        self.startup.iter().for_each(|startup| startup.check_at("startup", invalid));
        invalid.require_between("retries", self.retries.map(|Count(count)| count), 0, MAX_RETRIES);
        let is_unbounded = self.restart() != Restart::Never;
        invalid.require(self.retries.is_none() || !is_unbounded, "retries", "cannot be given with `restart`");
        check_lifetime("timeout", self.timeout, invalid);
        let lists = [
            ("depends_on", self.depends_on.len(), super::MAX_STEPS),
            ("results", self.results.0.len(), MAX_RESULTS),
            ("env_from", self.env_from.len(), MAX_LISTED),
            ("ports_from", self.ports_from.len(), MAX_LISTED),
            ("inputs_from", self.inputs_from.len(), MAX_LISTED),
            ("aliases", self.aliases.len(), MAX_LISTED),
        ];
        for (field, length, limit) in lists {
            invalid.require(length <= limit, field, format_args!("the limit is {limit}"));
        }
        for (name, Capture { regex, .. }) in self.results.0.iter().take(MAX_RESULTS) {
            let path = format!("results.{name}");
            if let Err(why) = check_name(name) {
                invalid.note(&path, format_args!("a result's name {why}"));
            }
            let fits = regex.as_str().len() <= MAX_PATTERN_BYTES;
            invalid.require(fits, &path, format_args!("the limit for a regex is {MAX_PATTERN_BYTES} bytes"));
        }
    }

    pub fn id(&self) -> &str {
        self.id.as_ref().map_or("", StepId::as_str)
    }

    /// The step's host name on the flow's network.
    pub fn host(&self) -> String {
        host_name(self.id())
    }

    pub fn stage(&self) -> &str {
        self.stage.as_ref().map_or(self.id(), StepId::as_str)
    }

    pub fn restart(&self) -> Restart {
        self.container.restart.unwrap_or(Restart::Never)
    }

    pub fn retries(&self) -> u32 {
        self.retries.map_or(0, |Count(count)| count)
    }

    pub fn ports(&self) -> Vec<Port> {
        self.container.ports()
    }

    pub fn shape(&self) -> Shape {
        self.container.resources.shape()
    }

    /// What counts against a quota.
    pub fn charge(&self) -> Shape {
        Shape { mib: self.container.resources.memory_limit().mib, ..self.shape() }
    }

    /// Whether the step has a check or a port, so that being ready takes more than having started.
    pub(super) fn has_readiness_check(&self) -> bool {
        let has_checks = self.container.has_health_check() || self.startup.is_some();
        has_checks || !self.ports().is_empty() || !self.ports_from.is_empty()
    }

    /// The secret that the step's image is pulled with.
    pub fn login(&self) -> Option<SecretName> {
        self.registry_secret.as_ref().map(|source| SecretName::internal(self.own_secret(source.name(LOGIN))))
    }

    /// Adds the step's id to an inline secret's name, since two steps may each give a value for the same variable.
    pub(super) fn own_secret(&self, name: String) -> String {
        if crate::model::spec::is_inline(&name) { format!("{name}:{}", self.id()) } else { name }
    }

    pub(super) fn secret_references(&self) -> Vec<SecretReference> {
        let mut references = self.container.secret_references();
        if let Some(SecretSource::Stored(name)) = &self.registry_secret {
            references.push(SecretReference::new("registry_secret", name));
        }
        references
    }

    pub(super) fn inline_secrets(&self, path: &str) -> Vec<InlineSecret<'_>> {
        let login = self.registry_secret.as_ref().and_then(|source| source.as_inline(LOGIN));
        let login = login.map(|secret| InlineSecret { path: "registry_secret".into(), ..secret });
        let own = self
            .container
            .inline_secrets()
            .into_iter()
            .chain(login)
            .chain(input::inline_secrets(&self.container.inputs));
        own.map(|it| InlineSecret { name: self.own_secret(it.name), path: format!("{path}.{}", it.path), ..it })
            .collect()
    }
}
