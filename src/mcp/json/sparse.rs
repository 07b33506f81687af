//! The index of a text that has too many values for a node each.
//!
//! A node can take eight times as much memory as its value. So here a value gets one only if that saves reading
//! [`WORTH_A_NODE`] bytes, and the others are read again when they are needed. The text has passed the parser.

use super::strings::skip_valid;
use super::{Document, Json, Kind, Node};

/// The nodes take at most a quarter of the text's size, and stepping over a value reads no more than this.
const WORTH_A_NODE: usize = 4 * size_of::<Node>();

/// The nodes of the valid JSON `text`, in document order. The first is its root.
pub(super) fn index(text: &str) -> Vec<Node> {
    let mut nodes = Vec::with_capacity(text.len() / WORTH_A_NODE + 1);
    add_value(text.as_bytes(), next_value(text.as_bytes(), 0), 0, &mut nodes);
    nodes.sort_unstable_by_key(|node| node.start);
    for (index, node) in nodes.iter_mut().enumerate() {
        node.next += index as u32 + 1;
    }
    nodes
}

/// Adds the nodes of the value at `start`, each with the number of nodes inside it as its `next`.
/// It gives the value's end, and how many of its bytes no node covers.
fn add_value(text: &[u8], start: usize, worth: usize, nodes: &mut Vec<Node>) -> (usize, usize) {
    let (mut node, before, mut covered) = (token(text, start), nodes.len(), 0);
    if matches!(node.kind, Kind::Array | Kind::Object) {
        let mut at = next_value(text, start + 1);
        while !matches!(text[at], b']' | b'}') {
            let (end, uncovered) = add_value(text, at, WORTH_A_NODE, nodes);
            covered += end - at - uncovered;
            at = next_value(text, end);
        }
        node.end = at as u32 + 1;
    }
    let uncovered = node.span().len() - covered;
    if uncovered < worth {
        return (node.end as usize, uncovered);
    }
    nodes.push(Node { next: (nodes.len() - before) as u32, ..node });
    (node.end as usize, 0)
}

impl Document<'_> {
    /// The first value from byte `at` on, unless its container ends first. No node before `index` starts there.
    #[cold]
    #[inline(never)]
    pub(super) fn value_from(&self, at: usize, mut index: u32) -> Option<Json<'_>> {
        let text = self.text.as_bytes();
        let indexed = |at, index| self.nodes.get(index as usize).filter(|node| node.start as usize == at);
        let start = next_value(text, at);
        if matches!(text[start], b']' | b'}') {
            return None;
        } else if let Some(&node) = indexed(start, index) {
            return Some(Json { document: self, node, inside: index + 1 });
        }
        let (mut node, inside) = (token(text, start), index);
        let mut depth = usize::from(matches!(node.kind, Kind::Array | Kind::Object));
        while depth > 0 {
            let at = next_value(text, node.end as usize);
            node.end = match (indexed(at, index), text[at]) {
                (Some(inner), _) => {
                    index = inner.next;
                    inner.end
                }
                (None, first) => {
                    depth = depth + usize::from(b"[{".contains(&first)) - usize::from(b"]}".contains(&first));
                    token(text, at).end
                }
            };
        }
        Some(Json { document: self, node: Node { next: index, ..node }, inside })
    }
}

/// Where the next value or closing bracket starts.
fn next_value(text: &[u8], mut at: usize) -> usize {
    while let b' ' | b'\t' | b'\n' | b'\r' | b',' | b':' = text[at] {
        at += 1;
    }
    at
}

/// The scalar or the single bracket at `start`.
fn token(text: &[u8], start: usize) -> Node {
    let (mut end, mut escaped) = (start + 1, false);
    let kind = match text[start] {
        b'[' | b']' => Kind::Array,
        b'{' | b'}' => Kind::Object,
        b'"' => Kind::String,
        b't' | b'f' => Kind::Bool,
        b'n' => Kind::Null,
        _ => Kind::Number,
    };
    match kind {
        Kind::Array | Kind::Object => {}
        Kind::String => loop {
            let (skipped, has_escape) = skip_valid(&text[end..]);
            let is_escape = text[end + skipped] == b'\\';
            (end, escaped) = (end + skipped + 1 + usize::from(is_escape), escaped || has_escape || is_escape);
            if !is_escape {
                break;
            }
        },
        _ => {
            while let Some(b'0'..=b'9' | b'a'..=b'z' | b'E' | b'.' | b'+' | b'-') = text.get(end) {
                end += 1;
            }
        }
    }
    Node { kind, escaped, start: start as u32, end: end as u32, next: 0 }
}
