//! The names that E2B's SDKs give templates, such as `my_app:v1.2`. Each tag is a template of its own in Davit.

use super::scalar::{checked_string, word};
use super::{Name, digest};
use crate::model::record::Record;
use std::fmt;
use std::str::FromStr;

/// The labels by which a template says which name, tag and build it is of.
pub const ALIAS_LABEL: &str = "e2b/name";
pub const TAG_LABEL: &str = "e2b/tag";
pub const BUILD_ID_LABEL: &str = "e2b/build";
const DEFAULT_TAG: &str = "default";
const LONGEST: usize = 128;
/// With a hyphen and the digest, this much of a name and its tag fits in a [`Name`].
const SHOWN_CHARACTERS: usize = 52;
const DIGEST_CHARACTERS: usize = 10;

checked_string!(Alias, |text| lower_case(text, "-_"), [String], "A template's name at E2B, without a tag.");
checked_string!(Tag, |text| lower_case(text, "-_."), [String], "A tag of a template's build.");

fn lower_case(text: &str, others: &str) -> Result<(), String> {
    word(text, LONGEST, others)?;
    if text.contains(char::is_uppercase) { Err("must be in lower case".into()) } else { Ok(()) }
}

impl Alias {
    pub fn with(&self, tag: &Tag) -> TaggedName {
        TaggedName { alias: self.clone(), tag: tag.clone() }
    }
}

impl Default for Tag {
    fn default() -> Self {
        Self(DEFAULT_TAG.into())
    }
}

impl Tag {
    pub fn is_default(&self) -> bool {
        self.0 == DEFAULT_TAG
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaggedName {
    pub alias: Alias,
    pub tag: Tag,
}

impl TaggedName {
    /// The template's name in Davit. It is the alias itself, unless there is a tag or that is not a valid name.
    pub fn template(&self) -> Name {
        let whole = self.to_string();
        whole.parse().unwrap_or_else(|_| {
            let shown = whole[..whole.len().min(SHOWN_CHARACTERS)].replace(['_', '.', ':'], "-");
            let name = format!("{shown}-{}", &digest(&whole)[..DIGEST_CHARACTERS]);
            name.trim_start_matches('-').parse().expect("it has only letters, digits and hyphens")
        })
    }

    /// The name and the tag that lead to this template.
    pub fn of_template(template: &Record) -> Self {
        let labelled = || {
            let (alias, tag) = (template.labels.get(ALIAS_LABEL)?, template.labels.get(TAG_LABEL)?);
            Some(Self { alias: alias.parse().ok()?, tag: tag.parse().ok()? })
        };
        let is_true = |name: &Self| name.template().as_str() == template.name;
        labelled().filter(is_true).unwrap_or_else(|| Alias(template.name.clone()).into())
    }
}

impl From<Alias> for TaggedName {
    fn from(alias: Alias) -> Self {
        Self { alias, tag: Tag::default() }
    }
}

/// Reads `name` or `name:tag`. As at E2B, case does not count.
impl FromStr for TaggedName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let (alias, tag) = text.split_once(':').unwrap_or((&text, DEFAULT_TAG));
        Ok(Self { alias: alias.parse()?, tag: tag.parse().map_err(|why| format!("its tag {why}"))? })
    }
}

impl fmt::Display for TaggedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.tag.is_default() { write!(f, "{}", self.alias) } else { write!(f, "{}:{}", self.alias, self.tag) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn template(text: &str) -> String {
        text.parse::<TaggedName>().unwrap().template().to_string()
    }

    #[test]
    fn a_plain_name_is_its_own_template_and_no_two_others_share_one() {
        assert_eq!([template("agent"), template(" Agent:DEFAULT ")], ["agent", "agent"]);
        let long = "a".repeat(LONGEST);
        let [first, second] = [1, 2].map(|tag| format!("{long}:{tag}"));
        let names = ["a:v1.0", "a:v1-0", "a-v1-0", "a_v1_0", "_", "-", &long, &first, &second];
        assert_eq!(BTreeSet::from(names.map(template)).len(), names.len());
        assert!(template("my_app:v1.2").starts_with("my-app-v1-2-"));
        for wrong in ["", "a:", "team/a", "a:b:c", "é"] {
            assert!(wrong.parse::<TaggedName>().is_err(), "{wrong}");
        }
    }
}
