//! Every key here is made at run time, so the repository holds nothing that looks like one.

mod configured;
mod context;
mod named;
mod personal;
mod properties;
mod tokens;

use std::sync::LazyLock;

use regex::Regex;
use serde_json::json;

use super::*;

static DETECTOR: LazyLock<Detector> = LazyLock::new(|| Detector::new(&[], &[]).unwrap());

const ALNUM: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

/// Fills in each `<alphabet:length>` of `shape` with characters that depend on `seed` alone.
fn fake_with(shape: &str, mut seed: u64) -> String {
    static SLOT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"<(\w+):(\d+)>").unwrap());
    let filled = SLOT.replace_all(shape, |slot: &regex::Captures<'_>| {
        let alphabet = match &slot[1] {
            "alnum" => ALNUM.to_owned(),
            "url" => format!("{ALNUM}-_"),
            "base64" => format!("{ALNUM}+/"),
            "symbols" => format!("{ALNUM}!@#$%^&*"),
            "small" => ALNUM[26..52].to_owned(),
            "letters" => ALNUM[..52].to_owned(),
            "digits" => ALNUM[52..].to_owned(),
            "base32" => format!("{}234567", &ALNUM[..26]),
            "hex" => "0123456789abcdef".to_owned(),
            other => panic!("no alphabet is called {other}"),
        };
        let mut pick = || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            char::from(alphabet.as_bytes()[(seed >> 33) as usize % alphabet.len()])
        };
        (0..slot[2].parse().unwrap()).map(|_: usize| pick()).collect::<String>()
    });
    filled.into_owned()
}

fn fake(shape: &str) -> String {
    fake_with(shape, 1)
}

/// `text` as it stands between the quotes of a JSON string.
fn escape(text: &str) -> String {
    let quoted = serde_json::to_string(text).unwrap();
    quoted[1..quoted.len() - 1].to_owned()
}

fn unescape(raw: &str) -> String {
    serde_json::from_str(&format!("\"{raw}\"")).unwrap()
}

/// What the JSON string `raw` spells once its findings are masked.
fn redact_json(detector: &Detector, raw: &str, key: Option<&str>) -> String {
    let mut masked = raw.to_owned();
    for Finding { range, kind } in detector.find_in_json_string(raw, key, &Exemptions::NONE).into_iter().rev() {
        masked.replace_range(range, &format!("{MARKER_PREFIX}{kind}]"));
    }
    unescape(&masked)
}

/// Asserts that just the part of `shape` between `«` and `»` is masked, as text and as JSON.
#[track_caller]
fn assert_masks(kind: &str, shape: &str) {
    let marked = fake(shape);
    let (before, rest) = marked.split_once('«').unwrap();
    let (secret, after) = rest.split_once('»').unwrap();
    assert_becomes(&format!("{before}{secret}{after}"), &format!("{before}[REDACTED:{kind}]{after}"));
}

#[track_caller]
fn assert_untouched(shape: &str) {
    let text = fake(shape);
    assert_becomes(&text, &text);
}

#[track_caller]
fn assert_becomes(text: &str, expected: &str) {
    assert_eq!(DETECTOR.redact(text), expected);
    assert_eq!(redact_json(&DETECTOR, &escape(text), None), expected);
}

/// `text` as a JSON string in which every character is a `\u` escape.
fn escape_all(text: &str) -> String {
    text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect()
}
