//! Pins and their differences, for a person to review.

use serde::Serialize;

use crate::cli::output::{self, Pages, count, fields, shell_word, time};
use crate::cli::{Options, Outcome};
use crate::config::Config;
use crate::config::check::named_tools;
use crate::policy::pattern::{Name, NamePattern};
use crate::settings::problem::suggestion;
use crate::text::inert;
use crate::{Guard, PinnedTool, ToolDiff, ToolState};

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    tool: &'a PinnedTool,
    /// What trusts it together with the others that await review.
    set_digest: Option<&'a str>,
}

pub(super) fn name(tool: &PinnedTool) -> String {
    format!("{}:{}", tool.server, tool.tool)
}

/// A misspelt name in `deny`, a limit or an approval restricts nothing.
pub(super) fn note_unmatched_names(tools: &[PinnedTool], config: &Config) {
    for (at, text) in named_tools(config.settings()).into_iter().filter(|_| !tools.is_empty()) {
        let pattern = NamePattern::new(text);
        if !tools.iter().any(|tool| pattern.matches(Name { server: &tool.server, name: &tool.tool })) {
            let nearest = suggestion(pattern.name.as_str(), tools.iter().map(|tool| &*tool.tool));
            output::note(format_args!("{at}: `{text}` matches no tool that a server has listed{nearest}"));
        }
    }
}

pub(super) fn status(tools: &[PinnedTool], options: &Options) -> Outcome {
    let waiting = Vec::from_iter(tools.iter().filter(|tool| tool.awaits_review()));
    let digest = PinnedTool::set_digest(waiting.iter().copied());
    let listed =
        Vec::from_iter(tools.iter().map(|tool| Listed { tool, set_digest: tool.awaits_review().then_some(&digest) }));
    let program = options.program();
    let when_empty = format!("No server has listed a tool yet. `{program} tools scan` asks the upstreams.");
    options.output.list(
        &listed,
        &when_empty,
        ["SERVER", "TOOL", "STATE", "CLAIMS", "FINGERPRINT"],
        |Listed { tool, .. }| {
            let claims = tool.read_only.map_or("-", |read_only| if read_only { "read-only" } else { "mutating" });
            [tool.server.clone(), tool.tool.clone(), state(tool), claims.into(), tool.fingerprint.clone()]
        },
    )?;
    if waiting.is_empty() || options.output.json {
        return Ok(());
    }
    output::print(format_args!(
        "\nAwaiting review: {}.\n  Read them:   {program} tools diff\n  Trust them:  {program} tools trust --set {digest}",
        count(waiting.len(), "definition")
    ))
}

pub(super) fn diff(diff: &ToolDiff, full: bool, options: &Options) -> String {
    let tool = &diff.tool;
    let answer = |verb| {
        format!("{} tools {verb} {} --fingerprint {}", options.program(), shell_word(&name(tool)), tool.fingerprint)
    };
    let next = match tool.state {
        ToolState::Trusted => "This is the trusted definition.".into(),
        _ => format!("Trust it:   {}\nReject it:  {}", answer("trust"), answer("reject")),
    };
    format!("{}\n\n{next}", changes(diff, full))
}

/// Of all that awaits review, with one definition in memory at a time.
pub(super) async fn diffs(guard: &Guard, full: bool, options: &Options) -> Outcome {
    let (mut pages, mut shown) = (Pages::new(options.output), Vec::new());
    for tool in guard.tools().await?.iter().filter(|tool| tool.awaits_review()) {
        let diff = guard.tool_diff(&name(tool)).await?;
        pages.show(std::slice::from_ref(&diff), |_| changes(&diff, full) + "\n")?;
        shown.push(diff.tool);
    }
    if options.output.json {
        pages.end()
    } else if shown.is_empty() {
        output::print("No definition awaits review.")
    } else {
        let digest = PinnedTool::set_digest(&shown);
        output::print(format_args!("Trust them all:  {} tools trust --set {digest}", options.program()))
    }
}

fn changes(diff: &ToolDiff, full: bool) -> String {
    let tool = &diff.tool;
    let mut lines = vec![fields([
        ("tool", name(tool)),
        ("state", state(tool)),
        ("seen", time(tool.seen_at)),
        ("fingerprint", tool.fingerprint.clone()),
    ])];
    for change in &diff.changes {
        let sides = [('-', &change.before), ('+', &change.after)]
            .into_iter()
            .filter_map(|(sign, value)| Some((sign, value.as_ref()?)));
        lines.extend(sides.map(|(sign, value)| format!("{sign} {}: {}", inert(&change.path), inert(value))));
    }
    if full {
        lines.push(fields([("definition", diff.definition.to_string())]));
    } else if diff.more_changes > 0 {
        lines.push(format!(
            "Not shown: {}. --full prints the whole definition.",
            count(diff.more_changes, "more changed field")
        ));
    }
    lines.join("\n")
}

fn state(tool: &PinnedTool) -> String {
    format!("{}{}", tool.state, if tool.quarantined { ", quarantined" } else { "" })
}
