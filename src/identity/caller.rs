//! Who is calling.

use std::fmt;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::clock::Micros;
use crate::key::{self, Digest};
use crate::store;

/// An agent, and the user behind it where there is one. Limits, approvals, labels and sessions
/// belong to a caller.
///
/// The layer puts it into each request's extensions, for the tools. A host's resolver makes its own.
#[derive(Clone)]
pub struct Caller(Arc<Who>);

#[derive(Clone)]
struct Who {
    id: CallerId,
    agent: Option<String>,
    subject: Option<String>,
    claims: Option<Map<String, Value>>,
    abilities: Option<Arc<[String]>>,
    credential: Credential,
    token: Option<TokenName>,
    expires_at: Option<Micros>,
}

/// The stored token that a caller came with.
#[derive(Clone)]
pub(crate) struct TokenName {
    pub(crate) id: String,
    pub(crate) name: String,
}

/// A digest of a caller's agent and subject. It is also the id of the caller's context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CallerId(pub(crate) [u8; 12]);

/// How a caller was identified, so that its open streams can be checked again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Credential {
    None,
    /// The host, or the command line, said who it is.
    Vouched,
    ConfigToken(Digest),
    StoredToken(Digest),
    Jwt,
}

impl Caller {
    /// The agent with this name in the config. Any other name has an empty scope.
    pub fn new(agent: impl Into<String>) -> Self {
        Self::identified(Some(agent.into()), Credential::Vouched)
    }

    /// Names the user, so that the users of one agent share nothing.
    #[must_use]
    pub fn with_subject(mut self, subject: impl Into<String>) -> Self {
        let who = Arc::make_mut(&mut self.0);
        who.subject = Some(subject.into());
        who.id = CallerId::of(who.agent.as_deref(), who.subject.as_deref());
        self
    }

    /// Gives rules their `claims`.
    #[must_use]
    pub fn with_claims(mut self, claims: Map<String, Value>) -> Self {
        Arc::make_mut(&mut self.0).claims = Some(claims);
        self
    }

    /// `None` for an unidentified caller, or a JWT that names no agent.
    pub fn agent(&self) -> Option<&str> {
        self.0.agent.as_deref()
    }

    /// The JWT's subject, or the one that the host gave.
    pub fn subject(&self) -> Option<&str> {
        self.0.subject.as_deref()
    }

    /// The JWT's claims, or those that the host gave.
    pub fn claims(&self) -> Option<&Map<String, Value>> {
        self.0.claims.as_ref()
    }

    pub(crate) fn id(&self) -> CallerId {
        self.0.id
    }

    /// A caller with no valid token, treated as `agent` if there is one.
    pub(crate) fn unidentified(agent: Option<&str>) -> Self {
        Self::identified(agent.map(Into::into), Credential::None)
    }

    pub(crate) fn is_unidentified(&self) -> bool {
        self.0.credential == Credential::None
    }

    pub(crate) fn abilities(&self) -> Option<&Arc<[String]>> {
        self.0.abilities.as_ref()
    }

    pub(crate) fn token(&self) -> Option<&TokenName> {
        self.0.token.as_ref()
    }

    /// When its token stops working.
    pub(crate) fn expires_at(&self) -> Option<Micros> {
        self.0.expires_at
    }

    pub(super) fn identified(agent: Option<String>, credential: Credential) -> Self {
        let id = CallerId::of(agent.as_deref(), None);
        Self(Arc::new(Who {
            id,
            agent,
            subject: None,
            claims: None,
            abilities: None,
            credential,
            token: None,
            expires_at: None,
        }))
    }

    pub(super) fn with_abilities(mut self, abilities: Option<Arc<[String]>>) -> Self {
        Arc::make_mut(&mut self.0).abilities = abilities;
        self
    }

    pub(super) fn with_token(mut self, token: TokenName) -> Self {
        Arc::make_mut(&mut self.0).token = Some(token);
        self
    }

    pub(super) fn until(mut self, expires_at: Option<Micros>) -> Self {
        Arc::make_mut(&mut self.0).expires_at = expires_at;
        self
    }

    pub(super) fn credential(&self) -> Credential {
        self.0.credential
    }

    pub(super) fn can_be_recorded(&self) -> bool {
        self.agent().into_iter().chain(self.subject()).all(store::fits)
    }
}

impl CallerId {
    fn of(agent: Option<&str>, subject: Option<&str>) -> Self {
        let present = [u8::from(agent.is_some()), u8::from(subject.is_some())];
        let [agent, subject] = [agent, subject].map(|name| name.unwrap_or_default().as_bytes());
        let digest = key::digest(&[b"caller 1", &present, agent, subject]);
        Self(std::array::from_fn(|index| digest[index]))
    }
}

impl fmt::Display for CallerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caller").field("agent", &self.agent()).field("subject", &self.subject()).finish_non_exhaustive()
    }
}
