//! The tokens and the JWT issuer that a config accepts.

use std::collections::HashMap;

use sha2::{Digest as _, Sha256};

use super::caller::{Caller, Credential};
use super::jwt::Verifier;
use crate::key::Digest;
use crate::settings::problem::Problems;
use crate::settings::{Settings, Unidentified};

/// The ways in that one config defines.
pub(crate) struct Credentials {
    pub(super) required: bool,
    pub(super) tokens: HashMap<Digest, Caller>,
    pub(super) jwt: Option<Verifier>,
    pub(super) admits_strangers: bool,
    pub(super) stranger: Caller,
}

impl Credentials {
    pub(crate) fn compile(settings: &Settings, problems: &mut Problems) -> Self {
        let tokens = settings.agents.iter().filter_map(|(name, agent)| {
            let digest = hash(agent.token.as_ref()?.expose());
            Some((digest, Caller::identified(Some(name.clone()), Credential::ConfigToken(digest))))
        });
        Self {
            required: !settings.agents.is_empty() || settings.jwt.is_some(),
            tokens: tokens.collect(),
            jwt: Verifier::compile(settings, problems),
            admits_strangers: settings.unidentified_callers != Unidentified::Deny,
            stranger: Caller::unidentified(settings.unidentified_callers.agent()),
        }
    }

    /// Goes on asking for a token, even if no way to have one is left.
    pub(crate) fn required_if(self, required: bool) -> Self {
        Self { required: self.required || required, ..self }
    }

    pub(crate) fn are_required(&self) -> bool {
        self.required
    }

    /// Who a caller with no valid token is taken for.
    pub(crate) fn stranger(&self) -> Caller {
        self.stranger.clone()
    }
}

pub(super) fn hash(token: &str) -> Digest {
    Sha256::digest(token).into()
}
