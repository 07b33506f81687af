//! The secrets that people really have are masked, and nothing else is.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Value, json};
use tower_mcp_guard::{Config, Pii};

use crate::rig::*;

/// A guard in front of a server whose result is the call's `result` argument.
async fn echoing(config: &str) -> Rig {
    let rig = Rig::new(config).await;
    rig.server.on_result("tools/call", |seen| seen.params()["arguments"]["result"].clone());
    rig
}

async fn echo(rig: &Rig, result: Value) -> Value {
    rig.client().call("read", json!({ "result": result })).await.message["result"].clone()
}

async fn echo_text(rig: &Rig, text: &str) -> String {
    rig.client().call("read", json!({ "result": text_result(text) })).await.said().into()
}

/// Random-looking text with no issuer's prefix.
fn opaque(seed: u8) -> String {
    fake_key(seed)[4..28].into()
}

#[tokio::test]
async fn an_env_file_a_compose_file_and_a_connection_string_reach_neither_agent_nor_trail() {
    let rig = echoing("").await;
    let file = |[a, b, c, d, e, f]: [&str; 6]| {
        format!(
            "PORT=3000\nDB_PASSWORD={a}\nAPI_KEY={b}\nSECRET_KEY=\"{c}\"\nexport JWT_SECRET={d}\nLOG_LEVEL=debug\n\
             services:\n  db:\n    image: postgres:16\n    environment:\n      POSTGRES_PASSWORD: {e}\n\
             Server=db;User Id=app;Password={f};Encrypt=true\n"
        )
    };
    let secrets = ["hunter2", &opaque(1), &opaque(2), &opaque(3), "whalehello", "letmein"];
    assert_eq!(echo_text(&rig, &file(secrets)).await, file(["[REDACTED:named-secret]"; 6]));

    rig.guard.flush().await.unwrap();
    let stored = rig.stored_bytes();
    assert!(stored.contains("LOG_LEVEL=debug") && !secrets.iter().any(|secret| stored.contains(secret)));
}

#[tokio::test]
async fn structured_results_are_masked_by_name_and_keep_their_cursors() {
    let rig = echoing("").await;
    let result = |secret: &str| {
        let env = json!([{ "name": "DB_PASSWORD", "value": secret }, { "name": "BUILD", "value": opaque(2) }]);
        let args = json!(["--password", secret, "--build", opaque(2)]);
        let structured = json!({ "apiKey": secret, "env": env, "args": args, "nextPageToken": opaque(3) });
        json!({ "content": [], "structuredContent": structured })
    };
    assert_eq!(echo(&rig, result(&opaque(1))).await, result("[REDACTED:named-secret]"));
    rig.guard.flush().await.unwrap();
    assert!(!rig.stored_bytes().contains(&opaque(1)));
}

#[tokio::test]
async fn a_blob_that_is_text_is_scanned_and_real_media_is_not() {
    let (rig, key) = (echoing("").await, fake_key(1));
    let blobs = |bytes: Vec<u8>| {
        let data = BASE64.encode(bytes);
        json!({ "content": [{ "type": "blob", "data": data }, { "type": "resource", "resource": { "uri": "a://b", "blob": data } }] })
    };
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| format!("{}{text}", "é is padding\n".repeat(40)).into(),
        |text| [b"caf\xe9 ", text.as_bytes()].concat(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for encode in encodings {
        let sent = blobs(encode(&format!("token: {key}\n")));
        assert_eq!(echo(&rig, sent.clone()).await, blobs(encode("token: [REDACTED:github-token]\n")));
        rig.guard.flush().await.unwrap();
        assert!(!rig.stored_bytes().contains(sent["content"][0]["data"].as_str().unwrap()));
    }
    let image = blobs([b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", key.repeat(8).as_bytes()].concat());
    assert_eq!(echo(&rig, image.clone()).await, image);
}

#[tokio::test]
async fn a_plain_word_in_an_upstreams_env_hides_no_tool_and_spoils_no_result() {
    let env = format!("PGPASSWORD = 'postgres', KEYCLOAK_REALM = 'staff-realm-2', API_TOKEN = '{}'", opaque(1));
    let rig = echoing(&format!("upstreams.db = {{ command = 'db', env = {{ {env} }} }}")).await;
    rig.server.set_tools([tool("read"), tool("postgres_query")]);
    assert_eq!(rig.client().tools().await, ["read", "postgres_query"]);
    assert_eq!(
        echo_text(&rig, &format!("image: postgres:16 staff-realm-2 {}", opaque(1))).await,
        "image: postgres:16 staff-realm-2 [REDACTED:configured-secret]"
    );
}

#[tokio::test]
async fn a_presigned_link_passes_and_a_fixture_can_be_rewritten() {
    let key_id = ["AKIA", "Q7RW2MXV5JT3KD6N"].concat();
    let rig = echoing(&format!("upstreams.s3 = {{ command = 's3', env.AWS_ACCESS_KEY_ID = '{key_id}' }}")).await;
    let link = format!("https://b.test/a?X-Amz-Credential={key_id}%2F20270104%2Fs3&X-Amz-Signature={}", opaque(1));
    assert_eq!(echo_text(&rig, &link).await, link);

    let parts = [r#"{"alg":"HS256","typ":"JWT"}"#, r#"{"sub":"1234567890","name":"John Doe"}"#, &opaque(2)];
    let jwt = parts.map(|part| base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    let fixture = echo_text(&rig, &format!("const token = \"{jwt}\";")).await;
    assert!(fixture.contains(&jwt));
    assert_eq!(rig.client().call("drop", json!({ "content": fixture, "result": text_result("") })).await.code(), "ok");
}

#[tokio::test]
async fn an_enum_under_defs_constrains_only_the_field_that_refers_to_it() {
    let (rig, mut read) = (echoing("").await, tool("read"));
    read["outputSchema"] = json!({
        "$defs": { "State": { "enum": ["open", "closed"] } },
        "properties": { "state": { "$ref": "#/$defs/State" }, "note": { "type": "string" } },
    });
    rig.server.set_tools([read]);
    let result = |note: &str| json!({ "content": [], "structuredContent": { "state": "open", "note": note } });
    assert_eq!(echo(&rig, result(&fake_key(1))).await, result("[REDACTED:github-token]"));

    let broken = echo(&rig, json!({ "content": [], "structuredContent": { "state": fake_key(1) } })).await;
    assert_eq!(broken["isError"], true);
}

#[tokio::test]
async fn an_agent_that_writes_a_mask_is_told_how_to_edit_around_it() {
    let rig = Rig::new("").await;
    let refused = rig.client().call("drop", json!({ "content": "A=1\nKEY=[REDACTED:named-secret]" })).await;
    assert!(refused.code() == "denied" && refused.said().contains("Edit only the lines around it"));
    assert_eq!(rig.server.runs(), 0);
}

const CUSTOMER: &str = "ana@example.com, +44 20 7946 0958, 4111 1111 1111 1111";

#[tokio::test]
async fn personal_data_is_masked_only_where_it_is_asked_for() {
    assert_eq!(echo_text(&echoing("").await, CUSTOMER).await, CUSTOMER);

    let rules = "defaults.decision = 'allow'\nrules = [{ id = 'no-keys', contains_secrets = true, decision = 'deny' }]";
    let rig = echoing(&format!("output_security.pii = ['card']\naudit.pii = ['email']\n{rules}")).await;
    assert_eq!(echo_text(&rig, CUSTOMER).await, "ana@example.com, +44 20 7946 0958, [REDACTED:card]");
    assert_eq!(echo_text(&rig, "ana@example.com").await, "ana@example.com");
    assert!(rig.server.seen("tools/call")[0].params().to_string().contains(CUSTOMER));

    rig.guard.flush().await.unwrap();
    let stored = rig.stored_bytes();
    assert!(stored.contains("[REDACTED:email], +44 20 7946 0958, [REDACTED:card]"));
    assert!(!stored.contains("ana@example.com") && !stored.contains("4111 1111"));
}

#[tokio::test]
async fn a_tool_may_be_allowed_personal_data_and_an_operator_keeps_their_name() {
    let held = "approval.tools.drop.requires_approval = true";
    let rig = echoing(&format!("output_security.pii = ['email']\ntools.read.allow_secrets = ['email']\n{held}")).await;
    assert_eq!(echo_text(&rig, CUSTOMER).await, CUSTOMER);

    let held = rig.client().call("drop", json!({})).await;
    rig.guard.reject(held.ticket(), "op@example.com", None).await.unwrap();
    let stored = rig.stored_bytes();
    assert!(stored.contains("op@example.com") && !stored.contains("ana@example.com"));
}

#[test]
fn the_builder_asks_for_personal_data_as_a_file_does() {
    let built = Config::builder().pii([Pii::Iban]).audit_pii([Pii::Ssn]).build().unwrap();
    let written = Config::from_toml("output_security.pii = ['iban']\naudit.pii = ['ssn']").unwrap();
    assert_eq!(built.digest(), written.digest());
    assert!(Config::from_toml("output_security.pii = ['address']").is_err());
}
