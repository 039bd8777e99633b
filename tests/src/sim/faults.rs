//! What is going wrong with one process or one machine, and until when.

use fastrand::Rng;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

#[derive(Clone, Copy, Debug)]
pub enum Disruption {
    /// Nothing gets through.
    CutOff,
    /// What is sent meanwhile arrives when the stall ends.
    Stalled,
    /// A third of calls are carried out and get no answer.
    Lossy,
}

pub struct Disruptions(Mutex<([Option<Instant>; 3], Rng)>);

impl Disruptions {
    pub fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new(([None; 3], Rng::with_seed(seed)))))
    }

    pub fn suffer(&self, disruption: Disruption, span: Duration) {
        self.0.lock().unwrap().0[disruption as usize] = Some(Instant::now() + span);
    }

    pub fn mend(&self) {
        self.0.lock().unwrap().0 = [None; 3];
    }

    fn until(&self, disruption: Disruption) -> Option<Instant> {
        self.0.lock().unwrap().0[disruption as usize].filter(|until| *until > Instant::now())
    }

    pub fn is_cut_off(&self) -> bool {
        self.until(Disruption::CutOff).is_some()
    }

    /// Waits until a stall ends. Answers true if there was a stall.
    pub async fn sit_out_stall(&self) -> bool {
        let Some(until) = self.until(Disruption::Stalled) else { return false };
        sleep_until(until).await;
        true
    }

    pub fn loses_answer(&self) -> bool {
        self.until(Disruption::Lossy).is_some() && self.0.lock().unwrap().1.u8(..3) == 0
    }
}
