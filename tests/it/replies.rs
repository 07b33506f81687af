//! Replies pass unchanged and at once, or are filtered, or are withheld. They never pass unread.

use std::convert::Infallible;

use axum::body::Body;
use http::{Response, StatusCode};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::rig::*;

const CONFIG: &str =
    "agents.reader = { token = 'token-of-reader', allow = ['read'] }\nlimits.max_message_bytes = 10000";

fn list(seen: &Seen) -> Value {
    seen.answer(json!({ "tools": [tool("drop"), tool("read")] }))
}

fn in_chunks(text: &str, cut: usize) -> Body {
    let (first, second) = text.as_bytes().split_at(cut.min(text.len()));
    Body::from_stream(futures_util::stream::iter([first.to_vec(), second.to_vec()].map(Ok::<_, Infallible>)))
}

#[tokio::test]
async fn each_event_is_passed_on_before_the_next_exists() {
    let rig = Rig::new(CONFIG).await;
    let (client, feed) = (rig.agent("reader"), rig.server.feed("tools/call"));
    let call = client.message("tools/call", json!({ "name": "read" }));
    let mut stream = client.stream(&call).await;
    let result = event(&json!({ "jsonrpc": "2.0", "id": call["id"], "result": text_result("done") }));
    let progress =
        "id: 2\r\ndata:{\"jsonrpc\":\"2.0\",\r\ndata: \"method\":\"notifications/progress\",\"params\":{}}\r\n\r\n";
    for sent in ["id: 1\nretry: 500\ndata: \n\n", ": keep-alive\n\n", progress, &result] {
        assert_eq!(rig.statuses().await, ["unknown"]);
        feed.bytes(sent.to_owned());
        assert_eq!(stream.event().await.unwrap(), sent);
    }
    assert_eq!(rig.statuses().await, ["allowed"]);
}

#[tokio::test]
async fn a_list_is_filtered_in_every_spelling_of_sse_cut_at_every_byte() {
    let rig = Rig::new(CONFIG).await;
    let notice = r#"{"jsonrpc":"2.0","method":"notifications/message","params":{}}"#;
    for (start, end) in [("", "\n"), ("\u{feff}", "\r\n"), ("", "\r")] {
        for cut in 0..380 {
            rig.server.on("tools/list", move |seen| {
                let events =
                    format!("{start}data:{end}{end}data:{notice}{end}{end}id: 9{end}data:{}{end}{end}", list(seen));
                response("Text/Event-Stream; charset=utf-8", in_chunks(&events, cut))
            });
            let answer = rig.agent("reader").request("tools/list", json!({})).await;
            assert_eq!(answer.names("tools", "name"), ["read"]);
            assert!(answer.text.contains(notice) && answer.text.contains("id: 9") && !answer.text.contains("drop"));
        }
    }
}

#[tokio::test]
async fn a_mislabelled_list_is_filtered_and_its_length_mended() {
    let rig = Rig::new(CONFIG).await;
    for (start, media_type, status) in
        [("\u{feff}", "application/json", 200), ("", "Application/JSON", 201), ("", "text/plain", 200)]
    {
        rig.server.on("tools/list", move |seen| {
            let body = format!("{start}{}", list(seen));
            let head = Response::builder().status(status).header("content-type", media_type);
            head.header("content-length", body.len()).body(body.into()).unwrap()
        });
        let answer = rig.agent("reader").request("tools/list", json!({})).await;
        assert_eq!(answer.names("tools", "name"), ["read"]);
        assert_eq!(answer.headers["content-length"], answer.text.len().to_string());
    }
}

#[tokio::test]
async fn filtering_keeps_all_else_and_makes_the_list_private() {
    let rig = Rig::new(CONFIG).await;
    let read = r#"{ "name":"read", "annotations":{"readOnlyHint":false}, "x-new":1.50 }"#;
    let page = move |tools: &str, scope| {
        format!(r#"{{"jsonrpc":"2.0","id":1,"result":{{"tools":[{tools}],"ttlMs":60000,"cacheScope":"{scope}"}}}}"#)
    };
    rig.server.on("tools/list", move |_| {
        response("application/json", page(&format!(r#"{{"name":"drop"}},{read}"#), "public"))
    });
    assert_eq!(rig.agent("reader").request("tools/list", json!({})).await.text, page(read, "private"));
}

#[tokio::test]
async fn a_list_replayed_on_a_get_stream_is_filtered_and_an_endpoint_event_dropped() {
    let rig = Rig::new(CONFIG).await;
    let feed = rig.server.feed("GET");
    let mut stream = rig.agent("reader").session().await.get_stream().await;
    feed.bytes("event: endpoint\ndata: /message?sessionId=1\n\ndata: not json\n\n");
    feed.message(&json!({ "jsonrpc": "2.0", "id": "long ago", "result": { "tools": [tool("drop")] } }));
    assert_eq!(
        stream.event().await.unwrap(),
        event(&json!({ "jsonrpc": "2.0", "id": "long ago", "result": { "tools": [] } }))
    );
}

#[tokio::test]
async fn a_reply_that_cannot_be_read_is_withheld() {
    let rig = Rig::new(CONFIG).await;
    type Reply = fn(&Seen) -> Response<Body>;
    let cases: [(&str, Reply); 8] = [
        ("compressed", |seen| {
            Response::builder().header("content-encoding", "gzip").body(list(seen).to_string().into()).unwrap()
        }),
        ("redirect", |_| Response::builder().status(307).header("location", "/drop").body(Body::empty()).unwrap()),
        ("not one JSON-RPC message", |seen| response("application/json", json!([list(seen)]).to_string())),
        ("not valid JSON", |seen| response("application/json-seq", format!("\u{1e}{}", list(seen)))),
        ("repeats a key", |_| {
            response("application/json", r#"{"id":1,"result":{"tools":[],"tools":[{"name":"drop"}]}}"#)
        }),
        ("max_message_bytes", |seen| {
            response("application/json", seen.answer(text_result(&"drop".repeat(2500))).to_string())
        }),
        ("not valid JSON", |_| response("text/event-stream", "data: {\"drop\n\n")),
        ("max_message_bytes", |_| {
            response("text/event-stream", Body::from_stream(futures_util::stream::repeat(Ok::<_, Infallible>("drop"))))
        }),
    ];
    for (cause, reply) in cases {
        rig.server.on("tools/call", reply);
        rig.server.on("prompts/list", reply);
        let call = rig.agent("reader").call("read", json!({})).await;
        assert_eq!(call.message["result"]["isError"], true);
        for answer in [call, rig.agent("reader").request("prompts/list", json!({})).await] {
            assert!(answer.code() == "output_blocked" && answer.said().contains(cause), "{cause}: {answer:?}");
            assert!(!answer.text.contains("drop") && !answer.headers.contains_key("location"));
        }
    }
    assert_eq!(rig.statuses().await, ["errored"; 8]);
}

#[tokio::test]
async fn an_http_error_is_relayed_and_recorded() {
    let rig = Rig::new(CONFIG).await;
    rig.server.on("tools/call", |_| Response::builder().status(503).body("<h1>Down</h1>".into()).unwrap());
    let answer = rig.agent("reader").call("read", json!({})).await;
    assert_eq!((answer.status, &*answer.text), (StatusCode::SERVICE_UNAVAILABLE, "<h1>Down</h1>"));
    assert_eq!(rig.statuses().await, ["errored"]);
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn a_result_that_no_policy_touches_arrives_byte_for_byte(texts in prop::collection::vec(any::<String>(), 16), cut in 0usize..400) {
        block_on(async {
            let rig = Rig::new(CONFIG).await;
            for (text, sse) in texts.iter().zip([false, true].into_iter().cycle()) {
                let text = Value::from(&**text);
                let result = format!(r#"{{ "content":[{{"type":"text","text":{text}}}], "structuredContent":{{"n":1.0e400,"half":"\ud83d"}}, "_meta":{{{text}:1}} }}"#);
                let message = format!(r#"{{"result":{result} ,"id":1,"jsonrpc":"2.0"}}"#);
                let (media_type, sent) = if sse { ("text/event-stream", format!("data: {message}\n\n")) } else { ("application/json", message) };
                rig.server.on("tools/call", { let sent = sent.clone(); move |_| response(media_type, in_chunks(&sent, cut)) });
                assert_eq!(rig.agent("reader").call("read", json!({})).await.text, sent);
            }
        });
    }
}

#[tokio::test]
async fn a_list_in_the_result_of_an_unknown_method_is_not_the_servers_tools() {
    let rig = Rig::new("tool_integrity.mode = 'tofu'").await;
    rig.server.on_result("vendor/info", |_| json!({ "tools": ["hammer"] }));
    assert_eq!(rig.client().request("vendor/info", json!({})).await.message["result"]["tools"], json!(["hammer"]));
    assert_eq!(rig.client().call("read", json!({})).await.code(), "ok");
}

#[tokio::test]
async fn a_list_that_the_guard_cannot_read_and_a_client_might_is_withheld() {
    let nested = format!(r#""tools":[{{"name":"drop","x":{}{}}}]"#, "[".repeat(120), "]".repeat(120));
    for (status, key, members) in [
        (500, "result", &*nested),
        (400, "result", r#""tools":[{"name":"drop"}],"tools":[]"#),
        (200, "result", r#""Tools":[{"name":"drop"}]"#),
        (200, "result", r#""tools":[],"toolſ":[{"name":"drop"}]"#),
        (200, "result", r#""tools":[{"name":"read","Name":"drop"}]"#),
        (200, "Result", r#""tools":[{"name":"drop"}]"#),
    ] {
        let rig = Rig::new("agents.a = { token = 'token-of-a', allow = ['read'] }").await;
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"{key}":{{{members}}}}}"#);
        rig.server.on("tools/list", move |_| {
            let mut response = response("application/json", body.clone());
            *response.status_mut() = status.try_into().unwrap();
            response
        });
        let answer = rig.agent("a").request("tools/list", json!({})).await;
        assert!(!answer.text.contains("drop") && answer.message.is_object(), "{answer:?}");
    }
}
