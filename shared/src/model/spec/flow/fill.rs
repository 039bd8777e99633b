//! Turns a step into a container, by filling in its references.
//! Text that is filled in is never searched for more references.

use super::reference::{Piece, Reference, pieces, texts};
use super::step::host_name;
use super::{FlowSpec, StepSpec};
use crate::model::spec::inherit::Inherit;
use crate::model::spec::inherit::Part;
use crate::model::spec::{
    Check, Container, ContainerSpec, Fields, HealthSpec, Invalid, MAX_BODY_BYTES, PortNumber, Span, Text, UniqueMap,
    input, nosana,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use std::cell::Cell;
use std::collections::BTreeSet;

/// The fields that say when a step runs, and not what it runs.
const OWN_FIELDS: [&str; 12] = [
    "id",
    "stage",
    "depends_on",
    "background",
    "allow_failure",
    "retries",
    "timeout",
    "results",
    "registry_secret",
    "aliases",
    "gpu",
    "burst_memory",
];
/// The `grace` of the port check of a step with ports and no check. The step's `timeout` is what bounds the wait.
const PORT_GRACE: Span = Span::seconds(3600);

/// What references stand for, as far as the flow has come.
pub trait ReferenceValues {
    fn flow_id(&self) -> &str;
    fn node(&self) -> &str;
    fn project(&self) -> &str;
    fn result(&self, step: &str, name: &str) -> Result<Vec<String>, String>;
    /// The host name of a step's port on the gateway.
    fn endpoint(&self, step: &str, port: PortNumber) -> Result<String, String>;
}

#[derive(Deserialize)]
struct Pair {
    key: String,
    value: Text,
}

struct Filler<'a> {
    flow: &'a FlowSpec,
    known: &'a dyn ReferenceValues,
    /// How many bytes have been filled in, counted so that a long result that is named many times cannot fill
    /// the memory.
    spent: Cell<usize>,
}

impl StepSpec {
    /// The part of the step that may hold references.
    pub(super) fn template(&self) -> Value {
        let Ok(Value::Object(mut fields)) = serde_json::to_value(self) else { unreachable!("a spec is a plain map") };
        fields.retain(|name, _| !OWN_FIELDS.contains(&name.as_str()));
        Value::Object(fields)
    }
}

impl FlowSpec {
    /// The steps whose results a step refers to.
    pub fn result_sources(&self, step: &StepSpec) -> BTreeSet<usize> {
        let (mut template, mut found) = (step.template(), Vec::new());
        texts(String::new(), &mut template, &mut found);
        let source = |piece| match piece {
            Piece::Reference(Reference::Result(id, _)) => self.position(id),
            _ => None,
        };
        found.iter().flat_map(|(_, text)| pieces(text)).filter_map(source).collect()
    }

    /// The step's container, with references filled in. The container's checks include the step's `startup` checks.
    pub fn fill(&self, step: &StepSpec, known: &dyn ReferenceValues) -> Result<Container, Invalid> {
        let filler = Filler { flow: self, known, spent: Cell::new(0) };
        let Value::Object(mut fields) = step.template() else { unreachable!("a template is a map") };
        let lists = ["command", "entrypoint"].map(|name| match fields.get(name) {
            Some(Value::Array(_)) => fields.remove_entry(name),
            _ => None,
        });
        fields.retain(|name, _| !name.ends_with("_from"));

        let (mut filled, mut found) = (Value::Object(fields), Vec::new());
        texts(String::new(), &mut filled, &mut found);
        for (path, text) in found {
            *text = filler.text(text).map_err(|why| Invalid::at(&path, why))?;
        }
        for (name, list) in lists.into_iter().flatten() {
            let arguments = filler.arguments(&list).map_err(|why| Invalid::at(&name, why))?;
            filled[name] = if arguments.is_empty() { Value::Null } else { arguments.into() };
        }
        for source in &step.env_from {
            for (name, value) in filler.variables(source).map_err(|why| Invalid::at("env_from", why))? {
                filled["env"][name] = value;
            }
        }
        filler.add_lists("ports_from", &step.ports_from, |list| nosana::add_exposed(list, &mut filled))?;
        filler.add_lists("inputs_from", &step.inputs_from, |list| nosana::add_printed(list, &mut filled))?;
        Ok(Container { requires: self.requires.0.clone(), ..resolve(step, &filled.to_string(), self.for_all_steps())? })
    }
}

fn resolve(step: &StepSpec, filled: &str, of_flow: ContainerSpec) -> Result<Container, Invalid> {
    let mut fields = Fields::parse(filled.as_bytes())?;
    let (spec, startup) = (ContainerSpec::read(&mut fields), fields.take::<HealthSpec>("startup"));
    let mut invalid = fields.finish();
    spec.check_own_fields(&mut invalid);
    input::check(&spec.inputs, &spec.volumes, |_| true, &mut invalid);
    startup.iter().for_each(|startup| startup.check_at("startup", &mut invalid));
    let mut container =
        invalid.or(spec)?.inherit(of_flow).resolve_as(step.id()).ok_or_else(|| Invalid::at("image", "is required"))?;

    let of_inputs = container.inputs.iter_mut().flat_map(|it| &mut it.sources).filter_map(|it| it.secret.as_mut());
    for name in container.variables.secrets.values_mut().chain(of_inputs) {
        *name = step.own_secret(std::mem::take(name));
    }
    let mut once: Vec<_> = startup.iter().flat_map(HealthSpec::resolve).collect();
    if once.is_empty() && container.checks.is_empty() {
        once.extend(container.ports.first().map(|first| Check::of_port(first.port, PORT_GRACE)));
    }
    container.checks.extend(once.into_iter().map(Check::for_startup));
    (container.aliases, container.gpu) = (step.aliases.iter().map(ToString::to_string).collect(), step.gpu);
    container.aliases.extend(Some(step.host()).filter(|host| host != step.id()));
    Ok(container)
}

impl Filler<'_> {
    fn values(&self, reference: &Reference<'_>) -> Result<Vec<String>, String> {
        let one = |text: &str| Ok(vec![text.to_owned()]);
        let values = match *reference {
            Reference::Host(step) => one(&host_name(step)),
            Reference::Result(step, name) => self.known.result(step, name),
            Reference::Endpoint(step, port) => self.known.endpoint(step, port).map(|host| vec![host]),
            Reference::Variable(name) => {
                self.flow.variables.0.get(name).map_or(Err("there is none".into()), |value| one(value.as_str()))
            }
            Reference::FlowId => one(self.known.flow_id()),
            Reference::Node => one(self.known.node()),
            Reference::Project => one(self.known.project()),
            Reference::Percents => one("%%"),
            Reference::Unknown(_) => Err("it means nothing".into()),
        };
        let values = values.map_err(|why| format!("{reference}: {why}"))?;
        self.spent.set(self.spent.get() + values.iter().map(|value| value.len() + 1).sum::<usize>());
        if self.spent.get() > MAX_BODY_BYTES {
            return Err("the limit for all that is filled into a step is 1 MiB".into());
        }
        Ok(values)
    }

    /// Several matches are joined by spaces. No match is an error, since the step would run with a gap in its text.
    fn text(&self, text: &str) -> Result<String, String> {
        let piece = |piece| match piece {
            Piece::Text(text) => Ok(text.to_owned()),
            Piece::Reference(reference) => match self.values(&reference)? {
                none if none.is_empty() => Err(format!("{reference}: no line matched")),
                values => Ok(values.join(" ")),
            },
        };
        pieces(text).into_iter().map(piece).collect()
    }

    /// Each match by itself, if the text is one reference and no more.
    fn whole(&self, text: &str) -> Result<Vec<String>, String> {
        match &pieces(text)[..] {
            [Piece::Reference(reference)] => self.values(reference),
            _ => self.text(text).map(|text| vec![text]),
        }
    }

    /// Passes to `add` each JSON list that the references in one of a step's fields stand for.
    fn add_lists(
        &self,
        field: &str,
        sources: &[Text],
        mut add: impl FnMut(&str) -> Result<(), String>,
    ) -> Result<(), Invalid> {
        for source in sources {
            for list in self.whole(source.as_str()).map_err(|why| Invalid::at(field, why))? {
                add(&list).map_err(|why| Invalid::at(field, format_args!("{source}: {why}")))?;
            }
        }
        Ok(())
    }

    fn parsed<T: DeserializeOwned>(&self, source: &str, expected: &str) -> Result<Vec<T>, String> {
        let parse = |json: &String| serde_json::from_str(json).map_err(|_| format!("{source}: is not {expected}"));
        self.whole(source)?.iter().map(parse).collect()
    }

    fn arguments(&self, list: &Value) -> Result<Vec<String>, String> {
        let mut arguments = Vec::new();
        for text in list.as_array().into_iter().flatten().filter_map(Value::as_str) {
            match text.strip_prefix(super::SPREAD).filter(|rest| matches!(pieces(rest)[..], [Piece::Reference(_)])) {
                Some(source) => {
                    let lists = self.parsed::<Vec<Text>>(source, "a JSON list of arguments")?;
                    arguments.extend(lists.iter().flatten().map(Text::to_string));
                }
                None => arguments.extend(self.whole(text)?),
            }
        }
        Ok(arguments)
    }

    fn variables(&self, source: &Text) -> Result<Map<String, Value>, String> {
        let mut variables = Map::new();
        for json in self.whole(source.as_str())? {
            let pairs = |pairs: Vec<Pair>| pairs.into_iter().map(|pair| (pair.key, pair.value)).collect();
            let entries = serde_json::from_str(&json).map(|UniqueMap::<Text>(entries)| entries);
            let entries = entries.or_else(|_| serde_json::from_str(&json).map(pairs));
            let entries =
                entries.map_err(|_| format!("{source}: is not a JSON object, or a list of {{key, value}}"))?;
            variables.extend(entries.into_iter().map(|(name, value)| (name, json!(value))));
        }
        Ok(variables)
    }
}
