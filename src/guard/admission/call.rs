//! Which requests are calls, and so need a decision.

use std::borrow::Cow;

use bytes::Bytes;

use super::asking::is_own_name;
use crate::guard::exchange::Exchange;
use crate::mcp::json::Json;
use crate::mcp::request::{Ask, Message};
use crate::policy::{Question, TargetKind};
use crate::store::LONGEST_NAME;

/// A request that runs something, or reads something by name.
pub(super) struct Call<'a> {
    pub(super) exchange: &'a Exchange,
    pub(super) message: &'a Message<'a>,
    pub(super) body: &'a Bytes,
    pub(super) question: Question<'a>,
    /// The question's name, as the trail may have it.
    pub(super) stored_name: Cow<'a, str>,
    /// Its `requestState`, if that is the guard's own. The call then brings its user's answer, and continues nothing.
    pub(super) own_state: Option<Json<'a>>,
}

/// The body of a request that is no call.
pub(super) struct Routine(Bytes);

impl<'a> Call<'a> {
    pub(super) fn read(
        exchange: &'a Exchange,
        body: &'a Bytes,
        message: Option<&'a Message<'a>>,
    ) -> Result<Self, Routine> {
        let call = |message| {
            let question = question_in(message, exchange)?;
            let stored_name = exchange.config.redactor().storable(question.name, LONGEST_NAME);
            let own_state = message.param("requestState").filter(|&state| is_own_name(state, exchange));
            Some(Self { exchange, message, body, question, stored_name, own_state })
        };
        message.and_then(call).ok_or_else(|| Routine(body.clone()))
    }
}

impl Routine {
    pub(super) fn into_body(self) -> Bytes {
        self.0
    }
}

fn question_in<'a>(message: &'a Message<'a>, exchange: &'a Exchange) -> Option<Question<'a>> {
    Some(match &message.ask {
        Ask::Routine | Ask::Task(_) | Ask::Cancel(_) => return None,
        Ask::Tool(name) => Question { arguments: message.arguments(), ..exchange.question(TargetKind::Tool, name) },
        Ask::Resource(uri) => exchange.question(TargetKind::Resource, uri),
        Ask::Prompt(name) => exchange.question(TargetKind::Prompt, name),
        Ask::Unknown => exchange.question(TargetKind::Method, &message.method),
        // A subscription stands or falls with its worst resource.
        Ask::Listen { resources, .. } => {
            let (policy, facts) = (exchange.config.policy(), exchange.caller_facts());
            let mut questions = resources.iter().map(|uri| exchange.question(TargetKind::Resource, uri));
            let outside = questions.clone().find(|question| !policy.is_in_scope(question, &facts));
            outside.or_else(|| questions.next())?
        }
    })
}
