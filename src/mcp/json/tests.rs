use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::testing::seeded;

pub(crate) fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-4000..4000).prop_map(|eighths| Value::from(f64::from(eighths) / 8.0)),
        "(.|[\"\\\\\n\u{1}]){0,20}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 16, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map("[a-c\"é]{0,3}", inner, 0..16).prop_map(|map| json!(map)),
        ]
    })
}

fn rebuild(json: Json<'_>) -> Value {
    match json.kind() {
        Kind::String => json.as_str().unwrap().into(),
        Kind::Array => json.items().map(rebuild).collect(),
        Kind::Object => json.members().map(|(key, value)| (key, rebuild(value))).collect(),
        _ => serde_json::from_str(json.raw()).unwrap(),
    }
}

fn read(text: &str) -> Result<Document<'_>, SyntaxError> {
    Document::parse(text, Strictness::request(64))
}

fn canonical(text: &str) -> String {
    let mut out = String::new();
    read(text).unwrap().root().write_canonical(&mut out);
    out
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn reads_what_serde_json_wrote(value in any_json()) {
        for text in [value.to_string(), format!("{value:#}")] {
            prop_assert_eq!(&rebuild(read(&text).unwrap().root()), &value);
        }
    }

    #[test]
    fn agrees_with_serde_json_on_damaged_text(
        value in any_json(),
        at in any::<prop::sample::Index>(),
        damage in "[\\[\\]{},:\"\\\\0-9eu.+ \n-]{0,2}",
        removed in 0..3usize,
    ) {
        let mut chars: Vec<char> = value.to_string().chars().collect();
        let at = at.index(chars.len());
        chars.splice(at..(at + removed).min(chars.len()), damage.chars());
        let text = String::from_iter(chars);
        let well_formed = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        match read(&text) {
            Ok(_) => prop_assert!(well_formed),
            Err(SyntaxError::Malformed(_)) => prop_assert!(!well_formed),
            Err(_) => {}
        }
    }

    #[test]
    fn agrees_with_serde_json_on_long_strings(
        pieces in prop::collection::vec(r#"[a-zé ]{0,70}|(\\\\){1,40}|\\[nt"/bf]|\\u00e9"#, 0..12),
        damage in prop_oneof![Just(String::new()), r#"["\\\n]|\\[x\n]|\\u12"#],
        at in any::<prop::sample::Index>(),
    ) {
        let (before, after) = pieces.split_at(at.index(pieces.len() + 1));
        let text = format!(r#"["{}{damage}{}", "{}"]"#, before.concat(), after.concat(), "more ".repeat(20));
        let ours = read(&text).ok().map(|document| rebuild(document.root()));
        prop_assert_eq!(ours, serde_json::from_str(&text).ok());
    }

    #[test]
    fn removing_items_leaves_the_others(items in prop::collection::vec((any_json(), any::<bool>()), 0..6)) {
        let text = format!("{:#}", Value::from_iter(items.iter().map(|(item, _)| item.clone())));
        let document = read(&text).unwrap();
        let mut keep = items.iter().map(|(_, keep)| *keep);
        let mut edits = Edits::default();
        edits.retain_items(document.root(), |_| keep.next().unwrap());
        let kept = Value::from_iter(items.iter().filter(|(_, keep)| *keep).map(|(item, _)| item.clone()));
        prop_assert_eq!(serde_json::from_str::<Value>(&edits.apply(document.root())).unwrap(), kept);
    }
}

#[test]
fn repeated_keys_are_refused_however_spelled() {
    let many: String = (0..40).map(|n| format!("\"k{n}\":0,")).collect();
    for text in [r#"{"a":1,"a":2}"#, r#"[{"a":1,"b":{},"\u0061":2}]"#, &format!("{{{many}\"k7\":1}}")] {
        assert!(matches!(read(text), Err(SyntaxError::RepeatedKey(_))), "{text}");
    }
}

#[test]
fn half_a_surrogate_pair_passes_in_replies_only() {
    let text = r#""a\ud83d""#;
    assert!(matches!(read(text), Err(SyntaxError::LoneSurrogate(2))));
    let reply = Document::parse(text, Strictness::reply(8)).unwrap();
    assert!(reply.root().as_str().unwrap().starts_with("a\u{fffd}"));
}

#[test]
fn the_canonical_form_ignores_spelling_and_keeps_digits() {
    let text = r#"{ "b": [9007199254740993, 1.50], "\u0061": "\u00fc\/\n" }"#;
    assert_eq!(canonical(text), r#"{"a":"ü/\n","b":[9007199254740993,1.50]}"#);
}

fn read_sparsely(text: &str) -> Result<Document<'_>, SyntaxError> {
    Document::parse_within(text, Strictness::request(64), 0)
}

fn spans(json: Json<'_>) -> Vec<(Kind, Range<usize>)> {
    let children = json.items().chain(json.entries().flat_map(<[_; 2]>::from));
    [(json.kind(), json.span())].into_iter().chain(children.flat_map(spans)).collect()
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_sparse_index_finds_the_same_values(values in prop::collection::vec(any_json(), 1..4), is_spaced: bool) {
        let value = json!([values, 1e-300, [["\n\u{1}\"é".repeat(20)]], 1]);
        let text = if is_spaced { format!(" {value:#} ") } else { value.to_string() };
        let sparse = read_sparsely(&text).unwrap();
        prop_assert!(sparse.is_sparse);
        prop_assert_eq!(spans(sparse.root()), spans(read(&text).unwrap().root()));
        prop_assert_eq!(sparse.root().canonical(), canonical(&text));
    }
}

#[test]
fn a_sparse_index_hides_no_repeated_key() {
    let many: String = (0..20).map(|key| format!(r#""{key}":0,"#)).collect();
    for object in [r#"{"a":1,"\u0061":2}"#.into(), format!(r#"{{{many}"\u0037":0}}"#)] {
        let text = format!(r#"[0,{{"x":{object}}}]"#);
        assert_eq!(read_sparsely(&text).err(), Some(SyntaxError::RepeatedKey(8)));
        assert_eq!(read(&text).err(), Some(SyntaxError::RepeatedKey(8)));
    }
}

#[test]
fn the_index_stays_small_whatever_the_text_holds() {
    let nested = format!("{}{}", "[".repeat(60), "]".repeat(60));
    for item in ["0", "[]", r#""""#, r#"{"":0}"#, &nested] {
        for length in [10_000, 130_000, 600_000] {
            let text = format!("[{}0]", format!("{item},").repeat(length / (item.len() + 1)));
            let nodes = read(&text).unwrap().nodes;
            assert!(nodes.capacity() * size_of::<Node>() <= Document::largest_index(text.len()), "{item} {length}");
        }
    }
}
