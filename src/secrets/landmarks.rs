//! Finds the few places in a text where a token's prefix may be, 64 bytes at a time.
//!
//! There are too many prefixes for a vectorised literal search. But each holds a *landmark*: three
//! bytes that start or end with a telling one, followed by a long run of token characters.

use fearless_simd::{Level, dispatch, prelude::*, u8x16, u8x64};

/// Every token has this many token characters in a row from the start of its landmark.
pub(super) const RUN: usize = 18;

/// The characters of tokens, and the backslash that may start an escape in one.
const TOKEN: AsciiSet = AsciiSet::of(b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz+-./:=_~\\");
/// A landmark starts with one of these, or ends with one of [`ENDS`].
const STARTS: AsciiSet = AsciiSet::of(b"AGSZv");
const ENDS: AsciiSet = AsciiSet::of(b"+-._~Jpy");

const WINDOW: usize = 64;

/// Where the first landmark in `prefix` starts.
pub(super) fn offset_in(prefix: &[u8]) -> Option<usize> {
    (0..prefix.len()).find(|&at| STARTS.contains(prefix[at]) || prefix.get(at + 2).is_some_and(|&c| ENDS.contains(c)))
}

/// Calls `visit` with the start of each landmark in `text`, in order.
#[inline]
pub(super) fn each(text: &[u8], visit: impl FnMut(usize)) {
    if text.len() >= RUN {
        dispatch!(Level::new(), simd => each_with(simd, text, visit));
    }
}

#[inline(always)]
fn each_with<S: Simd>(simd: S, text: &[u8], mut visit: impl FnMut(usize)) {
    // Windows overlap, so that each run lies whole in one of them.
    let mut start = 0;
    while start + RUN <= text.len() {
        let rest = &text[start..];
        let mut found = match rest.first_chunk() {
            Some(window) => in_window(simd, window),
            None => {
                let mut padded = [0; WINDOW];
                padded[..rest.len()].copy_from_slice(rest);
                in_window(simd, &padded)
            }
        };
        while found != 0 {
            visit(start + found.trailing_zeros() as usize);
            found &= found - 1;
        }
        start += WINDOW - RUN + 1;
    }
}

/// A bit for each landmark whose run ends inside `window`.
#[inline(always)]
fn in_window<S: Simd>(simd: S, window: &[u8; WINDOW]) -> u64 {
    let bytes = u8x64::load_array_ref(simd, window);
    let mut runs = TOKEN.among(bytes);
    for shift in [1, 2, 4, 8, RUN - 16] {
        runs &= runs >> shift;
    }
    runs & (STARTS.among(bytes) | ENDS.among(bytes) >> 2)
}

/// For each value of a character's low four bits, a bit for each value of its high three.
struct AsciiSet([u8; 16]);

impl AsciiSet {
    const fn of(mut members: &[u8]) -> Self {
        let mut columns = [0; 16];
        while let [c, rest @ ..] = members {
            columns[(*c & 15) as usize] |= ROWS[(*c >> 4) as usize];
            members = rest;
        }
        Self(columns)
    }

    fn contains(&self, c: u8) -> bool {
        self.0[usize::from(c & 15)] & ROWS[usize::from(c >> 4)] != 0
    }

    /// A bit for each of `bytes` that is in the set.
    #[inline(always)]
    fn among<S: Simd>(&self, bytes: u8x64<S>) -> u64 {
        !(look_up(&self.0, bytes & 15) & look_up(&ROWS, bytes >> 4)).simd_eq(0).to_bitmask()
    }
}

const ROWS: [u8; 16] = [1, 2, 4, 8, 16, 32, 64, 128, 0, 0, 0, 0, 0, 0, 0, 0];

/// The entry of `table` at each of `indices`.
#[inline(always)]
pub(super) fn look_up<S: Simd>(table: &[u8; 16], indices: u8x64<S>) -> u8x64<S> {
    u8x64::block_splat(u8x16::load_array_ref(indices.simd, table)).swizzle_dyn_within_blocks(indices)
}
