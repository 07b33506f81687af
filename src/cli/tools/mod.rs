//! `tools`: pinned definitions, and a person's review of them.

mod show;

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::arguments::{self, Operator, duration};
use super::audit::list_events;
use super::output::{self, count};
use super::probe::{self, Route, SEE_THE_LOG};
use super::{Failure, Options, Outcome};
use crate::config::Needs;
use crate::text::inert;
use crate::{Guard, PinnedTool, ToolState, proxy};

/// Who a scan's requests come from. It needs no scope: definitions are pinned before lists are filtered.
const SCANNER: &str = "(tools scan)";

/// Review the servers' tool definitions, and trust or reject them
#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Launch or dial the upstreams, and pin what they list. No tool is called
    #[command(
        after_help = "Example:\n  mcp-guard tools scan files\n\nIt exits 1 if a server fails or a trusted tool has changed."
    )]
    Scan {
        /// The upstreams [default: all]
        upstreams: Vec<String>,
        /// How long each may take
        #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "60s")]
        timeout: Duration,
    },
    /// List every tool that a server has shown, and how it stands
    #[command(after_help = "Example:\n  mcp-guard tools status --server files")]
    Status {
        /// Only this server's tools
        #[arg(long)]
        server: Option<String>,
    },
    /// Show how a definition differs from the trusted one, field by field
    #[command(after_help = "Example:\n  mcp-guard tools diff files:write_file")]
    Diff {
        /// The tool [default: all that await review]
        tool: Option<String>,
        /// Print the whole latest definition too
        #[arg(long)]
        full: bool,
    },
    /// List what has happened to a tool, and who did it
    #[command(after_help = "Example:\n  mcp-guard tools history files:write_file")]
    History {
        /// The tool, as SERVER:TOOL where several servers have it
        tool: String,
        /// The most events to list
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: u32,
    },
    /// Trust one definition by its fingerprint, or a reviewed set by its digest
    #[command(
        after_help = "Examples:\n  mcp-guard tools trust write_file --fingerprint FINGERPRINT\n  mcp-guard tools trust --set DIGEST"
    )]
    Trust {
        /// The tool, as SERVER:TOOL where several servers have it
        #[arg(required_unless_present = "set", requires = "fingerprint")]
        tool: Option<String>,
        /// The fingerprint that `tools diff` showed
        #[arg(long)]
        fingerprint: Option<String>,
        /// The digest that `tools scan` or `tools status` showed
        #[arg(long, value_name = "DIGEST", conflicts_with_all = ["tool", "fingerprint"])]
        set: Option<String>,
        #[command(flatten)]
        operator: Operator,
    },
    /// Reject a definition. The tool stays quarantined
    #[command(after_help = "Example:\n  mcp-guard tools reject write_file --fingerprint FINGERPRINT")]
    Reject {
        /// The tool, as SERVER:TOOL where several servers have it
        tool: String,
        /// The fingerprint that `tools diff` showed
        #[arg(long)]
        fingerprint: String,
        #[command(flatten)]
        operator: Operator,
    },
    /// Remove the pin of one tool, or all of a server's
    #[command(
        after_help = "Examples:\n  mcp-guard tools forget files:old_tool\n  mcp-guard tools forget --server files"
    )]
    Forget {
        /// The tool. If it is listed again, it awaits review
        #[arg(required_unless_present = "server")]
        tool: Option<String>,
        /// All of this server's pins, rejections too. Under `tofu`, its next list is trusted
        #[arg(long, conflicts_with = "tool")]
        server: Option<String>,
        #[command(flatten)]
        operator: Operator,
    },
}

impl Command {
    pub(super) async fn run(self, options: &Options) -> Outcome {
        let output = options.output;
        let run = async |guard: &Guard| match self {
            Self::Scan { upstreams, timeout } => scan(guard, &upstreams, timeout, options).await,
            Self::Status { server } => {
                show::note_unmatched_names(guard).await?;
                show::status(guard, server.as_deref(), options).await
            }
            Self::Diff { tool: Some(tool), full } => {
                output.show(&guard.tool_diff(&tool).await?, |diff| show::diff(diff, full, options))
            }
            Self::Diff { tool: None, full } => show::diffs(guard, full, options).await,
            Self::History { tool, limit } => {
                list_events(guard.tool_history(&tool, u64::from(limit) + 1).await?, limit, output)
            }
            Self::Trust { set: Some(digest), operator, .. } => output
                .show(&guard.trust_tools(&digest, &operator.name()).await?, |tools| {
                    format!("Trusted {}.", count(tools.len(), "definition"))
                }),
            Self::Trust { tool, fingerprint, operator, .. } => {
                let tool = guard
                    .trust_tool(&tool.unwrap_or_default(), &fingerprint.unwrap_or_default(), &operator.name())
                    .await?;
                output.show(&tool, |tool| format!("Trusted {}.", inert(&show::name(tool))))
            }
            Self::Reject { tool, fingerprint, operator } => {
                let tool = guard.reject_tool(&tool, &fingerprint, &operator.name()).await?;
                output.show(&tool, |tool| format!("Rejected {}.", inert(&show::name(tool))))
            }
            Self::Forget { server: Some(server), operator, .. } => {
                let pins = guard.forget_server(&server, &operator.name()).await?;
                output.show(&json!({ "server": server, "forgotten": pins }), |_| {
                    format!("Forgot {}.", count(pins, "pin"))
                })
            }
            Self::Forget { tool, operator, .. } => {
                let tool = guard.forget_tool(&tool.unwrap_or_default(), &operator.name()).await?;
                output.show(&tool, |tool| format!("Forgot {}.", inert(&show::name(tool))))
            }
        };
        options.with_guard(Needs::STORE, run).await
    }
}

async fn scan(guard: &Guard, named: &[String], patience: Duration, options: &Options) -> Outcome {
    let upstreams = arguments::upstreams(named, guard.config().settings())?;
    if !guard.config().settings().enabled {
        return Err(Failure::usage("the guard is disabled, so it pins nothing; see `enabled` and MCP_GUARD_ENABLED"));
    }
    let (interrupted, bar) =
        (&proxy::shutdown_on_signal()?, output::progress("Scanning", Some(upstreams.len() as u64)));
    let outcomes = join_all(upstreams.iter().map(async |upstream| {
        let route =
            Route { guard, config: &options.config, upstream, agent: Some(SCANNER.into()), patience, interrupted };
        let listed = route.visit(async |client| probe::count_tools(client).await).await;
        bar.inc(1);
        listed.err().map(|error| format!("error: cannot scan {upstream}: {error}"))
    }))
    .await;
    drop(bar);

    let has_changed = |tool: &PinnedTool| tool.state == ToolState::Changed && upstreams.contains(&tool.server);
    let (changed, _) = guard.find_tools(has_changed, 0).await?;
    // A digest stands for one server's tools or for all, so several servers are shown among all.
    let only = if let [only] = &upstreams[..] { Some(&**only) } else { None };
    let errors = Vec::from_iter(outcomes.into_iter().flatten());
    let (shown, _) = guard.find_tools(|tool| only.is_none_or(|only| tool.server == only), 0).await?;
    if shown > 0 || errors.is_empty() || options.output.json {
        show::status(guard, only, options).await?;
    }
    if !errors.is_empty() {
        output::note(format_args!("{}\n{SEE_THE_LOG}", errors.join("\n")));
    }
    Failure::unless(errors.is_empty() && changed == 0)
}
