//! The tools' arguments. An agent reads each field's comment as its description.

use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Create {
    /// A name of lower-case letters, digits and hyphens. By default one is made up.
    pub name: Option<String>,
    /// The name of one of the project's templates.
    pub template: Option<String>,
    /// A container image that has `sh`, such as `python:3.13`.
    pub image: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListSandboxes {
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Named {
    /// The sandbox's name.
    pub sandbox: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The sandbox's name.
    pub sandbox: String,
    /// A command line for `sh`.
    pub command: String,
    /// The absolute path of the folder to run in.
    pub workdir: Option<String>,
    /// The command is killed after this long: by default 60, or never in the background.
    pub timeout_seconds: Option<u32>,
    /// Returns the command's `pid` at once and leaves it running, as for a server. Redirect its output to a file.
    #[serde(default)]
    pub background: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    /// The sandbox's name.
    pub sandbox: String,
    /// The file's absolute path.
    pub path: String,
    /// How many bytes to pass over.
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    /// The sandbox's name.
    pub sandbox: String,
    /// The file's absolute path.
    pub path: String,
    /// All that the file is to hold.
    pub text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListFiles {
    /// The sandbox's name.
    pub sandbox: String,
    /// The folder's absolute path.
    pub path: String,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Preview {
    /// The sandbox's name.
    pub sandbox: String,
    /// The port that the server listens on.
    pub port: u16,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    /// The name of the sandbox to copy.
    pub sandbox: String,
    /// The copy's name. By default one is made up.
    pub name: Option<String>,
}
