//! `usable:NODE` has the images that are on a node, each with who may use it: the project that pulled it with a login, or
//! `*`. So one tenant's private image is of no use to another.

use crate::model::id::Id;
use crate::model::record::Project;
use crate::model::vocabulary::Kind;
use crate::policy::queue;
use crate::policy::transaction::{Read, Transaction, command, keys, read};
use serde::Serialize;

const ANYONE: &str = "*";

/// A tenant is identified by its project's id, so that a later project of the same name inherits nothing.
fn tenant(tx: &Transaction, project: &Project) -> String {
    let id = || tx.field(&keys::names(Project::system(), Kind::Project), project.as_str()).text();
    (!project.is_default()).then(id).flatten().unwrap_or_else(|| project.to_string())
}

/// With no project, anyone may use the image.
pub fn note_usable(tx: &mut Transaction, node: &Id, image: &str, project: Option<&Project>) {
    let user = project.map_or(ANYONE.into(), |project| tenant(tx, project));
    tx.write(command!["SADD", keys::usable(node), format!("{user} {image}")]);
}

/// A test that the project may use the image with no pull. `usable` is the word for the node's key.
pub fn usable_test(tx: &Transaction, usable: impl Serialize, image: &str, project: &Project) -> Read {
    Read::at_least(1, [ANYONE, &tenant(tx, project)].map(|user| read!["IS_MEMBER", usable, format!("{user} {image}")]))
}

pub fn forget(tx: &mut Transaction, node: &Id, image: &str) {
    tx.write(command!["ZREM", keys::images(node), image]);
    for entry in tx.read(read!["SMEMBERS", keys::usable(node)]).list() {
        if entry.split_once(' ').is_some_and(|(_, usable)| usable == image) {
            tx.write(command!["SREM", keys::usable(node), entry]);
        }
    }
}

pub fn wake_prepull(tx: &mut Transaction) {
    if tx.read(read!["EXISTS", keys::TEMPLATES]).exists() {
        queue::wake_task(tx, "prepull");
    }
}
