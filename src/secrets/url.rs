//! Finds the password in `scheme://user:password@host`.
//!
//! The search starts from `@`, which is far rarer in text than `://`. It reads back no further
//! than the `@` before, so it is linear.

use std::ops::Range;

use super::{
    Search,
    kind::Kind,
    placeholder,
    reader::{Reader, alnum},
};

/// Anything shorter is an example, as in `http://a:b@c`.
const SHORTEST_PASSWORD: usize = 3;

#[inline]
pub(super) fn search(text: &[u8], search: &mut Search<'_>) {
    for at in memchr::memchr_iter(b'@', text) {
        if let Some(password) = authority_before(text, at).and_then(password) {
            search.report(Kind::UrlPassword, password);
        }
    }
}

/// The place after the `://` of the URL in which the `@` at `at` is the first.
#[inline(never)]
fn authority_before(text: &[u8], at: usize) -> Option<Reader<'_>> {
    let mut reader = Reader::new(text, at + 1);
    reader.back();
    loop {
        let c = reader.back().filter(|&c| c != b'@' && !ends_url(c))?;
        if let mut authority = reader
            && c == b':'
            && authority.eat("://")
        {
            return Some(authority);
        }
    }
}

#[cold]
fn password(mut reader: Reader<'_>) -> Option<Range<usize>> {
    let user = reader;
    let user_length = reader.pass(|c| !ends_url(c) && !b":/?#[".contains(&c), usize::MAX);
    if reader.eat(":x-oauth-basic@") || reader.eat(":@") || reader.peek() != Some(b':') {
        return token_as_user(user);
    }
    reader.next();
    let start = reader;
    // People leave `/`, `?` and `#` unescaped in passwords, but after a host and port they start a path.
    let mut port = start;
    let user_holds = |wanted| user.take(user_length).any(|c| c == wanted);
    let may_be_host = user_holds(b'@')
        || user_holds(b'.') && is_web_or_git(user)
        || port.pass(|c| c.is_ascii_digit(), 6) > 0 && port.peek().is_some_and(ends_authority)
        || port.eat("port/");

    let mut end = None;
    let mut count = 0;
    while let here = reader.at
        && let Some(c) = reader.next()
        && !ends_url(c)
        && !(ends_authority(c) && (may_be_host || end.is_some()))
    {
        if c == b'@' {
            end = Some((here, count));
        }
        count += 1;
    }
    let (end, length) = end?;
    let password: Vec<u8> = start.take(length).collect();
    (length >= SHORTEST_PASSWORD && !placeholder::is_stand_in(&password)).then_some(start.at..end)
}

/// Whether the scheme before `authority` is one whose paths often hold an `@`.
fn is_web_or_git(mut authority: Reader<'_>) -> bool {
    let backwards: Vec<u8> = std::iter::from_fn(|| authority.back()).skip("://".len()).take(5).collect();
    ["http", "https", "git", "ssh"]
        .iter()
        .any(|scheme| scheme.bytes().rev().eq(backwards.iter().copied().take(scheme.len())))
}

/// Git hosts take a token in place of the user's name.
fn token_as_user(user: Reader<'_>) -> Option<Range<usize>> {
    let mut end = user;
    let length = end.pass(alnum, usize::MAX);
    let mut rest = end;
    // Public ids of 32 digits stand there too, as in a Sentry DSN.
    let is_token = rest.eat(":x-oauth-basic@") || length >= 40 && (rest.eat("@") || rest.eat(":@"));
    (is_token && placeholder::is_random(&user.sample(alnum))).then_some(user.at..end.at)
}

fn ends_url(c: u8) -> bool {
    c <= b' ' || b"\"'`<>".contains(&c)
}

fn ends_authority(c: u8) -> bool {
    b"/?#,".contains(&c)
}
