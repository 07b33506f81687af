//! A tool call as a host's code sees it, and the host's say in it.

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::Guard;
use crate::identity::Caller;
use crate::mcp::json::Json;
use crate::policy::{Code, Decision, Question, Requirement, TargetKind, Verdict};

pub(super) type BeforeHook = Box<dyn Fn(Call) -> BoxFuture<'static, Hook> + Send + Sync>;

/// A tool call, to ask a [`Guard`] about or as a hook is shown it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Call {
    caller: Caller,
    /// Empty until the guard has worked out which server is meant.
    pub(super) server: String,
    pub(super) tool: String,
    arguments: Value,
}

/// A `before` hook's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hook {
    /// Leaves the decision as it is.
    Continue,
    /// Refuses the call, and tells the agent this.
    Refuse(String),
    /// Holds the call for a person, for this reason.
    Hold(String),
}

impl Call {
    /// A call with no arguments. Where there are several servers, write the tool as `server:tool`.
    pub fn new(agent: impl Into<String>, tool: &str) -> Self {
        Self::by(Caller::new(agent), tool)
    }

    /// The same, for a caller with a subject or claims.
    pub fn by(caller: Caller, tool: &str) -> Self {
        let (server, tool) = tool.split_once(':').unwrap_or(("", tool));
        Self { caller, server: server.into(), tool: tool.into(), arguments: Value::Object(Default::default()) }
    }

    /// Gives the call its arguments, a JSON object.
    pub fn with_arguments(self, arguments: Value) -> Self {
        Self { arguments, ..self }
    }

    /// Who calls.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The upstream, or the in-process server's name.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The tool's name, without its server.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// The arguments as they were sent. They may hold secrets.
    pub fn arguments(&self) -> &Value {
        &self.arguments
    }
}

impl Guard {
    /// Lets each hook tighten a decision on a tool call.
    pub(super) async fn run_hooks(&self, caller: &Caller, question: &Question<'_>, decision: &mut Decision) {
        if self.0.hooks.is_empty() || question.kind != TargetKind::Tool || decision.verdict == Verdict::Deny {
            return;
        }
        let Ok(arguments) = serde_json::from_str(question.arguments.map_or("{}", Json::raw)) else {
            return refuse(decision, "The arguments hold a number or a nesting too large to check.".into());
        };
        let call =
            Call { caller: caller.clone(), server: question.server.into(), tool: question.name.into(), arguments };
        for (position, hook) in self.0.hooks.iter().enumerate() {
            match hook(call.clone()).await {
                Hook::Continue => {}
                Hook::Refuse(reason) => return refuse(decision, reason),
                Hook::Hold(reason) => {
                    decision.trace.push("hook: it holds the call".into());
                    decision.hold(Requirement::Hook(position), || reason);
                }
            }
        }
    }
}

fn refuse(decision: &mut Decision, reason: String) {
    decision.trace.push("hook: it refuses the call".into());
    *decision = Decision { trace: std::mem::take(&mut decision.trace), ..Decision::deny(Code::Hook, reason) };
}
