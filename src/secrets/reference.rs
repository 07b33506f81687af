//! Tells a literal from what stands in its place and says where it is: a variable, a path or code.

use super::{
    MARKER_PREFIX,
    placeholder::holds,
    randomness::{is_random, is_words, pieces},
    reader::{alnum, token68},
};

/// Whether `value` is a variable, a template, a path, a URL, a regular expression or ciphertext.
pub(super) fn is_reference(value: &[u8]) -> bool {
    const MARKS: &[&str] =
        &["${", "{{", "://", "arn:", "ENC(", "ENC[", "' + ", "' . ", "\" + ", "\" . ", MARKER_PREFIX];
    const STARTS: &[&str] = &["$(", "%s:", "{}", "\\x"];
    /// Chance puts these in a long password too, as in Django's `SECRET_KEY`.
    const HINTS: &[&str] =
        &["$(", "#{", "%(", "%{", "<%", "(?", "(^", "[^", ".*", "a-z", "A-Z", "0-9", "\\d", "\\s", "\\w", "\\x"];
    let is_long_password =
        || value.len() >= 24 && value.iter().filter(|&&c| alnum(c)).count() * 5 >= value.len() * 3 && is_random(value);
    let is_template = matches!(value, [b'<', .., b'>'] | [b'{', .., b'}'] | [b'[', .., b']'] | [b'%', .., b'%']);
    let is_variable =
        value.split_first().is_some_and(|(sigil, name)| b"$%@:*&!<{[-\\".contains(sigil) && is_name(name));
    is_template
        || is_variable
        || is_path(value)
        || STARTS.iter().any(|start| value.starts_with(start.as_bytes()))
        || MARKS.iter().any(|mark| holds(value, mark))
        || HINTS.iter().any(|hint| holds(value, hint)) && !is_long_password()
}

pub(super) fn is_path(value: &[u8]) -> bool {
    const EXTENSIONS: &[&str] = &[".crt", ".jks", ".json", ".key", ".p12", ".pem", ".pub", ".txt", ".yaml", ".yml"];
    const TOP_FOLDERS: &[&str] = &["/Users/", "/home/", "/private/", "/root/", "/run/", "/tmp/", "/var/"];
    matches!(value, [b'/' | b'.' | b'~', ..] | [_, b':', b'\\', ..]) && is_name(value)
        || TOP_FOLDERS.iter().any(|folder| value.starts_with(folder.as_bytes()))
        || EXTENSIONS.iter().any(|extension| value.ends_with(extension.as_bytes()))
}

/// Whether the unquoted `value` is code: a call, an index, a path of names, or a number in hex.
pub(super) fn is_expression(value: &[u8]) -> bool {
    let name = value.iter().take_while(|&&c| alnum(c) || b"_.:$&*!->?".contains(&c)).count();
    let (name, rest) = value.split_at(name);
    let is_member = || pieces(name).any(|piece| matches!(piece, b"." | b":" | b">")) && is_words(name);
    let is_function = || is_words(name) && (is_member() || name.iter().all(|&c| alnum(c) || c == b'_'));
    match rest {
        // In code, no letter follows a call.
        [b'(', ..] if rest.array_windows().any(|&[c, next]| c == b')' && alnum(next)) => false,
        [b'(' | b'[' | b'<' | b'{', ..] => is_function() || value.last().is_some_and(|c| b"()[]<>{}".contains(c)),
        [b')' | b']' | b'}'] | [b')' | b'}', b':' | b'.' | b')' | b'}', ..] => !is_random(name),
        _ => is_member() || value.starts_with(b"0x") && value.len() <= 24,
    }
}

fn is_name(text: &[u8]) -> bool {
    text.iter().all(|&c| token68(c) || b":\\$[]".contains(&c)) && !is_random(text)
}
