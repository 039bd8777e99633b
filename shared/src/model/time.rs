//! Points in time. Whatever decides a lease, a retry or a retention comes from Redis's clock.

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Moment(pub i64);

impl Moment {
    /// The time by the local clock, for where Redis's clock is not available.
    pub fn now() -> Self {
        #[cfg(feature = "simulation")]
        if let Some(now) = crate::simulation::now() {
            return now;
        }
        Self(jiff::Timestamp::now().as_millisecond())
    }

    /// The start of this moment's month, in UTC.
    pub fn start_of_month(self) -> Self {
        const DAY_MS: i64 = 86_400_000;
        let day_of_month = TimeZone::UTC.to_datetime(Timestamp::from(self).0).day();
        Self((self.0.div_euclid(DAY_MS) - i64::from(day_of_month) + 1).max(0) * DAY_MS)
    }

    /// The moment this many milliseconds later.
    pub fn plus_ms(self, millis: u64) -> Self {
        self + Duration::from_millis(millis)
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0 - earlier.0).unwrap_or(0))
    }
}

/// Writes the milliseconds.
impl std::fmt::Display for Moment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::ops::Add<Duration> for Moment {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        let millis = i64::try_from(later.as_millis()).unwrap_or(i64::MAX);
        Self(self.0.saturating_add(millis))
    }
}

/// A time as the API shows it, in RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Timestamp(pub jiff::Timestamp);

impl From<Moment> for Timestamp {
    fn from(moment: Moment) -> Self {
        Self(jiff::Timestamp::from_millisecond(moment.0).unwrap_or(jiff::Timestamp::MAX))
    }
}

impl From<Timestamp> for Moment {
    fn from(time: Timestamp) -> Self {
        Self(time.0.as_millisecond())
    }
}

/// A date alone is its midnight in UTC.
impl std::str::FromStr for Timestamp {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let whole = if text.contains([':', 'T', 't']) { text.to_owned() } else { format!("{text}T00:00:00Z") };
        let form = "must be a date such as 2026-12-01, or a time such as 2026-12-01T08:00:00Z; in a URL, `+` is `%2B`";
        whole.parse().ok().filter(|time| *time >= jiff::Timestamp::UNIX_EPOCH).map(Self).ok_or(form)
    }
}
