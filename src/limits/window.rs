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

/// A lease is this part of the limit, so only a limit in the thousands has any.
const LEASE_PARTS: u32 = 1024;
/// Leased calls leave the window late, so they may fill only this part of it.
const LEASED_PARTS: u32 = 32;
/// How far one replica's clock may be behind another's. Any further, and it has been set back.
const SKEW: Micros = 5 * SECOND;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Window {
    /// A time and a number of calls, oldest first.
    calls: VecDeque<(Micros, u32)>,
    total: u32,
    /// The latest time that any process has read from its clock.
    #[serde(default)]
    latest: Micros,
    /// When governor's bucket will be full again.
    rested_at: Micros,
    /// When all of this stops mattering.
    pub(super) expires_at: Micros,
}

/// Calls that a window counts as made at `time`. More than one is a lease: any of them may be made until then.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Counted {
    pub(super) time: Micros,
    pub(super) calls: u32,
}

impl Window {
    /// Counts a call, or says how long until one fits.
    pub(super) fn take(&mut self, limit: RateLimit, now: Micros) -> Result<Counted, Micros> {
        let (length, now) = (limit.per.length(), self.advance(limit, now));
        if let Some(excess) = self.total.checked_sub(limit.limit.get()) {
            let mut leaving = 0;
            let frees_one = self.calls.iter().find(|(_, count)| {
                leaving += count;
                leaving > excess
            });
            return Err(frees_one.map_or(length, |(time, _)| time + length - now));
        }
        self.pace(limit, now)?;
        Ok(self.count(limit, Counted { time: now, calls: 1 }))
    }

    /// The same, with many calls counted ahead while the caller is far from its limit.
    pub(super) fn take_lease(&mut self, limit: RateLimit, now: Micros) -> Result<Counted, Micros> {
        let (most, now) = (limit.limit.get(), self.advance(limit, now));
        let (calls, is_paced) = (most / LEASE_PARTS, limit.burst.is_some_and(|burst| burst < limit.limit));
        if calls < 2 || is_paced || self.total.saturating_add(calls) > most / LEASED_PARTS {
            return self.take(limit, now);
        }
        Ok(self.count(limit, Counted { time: now + limit.per.length().min(MINUTE), calls }))
    }

    /// Forgets calls that were counted and then not made.
    pub(super) fn give_back(&mut self, limit: RateLimit, Counted { time, calls }: Counted) {
        let in_window = self.latest < time + limit.per.length();
        if let Some((_, count)) = self.calls.iter_mut().find(|(at, count)| in_window && *at >= time && *count >= calls)
        {
            *count -= calls;
            self.total = self.total.saturating_sub(calls);
            self.rested_at -= interval(limit).as_micros() as Micros;
        }
    }

    /// Lets calls leave the window, and gives the time to go by.
    fn advance(&mut self, limit: RateLimit, now: Micros) -> Micros {
        // The calls from before the clock was set back count as made now, and not for as long as the step was.
        if self.latest > now + SKEW || self.calls.back().is_some_and(|&(time, _)| time > now + MINUTE + SKEW) {
            self.calls.iter_mut().for_each(|(time, _)| *time = now.min(*time));
            (self.latest, self.rested_at, self.expires_at) = (now, self.rested_at.min(now), now + limit.per.length());
        }
        self.latest = self.latest.max(now);
        while let Some((_, count)) = self.calls.pop_front_if(|(time, _)| *time + limit.per.length() <= self.latest) {
            self.total = self.total.saturating_sub(count);
        }
        self.latest
    }

    fn count(&mut self, limit: RateLimit, counted @ Counted { time, calls }: Counted) -> Counted {
        let length = limit.per.length();
        let slice = if limit.limit.get() > MOST_ENTRIES { length / Micros::from(MOST_ENTRIES) } else { 1 };
        let place = self.calls.partition_point(|(at, _)| at / slice < time / slice);
        match self.calls.get_mut(place) {
            Some((at, count)) if *at / slice == time / slice => (*at, *count) = (time.max(*at), *count + calls),
            _ => self.calls.insert(place, (time, calls)),
        }
        self.total += calls;
        self.expires_at = self.expires_at.max(time + length);
        counted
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
            let counted = window.take(limit, HOUR).unwrap();
            assert!(window.take(limit, HOUR + 1).is_err());
            window.give_back(limit, counted);
            assert!(window.take(limit, HOUR + 2).is_ok());
        }
    }

    #[test]
    fn a_clock_that_is_set_back_neither_frees_nor_locks_out_a_caller() {
        let (limit, mut window) = (per_minute(1, None), Window::default());
        window.take(limit, 400 * DAY).unwrap();
        assert_eq!(window.take(limit, HOUR), Err(MINUTE));
        assert!(window.take(limit, HOUR + MINUTE).is_ok());
    }

    #[test]
    fn a_lease_counts_until_its_last_call_could_have_left_the_window() {
        let (limit, mut window) = (per_minute(4096, None), Window::default());
        let taken = Vec::from_iter(std::iter::from_fn(|| window.take_lease(limit, HOUR).ok()));
        assert_eq!(taken.iter().map(|counted| counted.calls).sum::<u32>(), 4096);
        assert_eq!(taken[0], Counted { time: HOUR + MINUTE, calls: 4 });
        assert_eq!(std::iter::from_fn(|| window.take(limit, HOUR + MINUTE).ok()).count(), 4096 - 128);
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
