//! Tells what a machine made from the names and words that people write.
//!
//! Text is described twice: as words, by how common each pair of letters is, and as characters
//! drawn at random. The shorter description wins. Entropy alone can't do this: `getAuthToken` has
//! as many different characters as a password of that length.

use super::reader::{alnum, token68};

/// For each letter, the bits that it takes to say what follows it: the end of the word, then `a`
/// to `z`, as a hex digit each. They were counted in the words of 6,000 source files.
#[rustfmt::skip]
const NEXT_LETTER_BITS: [&[u8; 27]; 27] = [
    b"d45344465477545548434565889", // the start of a word
    b"59544975a5a6353a5b343567869", // a
    b"43767389936826847b54638aa5a", // b
    b"4396838935c447827a46358997d", // c
    b"15785288838a68858b55757987d", // d
    b"2574366697a955386733486757c", // e
    b"34966448b2c947637a4554bac5d", // f
    b"1597937654da67557a45759aa8a", // g
    b"339a729ba3b976738b5745b9d7a", // h
    b"65644555cab844236a54395b7c5", // i
    b"43b6727785b7b87369936374bbb", // j
    b"25876287d3db675679845686d8b", // k
    b"3388527893b839837d855579b4b", // l
    b"33577289b3c965843995759cb8d", // m
    b"3484446384a778648a843669a7b", // n
    b"46645766a69644254b35545589a", // o
    b"3387738865c738834a3545a996d", // p
    b"298767b7b7bb47779866b196bbb", // q
    b"33866276a3d775647b544668a5d", // r
    b"25a5938754d7787559843598a69", // s
    b"2496738943aa67847c44559885b", // t
    b"65456466c5d944374d333abd8c9", // u
    b"43878187a3d976859b97898a9bb", // v
    b"3398737943d779447a4478b889d", // w
    b"2494737974c976863a7737aa66a", // x
    b"1877a677a5db66553d645aa7d79", // y
    b"338881bb84bb77959b97978bb75", // z
];

/// The row for the start of a word, and the column for its end.
const EDGE: usize = 0;

/// How much shorter the random description must be. Abbreviations come close to it.
const MARGIN: f32 = 7.0;

/// Whether a machine is likely to have made `text`, or a long part of it.
pub(super) fn is_random(text: &[u8]) -> bool {
    let is_drawn = |text: &[u8]| lead_of_chance(text) >= MARGIN && !is_sequence(text) && !is_compound(text);
    is_drawn(text) || text.split(|&c| !alnum(c)).any(|part| (16..text.len()).contains(&part.len()) && is_drawn(part))
}

/// Whether `text` is more likely words and numbers, in any case and however they are joined.
pub(super) fn is_words(text: &[u8]) -> bool {
    lead_of_chance(text) < 0.0
}

/// Whether `text` is as long as a key, and was typed by running along the alphabet or the digits.
pub(super) fn is_counting(text: &[u8]) -> bool {
    text.len() >= 16 && text.array_windows().filter(|[a, b]| b.wrapping_sub(*a) == 1).count() * 2 > text.len()
}

/// Whether `text` is a name or a number in parts, however odd those are: `gss_krb5_rfc1964`, `1.3.6.1`.
fn is_compound(text: &[u8]) -> bool {
    let has_one_case = !text.iter().any(u8::is_ascii_lowercase) || !text.iter().any(u8::is_ascii_uppercase);
    // Django's keys have underscores among other symbols, but no dots.
    let has_symbols = || !text.contains(&b'.') && text.iter().filter(|c| b"!#%&*+=@^".contains(c)).count() >= 2;
    has_one_case && !has_symbols() && text.iter().filter(|c| matches!(c, b'_' | b'.')).count() >= 2
}

/// Whether `text` mostly repeats or counts, as `aaaabbbb` and `0123456789abcdef` do.
fn is_sequence(text: &[u8]) -> bool {
    text.array_windows().filter(|[a, b]| b.wrapping_sub(*a) <= 1).count() * 5 > text.len() * 3
}

/// How many bits are saved by describing `text` as random characters rather than as words.
fn lead_of_chance(text: &[u8]) -> f32 {
    bits_as_words(text) as f32 - text.len() as f32 * f32::from(alphabet_size(text)).log2()
}

fn alphabet_size(text: &[u8]) -> u8 {
    let size_if_any = |size, class: fn(&u8) -> bool| if text.iter().any(class) { size } else { 0 };
    let letters = if text.iter().all(|c| c.is_ascii_hexdigit() || *c == b'-') { 6 } else { 26 };
    size_if_any(10, u8::is_ascii_digit)
        + size_if_any(letters, u8::is_ascii_lowercase)
        + size_if_any(letters, u8::is_ascii_uppercase)
        + size_if_any(2, |&c| !alnum(c))
        + size_if_any(12, |&c| !token68(c))
}

fn bits_as_words(text: &[u8]) -> usize {
    let bits_of = |word: &[u8]| match word {
        [b'0'..=b'9', ..] => 4 + word.len() * 4,
        [b'_' | b'-' | b'.' | b'/' | b' '] => 2,
        [c] if !alnum(*c) => 7,
        letters => {
            let rows = letters.iter().map(|c| usize::from(c & 31));
            let pairs = [EDGE].into_iter().chain(rows.clone()).zip(rows.chain([EDGE]));
            let bits = pairs.filter_map(|(first, next)| char::from(NEXT_LETTER_BITS[first][next]).to_digit(16));
            1 + bits.sum::<u32>() as usize
        }
    };
    pieces(text).map(bits_of).sum()
}

/// The words and numbers of `text`, and each other character: `HTTPServer_v2` has `HTTP`, `Server`, `_`, `v` and `2`.
pub(super) fn pieces(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let run = |from: usize, class: fn(&u8) -> bool| from + text[from..].iter().take_while(|c| class(c)).count();
        let length = match *text {
            [] => return None,
            [b'0'..=b'9', ..] => run(1, u8::is_ascii_digit),
            [b'A'..=b'Z', b'A'..=b'Z', ..] => {
                let capitals = run(2, u8::is_ascii_uppercase);
                capitals - usize::from(text.get(capitals).is_some_and(u8::is_ascii_lowercase))
            }
            [b'A'..=b'Z' | b'a'..=b'z', ..] => run(1, u8::is_ascii_lowercase),
            _ => 1,
        };
        text.split_off(..length)
    })
}
