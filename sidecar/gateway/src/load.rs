//! The mean of a route's requests in flight, which `autoscale` follows. Each request counts for as long as it lasts, so a
//! burst of quick requests is not taken for a lasting load.

use std::sync::Mutex;
use std::time::Duration;
use tokio::time::Instant;

/// How often a route's load is reported while it has any.
pub const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// A mean over less time than this is mostly noise.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

struct Period {
    began: Instant,
    counted_until: Instant,
    request_seconds: f64,
}

impl Period {
    fn from(began: Instant) -> Self {
        Self { began, counted_until: began, request_seconds: 0.0 }
    }

    fn count(&mut self, in_flight: usize, now: Instant) {
        self.request_seconds += in_flight as f64 * (now - self.counted_until).as_secs_f64();
        self.counted_until = now;
    }
}

#[derive(Default)]
pub struct Load {
    /// A period begins with its first request, so that the quiet before it does not hide a rise.
    period: Mutex<Option<Period>>,
    /// A mean whose report failed. It stands in until there is a newer one, so that no report makes a load look gone.
    unsent: Mutex<Option<f64>>,
}

impl Load {
    /// Called when a request begins or ends, with how many were in flight until then.
    pub fn count(&self, in_flight: usize) {
        let (mut period, now) = (self.period.lock().expect("no holder panics"), Instant::now());
        period.get_or_insert_with(|| Period::from(now)).count(in_flight, now);
    }

    /// Whether there are requests that no mean has covered yet.
    pub fn is_unreported(&self) -> bool {
        self.period.lock().expect("no holder panics").is_some()
    }

    /// Ends the period, unless it is still too short.
    pub fn take_mean(&self, in_flight: usize) -> Option<f64> {
        let (mut current, now) = (self.period.lock().expect("no holder panics"), Instant::now());
        let ended = current.take_if(|period| now - period.began >= SHORTEST_PERIOD);
        if in_flight > 0 {
            current.get_or_insert_with(|| Period::from(now));
        }
        let mean = ended.map(|mut period| {
            period.count(in_flight, now);
            period.request_seconds / (now - period.began).as_secs_f64()
        });
        mean.or(self.unsent.lock().expect("no holder panics").take())
    }

    pub fn put_back(&self, mean: Option<f64>) {
        *self.unsent.lock().expect("no holder panics") = mean;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::time::advance;

    #[tokio::test(start_paused = true)]
    async fn each_request_counts_for_as_long_as_it_lasts() {
        let (load, half) = (Load::default(), Duration::from_millis(500));
        advance(100 * half).await;
        (0..4).for_each(|in_flight| load.count(in_flight));
        advance(half).await;
        assert_eq!(load.take_mean(4), None);
        (2..=4).rev().for_each(|in_flight| load.count(in_flight));
        advance(3 * half).await;
        assert_eq!(load.take_mean(1), Some(1.75));
        load.put_back(Some(1.75));
        assert_eq!([load.take_mean(1), load.take_mean(1)], [Some(1.75), None]);

        // A request that stays in flight counts in each period.
        advance(2 * half).await;
        load.count(1);
        advance(2 * half).await;
        assert_eq!((load.take_mean(0), load.is_unreported()), (Some(0.5), false));
    }
}
