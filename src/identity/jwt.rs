//! JWTs as bearer tokens.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use jsonwebtoken::DecodingKey;
use quick_cache::sync::Cache;
use serde_json::Value;
use url::Url;

use super::jwks::Jwks;
use super::jws::{Claims, signed_claims};
use super::{Caller, Credential, Rejection};
use crate::clock::{MINUTE, Micros, SECOND};
use crate::key::Digest;
use crate::settings::problem::{KeyPath, Problems};
use crate::settings::{JwtSettings, Settings};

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
        let signed_by =
            |key| signed_claims(token, key).inspect_err(|why| tracing::debug!("a JWT was not accepted: {why}"));
        let claims = keys.iter().find_map(|key| signed_by(key).ok()).ok_or(Rejection::UnknownToken)?;
        self.check_parties(&claims)?;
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

    /// Checks who issued the token, and for whom.
    fn check_parties(&self, claims: &Claims) -> Result<(), Rejection> {
        let (issuer, audience) = claims.get("iss").zip(claims.get("aud")).ok_or(Rejection::UnknownToken)?;
        if !strings(issuer).any(|issuer| issuer == self.settings.issuer) {
            Err(Rejection::WrongIssuer)
        } else if !strings(audience).any(|audience| audience == self.settings.audience) {
            Err(Rejection::WrongAudience)
        } else {
            Ok(())
        }
    }

    /// The first configured agent that the claim names. A name that is not configured has an empty
    /// scope, and is kept so that the trail shows who came.
    fn agent_in(&self, claims: &Claims) -> Option<String> {
        let mut names = claims.get(&self.settings.agent_claim).into_iter().flat_map(strings);
        let known = names.clone().find(|name| self.agents.contains(*name));
        known.or(self.settings.default_agent.as_deref()).or_else(|| names.next()).map(Into::into)
    }
}

/// A claim may be one string or a list of them.
fn strings(claim: &Value) -> impl Iterator<Item = &str> + Clone {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().filter_map(Value::as_str)
}

fn read_pem(file: &Path) -> Result<DecodingKey, String> {
    let pem = std::fs::read(file).map_err(|error| format!("can't read {}: {error}", file.display()))?;
    let key = DecodingKey::from_rsa_pem(&pem).or_else(|_| DecodingKey::from_ec_pem(&pem));
    key.or_else(|_| DecodingKey::from_ed_pem(&pem))
        .map_err(|_| "this is not an RSA, EC or Ed25519 public key in PEM".into())
}
