//! What each of a build's steps is, and what it changes for the steps after it.

use davit_guest_protocol::ProcessConfig;
use davit_shared::model::record::BuildContext;
use davit_shared::model::spec::{Base, BuildStep, FilesHash, Recipe, StartCommands, start_command};
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

/// A snapshot leaves out the names at the top that begin with `.davit-`.
const STAGING: &str = "/.davit-build";
pub const ARCHIVE: &str = "/.davit-build/archive";
const READY_TIMEOUT_MS: u64 = 10 * 60 * 1000;
const TITLE_CHARACTERS: usize = 300;
/// The variables are stored with each write of the build's progress.
const MAX_ENV_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step<'a> {
    /// Gives the sandbox the user and the programs that E2B's templates have.
    Prepare,
    Own(&'a BuildStep),
    Finalize,
    /// This comes before the start command is tried, since each sandbox runs that anew and must not find its traces.
    Snapshot,
    TryStart(&'a StartCommands),
    Publish,
}

pub fn step(recipe: &Recipe, number: usize) -> Step<'_> {
    let own = recipe.steps.iter().map(Step::Own);
    let all = [Step::Prepare].into_iter().chain(own).chain([Step::Finalize, Step::Snapshot]);
    all.chain(recipe.start.iter().map(Step::TryStart)).nth(number).unwrap_or(Step::Publish)
}

/// The part of a copy's source that has no pattern in it. All that the archive has under it is copied.
fn fixed_part(source: &str) -> String {
    let is_fixed = |part: &&str| !part.contains(['*', '?', '[', '{']);
    let fixed: Vec<_> = source.split('/').take_while(is_fixed).collect();
    resolve("/", &format!("./{}", fixed.join("/"))).trim_start_matches('/').into()
}

/// The absolute path, with no `.` or `..`.
fn resolve(base: &str, path: &str) -> String {
    let mut resolved = PathBuf::new();
    for part in Path::new(base).join(path).components() {
        if part == Component::ParentDir { _ = resolved.pop() } else { resolved.push(part) }
    }
    resolved.to_string_lossy().into()
}

/// As at E2B, a first relative `WORKDIR` is from the top.
fn new_workdir(context: &BuildContext, path: &str) -> String {
    resolve(context.workdir.as_deref().unwrap_or("/"), path)
}

/// A value in double quotes, so that the shell replaces its variables and runs nothing in it.
fn quoted(value: &str) -> String {
    let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('`', r"\`").replace("$(", r"\$(");
    format!("\"{escaped}\"")
}

fn as_root(command: &[&str], env: BTreeMap<String, String>) -> ProcessConfig {
    let command = command.iter().map(|word| (*word).into()).collect();
    ProcessConfig { command, env, user: Some("0".into()), workdir: Some("/".into()), ..ProcessConfig::default() }
}

/// Calls a function of `steps.sh`.
fn function(arguments: &[&str]) -> ProcessConfig {
    let command = [&["/bin/sh", "-c", include_str!("steps.sh"), "sh"], arguments].concat();
    let path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    as_root(&command, [("STAGING".into(), STAGING.into()), ("PATH".into(), path.into())].into())
}

fn as_user(command: Vec<String>, user: &str, context: &BuildContext) -> ProcessConfig {
    let name = user.split(':').next().unwrap_or_default();
    let env = ["USER", "LOGNAME"].map(|variable| (variable.into(), name.into())).into_iter().chain(context.env.clone());
    ProcessConfig { command, user: Some(user.into()), ..as_root(&[], env.collect()) }
}

impl<'a> Step<'a> {
    /// The line that the log has for the step. It leaves out variables' values, which may be secret.
    pub fn title(self, recipe: &Recipe, number: usize) -> Option<String> {
        let title = match self {
            Self::Prepare => match &recipe.base {
                Base::Image { image, .. } => format!("FROM {image}"),
                Base::Template(name) => format!("FROM template {name}"),
            },
            Self::Own(step) => {
                let arguments = match step {
                    BuildStep::Run { command, .. } => command.to_string(),
                    BuildStep::Copy { source, destination, .. } => format!("{source} {destination}"),
                    BuildStep::Env(variables) => Vec::from_iter(variables.iter().map(|it| it.0.as_str())).join(" "),
                    BuildStep::Workdir(path) => path.to_string(),
                    BuildStep::User(user) => user.to_string(),
                };
                format!("[{number}/{}] {} {arguments}", recipe.steps.len(), keyword(step))
            }
            Self::Finalize => "Setting permissions".into(),
            Self::Snapshot => "Taking a snapshot".into(),
            Self::TryStart(_) => "Trying the start command and the ready command".into(),
            Self::Publish => return None,
        };
        Some(title.chars().take(TITLE_CHARACTERS).collect())
    }

    /// The step as an error names it. Errors go to webhooks, so this has none of the user's text.
    pub fn subject(self, number: usize) -> String {
        match self {
            Self::Prepare => "preparing the base".into(),
            Self::Own(step) => format!("step {number} ({})", keyword(step)),
            Self::TryStart(_) => "the start command, or the wait for the ready command,".into(),
            Self::Finalize | Self::Snapshot | Self::Publish => "finishing the template".into(),
        }
    }

    /// The upload that must be at [`ARCHIVE`] before the step's process starts.
    pub fn files(self) -> Option<&'a FilesHash> {
        if let Self::Own(BuildStep::Copy { files, .. }) = self { Some(files) } else { None }
    }

    /// Whether the process's output is for [`Self::context_after`], and not for the log.
    pub fn prints_values(self) -> bool {
        matches!(self, Self::Own(BuildStep::Env(_)))
    }

    /// The step's process, if it has one.
    pub fn process(self, context: &BuildContext) -> Option<ProcessConfig> {
        let (user, workdir) = (context.user.as_str(), context.workdir.as_deref().unwrap_or_default());
        Some(match self {
            Self::Prepare => function(&["prepare"]),
            Self::Own(BuildStep::Run { command, user: own }) => {
                let script = r#"exec 2>&1; cd "${1:-$HOME}" && exec /bin/bash -lc "$2""#;
                let command = ["/bin/sh", "-c", script, "sh", workdir, command.as_str()].map(String::from);
                as_user(command.into(), own.as_ref().map_or(user, |own| own.as_str()), context)
            }
            Self::Own(BuildStep::Copy { source, destination, owner, mode, .. }) => {
                let owner = owner.as_ref().map_or(user, |owner| owner.as_str());
                let mode = mode.as_ref().map_or("", |mode| mode.as_str());
                function(&["copy", &fixed_part(source.as_str()), destination.as_str(), owner, mode, user, workdir])
            }
            Self::Own(BuildStep::Env(variables)) => {
                let values: Vec<_> = variables.iter().map(|(_, value)| quoted(value.as_str())).collect();
                let script = r#"for value; do eval "printf '%s\\0' $value" || exit; done"#;
                let command = ["/bin/bash", "-c", script, "bash"].into_iter().chain(values.iter().map(String::as_str));
                as_root(&Vec::from_iter(command), context.env.clone())
            }
            Self::Own(BuildStep::Workdir(path)) => {
                function(&["make_folder", &new_workdir(context, path.as_str()), user])
            }
            Self::Own(BuildStep::User(user)) => function(&["add_user", user.as_str()]),
            Self::Finalize => function(&["finalize"]),
            Self::TryStart(commands) => ProcessConfig {
                workdir: context.workdir.clone().or(Some("/".into())),
                timeout_ms: Some(READY_TIMEOUT_MS),
                ..as_user(start_command(commands, "exit 0"), user, context)
            },
            Self::Snapshot | Self::Publish => return None,
        })
    }

    /// The context once the step's process has succeeded, with this output.
    pub fn context_after(self, mut context: BuildContext, output: &str) -> Result<BuildContext, &'static str> {
        match self {
            Self::Own(BuildStep::Env(variables)) => {
                let values: Vec<_> = output.split_terminator('\0').map(String::from).collect();
                let is_whole = values.len() == variables.len();
                context.env.extend(variables.iter().map(|(name, _)| name.clone()).zip(values));
                if !is_whole
                    || context.env.iter().map(|(name, it)| name.len() + it.len()).sum::<usize>() > MAX_ENV_BYTES
                {
                    return Err("set variables that cannot be read, or have more than 256 KiB together");
                }
            }
            Self::Own(BuildStep::Workdir(path)) => context.workdir = Some(new_workdir(&context, path.as_str())),
            Self::Own(BuildStep::User(user)) => context.user = user.to_string(),
            _ => {}
        }
        Ok(context)
    }
}

fn keyword(step: &BuildStep) -> &'static str {
    match step {
        BuildStep::Run { .. } => "RUN",
        BuildStep::Copy { .. } => "COPY",
        BuildStep::Env(_) => "ENV",
        BuildStep::Workdir(_) => "WORKDIR",
        BuildStep::User(_) => "USER",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_takes_what_is_under_the_part_of_its_source_that_has_no_pattern() {
        let sources = [".", "./src/", "src/*.py", "**/*.md", "a/../b/c.txt", "../../etc"].map(fixed_part);
        assert_eq!(sources, ["", "src", "src", "", "b/c.txt", "etc"]);
    }

    #[test]
    fn a_value_may_name_variables_and_is_otherwise_text() {
        let plain = ["$(echo ran)", "`echo ran`", "\"; echo ran; \"", "a\\", "it's\n", "", "${UNSET:-$(echo ran)}"];
        let values = plain.into_iter().chain(["/bin:$OLD", "${OLD}x"]).enumerate();
        let step = BuildStep::Env(values.map(|(index, it)| (format!("V{index}"), it.parse().unwrap())).collect());
        let context = BuildContext { env: [("OLD".into(), "old".into())].into(), ..BuildContext::default() };
        let ProcessConfig { command, env, .. } = Step::Own(&step).process(&context).unwrap();
        let printed = std::process::Command::new(&command[0]).args(&command[1..]).envs(env).output().unwrap().stdout;
        let after = Step::Own(&step).context_after(context, str::from_utf8(&printed).unwrap()).unwrap();
        let expected = [&["old"], &plain[..6], &["$(echo ran)", "/bin:old", "oldx"]].concat();
        assert_eq!(Vec::from_iter(after.env.values()), expected);
    }
}
