//! One count: a log of recent calls, and governor's pacing on top of it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use governor::clock::FakeRelativeClock;
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{NotKeyed, StateStore};
use governor::{Quota, RateLimiter};
use serde::{Deserialize, Serialize};

use crate::clock::{DAY, HOUR, MINUTE, Micros, SECOND};
use crate::settings::{Per, RateLimit};

/// Above this limit, calls close in time share an entry and leave the window with the last of
/// them. That bounds the log, and errs only towards refusing.
const MOST_ENTRIES: u32 = 128;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Window {
    /// A time and a number of calls, oldest first.
    calls: VecDeque<(Micros, u32)>,
    total: u32,
    /// When governor's bucket will be full again.
    rested_at: Micros,
    /// When all of this stops mattering.
    pub(super) expires_at: Micros,
}

impl Window {
    /// Counts a call and gives the time that it counts from, or says how long until one fits.
    pub(super) fn take(&mut self, limit: RateLimit, now: Micros) -> Result<Micros, Micros> {
        let length = limit.per.length();
        let now = now.max(self.calls.back().map_or(now, |&(time, _)| time));
        while let Some((_, count)) = self.calls.pop_front_if(|(time, _)| *time + length <= now) {
            self.total -= count;
        }
        if let Some(excess) = self.total.checked_sub(limit.limit.get()) {
            let mut leaving = 0;
            let frees_one = self.calls.iter().find(|(_, count)| {
                leaving += count;
                leaving > excess
            });
            return Err(frees_one.map_or(length, |(time, _)| time + length - now));
        }
        self.pace(limit, now)?;
        let slice = if limit.limit.get() > MOST_ENTRIES { length / Micros::from(MOST_ENTRIES) } else { 1 };
        match self.calls.back_mut() {
            Some((time, count)) if *time / slice == now / slice => (*time, *count) = (now, *count + 1),
            _ => self.calls.push_back((now, 1)),
        }
        self.total += 1;
        self.expires_at = now + length;
        Ok(now)
    }

    /// Forgets a call that was counted at `time` and then did not run.
    pub(super) fn give_back(&mut self, limit: RateLimit, time: Micros) {
        let in_window = self.calls.back().is_some_and(|(latest, _)| *latest < time + limit.per.length());
        if let Some((_, count)) = self.calls.iter_mut().find(|(at, count)| in_window && *at >= time && *count > 0) {
            *count -= 1;
            self.total -= 1;
            self.rested_at -= interval(limit).as_micros() as Micros;
        }
    }

    /// A bucket as large as the limit never refuses what the log admits, so only a smaller one is asked.
    fn pace(&mut self, limit: RateLimit, now: Micros) -> Result<(), Micros> {
        let burst = limit.burst.filter(|burst| *burst < limit.limit);
        let Some(quota) = burst.and_then(|burst| Some(Quota::with_period(interval(limit))?.allow_burst(burst))) else {
            return Ok(());
        };
        // governor measures from its limiter's birth, so a new one sees times relative to now.
        let state = Cell::new(Nanos::from(Duration::from_micros((self.rested_at - now).max(0) as u64)));
        let limiter =
            RateLimiter::<_, _, _, NoOpMiddleware<Nanos>>::new(quota, Lent(&state), FakeRelativeClock::default());
        limiter.check().map_err(|later| later.wait_time_from(Nanos::default()).as_micros() as Micros + 1)?;
        self.rested_at = now + Duration::from(state.get()).as_micros() as Micros;
        Ok(())
    }
}

/// governor's state, kept in a window so that it can be stored and shared with it.
struct Lent<'a>(&'a Cell<Nanos>);

impl StateStore for Lent<'_> {
    type Key = NotKeyed;

    fn measure_and_replace<T, F, E>(&self, _: &NotKeyed, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let (outcome, state) = decide(Some(self.0.get()))?;
        self.0.set(state);
        Ok(outcome)
    }
}

fn interval(limit: RateLimit) -> Duration {
    Duration::from_micros(limit.per.length() as u64) / limit.limit.get()
}

impl Per {
    pub(crate) fn in_words(self) -> &'static str {
        match self {
            Self::Second => "a second",
            Self::Minute => "a minute",
            Self::Hour => "an hour",
            Self::Day => "a day",
        }
    }

    pub(super) fn length(self) -> Micros {
        match self {
            Self::Second => SECOND,
            Self::Minute => MINUTE,
            Self::Hour => HOUR,
            Self::Day => DAY,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn per_minute(limit: u32, burst: Option<u32>) -> RateLimit {
        RateLimit { limit: limit.try_into().unwrap(), per: Per::Minute, burst: burst.map(|n| n.try_into().unwrap()) }
    }

    #[test]
    fn a_burst_is_followed_by_an_even_pace() {
        let (limit, mut window) = (per_minute(60, Some(2)), Window::default());
        assert!(window.take(limit, HOUR).is_ok() && window.take(limit, HOUR).is_ok());
        assert_eq!(window.take(limit, HOUR), Err(SECOND + 1));
        assert!(window.take(limit, HOUR + SECOND).is_ok());
        assert!(window.take(limit, HOUR + SECOND).is_err());
    }

    #[test]
    fn a_call_given_back_costs_nothing() {
        for limit in [per_minute(1, None), per_minute(10, Some(1))] {
            let mut window = Window::default();
            let time = window.take(limit, HOUR).unwrap();
            assert!(window.take(limit, HOUR + 1).is_err());
            window.give_back(limit, time);
            assert!(window.take(limit, HOUR + 2).is_ok());
        }
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn no_window_holds_more_than_the_limit_and_the_wait_is_enough(
            limit in prop_oneof![1u32..10, 129u32..200],
            gaps in prop::collection::vec(prop_oneof![40 => 0..200_000i64, 1 => 0..MINUTE], 600),
        ) {
            let (rate, mut window, mut now, mut admitted) = (per_minute(limit, None), Window::default(), HOUR, Vec::new());
            for gap in gaps {
                now += gap;
                if let Err(wait) = window.take(rate, now) {
                    prop_assert!(0 < wait && wait <= MINUTE);
                    now += wait;
                    prop_assert!(window.take(rate, now).is_ok());
                }
                admitted.push(now);
                prop_assert!(window.calls.len() <= MOST_ENTRIES as usize + 2);
            }
            prop_assert!(admitted.windows(limit as usize + 1).all(|run| run[limit as usize] - run[0] >= MINUTE));
        }
    }
}
