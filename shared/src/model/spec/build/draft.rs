//! The template that a build is making. Fields are moved between specs by name, and each result is checked as a whole.

use super::{BUILD_LABEL, Base, BuildSpec, Recipe, StartCommands};
use crate::model::id::Id;
use crate::model::record::BuildContext;
use crate::model::shell::KEEP_RUNNING;
use crate::model::spec::alias::{ALIAS_LABEL, BUILD_ID_LABEL, TAG_LABEL};
use crate::model::spec::inherit::Inherit;
use crate::model::spec::{Alias, Image, Invalid, Memory, Resources, SandboxSpec, Spec, TaggedName, TemplateSpec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The fields that a build decides. A template that is built again keeps its others.
const BUILT_FIELDS: [&str; 10] =
    ["image", "from_snapshot", "registry_secret", "env", "user", "workdir", "entrypoint", "command", "health", "sudo"];
/// The fields that a template never takes from another.
const OWN_FIELDS: [&str; 2] = ["pool", "labels"];
/// The fields that the build's sandbox has. It has no `secrets`, so none can reach the log or the files.
const SANDBOX_FIELDS: [&str; 11] = [
    "image",
    "registry_secret",
    "env",
    "sudo",
    "resources",
    "isolation",
    "network",
    "region",
    "arch",
    "fleet",
    "node_labels",
];
/// The user that each of E2B's templates has.
const DEFAULT_USER: &str = "user";
const DEFAULT_MEMORY_LIMIT: Memory = Memory { mib: 1024 };
/// The sandbox's `ttl`, which is thereby the build's time limit.
const LONGEST_BUILD: &str = "6h";
/// Each start of a container empties this file's folder.
const READY_FILE: &str = "/dev/shm/.davit-ready";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Draft(Map<String, Value>);

/// What the start script does once the ready command has passed.
fn stay_ready() -> String {
    format!(": >{READY_FILE}; {KEEP_RUNNING}")
}

impl Draft {
    /// Takes a template's stored spec, or a draft's own JSON.
    pub fn parse(stored: &str) -> Result<Self, Invalid> {
        serde_json::from_str(stored).map_err(|error| Invalid::at("", error))
    }

    fn get<T: DeserializeOwned>(&self, field: &str) -> Option<T> {
        serde_json::from_str(&self.0.get(field)?.to_string()).ok()
    }

    fn set(&mut self, field: &str, value: impl Serialize) {
        self.0.insert(field.into(), json!(value));
    }

    fn only(&self, is_kept: impl Fn(&str) -> bool) -> Map<String, Value> {
        self.0.iter().filter(|(field, _)| is_kept(field)).map(|(field, it)| (field.clone(), it.clone())).collect()
    }

    fn settings(&self) -> Map<String, Value> {
        self.only(|field| !BUILT_FIELDS.contains(&field) && !OWN_FIELDS.contains(&field))
    }

    pub fn resources(&self) -> Resources {
        self.get("resources").unwrap_or_default()
    }

    /// The draft as a build begins. `base` is the template that the recipe names, and `current` the one being built.
    pub fn begin(spec: &BuildSpec, recipe: &Recipe, base: Self, current: Self) -> Self {
        let mut draft = Self(base.only(|field| !OWN_FIELDS.contains(&field)));
        draft.0.extend(current.settings());
        let former = draft.get("resources").unwrap_or(Resources::with_limit(DEFAULT_MEMORY_LIMIT));
        draft.set("resources", spec.resources.inherit(former));
        draft.set("sudo", true);
        if let Base::Image { image, registry_secret } = &recipe.base {
            draft.set("image", image);
            draft.set("registry_secret", registry_secret);
            draft.set("command", KEEP_RUNNING);
        }
        draft
    }

    /// Whom the first step runs as, and where. As at E2B, an image's own user and working folder do not count.
    pub fn context(&self) -> BuildContext {
        BuildContext {
            user: self.get("user").unwrap_or_else(|| DEFAULT_USER.into()),
            workdir: self.get("workdir").filter(|folder| folder != "/"),
            env: self.get("env").unwrap_or_default(),
        }
    }

    /// The sandbox that the steps run in.
    pub fn sandbox(&self, template: &Alias) -> Result<SandboxSpec, Invalid> {
        let mut sandbox = Self(self.only(|field| SANDBOX_FIELDS.contains(&field)));
        for (field, value) in [("command", KEEP_RUNNING), ("user", "0"), ("restart", "never"), ("ttl", LONGEST_BUILD)] {
            sandbox.set(field, value);
        }
        sandbox.set("labels", json!({BUILD_LABEL: template}));
        sandbox.checked()
    }

    /// The start script with all but its last argument: the recipe's, or else the one that the base was built with.
    pub fn start_script(&self, recipe: &Recipe, context: &BuildContext) -> Option<Vec<String>> {
        let Some(StartCommands { start, ready }) = &recipe.start else {
            let mut inherited: Vec<String> = self.get("entrypoint")?;
            return inherited.pop_if(|last| *last == stay_ready()).map(|_| inherited);
        };
        let [start, ready] = [start, ready].map(|command| command.as_ref().map_or("true", |it| it.as_str()));
        let folder = context.workdir.as_deref().unwrap_or_default();
        Some(["/bin/sh", "-c", include_str!("start.sh"), "sh", start, ready, folder].map(String::from).into())
    }

    /// The draft once the steps have ended, and `snapshot` has their files.
    pub fn finish(mut self, recipe: &Recipe, context: &BuildContext, snapshot: &Id) -> Self {
        self.set("from_snapshot", snapshot);
        self.set("image", Image::of_snapshot(snapshot));
        self.set("env", &context.env);
        self.set("user", &context.user);
        // E2B's commands take `/` to mean their user's home.
        self.set("workdir", context.workdir.as_deref().unwrap_or("/"));
        if let Some(script) = self.start_script(recipe, context) {
            self.0.remove("command");
            self.set("entrypoint", [script, vec![stay_ready()]].concat());
            // The ready command may be a plain `sleep`, so it is run once and is not itself the check.
            self.set("health", json!({"exec": ["/bin/sh", "-c", format!("[ -e {READY_FILE} ]")], "grace": "10m"}));
        }
        self
    }

    /// The template for one of the build's tags. `current` is that template and `default` that of the tag `default`, if they
    /// exist. `asked` are the resources that the build was given.
    pub fn template(
        &self,
        name: &TaggedName,
        (build, asked): (&Id, Resources),
        [current, default]: [Option<&Self>; 2],
    ) -> Result<TemplateSpec, Invalid> {
        let mut template = current.cloned().unwrap_or_else(|| {
            let mut new = Self(self.settings());
            new.0.extend(default.iter().flat_map(|default| default.settings()));
            // With no `min`, a pool costs nothing until sandboxes are asked for.
            new.set("pool", json!({"max": 10}));
            new
        });
        template.0.retain(|field, _| !BUILT_FIELDS.contains(&field.as_str()));
        template.0.extend(self.only(|field| BUILT_FIELDS.contains(&field)));
        template.set("resources", asked.inherit(template.resources()));
        // A Dockerfile often gives a placeholder for what the template has as a secret.
        let mut env: Map<String, Value> = template.get("env").unwrap_or_default();
        env.retain(|name, _| {
            ["secrets", "requires"].iter().all(|&field| template.0.get(field).is_none_or(|it| it[name].is_null()))
        });
        template.set("env", env);
        let mut labels: Map<String, Value> = template.get("labels").unwrap_or_default();
        let own =
            [(ALIAS_LABEL, name.alias.as_str()), (TAG_LABEL, name.tag.as_str()), (BUILD_ID_LABEL, build.as_str())];
        labels.extend(own.map(|(label, value)| (label.into(), value.into())));
        template.set("labels", labels);
        template.checked()
    }

    fn checked<S: Spec>(&self) -> Result<S, Invalid> {
        S::from_request(json!(self).to_string().as_bytes()).map(|(_, spec)| spec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASKED: &str = r#"{"cpu_max": 3}"#;

    fn draft(fields: Value) -> Draft {
        Draft::parse(&fields.to_string()).unwrap()
    }

    fn begin(base: Value, base_template: Value, current: &Value) -> (Draft, Recipe) {
        let spec = json!({"template": "a", "resources": {"cpu_max": 3}, "recipe": {"base": base, "steps": []}});
        let spec = BuildSpec::from_stored(&spec.to_string()).unwrap();
        let recipe = spec.recipe.clone().unwrap();
        (Draft::begin(&spec, &recipe, draft(base_template), draft(current.clone())), recipe)
    }

    fn template((begun, recipe): (Draft, Recipe), name: &str, existing: [Option<&Value>; 2]) -> Value {
        let context = BuildContext { env: [("KEY".into(), "none".into())].into(), ..begun.context() };
        let context = if existing == [None; 2] { begun.context() } else { context };
        let (built, asked) = (begun.finish(&recipe, &context, &"snap_1".into()), serde_json::from_str(ASKED).unwrap());
        let existing = existing.map(|spec| spec.cloned().map(draft));
        let existing = existing.each_ref().map(Option::as_ref);
        json!(built.template(&name.parse().unwrap(), (&"build_1".into(), asked), existing).unwrap())
    }

    #[test]
    fn a_template_keeps_what_its_operator_set_and_a_new_tag_and_the_build_obey_its_rules_too() {
        let current = json!({
            "image": "ghcr.io/a/b", "registry_secret": "ghcr", "env": {"OLD": "1"}, "secrets": {"KEY": "key"},
            "network": {"egress": "deny"}, "pool": {"min": 2}, "resources": {"memory": "2Gi"},
        });
        let begun = begin(json!({"image": {"image": "debian"}}), json!({}), &current);
        let sandbox = json!(begun.0.sandbox(&"a".parse().unwrap()).unwrap());
        let (again, tagged) = (
            template(begun.clone(), "a", [Some(&current); 2]),
            template(begun.clone(), "a:v2", [None, Some(&current)]),
        );
        for spec in [&sandbox, &again, &tagged] {
            assert_eq!((&spec["network"]["egress"], &spec["resources"]["memory"]), (&json!("deny"), &json!("2Gi")));
            // One registry's password must not go to another.
            assert!(spec["registry_secret"].is_null() && spec["env"].is_null(), "{spec}");
        }
        assert_eq!([&sandbox["secrets"]["KEY"], &again["secrets"]["KEY"]], [&Value::Null, &json!("key")]);
        assert_eq!([&again["pool"]["min"], &tagged["pool"]["min"]], [2, 0]);
        let small = json!({"image": "old", "resources": {"memory": "64Mi"}});
        let small = template(begun, "a:small", [Some(&small), Some(&current)]);
        assert_eq!(
            [&small["resources"]["memory"], &small["resources"]["cpu_max"]],
            [&json!("64Mi"), &again["resources"]["cpu_max"]]
        );
    }

    #[test]
    fn a_template_from_another_keeps_its_command_its_user_and_its_variables() {
        let base = json!({"image": "web", "command": ["serve"], "user": "ada", "env": {"A": "1"}, "ports": [80]});
        let begun = begin(json!({"template": "base"}), base.clone(), &json!({}));
        assert!(json!(begun.0.sandbox(&"a".parse().unwrap()).unwrap())["ports"].is_null());
        let built = template(begun, "a", [None; 2]);
        ["command", "user", "env"].into_iter().for_each(|field| assert_eq!(built[field], base[field]));
        assert_eq!(built["image"], "davit.invalid/snapshot:snap_1");
    }
}
