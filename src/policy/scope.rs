//! What an agent may reach, by name alone.

use super::decision::{Code, Decision, Facts, Question, TargetKind, Trace};
use super::pattern::{Name, NamePattern, PatternSet, Wildcard};
use crate::settings::{Access, AgentSettings};

#[derive(Debug, Default)]
pub(super) struct Scope {
    pub(super) read_only: bool,
    allow: PatternSet,
    deny: PatternSet,
    resources: Vec<Wildcard>,
    prompts: PatternSet,
    methods: PatternSet,
}

impl Scope {
    pub(super) fn new(agent: &AgentSettings) -> Self {
        Self {
            read_only: agent.mode == Access::ReadOnly,
            allow: PatternSet::new(&agent.allow),
            deny: PatternSet::new(&agent.deny),
            resources: agent.resources.iter().map(Wildcard::new).collect(),
            prompts: PatternSet::new(&agent.prompts),
            methods: PatternSet::new(&agent.methods),
        }
    }

    /// `deny` wins, and what no pattern allows is out of scope.
    pub(super) fn admit(&self, question: &Question<'_>, trace: &mut Trace) -> Result<(), Box<Decision>> {
        let (Question { kind, name, .. }, target) = (question, question.target());
        if *kind == TargetKind::Tool
            && let Some((pattern, ())) = self.deny.best(target)
        {
            trace.note(format_args!("scope: the deny pattern `{pattern}` matches"));
            return Err(Decision::deny(Code::Denied, format!("{name} is denied to this agent. Do not retry.")).into());
        }
        let by_name = |patterns: &'_ PatternSet, trace: &mut Trace| {
            let found = patterns.best(target);
            found.map(|(pattern, ())| trace.note(format_args!("scope: the {kind} pattern `{pattern}` matches")))
        };
        let found = match kind {
            TargetKind::Tool => by_name(&self.allow, trace),
            TargetKind::Prompt => by_name(&self.prompts, trace),
            TargetKind::Method => by_name(&self.methods, trace),
            TargetKind::Resource => self.resources.iter().find(|pattern| covers_uri(pattern, name)).map(|pattern| {
                trace.note(format_args!("scope: the resource pattern `{}` matches", pattern.as_str()));
            }),
        };
        found.ok_or_else(|| {
            trace.note(format_args!("scope: no {kind} pattern of this agent matches"));
            out_of_scope(question, "this agent's scope")
        })
    }

    pub(super) fn spells_out(&self, tool: Name<'_>) -> bool {
        self.allow.best(tool).is_some_and(|(pattern, ())| pattern.name.is_literal())
    }

    /// Whether some URI that starts this way is in scope.
    pub(super) fn reaches_below(&self, uri_start: &str) -> bool {
        self.resources.iter().any(|pattern| pattern.as_str().starts_with(uri_start))
    }
}

/// A stored token's abilities can only narrow a scope.
pub(super) fn check_abilities(question: &Question<'_>, facts: &Facts, trace: &mut Trace) -> Result<(), Box<Decision>> {
    let covers = |ability: &String| match question.kind {
        TargetKind::Resource => covers_uri(&Wildcard::new(ability), question.name),
        _ => NamePattern::new(ability).matches(question.target()),
    };
    if facts.abilities.as_ref().is_some_and(|abilities| !abilities.iter().any(covers)) {
        trace.note(format_args!("scope: none of the token's abilities matches"));
        return Err(out_of_scope(question, "this token's abilities"));
    }
    Ok(())
}

fn out_of_scope(question: &Question<'_>, what: &str) -> Box<Decision> {
    let Question { kind, name, .. } = question;
    Decision::deny(Code::OutOfScope, format!("The {kind} {name} is outside {what}. Do not retry.")).into()
}

fn covers_uri(pattern: &Wildcard, uri: &str) -> bool {
    pattern.matches(uri) && (pattern.is_literal() || pattern.as_str() == "*" || !climbs(uri))
}

/// Whether a server that tidies this URI or path could end up above where it seems to point.
pub(crate) fn climbs(uri: &str) -> bool {
    let decode = |text: &[u8]| percent_encoding::percent_decode(text).collect::<Vec<_>>();
    let mut decoded = decode(&decode(uri.as_bytes()));
    // URL parsers drop tabs and line ends, and file systems drop trailing spaces.
    decoded.retain(|&byte| byte > b' ');
    decoded.split(|byte| b"/\\?#;".contains(byte)).any(|segment| segment == b"..")
}

impl<'a> Question<'a> {
    pub(crate) fn target(&self) -> Name<'a> {
        Name { server: self.server, name: self.name }
    }
}
