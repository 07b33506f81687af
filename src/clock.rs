//! Time, as an input.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;

/// Microseconds since 1970, or a span of them. Every database reads these back unchanged.
pub(crate) type Micros = i64;

pub(crate) const SECOND: Micros = 1_000_000;
pub(crate) const MINUTE: Micros = 60 * SECOND;
pub(crate) const HOUR: Micros = 60 * MINUTE;
pub(crate) const DAY: Micros = 24 * HOUR;

#[derive(Clone)]
pub(crate) struct Clock(Arc<dyn Fn() -> SystemTime + Send + Sync>);

impl Clock {
    pub(crate) fn new(now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    pub(crate) fn now(&self) -> Micros {
        (self.0)().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as Micros)
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::new(SystemTime::now)
    }
}

/// Whether `time` is further in the future than replicas' clocks differ. The clock has then been set back since.
pub(crate) fn is_ahead(time: Micros, now: Micros) -> bool {
    time > now.saturating_add(MINUTE)
}

/// Whether it is less than `span` since `time`. After the clock is set back, nothing earlier counts as recent.
pub(crate) fn is_recent(time: Micros, span: Micros, now: Micros) -> bool {
    now.abs_diff(time) < span.unsigned_abs()
}

pub(crate) fn seconds(count: u32) -> Micros {
    Micros::from(count) * SECOND
}

pub(crate) fn timestamp(time: Micros) -> Timestamp {
    Timestamp::from_microsecond(time).unwrap_or(Timestamp::MAX)
}
