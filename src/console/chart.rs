//! The geometry of the overview's charts. Each bar is one unit wide, and a chart is 100 high.

use super::show;
use crate::audit::Status;
use crate::console::views::Bar;

/// From the bottom up.
const STACK: [Status; 7] = [
    Status::Allowed,
    Status::Errored,
    Status::Cancelled,
    Status::Unknown,
    Status::PendingApproval,
    Status::RateLimited,
    Status::Denied,
];

pub(super) struct Chart<'a> {
    /// The value at the top edge.
    pub(super) top: f64,
    pub(super) columns: Vec<Column<'a>>,
}

pub(super) struct Column<'a> {
    pub(super) bar: &'a Bar,
    pub(super) parts: Vec<Part>,
}

pub(super) struct Part {
    pub(super) class: &'static str,
    pub(super) y: f32,
    pub(super) height: f32,
}

impl<'a> Chart<'a> {
    pub(super) fn outcomes(bars: &'a [Bar]) -> Self {
        Self::stacked(bars, 2.0, |bar| STACK.map(|status| (status.into(), bar.count(status) as f64)))
    }

    pub(super) fn latency(bars: &'a [Bar]) -> Self {
        Self::stacked(bars, 1.0, |bar| {
            let [median, slow] = [bar.p50_ms, bar.p95_ms].map(Option::unwrap_or_default);
            [("p50", median), ("p95", slow - median)]
        })
    }

    fn stacked<const N: usize>(bars: &'a [Bar], least: f64, values: impl Fn(&Bar) -> [(&'static str, f64); N]) -> Self {
        let total = |bar| values(bar).iter().map(|(_, value)| value).sum();
        let top = round_up(bars.iter().map(total).fold(least, f64::max));
        let column = |bar| {
            let mut y = 100.0;
            let part = |(class, value): (_, f64)| {
                // One refusal among thousands of calls still shows.
                let height = (100.0 * value / top).max(0.7) as f32;
                y -= height;
                Part { class, y, height }
            };
            Column { bar, parts: values(bar).into_iter().filter(|&(_, value)| value > 0.0).map(part).collect() }
        };
        Self { top, columns: bars.iter().map(column).collect() }
    }
}

impl Column<'_> {
    pub(super) fn summary(&self) -> String {
        let counts = STACK.into_iter().filter(|&status| self.bar.count(status) > 0);
        let counts = counts.map(|status| format!(", {} {}", show::number(self.bar.count(status)), show::words(status)));
        let [median, slow] = [self.bar.p50_ms, self.bar.p95_ms].map(show::duration);
        let times = self.bar.p50_ms.map(|_| format!("; median {median}, 95th percentile {slow}"));
        format!(": {}{}", show::count(self.bar.calls, "call"), counts.chain(times).collect::<String>())
    }
}

/// The next value whose half is round too.
fn round_up(value: f64) -> f64 {
    let unit = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 4.0, 6.0, 8.0].into_iter().map(|step| step * unit).find(|&top| top >= value).unwrap_or(10.0 * unit)
}
