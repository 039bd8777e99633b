//! The details of a template's build.

use crate::model::id::Id;
use crate::model::sparse::sparse;
use crate::model::time::Moment;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

sparse! {
    pub struct BuildRecord {
        pub progress: BuildProgress,
        /// How many lines the log has, and the bytes of their text.
        pub log_lines: usize,
        pub log_bytes: usize,
        /// Whether the log is full, so that it takes no more output.
        pub is_log_full: bool,
    }

    pub struct BuildProgress {
        pub sandbox: Option<Id>,
        pub snapshot: Option<Id>,
        /// The step that the build is at. The recipe's steps count from 1, and Davit's own come before and after them.
        pub step: usize,
        /// Set once the step's process has started: how many bytes of its output have been logged.
        pub offset: Option<u64>,
        pub context: BuildContext,
    }

    /// What the steps so far have set, for the later ones and for the template.
    pub struct BuildContext {
        pub user: String,
        /// `None` is the user's home.
        pub workdir: Option<String>,
        pub env: BTreeMap<String, String>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLine {
    pub at: Moment,
    pub step: usize,
    pub text: String,
}
