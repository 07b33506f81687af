//! A request that may go to the server: a recorded call, or one that is no call.

use axum::body::Body;
use http::Request;
use http::request::Parts;

use super::call::Routine;
use super::recorded::Recorded;
use super::reserved::Spent;
use crate::audit::{Outcome, RecordId};
use crate::guard::claim::Claim;
use crate::mcp::Outline;
use crate::mcp::request::Message;

pub(in crate::guard) struct Cleared {
    head: Parts,
    content: Content,
}

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
enum Content {
    Routine(Routine),
    Call(Recorded),
}

impl Cleared {
    pub(super) fn routine(head: Parts, routine: Routine) -> Self {
        Self { head, content: Content::Routine(routine) }
    }

    pub(super) fn call(head: Parts, recorded: Recorded) -> Self {
        Self { head, content: Content::Call(recorded) }
    }

    pub(in crate::guard) fn is_call(&self) -> bool {
        matches!(self.content, Content::Call(_))
    }

    /// Spares an upstream's transport a second reading of the body.
    pub(in crate::guard) fn describe(&mut self, message: &Message<'_>, claim: &Claim) {
        self.head.extensions.insert(Outline { call: Some(claim.call.clone()), ..Outline::of(message) });
    }

    /// From here on the call counts as having run.
    pub(in crate::guard) fn start(mut self, claim: &Claim) -> (Request<Body>, Spent) {
        let (body, spent) = match self.content {
            Content::Routine(routine) => (routine.into_body(), Spent::default()),
            Content::Call(recorded) => recorded.start(claim, &mut self.head.headers),
        };
        (Request::from_parts(self.head, body.into()), spent)
    }

    /// Ends a call without running it, and gives its record.
    pub(in crate::guard) fn abandon(self, outcome: Outcome) -> Option<RecordId> {
        match self.content {
            Content::Routine(_) => None,
            Content::Call(recorded) => recorded.abandon(outcome),
        }
    }
}
