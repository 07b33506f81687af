//! What all the children of one upstream may hold in memory, shared out between its callers.

use std::sync::Arc;

use crate::identity::CallerId;
use crate::limits::{Budget, Holder, Share};
use crate::settings::Limits;

/// What a waiting message takes besides its text.
const OVERHEAD: usize = 256;

pub(super) struct Budgets {
    upstream: Arc<str>,
    /// Lines that a child has not read yet.
    input: (Budget, usize),
    /// Turns to read a long line: one for any caller, and one more for the others.
    long_lines: (Budget, usize),
    /// Messages that a client has not taken yet.
    output: (Budget, usize),
    /// Events that are kept for clients that resume.
    backlog: (Budget, usize),
}

/// One caller's access to the budgets.
#[derive(Clone)]
pub(super) struct Account {
    budgets: Arc<Budgets>,
    pub(super) holder: Holder,
}

impl Budgets {
    pub(super) fn new(upstream: Arc<str>, limits: &Limits) -> Arc<Self> {
        let sized = |least: usize, largest: usize| (Budget::default(), least.max(largest.saturating_mul(2)));
        Arc::new(Self {
            upstream,
            input: sized(16 << 20, limits.max_request_bytes),
            long_lines: (Budget::default(), 2),
            output: sized(64 << 20, limits.max_message_bytes),
            backlog: sized(16 << 20, 0),
        })
    }

    /// What belongs to no caller is the upstream's own.
    pub(super) fn account(self: &Arc<Self>, caller: Option<CallerId>) -> Account {
        let holder = caller.map_or_else(|| Holder::Upstream(Arc::clone(&self.upstream)), Holder::Caller);
        Account { budgets: Arc::clone(self), holder }
    }
}

impl Account {
    pub(super) fn input(&self) -> Share {
        self.share_of(&self.budgets.input)
    }

    pub(super) fn long_lines(&self) -> Share {
        self.share_of(&self.budgets.long_lines)
    }

    pub(super) fn output(&self) -> Share {
        self.share_of(&self.budgets.output)
    }

    pub(super) fn backlog(&self) -> Share {
        self.share_of(&self.budgets.backlog)
    }

    fn share_of(&self, (budget, size): &(Budget, usize)) -> Share {
        budget.share(*size, self.holder.clone(), None)
    }
}

/// What a message counts for in a budget.
pub(super) fn weight(message: &[u8]) -> usize {
    message.len() + OVERHEAD
}
