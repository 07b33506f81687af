//! What is allowed: agents, tokens and the policy.

use askama::Template;
use axum::extract::State;
use futures_util::TryStreamExt;
use serde_json::Value;

use super::{Frame, render};
use crate::console::api::{By, Sent, TokenWanted, WhatIf};
use crate::console::gate::Answer;
use crate::console::views::AgentView;
use crate::console::{Shared, show};
use crate::guard::drift::Drift;
use crate::identity::{IssuedToken, Token};
use crate::policy::Decision;

/// The policy's sections that hold tables, in the order in which they apply to a call.
const SECTIONS: [&str; 7] =
    ["tools", "tool_integrity", "context_guard", "rate_limits", "approval", "output_security", "audit"];

#[derive(Template)]
#[template(path = "agents.html", config = "src/console/askama.toml")]
struct AgentsPage<'a> {
    frame: &'a Frame,
    agents: Vec<AgentView>,
    tokens: Vec<Token>,
}

pub(super) async fn agents(frame: Frame) -> Answer {
    let (agents, mut tokens) = (frame.guard.agents().await?, frame.guard.tokens().await?);
    tokens.sort_by_key(|token| token.revoked_at.is_some());
    frame.show(AgentsPage { frame: &frame, agents, tokens })
}

#[derive(Template)]
#[template(path = "issued.html", config = "src/console/askama.toml")]
struct IssuedPart {
    issued: IssuedToken,
}

pub(super) async fn create_token(State(console): Shared, by: By, Sent(wanted): Sent<TokenWanted>) -> Answer {
    render(IssuedPart { issued: wanted.create(&console.guard, &by).await? })
}

#[derive(Template)]
#[template(path = "policy.html", config = "src/console/askama.toml")]
struct PolicyPage<'a> {
    frame: &'a Frame,
    policy: Value,
    drifts: Vec<Drift>,
    agents: Vec<String>,
    tools: Vec<String>,
}

pub(super) async fn policy(frame: Frame) -> Answer {
    let agents = frame.guard.config().settings().agents.keys().cloned().collect();
    let suggested = frame.guard.tool_pages().try_next().await?.unwrap_or_default();
    let tools = suggested.iter().map(|tool| format!("{}:{}", tool.server, tool.tool)).collect();
    let drifts = frame.guard.policy_drift().await?;
    frame.show(PolicyPage { frame: &frame, policy: frame.guard.loaded_policy(), drifts, agents, tools })
}

impl PolicyPage<'_> {
    fn text(&self, pointer: &str) -> String {
        self.policy
            .pointer(pointer)
            .map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into))
            .unwrap_or_default()
    }

    fn sections(&self) -> impl Iterator<Item = (&str, &Value)> {
        SECTIONS.into_iter().filter_map(|name| Some((name, self.policy.get(name)?)))
    }

    fn rules(&self) -> impl Iterator<Item = RuleRow> {
        self.policy["rules"].as_array().into_iter().flatten().cloned().map(|mut conditions| {
            let mut take = |key| conditions.as_object_mut()?.remove(key)?.as_str().map(String::from);
            let [id, description, decision] =
                ["id", "description", "decision"].map(|key| take(key).unwrap_or_default());
            RuleRow { id, description, decision, conditions }
        })
    }
}

struct RuleRow {
    id: String,
    description: String,
    decision: String,
    conditions: Value,
}

#[derive(Template)]
#[template(path = "decided.html", config = "src/console/askama.toml")]
struct DecidedPart {
    decision: Decision,
}

pub(super) async fn check(State(console): Shared, Sent(call): Sent<WhatIf>) -> Answer {
    render(DecidedPart { decision: call.decide(&console.guard).await? })
}

impl AgentView {
    fn patterns(&self) -> impl Iterator<Item = (&str, &Vec<String>)> {
        let Self { allow, deny, resources, prompts, methods, .. } = self;
        [("Allow", allow), ("Deny", deny), ("Resources", resources), ("Prompts", prompts), ("Methods", methods)]
            .into_iter()
            .filter(|(_, patterns)| !patterns.is_empty())
    }
}
