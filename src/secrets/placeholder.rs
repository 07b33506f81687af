//! Tells a secret from the names and stand-ins that take its place in code and documentation.

use super::{
    names::is_among,
    randomness::{is_words, pieces},
    reader::alnum,
};

/// What stand-ins such as `your-api-key` and `myPassword` are made of.
#[rustfmt::skip]
const STAND_IN_WORDS: &[&str] = &[
    "access", "api", "auth", "bar", "baz", "bearer", "credentials", "database", "db", "dummy", "example", "fake", "foo", "goes",
    "here", "invalid", "jwt", "key", "my", "name", "oauth", "password", "passwd", "pass", "placeholder", "pwd", "pw",
    "redacted", "some", "test", "the", "token", "user", "value", "word", "your", "x",
];

/// One of these words makes a value advice, as in `change-me` and `<your key here>`.
#[rustfmt::skip]
const ADVICE_WORDS: &[&str] = &[
    "add", "change", "changeit", "changeme", "changethis", "dummy", "enter", "example", "fake", "fixme", "generate",
    "here", "insert", "paste", "path", "placeholder", "redacted", "replace", "replaceme", "sample", "tbd", "todo", "your",
];

#[rustfmt::skip]
const NON_VALUES: &[&str] = &[
    "auto", "bool", "boolean", "buffer", "bytes", "default", "disabled", "empty", "enabled", "false", "hidden", "masked",
    "never", "none", "null", "number", "object", "optional", "prompt", "required", "secretstr", "string", "true",
    "uint8array", "undefined", "unknown", "unset",
];

/// Whether `text` is several words in one case, as `your-key-goes-here`, rather than a token's body.
pub(super) fn is_phrase(text: &[u8]) -> bool {
    let is_word = |word: &[u8]| {
        let letters = word.len() - word.iter().rev().take(2).take_while(|c| c.is_ascii_digit()).count();
        let word = &word[..letters];
        word.len() <= 16 && (word.iter().all(u8::is_ascii_lowercase) || word.iter().all(u8::is_ascii_uppercase))
    };
    !text.iter().all(|&c| alnum(c)) && text.split(|&c| !alnum(c)).all(is_word)
}

/// Whether a machine is likely to have made `text`, from more than one class of characters.
pub(super) fn is_random(text: &[u8]) -> bool {
    let classes = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
    classes.iter().filter(|class| text.iter().any(class)).count() >= 2 && !is_phrase(text) && !is_words(text)
}

/// Whether most of `text` was left out or starred out, as in `sk-...` and `abc****`.
pub(super) fn is_elided(text: &[u8]) -> bool {
    ["...", "…", "***", "xxxx", "XXXX"].iter().any(|mark| holds(text, mark)) || !text.iter().any(|&c| alnum(c))
}

/// Whether `text` tells the reader what to put in its place, or says that there is nothing.
pub(super) fn is_advice(text: &[u8]) -> bool {
    // Manuals write `--password=SECRET`, and templates leave off after a prefix such as `sk_test_`.
    let is_gap = text.iter().all(u8::is_ascii_uppercase) || matches!(text.last(), Some(b'_' | b'-'));
    is_gap || is_stand_in(text) || is_nothing(text) || pieces(text).any(|word| is_among(word, ADVICE_WORDS))
}

/// Whether `text` is a switch, a type or a word for nothing.
pub(super) fn is_nothing(text: &[u8]) -> bool {
    is_among(text, NON_VALUES)
}

/// Whether `text` is a password as tests and tutorials make them up: `password123`, `s3cret`, `abc123`.
pub(super) fn is_sample(text: &[u8]) -> bool {
    let plain =
        |c: &u8| b"4@3015$".iter().position(|leet| leet == c).map_or(c.to_ascii_lowercase(), |at| b"aaeoiss"[at]);
    let plain: Vec<u8> = text.iter().map(plain).collect();
    ["abc", "demo", "pass", "pwd", "secret", "test", "token", "user", "value"].iter().any(|word| holds(&plain, word))
        && pieces(text).count() <= 5
}

pub(super) fn holds(text: &[u8], piece: &str) -> bool {
    // Both are short, so building a searcher would cost more than the search.
    let first = piece.bytes().next().unwrap_or_default();
    memchr::memchr_iter(first, text).any(|at| text[at..].starts_with(piece.as_bytes()))
}

/// Whether `text`, which follows an `Authorization` header's scheme, is more than a word about it.
pub(super) fn is_credential(text: &[u8]) -> bool {
    let is_word = text.len() < 16 && text.iter().skip(1).all(u8::is_ascii_lowercase);
    let is_filler = text.windows(2).filter(|pair| pair[0] != pair[1]).count() <= 1;
    text.len() >= 8 && !is_word && !is_filler && !is_stand_in(text)
}

/// Whether `text` stands where a secret would: a variable, a row of stars or a word like `password`.
pub(super) fn is_stand_in(text: &[u8]) -> bool {
    is_variable(text) || is_made_of_stand_in_words(text)
}

fn is_variable(text: &[u8]) -> bool {
    let is_constant = |name: &[u8]| name.iter().all(|&c| c.is_ascii_uppercase() || c == b'_');
    match text {
        [b'$' | b'#' | b'%', b'{' | b'(', ..] | [b'{', .., b'}'] | [b'[', .., b']'] | [b'%', _] => true,
        [b'%', name @ .., b'%'] => is_constant(name),
        [b'$', name @ ..] => is_constant(name) || name.iter().all(|&c| c.is_ascii_lowercase() || c == b'_'),
        name => is_constant(name) && name.contains(&b'_'),
    }
}

fn is_made_of_stand_in_words(mut text: &[u8]) -> bool {
    while let [first, rest @ ..] = text {
        let word = STAND_IN_WORDS
            .iter()
            .find(|word| text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes())));
        text = match word {
            Some(word) => &text[word.len()..],
            None if b"-_.*".contains(first) => rest,
            None => return false,
        };
    }
    true
}
