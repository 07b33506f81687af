//! What the guard should do, with no database, no tasks and nothing that can be interrupted.

use std::collections::{BTreeMap, BTreeSet};

pub(super) const LIMIT: usize = 7;
pub(super) const GRANTED_CALLS: u32 = 2;
pub(super) const TICKET_SECONDS: i64 = 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tool {
    /// It adds a label.
    Read,
    /// The context rule holds it.
    Send,
    /// The rule is for it, and its definition changes.
    Drop,
}

/// Tokens 0 and 1 are the first caller's, and token 2 is the second's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Call {
    pub(super) token: usize,
    pub(super) tool: Tool,
    pub(super) argument: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    Allow,
    Lenient,
    Strict,
    Deny,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub(super) rule: Rule,
    pub(super) has_context_rule: bool,
    pub(super) waits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Hold {
    Rule(Rule),
    Context { revision: i64 },
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(super) enum State {
    Pending,
    Approved,
    Granted,
    Rejected,
    Used,
    Expired,
}

struct Ticket {
    id: String,
    call: Call,
    hold: Hold,
    state: State,
    opened: i64,
    since: i64,
    definition: u8,
}

struct Grant {
    id: String,
    token: usize,
    hold: Hold,
    definition: u8,
    since: i64,
    calls_left: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expected {
    /// With the ticket or grant that it spends.
    Runs(Option<String>),
    /// With the ticket that it gets, unless that is a new one.
    Held(Option<String>),
    Refused(&'static str),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Context {
    pub(super) is_labelled: bool,
    pub(super) revision: i64,
}

pub(super) struct Reference {
    pub(super) policy: Policy,
    pub(super) now: i64,
    pub(super) contexts: [Context; 2],
    /// The version of `drop` that the server shows each caller.
    pub(super) shown: [u8; 2],
    pub(super) trusted: BTreeSet<u8>,
    tickets: Vec<Ticket>,
    grants: Vec<Grant>,
    latest: u8,
    runs: BTreeMap<(usize, Tool), usize>,
}

impl Call {
    pub(super) fn caller(self) -> usize {
        self.token / 2
    }
}

impl Reference {
    pub(super) fn new(policy: Policy) -> Self {
        let (now, contexts, shown, tickets, grants, latest, runs) = Default::default();
        Self { policy, now, contexts, shown, trusted: [0].into(), tickets, grants, latest, runs }
    }

    /// `waited_on` is the ticket whose answer has woken the call.
    pub(super) fn expect(&self, call: Call, waited_on: Option<&str>) -> Expected {
        if call.tool == Tool::Drop && !self.trusted.contains(&self.shown[call.caller()]) {
            return Expected::Refused("quarantined");
        }
        if call.tool == Tool::Drop && self.policy.rule == Rule::Deny {
            return Expected::Refused("rule");
        }
        let is_rejected = |ticket: &Ticket| {
            let is_same = Call { token: call.token, ..ticket.call } == call && ticket.call.caller() == call.caller();
            is_same && ticket.state == State::Rejected && ticket.since + TICKET_SECONDS > self.now
        };
        if self.tickets.iter().any(is_rejected) {
            return Expected::Refused("approval_rejected");
        }
        let ticket = match self.hold(call) {
            None => waited_on.map(Into::into),
            Some(hold) => {
                let own = self.tickets.iter().filter(|ticket| (ticket.call, ticket.hold) == (call, hold));
                let all = |state| own.clone().filter(move |ticket| self.state(&ticket.id) == state);
                // After a step of the clock, several may be live at once.
                let oldest = |state| all(state).min_by_key(|ticket| ticket.opened).map(|ticket| ticket.id.clone());
                match oldest(State::Approved).or_else(|| self.grant_for(call, hold)) {
                    None => return Expected::Held(oldest(State::Pending)),
                    approved => approved,
                }
            }
        };
        match self.runs.get(&(call.caller(), call.tool)) {
            Some(&LIMIT) => Expected::Refused("rate_limited"),
            _ => Expected::Runs(ticket),
        }
    }

    pub(super) fn run(&mut self, call: Call, ticket: Option<&str>) {
        *self.runs.entry((call.caller(), call.tool)).or_default() += 1;
        self.tickets
            .iter_mut()
            .filter(|used| Some(&*used.id) == ticket && used.state == State::Approved)
            .for_each(|used| used.state = State::Used);
        self.grants.iter_mut().filter(|used| Some(&*used.id) == ticket).for_each(|used| used.calls_left -= 1);
        let context = &mut self.contexts[call.caller()];
        if call.tool == Tool::Read && !context.is_labelled {
            *context = Context { is_labelled: true, revision: context.revision + 1 };
        }
    }

    pub(super) fn open(&mut self, id: String, call: Call) {
        let hold = self.hold(call).expect("only a held call gets a ticket");
        let definition = self.shown[call.caller()];
        self.tickets.push(Ticket {
            id,
            call,
            hold,
            state: State::Pending,
            opened: self.now,
            since: self.now,
            definition,
        });
    }

    /// `id` is the grant that the guard has made of this ticket, if it made one.
    pub(super) fn grant(&mut self, ticket: &str, id: Option<String>) {
        let &Ticket { call, hold, definition, .. } = self.tickets.iter().find(|it| it.id == ticket).unwrap();
        assert_eq!(id.is_some(), hold == Hold::Rule(self.policy.rule) && self.answer(ticket, State::Granted));
        let (token, since) = (call.token, self.now);
        self.grants.extend(id.map(|id| Grant { id, token, hold, definition, since, calls_left: GRANTED_CALLS }));
    }

    pub(super) fn reload(&mut self, policy: Policy) {
        let old = std::mem::replace(&mut self.policy, policy).rule;
        self.end_grants(|grant| old != policy.rule && grant.hold == Hold::Rule(old));
    }

    /// The guard has seen this version of `drop` last.
    pub(super) fn note_latest(&mut self, version: u8) {
        if std::mem::replace(&mut self.latest, version) != version {
            self.end_grants(|grant| grant.definition != version);
        }
    }

    /// Ends the latest grant, and gives its id.
    pub(super) fn revoke(&mut self) -> Option<String> {
        self.grants.retain(|grant| grant.calls_left > 0);
        self.grants.pop().map(|grant| grant.id)
    }

    /// Says whether the answer is taken.
    pub(super) fn answer(&mut self, id: &str, answer: State) -> bool {
        let is_open = matches!(
            (self.state(id), answer),
            (State::Pending, _) | (State::Approved | State::Granted, State::Rejected)
        );
        for ticket in self.tickets.iter_mut().filter(|ticket| is_open && ticket.id == id) {
            (ticket.state, ticket.since) = (answer, self.now);
        }
        is_open
    }

    pub(super) fn state(&self, id: &str) -> State {
        let ticket = self.tickets.iter().find(|ticket| ticket.id == id).unwrap();
        let is_live = (0..TICKET_SECONDS).contains(&(self.now - ticket.since));
        if is_live || matches!(ticket.state, State::Used | State::Rejected | State::Granted) {
            ticket.state
        } else {
            State::Expired
        }
    }

    /// In the order in which they were made.
    pub(super) fn tickets(&self) -> Vec<String> {
        self.tickets.iter().map(|ticket| ticket.id.clone()).collect()
    }

    pub(super) fn call_of(&self, id: &str) -> Call {
        self.tickets.iter().find(|ticket| ticket.id == id).unwrap().call
    }

    /// One that has lapsed is left, and so comes back if the clock does.
    fn end_grants(&mut self, is_outdated: impl Fn(&Grant) -> bool) {
        let now = self.now;
        self.grants.retain(|grant| !(is_outdated(grant) && (0..TICKET_SECONDS).contains(&(now - grant.since))));
    }

    fn grant_for(&self, call: Call, hold: Hold) -> Option<String> {
        let covering = self.grants.iter().filter(|grant| {
            (grant.token, grant.hold, grant.definition) == (call.token, hold, self.shown[call.caller()])
                && grant.calls_left > 0
                && (0..TICKET_SECONDS).contains(&(self.now - grant.since))
        });
        covering.min_by_key(|grant| (grant.since, &grant.id)).map(|grant| grant.id.clone())
    }

    fn hold(&self, call: Call) -> Option<Hold> {
        let Context { is_labelled, revision } = self.contexts[call.caller()];
        match (call.tool, self.policy.rule) {
            (Tool::Drop, rule @ (Rule::Lenient | Rule::Strict)) => Some(Hold::Rule(rule)),
            (Tool::Send, _) if is_labelled && self.policy.has_context_rule => Some(Hold::Context { revision }),
            _ => None,
        }
    }
}
