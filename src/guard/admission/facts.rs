//! Finding out what policy needs to be told of a tool call.

use http::request::Parts;

use super::call::Call;
use crate::config::Config;
use crate::context::Lapse;
use crate::error::Result;
use crate::guard::gate::Gate;
use crate::guard::refusal::Refusal;
use crate::guard::{Guard, Server, listing};
use crate::identity::Caller;
use crate::policy::{Facts, Question, TargetKind};
use crate::redact::Scan;
use crate::settings::Mode;

pub(super) struct Gathered {
    pub(super) facts: Facts,
    /// Whether the arguments must be scanned again to be stored.
    pub(super) scan: Scan,
    /// Of the labels in `facts`.
    pub(super) context_revision: i64,
}

pub(super) async fn gather(call: &Call<'_>, head: &Parts, gate: &mut Gate<'_>) -> Result<Gathered, Box<Refusal>> {
    let Call { exchange, question, message, .. } = call;
    let (config, mut facts) = (&exchange.config, exchange.caller_facts());
    let scan = facts.inspect_arguments(question, config);
    if question.kind != TargetKind::Tool {
        return Ok(Gathered { facts, scan, context_revision: 0 });
    }
    // The server never hears of a call that scope alone refuses.
    let may_run = || config.policy().is_in_scope(question, &facts) || config.settings().mode == Mode::Shadow;
    if !listing::has_fresh_definition(exchange, question.name) && may_run() {
        facts.unlisted = !Box::pin(listing::is_listed(exchange, question.name, head, message, gate)).await?;
    }
    let known = (&*exchange.server, config);
    let context_revision = exchange.guard.add_stored_facts(&mut facts, &exchange.caller, question, known).await?;
    Ok(Gathered { facts, scan, context_revision })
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
    pub(crate) fn of(caller: &Caller, upstream: bool) -> Self {
        Self {
            unidentified: caller.is_unidentified(),
            abilities: caller.abilities().cloned(),
            upstream,
            ..Self::default()
        }
    }

    /// Adds what the arguments hold, and says whether they must be scanned again to be stored.
    pub(in crate::guard) fn inspect_arguments(&mut self, question: &Question<'_>, config: &Config) -> Scan {
        let Some(arguments) = question.arguments else { return Scan::Needed };
        let exempt = config.redactor().exemptions(question.target());
        let found = config.redactor().inspect(arguments, exempt);
        (self.has_secrets, self.has_mask) = (found.has_secrets, found.has_mask);
        if found.has_secrets || exempt.is_some() { Scan::Needed } else { Scan::FoundNothing }
    }
}
