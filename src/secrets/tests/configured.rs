use super::*;

#[test]
fn literals_are_found_at_every_offset_among_many() {
    let values: Vec<_> = (0..300).map(|n| fake_with(&format!("<alnum:{}>", 8 + n % 60), n)).collect();
    for shortest in [8, 13, 24, 50] {
        let values: Vec<_> = values.iter().map(String::as_str).filter(|value| value.len() >= shortest).collect();
        let detector = Detector::new(&[], &values).unwrap();
        for (index, value) in values.iter().enumerate() {
            let before = " ".repeat(index % 41);
            let masked = redact_json(&detector, &format!("{before}{value}"), None);
            assert_eq!(masked, format!("{before}[REDACTED:configured-secret]"));
            assert_eq!(detector.redact(&value[1..]), &value[1..]);
        }
    }
}

#[test]
fn a_literal_that_extends_another_is_masked_whole() {
    let long = fake("<alnum:40>");
    let detector = Detector::new(&[], &[&long[..30], &long]).unwrap();
    assert_eq!(
        detector.redact(&format!("{long} {}!", &long[..30])),
        "[REDACTED:configured-secret] [REDACTED:configured-secret]!"
    );
}

#[test]
fn literals_are_found_however_json_spells_them() {
    for value in ["p\"a\\s/s wörd", "<alnum:12>/<alnum:12>+", "пароль🔑"].map(fake) {
        let detector = Detector::new(&[], &[&value]).unwrap();
        let inner = escape(&value);
        for raw in [&inner, &inner.replace('/', "\\/"), &escape(&inner), &escape_all(&value)] {
            assert_eq!(redact_json(&detector, &format!("a\\n{raw}\\n"), None), "a\n[REDACTED:configured-secret]\n");
        }
    }
}

#[test]
fn plain_literals_are_ignored() {
    let plain = ["", "true", "7 bytes", "postgres", "Development", "keycloak", "read_only", "12345678"];
    assert_eq!(Detector::new(&[], &plain).unwrap().redact(&plain.join(", ")), plain.join(", "));
    assert!(!["hunter22", "correct-horse-battery", "xkqzjwvfhbtm"].into_iter().any(is_too_plain));
}

#[test]
fn patterns_match_decoded_text_and_may_narrow_the_mask() {
    let detector = Detector::new(&[("staff", r"É\d{3}"), ("pin", r"pin\s(?<secret>\d+)")], &[]).unwrap();
    assert_eq!(redact_json(&detector, r"\u00c9123 pin\n42", None), "[REDACTED:staff] pin\n[REDACTED:pin]");
    assert_eq!(redact_json(&detector, "É123", None), "[REDACTED:staff]");
    assert!(detector.kinds().any(|kind| kind == "pin"));
}

#[test]
fn a_pattern_leaves_masks_alone_but_no_secret_can_pose_as_one() {
    let detector = Detector::new(&[("shout", "[A-Z]{8}")], &[]).unwrap();
    assert_eq!(detector.redact("[REDACTED:shout] [REDACTED:jwt]"), "[REDACTED:shout] [REDACTED:jwt]");
    assert_masks("github-token", "[REDACTED:«ghp_<alnum:36>»]");
}

#[test]
fn a_bad_pattern_is_refused_with_its_place_and_cause() {
    for (pattern, cause) in [(("a", "("), "unclosed group"), (("a", "x*"), "empty text"), (("a\"", "x"), "name")] {
        let error = Detector::new(&[("good", "x"), pattern], &[]).unwrap_err();
        assert_eq!(error.index, 1);
        assert!(error.message.contains(cause), "{}", error.message);
    }
}

#[test]
fn exemptions_switch_off_their_kinds_only() {
    let text = fake("ghp_<alnum:36> npm_<alnum:36>");
    let kinds_despite = |kind: &str| -> Vec<_> {
        let exempt = DETECTOR.exempting(&[kind.to_owned()]).unwrap();
        DETECTOR.find(&text, &exempt).into_iter().map(|finding| finding.kind).collect()
    };
    assert_eq!(kinds_despite("github-token"), ["npm-token"]);
    assert!(kinds_despite("*").is_empty());
    assert_eq!(DETECTOR.exempting(&["github".to_owned()]).unwrap_err(), "github");
}

#[test]
fn debug_output_holds_no_literal() {
    let value = fake("<alnum:20>");
    assert_eq!(format!("{:?}", Detector::new(&[], &[&value]).unwrap()), "Detector { patterns: [], .. }");
}

#[test]
fn the_manual_lists_every_kind() {
    let manual = include_str!("../../../docs/secret-detector.md");
    let missing: Vec<_> = DETECTOR.kinds().filter(|kind| !manual.contains(&format!("`{kind}`"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
