//! `reload`: confirms to the running guards that a saved config is whole.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::arguments::Operator;
use super::output::count;
use super::{Failure, Options, Outcome};
use crate::Guard;
use crate::config::Needs;
use crate::guard::drift::{Drift, file_digest};

/// A guard has noticed a save by then, so that a script can save and confirm in one line.
const NOTICE: Duration = Duration::from_secs(1);
/// How long the guards get to act on the confirmation.
const PATIENCE: Duration = Duration::from_secs(5);

/// Confirm that the saved config is whole, and show what that widens
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcp-guard reload --dry-run\n  mcp-guard reload --by ana")]
pub(super) struct Command {
    /// Only show what would widen
    #[arg(long)]
    dry_run: bool,
    /// Confirm only the file that --dry-run showed with this digest
    #[arg(long)]
    digest: Option<String>,
    #[command(flatten)]
    operator: Operator,
}

#[derive(Serialize)]
struct Report {
    file_digest: String,
    /// Whether guards were told that this file is whole.
    confirmed: bool,
    widens: BTreeSet<String>,
    /// The guards that were waiting for this file.
    guards: Vec<Drift>,
    /// The guards whose policy is still not their file's.
    remaining: Vec<Drift>,
}

impl Command {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let report = options.with_guard(Needs::STORE, async |guard| self.confirm(guard).await).await?;
        options.output.show(&report, describe)?;
        if self.dry_run && !report.guards.is_empty() {
            let (program, digest) = (options.program(), &report.file_digest);
            options.output.hint(format_args!("To confirm exactly this file: {program} reload --digest {digest}"));
        }
        Failure::unless(report.remaining.is_empty())
    }

    async fn confirm(&self, guard: &Guard) -> Outcome<Report> {
        let file_digest = file_digest(guard.config().text(), &guard.store().key);
        if self.digest.as_ref().is_some_and(|reviewed| *reviewed != file_digest) {
            return Err(Failure::failed("the file is not the one with that digest; look again with --dry-run"));
        }
        sleep(NOTICE).await;
        let (guards, mut remaining): (Vec<_>, _) =
            guard.policy_drift().await?.into_iter().partition(|drift| drift.awaits(&file_digest));
        let confirmed = !self.dry_run && !guards.is_empty();
        if confirmed {
            guard.confirm_file(&guards, &self.operator.name()).await?;
            remaining = drift_after_confirming(guard, &file_digest).await?;
        }
        let widens = guards.iter().flat_map(Drift::widening).collect();
        Ok(Report { file_digest, confirmed, widens, guards, remaining })
    }
}

async fn drift_after_confirming(guard: &Guard, file_digest: &str) -> Outcome<Vec<Drift>> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        sleep(Duration::from_millis(100)).await;
        let drifts = guard.policy_drift().await?;
        if Instant::now() > deadline || !drifts.iter().any(|drift| drift.awaits(file_digest)) {
            return Ok(drifts);
        }
    }
}

fn describe(report: &Report) -> String {
    let Report { file_digest, confirmed, widens, guards, remaining } = report;
    let waiting = count(guards.len(), "guard");
    let mut lines = vec![match (guards.is_empty(), confirmed) {
        (true, _) => "No running guard is waiting for this file to be confirmed.".into(),
        (false, true) => format!("Confirmed file {file_digest} to {waiting}."),
        (false, false) => format!("File {file_digest} awaits confirmation in {waiting}."),
    }];
    if !guards.is_empty() {
        lines
            .push(if widens.is_empty() { "It only narrows access." } else { "These changes may widen access:" }.into());
    }
    lines.extend(widens.iter().map(|change| format!("  {change}")));
    lines.extend(remaining.iter().map(|drift| match drift.awaits(file_digest) {
        true => format!("No answer yet: {drift}"),
        false => format!("Not confirmed: {drift}"),
    }));
    lines.join("\n")
}
