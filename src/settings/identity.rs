//! Settings for who is calling and what each agent may reach.

use std::path::PathBuf;

use super::Secret;

schema! {
    /// An agent and its scope. Patterns are case-sensitive, `*` is the only wildcard, and
    /// `server:` in front of a tool or prompt means that server alone.
    #[derive(Default)]
    #[serde(default)]
    pub(crate) struct AgentSettings {
        /// A name for people to read.
        pub(crate) label: Option<String>,
        /// A bearer token that leads to this agent. Stored tokens and JWTs can too.
        pub(crate) token: Option<Secret>,
        pub(crate) mode: Access,
        /// The tools in scope.
        pub(crate) allow: Vec<String>,
        /// Tools that are refused whatever `allow` says.
        pub(crate) deny: Vec<String>,
        /// The resource URIs in scope.
        pub(crate) resources: Vec<String>,
        /// The prompts in scope.
        pub(crate) prompts: Vec<String>,
        /// Methods that the guard does not know and this agent may call.
        pub(crate) methods: Vec<String>,
    }

    /// `read-only` refuses mutating tools.
    #[derive(Copy, Default)]
    pub(crate) enum Access {
        #[default]
        #[serde(rename = "read-write")]
        ReadWrite,
        #[serde(rename = "read-only")]
        ReadOnly,
    }

    /// What happens to a caller with no token, or an unknown one.
    pub(crate) enum Unidentified {
        /// It gets HTTP 401.
        Deny,
        /// It skips scopes, and nothing else.
        Allow,
        /// It is this agent.
        Agent(String),
    }

    /// JWTs as bearer tokens. Give one of `jwks_url`, `secret` and `public_key_file`.
    pub(crate) struct JwtSettings {
        /// The `iss` that a token must have.
        pub(crate) issuer: String,
        /// The `aud` that a token must have.
        pub(crate) audience: String,
        /// Where the issuer publishes its keys.
        pub(crate) jwks_url: Option<String>,
        /// A shared HMAC secret of at least 32 bytes.
        pub(crate) secret: Option<Secret>,
        /// An RSA, EC or Ed25519 public key in PEM.
        pub(crate) public_key_file: Option<PathBuf>,
        /// The claim that names the agent: a string, or a list whose first known agent counts.
        #[serde(default = "subject_claim")]
        pub(crate) agent_claim: String,
        /// The agent for a valid token that names none.
        pub(crate) default_agent: Option<String>,
    }
}

impl Unidentified {
    pub(crate) fn agent(&self) -> Option<&str> {
        if let Self::Agent(name) = self { Some(name) } else { None }
    }
}

pub(crate) fn subject_claim() -> String {
    "sub".into()
}
