//! What this process has seen of one server's tools, and how that changes the stored pins.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwap;
use parking_lot::RwLock;
use sea_orm::EntityTrait;
use serde_json::json;

use super::pins::{Baseline, Pin, Pins, row_id};
use super::version::Version;
use crate::audit::{About, NewEvent, Trail};
use crate::clock::Micros;
use crate::error::{Error, Result};
use crate::key::{self, Digest};
use crate::mcp::json::Json;
use crate::mcp::request::Era;
use crate::policy::Trust;
use crate::redact::Redactor;
use crate::store::entities::pins::{Entity, Model};
use crate::store::{self, Store, Topic, timely};

/// The most tool names that one server may ever have shown.
const MOST_TOOLS: usize = 50_000;

pub(crate) struct Catalogue {
    store: Arc<Store>,
    trail: Arc<Trail>,
    server: String,
    pins: ArcSwap<Pins>,
    loading: tokio::sync::Mutex<()>,
    storing: tokio::sync::Mutex<()>,
    seen: RwLock<HashMap<String, Seen>>,
    /// It rises whenever the server may have changed its tools.
    epoch: AtomicU64,
}

struct Seen {
    /// Of the definition as it was written, which spares reading it again.
    digest: Digest,
    version: Arc<Version>,
    at: Micros,
    epoch: u64,
}

/// One page of a list, or a server's instructions.
pub(crate) struct Page<'a> {
    pub(crate) definitions: &'a [(&'a str, Json<'a>)],
    pub(crate) baseline: Baseline,
    pub(crate) is_last: bool,
    pub(crate) era: Era,
    /// The epoch in which it was asked for.
    pub(crate) epoch: u64,
    /// Whether changes go into the trail.
    pub(crate) recorded: bool,
}

pub(crate) struct Observed {
    /// For each definition on the page, its version and the trust in it.
    pub(crate) versions: Vec<(Arc<Version>, Trust)>,
    /// The positions of those that were new, or had changed.
    pub(crate) changed: Vec<usize>,
}

impl Catalogue {
    pub(crate) fn new(server: &str, store: Arc<Store>, trail: Arc<Trail>) -> Self {
        let (pins, loading, storing, seen, epoch) = Default::default();
        Self { store, trail, server: server.into(), pins, loading, storing, seen, epoch }
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    /// Makes every definition stale.
    pub(crate) fn doubt(&self) {
        self.epoch.fetch_add(1, Ordering::AcqRel);
    }

    /// Whether the server has listed this tool after `time`, and given no cause for doubt since.
    pub(crate) fn is_fresh(&self, tool: &str, time: Micros) -> bool {
        self.seen.read().get(tool).is_some_and(|seen| seen.at > time && seen.epoch == self.epoch())
    }

    /// The pins, as of the store's last refresh or later.
    pub(crate) async fn pins(&self) -> Result<Arc<Pins>> {
        let revision = Some(self.store.revisions.of(Topic::Pins));
        let current = || Some(self.pins.load_full()).filter(|pins| pins.revision >= revision);
        if let Some(pins) = current() {
            return Ok(pins);
        }
        timely(async {
            let _loading = self.loading.lock().await;
            if current().is_none() {
                self.pins.store(Arc::new(Pins::read(&self.store.read(), &self.server, revision).await?));
            }
            Ok(self.pins.load_full())
        })
        .await
    }

    /// Checks a page against the pins, and stores whatever is new before any of it is shown.
    pub(crate) async fn observe(&self, page: &Page<'_>, redactor: &Redactor) -> Result<Observed> {
        let versions = self.versions(page);
        let mut pins = self.pins().await?;
        let mut changed = Vec::new();
        let has_news = |pins: &Pins| {
            !differences(page, &versions, pins).is_empty() || (page.is_last && !pins.baselines.covers(page.baseline))
        };
        if has_news(&pins) {
            // Many clients may bring the same news at once. Only the first needs the database's lock.
            let _storing = self.storing.lock().await;
            if has_news(&*self.pins().await?) {
                changed = Box::pin(self.store(page, &versions, redactor)).await?;
            }
            pins = self.pins().await?;
        }
        if !pins.baselines.covers(page.baseline) {
            // A client may never read the last page. The next call does, and so ends the first use.
            self.doubt();
        }
        let (now, mut seen) = (self.store.clock.now(), self.seen.write());
        let versions = page.definitions.iter().zip(versions).map(|(&(name, _), (digest, version))| {
            let entry = Seen { digest, version: Arc::clone(&version), at: now, epoch: page.epoch };
            match seen.get_mut(name) {
                Some(newer) if newer.epoch > page.epoch && newer.version.is_same_as(&version) => {}
                // A slow list has put an older definition back in the pins.
                Some(newer) if newer.epoch > page.epoch => self.doubt(),
                Some(earlier) => *earlier = entry,
                None => drop(seen.insert(name.into(), entry)),
            }
            let pin = pins.get(name).filter(|pin| pin.trust() != Trust::Untrusted);
            let trust = pin.map_or(Trust::Untrusted, |pin| pin.trust_in(&version));
            (version, trust)
        });
        Ok(Observed { versions: versions.collect(), changed })
    }

    fn versions(&self, page: &Page<'_>) -> Vec<(Digest, Arc<Version>)> {
        let seen = self.seen.read();
        let version = |&(name, definition): &(&str, Json<'_>)| {
            let digest = key::digest(&[&[page.era as u8], definition.raw().as_bytes()]);
            let known = seen.get(name).filter(|seen| seen.digest == digest).map(|seen| Arc::clone(&seen.version));
            (digest, known.unwrap_or_else(|| Version::of(&self.server, definition, page.era).into()))
        };
        page.definitions.iter().map(version).collect()
    }

    async fn store(
        &self,
        page: &Page<'_>,
        versions: &[(Digest, Arc<Version>)],
        redactor: &Redactor,
    ) -> Result<Vec<usize>> {
        let change = self.store.begin(Topic::Pins).await?;
        let pins = Pins::read(&change.transaction, &self.server, None).await?;
        let (differences, first_use) = (differences(page, versions, &pins), !pins.baselines.covers(page.baseline));
        let new = differences.keys().filter(|name| pins.get(name).is_none()).count();
        if pins.by_name.len() + new > MOST_TOOLS {
            return Err(Error::Invalid(format!("the server has shown more than {MOST_TOOLS} different tools")));
        }
        let (mut rows, mut events) = (Vec::new(), Vec::new());
        for (&tool, &Difference { position, is_ambiguous }) in &differences {
            let (id, latest) = (row_id(&self.server, tool), Version::clone(&versions[position].1));
            let definition = redactor.without_secrets(page.definitions[position].1);
            let (pin, trusted_definition, kind) = match pins.get(tool) {
                Some(pin) if pin.has_lost_its_excuse(page.baseline) => {
                    (Pin { latest, trusted: None, ..pin.clone() }, None, "tool_added")
                }
                Some(pin) => {
                    let row = Entity::find_by_id(&id).one(&change.transaction).await?;
                    (Pin { latest, ..pin.clone() }, row.and_then(|row| row.trusted_definition), "tool_changed")
                }
                None if first_use && !is_ambiguous => (
                    Pin { trusted: Some(latest.clone()), absent_from: pins.baselines, ..Pin::new(latest) },
                    Some(definition.clone()),
                    "tool_first_seen",
                ),
                None => (Pin::new(latest), None, "tool_added"),
            };
            let previous = pins.get(tool).map(|pin| &pin.latest.fingerprint);
            let detail = json!({ "fingerprint": pin.latest.fingerprint, "previous": previous });
            events
                .extend(page.recorded.then(|| NewEvent::new(kind, About::Tool { server: &self.server, tool }, detail)));
            let (server, tool, pin) = (self.server.clone(), tool.into(), serde_json::to_string(&pin)?);
            rows.push(Model { id, server, tool, pin, definition, trusted_definition, seen_at: self.store.clock.now() });
        }
        store::upsert::<Entity>(&change.transaction, rows).await?;
        if page.is_last && first_use {
            pins.baselines.add(page.baseline, &self.server, &change.transaction).await?;
        }
        self.trail.commit(change, events).await?;
        Ok(differences.values().map(|difference| difference.position).collect())
    }
}

#[derive(Clone, Copy)]
struct Difference {
    position: usize,
    /// The page defines the name in more than one way.
    is_ambiguous: bool,
}

/// The names whose pins this page changes. Of several definitions of a name, one that is not trusted counts.
fn differences<'p>(page: &Page<'p>, versions: &[(Digest, Arc<Version>)], pins: &Pins) -> BTreeMap<&'p str, Difference> {
    let mut chosen = HashMap::<&str, Difference>::with_capacity(versions.len());
    for (position, &(name, _)) in page.definitions.iter().enumerate() {
        let first = chosen.entry(name).or_insert(Difference { position, is_ambiguous: false });
        let version = &versions[first.position].1;
        if !version.is_same_as(&versions[position].1) {
            let is_trusted = pins.get(name).is_some_and(|pin| pin.trust_in(version) != Trust::Untrusted);
            *first = Difference { position: if is_trusted { position } else { first.position }, is_ambiguous: true };
        }
    }
    let differs = |(name, difference): &(&str, Difference)| {
        pins.get(name).is_none_or(|pin| {
            !pin.latest.is_same_as(&versions[difference.position].1) || pin.has_lost_its_excuse(page.baseline)
        })
    };
    chosen.into_iter().filter(differs).collect()
}
