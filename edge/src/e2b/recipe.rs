//! Reads the body that starts a build. E2B gives each step as a type and a list of arguments.

use davit_shared::model::spec::{BuildStep, Fields, Image, Invalid, MAX_STEPS, StartCommands, TaggedName};
use std::fmt::Display;
use std::str::FromStr;

/// The user name with which Google's registries take a service account's key as the password.
const GOOGLE_USER: &str = "_json_key";

/// A step as E2B sends it.
struct Given {
    kind: String,
    args: Vec<String>,
    files_hash: String,
}

fn parse<T: FromStr<Err: Display>>(text: &str, what: &str) -> Result<T, String> {
    text.parse().map_err(|why| format!("its {what} {why}"))
}

/// An argument that is left out or empty has its default.
fn optional<T: FromStr<Err: Display>>(text: Option<&String>, what: &str) -> Result<Option<T>, String> {
    text.filter(|text| !text.is_empty()).map(|text| parse(text, what)).transpose()
}

impl Given {
    fn read(fields: &mut Fields<'_>) -> Self {
        // Each build takes every upload and runs every step, so there is no cache to force a way past.
        fields.take::<bool>("force");
        fields.take::<bool>("forceUpload");
        let kind = fields.take_or_default::<String>("type").to_uppercase();
        Self { kind, args: fields.take_or_default("args"), files_hash: fields.take_or_default("filesHash") }
    }

    fn step(&self) -> Result<BuildStep, String> {
        Ok(match (self.kind.as_str(), &self.args[..]) {
            ("RUN", [command, user @ ..]) if user.len() <= 1 => {
                BuildStep::Run { command: parse(command, "command")?, user: optional(user.first(), "user")? }
            }
            ("COPY", [source, destination, more @ ..]) if more.len() <= 2 => BuildStep::Copy {
                source: parse(source, "source")?,
                destination: parse(destination, "destination")?,
                owner: optional(more.first(), "user")?,
                mode: optional(more.get(1), "mode")?,
                files: parse(&self.files_hash, "`filesHash`")?,
            },
            ("ENV", pairs) if pairs.len() % 2 == 0 => {
                let variable = |pair: &[String]| Ok::<_, String>((pair[0].clone(), parse(&pair[1], "value")?));
                BuildStep::Env(pairs.chunks(2).map(variable).collect::<Result<_, _>>()?)
            }
            ("WORKDIR", [path]) => BuildStep::Workdir(parse(path, "path")?),
            ("USER", [user]) => BuildStep::User(parse(user, "user")?),
            ("RUN" | "COPY" | "ENV" | "WORKDIR" | "USER", args) => {
                return Err(format!("{} does not take {} arguments", self.kind, args.len()));
            }
            _ => return Err("its `type` must be RUN, COPY, ENV, WORKDIR or USER".into()),
        })
    }
}

/// Reads a registry's login, as `user:password`.
fn read_login(fields: &mut Fields<'_>) -> Result<String, &'static str> {
    // The message for a value of another type would quote it.
    let mut text = |name| fields.take::<serde_json::Value>(name).and_then(|it| it.as_str().map(String::from));
    match text("type").as_deref() {
        Some("registry") => text("username").zip(text("password")).map(|(user, password)| format!("{user}:{password}")),
        Some("gcp") => text("serviceAccountJson").map(|key| format!("{GOOGLE_USER}:{key}")),
        _ => {
            fields.take_rest();
            return Err("must be of the type `registry` or `gcp`; for AWS, give the user `AWS` and a token of ECR's");
        }
    }
    .ok_or("lacks a part of its login")
}

/// A recipe's base as it was given. The store has yet to find the template, or to keep the login.
pub enum GivenBase {
    Image { image: Image, login: Option<String> },
    Template(TaggedName),
}

pub struct GivenRecipe {
    pub base: GivenBase,
    pub steps: Vec<BuildStep>,
    pub start: Option<StartCommands>,
}

pub fn read(fields: &mut Fields<'_>, invalid: &mut Invalid) -> Option<GivenRecipe> {
    fields.take::<bool>("force");
    let login = fields.nested("fromImageRegistry", read_login);
    let login = login.and_then(|login| login.map_err(|why| invalid.note("fromImageRegistry", why)).ok());
    let mut steps = Vec::new();
    for (index, given) in fields.each("steps", MAX_STEPS, Given::read).iter().enumerate() {
        steps.extend(given.step().map_err(|why| invalid.note(&format!("steps[{index}]"), why)));
    }
    let start = StartCommands { start: fields.take("startCmd"), ready: fields.take("readyCmd") };
    let start = Some(start).filter(|it| it.start.is_some() || it.ready.is_some());
    let base = match (fields.take("fromImage"), fields.take::<String>("fromTemplate")) {
        (Some(image), None) => Ok(GivenBase::Image { image, login }),
        (None, Some(name)) => name.parse().map(GivenBase::Template).map_err(|why| ("fromTemplate", why)),
        _ => Err(("fromImage", "is required, or else `fromTemplate`, and not both".into())),
    };
    Some(GivenRecipe { base: base.map_err(|(field, why)| invalid.note(field, why)).ok()?, steps, start })
}
