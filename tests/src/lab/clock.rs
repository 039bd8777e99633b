//! The wall clock of one Redis, which a test can move.
//!
//! Davit takes every lease, back-off, time-out and retention from Redis's clock, and keys expire by it too. So moving it
//! lets time pass for every process, with no test hook in the product. `tests/clock` is the half that runs in Redis.

use super::davit_binary;
use davit_shared::model::time::Moment;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

/// Where the file's two numbers begin.
const STOPPED_AT: u64 = 0;
const SKIPPED: u64 = 8;

#[derive(Clone)]
pub struct Clock(Arc<File>);

impl Clock {
    /// Gives `server` a clock that shows the real time until it is moved, and that outlasts a restart.
    pub(super) fn attach(server: &mut Command, path: &Path) -> Self {
        let library = davit_binary().with_file_name("libdavit_clock.so");
        assert!(library.is_file(), "the clock has not been built; run this through make");
        let file = File::create_new(path).unwrap();
        file.set_len(16).unwrap();
        server.env("LD_PRELOAD", library).env("DAVIT_CLOCK", path);
        Self(Arc::new(file))
    }

    pub fn now(&self) -> Moment {
        let (stopped_at, skipped) = (self.read(STOPPED_AT) / 1000, self.read(SKIPPED) / 1000);
        Moment(skipped + if stopped_at == 0 { Moment::now().0 } else { stopped_at })
    }

    /// Jumps ahead. A clock that was running runs on from there.
    pub fn skip(&self, span: Duration) {
        self.write(SKIPPED, self.read(SKIPPED) + i64::try_from(span.as_micros()).unwrap());
    }

    /// Stops the clock at `time`. Blocking commands do not time out on a clock that stands still.
    pub fn stop_at(&self, time: Moment) {
        self.write(SKIPPED, 0);
        self.write(STOPPED_AT, time.0 * 1000);
    }

    fn read(&self, offset: u64) -> i64 {
        let mut micros = [0; 8];
        self.0.read_exact_at(&mut micros, offset).unwrap();
        i64::from_ne_bytes(micros)
    }

    fn write(&self, offset: u64, micros: i64) {
        self.0.write_all_at(&micros.to_ne_bytes(), offset).unwrap();
    }
}
