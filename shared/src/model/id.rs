//! Random identifiers. Each is a prefix, `_`, and 100 random bits.

use data_encoding::{BASE32_DNSSEC, HEXLOWER};
use serde::{Deserialize, Serialize};
use std::fmt;

const RANDOM_CHARACTERS: usize = 20;

/// Bytes from the system's secure generator.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    #[cfg(feature = "simulation")]
    if crate::simulation::is_running() {
        fastrand::fill(&mut bytes);
        return bytes;
    }
    getrandom::fill(&mut bytes).expect("the system has a random number generator");
    bytes
}

/// 192 random bits as hex, for keys and passwords.
pub fn random_secret() -> String {
    HEXLOWER.encode(&random_bytes::<24>())
}

/// A never-reused id. Names cannot hold `_`, so an id is never mistaken for a name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(transparent)]
pub struct Id(String);

impl Id {
    pub fn random(prefix: &str) -> Self {
        let random = BASE32_DNSSEC.encode(&random_bytes::<13>());
        Self(format!("{prefix}_{}", &random[..RANDOM_CHARACTERS]))
    }

    /// Whether the text could follow an id's prefix.
    pub(crate) fn is_random_part(text: &str) -> bool {
        text.len() == RANDOM_CHARACTERS && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'v'))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name of a resource that was given none.
    pub fn to_name(&self) -> String {
        self.0.replace('_', "-")
    }
}

impl From<&str> for Id {
    fn from(id: &str) -> Self {
        Self(id.to_owned())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
