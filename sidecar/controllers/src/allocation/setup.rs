//! What a container is given besides its spec: files, and hooks. No I/O.

use davit_shared::model::record::Progress;
use davit_shared::model::spec::{Blueprint, Command, Container, ContainerPath, ENV_FILE, Span, TRUST_FILE, digest};
use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub enum Content {
    Text(String),
    /// The allocation's variables, secrets too.
    Variables,
    /// The certificates that a container which gets credentials is to trust.
    Trust,
    /// A volume's top folder, which is handed to the container's user.
    Folder,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub content: Content,
    pub digest: String,
}

#[derive(Clone, Debug)]
pub struct OnClaim {
    pub command: Vec<String>,
    /// The digest of the variables and files that the hook is to run for.
    pub digest: String,
}

#[derive(Clone, Debug)]
pub struct Setup {
    /// The files to write, by path from the root.
    files: BTreeMap<String, Item>,
    on_claim: Option<OnClaim>,
    pub on_start: Option<Vec<String>>,
    pub hook_timeout: Span,
}

fn digest_of(value: &impl serde::Serialize) -> String {
    digest(&serde_json::to_string(value).expect("a spec is plain data"))
}

impl Setup {
    pub const NONE: Self =
        Self { files: BTreeMap::new(), on_claim: None, on_start: None, hook_timeout: Span::seconds(0) };

    pub fn of_trust(container: &Container) -> Self {
        let file = (TRUST_FILE.into(), Item { content: Content::Trust, digest: String::new() });
        Self { files: (!container.network.injections().is_empty()).then_some(file).into_iter().collect(), ..Self::NONE }
    }

    /// What a container of any kind of workload is given.
    pub fn of_container(container: &Container) -> Self {
        let folder = || Item { content: Content::Folder, digest: String::new() };
        let folders = container.volumes.iter().map(|mount| (mount.path.relative(), folder()));
        Self { files: folders.chain(Self::of_trust(container).files).collect(), ..Self::NONE }
    }

    /// A warm start and a cold start get the same setup, so that an app need not know which it had.
    pub fn of(own: &Blueprint, whole: &Blueprint, has_template: bool) -> Option<Self> {
        let container = whole.resolve()?;
        let common = Self::of_container(&container).files.into_iter();
        let texts = whole.files.0.iter().filter_map(|(path, text)| {
            let item = Item { content: Content::Text(text.to_string()), digest: digest(text.as_str()) };
            Some((path.parse::<ContainerPath>().ok()?.relative(), item))
        });
        let variables = Item {
            content: Content::Variables,
            digest: digest_of(&container.variables.over(&container.trust_variables())),
        };
        let on_claim = whole.hooks.on_claim.as_ref().filter(|_| own.has_own_inputs());
        Some(Self {
            files: common.chain(texts).chain(has_template.then(|| (ENV_FILE.to_owned(), variables))).collect(),
            on_claim: on_claim.map(|hook| OnClaim {
                command: hook.argv(),
                digest: digest_of(&(own.container.variables(), &own.files)),
            }),
            on_start: whole.hooks.on_start.as_ref().map(Command::argv),
            hook_timeout: whole.hooks.timeout(),
        })
    }

    /// Whether a new container would get files over the user's own, or run `on_claim` again.
    pub fn changes_new_containers(&self) -> bool {
        self.on_claim.is_some() || self.files.values().any(|item| matches!(item.content, Content::Text(_)))
    }

    /// The files that have not been written with their present content.
    pub fn owed_files<'a>(&'a self, progress: &'a Progress) -> impl Iterator<Item = (&'a String, &'a Item)> {
        self.files.iter().filter(|(path, item)| progress.files.get(*path) != Some(&item.digest))
    }

    /// Whether these are the very files that the container has been given.
    pub fn has_same_files(&self, progress: &Progress) -> bool {
        self.files.iter().map(|(path, item)| (path, &item.digest)).eq(&progress.files)
    }

    pub fn owes_anything(&self, progress: &Progress) -> bool {
        self.owed_files(progress).next().is_some() || self.owed_hook(progress).is_some()
    }

    pub fn owed_hook(&self, progress: &Progress) -> Option<&OnClaim> {
        self.on_claim.as_ref().filter(|hook| progress.claim_hook_ran.as_ref() != Some(&hook.digest))
    }
}

/// Lines for `sh` to source. A name that `sh` cannot hold would end the script, so it is left out.
pub fn env_file(values: &BTreeMap<String, String>) -> String {
    let fits = |name: &str| !name.starts_with(|c: char| c.is_ascii_digit()) && !name.contains(['.', '-']);
    let lines = values.iter().filter(|(name, _)| fits(name));
    lines.map(|(name, value)| format!("export {name}={}\n", davit_shared::model::shell::quoted(value))).collect()
}
