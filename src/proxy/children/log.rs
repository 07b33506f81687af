//! What an upstream's children put in the guard's log: free of secrets, and no more than a budget.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::process::ChildStderr;
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use crate::config::Config;
use crate::proxy::lines::Lines;
use crate::telemetry::count_overload;
use crate::text::inert;

const MINUTE: Duration = Duration::from_secs(60);
const BYTES_A_MINUTE: usize = 256 << 10;
/// About what the log adds to a line: its time and level.
const PREFIX_BYTES: usize = 48;
const MAX_LINE_BYTES: usize = 16 << 10;
const MOST_LINES_OF_KEY: usize = 300;

pub(super) struct UpstreamLog {
    name: String,
    config: Config,
    minute: Mutex<Minute>,
}

struct Minute {
    began: Instant,
    bytes: usize,
    dropped_lines: u64,
}

impl UpstreamLog {
    pub(super) fn new(name: &str, config: &Config) -> Self {
        Self { name: name.into(), config: config.clone(), minute: Minute::begin().into() }
    }

    /// For what a child can cause again and again.
    pub(super) fn warn(&self, text: &str) {
        if self.has_room_for(text) {
            tracing::warn!("{}: {text}", self.name);
        }
    }

    pub(super) async fn copy(self: Arc<Self>, stderr: ChildStderr) {
        let mut lines = Lines::new(stderr, MAX_LINE_BYTES);
        let mut lines_of_key = 0;
        while let Some(line) = lines.next().await {
            // One read can bring thousands of lines, and other tasks need their turn.
            consume_budget().await;
            let Ok(line) = line else {
                self.quote(&format!("(a line of more than {MAX_LINE_BYTES} bytes)"));
                continue;
            };
            // A private key spans lines, and the detector knows only the one with its header.
            let line = String::from_utf8_lossy(&line);
            let marks = |edge| line.contains(edge) && line.contains("PRIVATE KEY");
            if marks("BEGIN") && !marks("END") {
                lines_of_key = MOST_LINES_OF_KEY;
                self.quote("[REDACTED:private-key]");
            } else if lines_of_key > 0 {
                lines_of_key = if marks("END") { 0 } else { lines_of_key - 1 };
            } else {
                self.quote(&line);
            }
        }
    }

    fn quote(&self, line: &str) {
        if self.has_room_for(line) {
            tracing::info!("{}: {}", self.name, inert(&self.config.redactor().text(line)));
        }
    }

    fn has_room_for(&self, line: &str) -> bool {
        let (name, mut minute) = (&self.name, self.minute.lock());
        if minute.began.elapsed() >= MINUTE {
            let Minute { dropped_lines, .. } = std::mem::replace(&mut *minute, Minute::begin());
            if dropped_lines > 0 {
                tracing::warn!("{name}: {dropped_lines} lines were left out of this log");
            }
        }
        minute.bytes = minute.bytes.saturating_add(PREFIX_BYTES + name.len() + line.len());
        if minute.bytes <= BYTES_A_MINUTE {
            return true;
        }
        if minute.dropped_lines == 0 {
            count_overload("child_log");
            tracing::warn!("{name}: its output is left out of this log for up to a minute: there is too much of it");
        }
        minute.dropped_lines += 1;
        false
    }
}

impl Minute {
    fn begin() -> Self {
        Self { began: Instant::now(), bytes: 0, dropped_lines: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_gets_its_budget_each_minute() {
        let log = UpstreamLog::new("up", &Config::from_toml("").unwrap());
        for _ in 0..2 {
            let logged = (0..200_000).filter(|_| log.has_room_for("y")).count();
            assert_eq!(logged, BYTES_A_MINUTE / (PREFIX_BYTES + 3));
            tokio::time::advance(MINUTE).await;
        }
    }
}
