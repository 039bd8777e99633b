//! Names, labels and architectures: the words that resources are found and placed by.

use super::scalar::{checked_string, scalar, word};
use super::{Invalid, Text, UniqueMap, unknown_word};
use std::fmt;
use std::str::FromStr;

const MAX_LABELS: usize = 32;
const MAX_LABEL_VALUE_BYTES: usize = 255;

checked_string!(
    Name,
    check_name,
    [String],
    "Up to 63 lower-case letters, digits and hyphens, with no hyphen at either end."
);

/// A name is a DNS label, so that it can become part of a host name.
fn check_name(name: &str) -> Result<(), String> {
    word(name, 63, "-")?;
    if name.chars().any(|c| c.is_ascii_uppercase()) {
        return Err(format!("must be in lower case, as in `{}`", name.to_lowercase()));
    }
    if name.starts_with('-') || name.ends_with('-') {
        return Err("cannot begin or end with a hyphen".into());
    }
    Ok(())
}

pub type Labels = UniqueMap<Text>;

pub fn check_labels(field: &str, labels: &Labels, invalid: &mut Invalid) {
    invalid.require(labels.0.len() <= MAX_LABELS, field, format_args!("the limit is {MAX_LABELS} labels"));
    for (key, value) in &labels.0 {
        let path = format!("{field}.{key}");
        if let Err(why) = word(key, 63, "-_./") {
            invalid.note(&path, format_args!("a label's key {why}"));
        }
        let fits = value.as_str().len() <= MAX_LABEL_VALUE_BYTES;
        invalid.require(fits, &path, format_args!("the limit is {MAX_LABEL_VALUE_BYTES} bytes"));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arch {
    Amd64,
    Arm64,
}

scalar!(Arch, [String], "A processor architecture: `amd64` or `arm64`.");

impl FromStr for Arch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "amd64" | "x86_64" => Ok(Self::Amd64),
            "arm64" | "aarch64" => Ok(Self::Arm64),
            _ => Err(unknown_word("architecture", text, &["amd64", "arm64"])),
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}
