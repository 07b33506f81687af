//! Every place that a server could take a path argument to mean, by its text alone.

use std::borrow::Cow;
use std::collections::BTreeMap;

use icu_normalizer::ComposingNormalizerBorrowed;
use percent_encoding::percent_decode_str;

use super::Flaw;
use super::arguments::Found;
use super::evidence::Digest;
use crate::settings::problem::{KeyPath, Problems};
use crate::settings::{Table, UpstreamSettings};

/// Where each server's relative paths start.
#[derive(Debug)]
pub(super) struct Bases {
    upstreams: BTreeMap<String, Base>,
    in_process: Base,
}

#[derive(Debug, Default)]
pub(super) struct Base {
    pub(super) root: Option<Reading<'static>>,
    pub(super) digest: Digest,
    is_upstream: bool,
}

/// One way to read a path, with `/` between names and no `.` or `..` among them.
#[derive(Debug)]
pub(super) struct Reading<'a> {
    pub(super) start: Start,
    text: Cow<'a, str>,
    /// What [`fold`] makes of `text`, if that differs.
    folded: Option<String>,
    pub(super) is_source: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    /// `/`, or a drive such as `C:/`.
    Top,
    /// The server's own folder, wherever that is.
    Here,
    /// Somewhere else that only the server knows: after `..`, `~` or a variable.
    Unknown,
}

impl Bases {
    pub(super) fn new(upstreams: &Table<UpstreamSettings>, problems: &mut Problems) -> Self {
        let mut base = |name: &str, written: Option<&str>| {
            let root = written.and_then(|root| {
                let root = Reading::absolute(root).ok_or("`path_root` must be an absolute path");
                problems.check(KeyPath::new("upstreams").key(name).key("path_root"), root)
            });
            Base { digest: Digest::of(&root.as_ref().map(Reading::text)), root, is_upstream: true }
        };
        let upstreams =
            upstreams.iter().map(|(name, upstream)| (name.clone(), base(name, upstream.path_root.as_deref())));
        Self { upstreams: upstreams.collect(), in_process: Base::default() }
    }

    pub(super) fn of(&self, server: &str) -> &Base {
        self.upstreams.get(server).unwrap_or(&self.in_process)
    }
}

/// Adds the readings of a path argument, or says why it has none that can be trusted.
pub(super) fn read<'a>(found: Found<'a>, base: &Base, readings: &mut Vec<Reading<'a>>) -> Result<(), Flaw> {
    let Found { text, is_source, is_url } = found;
    if is_plain(&text) && !base.is_windows() {
        readings.push(Reading { is_source, ..Reading::new(text, base) });
        return Ok(());
    }
    let mut spellings = Vec::new();
    if is_file_uri(&text) {
        check_characters(&text)?;
        spellings.push(uri_path(&text)?);
    }
    // The reference filesystem server takes `file:///a` for a folder named `file:` with `a` in it.
    if spellings.is_empty() || (base.is_upstream && !is_url) {
        spellings.push(text.into_owned());
    }
    if let Some(decoded) = spellings.first().map(|text| decode(text)).filter(|decoded| *decoded != spellings[0]) {
        spellings.push(decoded.into_owned());
    }
    for spelling in spellings {
        check_characters(&spelling)?;
        check_start(&spelling)?;
        let on_windows = has_drive(&spelling) || base.is_windows();
        if on_windows {
            check_windows_names(&spelling)?;
        }
        let slashed = spelling.contains('\\').then(|| spelling.replace('\\', "/"));
        let as_written = (slashed.is_none() || !on_windows).then_some(spelling);
        let texts = slashed.into_iter().chain(as_written);
        readings.extend(texts.map(|text| Reading { is_source, ..Reading::new(text.into(), base) }));
    }
    Ok(())
}

impl Base {
    /// For an upstream whose relative paths start at the absolute path `root`.
    pub(super) fn at(root: &str) -> Self {
        Self { root: Reading::absolute(root), is_upstream: true, ..Self::default() }
    }

    fn is_windows(&self) -> bool {
        self.root.as_ref().is_some_and(|root| has_drive(&root.text))
    }
}

impl<'a> Reading<'a> {
    /// A path from config, if it is absolute.
    pub(super) fn absolute(path: &str) -> Option<Self> {
        Some(Self::new(with_slashes(path).into_owned().into(), &Base::default())).filter(|it| it.start == Start::Top)
    }

    pub(super) fn moved_if(self, is_source: bool) -> Self {
        Self { is_source, ..self }
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// The text in the form that all its look-alikes share, without its drive.
    pub(super) fn folded(&self) -> &str {
        self.folded.as_deref().unwrap_or(&self.text)
    }

    fn new(text: Cow<'a, str>, base: &Base) -> Self {
        let (start, text) = match &base.root {
            _ if text.starts_with('/') || has_drive(&text) => resolve(text, Start::Top),
            _ if text.starts_with(['~', '$', '%']) => resolve(text, Start::Unknown),
            Some(root) => resolve(format!("{}/{text}", root.text).into(), Start::Top),
            None => resolve(text, Start::Here),
        };
        let folded = match fold(without_drive(&text)) {
            Cow::Borrowed(same) if same.len() == text.len() => None,
            folded => Some(folded.into_owned()),
        };
        Self { start, text, folded, is_source: false }
    }
}

/// Takes out `.`, `..` and doubled slashes.
fn resolve(text: Cow<'_, str>, mut start: Start) -> (Start, Cow<'_, str>) {
    let (drive, path) = text.split_at(if has_drive(&text) { 2 } else { 0 });
    let top = if start == Start::Top { "/" } else { "" };
    let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..");
    if drive.is_empty() && path.as_bytes().split(|&byte| byte == b'/').skip(top.len()).all(is_name) {
        return (start, text);
    }
    let mut names = Vec::new();
    for name in path.split('/') {
        if is_name(name.as_bytes()) {
            names.push(name);
        } else if name == ".." && names.pop().is_none() && (top.is_empty() || !drive.is_empty()) {
            // Outside Windows, `C:` is a folder like any other, and `..` leaves it.
            start = Start::Unknown;
        }
    }
    let names = names.join("/");
    (start, if start == Start::Top { format!("{}/{names}", drive.to_ascii_uppercase()) } else { names }.into())
}

/// One form for the names that some file system or server takes to be the same.
pub(super) fn fold(text: &str) -> Cow<'_, str> {
    if !text.is_ascii() {
        fold_case(&ComposingNormalizerBorrowed::new_nfc().normalize(text)).into()
    } else if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        text.to_ascii_lowercase().into()
    } else {
        text.into()
    }
}

/// Upper case, then lower, also folds the long s and the Kelvin sign, as servers and file systems do.
pub(super) fn fold_case(text: &str) -> String {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

pub(super) fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

/// What is left of `path` below `folder`, if it is that folder or lies in it.
pub(super) fn below<'p>(path: &'p str, folder: &str) -> Option<&'p str> {
    let rest = path.strip_prefix(folder)?;
    if rest.is_empty() || folder.is_empty() || folder.ends_with('/') { Some(rest) } else { rest.strip_prefix('/') }
}

pub(super) fn is_file_uri(text: &str) -> bool {
    // URL parsers skip white space and control characters here.
    let mut letters = text.bytes().filter(|&byte| byte > b' ').map(|byte| byte.to_ascii_lowercase());
    b"file:".iter().all(|&letter| letters.next() == Some(letter))
}

pub(super) fn has_drive(text: &str) -> bool {
    matches!(text.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic())
}

pub(super) fn without_drive(text: &str) -> &str {
    if has_drive(text) { &text[2..] } else { text }
}

/// A path from config, with `/` between names if it is for Windows.
pub(super) fn with_slashes(path: &str) -> Cow<'_, str> {
    if has_drive(path) { path.replace('\\', "/").into() } else { path.into() }
}

/// Whether every server reads this one way.
fn is_plain(text: &str) -> bool {
    text.bytes().fold(true, |plain, byte| plain & matches!(byte, b'('..=b'9' | b'A'..=b'Z' | b'_' | b'a'..=b'z'))
}

fn check_characters(text: &str) -> Result<(), Flaw> {
    let is_trimmed = |edge: char| edge.is_whitespace() || matches!(edge, '"' | '\'' | '\u{feff}');
    if text.contains(char::is_control) {
        Err("has a control character")
    } else if text.starts_with(is_trimmed) || text.ends_with(is_trimmed) {
        Err("starts or ends with a space or a quote, which some servers drop")
    } else {
        Ok(())
    }
}

fn check_start(text: &str) -> Result<(), Flaw> {
    let is_scheme = |start: &str| start.len() > 1 && !start.contains('/') && !start.eq_ignore_ascii_case("file");
    match text.as_bytes() {
        [b'\\', ..] => Err("starts with a backslash"),
        [letter, b':', ..] if letter.is_ascii_alphabetic() && !has_drive(text) => Err("names a drive but no folder"),
        _ if text.split_once("://").is_some_and(|(start, _)| is_scheme(start)) => Err("is a URL"),
        _ => Ok(()),
    }
}

/// Windows ignores a final dot or space, and knows a file by its streams and its short name too.
fn check_windows_names(text: &str) -> Result<(), Flaw> {
    let is_short = |name: &str| name.as_bytes().windows(2).any(|pair| pair[0] == b'~' && pair[1].is_ascii_digit());
    let is_alias = |name: &str| name.ends_with(['.', ' ']) || name.contains(':') || is_short(name);
    let mut names = without_drive(text).split(['/', '\\']).filter(|name| !matches!(*name, "." | ".."));
    if names.any(is_alias) { Err("has a name that Windows may take for another") } else { Ok(()) }
}

fn uri_path(uri: &str) -> Result<String, Flaw> {
    const UNCLEAR: Flaw = "is not a plain `file:///` URI";
    let rest = uri.get(..5).filter(|scheme| scheme.eq_ignore_ascii_case("file:")).map(|_| &uri[5..]).ok_or(UNCLEAR)?;
    let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//")).unwrap_or(rest);
    match path.strip_prefix('/') {
        Some(below) if below.starts_with('/') || below.contains(['?', '#', '|']) => Err(UNCLEAR),
        Some(below) if has_drive(below) => Ok(below.into()),
        Some(_) => Ok(path.into()),
        None => Err(UNCLEAR),
    }
}
