//! Finds secrets that have no shape of their own, by the words before them.

use std::ops::Range;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    MARKER_PREFIX, Search,
    assignment::Assignment,
    keywords::{self, Cue},
    kind::Kind,
    named,
    names::{self, Role},
    placeholder, private_key,
    reader::{self, Reader, alnum, base64, base64url, token68},
};

/// The shortest text with a keyword and its secret, as `PWD=` and four letters.
const SHORTEST: usize = 8;

#[inline]
pub(super) fn search(text: &[u8], search: &mut Search<'_>) {
    if text.len() < SHORTEST {
        search.saw_disguise = text.contains(&b'\\');
        return;
    }
    let mut resume = 0;
    keywords::each(text, |start, length, cue| match cue {
        Cue::Escape => search.saw_disguise |= is_disguise(&text[start + 1..]),
        _ if start < resume => {}
        _ => resume = read(text, start..start + length, cue, search),
    });
}

/// Reports the secret that `keyword` announces, if there is one, and returns where to go on.
#[inline(never)]
fn read(text: &[u8], keyword: Range<usize>, cue: Cue, search: &mut Search<'_>) -> usize {
    if text[..keyword.start].ends_with(b"PRIVATE ")
        && text[keyword.start..].starts_with(b"KEY")
        && let Some(block) = private_key::block(text, keyword.start + "KEY".len())
    {
        // An exempt block may still hold other secrets, so the search goes on inside it.
        search.report(Kind::PrivateKey, block);
        return keyword.end;
    }
    let (secret, end) = match cue {
        Cue::Name => {
            let name = name_around(text, keyword.start);
            (after_name(text, name.clone()), name.end)
        }
        Cue::Scheme => (after_scheme(Reader::new(text, keyword.start)), keyword.start),
        Cue::Login => (after_user_flag(Reader::new(text, keyword.end)), keyword.start),
        Cue::Escape => (None, keyword.start),
    };
    secret.map_or(end, |(kind, range)| {
        search.report(kind, range.clone());
        range.end
    })
}

/// Reports `text` if it is the value of a member whose name, `key`, marks it as secret.
#[inline]
pub(super) fn search_member(key: &str, text: &[u8], search: &mut Search<'_>) {
    let (key, whole) = (key.as_bytes(), Assignment::whole(text));
    let Some(role) = Role::of(key) else { return };
    if let Some((kind, range)) = names::kind(key).and_then(|kind| Some((kind, value(kind, Reader::new(text, 0))?))) {
        search.report(kind, range);
    }
    let named = || named::is_secret(key, role, whole).then(|| whole.range());
    if let Some(range) = cookies(key, Reader::new(text, 0)).or_else(named) {
        search.report(Kind::NamedSecret, range);
    }
}

/// Whether an escape spells an ASCII character that common JSON encoders write as itself. The
/// few that they do escape are only ever read through a [`Reader`].
fn is_disguise(escape: &[u8]) -> bool {
    reader::unescape(escape).is_some_and(|(c, _)| matches!(c, b' '..=b'~') && !b"\"&'+<=>`".contains(&c))
}

/// The name that the keyword at `keyword` is part of, with the dashes of a flag.
fn name_around(text: &[u8], keyword: usize) -> Range<usize> {
    let start = keyword - text[..keyword].iter().rev().take(names::LONGEST).take_while(|&&c| base64url(c)).count();
    let end = keyword + text[keyword..].iter().take(names::LONGEST).take_while(|&&c| base64url(c)).count();
    // The `n` of a `\n` before the name is not part of it.
    let escape = text[..start].ends_with(b"\\").then(|| reader::unescape(&text[start..])).flatten();
    let start = (start + escape.map_or(0, |(_, length)| length)).min(keyword);
    // Nor is the `-` with which a diff marks a removed line.
    start + usize::from(matches!(text[start..end], [b'-', b'A'..=b'Z', b'A'..=b'Z' | b'_', ..]))..end
}

/// The secret assigned to `name`. It has a kind of its own if both its name and its form are that kind's.
fn after_name(text: &[u8], name: Range<usize>) -> Option<(Kind, Range<usize>)> {
    // Many mentions in code and prose end here.
    text.get(name.end).filter(|c| !b".;)/".contains(c))?;
    let of_own_kind = || {
        let kind = names::kind(&text[..name.end]).filter(|_| !ends_in_mask(&text[..name.end]))?;
        let mut reader = Reader::new(text, name.end);
        let between = reader.pass(|c| b" \t\"'`:=>,[]()*|".contains(&c), 40);
        Some((kind, value(kind, reader).filter(|_| between > 0)?))
    };
    let named = || {
        let assignment = Assignment::after(text, name.clone())?;
        let role = role_in(text, name.clone())?;
        named::is_secret(&text[name.clone()], role, assignment).then(|| assignment.range())
    };
    let named = || cookies(&text[name.clone()], Reader::new(text, name.end)).or_else(named);
    match (of_own_kind(), named()) {
        // A password's symbols may go on where the characters of a token end.
        (Some((kind, own)), Some(named)) if own.start == named.start => Some((kind, own.start..own.end.max(named.end))),
        (own, named) => own.or(named.map(|range| (Kind::NamedSecret, range))),
    }
}

/// The role of `name`. A lone `key` or `token` takes its meaning from the word before: `API key`, `page.token`.
fn role_in(text: &[u8], name: Range<usize>) -> Option<Role> {
    let (before, role) = (&text[..name.start], Role::of(&text[name.clone()])?);
    let with_word_before = || Role::of(&text[..name.end]);
    match (role, before.last()) {
        (Role::BareKey | Role::Token, Some(b' ' | b'.')) if name.len() <= "token".len() => {
            with_word_before().map(|wider| if wider == Role::OtherKey { role } else { wider })
        }
        // A folder or a branch, as in `feature/auth`.
        (Role::Key | Role::OtherKey, Some(b'/')) => None,
        _ => Some(role),
    }
}

/// A list of cookies, from its first random value to its last. Any of them may be the session's.
fn cookies(name: &[u8], mut reader: Reader<'_>) -> Option<Range<usize>> {
    names::ends_in(name, b"cookie").then(|| reader.pass(|c| b" \"':".contains(&c), 8))?;
    let mut found: Option<Range<usize>> = None;
    while reader.pass(|c| base64url(c) || c == b'.', names::LONGEST) > 0 && reader.eat("=") {
        let value = reader;
        reader.pass(|c| token68(c) || c == b'%', usize::MAX);
        if is_opaque(&sample(value), 16) {
            let end = extent(value).end.max(reader.at);
            (found, reader.at) = (Some(found.map_or(value.at, |first| first.start)..end), end);
        }
        if !reader.eat("; ") {
            break;
        }
    }
    found
}

/// The password in curl's `-u name:password`.
fn after_user_flag(mut reader: Reader<'_>) -> Option<(Kind, Range<usize>)> {
    reader.pass(|c| matches!(c, b'"' | b'\''), 1);
    reader.pass(|c| token68(c) || c == b'@', names::LONGEST);
    let password = reader.eat(":").then(|| Assignment::argument(reader))?;
    named::is_secret(b"password", Role::Password, password).then(|| (Kind::NamedSecret, password.range()))
}

/// The kind in a mask says nothing about the text after it.
fn ends_in_mask(text: &[u8]) -> bool {
    let kind = text.iter().rev().take(32).take_while(|&&c| base64url(c)).count();
    text[..text.len() - kind].ends_with(MARKER_PREFIX.as_bytes())
}

/// The credentials after `Bearer` or `Basic` with no header's name: they must speak for themselves.
fn after_scheme(mut reader: Reader<'_>) -> Option<(Kind, Range<usize>)> {
    let is_secret = if reader.eat("basic ") {
        let sample = reader.sample(base64);
        let login = BASE64_STANDARD.decode(&sample[..sample.len() / 4 * 4]).ok()?;
        login.len() >= 8 && login.contains(&b':') && login.iter().all(u8::is_ascii_graphic)
    } else {
        reader.eat("bearer ") && is_opaque(&sample(reader), 20)
    };
    is_secret.then(|| (Kind::AuthorizationHeader, extent(reader)))
}

/// The value at `reader`, if it looks like a secret of `kind`.
fn value(kind: Kind, mut reader: Reader<'_>) -> Option<Range<usize>> {
    let has_scheme = kind == Kind::AuthorizationHeader
        && ["bearer ", "basic ", "token ", "bot ", "ssws ", "apikey ", "api-key "]
            .iter()
            .any(|scheme| reader.eat(scheme));
    reader.pass(|c| c == b' ', 8);
    let base64_length =
        || if placeholder::is_phrase(&reader.sample(base64)) { 0 } else { { reader }.pass(base64, 100) };
    let is_secret = match kind {
        _ if has_scheme => placeholder::is_credential(&sample(reader)),
        Kind::AwsSecretKey => base64_length() == 40,
        Kind::AwsSessionToken => base64_length() >= 100,
        Kind::AzureStorageKey => base64_length() >= 44,
        _ => is_opaque(&sample(reader), 16),
    };
    is_secret.then(|| extent(reader))
}

fn is_opaque(sample: &[u8], length: usize) -> bool {
    sample.len() >= length && placeholder::is_random(sample)
}

/// The start of the value at `reader`.
fn sample(reader: Reader<'_>) -> Vec<u8> {
    let mut sample = reader.sample(|c| token68(c) || is_joint(c));
    let joins = |at: usize| at > 0 && sample.get(at + 1).copied().is_some_and(alnum);
    sample.truncate((0..sample.len()).find(|&at| is_joint(sample[at]) && !joins(at)).unwrap_or(sample.len()));
    while sample.pop_if(|&mut c| c == b'.').is_some() {}
    sample
}

fn extent(mut value: Reader<'_>) -> Range<usize> {
    let start = value.at;
    value.pass_value(token68);
    while let mut rest = value
        && rest.pass(is_joint, 1) == 1
        && rest.peek().is_some_and(alnum)
    {
        rest.pass_value(token68);
        value = rest;
    }
    start..value.at
}

/// Sanctum's tokens, and some that are percent-encoded, go on after one of these.
fn is_joint(c: u8) -> bool {
    matches!(c, b'|' | b'%' | b':')
}
