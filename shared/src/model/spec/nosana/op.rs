//! Converts a Nosana op to a flow's step.

use super::{expose, has_reference, resource, translate};
use crate::model::spec::flow::{Piece, SPREAD, pieces};
use crate::model::spec::scalar::{Count, boolean};
use crate::model::spec::{Fields, Invalid, Name, Text, UniqueMap, digest, short_or_long, unknown_word};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

pub const REMOVE_IF_EMPTY: &str = "__remove-if-empty__";
const RUN: &str = "container/run";
const CREATE_VOLUME: &str = "container/create-volume";

type Raw = Box<RawValue>;

/// The arguments that `global` may give.
#[derive(Default)]
pub struct Defaults {
    image: Option<Text>,
    gpu: Option<bool>,
    entrypoint: Option<Raw>,
    work_dir: Option<Text>,
    env: UniqueMap<Raw>,
}

#[derive(Default)]
struct Args {
    own: Defaults,
    name: Option<Text>,
    cmd: Option<Raw>,
    aliases: Vec<Text>,
    volumes: Vec<Volume>,
    expose: Option<Raw>,
    private: bool,
    restart_policy: Option<RestartPolicy>,
    authentication: Option<Authentication>,
    resources: Vec<Raw>,
    output: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Volume {
    name: Text,
    dest: Text,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
struct RestartPolicy {
    policy: Text,
    restart_tries: Option<Count>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
struct Extraction {
    regex: Text,
    #[serde(rename = "logType")]
    log_type: Option<Vec<String>>,
}

short_or_long!(RestartPolicy, |policy| RestartPolicy { policy, restart_tries: None });
short_or_long!(Extraction, |regex| Extraction { regex, log_type: None });

/// Credentials are read as maps, since any other type's error message would quote them.
type Authentication = UniqueMap<UniqueMap<Text>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Execution {
    group: Option<Text>,
    depends_on: Vec<Text>,
    #[serde(deserialize_with = "boolean")]
    stop_if_dependent_stops: bool,
}

/// A list item that stands for all the items of a JSON list.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spread {
    __spread__: Text,
    #[serde(default, deserialize_with = "boolean")]
    chunked: bool,
}

impl Spread {
    pub fn source(&self) -> Result<String, String> {
        if self.chunked {
            return Err("`chunked` is not taken; print the JSON on one line".into());
        }
        translate(self.__spread__.as_str())
    }
}

pub struct Op {
    kind: Option<Text>,
    id: Option<Text>,
    args: Args,
    results: UniqueMap<Extraction>,
    execution: Execution,
}

impl Defaults {
    pub fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            image: fields.take("image"),
            gpu: fields.take("gpu"),
            entrypoint: fields.take("entrypoint"),
            work_dir: fields.take("work_dir"),
            env: fields.take_or_default("env"),
        }
    }
}

impl Args {
    fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            own: Defaults::read(fields),
            name: fields.take("name"),
            cmd: fields.take("cmd"),
            aliases: fields.take_or_default("aliases"),
            volumes: fields.take_or_default("volumes"),
            expose: fields.take("expose"),
            private: fields.take_or_default("private"),
            restart_policy: fields.take("restart_policy"),
            authentication: fields.take("authentication"),
            resources: fields.take_or_default("resources"),
            output: fields.take("output"),
        }
    }
}

impl Op {
    pub fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            kind: fields.take("type"),
            id: fields.take("id"),
            args: fields.nested("args", Args::read).unwrap_or_default(),
            results: fields.take_or_default("results"),
            execution: fields.take_or_default("execution"),
        }
    }

    fn is(&self, kind: &str) -> bool {
        self.kind.as_ref().is_some_and(|own| own.as_str() == kind)
    }

    /// `None` if the op has no say, because it sets neither `private` nor `expose`.
    pub fn is_public(&self) -> Option<bool> {
        (self.args.private || self.args.expose.is_some()).then_some(!self.args.private)
    }

    pub fn group(&self) -> Option<&Text> {
        self.execution.group.as_ref().or(self.id.as_ref())
    }

    /// `None` for an op that creates a volume: a flow's volumes are made as they are mounted.
    pub fn to_step(
        &self,
        global: &Defaults,
        ops: &[Self],
        invalid: &mut Invalid,
        lacking: &mut Invalid,
    ) -> Option<Value> {
        let (args, own) = (&self.args, &self.args.own);
        invalid.require(
            self.is(RUN) || self.is(CREATE_VOLUME),
            "type",
            format_args!("must be `{RUN}` or `{CREATE_VOLUME}`"),
        );
        invalid.require(args.name.is_some() != self.is(RUN), "args.name", format_args!("goes with `{CREATE_VOLUME}`"));
        if !self.is(RUN) {
            return None;
        }
        lacking.require(
            args.output.is_none(),
            "args.output",
            "no folder is uploaded; upload it in a later op, from a volume",
        );

        let text = |text: Option<&Text>| text.map(|text| translate(text.as_str())).transpose().map(|it| json!(it));
        let entrypoint = own.entrypoint.as_deref().or(global.entrypoint.as_deref());
        let mut step = json!({
            "id": self.id, "stage": self.group(), "aliases": args.aliases, "gpu": own.gpu.or(global.gpu),
            // Nosana sets no limit on an op's memory.
            "burst_memory": true,
        });
        let parts = [
            ("image", "args.image", text(own.image.as_ref().or(global.image.as_ref()))),
            ("workdir", "args.work_dir", text(own.work_dir.as_ref().or(global.work_dir.as_ref()))),
            ("command", "args.cmd", arguments(args.cmd.as_deref(), shell_line, Value::Null)),
            // To Docker, `[""]` means no entrypoint at all.
            ("entrypoint", "args.entrypoint", arguments(entrypoint, |program| json!([program]), json!([""]))),
            ("volumes", "args.volumes", args.volumes.iter().map(mount).collect()),
            ("registry_secret", "args.authentication", args.authentication.as_ref().map_or(Ok(Value::Null), login)),
            ("depends_on", "execution.depends_on", self.dependencies(ops)),
            ("results", "results", self.results.0.iter().map(|(name, it)| Ok((name.clone(), capture(it)?))).collect()),
        ];
        for (field, path, part) in parts {
            step[field] = part.map_err(|why| invalid.note(path, why)).unwrap_or_default();
        }
        let additions = [
            ("args.env", add_env(&global.env, &own.env, &mut step)),
            ("args.expose", args.expose.as_ref().map_or(Ok(()), |it| expose::add_written(it, &mut step))),
            ("args.resources", resource::add_written(&args.resources, &mut step)),
            ("args.restart_policy", args.restart_policy.as_ref().map_or(Ok(()), |it| add_restart(it, &mut step))),
        ];
        additions.into_iter().for_each(|(path, added)| added.unwrap_or_else(|why| invalid.note(path, why)));
        Some(step)
    }

    /// Nosana waits for readiness, and an op that exposes nothing is ready once it has started.
    fn dependencies(&self, ops: &[Self]) -> Result<Value, String> {
        let mut dependencies = Vec::new();
        for id in &self.execution.depends_on {
            let ids = || ops.iter().filter_map(|op| op.id.as_ref()).map(Text::as_str).collect::<Vec<_>>();
            let other = ops.iter().find(|op| op.id.as_ref() == Some(id));
            let other = other.ok_or_else(|| unknown_word("op", id.as_str(), &ids()))?;
            if other.group() != self.group() {
                return Err(format!("`{id}` is in another group; `depends_on` stays inside one"));
            }
            let link = json!({"step": id, "until": "ready", "stop_with": self.execution.stop_if_dependent_stops});
            dependencies.extend(other.is(RUN).then_some(link));
        }
        Ok(dependencies.into())
    }
}

/// The space keeps a line that is one reference from becoming an argument for each match.
fn shell_line(line: String) -> Value {
    let is_reference = matches!(pieces(&line)[..], [Piece::Reference(_)]);
    json!(["/bin/sh", "-c", if is_reference { line + " " } else { line }])
}

fn arguments(given: Option<&RawValue>, of_text: fn(String) -> Value, of_none: Value) -> Result<Value, String> {
    let Some(given) = given else { return Ok(Value::Null) };
    let text = |raw: &RawValue| match serde_json::from_str::<Text>(raw.get()) {
        Ok(text) => translate(text.as_str()),
        Err(_) => Err("must be text, or a list of text and `{__spread__}`".to_owned()),
    };
    let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(given.get()) else { return text(given).map(of_text) };
    let item = |raw: &&RawValue| match serde_json::from_str::<Spread>(raw.get()) {
        Ok(spread) if raw.get().starts_with('{') => Ok(format!("{SPREAD}{}", spread.source()?)),
        _ => text(raw),
    };
    let mut arguments = items.iter().map(item).collect::<Result<Vec<_>, _>>()?;
    // A flow leaves out any list that ends up empty.
    arguments.retain(|argument| argument != REMOVE_IF_EMPTY);
    Ok(if items.is_empty() { of_none } else { json!((!arguments.is_empty()).then_some(arguments)) })
}

fn mount(Volume { name, dest }: &Volume) -> Result<Value, String> {
    let name = name.as_str().parse::<Name>().map_or_else(|_| digest(name.as_str()), |name| name.to_string());
    Ok(json!({"name": name, "path": translate(dest.as_str())?}))
}

fn login(UniqueMap(kinds): &Authentication) -> Result<Value, String> {
    let known = ["username", "password", "email", "server"];
    let docker = kinds.get("docker").filter(|docker| docker.0.keys().all(|key| known.contains(&key.as_str())));
    let docker =
        docker.filter(|_| kinds.len() == 1).ok_or("must be `{docker: {username, password, email, server}}`")?;
    match (docker.0.get("username"), docker.0.get("password")) {
        (Some(user), Some(password)) if has_reference(user.as_str()) || has_reference(password.as_str()) => {
            Err("references are not filled in here; give the `username` and `password` themselves".into())
        }
        (Some(user), Some(password)) => Ok(json!({"value": format!("{user}:{password}")})),
        _ => Err("needs both `username` and `password`".into()),
    }
}

fn capture(Extraction { regex, log_type }: &Extraction) -> Result<Value, String> {
    let reads = |stream: &str| log_type.as_ref().is_none_or(|types| types.iter().any(|it| it == stream));
    let stream = match (reads("stdout"), reads("stderr")) {
        (true, true) => None,
        (true, false) => Some("stdout"),
        (false, true) => Some("stderr"),
        (false, false) => return Err("a `logType` must have `stdout` or `stderr`".into()),
    };
    Ok(json!({"regex": if regex.as_str() == "*" { ".+" } else { regex.as_str() }, "stream": stream}))
}

fn add_env(global: &UniqueMap<Raw>, own: &UniqueMap<Raw>, step: &mut Value) -> Result<(), String> {
    let (mut env, mut sources) = (Map::from_iter([("NOSANA_ID".into(), "%%flow.id%%".into())]), Vec::new());
    for (name, raw) in global.0.iter().chain(&own.0) {
        let text = serde_json::from_str::<Text>(raw.get()).map_err(|_| format!("`{name}` must be text"));
        match (name.as_str(), serde_json::from_str::<Vec<UniqueMap<Text>>>(raw.get())) {
            ("__pairs__", Ok(pairs)) => {
                for UniqueMap(pair) in pairs {
                    let (key, value) = pair.get("key").zip(pair.get("value")).ok_or("a pair is `{key, value}`")?;
                    env.insert(key.to_string(), translate(value.as_str())?.into());
                }
            }
            ("__pairs__" | "__spread__", _) => sources.push(translate(text?.as_str())?),
            _ => drop(env.insert(name.clone(), translate(text?.as_str())?.into())),
        }
    }
    (step["env"], step["env_from"]) = (env.into(), sources.into());
    Ok(())
}

fn add_restart(RestartPolicy { policy, restart_tries }: &RestartPolicy, step: &mut Value) -> Result<(), String> {
    match (policy.as_str(), restart_tries) {
        ("on-failure", Some(Count(tries @ 1..))) => step["retries"] = (*tries).into(),
        ("on-failure", _) => step["restart"] = "on_failure".into(),
        (_, Some(_)) => return Err("`restart_tries` goes with `on-failure`".into()),
        ("always" | "unless-stopped", None) => step["restart"] = "always".into(),
        ("no" | "", None) => {}
        (other, None) => return Err(unknown_word("policy", other, &["no", "always", "unless-stopped", "on-failure"])),
    }
    Ok(())
}
