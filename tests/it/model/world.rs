//! Takes each step with a real guard and with the reference, and compares.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sea_orm::DatabaseConnection;
use serde_json::json;
use tokio::task::JoinHandle;
use tower_mcp_guard::{Caller, NewGrant, NewToken, Query, Status};

use super::reference::{Call, Context, Expected, GRANTED_CALLS, LIMIT, Policy, Reference, Rule, State, TICKET_SECONDS};
use super::{Mishap, Step};
use crate::databases::run;
use crate::rig::*;

const AGENTS: [&str; 2] = ["ann", "bob"];

pub(super) struct World {
    rig: Rig,
    database: DatabaseConnection,
    faults: Faults,
    clients: Vec<Client>,
    shown: Arc<Mutex<[u8; 2]>>,
    reference: Reference,
    /// Each by its ticket.
    waiting: Vec<(String, Open)>,
}

struct Open {
    call: Call,
    answer: JoinHandle<Answer>,
    /// Whether it stays open when it is held.
    waits: bool,
}

/// How many calls had run, had been let through and had been held before a step.
#[derive(Clone, Copy)]
struct Counts {
    runs: usize,
    admitted: usize,
    held: u64,
}

impl World {
    pub(super) async fn new(policy: Policy) -> Self {
        let (rig, faults, shown) = (Rig::new(&config(policy)).await, Faults::default(), Arc::new(Mutex::new([0; 2])));
        let versions = Arc::clone(&shown);
        rig.server.on_result("tools/list", move |seen| {
            let is_bob = seen.head.extensions.get::<Caller>().unwrap().agent() == Some("bob");
            let mut drop = tool("drop");
            drop["description"] = versions.lock()[usize::from(is_bob)].to_string().into();
            json!({ "tools": [tool("read"), tool("send"), drop] })
        });
        let mut clients = Vec::new();
        for token in 0..3 {
            let issued = rig.guard.create_token(NewToken::for_agent(AGENTS[token / 2]), "eve").await.unwrap();
            clients.push(rig.faulty_client(&faults).token(&issued.secret));
            clients[token].tools().await;
        }
        Self {
            database: rig.database().await,
            rig,
            faults,
            clients,
            shown,
            reference: Reference::new(policy),
            waiting: Vec::new(),
        }
    }

    pub(super) async fn take(&mut self, step: Step) {
        let latest = |back: usize| self.reference.tickets().into_iter().nth_back(back);
        let call_of = |back| latest(back).map(|ticket| self.reference.call_of(&ticket));
        match step {
            Step::Call(call, mishap) => self.call(call, mishap).await,
            Step::Repeat(back, mishap) if let Some(call) = call_of(back) => self.call(call, mishap).await,
            Step::Race(back) if let Some(call) = call_of(back) => self.race(call).await,
            Step::Answer { ticket, approves } if let Some(ticket) = latest(ticket) => {
                self.answer(&ticket, approves).await
            }
            Step::Grant(back) if let Some(ticket) = latest(back) => self.grant(&ticket).await,
            Step::Revoke if let Some(grant) = self.reference.revoke() => {
                self.rig.guard.revoke_grant(&grant, "eve").await.unwrap();
            }
            Step::Leave if !self.waiting.is_empty() => leave(self.waiting.remove(0).1.answer).await,
            Step::Reset { caller } => self.reset(caller).await,
            Step::Reload(policy) => {
                self.rig.save(&config(policy));
                self.rig.guard.reload().await.unwrap();
                self.reference.reload(policy);
            }
            Step::Redefine { caller, version } => {
                (self.shown.lock()[caller], self.reference.shown[caller]) = (version, version);
                self.clients[caller * 2].tools().await;
            }
            Step::Trust => {
                let latest = self.rig.guard.tool_diff("drop").await.unwrap();
                self.rig.guard.trust_tool("drop", &latest.tool.fingerprint, "eve").await.unwrap();
                self.reference
                    .trusted
                    .insert(json!(latest.definition)["description"].as_str().unwrap().parse().unwrap());
            }
            Step::Clock(position) => {
                let seconds = position * 1200 - std::mem::replace(&mut self.reference.now, position * 1200);
                if seconds < 0 {
                    self.rig.clock.set_back(seconds.unsigned_abs())
                } else {
                    self.rig.clock.advance(seconds as u64)
                }
            }
            Step::Repeat(..) | Step::Race(_) | Step::Answer { .. } | Step::Grant(_) | Step::Revoke | Step::Leave => {}
        }
        self.settle().await;
        let latest = json!(self.rig.guard.tool_diff("drop").await.unwrap().definition);
        self.reference.note_latest(latest["description"].as_str().unwrap().parse().unwrap());
        for ticket in self.reference.tickets().iter().rev().take(4) {
            let state = self.rig.guard.ticket(ticket).await.unwrap().state;
            assert_eq!(state.to_string(), self.reference.state(ticket).to_string(), "a ticket, after {step:?}");
        }
        assert_eq!([self.context(0).await, self.context(1).await], self.reference.contexts, "after {step:?}");
    }

    pub(super) async fn check_trail(self) {
        let mut spent = BTreeSet::new();
        for record in self.rig.records().await.into_iter().filter(|record| record.status == Status::Allowed) {
            assert!(record.ticket.is_none_or(|ticket| spent.insert(ticket)), "an approval ran twice");
        }
        let verification = self.rig.guard.verify().await.unwrap();
        assert!(verification.is_intact(), "{verification:?}");
    }

    async fn call(&mut self, call: Call, mishap: Mishap) {
        let (expected, before) = (self.reference.expect(call, None), self.counts().await);
        match (mishap, &expected) {
            (Mishap::Disconnect { wakings, unheard }, _) => {
                let request = leave_after(wakings, unheard, self.request(call));
                // A call that is held has come to its last wait.
                tokio::select! { _ = request => {}, () = self.held_since(before) => {} }
                if self.rig.server.runs() > before.runs {
                    self.note_run(call, &expected, before).await;
                }
            }
            (Mishap::TrailFails, Expected::Runs(_)) => {
                let fail = "BEFORE INSERT ON mcp_guard_trail WHEN new.kind = 1 BEGIN SELECT RAISE(ABORT, 'full'); END";
                run(&self.database, &format!("CREATE TRIGGER full {fail}")).await;
                assert_eq!(self.request(call).await.code(), "unavailable");
                run(&self.database, "DROP TRIGGER full").await;
                assert_eq!(self.rig.server.runs(), before.runs, "an unrecorded call ran");
            }
            (Mishap::ServerNotReady | Mishap::ServerBroken, Expected::Runs(_)) => {
                let is_broken = matches!(mishap, Mishap::ServerBroken);
                self.faults.set(if is_broken { Readiness::Broken } else { Readiness::NotReady });
                tokio::select! { answer = self.request(call) => assert_ne!(answer.code(), "ok"), () = self.faults.is_awaited() => {} }
                self.faults.set(Readiness::Ready);
                assert_eq!(self.rig.server.runs(), before.runs);
            }
            _ => {
                let open = Open { call, answer: tokio::spawn(self.request(call)), waits: self.reference.policy.waits };
                return self.follow(open, &expected, before).await;
            }
        }
        self.note_leftovers(call).await;
    }

    /// Follows a call until it is answered or waits.
    async fn follow(&mut self, mut open: Open, expected: &Expected, before: Counts) {
        let answer = tokio::select! {
            answer = &mut open.answer => Some(answer.unwrap()),
            () = self.held_since(before), if open.waits => None,
        };
        let code = answer.as_ref().map_or("pending_approval", Answer::code);
        match expected {
            Expected::Runs(_) => {
                assert_eq!(code, "ok", "{:?}", open.call);
                return self.note_run(open.call, expected, before).await;
            }
            Expected::Refused(refusal) => assert_eq!(code, *refusal, "{:?}", open.call),
            Expected::Held(_) => assert_eq!(code, "pending_approval", "{:?}", open.call),
        }
        assert_eq!(self.rig.server.runs(), before.runs, "a refused call ran");
        let Expected::Held(ticket) = expected else { return };
        let opened = self.note_tickets(open.call).await;
        assert_eq!(opened.len(), usize::from(ticket.is_none()));
        let ticket = ticket.iter().chain(&opened).next().unwrap().clone();
        match answer {
            Some(answer) => assert_eq!(answer.ticket(), ticket),
            None if self.waiting.iter().any(|(taken, _)| *taken == ticket) => leave(open.answer).await,
            None => self.waiting.push((ticket, open)),
        }
    }

    async fn race(&mut self, call: Call) {
        let before = self.counts().await;
        let racers = [(); 3].map(|()| tokio::spawn(self.request(call)));
        let is_over = async || {
            let finished = racers.iter().filter(|racer| racer.is_finished()).count() as u64;
            finished + if self.reference.policy.waits { self.held().await - before.held } else { 0 } >= 3
        };
        while !is_over().await {
            tokio::task::yield_now().await;
        }
        let mut runs = before.runs;
        for racer in racers {
            leave(racer).await;
            if let Expected::Runs(ticket) = self.reference.expect(call, None) {
                self.reference.run(call, ticket.as_deref());
                runs += 1;
            }
        }
        assert_eq!(self.rig.server.runs(), runs, "a race for {call:?}");
        self.note_tickets(call).await;
    }

    async fn answer(&mut self, ticket: &str, approves: bool) {
        let (guard, before) = (&self.rig.guard, self.counts().await);
        let answered =
            if approves { guard.approve(ticket, "eve", None).await } else { guard.reject(ticket, "eve", None).await };
        assert_eq!(
            answered.is_ok(),
            self.reference.answer(ticket, if approves { State::Approved } else { State::Rejected })
        );
        if answered.is_ok() {
            self.wake(ticket, before).await;
        }
    }

    async fn grant(&mut self, ticket: &str) {
        let wanted = NewGrant::lasting(Duration::from_secs(TICKET_SECONDS as u64)).calls(GRANTED_CALLS);
        let before = self.counts().await;
        let granted = self.rig.guard.grant(ticket, wanted, "eve", None).await.ok().map(|grant| grant.id);
        self.reference.grant(ticket, granted.clone());
        if granted.is_some() {
            self.wake(ticket, before).await;
        }
    }

    async fn wake(&mut self, ticket: &str, before: Counts) {
        let woken = self.waiting.iter().position(|(own, _)| own == ticket);
        if let Some((_, open)) = woken.map(|at| self.waiting.remove(at)) {
            let expected = self.reference.expect(open.call, Some(ticket));
            self.follow(open, &expected, before).await;
        }
    }

    async fn reset(&mut self, caller: usize) {
        let contexts = self.rig.guard.contexts().await.unwrap();
        if let Some(context) = contexts.iter().find(|context| context.agent.as_deref() == Some(AGENTS[caller])) {
            self.rig.guard.reset_context(&context.id, context.revision, "eve", "checked").await.unwrap();
            self.reference.contexts[caller] = Context { is_labelled: false, revision: context.revision + 1 };
        }
    }

    async fn note_run(&mut self, call: Call, expected: &Expected, before: Counts) {
        let Expected::Runs(ticket) = expected else { panic!("{call:?} ran, and should have been {expected:?}") };
        let after = self.counts().await;
        assert_eq!((after.runs, after.admitted), (before.runs + 1, before.admitted + 1), "runs and their records");
        self.reference.run(call, ticket.as_deref());
    }

    /// A call that was cut short may have opened its ticket, or added its label. Neither grants or spends anything.
    async fn note_leftovers(&mut self, call: Call) {
        self.settle().await;
        self.note_tickets(call).await;
        let (found, expected) = (self.context(call.caller()).await, &mut self.reference.contexts[call.caller()]);
        if call.tool == super::Tool::Read && !expected.is_labelled && found.is_labelled {
            *expected = Context { is_labelled: true, revision: expected.revision + 1 };
        }
    }

    async fn note_tickets(&mut self, call: Call) -> Vec<String> {
        let (pending, known) = (self.rig.guard.pending().await.unwrap(), self.reference.tickets());
        let new = Vec::from_iter(pending.into_iter().map(|ticket| ticket.ticket).filter(|id| !known.contains(id)));
        new.iter().for_each(|id| self.reference.open(id.clone(), call));
        new
    }

    /// Waits for what a caller that has left had set going. An operator's change queues behind all of it.
    async fn settle(&self) {
        let guard = &self.rig.guard;
        guard.flush().await.unwrap();
        guard.approve("no such ticket", "eve", None).await.unwrap_err();
        guard.reset_context("no such context", 0, "eve", "none").await.unwrap_err();
        guard.refresh().await.unwrap();
    }

    fn request(&self, call: Call) -> impl Future<Output = Answer> + use<> {
        let (client, tool) = (self.clients[call.token].clone(), format!("{:?}", call.tool).to_lowercase());
        async move { client.call(&tool, json!({ "n": call.argument })).await }
    }

    async fn context(&self, caller: usize) -> Context {
        let contexts = self.rig.guard.contexts().await.unwrap();
        let own = contexts.iter().find(|context| context.agent.as_deref() == Some(AGENTS[caller]));
        own.map(|own| Context { is_labelled: !own.labels.is_empty(), revision: own.revision }).unwrap_or_default()
    }

    async fn counts(&self) -> Counts {
        let admitted = self.rig.records().await.iter().filter(|record| record.code.is_none()).count();
        Counts { runs: self.rig.server.runs(), admitted, held: self.held().await }
    }

    async fn held(&self) -> u64 {
        self.rig.guard.count(&Query::new().status(Status::PendingApproval)).await.unwrap()
    }

    async fn held_since(&self, before: Counts) {
        while self.held().await == before.held {}
    }
}

async fn leave(call: JoinHandle<Answer>) {
    call.abort();
    let _ = call.await;
}

fn config(Policy { rule, has_context_rule, waits }: Policy) -> String {
    let (id, decision) = match rule {
        Rule::Allow => ("open", "allow"),
        Rule::Lenient => ("lenient", "require_approval"),
        Rule::Strict => ("strict", "require_approval"),
        Rule::Deny => ("shut", "deny"),
    };
    let context_rule = "{ id = 'careful', action = 'require_approval', \
                        when = { context_has_any = ['untrusted'], target_has_any = ['sending'] } }";
    format!(
        "agents = {{ ann.allow = ['*'], bob.allow = ['*'] }}
        rate_limits.default = {{ limit = {LIMIT}, per = 'day' }}
        approval.wait_seconds = {}
        tool_integrity.mode = 'tofu'
        defaults.decision = 'allow'
        rules = [{{ id = '{id}', tools = ['drop'], decision = '{decision}' }}]
        context_guard.tools = {{ read.adds_on_result = ['untrusted'], send.effects = ['sending'] }}
        context_guard.rules = [{}]",
        if waits { 59 } else { 0 },
        if has_context_rule { context_rule } else { "" },
    )
}
