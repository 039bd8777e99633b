//! Remembers which registries have answered 429, so that this process does not ask them again too soon.

use crate::locate;
use davit_runtime::Credentials;
use davit_shared::model::spec::Image;
use davit_shared::policy::backoff::Backoff;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;
use tokio::time::Instant;

const BACKOFF: Backoff = Backoff::new(Duration::from_secs(30), LONGEST_PAUSE);
const LONGEST_PAUSE: Duration = Duration::from_secs(30 * 60);

struct Pause {
    /// How many times in a row the registry has answered 429 without saying how long to wait.
    refusals: u32,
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

    /// Unless the registry says how long to wait, the pauses double.
    pub fn pause(&self, retry_after: Option<Duration>) {
        let (mut pauses, now) = (pauses(), Instant::now());
        pauses.retain(|_, pause| pause.until + LONGEST_PAUSE > now);
        let earlier = match pauses.get(self) {
            Some(last) if last.until > now => return,
            last => last.map_or(0, |last| last.refusals),
        };
        let refusals = earlier.saturating_add(retry_after.is_none().into());
        let length = retry_after.unwrap_or(BACKOFF.after(refusals)).min(LONGEST_PAUSE);
        pauses.insert(self.clone(), Pause { refusals, until: now + length });
    }

    pub fn resume(&self) {
        pauses().remove(self);
    }
}
