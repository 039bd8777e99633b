//! A build's context: the local folder that `COPY` reads, less what `.dockerignore` leaves out.

use anyhow::{Context as _, Result, ensure};
use glob::{MatchOptions, Pattern};
use std::path::{Component, Path, PathBuf};

const BY_COMPONENT: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };

pub struct Context {
    folder: PathBuf,
    /// Each pattern of `.dockerignore`, and whether it leaves out what it matches.
    rules: Vec<(Pattern, bool)>,
}

/// The path without `.` and a leading `/`. As in Docker, `..` cannot leave the top.
fn cleaned(path: &str) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in Path::new(path).components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => _ = clean.pop(),
            _ => {}
        }
    }
    clean
}

fn rule(line: &str) -> Result<(Pattern, bool)> {
    let (pattern, leaves_out) = line.strip_prefix('!').map_or((line, true), |rest| (rest.trim(), false));
    let pattern = Pattern::new(&cleaned(pattern).to_string_lossy());
    Ok((pattern.with_context(|| format!(".dockerignore: `{line}`"))?, leaves_out))
}

impl Context {
    pub fn open(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().with_context(|| folder.display().to_string())?;
        let file = folder.join(".dockerignore");
        let text = if file.exists() { crate::manifest::read_text(&file).context(".dockerignore")? } else { "".into() };
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        Ok(Self { rules: lines.map(rule).collect::<Result<_>>()?, folder })
    }

    /// The last rule that matches the path, or a folder above it, decides.
    fn is_ignored(&self, path: &Path) -> bool {
        let Ok(relative) = path.strip_prefix(&self.folder) else { return true };
        let above = || relative.ancestors().filter(|it| !it.as_os_str().is_empty());
        let deciding =
            self.rules.iter().rfind(|(pattern, _)| above().any(|it| pattern.matches_path_with(it, BY_COMPONENT)));
        deciding.is_some_and(|(_, leaves_out)| *leaves_out)
    }

    /// Whether to copy the path. An ignored folder is copied for the sake of what a later rule brings back from it.
    pub fn has(&self, path: &Path) -> bool {
        let has_exceptions = || self.rules.iter().any(|(_, leaves_out)| !leaves_out);
        let within = || walkdir::WalkDir::new(path).follow_root_links(false).into_iter().flatten();
        !self.is_ignored(path) || has_exceptions() && within().any(|entry| !self.is_ignored(entry.path()))
    }

    /// What a source of `COPY` names: each match's own name, and where it leads.
    pub fn find(&self, source: &str) -> Result<Vec<(PathBuf, PathBuf)>> {
        let top = PathBuf::from(Pattern::escape(&self.folder.to_string_lossy()));
        let mut found = Vec::new();
        for path in glob::glob_with(&top.join(cleaned(source)).to_string_lossy(), BY_COMPONENT)? {
            let path = path?;
            let real = path.canonicalize().with_context(|| path.display().to_string())?;
            ensure!(real.starts_with(&self.folder), "`{source}` leads out of the context, {}", self.folder.display());
            if self.has(&path) && self.has(&real) {
                found.push((path.file_name().unwrap_or_default().into(), real));
            }
        }
        let is_pattern = source.contains(['*', '?', '[']);
        ensure!(is_pattern || !found.is_empty(), "`{source}` is not in the context, or `.dockerignore` leaves it out");
        Ok(found)
    }
}

#[test]
fn the_last_rule_of_dockerignore_decides() {
    let folder = tempfile::tempdir().unwrap();
    for file in ["a.md", "README.md", "docs/b.md", "deep/er/c.log", "modules/x", "modules/keep/y", ".env"] {
        let path = folder.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, "").unwrap();
    }
    let rules = "\u{feff}# notes\r\n*.md\r\n!README.md\r\n\r\n**/*.log\r\n/modules/\r\n!modules/keep\r\n./.env\r\n";
    std::fs::write(folder.path().join(".dockerignore"), rules).unwrap();
    std::os::unix::fs::symlink("/etc", folder.path().join("out")).unwrap();
    let context = Context::open(folder.path()).unwrap();
    for kept in [".", "README.md", "docs/b.md", "modules", "modules/keep/y", "../docs"] {
        assert_eq!(context.find(kept).unwrap().len(), 1, "{kept}");
    }
    for left_out in ["a.md", "deep/er/c.log", "modules/x", ".env", "out", "missing"] {
        assert!(context.find(left_out).is_err(), "{left_out}");
    }
    assert_eq!(context.find("*.md").unwrap().len(), 1);
}
