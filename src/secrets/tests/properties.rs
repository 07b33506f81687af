use proptest::{collection::vec, prelude::*, sample::select};

use super::{tokens::SHAPES, *};
use crate::testing::seeded;

/// Pieces that the searches react to, which chance alone would never spell.
#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "\\", "\\n", "\\u00", "\\u0041", "\"", "\n", " ", ".", ":", "/", "@", "=", "-", "+", "%3D", "é", "🔑", "\x1b[0m",
    "://", "https://me:", "Authorization: ", "Bearer ", "Basic ", "client_secret", "secret_key=", "eyJ", ".ey", "7Q~",
    "ghp_", "npm_", "AKIA", "-----BEGIN ", "PRIVATE KEY-----", "-----END ", "[REDACTED:", "jwt]",
    "PASSWORD=", "token", "api_key", " value", "<", ">", ";", "&", ",", "'", " -u ", "${", "hunter2",
    "<alnum:3>", "<alnum:16>", "<alnum:36>", "<base64:40>", "<base32:16>",
];

/// Secrets that are known by what surrounds them.
const IN_CONTEXT: &[&str] = &[
    "Authorization: Bearer <url:40>",
    "postgres://app:<alnum:16>@db.test/app",
    "aws_secret_access_key=<base64:40>",
    "DB_PASSWORD=<alnum:20>",
    "\"client_secret\": \"<url:40>\"",
    concat!("-----BEGIN ", "PRIVATE KEY-----\n<base64:64>\n<base64:30>\n-----END PRIVATE KEY-----"),
];

fn secret_shape() -> impl Strategy<Value = &'static str> {
    prop_oneof![select(SHAPES).prop_map(|(_, shape)| shape), select(IN_CONTEXT)]
}

/// Secrets, their fragments and any characters, run together.
fn jumble() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        8 => select(FRAGMENTS).prop_map(String::from),
        1 => secret_shape().prop_map(String::from),
        1 => any::<char>().prop_map(String::from),
    ];
    (vec(piece, 0..24), any::<u64>()).prop_map(|(pieces, seed)| fake_with(&pieces.concat(), seed))
}

/// Text with whole secrets in it, and their number.
fn document() -> impl Strategy<Value = (String, usize)> {
    let gap = select(&["\n", " ", "\t", "\r\n", "\" \"", "\n# é🔑 commit <hex:12>\n"][..]);
    (vec((secret_shape(), gap), 1..6), any::<u64>()).prop_map(|(pieces, seed)| {
        let shape: String = pieces.iter().flat_map(|&(secret, gap)| [secret, gap]).collect();
        (fake_with(&shape, seed), pieces.len())
    })
}

fn kinds_in(text: &str) -> Vec<&'static str> {
    DETECTOR.find(text, &Exemptions::NONE).into_iter().map(|finding| finding.kind).collect()
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn findings_are_sorted_apart_and_on_boundaries(text in jumble()) {
        let mut end = 0;
        for Finding { range, .. } in DETECTOR.find(&text, &Exemptions::NONE) {
            prop_assert!(end <= range.start);
            prop_assert!(text.get(range.clone()).is_some_and(|secret| !secret.is_empty()));
            end = range.end;
        }
    }

    /// `redact_json` parses its result, so a split escape fails too.
    #[test]
    fn a_json_string_is_masked_like_the_text_it_spells(text in jumble(), escaped in any::<[bool; 7]>()) {
        let usual = escape(&text);
        let dotnet = usual.replace('+', "\\u002B").replace('=', "\\u003d").replace('/', "\\/");
        let spell = |(c, &is_escaped): (char, &bool)| if is_escaped { escape_all } else { escape }(&c.to_string());
        let mixed = text.chars().zip(escaped.iter().cycle()).map(spell).collect();
        for raw in [usual, dotnet, mixed] {
            prop_assert_eq!(redact_json(&DETECTOR, &raw, None), DETECTOR.redact(&text), "{}", raw);
        }
    }

    #[test]
    fn broken_json_is_searched_without_a_panic(raw in jumble()) {
        for Finding { range, .. } in DETECTOR.find_in_json_string(&raw, Some("authorization"), &Exemptions::NONE) {
            prop_assert!(raw.get(range).is_some());
        }
    }

    #[test]
    fn every_secret_is_masked_once_and_for_all((text, secrets) in document()) {
        let masked = DETECTOR.redact(&text);
        prop_assert_eq!(masked.matches(MARKER_PREFIX).count(), secrets, "{}", masked);
        prop_assert_eq!(DETECTOR.redact(&masked), &*masked);
    }

    #[test]
    fn escaping_once_or_twice_changes_no_finding((text, _) in document()) {
        let (once, twice) = (escape(&text), escape(&escape(&text)));
        prop_assert_eq!(kinds_in(&once), kinds_in(&text));
        prop_assert_eq!(unescape(&DETECTOR.redact(&once)), DETECTOR.redact(&text));
        prop_assert_eq!(unescape(&unescape(&DETECTOR.redact(&twice))), DETECTOR.redact(&text));
    }
}

#[test]
fn a_lone_surrogate_hides_nothing() {
    let raw = fake(r"\ud800 ghp_<alnum:36>");
    let found = DETECTOR.find_in_json_string(&raw, None, &Exemptions::NONE);
    assert_eq!(found, [Finding { range: 7..raw.len(), kind: "github-token" }]);
}
