//! How a gateway dials published ports. A port on a node's loopback is reached through SSH.
//!
//! A stream that has an SSH connection to itself goes at its reader's pace, but costs the node a process. So only the
//! first few get one. The rest share connections, on which the gateway keeps what a slow reader has yet to take.

use davit_runtime::{KnownNode, LOGINS_AT_ONCE, Stream};
use davit_shared::model::id::Id;
use davit_ssh::{Access, Link, OWN_BACKLOG, SHARED_BACKLOG, Session, in_time};
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

/// Requests and tunnels are counted apart, so that idle WebSockets leave connections for downloads.
const OWN_FOR_REQUESTS: usize = 32;
const OWN_FOR_TUNNELS: usize = 16;
/// Each stream is an open file of one sshd process, which usually may have 1,024.
pub const STREAMS_A_SHARED_SESSION: usize = 250;
pub const KEPT_UNUSED: Duration = Duration::from_secs(300);
/// sshd bans a source that keeps failing to log in.
pub const FAILURE_MEMORY: Duration = Duration::from_secs(2);
/// The deadline for a dial is short, since another replica may be tried.
const DIAL_DEADLINE: Duration = Duration::from_secs(3);

/// The SSH session that a stream runs over, if any. Each stream's user holds the session, so the `Arc`'s count says how
/// many use it.
pub type SessionGuard = Option<Arc<Session>>;

/// What a connection to a container is to carry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    /// HTTP/1.1 requests, one after another.
    Requests,
    /// A WebSocket or a TCP connection, which may stay open for days.
    Tunnel,
    /// HTTP/2, which paces each stream itself and is always read.
    Http2,
}

struct Open {
    session: Arc<Session>,
    /// The traffic that the session was last taken for, or `None` if the session is shared.
    own_for: Option<Traffic>,
    /// The sandbox or replica that the session was last taken for.
    user: Id,
    taken: Instant,
}

impl Open {
    fn streams(&self) -> usize {
        Arc::strong_count(&self.session) - 1
    }
}

#[derive(Default)]
struct Sessions {
    open: Vec<Open>,
    failure: Option<(String, Instant)>,
}

enum Choice {
    Reuse(Arc<Session>),
    LogIn { own_for: Option<Traffic> },
}

impl Sessions {
    /// A container with no session of its own may always have one, so that another container's clients cannot take them
    /// all.
    fn may_have_own(&self, user: &Id, traffic: Traffic) -> bool {
        let limit = match traffic {
            Traffic::Requests => OWN_FOR_REQUESTS,
            Traffic::Tunnel => OWN_FOR_TUNNELS,
            Traffic::Http2 => return false,
        };
        let in_use = || self.open.iter().filter(|open| open.own_for == Some(traffic) && open.streams() > 0);
        in_use().count() < limit || in_use().all(|open| open.user != *user)
    }

    fn take(&mut self, user: &Id, own_for: Option<Traffic>) -> Option<Choice> {
        let open = self.open.iter_mut().find(|open| match own_for {
            Some(_) => open.own_for.is_some() && open.streams() == 0,
            None => open.own_for.is_none() && open.streams() < STREAMS_A_SHARED_SESSION,
        })?;
        open.own_for = own_for;
        open.user = user.clone();
        open.taken = Instant::now();
        Some(Choice::Reuse(open.session.clone()))
    }

    /// Just after a login has failed, a stream makes do with any session that is not full.
    fn choose(&mut self, user: &Id, traffic: Traffic) -> io::Result<Choice> {
        self.open.retain(|open| !open.session.is_closed());
        let own_for = self.may_have_own(user, traffic).then_some(traffic);
        match (self.take(user, own_for), self.failure.clone().filter(|(_, at)| at.elapsed() < FAILURE_MEMORY)) {
            (Some(choice), _) => Ok(choice),
            (None, None) => Ok(Choice::LogIn { own_for }),
            (None, Some((why, _))) => {
                self.take(user, None).or_else(|| self.take(user, Some(traffic))).ok_or_else(|| io::Error::other(why))
            }
        }
    }
}

struct ToNode {
    sessions: Mutex<Sessions>,
    logins: Semaphore,
}

impl ToNode {
    fn sessions(&self) -> std::sync::MutexGuard<'_, Sessions> {
        self.sessions.lock().expect("no holder panics")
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

    /// The caller must keep the lane for as long as it keeps the stream.
    pub async fn dial(
        &self,
        user: &Id,
        node: Option<&KnownNode>,
        published: SocketAddr,
        traffic: Traffic,
    ) -> io::Result<(Box<dyn Stream>, SessionGuard)> {
        let session_guard = match node {
            _ if !published.ip().is_loopback() => None,
            Some(node) if node.spec.ssh.is_some() => Some(self.session(user, node, traffic).await?),
            Some(_) if self.access.serves_local => None,
            _ => return Err(io::Error::other("this gateway has no way to the node's loopback")),
        };
        let link = session_guard.clone().map_or(Link::Local, Link::Ssh);
        Ok((timeout(DIAL_DEADLINE, link.dial(published)).await??, session_guard))
    }

    async fn session(&self, user: &Id, node: &KnownNode, traffic: Traffic) -> io::Result<Arc<Session>> {
        let new = || Arc::new(ToNode { sessions: Mutex::default(), logins: Semaphore::new(LOGINS_AT_ONCE) });
        let to_node = self.nodes.lock().expect("no holder panics").entry(node.id.clone()).or_insert_with(new).clone();
        let choose = || to_node.sessions().choose(user, traffic);
        if let Choice::Reuse(session) = choose()? {
            return Ok(session);
        }
        let _turn = to_node.logins.acquire().await;
        let target = node.spec.ssh.as_ref().ok_or(io::ErrorKind::NotFound)?;
        loop {
            let own_for = match choose()? {
                Choice::Reuse(session) => return Ok(session),
                Choice::LogIn { own_for } => own_for,
            };
            let backlog = if own_for.is_some() { OWN_BACKLOG } else { SHARED_BACKLOG };
            match in_time(self.access.log_in(target, node.known_host(), backlog)).await {
                Ok(session) => {
                    let open = Open { session: session.clone(), own_for, user: user.clone(), taken: Instant::now() };
                    to_node.sessions().open.push(open);
                    return Ok(session);
                }
                Err(fault) => to_node.sessions().failure = Some((fault.message, Instant::now())),
            }
        }
    }

    pub fn close_unused(&self) {
        self.nodes.lock().expect("no holder panics").retain(|_, to_node| {
            let open = &mut to_node.sessions().open;
            open.retain(|open| open.streams() > 0 || open.taken.elapsed() < KEPT_UNUSED);
            !open.is_empty() || Arc::strong_count(to_node) > 1
        });
    }
}
