use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use crate::audit::Status;
use crate::audit::tally::{Share, Tally, widened};
use crate::clock::{self, HOUR, MINUTE, Micros};
use crate::error::Result;
use crate::guard::Guard;

const MOST_RANKED: usize = 8;

/// How far back an overview looks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumIter)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Range {
    Hour,
    #[default]
    Day,
    Week,
}

#[derive(Debug, Serialize)]
pub(crate) struct Overview {
    pub(crate) range: Range,
    #[serde(flatten)]
    pub(crate) whole: Bar,
    pub(crate) bars: Vec<Bar>,
    pub(crate) agents: Vec<Ranked>,
    pub(crate) tools: Vec<Ranked>,
    /// Set while calls from this time on are still being counted.
    pub(crate) counted_until: Option<Timestamp>,
}

/// The calls between two times.
#[derive(Debug, Serialize)]
pub(crate) struct Bar {
    pub(crate) since: Timestamp,
    pub(crate) until: Timestamp,
    pub(crate) calls: u64,
    pub(crate) statuses: BTreeMap<Status, u64>,
    /// Refusals besides these, which came too fast to get a record each.
    pub(crate) unrecorded: u64,
    pub(crate) p50_ms: Option<f64>,
    pub(crate) p95_ms: Option<f64>,
    pub(crate) p99_ms: Option<f64>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Ranked {
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) share: Share,
}

impl Guard {
    pub(crate) async fn overview(&self, range: Range) -> Result<Overview> {
        let (stored_width, width, count) = match range {
            Range::Hour => (MINUTE, MINUTE, 60),
            Range::Day => (HOUR, HOUR, 24),
            Range::Week => (HOUR, 4 * HOUR, 42),
        };
        let now = self.store().clock.now();
        let end = now - now % width + width;
        let start = end - count * width;
        self.trail().flush().await?;
        let (tallies, counted_until) = self.trail().tallies(stored_width, start).await?;
        let (mut tallies, mut whole) = (widened(&tallies, width), Tally::default());
        let bars = (0..count).map(|position| start + position * width).map(|since| {
            let tally = tallies.remove(&since).unwrap_or_default();
            whole.add(&tally);
            Bar::new(since, since + width, &tally)
        });
        Ok(Overview {
            range,
            bars: bars.collect(),
            whole: Bar::new(start, end, &whole),
            agents: busiest(whole.agents),
            tools: busiest(whole.tools),
            counted_until: counted_until.map(clock::timestamp),
        })
    }

    /// Brings the overview's counts nearer to the present, and says whether they have reached it.
    pub(crate) async fn advance_overview(&self) -> Result<bool> {
        self.trail().tally_step().await
    }
}

impl Bar {
    pub(crate) fn count(&self, status: Status) -> u64 {
        self.statuses.get(&status).copied().unwrap_or_default()
    }

    fn new(since: Micros, until: Micros, tally: &Tally) -> Self {
        let unknown = tally.calls.saturating_sub(tally.statuses.values().sum());
        let count =
            |status| if status == Status::Unknown { unknown } else { *tally.statuses.get(&status).unwrap_or(&0) };
        let [p50_ms, p95_ms, p99_ms] = [50, 95, 99].map(|percent| percentile(&tally.durations, percent));
        Self {
            since: clock::timestamp(since),
            until: clock::timestamp(until),
            calls: tally.calls,
            unrecorded: tally.unrecorded,
            statuses: Status::iter().map(|status| (status, count(status))).collect(),
            p50_ms,
            p95_ms,
            p99_ms,
        }
    }
}

fn percentile(durations: &BTreeMap<Micros, u64>, percent: u64) -> Option<f64> {
    let (rank, mut seen) = ((durations.values().sum::<u64>() * percent).div_ceil(100), 0);
    let reaches = |count: u64| {
        seen += count;
        seen >= rank
    };
    let position = durations.values().copied().position(reaches)?;
    durations.keys().nth(position).map(|&micros| micros as f64 / 1000.0)
}

fn busiest(shares: BTreeMap<String, Share>) -> Vec<Ranked> {
    let mut ranked: Vec<_> = shares.into_iter().map(|(name, share)| Ranked { name, share }).collect();
    ranked.sort_by_key(|entry| std::cmp::Reverse(entry.share.calls));
    ranked.truncate(MOST_RANKED);
    ranked
}
