//! Remembers which registries have answered 429, so that this process does not ask them again too soon.

use crate::registry::locate;
use davit_runtime::Credentials;
use davit_shared::model::spec::Image;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(30 * 60);

struct Pause {
    length: Duration,
    until: Instant,
}

/// A registry gives each login an allowance of its own.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allowance([u8; 32]);

fn pauses() -> MutexGuard<'static, BTreeMap<Allowance, Pause>> {
    static PAUSES: Mutex<BTreeMap<Allowance, Pause>> = Mutex::new(BTreeMap::new());
    PAUSES.lock().expect("no holder panics")
}

impl Allowance {
    pub fn of(image: &Image, credentials: Option<&Credentials>) -> Self {
        let login = credentials.map(|login| format!("{}:{}", login.user, login.password)).unwrap_or_default();
        Self(blake3::hash(format!("{} {login}", locate(image).0).as_bytes()).into())
    }

    pub fn is_paused(&self) -> bool {
        pauses().get(self).is_some_and(|pause| pause.until > Instant::now())
    }

    /// Unless the registry says how long to wait, each pause is twice the one before.
    pub fn pause(&self, retry_after: Option<Duration>) {
        let (mut pauses, now) = (pauses(), Instant::now());
        pauses.retain(|_, pause| pause.until + LONGEST_PAUSE > now);
        let doubled = match pauses.get(self) {
            Some(last) if last.until > now => return,
            Some(last) => FIRST_PAUSE.max(last.length * 2),
            None => FIRST_PAUSE,
        };
        let length = retry_after.unwrap_or(doubled).min(LONGEST_PAUSE);
        pauses.insert(self.clone(), Pause { length, until: now + length });
    }

    pub fn resume(&self) {
        pauses().remove(self);
    }
}
