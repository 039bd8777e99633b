//! A build: steps that are run in a sandbox, whose files then become a template. E2B's `Template.build` makes one.
//!
//! `draft` has the fields of that sandbox and that template.

mod draft;

pub use draft::Draft;

use super::container::{User, check_variable_name};
use super::scalar::checked_string;
use super::{Alias, Fields, Image, Invalid, Labels, Name, Resources, SecretName, Spec, Tag, Text, UniqueMap};
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The label of a build, its sandbox and its snapshot. Its value is the template's name.
pub const BUILD_LABEL: &str = "template-build";
pub const MAX_STEPS: usize = 500;
pub const MAX_TAGS: usize = 10;

checked_string!(FilesHash, check_hash, [String], "The name that a client gives the archive of a copy's files.");
checked_string!(Mode, check_mode, [String], "Permissions in octal.");

fn check_hash(hash: &str) -> Result<(), String> {
    let is_hash = hash.len() == 64 && hash.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    is_hash.then_some(()).ok_or_else(|| "must be 64 lower-case hex digits".into())
}

fn check_mode(mode: &str) -> Result<(), String> {
    let is_octal = (3..=4).contains(&mode.len()) && mode.bytes().all(|byte| matches!(byte, b'0'..=b'7'));
    is_octal.then_some(()).ok_or_else(|| "must be permissions in octal, such as 0755".into())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Base {
    Image { image: Image, registry_secret: Option<SecretName> },
    Template(Name),
}

/// A value, a destination, an owner, a working folder and the `User` step may name variables, as in `/opt/bin:$PATH`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum BuildStep {
    Run {
        command: Text,
        user: Option<User>,
    },
    Copy {
        /// The path or the glob that the client filled the archive from.
        source: Text,
        destination: Text,
        owner: Option<Text>,
        mode: Option<Mode>,
        files: FilesHash,
    },
    Env(Vec<(String, Text)>),
    Workdir(Text),
    User(Text),
}

/// The command that each of a template's sandboxes starts, and the one that exits with 0 once it is ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StartCommands {
    pub start: Option<Text>,
    pub ready: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub base: Base,
    pub steps: Vec<BuildStep>,
    pub start: Option<StartCommands>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BuildSpec {
    pub template: Alias,
    /// Each tag gets a template.
    pub tags: BTreeSet<Tag>,
    /// What this leaves out comes from the template as it is, or else from the base.
    pub resources: Resources,
    /// The SDKs upload their files first, so a new build has none yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipe: Option<Recipe>,
    #[serde(skip)]
    labels: Labels,
}

impl BuildSpec {
    pub fn new(template: Alias, tags: BTreeSet<Tag>, resources: Resources) -> Self {
        let name = template.as_str().parse().expect("an alias is text");
        Self { template, tags, resources, recipe: None, labels: UniqueMap([(BUILD_LABEL.into(), name)].into()) }
    }
}

impl Spec for BuildSpec {
    const KIND: Kind = Kind::Build;

    fn read(fields: &mut Fields<'_>) -> Self {
        let template = fields.take("template").unwrap_or_else(|| "unnamed".parse().expect("it is an alias"));
        let unstarted = Self::new(template, fields.take_or_default("tags"), fields.take_or_default("resources"));
        Self { recipe: fields.take("recipe"), ..unstarted }
    }

    fn check(&self, invalid: &mut Invalid) {
        invalid.require(self.tags.len() <= MAX_TAGS, "tags", format_args!("the limit is {MAX_TAGS}"));
        self.resources.check(invalid);
        for (index, step) in self.recipe.iter().flat_map(|recipe| &recipe.steps).enumerate() {
            let BuildStep::Env(variables) = step else { continue };
            variables.iter().for_each(|(name, _)| check_variable_name(&format!("steps[{index}]"), name, invalid));
        }
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }
}
