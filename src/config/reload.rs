//! Following a config file as it is saved, without ever taking half of it.

use std::path::Path;
use std::time::SystemTime;

use super::source::Source;
use super::{Config, ConfigError};
use crate::settings::{Settings, UpstreamSettings};

/// Notices when a file has changed and then held still from one look to the next.
#[derive(Default)]
pub(crate) struct Watch {
    last_look: Option<Stamp>,
    last_read: Option<Stamp>,
}

type Stamp = (SystemTime, u64);

impl Watch {
    pub(crate) fn has_settled(&mut self, file: &Path) -> bool {
        let stamp = std::fs::metadata(file).and_then(|about| Ok((about.modified()?, about.len()))).ok();
        let still = std::mem::replace(&mut self.last_look, stamp) == stamp;
        still && std::mem::replace(&mut self.last_read, stamp) != stamp
    }
}

impl Config {
    /// The config that the file holds now, or `None` if its text is the same.
    pub(crate) fn reread(&self) -> Result<Option<Self>, ConfigError> {
        let (Some(path), Some((old, needs))) = (self.path(), &self.0.origin) else { return Ok(None) };
        let new = Source::read(path)?;
        if new.text() == old.text() {
            return Ok(None);
        }
        let cut_short = is_cut_short(old.text(), new.text());
        let config = Self::from_source_with(new, *needs, |settings| keep_what_is_in_use(settings, self.settings()))?;
        match needs_restart(self, &config).or((cut_short && config.settings() != self.settings()).then_some(CUT_SHORT))
        {
            Some(change) => Err(ConfigError(format!("the file {change}. If that is meant, restart the guard."))),
            None => Ok(Some(config)),
        }
    }
}

/// Some settings are read only at start-up. The config in force keeps those that the guard still runs
/// with, so that its live credentials stay masked and its live files protected.
fn keep_what_is_in_use(new: &mut Settings, old: &Settings) {
    let mut changed = Vec::new();
    let mut note = |section, differs: bool| changed.extend(differs.then_some(section));
    note("database_url", keep(&mut new.database_url, old.database_url.clone()));
    note("key_file", keep(&mut new.key_file, old.key_file.clone()));
    note("audit.fsync", keep(&mut new.audit.fsync, old.audit.fsync));
    note("serve", keep(&mut new.serve, old.serve.clone()));
    note("console.listen", keep(&mut new.console.listen, old.console.listen));
    for (name, upstream) in &mut new.upstreams {
        let (path_root, trust_annotations) = (upstream.path_root.clone(), upstream.trust_annotations);
        let running =
            old.upstreams.get(name).map(|old| UpstreamSettings { path_root, trust_annotations, ..old.clone() });
        note("upstreams", running.is_none_or(|running| keep(upstream, running)));
    }
    changed.dedup();
    for section in changed {
        tracing::warn!("`{section}` has changed, and is read only at start-up");
    }
}

/// Says whether that was a change.
fn keep<T: PartialEq>(setting: &mut T, running: T) -> bool {
    std::mem::replace(setting, running) != *setting
}

const CUT_SHORT: &str = "is the old one cut off inside a section, as a failed save leaves it";

/// The changes that a half-saved file makes, and those that would leave running servers under other names.
fn needs_restart(old: &Config, new: &Config) -> Option<&'static str> {
    let (old, new) = (old.settings(), new.settings());
    let changes = [
        ("turns the guard off", old.enabled && !new.enabled),
        ("has lost all its agents", !old.agents.is_empty() && new.agents.is_empty()),
        ("has lost all its rules", !old.rules.is_empty() && new.rules.is_empty()),
        ("has lost all its context rules", !old.context_guard.rules.is_empty() && new.context_guard.rules.is_empty()),
        ("has lost `[jwt]`, and has no agents", old.jwt.is_some() && new.jwt.is_none() && new.agents.is_empty()),
        ("has lost an upstream", old.upstreams.keys().any(|name| !new.upstreams.contains_key(name))),
        ("renames `server`", old.server != new.server),
        ("has lost every setting", new.is_blank() && !old.is_blank()),
    ];
    changes.into_iter().find(|(_, made)| *made).map(|(change, _)| change)
}

/// Whether `new` is the start of `old`, and ends where a person would not have stopped.
fn is_cut_short(old: &str, new: &str) -> bool {
    old.strip_prefix(new.trim_end()).is_some_and(|lost| {
        let gap = &lost[..lost.len() - lost.trim_start().len()];
        let line_ends = gap.matches('\n').count();
        let between_sections = line_ends > 1 || (line_ends == 1 && lost.trim_start().starts_with(['[', '-']));
        !between_sections
    })
}

impl Settings {
    fn is_blank(&self) -> bool {
        *self == Self { database_url: self.database_url.clone(), key_file: self.key_file.clone(), ..Self::default() }
    }
}
