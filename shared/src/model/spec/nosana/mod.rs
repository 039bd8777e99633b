//! Nosana job definitions, as flows. Mistakes are named by the definition's own fields.

mod expose;
mod op;
mod resource;

pub(super) use expose::add_exposed;
pub(super) use resource::add_printed;

use super::flow::{ESCAPED, MAX_STEPS, Piece, Reference, pieces, pieces_by};
use super::{FieldError, Fields, FlowSpec, Invalid, MAX_BODY_BYTES, Resources, Text, UniqueMap};
use op::{Defaults, Op};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

/// Where a definition has each field of a step.
const STEP_FIELDS: [(&str, &str); 18] = [
    ("stage", "execution.group"),
    ("depends_on", "execution.depends_on"),
    ("image", "args.image"),
    ("command", "args.cmd"),
    ("entrypoint", "args.entrypoint"),
    ("env", "args.env"),
    ("env_from", "args.env"),
    ("workdir", "args.work_dir"),
    ("volumes", "args.volumes"),
    ("inputs", "args.resources"),
    ("inputs_from", "args.resources"),
    ("aliases", "args.aliases"),
    ("ports", "args.expose"),
    ("ports_from", "args.expose"),
    ("health", "args.expose"),
    ("startup", "args.expose"),
    ("retries", "args.restart_policy"),
    ("registry_secret", "args.authentication"),
];

/// The two names of the part of `meta` that says what a job needs of its host.
const REQUIREMENTS: [&str; 2] = ["system_requirements", "system_resources"];

pub struct Converted {
    pub flow: FlowSpec,
    /// What the definition asks for that has no meaning in Davit. If there is any, the flow is not run.
    pub unsupported: Invalid,
    /// The fields that are advice to Nosana's market, and change nothing in Davit.
    pub unused: Vec<FieldError>,
    /// For each step, the index of the op that it came from.
    ops: Vec<usize>,
}

impl Converted {
    /// Where the definition has a field of the flow.
    pub fn source_of(&self, path: &str) -> String {
        source_of(&self.ops, path)
    }
}

pub fn is_definition(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Marks {
        ops: Option<IgnoredAny>,
    }
    serde_json::from_slice(body).is_ok_and(|Marks { ops }| ops.is_some())
}

pub fn convert(body: &[u8]) -> Result<Converted, Invalid> {
    let mut fields = Fields::parse(body)?;
    let [version, kind] = ["version", "type"].map(|name| fields.take::<Text>(name));
    let (deployment, logistics) = (fields.take::<Text>("deployment_id"), fields.take::<IgnoredAny>("logistics"));
    let UniqueMap::<Value>(mut meta) = fields.take_or_default("meta");
    let global = |fields: &mut Fields<'_>| (Defaults::read(fields), fields.take::<UniqueMap<Text>>("variables"));
    let (defaults, variables) = fields.nested("global", global).unwrap_or_default();
    let ops = fields.each("ops", 2 * MAX_STEPS, Op::read);
    let mut invalid = fields.finish();
    for (path, given, only) in [("version", version, "0.1"), ("type", kind, "container")] {
        invalid.require(given.is_some_and(|given| given.as_str() == only), path, format_args!("must be `{only}`"));
    }
    let (mut invalid, mut unsupported) = (invalid.or(Invalid::default())?, Invalid::default());
    let why = "has no meaning here; send the definition itself, and have a `webhook` of a flow receive the results";
    unsupported.require(logistics.is_none(), "logistics", why);

    let vram = REQUIREMENTS.iter().find_map(|name| resource::required_vram(meta.get(*name)?));
    // A group may begin with an op that becomes no step.
    let mut in_order: Vec<_> = ops.iter().enumerate().collect();
    in_order.sort_by_key(|(_, op)| ops.iter().position(|first| first.group() == op.group()));
    let (mut steps, mut origins, mut bytes) = (Vec::new(), Vec::new(), 0);
    for (index, op) in in_order {
        let (mut own, mut lacking) = (Invalid::default(), Invalid::default());
        let mut step = op.to_step(&defaults, &ops, &mut own, &mut lacking);
        if let Some((step, vram)) = step.as_mut().filter(|step| step["gpu"] == true).zip(vram) {
            step["resources"] = json!(Resources::with_limit(vram));
        }
        bytes += step.as_ref().map_or(0, |step| step.to_string().len());
        if bytes > MAX_BODY_BYTES {
            return Err(Invalid::at("ops", "come to more than 1 MiB, with what `global` gives each"));
        }
        origins.extend(step.is_some().then_some(index));
        steps.extend(step);
        invalid.absorb(&format!("ops[{index}]"), own);
        unsupported.absorb(&format!("ops[{index}]"), lacking);
    }
    let trigger = meta.remove("trigger").map(|trigger| ("nosana/trigger".to_owned(), trigger));
    let labels: Map<_, _> =
        trigger.into_iter().chain(deployment.map(|id| ("nosana/deployment".into(), json!(id)))).collect();
    // One private op makes the whole flow private.
    let public = ops.iter().filter_map(Op::is_public).min();
    let flow = invalid.or(json!({"steps": steps, "public": public, "variables": variables, "labels": labels}))?;
    let (_, flow) = FlowSpec::from_native(flow.to_string().as_bytes()).map_err(|Invalid { errors }| {
        let errors = errors.into_iter().map(|error| FieldError { path: source_of(&origins, &error.path), ..error });
        Invalid { errors: errors.collect() }
    })?;
    let mut unused = Invalid::default();
    let why = "is not used; a flow chooses its node by `resources` and `node_labels`";
    meta.retain(|key, _| vram.is_none() || !REQUIREMENTS.contains(&key.as_str()));
    meta.keys().for_each(|key| unused.note(&format!("meta.{key}"), why));
    Ok(Converted { flow, unsupported, unused: unused.errors, ops: origins })
}

fn source_of(ops: &[usize], path: &str) -> String {
    let of_step = || {
        let (step, rest) = path.strip_prefix("steps[")?.split_once(']')?;
        let (op, rest) = (ops.get(step.parse::<usize>().ok()?)?, rest.trim_start_matches('.'));
        let field = rest.split(['.', '[']).next()?;
        let rest = match STEP_FIELDS.iter().find(|(ours, _)| *ours == field) {
            Some((_, theirs)) if field == "env" => format!("{theirs}{}", &rest[field.len()..]),
            Some((_, theirs)) => (*theirs).to_owned(),
            None => rest.to_owned(),
        };
        Some(format!("ops[{op}].{rest}").trim_end_matches('.').to_owned())
    };
    of_step().unwrap_or_else(|| match path {
        "steps" => "ops".into(),
        "labels.nosana/trigger" => "meta.trigger".into(),
        "labels.nosana/deployment" => "deployment_id".into(),
        variable => format!("global.{variable}"),
    })
}

fn their_reference(inner: &str) -> Option<Reference<'_>> {
    let known = match inner.split_once('.')? {
        ("ops", path) => Reference::of_step(path),
        ("global", "job") => Some(Reference::FlowId),
        ("global", "host") => Some(Reference::Node),
        ("global", "project") => Some(Reference::Project),
        ("global", path) => path.strip_prefix("variables.").map(Reference::Variable),
        _ => return None,
    };
    known.or(Some(Reference::Unknown(inner)))
}

fn has_reference(text: &str) -> bool {
    pieces_by(text, their_reference).iter().any(|piece| matches!(piece, Piece::Reference(_)))
}

/// Rewrites Nosana's references as Davit's. What is plain text to Nosana stays plain text.
fn translate(text: &str) -> Result<String, String> {
    let theirs = pieces_by(text, their_reference);
    let count = |pieces: &[Piece<'_>]| pieces.iter().filter(|piece| matches!(piece, Piece::Reference(_))).count();
    let write = |percents: &str| {
        let piece = |piece: &Piece<'_>| match piece {
            Piece::Text(text) => Ok(text.replace("%%", percents)),
            Piece::Reference(Reference::Unknown(inner)) => Err(format!(
                "%%{inner}%% means nothing here; an op has `host`, `results.NAME` and `endpoint.PORT`, \
                 and `global` has `job`, `host`, `project` and `variables.NAME`"
            )),
            Piece::Reference(reference) => Ok(reference.to_string()),
        };
        theirs.iter().map(piece).collect::<Result<String, _>>()
    };
    let plain = write("%%")?;
    if count(&pieces(&plain)) == count(&theirs) { Ok(plain) } else { write(ESCAPED) }
}
