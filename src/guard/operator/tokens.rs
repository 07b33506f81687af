use crate::error::{Error, Result};
use crate::guard::Guard;
use crate::identity::{IssuedToken, NewToken, Token};
use crate::settings::problem::suggestion;

/// # Stored tokens
impl Guard {
    /// Makes a token for one of the config's agents, or for an operator.
    pub async fn create_token(&self, token: NewToken, by: &str) -> Result<IssuedToken> {
        let config = self.config();
        if let Some(agent) = token.agent.as_deref().filter(|agent| !config.policy().has_agent(agent)) {
            let nearest = suggestion(agent, config.settings().agents.keys().map(String::as_str));
            return Err(Error::Invalid(format!("the config has no agent named `{agent}`{nearest}")));
        }
        self.0.identities.tokens.create(token, &self.operator_name(by)?).await
    }

    /// Every stored token, oldest first, revoked ones too.
    pub async fn tokens(&self) -> Result<Vec<Token>> {
        self.0.identities.tokens.list().await
    }

    /// Shuts a token out and ends its open streams, in every process within a second.
    pub async fn revoke_token(&self, id: &str, by: &str) -> Result<Token> {
        self.0.identities.tokens.revoke(id.trim(), &self.operator_name(by)?).await
    }

    /// The name of the operator whose valid token has this digest. An agent's token has none.
    #[cfg(feature = "console")]
    pub(crate) async fn operator_with_token(&self, digest: crate::key::Digest) -> Result<Option<String>> {
        self.0.identities.tokens.operator(digest).await
    }
}
