//! Whether a call runs: the decision, then its limit and its approval, then its record.

use axum::body::Body;
use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{Request, StatusCode};
use tokio::time::Instant;

use crate::audit::{Outcome, Status};
use crate::guard::Inner;
use crate::guard::exchange::{Exchange, Running};
use crate::guard::refusal::{Cause, Refusal, Stop};
use crate::limits::Charge;
use crate::mcp::json::{Edits, Json};
use crate::mcp::request::{Ask, Era, Message};
use crate::mcp::{code, header};
use crate::ownership::Origin;
use crate::policy::{Code, Decision, Facts, Question, Ruled, TargetKind, Trace, Trust, Verdict};
use crate::redact::{Scan, mask_fields};
use crate::settings::Mode;
use crate::store::timely;
use crate::telemetry::Observed;

/// One try at letting a call through. A call that has waited for a person tries again from the start.
pub(super) struct Attempt<'a> {
    pub(super) exchange: &'a Exchange,
    pub(super) message: &'a Message<'a>,
    pub(super) question: Question<'a>,
    pub(super) facts: Facts,
    pub(super) scan: Scan,
    pub(super) context_revision: i64,
    /// Policy's own answer, before hooks, limits and approvals had their say.
    pub(super) ruled: Option<Ruled>,
    pub(super) decision: Decision,
    /// What would have refused the call, were policy enforced.
    pub(super) objection: Option<Box<Refusal>>,
    pub(super) origin: Origin,
    pub(super) opened_a_ticket: bool,
    charge: Option<Charge>,
    pub(super) spent_ticket: Option<String>,
}

impl Exchange {
    pub(in crate::guard) async fn admit(
        &mut self,
        mut head: Parts,
        body: Bytes,
        message: Option<&Message<'_>>,
        inner: &mut dyn Inner,
    ) -> Result<Request<Body>, Stop> {
        let mut wait_until = None;
        while let Some(mut attempt) = message.and_then(|message| Attempt::new(self, message)) {
            let refusal = match attempt.clear(&head, inner).await {
                Ok(()) => {
                    let body = attempt.transform(&mut head).unwrap_or(body);
                    return Ok(Request::from_parts(head, body.into()));
                }
                Err(refusal) => Box::pin(attempt.refuse(refusal)).await,
            };
            let deadline = *wait_until.get_or_insert_with(|| Instant::now() + self.patience());
            if !Box::pin(self.await_answer(&refusal, deadline, head.extensions.get())).await {
                return Err(self.stop(&refusal));
            }
            self.config = self.guard.config();
        }
        Ok(Request::from_parts(head, body.into()))
    }
}

impl<'a> Attempt<'a> {
    /// `None` for a message that runs nothing and reads nothing by name.
    fn new(exchange: &'a Exchange, message: &'a Message<'a>) -> Option<Self> {
        let mut facts = exchange.caller_facts();
        let question = match &message.ask {
            Ask::Routine | Ask::Task(_) | Ask::Cancel(_) => return None,
            Ask::Tool(name) => Question { arguments: message.arguments(), ..exchange.question(TargetKind::Tool, name) },
            Ask::Resource(uri) => exchange.question(TargetKind::Resource, uri),
            Ask::Prompt(name) => exchange.question(TargetKind::Prompt, name),
            Ask::Unknown => exchange.question(TargetKind::Method, &message.method),
            // A subscription stands or falls with its worst resource.
            Ask::Listen { resources, .. } => {
                let mut questions = resources.iter().map(|uri| exchange.question(TargetKind::Resource, uri));
                let outside =
                    questions.clone().find(|question| !exchange.config.policy().is_in_scope(question, &facts));
                outside.or_else(|| questions.next())?
            }
        };
        let scan = facts.inspect_arguments(&question, &exchange.config);
        let (context_revision, ruled, objection, origin, opened_a_ticket, charge, spent_ticket) = Default::default();
        Some(Self {
            exchange,
            message,
            question,
            facts,
            scan,
            context_revision,
            ruled,
            decision: Decision::deny(Code::Unavailable, "The call has not been decided.".into()),
            objection,
            origin,
            opened_a_ticket,
            charge,
            spent_ticket,
        })
    }

    async fn clear(&mut self, head: &Parts, inner: &mut dyn Inner) -> Result<(), Box<Refusal>> {
        self.gather_facts(head, inner).await?;
        self.decide().await?;
        let continuation = self.continuation().await?;
        loop {
            let approved = self.approval().await?;
            self.charge().await?;
            // Another call may have spent the approval meanwhile. This one is then held anew.
            if self.spend(approved).await? {
                break;
            }
            self.give_back().await;
        }
        self.spend_continuation(continuation).await?;
        self.start().await
    }

    async fn decide(&mut self) -> Result<(), Box<Refusal>> {
        let Exchange { guard, config, caller, era, .. } = self.exchange;
        self.decision = config.policy().decide(&self.question, &mut self.facts, Trace::OFF);
        self.ruled = Some(self.decision.ruled());
        if !self.decision.is_allowed() || self.decision.monitored.is_some() {
            self.decision.trace = config.policy().decide(&self.question, &mut self.facts.clone(), Trace::ON).trace;
        }
        guard.run_hooks(caller, &self.question, &mut self.decision).await;
        self.objection = self.decision.monitored.as_deref().map(Refusal::of);
        if self.decision.verdict != Verdict::Deny {
            return Ok(());
        }
        let mut refusal = Refusal::of(&self.decision);
        if self.question.kind == TargetKind::Method {
            let status = if *era == Era::Stateless { StatusCode::NOT_FOUND } else { StatusCode::OK };
            refusal.cause = Cause::Protocol(status, code::METHOD_NOT_FOUND);
        }
        self.object(refusal)?;
        config.policy().check_absolutes(&self.question, &self.facts).map_err(|denial| Refusal::of(&denial))
    }

    /// Refuses the call or, in shadow mode, notes that it would have.
    pub(super) fn object(&mut self, refusal: Box<Refusal>) -> Result<(), Box<Refusal>> {
        if self.exchange.config.settings().mode == Mode::Enforce {
            return Err(refusal);
        }
        self.objection = Some(refusal);
        Ok(())
    }

    async fn charge(&mut self) -> Result<(), Box<Refusal>> {
        let Exchange { guard, config, caller, .. } = self.exchange;
        let is_counted =
            self.question.kind == TargetKind::Tool && self.origin.legs == 0 && self.decision.verdict != Verdict::Deny;
        let Some((limit, name)) = config.policy().limit_on(&self.question, &self.facts).filter(|_| is_counted) else {
            return Ok(());
        };
        let counted_as = Question { name, ..self.question }.target();
        match guard.0.limiter.take(Charge::new(caller.id(), counted_as, limit, guard.store().clock.now())).await? {
            Ok(charge) => self.charge = Some(charge),
            Err(wait) => self.object(Refusal::over_limit(self.question.name, limit, wait))?,
        }
        Ok(())
    }

    pub(super) fn observe(&self) -> Observed {
        self.exchange.watch_call(&self.question, self.facts.trust != Trust::Unseen)
    }

    /// Only a call that runs spends quota or an approval.
    pub(super) async fn give_back(&mut self) {
        if let Some(charge) = self.charge.take() {
            self.exchange.guard.0.limiter.give_back(charge);
        }
        if let Some(ticket) = self.spent_ticket.take()
            && let Err(error) = timely(self.exchange.guard.approvals().restore(&ticket)).await
        {
            tracing::warn!(ticket, %error, "an approved call was refused, and needs a new approval");
        }
    }

    /// Commits the call's record, and stores its labels before any of its result can come.
    async fn start(&mut self) -> Result<(), Box<Refusal>> {
        let (exchange, Question { kind, name, .. }) = (self.exchange, self.question);
        let call = self.record(None).await?;
        let observed = self.observe();
        self.objection.iter().for_each(|objection| observed.shadowed(objection.code));
        let running = exchange.call.running.get_or_init(|| Running {
            kind,
            name: name.into(),
            takes_tool_error: exchange.addressee().takes_tool_error,
            started: exchange.store().clock.now(),
            labels: exchange.config.policy().context.labels_added_by(kind, self.question.target()).cloned().collect(),
            origin: Origin { call, ..self.origin.clone() },
            observed,
            finished: false.into(),
        });
        let labelled = exchange.add_labels(running).await;
        let (status, mut refusal) = match labelled {
            Err(error) => (Status::Errored, error.into()),
            Ok(()) if exchange.call.cancelled.initialized() => {
                (Status::Cancelled, Refusal::new(Code::Denied, "The call was cancelled."))
            }
            Ok(()) => return Ok(()),
        };
        running.finish(Outcome::new(status), exchange);
        refusal.call = call;
        Err(refusal)
    }

    /// The body with a rule's fields masked, and the headers that mirror them.
    fn transform(&self, head: &mut Parts) -> Option<Bytes> {
        let (arguments, mut edits) =
            (self.question.arguments.filter(|_| !self.decision.redact.is_empty())?, Edits::default());
        let (mask, replaced) = mask_fields(arguments, &self.decision.redact, &mut edits);
        for (_, value) in head.headers.iter_mut().filter(|(name, _)| name.as_str().starts_with(header::PARAM_PREFIX)) {
            if header::decode(value).is_none_or(|mirrored| replaced.iter().any(|&old| holds(old, &mirrored))) {
                *value = header::encode(mask);
            }
        }
        let body = Bytes::from(edits.apply(self.message.root).into_owned());
        head.headers.remove(http::header::TRANSFER_ENCODING);
        head.headers.insert(CONTENT_LENGTH, body.len().into());
        Some(body)
    }
}

fn holds(value: Json<'_>, text: &str) -> bool {
    value.as_str().as_deref().unwrap_or(value.raw()) == text || value.entries().any(|(_, member)| holds(member, text))
}
