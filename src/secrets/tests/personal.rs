use super::*;

static PERSONAL: LazyLock<Detector> = LazyLock::new(|| {
    DETECTOR.with_personal([Personal::Email, Personal::Phone, Personal::Card, Personal::Iban, Personal::Ssn])
});

#[test]
fn each_kind_is_masked_only_on_request() {
    for (kind, shape) in [
        ("email", "Ana <«ana.lópez+shop@mail.example.co.uk»>."),
        ("email", r#"{"text":"To:\n«ana@example.com»"}"#),
        ("phone", "on «+44 20 7946 0958», or"),
        ("phone", "«+14155550123»"),
        ("phone", "«(415) 555-0123»."),
        ("phone", "row 7 «415-555-0123» 2027"),
        ("phone", "Tel: «030 901820»"),
        ("card", "«4111 1111 1111 1111» 12 29"),
        ("card", "7,«378282246310005»,12/29"),
        ("card", "«5555-5555-5555-4444»"),
        ("iban", "to «DE89 3704 0044 0532 0130 00» EUR"),
        ("iban", "«GB82WEST12345698765432»,"),
        ("ssn", "«536-90-4399»"),
        ("ssn", "SSN: «536904399»"),
    ] {
        let (before, after) = (shape.split_once('«').unwrap().0, shape.split_once('»').unwrap().1);
        let text = shape.replace(['«', '»'], "");
        assert_eq!(redact_json(&PERSONAL, &escape(&text), None), format!("{before}[REDACTED:{kind}]{after}"));
        assert_untouched(&text);
    }
    assert_eq!(redact_json(&PERSONAL, "4155550123", Some("phoneNumber")), "[REDACTED:phone]");
}

#[test]
fn other_numbers_and_addresses_are_untouched() {
    #[rustfmt::skip]
    let texts = [
        "4111 1111 1111 1112", "0.4111111111111111", "DE89 3704 0044 0532 0130 01", "666-12-3456", "536904399",
        "1798992000123", "2027-01-04 10:00:00 +0100", "192.168.100.200", "id-415-555-0123", "phone added 2027-01-04",
        "git@github.com:team/repo", "logo@2x.png", "react@18.2.0", "ssh://deploy@host.test/repo",
    ];
    for text in texts {
        assert_eq!(PERSONAL.redact(text), text);
    }
}

#[test]
fn a_kind_that_was_not_asked_for_is_left() {
    let emails = DETECTOR.with_personal([Personal::Email]);
    assert_eq!(emails.redact("ana@example.com 536-90-4399"), "[REDACTED:email] 536-90-4399");
}

proptest::proptest! {
    #![proptest_config(crate::testing::seeded(1000))]

    #[test]
    fn findings_lie_on_boundaries(text in r"([0-9]{1,4}|[ +().@\\é-]|DE89|u00|tel |a\.bc){0,24}") {
        for Finding { range, .. } in PERSONAL.find(&text, &Exemptions::NONE) {
            proptest::prop_assert!(text.get(range).is_some());
        }
    }
}
