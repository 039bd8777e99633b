//! The control plane's backups. Each is a stream of [pieces](super::pieces) in the folder `backups/TIME-RANDOM`, and
//! holds Redis commands, one to a line, as JSON.

use super::SnapshotStore;
use super::pieces::{self, Pieces, folder_of_manifest};
use crate::volume::CopyError;
use davit_shared::model::id::{Id, random_secret};
use davit_shared::model::record::{FORMAT, Project};
use davit_shared::model::time::{Moment, Timestamp};
use davit_shared::store::{KeyCommand, Position};
use object_store::ObjectMeta;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const BACKUPS: &str = "backups";
const TIME_IN_NAME: &str = "%Y%m%dT%H%M%S%.3fZ";

/// A backup, or the remains of one that was cut short.
#[derive(Clone, Debug)]
pub struct Backup {
    pub installation: Id,
    pub name: String,
    pub begun_at: Moment,
    pub is_whole: bool,
    objects: Vec<ObjectMeta>,
}

#[derive(Serialize, Deserialize)]
pub struct About {
    /// The format of the keys.
    format: u32,
    pub position: Position,
    /// The id of the `DAVIT_SECRET_KEY` that the backup is sealed with.
    pub secret_key: Option<String>,
}

pub struct BackupWriter {
    pub name: String,
    writer: pieces::Writer,
}

pub struct BackupReader {
    pub about: About,
    pieces: Pieces,
    next_piece: u64,
    /// The start of a line that goes on in the next piece.
    unread: Vec<u8>,
}

fn folder(installation: &Id) -> Path {
    Path::from_iter([installation.as_str(), BACKUPS])
}

fn time_of(name: &str) -> Option<Moment> {
    let time = jiff::civil::DateTime::strptime(TIME_IN_NAME, name.split_once('-')?.0).ok()?;
    Some(Timestamp(jiff::tz::Offset::UTC.to_timestamp(time).ok()?).into())
}

impl Backup {
    pub fn bytes(&self) -> u64 {
        self.objects.iter().map(|object| object.size).sum()
    }
}

impl SnapshotStore {
    /// An installation's backups, oldest first.
    pub async fn backups(&self, installation: &Id) -> Result<Vec<Backup>, CopyError> {
        let mut by_name = BTreeMap::<String, Vec<_>>::new();
        for object in self.list(folder(installation)).await? {
            let name = object.location.parts().nth(2).map(|name| name.as_ref().to_owned());
            by_name.entry(name.unwrap_or_default()).or_default().push(object);
        }
        let backup = |(name, objects): (String, Vec<_>)| {
            let is_whole = objects.iter().any(|object| folder_of_manifest(object).is_some());
            Some(Backup { installation: installation.clone(), begun_at: time_of(&name)?, name, is_whole, objects })
        };
        Ok(by_name.into_iter().filter_map(backup).collect())
    }

    pub fn begin_backup(&self, installation: &Id, now: Moment) -> Result<BackupWriter, CopyError> {
        let name = format!("{}-{:.6}", Timestamp::from(now).0.strftime(TIME_IN_NAME), random_secret());
        Ok(BackupWriter { writer: self.write_pieces(folder(installation).join(name.as_str()))?, name })
    }

    /// Makes the backup whole, and answers with its size.
    pub async fn end_backup(&self, mut backup: BackupWriter, position: Position) -> Result<u64, CopyError> {
        backup.writer.flush().await?;
        let about = About { format: FORMAT, position, secret_key: self.key_id().map(Into::into) };
        self.seal_pieces(&backup.writer.pieces, &Project::system(), about).await?;
        Ok(backup.writer.stored_bytes)
    }

    pub async fn open_backup(&self, backup: &Backup) -> Result<BackupReader, CopyError> {
        let folder = folder(&backup.installation).join(backup.name.as_str());
        let (pieces, about): (_, About) = self.open_pieces(folder, &Project::system()).await?;
        if about.format > FORMAT {
            return Err(CopyError::NotConfigured("a later release of Davit took the backup".into()));
        }
        Ok(BackupReader { about, pieces, next_piece: 0, unread: Vec::new() })
    }

    pub async fn erase_backup(&self, backup: Backup) -> Result<(), CopyError> {
        self.erase_pieces(backup.objects).await
    }
}

impl BackupWriter {
    pub async fn write(&mut self, commands: &[KeyCommand]) -> Result<(), CopyError> {
        for command in commands {
            self.writer.write(format!("{}\n", serde_json::json!(command)).as_bytes()).await?;
        }
        Ok(())
    }
}

impl BackupReader {
    /// The commands that end in the next piece. `None` after the last piece.
    pub async fn next(&mut self) -> Result<Option<Vec<KeyCommand>>, CopyError> {
        let Some(piece) = self.pieces.piece(self.next_piece).await? else { return Ok(None) };
        self.next_piece += 1;
        self.unread.extend(piece);
        let rest = self.unread.split_off(self.unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1));
        let lines = std::mem::replace(&mut self.unread, rest);
        let commands: Result<_, _> = serde_json::Deserializer::from_slice(&lines).into_iter().collect();
        commands.map(Some).map_err(|_| CopyError::Corrupt("it has a line that is no command".into()))
    }
}
