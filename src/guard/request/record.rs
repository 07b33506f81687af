//! Writing down a call, whether it runs or not.

use std::borrow::Cow;
use std::time::Duration;

use super::admit::Attempt;
use crate::audit::{Basis, Names, NewCall, Outcome, RecordId, Status};
use crate::clock::Micros;
use crate::error::Result;
use crate::guard::exchange::Exchange;
use crate::guard::refusal::{Cause, Refusal};
use crate::mcp::json::{Document, Edits, Strictness};
use crate::mcp::method;
use crate::mcp::request::Ask;
use crate::redact::{Redacted, mask_fields};
use crate::store::LONGEST_NAME;

/// How long each refusal takes once a caller has had too many.
const FLOOD_DELAY: Duration = Duration::from_millis(250);
const LONGEST_REASON: usize = 1000;

impl Attempt<'_> {
    /// Gives back what the call has spent, and records why it does not run.
    pub(super) async fn refuse(&mut self, mut refusal: Box<Refusal>) -> Box<Refusal> {
        let Exchange { guard, config, caller, call, .. } = self.exchange;
        self.give_back().await;
        if let Cow::Owned(masked) = config.redactor().text(&refusal.text) {
            refusal.text = masked;
        }
        if call.running.get().is_none() {
            self.observe().refused(refusal.status(), refusal.code);
        }
        if matches!(refusal.cause, Cause::Database(_)) || call.running.get().is_some() {
            return refusal;
        }
        let (allowance, now) = (config.settings().limits.max_refusals_per_minute, guard.store().clock.now());
        if !self.opened_a_ticket && !guard.0.limiter.allows_refusal(caller.id(), allowance, now) {
            guard.count_refusal(caller, refusal.code);
            tokio::time::sleep(FLOOD_DELAY).await;
            return refusal;
        }
        // The server's failure is the call's outcome, not a decision of the guard's.
        let failed = matches!(refusal.cause, Cause::Server(_));
        refusal.call = self.record(Some(&*refusal).filter(|_| !failed)).await.unwrap_or_default();
        if let Some(call) = refusal.call.filter(|_| failed) {
            self.exchange.record_outcome(call, self.question.name, 0, refusal.outcome());
        }
        refusal
    }

    /// Resolves once the record is committed. With the trail switched off there is none.
    pub(super) async fn record(&mut self, refusal: Option<&Refusal>) -> Result<Option<RecordId>> {
        let Exchange { config, caller, .. } = self.exchange;
        let audit = &config.settings().audit;
        if !audit.enabled {
            return Ok(None);
        }
        let (name, objection) = (self.stored_name(), refusal.or(self.objection.as_deref()));
        let arguments = audit.store_arguments.then(|| self.stored_arguments(audit.max_arguments_length)).flatten();
        let basis = self.ruled.take().map(|ruled| Basis {
            kind: self.question.kind,
            ruled,
            facts: self.facts.clone(),
            name_altered: name != self.question.name,
            arguments_altered: arguments
                .as_ref()
                .map_or(self.question.arguments.is_some(), |stored| stored.altered || stored.truncated),
        });
        let method = &self.message.method;
        let committed = self.exchange.trail().record(NewCall {
            agent: caller.agent(),
            server: self.question.server,
            tool: Some(name),
            refused: refusal.map(Refusal::status),
            method: (method != method::CALL_TOOL).then(|| config.redactor().storable(method, LONGEST_NAME)),
            subject: caller.subject().map(Into::into),
            code: objection.map(|objection| objection.code),
            reason: objection.map(|objection| config.redactor().storable(&objection.text, LONGEST_REASON)),
            rule: objection.map_or(&self.decision.rule, |objection| &objection.rule).as_deref().map(Into::into),
            ticket: objection
                .and_then(|objection| objection.ticket.as_deref())
                .or(self.spent_ticket.as_deref())
                .map(Into::into),
            continues: self.origin.call,
            arguments,
            policy: config.digest().into(),
            trace: self
                .decision
                .trace
                .iter()
                .map(|step| config.redactor().storable(step, LONGEST_REASON).into())
                .collect(),
            basis,
        });
        committed.await.map(Some)
    }
}

impl<'a> Attempt<'a> {
    pub(super) fn stored_name(&self) -> Cow<'a, str> {
        self.exchange.config.redactor().storable(self.question.name, LONGEST_NAME)
    }

    /// What a rule keeps from the tool is kept from the trail too.
    pub(super) fn stored_arguments(&self, max_length: usize) -> Option<Redacted> {
        let store = |arguments| self.exchange.config.redactor().for_storage(arguments, max_length, self.scan);
        let arguments = match self.message.ask {
            Ask::Unknown => self.message.params?,
            Ask::Listen { .. } => self.message.param("notifications")?,
            _ => self.message.arguments().or_else(|| self.message.param("argument"))?,
        };
        if self.decision.redact.is_empty() {
            return Some(store(arguments));
        }
        let mut edits = Edits::default();
        let (_, replaced) = mask_fields(arguments, &self.decision.redact, &mut edits);
        let masked = edits.apply(arguments);
        let document = Document::parse(&masked, Strictness::STORED).ok()?;
        let stored = self.exchange.config.redactor().for_storage(document.root(), max_length, self.scan);
        Some(Redacted { altered: stored.altered || !replaced.is_empty(), ..stored })
    }
}

impl Exchange {
    pub(in crate::guard) fn record_outcome(&self, call: RecordId, name: &str, duration: Micros, outcome: Outcome) {
        let names = Names {
            agent: self.caller.agent().map(Into::into),
            server: Some(self.server.name.clone()),
            tool: Some(self.config.redactor().storable(name, LONGEST_NAME).into()),
        };
        self.trail().record_outcome(call, names, duration, outcome);
    }
}

impl Refusal {
    /// This as the end of a call that had been let through.
    pub(in crate::guard) fn outcome(&self) -> Outcome {
        let mut outcome = Outcome::new(Status::Errored);
        (outcome.code, outcome.reason) = (Some(self.code), Some(self.text.clone()));
        outcome
    }
}
