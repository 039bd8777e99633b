//! Copies all that Redis holds while it is in use, and fills an empty Redis from such a copy.

use super::script::script;
use super::{Error, Refused, Store};
use crate::model::id::{Id, random_secret};
use crate::model::record::FORMAT;
use crate::model::time::Moment;
use crate::policy::restore;
use crate::policy::transaction::{Command, Transaction, command, keys, read};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::VecDeque;

/// How long a dump keeps its lock between two steps.
const LOCK_MS: u64 = 60_000;
const FEWEST_CHANGES: u64 = 500;
const FIRST_PAGE: &str = "0";

/// A Redis command that makes a part of one key. Its second word is the key's name, with no prefix.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyCommand(Vec<String>);

/// Where an installation stood at one instant.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub at: Moment,
    /// This rises with each event and each new record.
    pub sequence: u64,
}

#[derive(Deserialize)]
struct Scanned {
    cursor: String,
    #[serde(default)]
    names: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    commands: Vec<KeyCommand>,
    count: usize,
    cursor: Option<String>,
    left: u64,
    sequence: u64,
}

pub enum DumpStep {
    More(Vec<KeyCommand>),
    /// The last commands, and the instant that the whole dump is of.
    End(Vec<KeyCommand>, Position),
}

/// A dump that is under way. `lua/dump.lua` explains how it comes to be of one instant.
pub struct Dump<'a> {
    store: &'a Store,
    token: String,
    replication_id: Option<String>,
    /// `None` once all the keys have been listed.
    scan_cursor: Option<String>,
    /// The keys that are listed and not yet read, each with the cursor of its next page.
    unread: VecDeque<(String, String)>,
    changes_at_once: u64,
    changes_left: u64,
}

impl Dump<'_> {
    async fn step<T: DeserializeOwned>(&self, mut step: Value) -> Result<(T, Moment), Error> {
        step["token"] = json!(self.token);
        step["lock_ms"] = json!(LOCK_MS);
        let reply = self.store.run(None, script!("dump"), step, &[]).await?;
        Ok((reply.value()?, reply.now))
    }

    pub async fn next(&mut self) -> Result<DumpStep, Error> {
        while let Some(cursor) = self.scan_cursor.as_ref().filter(|_| self.unread.is_empty()) {
            let (Scanned { cursor, names }, _) = self.step(json!({"scan": cursor})).await?;
            self.scan_cursor = (cursor != FIRST_PAGE).then_some(cursor);
            self.unread.extend(names.into_iter().map(|name| (name, FIRST_PAGE.into())));
        }
        if self.unread.is_empty() {
            return self.catch_up().await;
        }
        let (Page { commands, count, cursor, .. }, _) = self.step(json!({"read": self.unread})).await?;
        self.unread.drain(..count);
        if let Some(((_, next), cursor)) = self.unread.front_mut().zip(cursor) {
            *next = cursor;
        }
        Ok(DumpStep::More(commands))
    }

    async fn catch_up(&mut self) -> Result<DumpStep, Error> {
        let (Page { commands, left, sequence, .. }, at) = self.step(json!({"catch_up": self.changes_at_once})).await?;
        if left > 0 {
            // Each step takes more until the dump gains on the writers.
            if left >= std::mem::replace(&mut self.changes_left, left) {
                self.changes_at_once *= 2;
            }
            return Ok(DumpStep::More(commands));
        }
        if self.store.replication_id().await? != self.replication_id {
            return Err(Error::Refused(Refused::Interrupted.because("Redis restarted or failed over meanwhile")));
        }
        Ok(DumpStep::End(commands, Position { at, sequence }))
    }

    /// Spares the writers from noting their changes until the lock expires.
    pub async fn abandon(self) {
        _ = self.step::<()>(json!({"abandon": true})).await;
    }
}

/// A Redis that is being filled from a dump. It refuses every other process until it is [opened](Self::open).
pub struct Loading {
    store: Store,
    /// What the format's key holds meanwhile. A later restore replaces it, and so stops this one.
    mark: String,
}

impl Loading {
    /// A store that works although Redis is not yet open.
    pub fn store(&self) -> &Store {
        &self.store
    }

    async fn write(&self, rule: impl Fn(&mut Transaction) + Sync) -> Result<(), Error> {
        let fenced = |tx: &mut Transaction| match tx.read(read!["FORMAT"]).as_str() == self.mark {
            true => {
                rule(tx);
                Ok(())
            }
            false => Err(Refused::Interrupted.because("another restore has begun, or Redis was emptied again")),
        };
        self.store.transact(fenced).await
    }

    pub async fn load(&self, commands: &[KeyCommand]) -> Result<(), Error> {
        self.write(|tx| commands.iter().for_each(|KeyCommand(words)| tx.write(Command(words.clone())))).await
    }

    async fn delete_all(&self) -> Result<(), Error> {
        let mut cursor = FIRST_PAGE.to_owned();
        loop {
            let scan = json!({"scan": cursor, "ignores_format": true});
            let scanned: Scanned = self.store.run(None, script!("dump"), scan, &[]).await?.value()?;
            self.write(|tx| scanned.names.iter().for_each(|name| tx.write(command!["DEL", name]))).await?;
            cursor = scanned.cursor;
            if cursor == FIRST_PAGE {
                return Ok(());
            }
        }
    }

    /// Lets the other processes in. The restore is then pending, until it is [finished](Store::finish_restore).
    pub async fn open(self, backup_at: Moment) -> Result<(), Error> {
        self.write(|tx| {
            restore::begin(tx, backup_at);
            tx.write(command!["SET", keys::FORMAT, FORMAT]);
            tx.write(command!["hint"]);
        })
        .await
    }
}

impl Store {
    async fn replication_id(&self) -> Result<Option<String>, Error> {
        self.query(|tx| Ok(tx.replication_id())).await
    }

    /// The installation's id and position. `None` while it has nothing that a user made, and so nothing to back up.
    pub async fn position(&self) -> Result<Option<(Id, Position)>, Error> {
        self.query(|tx| {
            let installation = tx.field(keys::META, "installation").text().filter(|_| !restore::is_empty(tx));
            let position = Position { at: tx.now, sequence: tx.field(keys::META, "sequence").number() as u64 };
            Ok(installation.map(|id| (id.as_str().into(), position)))
        })
        .await
    }

    /// `None` while another dump is under way.
    pub async fn begin_dump(&self) -> Result<Option<Dump<'_>>, Error> {
        let dump = Dump {
            store: self,
            token: random_secret(),
            replication_id: self.replication_id().await?,
            scan_cursor: Some(FIRST_PAGE.into()),
            unread: VecDeque::new(),
            changes_at_once: FEWEST_CHANGES,
            changes_left: u64::MAX,
        };
        let (has_begun, _): (bool, _) = dump.step(json!({"begin": true})).await?;
        Ok(has_begun.then_some(dump))
    }

    /// Takes over a Redis that holds nothing which a user made, or only a restore that was stopped. `None` for any other.
    pub async fn begin_loading(&self) -> Result<Option<Loading>, Error> {
        let store = Self { ignores_format: true, cache: Default::default(), ..self.clone() };
        let loading = Loading { store, mark: format!("restoring {}", random_secret()) };
        // An ACL that bars the scan must fail the restore before that has shut the other processes out.
        loading.store.run(None, script!("dump"), json!({"scan": FIRST_PAGE, "ignores_format": true}), &[]).await?;
        let take_over = |tx: &mut Transaction| {
            let may = match tx.read(read!["FORMAT"]).text() {
                Some(format) if format != FORMAT.to_string() => format.starts_with("restoring"),
                _ => restore::is_empty(tx),
            };
            if may {
                tx.write(command!["SET", keys::FORMAT, loading.mark]);
            }
            Ok(may)
        };
        if !loading.store.transact(take_over).await? {
            return Ok(None);
        }
        loading.delete_all().await?;
        Ok(Some(loading))
    }
}
