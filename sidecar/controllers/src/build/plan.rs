//! What each of a build's steps is, and what it changes for the steps after it.

use davit_guest_protocol::ProcessConfig;
use davit_shared::model::record::BuildContext;
use davit_shared::model::shell::quoted;
use davit_shared::model::spec::{Base, BuildStep, Draft, FilesHash, Recipe, Text};

/// This is in the folder that `steps.sh` calls `staging`.
pub const ARCHIVE: &str = "/.davit-build/archive";
const READY_TIMEOUT_MS: u64 = 10 * 60 * 1000;
const TITLE_CHARACTERS: usize = 300;
/// The variables are stored with each write of the build's progress.
const MAX_CONTEXT_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step<'a> {
    /// Gives the sandbox the user and the programs that E2B's templates have.
    Prepare,
    Own(&'a BuildStep),
    Finalize,
    /// This comes before the start command is tried, since each sandbox runs that anew and must not find its traces.
    Snapshot,
    TryStart,
    Publish,
}

pub fn step(recipe: &Recipe, has_start: bool, number: usize) -> Step<'_> {
    let own = recipe.steps.iter().map(Step::Own);
    let all = [Step::Prepare].into_iter().chain(own).chain([Step::Finalize, Step::Snapshot]);
    all.chain(has_start.then_some(Step::TryStart)).nth(number).unwrap_or(Step::Publish)
}

/// The part of a copy's source that has no pattern in it. All that the archive has under it is copied.
fn fixed_part(source: &str) -> String {
    let mut fixed = Vec::new();
    for part in source.split('/').take_while(|part| !part.contains(['*', '?', '[', '{'])) {
        match part {
            "" | "." => {}
            ".." => _ = fixed.pop(),
            name => fixed.push(name),
        }
    }
    fixed.join("/")
}

/// Text in double quotes, so that the shell replaces its variables and runs nothing in it.
fn with_variables(text: &Text) -> String {
    let escaped = text.as_str().replace('\\', r"\\").replace('"', "\\\"").replace('`', r"\`").replace("$(", r"\$(");
    format!("\"{escaped}\"")
}

/// Calls a function of `steps.sh` as root. Each argument has been quoted for the shell.
fn function(name: &str, arguments: &[String], context: &BuildContext) -> ProcessConfig {
    let command = ["/bin/sh", "-c", include_str!("steps.sh"), "sh", &format!("{name} {}", arguments.join(" "))];
    let (user, workdir) = (Some("0".into()), Some("/".into()));
    ProcessConfig {
        command: command.map(String::from).into(),
        env: context.env.clone(),
        user,
        workdir,
        ..Default::default()
    }
}

fn as_user(command: Vec<String>, user: &str, context: &BuildContext) -> ProcessConfig {
    let name = user.split(':').next().unwrap_or_default();
    let env = ["USER", "LOGNAME"].map(|variable| (variable.into(), name.into())).into_iter().chain(context.env.clone());
    ProcessConfig {
        command,
        env: env.collect(),
        user: Some(user.into()),
        workdir: Some("/".into()),
        ..Default::default()
    }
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
            Self::TryStart => "Trying the start command and the ready command".into(),
            Self::Publish => return None,
        };
        Some(title.chars().take(TITLE_CHARACTERS).collect())
    }

    /// The step as an error names it. Errors go to webhooks, so this has none of the user's text.
    pub fn subject(self, number: usize) -> String {
        match self {
            Self::Prepare => "preparing the base".into(),
            Self::Own(step) => format!("step {number} ({})", keyword(step)),
            Self::TryStart => "trying the start and ready commands".into(),
            Self::Finalize | Self::Snapshot | Self::Publish => "finishing the template".into(),
        }
    }

    /// The upload that must be at [`ARCHIVE`] before the step's process starts.
    pub fn files(self) -> Option<&'a FilesHash> {
        if let Self::Own(BuildStep::Copy { files, .. }) = self { Some(files) } else { None }
    }

    /// Whether the process's output is for [`Self::context_after`], and not for the log.
    pub fn prints_values(self) -> bool {
        matches!(self, Self::Own(BuildStep::Env(_) | BuildStep::Workdir(_) | BuildStep::User(_)))
    }

    /// Whether an error may have the process's output. The shell quotes a variable's value that it cannot read.
    pub fn may_show_output(self) -> bool {
        !matches!(self, Self::Own(BuildStep::Env(_)))
    }

    /// The step's process, if it has one.
    pub fn process(self, recipe: &Recipe, draft: &Draft, context: &BuildContext) -> Option<ProcessConfig> {
        let (user, workdir) = (context.user.as_str(), context.workdir.as_deref().unwrap_or_default());
        let call = |name, arguments: &[String]| function(name, arguments, context);
        Some(match self {
            Self::Prepare => call("prepare", &[]),
            Self::Own(BuildStep::Run { command, user: own }) => {
                let command = ["/bin/sh", "-c", include_str!("run.sh"), "sh", workdir, command.as_str()];
                as_user(command.map(String::from).into(), own.as_ref().map_or(user, |own| own.as_str()), context)
            }
            Self::Own(BuildStep::Copy { source, destination, owner, mode, .. }) => {
                let (source, destination) = (quoted(&fixed_part(source.as_str())), with_variables(destination));
                let owner = owner.as_ref().map_or_else(|| quoted(user), with_variables);
                let mode = quoted(mode.as_ref().map_or("", |mode| mode.as_str()));
                call("copy", &[source, destination, owner, mode, quoted(user), quoted(workdir)])
            }
            Self::Own(BuildStep::Env(variables)) => {
                call("print_values", &Vec::from_iter(variables.iter().map(|(_, value)| with_variables(value))))
            }
            Self::Own(BuildStep::Workdir(path)) => {
                call("set_workdir", &[with_variables(path), quoted(user), quoted(workdir)])
            }
            Self::Own(BuildStep::User(user)) => call("set_user", &[with_variables(user)]),
            Self::Finalize => call("finalize", &[]),
            Self::TryStart => {
                let command = [draft.start_script(recipe, context)?, vec!["exit 0".into()]].concat();
                ProcessConfig { timeout_ms: Some(READY_TIMEOUT_MS), ..as_user(command, user, context) }
            }
            Self::Snapshot | Self::Publish => return None,
        })
    }

    /// The context once the step's process has succeeded, with this output. Each value in the output has a NUL on both sides,
    /// since a warning may come first.
    pub fn context_after(self, mut context: BuildContext, output: &str) -> Result<BuildContext, &'static str> {
        let mut values: Vec<_> = output.split('\0').skip(1).map(String::from).collect();
        values.pop();
        match (self, &values[..]) {
            (Self::Own(BuildStep::Env(variables)), _) if variables.len() == values.len() => {
                context.env.extend(variables.iter().map(|(name, _)| name.clone()).zip(values));
            }
            (Self::Own(BuildStep::Workdir(_)), [path]) => context.workdir = Some(path.clone()),
            (Self::Own(BuildStep::User(_)), [user]) => context.user = user.clone(),
            _ if self.prints_values() => return Err("gave an answer that cannot be read"),
            _ => {}
        }
        let fits = serde_json::json!(context).to_string().len() <= MAX_CONTEXT_BYTES;
        if fits { Ok(context) } else { Err("leaves more than 256 KiB of variables") }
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
        let recipe = Recipe { base: Base::Template("a".parse().unwrap()), steps: Vec::new(), start: None };
        let ProcessConfig { command, env, .. } =
            Step::Own(&step).process(&recipe, &Draft::default(), &context).unwrap();
        let printed = std::process::Command::new(&command[0]).args(&command[1..]).envs(env).output().unwrap().stdout;
        let after =
            Step::Own(&step).context_after(context, &format!("warning{}", str::from_utf8(&printed).unwrap())).unwrap();
        let expected = [&["old"], &plain[..6], &["$(echo ran)", "/bin:old", "oldx"]].concat();
        assert_eq!(Vec::from_iter(after.env.values()), expected);
    }
}
