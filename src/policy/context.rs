//! Which results add which labels, and what a caller with those labels may no longer do.

use std::sync::Arc;

use super::decision::{Code, Decision, Facts, Question, TargetKind, Trace, Verdict};
use super::pattern::{Name, NamePattern, PatternMap, Wildcard};
use super::requirement::{Edition, Requirement};
use super::rules::{Conditions, RuleCall, Rules};
use crate::settings::problem::{KeyPath, Problems};
use crate::settings::{ContextAction, ContextMode, ContextRuleSettings, ContextSettings, ContextToolSettings};

/// The labels of every config in force. A result gains those that any of them adds.
#[derive(Debug)]
pub(crate) struct Labelling(pub(super) Vec<Arc<ContextRules>>);

impl Labelling {
    pub(crate) fn is_in_use(&self) -> bool {
        self.0.iter().any(|rules| rules.is_in_use())
    }

    /// A label may come more than once.
    pub(crate) fn labels_added_by(&self, kind: TargetKind, target: Name<'_>) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(move |rules| rules.labels_added_by(kind, target))
    }

    /// Whether labels can change the decision on this tool.
    pub(crate) fn watches(&self, tool: Name<'_>) -> bool {
        self.0.iter().any(|rules| rules.watches(tool))
    }
}

#[derive(Debug, Default)]
pub(super) struct ContextRules {
    monitor: bool,
    tools: PatternMap<ContextToolSettings>,
    resources: Vec<(Wildcard, Vec<String>)>,
    rules: Vec<(ContextRuleSettings, Option<Conditions>)>,
}

impl ContextRules {
    pub(super) fn compile(settings: &ContextSettings, argument_rules: &Rules, problems: &mut Problems) -> Self {
        let rules = settings.rules.iter().enumerate().map(|(index, rule)| {
            let at = KeyPath::new("context_guard.rules").index(index).key("unless");
            (rule.clone(), rule.unless.as_ref().map(|unless| argument_rules.compile_conditions(unless, &at, problems)))
        });
        let resources =
            settings.resources.iter().map(|(uri, labels)| (Wildcard::new(uri), labels.adds_on_result.clone()));
        let compiled = Self {
            monitor: settings.mode == ContextMode::Monitor,
            tools: settings.tools.iter().map(|(name, tool)| (NamePattern::new(name), tool.clone())).collect(),
            resources: resources.collect(),
            rules: rules.collect(),
        };
        if settings.mode == ContextMode::Disabled { Self::default() } else { compiled }
    }

    fn is_in_use(&self) -> bool {
        !self.tools.is_empty() || !self.resources.is_empty()
    }

    /// Every entry that matches counts: a narrower one never takes a label away.
    fn labels_added_by(&self, kind: TargetKind, target: Name<'_>) -> impl Iterator<Item = &String> {
        let tools = self.tools.all(target).filter(move |_| kind == TargetKind::Tool);
        let resources =
            self.resources.iter().filter(move |(uri, _)| kind == TargetKind::Resource && uri.matches(target.name));
        tools.flat_map(|(_, tool)| &tool.adds_on_result).chain(resources.flat_map(|(_, labels)| labels))
    }

    fn watches(&self, tool: Name<'_>) -> bool {
        self.rules.iter().any(|(rule, _)| self.targets(rule, tool))
    }

    /// Applies the strictest rule that matches. It can only tighten `decision`.
    pub(super) fn tighten(
        &self,
        decision: &mut Decision,
        (question, call): (&Question<'_>, &RuleCall<'_>),
        argument_rules: &Rules,
        facts: &mut Facts,
        trace: &mut Trace,
    ) {
        let mut matching = Vec::new();
        for (rule, unless) in self.rules.iter().filter(|(rule, _)| self.targets(rule, call.tool)) {
            let (id, when, has) = (&rule.id, &rule.when, |label| facts.labels.contains(label));
            let has_any = when.context_has_any.is_empty() || when.context_has_any.iter().any(has);
            if !has_any || !when.context_has_all.iter().all(has) {
                trace.note(format_args!("context rule `{id}`: the caller lacks its labels"));
            // An exception that can't be evaluated is no exception.
            } else if unless
                .as_ref()
                .is_some_and(|unless| argument_rules.holds(unless, call, &mut facts.evidence) == Ok(true))
            {
                trace.note(format_args!("context rule `{id}`: its `unless` holds"));
            } else {
                let note = if self.monitor { ", in monitor mode" } else { "" };
                trace.note(format_args!("context rule `{id}`: matches the labels {:?}{note}", facts.labels));
                matching.push(rule);
            }
        }
        let denying = matching.iter().find(|rule| rule.action == ContextAction::Deny);
        let Some(rule) = denying.or(matching.first()) else { return };
        let why = rule.reason.as_deref().unwrap_or("What this caller has read earlier restricts this call.");
        let mut tightened = decision.clone();
        match rule.action {
            ContextAction::Deny => {
                tightened = Decision::deny(Code::Context, format!("{} was refused. {why}", question.name))
            }
            ContextAction::RequireApproval => {
                let earlier = tightened.reason.take().map(|reason| reason + " ").unwrap_or_default();
                tightened.verdict = Verdict::Allow;
                for rule in &matching {
                    tightened.hold(Requirement::ContextRule(Edition::of(&rule.id, rule)), || format!("{earlier}{why}"));
                }
            }
        }
        tightened.rule = Some(rule.id.clone());
        if self.monitor { decision.monitored = Some(tightened.into()) } else { *decision = tightened }
    }

    fn targets(&self, rule: &ContextRuleSettings, tool: Name<'_>) -> bool {
        let wanted = &rule.when.target_has_any;
        wanted.is_empty()
            || self.tools.all(tool).flat_map(|(_, tool)| &tool.effects).any(|effect| wanted.contains(effect))
    }
}
