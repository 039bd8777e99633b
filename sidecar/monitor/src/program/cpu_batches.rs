//! CPU time on its way to a sidecar. A batch is kept until it is known to be stored, and has an id, so it counts once.

use davit_monitor::CpuBatch;
use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

/// A sidecar stores a batch in one write.
const RESOURCES_AT_ONCE: usize = 100;
/// A running resource that has used less than this waits for a later batch, so that idle ones cost Redis little.
const LEAST_MICROSECONDS: u64 = 100_000;

#[derive(Default)]
pub struct CpuBatches {
    microseconds: BTreeMap<String, u64>,
    given: Option<CpuBatch>,
}

impl CpuBatches {
    pub fn add(&mut self, resource: &str, microseconds: u64) {
        *self.microseconds.entry(resource.into()).or_default() += microseconds;
    }

    pub fn collect(&mut self, stored: Option<&str>, is_running: impl Fn(&str) -> bool) -> Option<CpuBatch> {
        self.given.take_if(|batch| Some(batch.id.as_str()) == stored);
        if self.given.is_none() {
            let due =
                self.microseconds.extract_if(.., |resource, used| *used >= LEAST_MICROSECONDS || !is_running(resource));
            let milliseconds =
                BTreeMap::from_iter(due.take(RESOURCES_AT_ONCE).map(|(it, used)| (it, (used + 500) / 1000)));
            let id = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().to_string();
            self.given = (!milliseconds.is_empty()).then_some(CpuBatch { id, milliseconds });
        }
        self.given.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_given_again_until_it_is_stored_and_small_amounts_wait_for_their_run_to_end() {
        let mut batches = CpuBatches::default();
        [("busy", 250_000), ("idle", 3000)].into_iter().for_each(|(resource, used)| batches.add(resource, used));
        let first = batches.collect(None, |_| true).unwrap();
        assert_eq!(first.milliseconds, [("busy".into(), 250)].into());
        batches.add("busy", 100_000);
        assert_eq!(batches.collect(Some("another"), |_| true).as_ref(), Some(&first));
        let second = batches.collect(Some(&first.id), |_| false).unwrap();
        assert_eq!(second.milliseconds, [("busy".into(), 100), ("idle".into(), 3)].into());
        assert_eq!(batches.collect(Some(&second.id), |_| false), None);
    }
}
