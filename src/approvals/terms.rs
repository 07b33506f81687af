//! What a call needs approved, and whether a ticket covers that.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Row;
use crate::config::Config;
use crate::identity::Caller;
use crate::key::Key;
use crate::mcp::json::Json;
use crate::policy::{Decision, Question, Requirement};
use crate::settings::Secret;

/// What a person is asked to approve, besides the call itself. A ticket stores it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) requirements: Vec<Requirement>,
    /// Of the caller's labels, if a context rule is among the requirements.
    context_revision: Option<i64>,
    /// The fields that a rule masks, and that the person therefore does not see.
    masked: Vec<String>,
    /// Stands for the upstream's URL or command, so that a call approved for one server never runs on another.
    destination: Option<String>,
}

/// A call, as its tickets know it.
#[derive(Clone)]
pub(crate) struct Need {
    /// Key order, spacing, the id and `_meta` don't matter. Every digit does.
    pub(crate) fingerprint: String,
    /// Schema 1 put the context's revision into the fingerprint of a call that a context rule held.
    pub(super) fingerprint_in_context: String,
    pub(super) token_id: Option<String>,
    pub(super) rule: Option<String>,
    pub(super) terms: Terms,
    /// Of its arguments, which each of its tickets holds.
    pub(super) bytes: usize,
}

impl Need {
    pub(crate) fn new(
        caller: &Caller,
        call: &Question<'_>,
        decision: &Decision,
        context_revision: i64,
        (config, key): (&Config, &Key),
    ) -> Self {
        let arguments = call.arguments.map_or_else(|| "{}".into(), Json::canonical);
        let [server, tool, arguments] = [call.server, call.name, &arguments].map(str::as_bytes);
        let fingerprint = |revision: i64| {
            key.fingerprint(&[b"approval 1", &caller.id().0, server, tool, arguments, &revision.to_be_bytes()])
        };
        Self {
            fingerprint: fingerprint(-1),
            fingerprint_in_context: fingerprint(context_revision),
            bytes: arguments.len(),
            token_id: caller.token().map(|token| token.id.clone()),
            rule: decision.rule.clone(),
            terms: Terms {
                requirements: decision.requirements.clone(),
                context_revision: decision.is_bound_to_context().then_some(context_revision),
                masked: decision.redact.clone(),
                destination: config.settings().upstreams.get(call.server).map(|upstream| {
                    let place = (upstream.url.as_ref().map(Secret::expose), &upstream.command, &upstream.args);
                    key.fingerprint(&[b"destination 1", json!(place).to_string().as_bytes()])
                }),
            },
        }
    }

    pub(super) fn fingerprints(&self) -> [&str; 2] {
        [&self.fingerprint, &self.fingerprint_in_context]
    }

    /// Whether a yes to this ticket is a yes to the call. `own_revision` is one that the ticket's own call led to.
    pub(super) fn is_covered_by(&self, ticket: &Row, own_revision: Option<i64>) -> bool {
        let needed = &self.terms;
        let Some(given) = ticket.read_terms() else {
            let fingerprint = self.fingerprints()[usize::from(needed.context_revision.is_some())];
            return ticket.terms.is_none() && ticket.fingerprint == fingerprint && ticket.rule == self.rule;
        };
        ticket.fingerprint == self.fingerprint
            && ticket.token_id == self.token_id
            && given.satisfy(needed)
            && (needed.context_revision.is_none() || needed.context_revision == own_revision.or(given.context_revision))
    }
}

impl Terms {
    /// The context's revision is left to the caller.
    pub(crate) fn satisfy(&self, needed: &Self) -> bool {
        (&self.masked, &self.destination) == (&needed.masked, &needed.destination)
            && needed.requirements.iter().all(|requirement| self.requirements.contains(requirement))
    }

    pub(super) fn describe(&self) -> Vec<String> {
        self.requirements.iter().map(ToString::to_string).collect()
    }
}

impl Row {
    pub(crate) fn read_terms(&self) -> Option<Terms> {
        serde_json::from_str(self.terms.as_ref()?).ok()
    }
}
