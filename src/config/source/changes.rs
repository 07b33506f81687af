//! How one config text differs from an earlier one, and which of the differences a cut could have made.
//!
//! It compares what was written and knows no setting, so a key that is added to the schema is covered too.

use serde::{Deserialize, Serialize};

use super::tree::{Entry, Node, Value};
use crate::settings::problem::KeyPath;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Change {
    pub(crate) at: KeyPath,
    pub(crate) kind: ChangeKind,
    /// The item that a list of plain values has lost or gained.
    pub(crate) item: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChangeKind {
    Removed,
    /// The text stops in this value, and nothing shows that it is complete.
    Unfinished,
    Added,
    Changed,
}

impl Change {
    /// Whether a save that stopped part of the way would look like this.
    pub(crate) fn is_loss(&self) -> bool {
        matches!(self.kind, ChangeKind::Removed | ChangeKind::Unfinished)
    }
}

/// `text` is what `new` was read from.
pub(super) fn between(old: &Node, new: &Node, text: &str) -> Vec<Change> {
    let mut comparison = Comparison { text, changes: Vec::new() };
    comparison.values(&KeyPath::default(), old, new);
    comparison.changes
}

struct Comparison<'a> {
    text: &'a str,
    changes: Vec<Change>,
}

impl Comparison<'_> {
    fn values(&mut self, at: &KeyPath, old: &Node, new: &Node) {
        match (&old.value, &new.value) {
            (Value::Table(old), Value::Table(new)) => self.tables(at, old, new),
            (Value::List(old), Value::List(new)) => self.lists(at, old, new),
            _ if is_same(old, new) => {}
            (_, Value::Nothing) => self.note(at, ChangeKind::Removed, None),
            _ if self.is_unfinished(new) || self.is_start_of(old, new) => self.note(at, ChangeKind::Unfinished, None),
            _ => self.note(at, ChangeKind::Changed, None),
        }
    }

    fn tables(&mut self, at: &KeyPath, old: &[Entry], new: &[Entry]) {
        for Entry { key, node, .. } in old {
            match get(new, key) {
                Some(now) => self.values(&at.key(key), node, now),
                None => self.note(&at.key(key), ChangeKind::Removed, None),
            }
        }
        for Entry { key, node, .. } in new.iter().filter(|entry| get(old, &entry.key).is_none()) {
            self.added(&at.key(key), node, None);
        }
    }

    /// Items are paired by what they are and not by their place: one may be added where a cut takes another.
    fn lists(&mut self, at: &KeyPath, old: &[Node], new: &[Node]) {
        let place = |item: &Node| id(item).map_or_else(|| at.clone(), |id| at.key(id));
        // A list of plain values that is no shorter, and has more text after it, was written to its end.
        let is_whole = new.len() >= old.len() && new.iter().all(|item| plain(item).is_some() && !self.is_last(item));
        let (mut unpaired, mut order) = (Vec::from_iter(new.iter().enumerate()), Vec::new());
        for item in old {
            let is_pair = |now: &Node| if id(item).is_some() { id(item) == id(now) } else { is_same(item, now) };
            // A table with no id, such as a test, is taken to have become the first one that is new.
            let is_edit =
                |now: &Node| is_nameless(item) && is_nameless(now) && !old.iter().any(|old| is_same(old, now));
            let find = |fits: &dyn Fn(&Node) -> bool| unpaired.iter().position(|(_, now)| fits(now));
            match find(&is_pair).or_else(|| find(&is_edit)).map(|found| unpaired.remove(found)) {
                Some((position, now)) => {
                    order.push(position);
                    self.values(&place(item), item, now);
                }
                None if is_whole => self.note(at, ChangeKind::Changed, plain(item)),
                None => self.note(&place(item), ChangeKind::Removed, plain(item)),
            }
        }
        for (_, item) in unpaired {
            self.added(&place(item), item, plain(item));
        }
        if !order.is_sorted() {
            self.note(at, ChangeKind::Changed, None);
        }
    }

    fn added(&mut self, at: &KeyPath, node: &Node, item: Option<&str>) {
        self.note(at, if self.is_unfinished(node) { ChangeKind::Unfinished } else { ChangeKind::Added }, item);
    }

    fn note(&mut self, at: &KeyPath, kind: ChangeKind, item: Option<&str>) {
        self.changes.push(Change { at: at.clone(), kind, item: item.map(Into::into) });
    }

    /// Whether the text ends in this node without a line end, or in a value that may have had more lines.
    fn is_unfinished(&self, node: &Node) -> bool {
        match &node.value {
            Value::Table(entries) => entries.iter().any(|entry| self.is_unfinished(&entry.node)),
            Value::List(items) => items.iter().any(|item| self.is_unfinished(item)),
            _ => self.open_end(node).is_some_and(|written| {
                let is_only_line = !written.contains('\n');
                !is_only_line || !self.after(node).contains(['\n', '#'])
            }),
        }
    }

    /// Whether the text ends in the start of the old value, as `10` is of `100`.
    fn is_start_of(&self, old: &Node, new: &Node) -> bool {
        self.open_end(new).is_some() && plain(old).zip(plain(new)).is_some_and(|(old, new)| old.starts_with(new))
    }

    /// A value as it is written, if it is the text's last and its start would be a valid value too.
    fn open_end(&self, node: &Node) -> Option<&str> {
        let written = self.text.get(node.span.clone()).unwrap_or_default();
        let is_closed = written.starts_with(['"', '\'']) || ["true", "false"].contains(&written);
        (plain(node).is_some() && self.is_last(node) && !is_closed).then_some(written)
    }

    fn is_last(&self, node: &Node) -> bool {
        self.after(node).lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'))
    }

    fn after(&self, node: &Node) -> &str {
        self.text.get(node.span.end..).unwrap_or_default()
    }
}

fn is_same(one: &Node, other: &Node) -> bool {
    match (&one.value, &other.value) {
        (Value::Table(one), Value::Table(other)) => {
            let is_kept = |entry: &Entry| get(other, &entry.key).is_some_and(|node| is_same(&entry.node, node));
            one.len() == other.len() && one.iter().all(is_kept)
        }
        (Value::List(one), Value::List(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| is_same(one, other))
        }
        (Value::Nothing, Value::Nothing) => true,
        _ => plain(one).is_some() && plain(one) == plain(other),
    }
}

fn get<'a>(entries: &'a [Entry], key: &str) -> Option<&'a Node> {
    entries.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
}

fn id(node: &Node) -> Option<&str> {
    let Value::Table(entries) = &node.value else { return None };
    plain(get(entries, "id")?)
}

fn is_nameless(node: &Node) -> bool {
    matches!(node.value, Value::Table(_)) && id(node).is_none()
}

fn plain(node: &Node) -> Option<&str> {
    match &node.value {
        Value::Text(text) | Value::Plain(_, text) => Some(text),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use crate::config::source::{Format, Source};

    fn losses(format: Format, old: &str, new: &str) -> Vec<String> {
        let changes = Source::from_text(new, format).changes_since(&Source::from_text(old, format));
        changes.iter().filter(|change| change.is_loss()).map(|change| change.at.to_string()).collect()
    }

    #[test]
    fn what_a_cut_could_have_done_is_a_loss() {
        for (format, old, new, at) in [
            (Format::Toml, "a = 1\nb.c = 2\n", "a = 1\n", "b"),
            (Format::Toml, "a = 100\n", "a = 10", "a"),
            (Format::Toml, "a = 100\n", "a = 10\n", "a"),
            (Format::Toml, "a = 365\n", "a = 4", "a"),
            (Format::Toml, "a = 1\n", "a = 1\n[b]\nc = 3", "b"),
            (Format::Toml, "a = ['x', 'y']\n", "a = ['x']\n", "a"),
            (Format::Toml, "[[a]]\nid = 'x'\n", "[[a]]\nid = 'y'\n[b]\n", "a.x"),
            (Format::Yaml, "a:\n- x\n- y\n", "a:\n- z\n- x\n# Then:\n", "a"),
            (Format::Yaml, "a:\n- x\n", "a:\n", "a"),
            (Format::Yaml, "a: |\n  x\n  y\n", "a: |\n  z\n", "a"),
            (Format::Yaml, "a: x\n  y\n", "a: x\n", "a"),
        ] {
            assert_eq!(losses(format, old, new), [at], "{new}");
        }
    }

    #[test]
    fn what_only_a_person_could_have_done_is_none() {
        for (format, old, new) in [
            (Format::Toml, "a = 100\nb = 1\n", "a = 10\nb = 1"),
            (Format::Toml, "a = 100\n", "a = 50\n"),
            (Format::Toml, "a = { b = 100 }", "a = { b = 10 }"),
            (Format::Toml, "a = 'xy'", "a = 'x'\nb = true"),
            (Format::Toml, "a = ['x', 'y']", "a = ['z', 'x']"),
            (Format::Toml, "[[a]]\nid = 'x'\nb = 1\n", "[[a]]\nid = 'y'\n[[a]]\nid = 'x'\nb = 2\n"),
            (Format::Toml, "[[a]]\nb = 1\n[[a]]\nb = 2\n", "[[a]]\nb = 3\n[[a]]\nb = 2\n"),
            (Format::Yaml, "a:\n- x\nb: 'yz'\n", "a:\n- z\nb: 'y'"),
        ] {
            assert_eq!(losses(format, old, new), [""; 0], "{new}");
        }
    }
}
