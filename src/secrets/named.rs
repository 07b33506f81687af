//! Judges whether the value after a credential's name is that credential.
//!
//! The surer the name and the syntax, the less the value has to look like one: any word counts
//! after `DB_PASSWORD=`, and only what a machine made after `token:`.

use super::{
    assignment::{Assignment, Syntax},
    names::{self, Role},
    placeholder,
    randomness::{is_counting, is_random, is_words},
    reader::alnum,
    reference::{is_expression, is_path, is_reference},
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
    let Some(needed) = strength_needed(name, role, assignment) else { return false };
    let Some(value) = assignment.sample().filter(|value| fits(value, name, role, needed, assignment)) else {
        return false;
    };
    let value = match &value[..] {
        // ODBC quotes a password with braces.
        [b'{', inner @ .., b'}'] if needed == Strength::Word && strength(inner) == Strength::Random => inner,
        value => value,
    };
    let strength = strength(value);
    let is_stand_in = || names::ends_in(name, value) || placeholder::is_advice(value);
    // In code `0123456789abcdef` is a test's key, but in an env file it is in use.
    let is_typed_key = || assignment.syntax == Syntax::Environment && is_counting(value);
    (strength >= needed || is_typed_key())
        && !is_reference(value)
        && !placeholder::is_elided(value)
        && (assignment.is_enclosed() || !is_expression(value))
        && (strength == Strength::Random && !placeholder::is_phrase(value) || !is_stand_in())
}

/// Whether `value`, which the guard's config gives to `name`, is a credential and not a switch or a
/// path. No code or prose can be mistaken for it, so less is asked of it than of a value in text.
pub(crate) fn is_credential(name: &str, value: &str) -> bool {
    let value = value.as_bytes();
    let is_named = match Role::of(name) {
        Some(Role::Password | Role::Abbreviation | Role::Secret | Role::Token) => true,
        Some(_) => value.iter().any(u8::is_ascii_digit) || !is_words(value),
        None => names::mentions_credential(name.as_bytes()) && strength(value) == Strength::Random,
    };
    let is_address = value.starts_with(b"http") && placeholder::holds(value, "://");
    is_named && !placeholder::is_nothing(value) && !is_path(value) && !is_address
}

fn strength_needed(name: &[u8], role: Role, assignment: Assignment<'_>) -> Option<Strength> {
    Some(match (role, assignment.syntax) {
        (Role::Handle, _) | (Role::BareKey, Syntax::Loose | Syntax::Setting) => return None,
        (Role::OtherKey, _) if assignment.is_member => return None,
        (Role::Key | Role::OtherKey, Syntax::Loose) if !names::is_variable(name) => return None,
        (Role::Password | Role::Abbreviation | Role::Secret, Syntax::Environment) => Strength::Word,
        (Role::Password, Syntax::Setting) | (Role::Token, Syntax::Environment) => Strength::Chosen,
        _ => Strength::Random,
    })
}

/// Whether `value` has the length and the characters of a credential in that place.
fn fits(value: &[u8], name: &[u8], role: Role, needed: Strength, assignment: Assignment<'_>) -> bool {
    let is_count = role == Role::Abbreviation && value.len() < SHORTEST_CHOSEN && value.iter().all(u8::is_ascii_digit);
    let is_issued = role == Role::Token || matches!(role, Role::Key | Role::OtherKey) && !names::is_variable(name);
    let is_sure_literal = matches!(role, Role::Password | Role::Secret) && assignment.is_enclosed();
    value.len() >= SHORTEST
        && !is_count
        // A passphrase may have spaces and any letters. Elsewhere they mark a label or a message.
        && (needed == Strength::Word || value.iter().all(u8::is_ascii_graphic))
        && (!is_issued || is_like_token(value))
        // Beside a name, a run of letters in one case is more often a foreign word.
        && (assignment.syntax > Syntax::Loose || is_sure_literal || placeholder::is_random(value))
}

/// Whether `value` is neither markup, nor a pattern, nor a cookie such as `theme=dark`.
fn is_like_token(value: &[u8]) -> bool {
    let after_name = &value[value.iter().take_while(|c| c.is_ascii_lowercase()).count()..];
    let is_short_setting = matches!(after_name, [b'=', rest @ ..] if rest.len() < SHORTEST_RANDOM);
    !is_short_setting && !value.iter().any(|c| b"\"'<>;,(".contains(c))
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
        && value.iter().any(|c| c.is_ascii_digit() || b"!@#$".contains(c))
        && value.iter().all(|&c| alnum(c) || b"!@#$%^&*-_+?".contains(&c));
    let is_phrase = value.iter().all(|&c| c.is_ascii_lowercase() || c == b'-');
    is_mixed && value.len() >= SHORTEST_CHOSEN || is_phrase && value.len() >= SHORTEST_PHRASE
}
