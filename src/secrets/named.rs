//! Judges whether the value after a credential's name is that credential.
//!
//! The surer the name and the syntax, the less the value has to look like one: any word counts
//! after `DB_PASSWORD=`, and only what a machine made after `token:`.

use super::{
    assignment::{Assignment, Syntax},
    names::{self, Role},
    placeholder,
    randomness::{is_random, is_words, pieces},
    reader::{alnum, token68},
};

/// Shorter values are not worth a mask.
pub(super) const SHORTEST: usize = 4;
const SHORTEST_CHOSEN: usize = 6;
const SHORTEST_RANDOM: usize = 12;
const SHORTEST_PHRASE: usize = 20;

/// How much a value looks like a credential.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    /// Any literal: `postgres`.
    Word,
    /// What people make up to be hard to guess: `hunter2`, `correct-horse-battery-staple`.
    Chosen,
    Random,
}

/// Whether the value of `assignment` is a credential, given the `name` before it.
pub(super) fn is_secret(name: &[u8], role: Role, assignment: Assignment<'_>) -> bool {
    let Some(needed) = strength_needed(role, assignment.syntax) else { return false };
    let Some(value) = assignment.sample().filter(|value| value.len() >= SHORTEST) else { return false };
    // A passphrase may have spaces and any letters. Elsewhere they mark a label or a message.
    if needed > Strength::Word && !value.iter().all(u8::is_ascii_graphic) {
        return false;
    }
    let strength = strength(&value);
    strength >= needed
        // Beside a name, a run of letters in one case is more often a foreign word.
        && (assignment.syntax > Syntax::Loose || role == Role::Password && assignment.is_enclosed() || placeholder::is_random(&value))
        && (role != Role::Token || value.iter().all(|&c| !b"\"'<>;,".contains(&c)))
        && !is_reference(&value)
        && !placeholder::is_elided(&value)
        && (assignment.is_enclosed() || !is_expression(&value))
        && (strength == Strength::Random || !names::ends_in(name, &value) && !placeholder::is_advice(&value))
}

/// Whether `value`, which a config gives to a name with this role, is a credential and not a switch or a path.
pub(crate) fn is_credential(role: Role, value: &str) -> bool {
    let value = value.as_bytes();
    let is_sure = !matches!(role, Role::Key | Role::BareKey | Role::Handle);
    // The operator wrote it, so doubt counts towards masking: anything but plain words will do.
    let is_more_than_words = || value.iter().any(u8::is_ascii_digit) || !is_words(value);
    let is_address = value.starts_with(b"http") && placeholder::holds(value, "://");
    (is_sure || is_more_than_words()) && !placeholder::is_nothing(value) && !is_path(value) && !is_address
}

fn strength_needed(role: Role, syntax: Syntax) -> Option<Strength> {
    Some(match (role, syntax) {
        (Role::Handle, _) | (Role::BareKey, Syntax::Loose | Syntax::Setting) => return None,
        (Role::Password | Role::Abbreviation | Role::Secret, Syntax::Environment) => Strength::Word,
        (Role::Password, Syntax::Setting) | (Role::Token, Syntax::Environment) => Strength::Chosen,
        _ => Strength::Random,
    })
}

fn strength(value: &[u8]) -> Strength {
    let has_few_symbols = value.iter().filter(|&&c| alnum(c)).count() * 5 >= value.len() * 2;
    if Role::of(value).is_some_and(Role::is_never_stored) {
        // It is the name of another credential, however odd its start: `KRB5_PASSWORD`.
        Strength::Word
    } else if value.len() >= SHORTEST_RANDOM && has_few_symbols && is_random(value) {
        Strength::Random
    } else if is_chosen(value) && !placeholder::is_sample(value) {
        Strength::Chosen
    } else {
        Strength::Word
    }
}

fn is_chosen(value: &[u8]) -> bool {
    let is_mixed = value.iter().any(u8::is_ascii_alphabetic)
        && value.iter().any(|c| c.is_ascii_digit() || b"!@#".contains(c))
        && value.iter().all(|&c| alnum(c) || b"!@#$%^&*-_+?".contains(&c));
    let is_phrase = value.iter().all(|&c| c.is_ascii_lowercase() || c == b'-');
    is_mixed && value.len() >= SHORTEST_CHOSEN || is_phrase && value.len() >= SHORTEST_PHRASE
}

/// Whether `value` says where the credential is, or what it is like: a variable, a template, a
/// path, a URL or a regular expression.
fn is_reference(value: &[u8]) -> bool {
    #[rustfmt::skip]
    const MARKS: &[&str] = &[
        "${", "$(", "{{", "#{", "%(", "%{", "<%", "://", "arn:", "ENC(", "ENC[", super::MARKER_PREFIX,
        "(?", "(^", "[^", "a-z", "A-Z", "0-9", "\\d", "\\s", "\\w", "\\x",
    ];
    let is_template = matches!(value, [b'<', .., b'>'] | [b'{', .., b'}'] | [b'[', .., b']'] | [b'%', .., b'%']);
    let is_variable =
        value.split_first().is_some_and(|(sigil, name)| b"$%@:*&!<{[-\\".contains(sigil) && is_name(name));
    is_template || is_variable || is_path(value) || MARKS.iter().any(|mark| placeholder::holds(value, mark))
}

fn is_path(value: &[u8]) -> bool {
    const EXTENSIONS: &[&str] = &[".crt", ".jks", ".json", ".key", ".p12", ".pem", ".pub", ".txt", ".yaml", ".yml"];
    matches!(value, [b'/' | b'.' | b'~', ..] | [_, b':', b'\\', ..]) && is_name(value)
        || EXTENSIONS.iter().any(|extension| value.ends_with(extension.as_bytes()))
}

fn is_name(text: &[u8]) -> bool {
    text.iter().all(|&c| token68(c) || b":\\$[]".contains(&c)) && !is_random(text)
}

/// Whether the unquoted `value` is code: a call, an index, a path of names, or a number in hex.
fn is_expression(value: &[u8]) -> bool {
    let name = value.iter().take_while(|&&c| alnum(c) || b"_.:$&*!->?".contains(&c)).count();
    let (name, rest) = value.split_at(name);
    let is_member = || pieces(name).any(|piece| matches!(piece, b"." | b":" | b">")) && is_words(name);
    match rest {
        [b'(' | b'[' | b'<' | b'{', ..] => is_words(name) || value.last().is_some_and(|c| b")]>}".contains(c)),
        [b')' | b']' | b'}'] => !is_random(name),
        _ => is_member() || value.starts_with(b"0x") && value.len() <= 24,
    }
}
