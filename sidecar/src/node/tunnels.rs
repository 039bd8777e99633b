//! How a gateway dials published ports. One on a node's loopback takes SSH, where a channel that is not being read
//! stalls its whole connection. So each has a connection to itself while there are few enough, and they are reused.
//! Past that, only those to the same container share.

use super::connections::{Access, LOGINS_AT_ONCE, in_time};
use super::link::Link;
use super::ssh::{SHARED_BACKLOG, Session};
use super::{KnownNode, Stream};
use davit_shared::id::Id;
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

/// Each is a process on the node.
const SESSIONS_A_NODE: usize = 32;
const KEPT_UNUSED: Duration = Duration::from_secs(300);
/// sshd bans a source that keeps failing to log in.
const FAILURE_MEMORY: Duration = Duration::from_secs(2);
/// Short, since another replica may be tried.
const DIAL_DEADLINE: Duration = Duration::from_secs(3);

/// Whoever uses a session holds it, so its count says how many do.
pub type Lane = Option<Arc<Session>>;

struct Open {
    session: Arc<Session>,
    /// The sandbox or replica that it was last taken for, and when.
    user: Id,
    taken: Instant,
}

impl Open {
    fn is_free(&self) -> bool {
        Arc::strong_count(&self.session) == 1
    }
}

#[derive(Default)]
struct Sessions {
    open: Vec<Open>,
    failure: Option<(String, Instant)>,
}

struct ToNode {
    sessions: Mutex<Sessions>,
    logins: Semaphore,
}

impl ToNode {
    fn sessions(&self) -> std::sync::MutexGuard<'_, Sessions> {
        self.sessions.lock().expect("no holder panics")
    }

    /// One that is free; or the least used of the user's own, if there are to be no more just now.
    fn reuse(&self, user: &Id) -> io::Result<Lane> {
        let Sessions { open, failure } = &mut *self.sessions();
        open.retain(|open| !open.session.is_closed());
        let failure = failure.as_ref().filter(|(_, at)| at.elapsed() < FAILURE_MEMORY);
        let must_share = open.len() >= SESSIONS_A_NODE || failure.is_some();
        let usable = open.iter_mut().filter(|open| open.is_free() || must_share && open.user == *user);
        match (usable.min_by_key(|open| Arc::strong_count(&open.session)), failure) {
            (Some(open), _) => {
                (open.user, open.taken) = (user.clone(), Instant::now());
                Ok(Some(open.session.clone()))
            }
            (None, Some((why, _))) => Err(io::Error::other(why.clone())),
            (None, None) => Ok(None),
        }
    }
}

pub struct Tunnels {
    access: Access,
    nodes: Mutex<HashMap<Id, Arc<ToNode>>>,
}

impl Tunnels {
    pub fn new(access: Access) -> Self {
        Self { access, nodes: Mutex::default() }
    }

    /// The lane is to be kept for as long as the stream.
    pub async fn dial(
        &self,
        user: &Id,
        node: Option<&KnownNode>,
        published: SocketAddr,
    ) -> io::Result<(Box<dyn Stream>, Lane)> {
        let lane = match node {
            _ if !published.ip().is_loopback() => None,
            Some(node) if node.spec.ssh.is_some() => Some(self.session(user, node).await?),
            Some(_) if self.access.serves_local => None,
            _ => return Err(io::Error::other("this gateway has no way to the node's loopback")),
        };
        let link = lane.clone().map_or(Link::Local, Link::Ssh);
        Ok((timeout(DIAL_DEADLINE, link.dial(published)).await??, lane))
    }

    async fn session(&self, user: &Id, node: &KnownNode) -> io::Result<Arc<Session>> {
        let new = || Arc::new(ToNode { sessions: Mutex::default(), logins: Semaphore::new(LOGINS_AT_ONCE) });
        let to_node = self.nodes.lock().expect("no holder panics").entry(node.id.clone()).or_insert_with(new).clone();
        if let Some(session) = to_node.reuse(user)? {
            return Ok(session);
        }
        let _turn = to_node.logins.acquire().await;
        if let Some(session) = to_node.reuse(user)? {
            return Ok(session);
        }
        let target = node.spec.ssh.as_ref().ok_or(io::ErrorKind::NotFound)?;
        match in_time(self.access.log_in(target, node.pin().as_ref(), SHARED_BACKLOG)).await {
            Ok(session) => {
                to_node.sessions().open.push(Open {
                    session: session.clone(),
                    user: user.clone(),
                    taken: Instant::now(),
                });
                Ok(session)
            }
            Err(fault) => {
                to_node.sessions().failure = Some((fault.message.clone(), Instant::now()));
                to_node.reuse(user)?.ok_or_else(|| io::Error::other(fault))
            }
        }
    }

    pub fn close_unused(&self) {
        self.nodes.lock().expect("no holder panics").retain(|_, to_node| {
            let open = &mut to_node.sessions().open;
            open.retain(|open| !open.is_free() || open.taken.elapsed() < KEPT_UNUSED);
            !open.is_empty() || Arc::strong_count(to_node) > 1
        });
    }
}
