//! Finds exact values, of which there may be thousands.
//!
//! An automaton for that many is slow to build and reads every byte. Here the text is sampled
//! instead: any value that occurs covers one sample, and a Bloom filter knows the pieces of all.

use std::ops::Range;

use memchr::memmem::Finder;

use super::{Search, kind::Kind, randomness, reader::dotted};

/// Shorter values would match ordinary text.
const SHORTEST: usize = 8;
const SHORTEST_RANDOM: usize = 12;

/// Whether ordinary text holds `value` too, so that masking it everywhere would spoil results and
/// hide tools: it is short, a small number, or a word or two such as `postgres` and `read_only`.
pub(crate) fn is_too_plain(value: &str) -> bool {
    let value = value.as_bytes();
    let words = || randomness::pieces(value).filter(|piece| !matches!(*piece, b"-" | b"_" | b" " | b"."));
    let is_everyday = || {
        words().count() <= 2
            && words().all(|word| word.len() <= 14 && word.iter().all(u8::is_ascii_alphabetic))
            // A made-up name such as `keycloak` is too short to tell from chance.
            && (value.len() < SHORTEST_RANDOM || !randomness::is_random(value))
    };
    value.len() < SHORTEST || value.len() <= 10 && value.iter().all(u8::is_ascii_digit) || is_everyday()
}

/// The configured secrets.
pub(super) struct Literals {
    /// Each value, and how it is spelled in text that is JSON.
    spellings: Needles,
    /// Of each value, the longest piece that JSON encoders leave as it is.
    stems: Needles,
}

impl Literals {
    pub(super) fn new(values: &[&str]) -> Self {
        let (mut spellings, mut stems) = (Vec::new(), Vec::new());
        for &value in values.iter().filter(|value| !is_too_plain(value)) {
            let stem = value.as_bytes().split(|&c| !dotted(c)).max_by_key(|piece| piece.len()).unwrap_or_default();
            stems.push(stem.into());
            spellings.push(value.as_bytes().into());
            if stem.len() < value.len() {
                let quoted = serde_json::Value::from(value).to_string();
                let escaped = &quoted[1..quoted.len() - 1];
                spellings.extend([escaped, &escaped.replace('/', "\\/")].map(|text| text.as_bytes().into()));
            }
        }
        Self { spellings: Needles::new(spellings), stems: Needles::new(stems) }
    }

    pub(super) fn search(&self, text: &[u8], search: &mut Search<'_>) {
        self.spellings.each(text, |range| search.report(Kind::ConfiguredSecret, range));
    }

    /// Whether the undecoded JSON string `raw` may hold a value.
    #[inline]
    pub(super) fn may_be_in(&self, raw: &[u8]) -> bool {
        let mut found = false;
        self.stems.each(raw, |_| found = true);
        found
    }
}

/// A set of byte strings.
struct Needles {
    /// The shortest would need the most samples, so each has a search of its own.
    shortest: Vec<Finder<'static>>,
    others: Option<Sampled>,
}

impl Needles {
    fn new(mut needles: Vec<Box<[u8]>>) -> Self {
        needles.sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        needles.dedup();
        let shorter_than = |length| needles.partition_point(|needle| needle.len() < length);
        let singled_out = shorter_than(needles.get(4).map_or(24, |fifth| fifth.len().clamp(SHORTEST, 24)));
        let others = Sampled::new(needles.split_off(singled_out));
        Self { shortest: needles.iter().map(|needle| Finder::new(needle).into_owned()).collect(), others }
    }

    /// Calls `found` with ranges that cover the needles in `text`.
    #[inline]
    fn each(&self, text: &[u8], mut found: impl FnMut(Range<usize>)) {
        for finder in self.shortest.iter().take_while(|finder| finder.needle().len() <= text.len()) {
            let mut end = 0;
            while let Some(offset) = text.get(end..).and_then(|rest| finder.find(rest)) {
                found(end + offset..end + offset + finder.needle().len());
                end += offset + finder.needle().len().max(1);
            }
        }
        if let Some(others) = &self.others {
            others.each(text, found);
        }
    }
}

/// A set of byte strings, none shorter than [`SHORTEST`].
struct Sampled {
    sorted: Vec<Box<[u8]>>,
    /// Holds the pieces that start in the first `stride` bytes of each needle. Its length is a
    /// power of two.
    filter: Vec<u64>,
    stride: usize,
}

type Piece = [u8; SHORTEST];

impl Sampled {
    fn new(mut sorted: Vec<Box<[u8]>>) -> Option<Self> {
        sorted.sort_unstable();
        let shortest = sorted.iter().map(|needle| needle.len()).min()?;
        let stride = (shortest - SHORTEST + 1).min(32);
        let words = (sorted.len() * stride / 2).next_power_of_two().max(512);
        let mut needles = Self { sorted: Vec::new(), filter: vec![0; words], stride };
        for piece in sorted.iter().flat_map(|needle| needle.array_windows().take(stride)) {
            let (word, bits) = needles.hash(piece);
            needles.filter[word] |= bits;
        }
        Some(Self { sorted, ..needles })
    }

    /// Calls `found` with the longest needle at each place where one starts.
    fn each(&self, text: &[u8], mut found: impl FnMut(Range<usize>)) {
        let mut sample = self.stride - 1;
        while let Some(piece) = text.get(sample..sample + SHORTEST) {
            if self.may_hold(piece) {
                self.each_around(text, sample, &mut found);
            }
            sample += self.stride;
        }
    }

    #[cold]
    fn each_around(&self, text: &[u8], sample: usize, mut found: impl FnMut(Range<usize>)) {
        for start in (sample + 1 - self.stride..=sample).filter(|&start| self.may_hold(&text[start..])) {
            if let Some(length) = self.longest_at(&text[start..]) {
                found(start..start + length);
            }
        }
    }

    /// Whether the filter may know the piece that `text` starts with.
    #[inline]
    fn may_hold(&self, text: &[u8]) -> bool {
        text.first_chunk().map(|piece| self.hash(piece)).is_some_and(|(word, bits)| self.filter[word] & bits == bits)
    }

    /// The filter's word for `piece`, and the bits in it.
    #[inline]
    fn hash(&self, piece: &Piece) -> (usize, u64) {
        let piece = u64::from_le_bytes(*piece);
        let hash = (piece ^ piece >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let word = (hash >> 30) as usize & (self.filter.len() - 1);
        (word, 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
    }

    /// The length of the longest needle that `text` starts with.
    fn longest_at(&self, mut text: &[u8]) -> Option<usize> {
        loop {
            // Any needle that starts `text` also starts the last one that sorts no later than it.
            let index = self.sorted.partition_point(|needle| **needle <= *text).checked_sub(1)?;
            let needle = &self.sorted[index];
            let shared = needle.iter().zip(text).take_while(|(a, b)| a == b).count();
            if shared == needle.len() {
                return Some(shared);
            }
            text = &text[..shared];
        }
    }
}
