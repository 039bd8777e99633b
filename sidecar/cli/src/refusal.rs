//! An error that the API answered with, as the CLI shows it.

use davit_shared::model::api::Problem;
use std::fmt;

/// The API's advice names a field or a parameter, where a user of the CLI has a flag or an argument.
const ADVICE: [(&str, &str); 4] = [
    ("add `recursive`", "add -r"),
    ("add `overwrite`", "add --force"),
    ("give `empty: true`", "add --empty"),
    ("for a folder, add `tar=true`", "copy a folder to a path, not to `-`"),
];

#[derive(Debug)]
pub struct Refusal(pub Problem);

impl Refusal {
    pub fn has_code(error: &anyhow::Error, code: &str) -> bool {
        error.downcast_ref().is_some_and(|Self(problem)| problem.code == code)
    }

    /// Whether the API would refuse the same request again, as it does once a key is revoked.
    pub fn is_permanent(error: &anyhow::Error) -> bool {
        error.downcast_ref().is_some_and(|Self(problem)| problem.status < 500 && problem.status != 429)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let detail = ADVICE.iter().fold(self.0.detail.clone(), |detail, (api, cli)| detail.replace(api, cli));
        write!(f, "{detail} ({})", self.0.code)
    }
}

impl std::error::Error for Refusal {}
