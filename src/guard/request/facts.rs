//! Finding out what policy needs to be told of a tool call.

use http::request::Parts;

use super::admit::Attempt;
use crate::config::Config;
use crate::context::Lapse;
use crate::error::Result;
use crate::guard::refusal::Refusal;
use crate::guard::{Guard, Inner, Server};
use crate::identity::Caller;
use crate::policy::{Facts, Question, TargetKind};
use crate::redact::Scan;
use crate::settings::Mode;

impl Attempt<'_> {
    pub(super) async fn gather_facts(&mut self, head: &Parts, inner: &mut dyn Inner) -> Result<(), Box<Refusal>> {
        let (exchange, question) = (self.exchange, &self.question);
        if question.kind != TargetKind::Tool {
            return Ok(());
        }
        // The server never hears of a call that scope alone refuses.
        let may_run = || {
            exchange.config.policy().is_in_scope(question, &self.facts)
                || exchange.config.settings().mode == Mode::Shadow
        };
        if !exchange.has_fresh_definition(question.name) && may_run() {
            self.facts.unlisted = !Box::pin(exchange.is_listed(question.name, head, self.message, inner)).await?;
        }
        let known = (&*exchange.server, &exchange.config);
        self.context_revision =
            exchange.guard.add_stored_facts(&mut self.facts, &exchange.caller, question, known).await?;
        Ok(())
    }
}

impl Guard {
    /// Adds the tool's pin and the caller's labels, and gives the revision of those labels.
    pub(in crate::guard) async fn add_stored_facts(
        &self,
        facts: &mut Facts,
        caller: &Caller,
        question: &Question<'_>,
        (server, config): (&Server, &Config),
    ) -> Result<i64> {
        let context = &config.policy().context;
        if let Some(pin) = server.catalogue.pins().await?.get(question.name) {
            (facts.trust, facts.read_only) = (pin.trust(), pin.latest.read_only);
        }
        if !context.is_in_use() {
            return Ok(0);
        }
        // Another process may have added a label a moment ago.
        if context.watches(question.target()) {
            self.store().refresh().await?;
        }
        let labels = self.0.contexts.labels(caller.id()).await?;
        facts.labels = labels.current(self.lapse(config));
        Ok(labels.revision)
    }

    pub(in crate::guard) fn lapse(&self, config: &Config) -> Lapse {
        Lapse::new(self.store().clock.now(), config.settings().context_guard.ttl_seconds)
    }
}

impl Facts {
    /// Adds what the arguments hold, and says whether they must be scanned again to be stored.
    pub(in crate::guard) fn inspect_arguments(&mut self, question: &Question<'_>, config: &Config) -> Scan {
        let Some(arguments) = question.arguments else { return Scan::Needed };
        let exempt = config.redactor().exemptions(question.target());
        let found = config.redactor().inspect(arguments, exempt);
        (self.has_secrets, self.has_mask) = (found.has_secrets, found.has_mask);
        if found.has_secrets || exempt.is_some() { Scan::Needed } else { Scan::FoundNothing }
    }
}
