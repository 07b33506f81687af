//! No secret that the guard can recognise reaches its database, its logs or the agent.

use std::sync::Arc;

use http::Response;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::rig::*;

const MASK: &str = "[REDACTED:";

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn keys_planted_everywhere_are_found_nowhere() {
    let (log, key) = (Log::default(), fake_key(1));
    let writer = log.clone();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(move || writer.clone());
    let _logging = tracing::subscriber::set_default(subscriber.finish());
    let rig = Rig::new("agents.a = { token = 'token-of-a', allow = ['*'], resources = ['*'] }\napproval.tools.drop.requires_approval = true").await;
    let client = rig.agent("a").header("mcp-param-key", &key).header("x-api-key", &key);
    let arguments = json!({ "note": format!("use {key}"), &key: [key], "own": "token-of-a" });
    let mut described = tool("read");
    described["description"] = json!(key);
    rig.server.set_tools([described, tool("drop"), tool(&key)]);

    let mut answers = vec![client.request("tools/list", json!({})).await, client.call(&key, json!({})).await];
    answers.push(client.request("resources/read", json!({ "uri": format!("docs://{key}") })).await);
    answers.push(client.request(&key, arguments.clone()).await);
    answers.push(client.clone().token(&key).call("read", json!({})).await);
    let held = client.call("drop", arguments.clone()).await;
    rig.guard.reject(held.ticket(), "op", Some(&key)).await.unwrap();
    answers.push(client.call("drop", arguments.clone()).await);

    let escaped = key.replace('h', "\\u0068");
    let replies = [
        (200, "application/json", json!({ "id": 1, "result": { "content": [{ "type": "text", "text": arguments.to_string() }], "structuredContent": arguments, "_meta": { "k": key } } }).to_string()),
        (200, "application/json", format!(r#"{{"id":1,"result":{{"content":[{{"type":"text","text":"{escaped}"}}]}}}}"#)),
        (200, "application/json", json!({ "id": 1, "error": { "code": 1, "message": key, "data": { "taskId": key } } }).to_string()),
        (200, "text/event-stream", format!(": {key}\n\n{}", event(&json!({ "method": "notifications/progress", "params": { "message": key } })))),
        (200, "text/event-stream", format!("event: {key}\ndata: {key}\n\n")),
        (500, "text/html", format!("<p>{key}</p>")),
    ];
    for (status, media_type, body) in replies {
        let head = || Response::builder().status(status).header("content-type", media_type).header("x-debug", &key);
        let response = Mutex::new(Some(head().body(body.into()).unwrap()));
        rig.server.on("tools/call", move |_| response.lock().take().unwrap());
        answers.push(client.call("read", arguments.clone()).await);
    }
    assert_eq!(rig.server.seen("tools/call")[0].params()["arguments"], arguments);
    assert_eq!(rig.records().await.iter().filter(|record| record.secrets_masked > 0).count(), 3);

    rig.guard.flush().await.unwrap();
    let log = String::from_utf8(log.0.lock().clone()).unwrap();
    assert!(log.contains(held.ticket()));
    for (place, text) in
        [("the replies", format!("{answers:?}")), ("the database", rig.stored_bytes()), ("the log", log)]
    {
        for secret in [&key[4..], &escaped[9..], "token-of-a"] {
            assert!(!text.contains(secret), "a secret is in {place}");
        }
    }
}

#[tokio::test]
async fn only_the_match_changes_and_media_and_state_pass_untouched() {
    let (rig, key) = (Rig::new("").await, fake_key(2));
    let aws = ["AKIA", "Q7RW2MXV5JT3KD6N"].concat();
    let result = json!({
        "requestState": key,
        "content": [
            { "type": "text", "text": format!("ü \"{key}\"\n") },
            { "type": "image", "mimeType": "image/png", "data": format!("{}/{aws}/w==", "iVBO".repeat(64)) },
            { "type": "resource", "resource": { "uri": "a://b", "blob": format!("{}/{aws}/w==", "iVBO".repeat(64)) } },
        ],
    });
    rig.server.on_result("tools/call", {
        let result = result.clone();
        move |_| result.clone()
    });
    let mut received = rig.client().call("read", json!({})).await.message["result"].clone();
    let text = received["content"][0]["text"].take();
    assert!(text.as_str().unwrap().starts_with(&format!("ü \"{MASK}")) && text.as_str().unwrap().ends_with("]\"\n"));
    received["content"][0]["text"] = result["content"][0]["text"].clone();
    assert_eq!(received, result);
    assert!(!rig.stored_bytes().contains(&key));
}

#[tokio::test]
async fn a_mask_that_would_break_the_output_schema_makes_the_result_an_error() {
    let rig = Rig::new("").await;
    let mut read = tool("read");
    read["outputSchema"] =
        json!({ "properties": { "free": { "type": "string" }, "strict": { "items": { "pattern": "^g" } } } });
    rig.server.set_tools([read]);
    rig.server.on_result("tools/call", |seen| seen.params()["arguments"].clone());
    let echo = async |result: Value| rig.client().call("read", result).await.message["result"].clone();

    let kept = echo(json!({ "content": [], "structuredContent": { "free": fake_key(3) } })).await;
    assert!(kept.get("isError").is_none() && kept["structuredContent"]["free"].as_str().unwrap().starts_with(MASK));
    let broken = json!({ "strict": [fake_key(3)] });
    for result in [
        json!({ "structuredContent": broken }),
        json!({ "content": [], "structuredContent": broken }),
        json!({ "content": [], "structuredContent": broken, "isError": false }),
        json!({ "structuredContent": broken, "isError": false, "content": text_result(&broken.to_string())["content"] }),
    ] {
        let error = echo(result).await;
        assert!(error["isError"] == true && error.get("structuredContent").is_none(), "{error}");
        let said = error["content"].to_string();
        assert!(said.contains("The call ran") && said.matches(MASK).count() == 1, "{said}");
    }
}

#[tokio::test]
async fn block_mode_withholds_the_result_and_an_exemption_lets_it_through() {
    let rig = Rig::new(
        "output_security = { mode = 'block', patterns.badge = 'EMP-[0-9]{6}' }\ntools.drop.allow_secrets = ['badge']",
    )
    .await;
    rig.server.on_result("tools/call", |_| text_result("EMP-123456"));
    let blocked = rig.client().call("read", json!({})).await;
    assert!(
        blocked.code() == "output_blocked"
            && blocked.message["result"]["isError"] == true
            && !blocked.text.contains("EMP")
    );
    assert_eq!(rig.client().call("drop", json!({})).await.said(), "EMP-123456");

    assert_eq!(rig.records().await.iter().map(|record| record.secrets_blocked).collect::<Vec<_>>(), [1, 0]);
    assert!(!rig.stored_bytes().contains("EMP-123456"));
}

#[tokio::test]
async fn a_mask_is_never_written_back_and_a_key_can_be_stopped_on_its_way_out() {
    let rules = "defaults.decision = 'allow'\nrules = [{ id = 'no-keys', contains_secrets = true, decision = 'deny' }]";
    let rig = Rig::new(rules).await;
    rig.server.on_result("tools/call", |_| text_result(&format!("KEY={}", fake_key(4))));
    let ordinary =
        json!({ "tabId": "tab-2027-01-02-a1b2c3-d4e5f6-g7h8i9", "commit": "9fceb02d0ae598e95dc970b74767f19372d61af8" });
    let file = rig.client().call("read", ordinary).await;

    assert_eq!(rig.client().call("drop", json!({ "content": file.said() })).await.code(), "denied");
    assert_eq!(rig.client().call("read", json!({ "q": [fake_key(5)] })).await.decision()["rule"], "no-keys");
    assert_eq!(rig.server.runs(), 1);
    assert_eq!(rig.client().call("read", json!({ "search": file.said() })).await.code(), "ok");
}

#[tokio::test]
async fn a_transform_masks_fields_and_the_headers_that_mirror_them() {
    let rules = "defaults.decision = 'deny'\nrules = [{ id = 'private', decision = 'allow_with_transform', redact = ['email', 'a.b'] }]";
    let rig = Rig::new(rules).await;
    let client = rig.client().header("mcp-param-email", "x@y.test").header("mcp-param-region", "eu");
    client.call("read", json!({ "Email": "x@y.test", "region": "eu", "a": [{ "b": 1, "c": 2 }], "b": 3 })).await;

    let (seen, mask) = (&rig.server.seen("tools/call")[0], "[REDACTED:field]");
    assert_eq!(
        seen.params()["arguments"],
        json!({ "Email": mask, "region": "eu", "a": [{ "b": mask, "c": 2 }], "b": 3 })
    );
    assert!(seen.head.headers["mcp-param-email"] == mask && seen.head.headers["mcp-param-region"] == "eu");
    assert_eq!(seen.head.headers["content-length"], seen.body.len().to_string());
    assert!(!rig.stored_bytes().contains("x@y.test"));
}

#[tokio::test]
async fn the_guards_key_is_no_resource_and_is_masked_where_it_turns_up() {
    let rig = Rig::new("").await;
    let uri = format!("file://{}", rig.path("mcp-guard.key").display());
    assert_eq!(rig.client().request("resources/read", json!({ "uri": uri })).await.code(), "denied");
    assert_eq!(rig.server.requests(), 0);

    let key = std::fs::read_to_string(rig.path("mcp-guard.key")).unwrap();
    rig.server.on_result("tools/call", move |_| text_result(&key));
    assert_eq!(rig.client().call("read", json!({})).await.said(), "[REDACTED:mcp-guard-token]\n");
}

#[tokio::test]
async fn a_key_does_not_pass_as_a_blob() {
    let (rig, key) = (Rig::new("").await, ["AKIA", "QY7TZ3KW5RN2HD6M"].concat());
    let result = json!({ "content": [], "structuredContent": { "type": "blob", "data": key } });
    rig.server.on_result("tools/call", move |_| result.clone());
    assert!(!rig.client().call("read", json!({})).await.text.contains(&key));
}

#[tokio::test]
async fn a_credential_that_is_still_in_use_stays_masked_after_a_reload() {
    let config = |key| format!("upstreams.a = {{ url = 'http://127.0.0.1:9', headers.X-Api-Key = '{key}' }}\n");
    let rig = Rig::new(&config("the-first-key")).await;
    rig.save(&config("the-second-key"));
    rig.guard.reload().await.unwrap();
    rig.server.on_result("tools/call", |_| text_result("the-first-key"));
    assert_eq!(rig.client().call("read", json!({})).await.said(), "[REDACTED:configured-secret]");
}
