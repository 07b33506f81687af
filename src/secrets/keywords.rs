//! Finds the words that announce a secret, in any case, 64 bytes at a time.
//!
//! This is the Teddy algorithm of the `aho-corasick` crate, which can't ignore case in it. Listing
//! each spelling there makes the search three times as slow.

use fearless_simd::{Level, dispatch, prelude::*, u8x64};

use super::landmarks::look_up;

/// What a keyword may be part of.
#[derive(Clone, Copy)]
pub(super) enum Cue {
    /// A credential's name.
    Name,
    /// `Bearer` or `Basic`, from its start.
    Scheme,
    /// A flag that takes `user:password`, whole.
    Login,
    /// An escape that may spell an ASCII character.
    Escape,
}

/// A fragment of each word that matters. `$` is anything but a small letter. The fragments of one
/// row are looked for together, so they are alike or rare.
#[rustfmt::skip]
const KEYWORDS: [&[(&str, Cue)]; 8] = [
    &[("key$", Cue::Name)],
    &[("pass$", Cue::Name), ("passw", Cue::Name), ("passp", Cue::Name), ("basic ", Cue::Scheme)],
    &[("cret$", Cue::Name), ("\\u00", Cue::Escape)],
    &[("oken$", Cue::Name), ("okie$", Cue::Name)],
    &[("auth$", Cue::Name), ("authorization", Cue::Name), (" -u ", Cue::Login)],
    &[("pwd$", Cue::Name), ("_pw$", Cue::Name)],
    &[("bearer ", Cue::Scheme), ("--user ", Cue::Login), ("_pat$", Cue::Name)],
    &[("redential", Cue::Name), ("salt$", Cue::Name)],
];

/// How many bytes of each keyword the vectorised search looks at.
const HEAD: usize = 4;
const WINDOW: usize = 64;

/// For each byte of a head, by its low and by its high four bits: a bit for each row that allows them.
const ROWS_ALLOWING: [[[u8; 16]; 2]; HEAD] = {
    let mut tables = [[[0; 16]; 2]; HEAD];
    let mut row = 0;
    while row < KEYWORDS.len() {
        let mut keywords = KEYWORDS[row];
        while let [(keyword, _), rest @ ..] = keywords {
            let mut step = 0;
            while step < HEAD * 256 {
                let (place, c) = (step / 256, step % 256);
                if fits(c as u8, keyword.as_bytes()[place]) {
                    tables[place][0][c & 15] |= 1 << row;
                    tables[place][1][c >> 4] |= 1 << row;
                }
                step += 1;
            }
            keywords = rest;
        }
        row += 1;
    }
    tables
};

/// Calls `visit` with the start, length and cue of each keyword in `text`, in order.
#[inline]
pub(super) fn each(text: &[u8], mut visit: impl FnMut(usize, usize, Cue)) {
    dispatch!(Level::new(), simd => each_with(simd, text, &mut visit));
}

#[inline(always)]
fn each_with<S: Simd>(simd: S, text: &[u8], visit: &mut impl FnMut(usize, usize, Cue)) {
    for start in (0..text.len()).step_by(WINDOW) {
        let rest = &text[start..];
        let rows = match rest.first_chunk() {
            Some(window) => rows_in(simd, window),
            None => {
                let mut padded = [0; WINDOW + HEAD];
                padded[..rest.len()].copy_from_slice(rest);
                rows_in(simd, &padded)
            }
        };
        let mut found = !rows.simd_eq(0).to_bitmask();
        while found != 0 {
            let offset = found.trailing_zeros() as usize;
            if let Some((keyword, cue)) = keyword_at(rest.get(offset..).unwrap_or_default(), rows[offset]) {
                visit(start + offset, keyword.len(), cue);
            }
            found &= found - 1;
        }
    }
}

/// For each place in `window`, a bit for each row with a keyword that may start there.
#[inline(always)]
fn rows_in<S: Simd>(simd: S, window: &[u8; WINDOW + HEAD]) -> u8x64<S> {
    let mut rows = u8x64::splat(simd, u8::MAX);
    for (place, [low, high]) in ROWS_ALLOWING.iter().enumerate() {
        let bytes = u8x64::from_slice(simd, &window[place..place + WINDOW]);
        rows &= look_up(low, bytes & 15) & look_up(high, bytes >> 4);
    }
    rows
}

/// The keyword in one of `rows` that `text` starts with.
#[inline]
fn keyword_at(text: &[u8], mut rows: u8) -> Option<(&'static str, Cue)> {
    let starts_text = |keyword: &str| {
        keyword.bytes().enumerate().all(|(at, wanted)| fits(text.get(at).copied().unwrap_or_default(), wanted))
    };
    while let Some(row) = KEYWORDS.get(rows.trailing_zeros() as usize) {
        if let Some(&found) = row.iter().find(|(keyword, _)| starts_text(keyword)) {
            return Some(found);
        }
        rows &= rows - 1;
    }
    None
}

const fn fits(c: u8, wanted: u8) -> bool {
    if wanted == b'$' { !c.is_ascii_lowercase() } else { c.to_ascii_lowercase() == wanted }
}
