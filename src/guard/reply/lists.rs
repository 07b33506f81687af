//! Lists show a caller only what it could use. Tool definitions and instructions are checked against their pins.

use crate::error::Result;
use crate::guard::exchange::{Exchange, Purpose};
use crate::guard::view::{self, Moment, Viewer};
use crate::mcp::json::{Edits, Json, Kind};
use crate::mcp::reply::has_case_variant;
use crate::ownership;
use crate::policy::TargetKind;
use crate::settings::Mode;

/// The lists in one request's reply.
pub(super) struct Lists<'a> {
    pub(super) exchange: &'a Exchange,
    pub(super) asked: Moment,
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
        if is_handshake && !view::observe_instructions(result, self.exchange).await? && !shows_all {
            edits.retain_members(result, |key| key != "instructions");
        }
        if let Some(tools) = result.get("tools").filter(|tools| tools.kind() == Kind::Array) {
            let (listed, view) = (view::tools_in(result, self.exchange), self.exchange.server.views.of(self.exchange));
            let is_last = result.get_str("nextCursor").is_none();
            let observed = Viewer::Client(&view, self.asked).observe(&listed, is_last, self.exchange).await?;
            if is_last && self.exchange.purpose == Purpose::FirstTools {
                let Exchange { server, caller, config, .. } = self.exchange;
                server.catalogue.note_removals(caller.id(), std::slice::from_ref(&observed.page), config).await?;
            }
            let mut names = listed.iter().map(|(name, _)| name.as_deref());
            edits.retain_items(tools, |_| {
                let Some(name) = names.next().flatten().filter(|_| !shows_all) else { return shows_all };
                facts.add_pin(name, observed.page.get(name), &observed.pins);
                policy.could_allow(&self.exchange.question(TargetKind::Tool, name), &facts)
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
                if has_case_variant(item, &[key]) {
                    false
                } else if key == "uriTemplate" {
                    policy.could_allow_template(&question, &facts)
                } else {
                    policy.could_allow(&question, &facts)
                }
            });
        }
        Ok(())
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
