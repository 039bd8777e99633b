//! Why a restore has put a resource on hold.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldReason {
    NewerContainer,
    ContainerGone,
    VolumeMoved,
    VolumeMounted,
    MayBeClaimed,
    NodeNotSearched,
}

impl std::fmt::Display for HoldReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::NewerContainer => "it has a container that is newer than the backup",
            Self::ContainerGone => "its container has been removed since the backup",
            Self::VolumeMoved => "its files have moved since the backup",
            Self::VolumeMounted => "a container that is newer than the backup mounts its files",
            Self::MayBeClaimed => "it was in a warm pool, and may have been claimed since the backup",
            Self::NodeNotSearched => "its node could not be searched",
        })
    }
}
