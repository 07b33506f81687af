//! Which arguments are for paths, hosts and commands: the usual names, or those that `[tools]` gives.

use super::evidence::Digest;
use super::path::fold_case;
use crate::policy::pattern::{Name, NamePattern, PatternMap};
use crate::settings::{Table, ToolSettings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Topic {
    Path,
    Host,
    Command,
}

/// The argument names that `[tools]` gives, by topic.
#[derive(Debug)]
pub(super) struct ArgumentNames([PatternMap<(Vec<String>, Digest)>; 3]);

/// The names of one tool's arguments on one topic.
#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    pub(super) topic: Topic,
    /// In place of the usual ones.
    given: Option<&'a (Vec<String>, Digest)>,
}

/// A key that names an argument on some topic.
#[derive(Clone, Copy)]
pub(super) struct Key<'n> {
    pub(super) topic: Topic,
    /// The name that it answers to. Messages use this, since the key itself is the agent's text.
    pub(super) name: &'n str,
    /// It only ends in that name.
    pub(super) compound: bool,
    pub(super) wrong_case: bool,
}

/// The names that real servers use, alone or at the end of a longer one such as `repo_path`.
#[rustfmt::skip]
const USUAL: [(Topic, &[&str]); 3] = [
    (Topic::Path, &[
        "path", "paths", "file_path", "filePath", "filepath", "file", "files",
        "filename", "filenames", "file_name", "file_names", "fileName", "fileNames",
        "dir", "dirs", "directory", "directories", "folder", "folders", "cwd",
        "source", "sources", "src", "destination", "dest", "dst",
    ]),
    (Topic::Host, &[
        "url", "urls", "uri", "uris", "href", "endpoint", "webhook",
        "host", "hosts", "hostname", "host_name", "hostName", "domain", "domains",
    ]),
    (Topic::Command, &["command", "commands", "cmd", "cmds", "cmdline", "command_line", "commandLine", "argv"]),
];

/// Names that mean something else at the end of a longer one, as in `data_source`.
const STAND_ALONE: &[&str] = &["source", "sources", "src", "destination", "dest", "dst", "domain", "domains"];

/// Endings that only look like a usual name.
const LOOK_ALIKES: &[&str] = &["profile", "profiles", "jsonpath", "json_path", "_xpath", "subcommand"];

impl Topic {
    pub(super) const ALL: [Self; 3] = [Self::Path, Self::Host, Self::Command];

    pub(super) fn noun(self) -> &'static str {
        ["path", "host", "command"][self as usize]
    }
}

impl ArgumentNames {
    pub(super) fn new(tools: &Table<ToolSettings>) -> Self {
        Self(Topic::ALL.map(|topic| {
            let given = tools.iter().filter_map(|(tool, settings)| {
                let names =
                    [&settings.path_args, &settings.host_args, &settings.command_args][topic as usize].clone()?;
                let digest = Digest::of(&(topic.noun(), &names));
                Some((NamePattern::new(tool), (names, digest)))
            });
            given.collect()
        }))
    }

    pub(super) fn of(&self, tool: Name<'_>, topic: Topic) -> Names<'_> {
        let given = Some(&self.0[topic as usize]).filter(|given| !given.is_empty());
        Names { topic, given: given.and_then(|given| given.best(tool)).map(|(_, names)| names) }
    }
}

impl<'n> Names<'n> {
    pub(super) fn digest(self) -> Digest {
        self.given.map(|(_, digest)| *digest).unwrap_or_default()
    }

    /// Among the usual names, it may be on another topic.
    pub(super) fn key(self, key: &str) -> Option<Key<'n>> {
        if self.given.is_some() { self.given_key(key) } else { Key::usual(key) }
    }

    pub(super) fn given_key(self, key: &str) -> Option<Key<'n>> {
        // A name counts at any depth, so `options.from` is `from`.
        let mut names = self.given?.0.iter().flat_map(|name| [name, name.rsplit('.').next().unwrap_or(name)]);
        let exact = names.clone().find(|name| *name == key);
        let name = exact.or_else(|| names.find(|name| same_but_for_case(name, key)))?;
        Some(Key { topic: self.topic, name, compound: false, wrong_case: exact.is_none() })
    }
}

impl Key<'static> {
    /// Words are not told apart by case, since a server that ignores case takes `REPOPATH` for `repoPath`.
    pub(super) fn usual(key: &str) -> Option<Self> {
        if !key.is_ascii() {
            let folded = fold_case(key).replace(|c: char| !c.is_ascii(), "_");
            return Self::usual(&folded).map(|key| Self { wrong_case: !key.compound, ..key });
        }
        let mut found = None::<Self>;
        for (topic, names) in USUAL {
            for name in names.iter().filter(|name| ends_in(key, name)) {
                let compound = key.len() > name.len();
                let next = Self { topic, name, compound, wrong_case: !compound && key != *name };
                if key == *name {
                    return Some(next);
                } else if !compound || (found.is_none() && !STAND_ALONE.contains(name)) {
                    found = Some(next);
                }
            }
        }
        found.filter(|_| key != "xpath" && !LOOK_ALIKES.iter().any(|ending| ends_in(key, ending)))
    }
}

pub(super) fn ends_in(key: &str, ending: &str) -> bool {
    let mut letters = key.bytes().rev().zip(ending.bytes().rev());
    key.len() >= ending.len() && letters.all(|(a, b)| a.eq_ignore_ascii_case(&b))
}

/// Whether `key` is for what a move or a copy starts from.
pub(super) fn is_source(key: &str) -> bool {
    let starts_with = |word: &str| key.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    ["source", "src", "from", "old"].into_iter().any(starts_with)
}

pub(super) fn same_but_for_case(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { fold_case(a) == fold_case(b) }
}
