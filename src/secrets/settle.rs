//! Turns what the searches saw, in any order and overlapping, into the places to mask.

use std::{cmp::Reverse, ops::Range};

use super::{Detector, Exemptions, Finding, MARKER_PREFIX, kind::Kind, patterns::is_name_char};

impl Detector {
    /// Sorts findings, drops those that are exempt or inside a mask, and joins those that overlap.
    pub(super) fn settle<'d>(&self, text: &str, mut found: Vec<Finding<'d>>, exempt: &Exemptions) -> Vec<Finding<'d>> {
        found.retain(|finding| !finding.range.is_empty());
        if found.is_empty() {
            return found;
        }
        let is_named = |finding: &Finding<'_>| finding.kind == Kind::NamedSecret.name();
        // Of findings with one range the first names the mask, so the vaguest goes last.
        found.sort_by_key(|finding| (finding.range.start, Reverse(finding.range.end), is_named(finding)));

        // A tool that may return a GitHub token may also return it after `GITHUB_TOKEN=`.
        let mut known_until = 0;
        found.retain(|finding| {
            let is_known = is_named(finding) && finding.range.end <= known_until;
            known_until = known_until.max(finding.range.end);
            !is_known && !exempt.covers(finding.kind)
        });
        let mut masks = self.masks(text).peekable();
        found.retain(|Finding { range, .. }| {
            while masks.next_if(|mask| mask.end <= range.start).is_some() {}
            masks.peek().is_none_or(|mask| range.start < mask.start || mask.end < range.end)
        });
        found.dedup_by(|next, kept| {
            let overlaps = next.range.start < kept.range.end;
            if overlaps {
                kept.range.end = kept.range.end.max(next.range.end);
            }
            overlaps
        });
        found
    }

    /// The masks in `text`. Only a known kind counts, so no secret can pose as one.
    fn masks(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        memchr::memmem::find_iter(text.as_bytes(), MARKER_PREFIX).filter_map(move |start| {
            let rest = &text[start + MARKER_PREFIX.len()..];
            let after = rest.trim_start_matches(is_name_char);
            let kind = &rest[..rest.len() - after.len()];
            (after.starts_with(']') && self.knows(kind)).then(|| start..text.len() - after.len() + 1)
        })
    }
}
