//! Lists show a caller only what it could use. Tool definitions and instructions are checked against their pins.

use std::borrow::Cow;

use crate::error::Result;
use crate::guard::exchange::{Exchange, Purpose};
use crate::integrity::{Baseline, INSTRUCTIONS, Page};
use crate::mcp::json::{Document, Edits, Json, Kind, Strictness};
use crate::mcp::request::is_tool_name;
use crate::notify::Notice;
use crate::ownership;
use crate::policy::{Facts, TargetKind, Trust};
use crate::settings::{IntegrityMode, Mode};

/// A tool on a page, and what the pins make of it.
pub(in crate::guard) struct Listed<'a> {
    pub(in crate::guard) name: Cow<'a, str>,
    trust: Trust,
    read_only: Option<bool>,
}

/// The lists in one request's reply.
pub(in crate::guard) struct Lists<'a> {
    pub(in crate::guard) exchange: &'a Exchange,
    /// The catalogue's epoch when the request was sent.
    pub(in crate::guard) epoch: u64,
}

impl Lists<'_> {
    /// `asked` is the kind of call that the request was, if it was one.
    pub(super) async fn check(&self, result: Json<'_>, asked: Option<TargetKind>, edits: &mut Edits) -> Result<()> {
        let is_handshake = matches!(self.exchange.purpose, Purpose::Initialize | Purpose::Discover);
        let has_list =
            |(key, value): (Json<'_>, Json<'_>)| value.kind() == Kind::Array && key.raw_str() != Some("content");
        // To a method that the guard does not know, `tools` may mean anything.
        let is_foreign = asked == Some(TargetKind::Method);
        if is_handshake || (!is_foreign && result.entries().any(has_list)) {
            Box::pin(self.filter(result, is_handshake, edits)).await?;
        }
        if let Some(tasks) = result.get("tasks").filter(|tasks| asked.is_none() && tasks.kind() == Kind::Array) {
            Box::pin(self.keep_own_tasks(tasks, edits)).await?;
        }
        // A shared cache must not give one caller what another was shown.
        let is_gated = self.exchange.config.policy().has_agents()
            || self.exchange.caller.abilities().is_some()
            || !edits.is_empty();
        if let Some(scope) = result.get("cacheScope").filter(|scope| is_gated && scope.raw_str() != Some("private")) {
            edits.replace(scope.span(), r#""private""#);
        }
        Ok(())
    }

    async fn filter(&self, result: Json<'_>, is_handshake: bool, edits: &mut Edits) -> Result<()> {
        let (policy, mut facts) = (self.exchange.config.policy(), self.exchange.caller_facts());
        let shows_all = self.exchange.config.settings().mode == Mode::Shadow;
        if is_handshake && !self.trusts_instructions(result).await? && !shows_all {
            edits.retain_members(result, |key| key != "instructions");
        }
        if let Some(tools) = result.get("tools").filter(|tools| tools.kind() == Kind::Array) {
            let mut listed = self.observe_tools(result).await?.into_iter();
            edits.retain_items(tools, |_| {
                let Some(tool) = listed.next().flatten().filter(|_| !shows_all) else { return shows_all };
                (facts.trust, facts.read_only) = (tool.trust, tool.read_only);
                policy.could_allow(&self.exchange.question(TargetKind::Tool, &tool.name), &facts)
            });
        }
        for (list, key, kind) in [
            ("resources", "uri", TargetKind::Resource),
            ("resourceTemplates", "uriTemplate", TargetKind::Resource),
            ("prompts", "name", TargetKind::Prompt),
        ] {
            let Some(items) = result.get(list).filter(|_| !shows_all) else { continue };
            edits.retain_items(items, |item| {
                let name = item.get_str(key).unwrap_or_default();
                let question = self.exchange.question(kind, &name);
                if key == "uriTemplate" {
                    policy.could_allow_template(&question, &facts)
                } else {
                    policy.could_allow(&question, &facts)
                }
            });
        }
        Ok(())
    }

    /// One entry for each item of `tools`: `None` where it has no name that could be called and pinned.
    pub(in crate::guard) async fn observe_tools<'a>(&self, result: Json<'a>) -> Result<Vec<Option<Listed<'a>>>> {
        let is_usable = |name: &Cow<'_, str>| {
            is_tool_name(name) && name != INSTRUCTIONS && self.exchange.config.redactor().text(name) == *name
        };
        let items: Vec<_> = result
            .get("tools")
            .into_iter()
            .flat_map(Json::items)
            .map(|tool| (tool.get_str("name").filter(is_usable), tool))
            .collect();
        let definitions: Vec<_> = items.iter().filter_map(|(name, tool)| Some((name.as_deref()?, *tool))).collect();
        let capabilities = match self.exchange.capabilities {
            Some(declared) => declared,
            None => {
                self.exchange.origin_of(self.exchange.own_session()).await?.map_or(0, |session| session.capabilities)
            }
        };
        let is_last = result.get_str("nextCursor").is_none();
        let mut pins = self.observe(&definitions, Baseline::Tools(capabilities), is_last).await?.into_iter();
        let listed = items.into_iter().map(|(name, _)| {
            let (name, (trust, read_only)) = (name?, pins.next()?);
            Some(Listed { name, trust, read_only })
        });
        Ok(listed.collect())
    }

    async fn trusts_instructions(&self, result: Json<'_>) -> Result<bool> {
        // A new session may be a new process, with other tools.
        if self.exchange.purpose == Purpose::Initialize {
            self.exchange.server.catalogue.doubt();
        }
        let given = result.get("instructions").filter(|given| !matches!(given.raw(), "null" | r#""""#));
        let text = given.map(|given| format!(r#"{{"instructions":{}}}"#, given.raw()));
        let document = text.as_deref().and_then(|text| Document::parse(text, Strictness::STORED).ok());
        let definitions = Vec::from_iter(document.as_ref().map(|document| (INSTRUCTIONS, document.root())));
        let pins = self.observe(&definitions, Baseline::Instructions, true).await?;
        Ok(!pins.iter().any(|&(trust, _)| self.quarantines(trust)))
    }

    /// The trust in each definition, and what its annotations claim.
    async fn observe(
        &self,
        definitions: &[(&str, Json<'_>)],
        baseline: Baseline,
        is_last: bool,
    ) -> Result<Vec<(Trust, Option<bool>)>> {
        let recorded =
            self.exchange.config.policy().integrity_mode(self.exchange.server.is_upstream) != IntegrityMode::Disabled;
        let page = Page { definitions, baseline, is_last, era: self.exchange.era, epoch: self.epoch, recorded };
        let observed = self.exchange.server.catalogue.observe(&page, self.exchange.config.redactor()).await?;
        let quarantined = observed.changed.iter().filter(|&&position| self.quarantines(observed.versions[position].1));
        let tools: Vec<_> = quarantined.map(|&position| definitions[position].0.to_owned()).collect();
        if !tools.is_empty() {
            self.exchange.guard.announce(Notice::Quarantined { server: self.exchange.server.name.clone(), tools });
        }
        Ok(observed.versions.iter().map(|(version, trust)| (*trust, version.read_only)).collect())
    }

    fn quarantines(&self, trust: Trust) -> bool {
        self.exchange.config.policy().is_quarantined(&Facts {
            upstream: self.exchange.server.is_upstream,
            trust,
            ..Facts::default()
        })
    }

    async fn keep_own_tasks(&self, tasks: Json<'_>, edits: &mut Edits) -> Result<()> {
        let ids: Vec<_> = tasks.items().map(|task| task.get_str("taskId").unwrap_or_default()).collect();
        let mut is_own = Vec::new();
        for id in ids {
            is_own.push(
                self.exchange.origin_of(self.exchange.owned(ownership::Kind::Task, id.as_bytes())).await?.is_some(),
            );
        }
        let mut is_own = is_own.into_iter();
        edits.retain_items(tasks, |_| is_own.next() == Some(true));
        Ok(())
    }
}
