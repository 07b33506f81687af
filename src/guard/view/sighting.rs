//! Checking what a server shows against the pins, before anyone sees it.

use std::borrow::Cow;

use super::{Moment, Shown, View};
use crate::error::Result;
use crate::guard::exchange::Exchange;
use crate::integrity::{Baseline, INSTRUCTIONS, Observed, Sighting};
use crate::mcp::json::{Document, Json, Strictness};
use crate::mcp::reply::has_case_variant;
use crate::mcp::request::is_tool_name;
use crate::notify::Notice;
use crate::policy::{Facts, Trust};
use crate::settings::IntegrityMode;

/// Who a page of tools is for.
#[derive(Clone, Copy)]
pub(in crate::guard) enum Viewer<'v> {
    /// The client, which asked at this moment.
    Client(&'v View, Moment),
    /// The guard, on behalf of this view.
    Guard(&'v View),
    Survey,
}

/// Each item of `tools`, with its name if that could be called and pinned.
pub(in crate::guard) fn tools_in<'a>(result: Json<'a>, exchange: &Exchange) -> Vec<(Option<Cow<'a, str>>, Json<'a>)> {
    let is_usable = |name: &Cow<'_, str>| {
        is_tool_name(name) && name != INSTRUCTIONS && exchange.config.redactor().text(name) == *name
    };
    let name_of =
        |tool: Json<'a>| tool.get_str("name").filter(|name| is_usable(name) && !has_case_variant(tool, &["name"]));
    result.get("tools").into_iter().flat_map(Json::items).map(|tool| (name_of(tool), tool)).collect()
}

impl Viewer<'_> {
    /// `is_last` says that the list is whole with these tools.
    pub(in crate::guard) async fn observe(
        self,
        tools: &[(Option<Cow<'_, str>>, Json<'_>)],
        is_last: bool,
        exchange: &Exchange,
    ) -> Result<Observed> {
        let definitions = Vec::from_iter(tools.iter().filter_map(|(name, tool)| Some((name.as_deref()?, *tool))));
        let is_repeat = |tool: &str, definition: &_| match self {
            Self::Client(view, _) | Self::Guard(view) => {
                view.last_shown(tool).is_some_and(|last| last.is_same_as(definition))
            }
            Self::Survey => false,
        };
        let is_survey = matches!(self, Self::Survey);
        let sighting =
            Sighting { is_last, is_survey, is_repeat: &is_repeat, ..sighting(&definitions, Baseline::Tools, exchange) };
        let observed = observe(&sighting, exchange).await?;
        if let Self::Client(view, asked) = self {
            // A client may never read the last page. The guard does before the next call, and so ends the first use.
            let is_provisional = observed.pins.awaits(Baseline::Tools);
            let most_tools = exchange.config.settings().tool_integrity.max_tools;
            view.show(Shown { page: observed.page.clone(), asked, is_provisional }, most_tools);
        }
        Ok(observed)
    }
}

/// Says whether the instructions in a handshake's result may be shown.
pub(in crate::guard) async fn observe_instructions(result: Json<'_>, exchange: &Exchange) -> Result<bool> {
    let given = result.get("instructions").filter(|given| !matches!(given.raw(), "null" | r#""""#));
    let text = given.map(|given| format!(r#"{{"instructions":{}}}"#, given.raw()));
    let document = text.as_deref().and_then(|text| Document::parse(text, Strictness::STORED).ok());
    let definitions = Vec::from_iter(document.as_ref().map(|document| (INSTRUCTIONS, document.root())));
    let Observed { page, pins, .. } =
        observe(&sighting(&definitions, Baseline::Instructions, exchange), exchange).await?;
    Ok(page.get(INSTRUCTIONS).is_none_or(|given| !quarantines(given.judge(INSTRUCTIONS, &pins).1, exchange)))
}

pub(super) fn quarantines(trust: Trust, exchange: &Exchange) -> bool {
    exchange.config.policy().is_quarantined(&Facts { upstream: exchange.server.is_upstream, trust, ..Facts::default() })
}

fn sighting<'a>(definitions: &'a [(&'a str, Json<'a>)], baseline: Baseline, exchange: &Exchange) -> Sighting<'a> {
    let is_recorded = exchange.config.policy().integrity_mode(exchange.server.is_upstream) != IntegrityMode::Disabled;
    Sighting {
        definitions,
        caller: exchange.caller.id(),
        era: exchange.era,
        baseline,
        is_last: true,
        is_survey: false,
        is_recorded,
        is_repeat: &|_, _| false,
    }
}

async fn observe(sighting: &Sighting<'_>, exchange: &Exchange) -> Result<Observed> {
    let observed = exchange.server.catalogue.observe(sighting, &exchange.config).await?;
    if !observed.changed.is_empty() {
        Box::pin(exchange.guard.end_grants_of_changed_tools(&exchange.server.name, &observed.changed, &observed.pins))
            .await;
    }
    let quarantined = observed.changed.iter().filter(|(_, trust)| quarantines(*trust, exchange));
    let tools = Vec::from_iter(quarantined.map(|(tool, _)| tool.clone()));
    if !tools.is_empty() {
        exchange.guard.announce(Notice::Quarantined { server: exchange.server.name.clone(), tools });
    }
    Ok(observed)
}
