//! The keys that an issuer publishes. While it can't be reached, the keys already fetched stay in use.

use std::sync::Arc;

use arc_swap::ArcSwap;
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::Jwk;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

use crate::clock::{self, MINUTE, Micros, SECOND};
use crate::error::{Error, Result};
use crate::outbound;

const FRESH_FOR: Micros = 5 * MINUTE;
/// Strangers can make up key ids, so those cause a fetch only this often.
const BETWEEN_FETCHES: Micros = 5 * SECOND;
const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Default)]
pub(super) struct Jwks {
    set: Arc<ArcSwap<KeySet>>,
    /// Held during a fetch. It holds the time before which no other may start.
    next_fetch: Arc<Mutex<Micros>>,
}

#[derive(Default)]
struct KeySet {
    url: Option<Url>,
    fetched_at: Micros,
    keys: Vec<(Option<String>, Arc<DecodingKey>)>,
}

impl Jwks {
    /// The keys that a token with this key id may have been signed with.
    pub(super) async fn keys(&self, url: &Url, id: Option<&str>, now: Micros) -> Result<Vec<Arc<DecodingKey>>> {
        let known = || self.set.load().matching(url, id);
        let wanted = || known().is_none_or(|keys| keys.is_empty());
        if wanted() {
            let mut next_fetch = self.next_fetch.lock().await;
            if wanted() {
                self.fetch(url, &mut next_fetch, now).await;
            }
        } else if !clock::is_recent(self.set.load().fetched_at, FRESH_FOR, now)
            && let Ok(mut next_fetch) = Arc::clone(&self.next_fetch).try_lock_owned()
        {
            let (jwks, url) = (self.clone(), url.clone());
            tokio::spawn(async move { jwks.fetch(&url, &mut next_fetch, now).await });
        }
        known().ok_or_else(|| Error::Key("the issuer's keys can't be fetched from `jwt.jwks_url`".into()))
    }

    async fn fetch(&self, url: &Url, next_fetch: &mut Micros, now: Micros) {
        if now < *next_fetch && !clock::is_ahead(*next_fetch, now) {
            return;
        }
        let is_first = self.set.load().url.as_ref() != Some(url);
        let started = tokio::time::Instant::now();
        *next_fetch = now + BETWEEN_FETCHES;
        match download(url).await {
            Ok(published) => {
                let keys = published.keys.iter().filter_map(signing_key).collect();
                self.set.store(Arc::new(KeySet { url: Some(url.clone()), fetched_at: now, keys }));
                if is_first {
                    *next_fetch = now;
                }
            }
            Err(error) => {
                // Those who queued behind a slow failure must not each wait for another.
                *next_fetch += started.elapsed().as_micros() as Micros;
                tracing::warn!(%error, "can't fetch the keys at jwt.jwks_url");
            }
        }
    }
}

impl KeySet {
    fn matching(&self, url: &Url, wanted: Option<&str>) -> Option<Vec<Arc<DecodingKey>>> {
        let keys = self.keys.iter().filter(|(id, _)| wanted.is_none() || id.is_none() || id.as_deref() == wanted);
        (self.url.as_ref() == Some(url)).then(|| keys.map(|(_, key)| Arc::clone(key)).collect())
    }
}

#[derive(Deserialize)]
struct Published {
    keys: Vec<Value>,
}

async fn download(url: &Url) -> Result<Published, Box<dyn std::error::Error + Send + Sync>> {
    let sent = outbound::client_for(url)?.get(url.clone()).send().await;
    let mut response = sent.and_then(reqwest::Response::error_for_status).map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BYTES {
            return Err("the key set is larger than 1 MiB".into());
        }
    }
    Ok(serde_json::from_slice(&body)?)
}

/// A published symmetric key would let anyone sign.
fn signing_key(published: &Value) -> Option<(Option<String>, Arc<DecodingKey>)> {
    if published["kty"] == "oct" || published.get("use").is_some_and(|purpose| purpose != "sig") {
        return None;
    }
    let jwk = Jwk::deserialize(published).ok()?;
    Some((jwk.common.key_id.clone(), DecodingKey::from_jwk(&jwk).ok()?.into()))
}
