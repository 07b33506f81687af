//! `check`: the decision that a call would get.

use serde_json::{Map, Value};

use super::arguments::{self, json_object};
use super::output::{self, fields};
use super::{Failure, Options, Outcome};
use crate::config::Needs;
use crate::settings::Mode;
use crate::{Call, Caller, Decision};

/// Show the decision that a call would get, and why. Nothing runs and nothing is spent
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcp-guard check --agent support --tool orders.refund --args '{\"amount\": 900}'")]
pub(super) struct Command {
    /// Who calls [default: the config's stdio_agent]
    #[arg(long)]
    agent: Option<String>,
    /// The tool, as SERVER:TOOL where several servers have it
    #[arg(long)]
    tool: String,
    /// The call's arguments
    #[arg(long, value_name = "JSON", default_value = "{}")]
    args: String,
    /// The user behind the agent, whose context labels count
    #[arg(long)]
    subject: Option<String>,
    /// The caller's JWT claims
    #[arg(long, value_name = "JSON", value_parser = json_object)]
    claims: Option<Map<String, Value>>,
}

impl Command {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let decide = async |guard: &crate::Guard| {
            let config = guard.config();
            let agent = arguments::agent(self.agent.as_deref(), config.settings())?;
            let caller = agent.map_or_else(|| config.credentials().stranger(), Caller::new);
            let caller = self.subject.into_iter().fold(caller, Caller::with_subject);
            let caller = self.claims.into_iter().fold(caller, Caller::with_claims);
            let decision = guard.check_as_written(Call::by(caller, &self.tool), &self.args).await?;

            options.output.show(&decision, describe)?;
            if !config.settings().enabled || config.settings().mode == Mode::Shadow {
                output::note("The guard is disabled or in shadow mode, so this decision is not enforced.");
            }
            guard.policy_drift().await?.iter().for_each(output::note);
            Failure::unless(decision.is_allowed())
        };
        options.with_guard(Needs::POLICY, decide).await
    }
}

pub(super) fn describe(decision: &Decision) -> String {
    let known = [
        ("decision", Some(decision.verdict.to_string())),
        ("code", decision.code.map(|code| code.to_string())),
        ("rule", decision.rule.clone()),
        ("reason", decision.reason.clone()),
    ];
    let known = known.into_iter().filter_map(|(label, value)| Some((label, value?)));
    fields(known.chain(output::under("trace", decision.trace.clone())))
}
