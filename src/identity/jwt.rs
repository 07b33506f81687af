//! JWTs as bearer tokens.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use jsonwebtoken::crypto::{CryptoProvider, aws_lc};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{DecodingKey, Validation};
use quick_cache::sync::Cache;
use serde_json::{Map, Value};
use url::Url;

use super::jwks::Jwks;
use super::{Caller, Credential, Rejection};
use crate::clock::{MINUTE, Micros, SECOND};
use crate::key::Digest;
use crate::settings::problem::{KeyPath, Problems};
use crate::settings::{JwtSettings, Settings};

type Claims = Map<String, Value>;

/// How long a verified token is taken on trust, and so outlives a key that its issuer withdraws.
const REMEMBERED_FOR: Micros = MINUTE;
/// How far the issuer's clock may run ahead of ours.
const CLOCK_SKEW: Micros = MINUTE;

pub(super) struct Verifier {
    settings: JwtSettings,
    keys: Keys,
    agents: HashSet<String>,
    /// With the time until which each counts.
    verified: Cache<Digest, (Caller, Micros)>,
}

enum Keys {
    Fixed(Arc<DecodingKey>),
    Published(Url),
}

impl Verifier {
    pub(super) fn compile(settings: &Settings, problems: &mut Problems) -> Option<Self> {
        let jwt = settings.jwt.as_ref()?;
        // With both of its providers in a host's build, the library would panic rather than choose.
        if CryptoProvider::try_get_default().is_none() {
            let _ = aws_lc::DEFAULT_PROVIDER.install_default();
        }
        let keys = match (&jwt.jwks_url, &jwt.secret, &jwt.public_key_file) {
            (Some(url), ..) => Keys::Published(url.parse().ok()?),
            (_, Some(secret), _) => Keys::Fixed(DecodingKey::from_secret(secret.expose().as_bytes()).ok()?.into()),
            (_, _, file) => {
                Keys::Fixed(problems.check(KeyPath::new("jwt.public_key_file"), read_pem(file.as_ref()?))?.into())
            }
        };
        let agents = settings.agents.keys().cloned().collect();
        Some(Self { settings: jwt.clone(), keys, agents, verified: Cache::new(10_000) })
    }

    pub(super) async fn caller(
        &self,
        token: &str,
        digest: Digest,
        jwks: &Jwks,
        now: Micros,
    ) -> Result<Caller, Rejection> {
        if let Some((caller, _)) =
            self.verified.get(&digest).filter(|(_, until)| (1..=REMEMBERED_FOR).contains(&(until - now)))
        {
            return Ok(caller);
        }
        let header = jsonwebtoken::decode_header(token).map_err(|_| Rejection::UnknownToken)?;
        let keys = match &self.keys {
            Keys::Fixed(key) => vec![Arc::clone(key)],
            Keys::Published(url) => Box::pin(jwks.keys(url, header.kid.as_deref(), now)).await?,
        };
        let claims = keys.iter().find_map(|key| self.verify(token, key)).ok_or(Rejection::UnknownToken)??;
        let time = |claim: &Value| claim.as_f64().map(|seconds| (seconds * SECOND as f64) as Micros);
        let expires_at = claims.get("exp").and_then(time).ok_or(Rejection::UnknownToken)?;
        if expires_at <= now {
            return Err(Rejection::ExpiredToken);
        }
        if claims.get("nbf").is_some_and(|start| time(start).is_none_or(|start| start > now + CLOCK_SKEW)) {
            return Err(Rejection::UnknownToken);
        }
        let mut caller = Caller::identified(self.agent_in(&claims), Credential::Jwt).until(Some(expires_at));
        match claims.get("sub") {
            Some(Value::String(subject)) => caller = caller.with_subject(subject),
            Some(_) => return Err(Rejection::UnknownToken),
            None => {}
        }
        let caller = caller.with_claims(claims);
        self.verified.insert(digest, (caller.clone(), expires_at.min(now + REMEMBERED_FOR)));
        Ok(caller)
    }

    /// Checks the signature, issuer and audience. Times are checked by the guard's own clock.
    /// `None` for a token that this key did not sign.
    fn verify(&self, token: &str, key: &DecodingKey) -> Option<Result<Claims, Rejection>> {
        let mut validation = Validation::new_for_family(key.family());
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        validation.set_required_spec_claims(&["iss", "aud"]);
        validation.validate_exp = false;
        match jsonwebtoken::decode(token, key, &validation) {
            Ok(data) => Some(Ok(data.claims)),
            Err(error) if *error.kind() == ErrorKind::InvalidIssuer => Some(Err(Rejection::WrongIssuer)),
            Err(error) if *error.kind() == ErrorKind::InvalidAudience => Some(Err(Rejection::WrongAudience)),
            Err(error) => {
                tracing::debug!(kind = %kind_of(&error), "a JWT was not accepted");
                None
            }
        }
    }

    /// The first configured agent that the claim names. A name that is not configured has an empty
    /// scope, and is kept so that the trail shows who came.
    fn agent_in(&self, claims: &Claims) -> Option<String> {
        let claim = claims.get(&self.settings.agent_claim);
        let names = claim.map(|claim| claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice));
        let mut names = names.unwrap_or_default().iter().filter_map(Value::as_str);
        let known = names.clone().find(|name| self.agents.contains(*name));
        known.or(self.settings.default_agent.as_deref()).or_else(|| names.next()).map(Into::into)
    }
}

/// The name of an error's kind, without the parts of the token that some kinds quote.
fn kind_of(error: &jsonwebtoken::errors::Error) -> String {
    format!("{:?}", error.kind()).chars().take_while(char::is_ascii_alphanumeric).collect()
}

fn read_pem(file: &Path) -> Result<DecodingKey, String> {
    let pem = std::fs::read(file).map_err(|error| format!("can't read {}: {error}", file.display()))?;
    let key = DecodingKey::from_rsa_pem(&pem).or_else(|_| DecodingKey::from_ec_pem(&pem));
    key.or_else(|_| DecodingKey::from_ed_pem(&pem))
        .map_err(|_| "this is not an RSA, EC or Ed25519 public key in PEM".into())
}
