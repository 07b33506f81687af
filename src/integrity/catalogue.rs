//! What all callers share of one server's tools: the pins, and how each page that is shown changes them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use quick_cache::sync::Cache;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use serde_json::json;

use super::page::{Definition, Page};
use super::pins::{Baseline, Pin, Pins, row_id};
use super::version::Version;
use crate::audit::{About, NewEvent, Trail};
use crate::error::{Error, Result};
use crate::key::{self, Digest};
use crate::mcp::json::Json;
use crate::mcp::request::Era;
use crate::policy::Trust;
use crate::redact::Redactor;
use crate::store::entities::pins::{Column, Entity, Model};
use crate::store::{Cached, Contents, State, Store, Topic, timely};

/// The most tool names that one server may ever have shown.
const MOST_TOOLS: usize = 50_000;

pub(crate) struct Catalogue {
    store: Arc<Store>,
    trail: Arc<Trail>,
    server: String,
    pins: Cached<Pins>,
    storing: tokio::sync::Mutex<()>,
    /// The pages that some view holds, by a digest of their text.
    pages: Cache<Digest, Weak<Page>>,
    /// It rises whenever the server may have changed its tools.
    epoch: AtomicU64,
}

/// One page of a list, or a server's instructions, on its way to someone.
pub(crate) struct Sighting<'a> {
    pub(crate) definitions: &'a [(&'a str, Json<'a>)],
    pub(crate) era: Era,
    pub(crate) baseline: Baseline,
    /// Whether the list is whole with this page.
    pub(crate) is_last: bool,
    /// Whether it is for the guard's survey, and no client.
    pub(crate) is_survey: bool,
    /// Whether changes go into the trail.
    pub(crate) is_recorded: bool,
    /// Whether that viewer has been shown this definition before.
    pub(crate) is_repeat: &'a (dyn Fn(&str, &Definition) -> bool + Sync),
}

pub(crate) struct Observed {
    pub(crate) page: Arc<Page>,
    /// With the page in them.
    pub(crate) pins: Arc<Pins>,
    /// The tools that have a new latest version, and the trust in it.
    pub(crate) changed: Vec<(String, Trust)>,
}

/// A definition that changes its tool's pin.
struct News<'p> {
    tool: &'p str,
    position: usize,
    version: &'p Version,
    is_ambiguous: bool,
}

impl Catalogue {
    pub(crate) fn new(server: &str, store: Arc<Store>, trail: Arc<Trail>) -> Self {
        let (pins, pages, (storing, epoch)) = (Cached::new(Topic::Pins), Cache::new(4000), Default::default());
        Self { store, trail, server: server.into(), pins, storing, pages, epoch }
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    /// Makes all that callers have been shown stale.
    pub(crate) fn invalidate(&self) {
        self.epoch.fetch_add(1, Ordering::AcqRel);
    }

    /// As of the store's last refresh or later.
    pub(crate) async fn pins(&self) -> Result<Arc<Pins>> {
        let read = || async { Pins::read(&self.store.read(), &self.server, &self.store.key).await };
        self.pins.get(&self.store.revisions, read).await
    }

    /// Checks a page against the pins, and stores whatever is new before any of it is shown.
    pub(crate) async fn observe(&self, sighting: &Sighting<'_>, redactor: &Redactor) -> Result<Observed> {
        let (page, mut pins, mut changed) = (self.page(sighting), self.pins().await?, Vec::new());
        let has_news = |pins: &Pins| {
            !news(sighting, &page, pins).is_empty() || (sighting.is_last && pins.awaits(sighting.baseline))
        };
        if has_news(&pins) {
            // Many clients may bring the same news at once. Only the first needs the database's lock.
            let _storing = self.storing.lock().await;
            if has_news(&*self.pins().await?) {
                changed = Box::pin(self.store(sighting, &page, redactor)).await?;
            }
            pins = self.pins().await?;
        }
        Ok(Observed { page, pins, changed })
    }

    fn page(&self, Sighting { definitions, era, .. }: &Sighting<'_>) -> Arc<Page> {
        let era_byte = [*era as u8];
        let texts = definitions.iter().map(|(_, definition)| definition.raw().as_bytes());
        let digest = key::digest(&Vec::from_iter(texts.chain([&era_byte[..]])));
        self.pages.get(&digest).and_then(|page| page.upgrade()).unwrap_or_else(|| {
            let page = Arc::new(Page::read(&self.server, definitions, *era));
            self.pages.insert(digest, Arc::downgrade(&page));
            page
        })
    }

    async fn store(&self, sighting: &Sighting<'_>, page: &Page, redactor: &Redactor) -> Result<Vec<(String, Trust)>> {
        let (mut change, key) = (timely(self.store.begin(Topic::Pins)).await?, &self.store.key);
        let pins = Pins::read(&change.transaction, &self.server, key).await?;
        let (news, is_first_use) = (news(sighting, page, &pins), pins.awaits(sighting.baseline));
        if pins.by_name.len() + news.iter().filter(|news| pins.get(news.tool).is_none()).count() > MOST_TOOLS {
            return Err(Error::Invalid(format!("the server has shown more than {MOST_TOOLS} different tools")));
        }
        let (mut events, mut changed) = (Vec::new(), Vec::new());
        for news in news.chunks(Model::PER_PAGE) {
            let stored =
                Entity::find().filter(Column::Id.is_in(news.iter().map(|news| row_id(&self.server, news.tool))));
            let mut stored: HashMap<_, _> =
                stored.all(&change.transaction).await?.into_iter().map(|row| (row.id.clone(), row)).collect();
            let mut rows = Vec::new();
            for &News { tool, position, version, is_ambiguous } in news {
                let (id, old) = (row_id(&self.server, tool), pins.get(tool));
                let mut row = stored.remove(&id).unwrap_or_default();
                if !row.is_intact(key) {
                    row.trusted_definition = None;
                }
                row.definition = redactor.without_secrets(sighting.definitions[position].1);
                let mut pin = old.cloned().unwrap_or_else(|| Pin::new(version.clone()));
                pin.latest = version.clone();
                let is_first = is_first_use && !is_ambiguous && old.is_none_or(|old| old.is_only_surveyed);
                pin.is_only_surveyed = is_first && sighting.is_survey;
                if is_first && pin.trust() == Trust::Untrusted {
                    pin.trust_latest(None);
                    row.trusted_definition = Some(row.definition.clone());
                }
                if old.is_none_or(|old| !old.latest.is_same_as(version)) {
                    let kind = if is_first { "tool_first_seen" } else { old.map_or("tool_added", |_| "tool_changed") };
                    let previous = old.map(|old| &old.latest.fingerprint);
                    let detail = json!({ "fingerprint": version.fingerprint, "previous": previous });
                    let about = About::Tool { server: &self.server, tool };
                    events.extend(sighting.is_recorded.then(|| NewEvent::new(kind, about, detail)));
                    changed.push((tool.to_owned(), pin.trust()));
                    row.seen_at = self.store.clock.now();
                }
                rows.push(Model {
                    id,
                    server: self.server.clone(),
                    tool: tool.into(),
                    pin: serde_json::to_string(&pin)?,
                    ..row
                });
            }
            change.put_all(rows).await?;
        }
        if sighting.is_last && is_first_use {
            pins.baselines.add(sighting.baseline, &mut change).await?;
        }
        self.trail.commit(change, events).await?;
        Ok(changed)
    }
}

/// By name. While callers are shown different versions, as in a rolling deploy, showing one of them its own again
/// is no news, unless that would leave an untrusted version out of review.
fn news<'p>(sighting: &Sighting<'_>, page: &'p Page, pins: &Pins) -> Vec<News<'p>> {
    let is_for_first_client = !sighting.is_survey && pins.awaits(sighting.baseline);
    let mut news = Vec::from_iter(page.definitions().filter_map(|(tool, definition)| {
        let (position, version, trust) = definition.least_trusted(tool, pins);
        let is_news = pins.get(tool).is_none_or(|pin| match pin.latest.is_same_as(version) {
            _ if pin.is_only_surveyed && is_for_first_client => true,
            true => false,
            false => {
                let escapes_review = trust == Trust::Untrusted && !pin.awaits_review();
                escapes_review || !(sighting.is_repeat)(tool, definition)
            }
        });
        is_news.then(|| News { tool, position, version, is_ambiguous: definition.is_ambiguous() })
    }));
    news.sort_unstable_by_key(|news| news.tool);
    news
}
