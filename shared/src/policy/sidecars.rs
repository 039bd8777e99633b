//! What a sidecar depends on, and which store and key the sidecars agree to take snapshots with.

use crate::model::api::SidecarIdentity;
use crate::model::id::Id;
use crate::model::time::Moment;
use std::cmp::Reverse;
use std::fmt;

/// A live sidecar claims at least every 5 s.
pub(crate) const SILENCE_MS: u64 = 15_000;

/// Something that one sidecar may be able to use while another cannot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependency {
    Node(Id),
    /// A key that seals secrets, by its id.
    SecretKey(String),
    Store,
    /// A Hetzner token, and an SSH key to put on the servers.
    Hetzner,
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(id) => write!(f, "node:{id}"),
            Self::SecretKey(id) => write!(f, "secret_key:{id}"),
            Self::Store => f.write_str("store"),
            Self::Hetzner => f.write_str("hetzner"),
        }
    }
}

impl Dependency {
    /// The dependency that a message on the wake channel asks sidecars to check, if it is a node or the store.
    pub fn to_check(message: &str) -> Option<Self> {
        match message.strip_prefix("check ")? {
            "store" => Some(Self::Store),
            other => Some(Self::Node(other.strip_prefix("node:")?.into())),
        }
    }
}

/// The live sidecars, as one of them sees them.
pub struct Sidecars {
    pub live: Vec<SidecarIdentity>,
    /// The settings (the store and the key) that a snapshot was last taken with.
    pub snapshot_settings: Option<String>,
}

impl Sidecars {
    /// The settings that snapshots are to be taken with, since a snapshot taken with other settings might never be
    /// found or opened. The settings in use stay while any sidecar has them. Otherwise the majority of sidecars
    /// decides, and then the longest-running sidecar.
    pub fn agreed_snapshot_settings(&self) -> Option<String> {
        let all: Vec<_> = self
            .live
            .iter()
            .filter_map(|sidecar| Some((sidecar.snapshot_settings()?, sidecar.started_at.map(Moment::from))))
            .collect();
        let rank = |(settings, started_at): &&(String, _)| {
            let votes = all.iter().filter(|(other, _)| other == settings).count();
            (self.snapshot_settings.as_ref() == Some(settings), votes, Reverse(*started_at))
        };
        all.iter().max_by_key(rank).map(|(settings, _)| settings.clone())
    }
}

impl SidecarIdentity {
    /// Where the sidecar would put a snapshot, and under which key. `None` if it cannot take one.
    pub fn snapshot_settings(&self) -> Option<String> {
        Some(format!("{} with key {}", self.store.as_ref()?, self.secret_key.as_ref()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a sidecar's store, longest running first. `-` is a sidecar with no store.
    fn agreed(stores: &str, in_use: Option<char>) -> Option<char> {
        let sidecar = |(number, store): (usize, char)| SidecarIdentity {
            store: (store != '-').then(|| store.into()),
            secret_key: Some("k".into()),
            started_at: Some(Moment(number as i64).into()),
            ..SidecarIdentity::default()
        };
        let snapshot_settings = in_use.map(|store| format!("{store} with key k"));
        let sidecars = Sidecars { live: stores.chars().enumerate().map(sidecar).collect(), snapshot_settings };
        sidecars.agreed_snapshot_settings()?.chars().next()
    }

    #[test]
    fn the_settings_in_use_win_then_the_most_common_then_the_oldest() {
        assert_eq!(agreed("bba", Some('a')), Some('a'));
        assert_eq!(agreed("abb", Some('c')), Some('b'));
        assert_eq!(agreed("--ab", None), Some('a'));
        assert_eq!(agreed("--", Some('a')), None);
    }
}
