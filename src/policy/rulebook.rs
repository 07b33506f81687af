//! One config's policy, compiled. `decide.rs` applies it to a call.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::context::ContextRules;
use super::decision::{Facts, Question};
use super::pattern::{NamePattern, PatternMap};
use super::rules::Rules;
use super::scope::Scope;
use crate::settings::problem::Problems;
use crate::settings::{IntegrityMode, RateLimit, RuleDecision, Settings, Table, ToolSettings, Unidentified};

/// Settings, compiled so that a decision costs the same however many of them don't apply.
#[derive(Debug)]
pub(super) struct Rulebook {
    /// Whether a caller needs an agent's scope. With no agents, no scope applies.
    pub(super) is_scoped: bool,
    pub(super) agents: HashMap<String, Scope>,
    pub(super) empty_scope: Scope,
    pub(super) strangers_skip_scopes: bool,
    pub(super) strangers_agent: Option<String>,
    pub(super) tools: PatternMap<ToolSettings>,
    pub(super) assume_mutating: bool,
    pub(super) distrusted_annotations: Vec<String>,
    integrity: Option<IntegrityMode>,
    pub(super) rules: Rules,
    pub(super) default_decision: RuleDecision,
    pub(super) approvals: PatternMap<bool>,
    pub(super) approve_all_mutating: bool,
    pub(super) approval_ttl_seconds: u32,
    pub(super) context: Arc<ContextRules>,
    tool_limits: PatternMap<RateLimit>,
    agent_limits: HashMap<String, RateLimit>,
    default_limit: Option<RateLimit>,
}

impl Rulebook {
    pub(super) fn compile(settings: &Settings, own_files: &[PathBuf], problems: &mut Problems) -> Self {
        let rules = Rules::compile(settings, own_files, problems);
        let approval = Some(&settings.approval).filter(|approval| approval.enabled);
        let limits = Some(&settings.rate_limits).filter(|limits| limits.enabled);
        let distrusted = settings.upstreams.iter().filter(|(_, upstream)| !upstream.trust_annotations);
        Self {
            is_scoped: !settings.agents.is_empty(),
            agents: settings.agents.iter().map(|(name, agent)| (name.clone(), Scope::new(agent))).collect(),
            empty_scope: Scope::default(),
            strangers_skip_scopes: settings.unidentified_callers == Unidentified::Allow,
            strangers_agent: settings.unidentified_callers.agent().map(Into::into),
            tools: by_pattern(&settings.tools, Clone::clone),
            assume_mutating: settings.assume_mutating,
            distrusted_annotations: distrusted.map(|(name, _)| name.clone()).collect(),
            integrity: settings.tool_integrity.mode,
            default_decision: settings.defaults.decision.unwrap_or(RuleDecision::Allow),
            approvals: approval.map(|on| by_pattern(&on.tools, |tool| tool.requires_approval)).unwrap_or_default(),
            approve_all_mutating: approval.is_some_and(|on| on.approve_all_mutating),
            approval_ttl_seconds: settings.approval.ttl_seconds,
            context: ContextRules::compile(&settings.context_guard, &rules, problems).into(),
            tool_limits: limits.map(|on| by_pattern(&on.tools, Clone::clone)).unwrap_or_default(),
            agent_limits: limits.map(|on| on.agents.clone().into_iter().collect()).unwrap_or_default(),
            default_limit: limits.and_then(|on| on.default),
            rules,
        }
    }

    pub(super) fn has_agent(&self, name: &str) -> bool {
        self.agents.contains_key(name)
    }

    /// In-process tools are the host's own, so a change to one is only recorded.
    pub(super) fn integrity_mode(&self, upstream: bool) -> IntegrityMode {
        self.integrity.unwrap_or(if upstream { IntegrityMode::Tofu } else { IntegrityMode::Monitor })
    }

    /// The limit on a tool call, and the name that it is counted under. Names that the server
    /// does not list share a count, since a caller can make up any number of them.
    pub(super) fn limit_on<'a>(&'a self, question: &Question<'a>, facts: &Facts) -> Option<(RateLimit, &'a str)> {
        let tool = self.tool_limits.best(question.target());
        let agent = || question.agent.and_then(|agent| self.agent_limits.get(agent));
        let limit = tool.map(|(_, limit)| limit).or_else(agent).or(self.default_limit.as_ref())?;
        let made_up = facts.unlisted && !self.is_scoped;
        Some((*limit, if made_up { tool.map_or("", |(pattern, _)| pattern.name.as_str()) } else { question.name }))
    }
}

fn by_pattern<T, U>(table: &Table<T>, value: impl Fn(&T) -> U) -> PatternMap<U> {
    table.iter().map(|(pattern, entry)| (NamePattern::new(pattern), value(entry))).collect()
}
