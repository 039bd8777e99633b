//! The labels by which Davit knows its own servers, firewalls and keys.

use davit_hetzner::Labels;
use davit_shared::model::id::Id;

const INSTALLATION: &str = "davit.installation";
const FLEET: &str = "davit.fleet";
/// The label that a server gets when its node first joins, so that even a server with no record is known to
/// have held work.
pub const JOINED: &str = "davit.joined";

pub fn of_installation(installation: &Id) -> Labels {
    Labels::from([(INSTALLATION.into(), installation.to_string())])
}

pub fn of_fleet(installation: &Id, fleet: &Id) -> Labels {
    of_installation(installation).into_iter().chain([(FLEET.into(), fleet.to_string())]).collect()
}

pub fn fleet(labels: &Labels) -> Option<Id> {
    labels.get(FLEET).map(|id| id.as_str().into())
}

pub fn are_ours(labels: &Labels, installation: &Id) -> bool {
    labels.get(INSTALLATION).is_some_and(|id| id == installation.as_str())
}
