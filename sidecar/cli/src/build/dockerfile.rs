//! Reads a Dockerfile into steps. What cannot be built is refused here, before anything runs.

use anyhow::{Context, Result, bail, ensure};
use parse_dockerfile::{Command, Flag, Instruction, RunInstruction, Source};

pub enum CommandLine {
    List(Vec<String>),
    /// Text for the Dockerfile's shell.
    Script(String),
    /// A here-document that begins with `#!`.
    Program(String),
}

pub enum CopySource {
    Path(String),
    Text { text: String, has_variables: bool },
}

pub struct Copy {
    pub sources: Vec<CopySource>,
    pub destination: String,
    pub owner: Option<String>,
    pub mode: Option<String>,
    /// Whether tar archives are unpacked, as `ADD` does.
    pub unpacks: bool,
}

/// An instruction, with its variables still to be replaced.
pub enum Action {
    Arg(String),
    Env(String),
    Run(CommandLine),
    Copy(Copy),
    Workdir(String),
    User(String),
    Shell(Vec<String>),
    Cmd(CommandLine),
    Entrypoint(CommandLine),
    StopSignal(String),
    /// An instruction that changes no file, and that the template has a field of its own for.
    Skip,
}

pub struct Step {
    pub line: usize,
    /// The instruction's first line, to show.
    pub title: String,
    pub action: Action,
}

pub struct Dockerfile {
    pub escape: char,
    /// The `ARG`s before `FROM`.
    pub global_args: Vec<String>,
    pub image: String,
    pub steps: Vec<Step>,
}

fn start_of(instruction: &Instruction) -> usize {
    let keyword = match instruction {
        Instruction::Add(it) => &it.add,
        Instruction::Arg(it) => &it.arg,
        Instruction::Cmd(it) => &it.cmd,
        Instruction::Copy(it) => &it.copy,
        Instruction::Entrypoint(it) => &it.entrypoint,
        Instruction::Env(it) => &it.env,
        Instruction::Expose(it) => &it.expose,
        Instruction::From(it) => &it.from,
        Instruction::Healthcheck(it) => &it.healthcheck,
        Instruction::Label(it) => &it.label,
        Instruction::Maintainer(it) => &it.maintainer,
        Instruction::Onbuild(it) => &it.onbuild,
        Instruction::Run(it) => &it.run,
        Instruction::Shell(it) => &it.shell,
        Instruction::Stopsignal(it) => &it.stopsignal,
        Instruction::User(it) => &it.user,
        Instruction::Volume(it) => &it.volume,
        Instruction::Workdir(it) => &it.workdir,
        _ => return 0,
    };
    keyword.span.start
}

/// The parser sees a here-document only at the start of a `RUN`, so a later one is repeated there.
fn with_document_first(line: &str) -> String {
    let is_opening = |word: &&str| {
        let name = word.strip_prefix("<<").map(|rest| rest.trim_start_matches(['-', '\'', '"']));
        name.is_some_and(|name| name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_'))
    };
    let mut words = line.split_whitespace();
    let first = words
        .next()
        .filter(|word| word.eq_ignore_ascii_case("RUN"))
        .and_then(|_| words.find(|it| !it.starts_with("--")));
    match first.filter(|word| !is_opening(word) && !word.starts_with('[')).zip(words.find(is_opening)) {
        Some((first, opening)) => line.replacen(&format!(" {first} "), &format!(" {opening} {first} "), 1) + "\n",
        None => format!("{line}\n"),
    }
}

struct Reader<'a> {
    /// The Dockerfile's lines, as they were written.
    lines: Vec<&'a str>,
    text: &'a str,
    escape: char,
}

impl Reader<'_> {
    /// Joins continued lines, without the comments between them.
    fn joined(&self, script: &str) -> String {
        let is_text = |(index, line): &(usize, &str)| *index == 0 || !line.trim_start().starts_with('#');
        let lines = script.lines().enumerate().filter(is_text).map(|(_, line)| line);
        lines.map(|line| line.trim_end().strip_suffix(self.escape).unwrap_or(line)).collect()
    }

    fn command(&self, command: &Command) -> Result<CommandLine> {
        Ok(match command {
            Command::Exec(words) => CommandLine::List(words.value.iter().map(|it| it.value.to_string()).collect()),
            Command::Shell(script) => CommandLine::Script(self.joined(script.value)),
            _ => bail!("this form of a command is not supported"),
        })
    }

    fn run(&self, run: &RunInstruction) -> Result<CommandLine> {
        // A cache only saves time, so a step does the same without it.
        let is_cache =
            |flag: &Flag| flag.value.as_ref().is_some_and(|it| it.value.split(',').any(|it| it == "type=cache"));
        if let Some(flag) = run.options.iter().find(|flag| !is_cache(flag)) {
            bail!("`RUN --{}` is not supported, except for `--mount=type=cache`", flag.name.value);
        }
        let (CommandLine::Script(line), Some(document)) = (self.command(&run.arguments)?, run.here_docs.first()) else {
            return self.command(&run.arguments);
        };
        let (line, text) = (line.trim(), document.value.to_string());
        if line.is_empty() {
            return Ok(if text.starts_with("#!") { CommandLine::Program(text) } else { CommandLine::Script(text) });
        }
        // The shell reads the here-document itself.
        let closing = self.text[document.span.end..].split_whitespace().next().unwrap_or_default();
        let quote = if document.expand { "" } else { "'" };
        let opening = if line.contains("<<") { String::new() } else { format!("<<{quote}{closing}{quote} ") };
        Ok(CommandLine::Script(format!("{opening}{line}\n{text}{closing}\n")))
    }

    fn copy(flags: &[Flag], sources: &[Source], destination: &str, unpacks: bool) -> Result<Action> {
        let mut copy = Copy { sources: Vec::new(), destination: destination.into(), owner: None, mode: None, unpacks };
        for Flag { name, value, .. } in flags {
            let value = value.as_ref().map(|it| it.value.to_string());
            match &*name.value {
                "chown" => copy.owner = value,
                "chmod" => copy.mode = value,
                "link" => {}
                other => bail!("`--{other}` is not supported"),
            }
        }
        for source in sources {
            copy.sources.push(match source {
                Source::Path(path) if path.value.contains("://") || path.value.starts_with("git@") => {
                    bail!("a URL is not supported here; fetch it in a `RUN`")
                }
                Source::Path(path) => CopySource::Path(path.value.to_string()),
                Source::HereDoc(it) if sources.len() == 1 && !destination.ends_with('/') => {
                    CopySource::Text { text: it.value.to_string(), has_variables: it.expand }
                }
                _ => bail!("a here-document must be the only source, and be copied to a file's path"),
            });
        }
        Ok(Action::Copy(copy))
    }

    fn action(&self, instruction: &Instruction) -> Result<Action> {
        Ok(match instruction {
            Instruction::Arg(it) => Action::Arg(it.arguments.value.to_string()),
            Instruction::Env(it) => Action::Env(it.arguments.value.to_string()),
            Instruction::Run(it) => Action::Run(self.run(it)?),
            Instruction::Copy(it) => Self::copy(&it.options, &it.src, &it.dest.value, false)?,
            Instruction::Add(it) => Self::copy(&it.options, &it.src, &it.dest.value, true)?,
            Instruction::Workdir(it) => Action::Workdir(it.arguments.value.to_string()),
            Instruction::User(it) => Action::User(it.arguments.value.to_string()),
            Instruction::Shell(it) => Action::Shell(it.arguments.iter().map(|it| it.value.to_string()).collect()),
            Instruction::Cmd(it) => Action::Cmd(self.command(&it.arguments)?),
            Instruction::Entrypoint(it) => Action::Entrypoint(self.command(&it.arguments)?),
            Instruction::Stopsignal(it) => Action::StopSignal(it.arguments.value.to_string()),
            Instruction::From(_) => bail!("a second `FROM` is not supported; a build has one stage"),
            _ => Action::Skip,
        })
    }

    fn step(&self, instruction: &Instruction) -> Result<Step> {
        let line = self.text[..start_of(instruction)].matches('\n').count() + 1;
        let title = self.lines[line - 1].trim().into();
        Ok(Step { line, title, action: self.action(instruction).with_context(|| format!("line {line}"))? })
    }
}

pub fn parse(text: &str) -> Result<Dockerfile> {
    let lines: Vec<_> = text.lines().collect();
    let text = &lines.iter().copied().map(with_document_first).collect::<String>();
    let parsed = parse_dockerfile::parse(text)?;
    let reader =
        Reader { lines, text, escape: parsed.parser_directives.escape.as_ref().map_or('\\', |it| it.value.value) };
    let global_args: Vec<_> = parsed.global_args().map(|arg| arg.arguments.value.to_string()).collect();
    let image = parsed.stages().next().context("there is no `FROM`")?.from.image.value.to_string();
    ensure!(image != "scratch", "`FROM scratch` is not supported, since the steps need a shell");
    let steps = parsed.instructions[global_args.len() + 1..].iter().map(|it| reader.step(it)).collect::<Result<_>>()?;
    Ok(Dockerfile { escape: reader.escape, global_args, image, steps })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(dockerfile: &str) -> String {
        match parse(dockerfile).unwrap().steps.remove(0).action {
            Action::Run(CommandLine::Script(text) | CommandLine::Program(text)) => text,
            _ => panic!("not a script"),
        }
    }

    #[test]
    fn a_script_reaches_the_shell_as_docker_would_give_it() {
        assert_eq!(script("\u{feff}FROM a\r\nRUN b \\\r\n  # why\r\n\r\n  c \\ \r\n d\r\n"), "b   c  d");
        assert_eq!(script("FROM a\nRUN <<EOF\nb\n# c\nEOF\n"), "b\n# c\n");
        assert_eq!(script("FROM a\nRUN <<'A' python3\nb\nA\n"), "<<'A' python3\nb\nA\n");
        assert_eq!(script("FROM a\nRUN cat <<'END' >f\n$b\nEND\nRUN c\n"), "cat <<'END' >f\n$b\nEND\n");
    }

    #[test]
    fn what_cannot_be_built_is_refused_with_its_line() {
        let steps = ["FROM b", "COPY --from=b c d", "ADD https://example.com/a /a", "RUN --mount=type=secret,id=a b"];
        for step in steps {
            let error = parse(&format!("FROM a\n\nRUN true\n{step}\n")).err().unwrap();
            assert!(format!("{error:#}").starts_with("line 4: "), "{error:#}");
        }
    }
}
