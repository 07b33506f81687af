//! Stored tokens, each with whatever keeps it from working as it seems to.

use serde::Serialize;

use super::AgentView;
use crate::error::Result;
use crate::guard::Guard;
use crate::identity::Token;
use crate::policy::pattern::{Name, NamePattern, Wildcard};
use crate::settings::problem::suggestion;

#[derive(Debug, Serialize)]
pub(crate) struct TokenView {
    #[serde(flatten)]
    pub(crate) token: Token,
    pub(crate) state: State,
    /// One for each ability that gives nothing.
    pub(crate) warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum State {
    Live,
    Revoked,
    Expired,
    /// The config no longer has its agent.
    AgentGone,
}

impl Guard {
    /// Oldest first.
    pub(crate) async fn token_views(&self, agents: &[AgentView]) -> Result<Vec<TokenView>> {
        Ok(self.tokens().await?.into_iter().map(|token| self.token_view(token, agents)).collect())
    }

    pub(crate) fn token_view(&self, token: Token, agents: &[AgentView]) -> TokenView {
        let agent = agents.iter().find(|agent| token.agent.as_ref() == Some(&agent.name));
        let state = match () {
            () if token.revoked_at.is_some() => State::Revoked,
            () if token.expires_at.is_some_and(|end| end <= self.now()) => State::Expired,
            () if token.agent.is_some() && agent.is_none() => State::AgentGone,
            () => State::Live,
        };
        let agent = agent.filter(|_| state == State::Live);
        let warnings = token.abilities.iter().filter_map(|ability| agent?.warning_about(ability)).collect();
        TokenView { token, state, warnings }
    }
}

impl TokenView {
    pub(crate) fn is_live(&self) -> bool {
        self.state == State::Live
    }
}

impl AgentView {
    fn warning_about(&self, ability: &str) -> Option<String> {
        let (pattern, wildcard) = (NamePattern::new(ability), Wildcard::new(ability));
        let tools = || self.reaches.iter().filter_map(|tool| tool.split_once(':'));
        // Prompts and resources are not pinned, so only the scope's patterns can be asked.
        let mut names = self.prompts.iter().chain(&self.methods).map(|name| NamePattern::new(name));
        let is_useful = ability == "*"
            || tools().any(|(server, name)| pattern.matches(Name { server, name }))
            || names.any(|other| other.covers(&pattern) || pattern.covers(&other))
            || self.resources.iter().map(Wildcard::new).any(|other| other.covers(&wildcard) || wildcard.covers(&other));
        let nearest = || suggestion(ability, tools().map(|(_, name)| name));
        (!is_useful).then(|| format!("`{ability}` matches no tool that {} is known to reach{}", self.name, nearest()))
    }
}
