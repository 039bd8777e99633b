//! One-time tokens, with which machines report to `/v1/join`. Only a token's digest is stored.

use super::node;
use crate::model::refusal::{Refusal, Refused};
use crate::model::time::Moment;
use crate::policy::queue;
use crate::policy::transaction::{Transaction, command, keys, read, to_json};
use serde::{Deserialize, Serialize};

/// A ticket lasts longer than any server is given to join.
const TICKET_MS: u64 = 24 * 3600 * 1000;

/// The join that a token allows.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub name: String,
    /// The node to add, for a user's own machine. A fleet adds its servers' nodes itself.
    pub spec: Option<String>,
}

/// The ticket replaces any other for the same name. Returns when it expires.
pub fn issue(tx: &mut Transaction, digest: &str, name: &str, spec: Option<String>) -> Moment {
    if let Some(earlier) = tx.read(read!["GET", keys::ticket_for(name)]).text() {
        tx.write(command!["DEL", keys::ticket(earlier)]);
    }
    tx.write(command!["SET", keys::ticket_for(name), digest, "PX", TICKET_MS]);
    tx.write(command!["SET", keys::ticket(digest), to_json(&Ticket { name: name.into(), spec }), "PX", TICKET_MS]);
    tx.now.plus_ms(TICKET_MS)
}

pub fn ticket(tx: &Transaction, digest: &str) -> Result<Ticket, Refusal> {
    let why = "the join token is not valid; it works once, for a day, until a newer one is made";
    tx.read(read!["GET", keys::ticket(digest)]).json().ok_or_else(|| Refused::Unauthorized.because(why))
}

pub fn use_up(tx: &mut Transaction, digest: &str) -> Result<Ticket, Refusal> {
    let ticket = ticket(tx, digest)?;
    tx.write(command!["DEL", keys::ticket(digest)]);
    tx.write(command!["DEL", keys::ticket_for(&ticket.name)]);
    Ok(ticket)
}

/// The report is kept under the node's name, since a server may report before its node has been added.
pub fn keep_report(tx: &mut Transaction, name: &str, report: String) {
    tx.write(command!["SET", keys::report(name), report, "PX", TICKET_MS]);
    node::find(tx, name).into_iter().for_each(|node| queue::wake(tx, node));
}
