//! `limits.max_buffered_bytes`: what is in flight takes room until it has been handed on, and nobody takes all of it.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::{Layer, ServiceExt};

use crate::rig::{Answer, Client, Rig, event, fake_key, response, text_result};

const CONFIG: &str = "
    limits.max_buffered_bytes = 4000000
    agents.ann = { token = 'token-of-ann', allow = ['*'] }
    agents.bob = { token = 'token-of-bob', allow = ['*'] }
";
const LARGE: usize = 100_000;

/// Its server answers a call with a text of `n` bytes.
async fn rig(streams: bool) -> Rig {
    let rig = Rig::new(CONFIG).await;
    rig.server.use_sse(streams);
    let length = |params: &Value| params["arguments"]["n"].as_u64().unwrap_or(1) as usize;
    rig.server.on_result("tools/call", move |seen| text_result(&" ".repeat(length(seen.params()))));
    rig
}

fn call(client: &Client, arguments: Value) -> String {
    client.message("tools/call", json!({ "name": "read", "arguments": arguments })).to_string()
}

/// Lets the wait for room run out once the server has had this many requests, unless `work` ends first.
async fn impatiently<T>(rig: &Rig, requests: usize, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        if let Poll::Ready(done) = poll_fn(|cx| Poll::Ready(work.as_mut().poll(cx))).await {
            return done;
        } else if rig.server.requests() >= requests {
            break;
        }
        tokio::task::yield_now().await;
    }
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(61)).await;
    tokio::time::resume();
    work.await
}

/// Replies that were handed to a connection and never sent, up to the first that was withheld.
async fn hoard(rig: &Rig, client: &Client) -> (Vec<Bytes>, Answer) {
    assert_eq!(client.call("read", json!({})).await.code(), "ok");
    let mut unsent = Vec::new();
    loop {
        assert!(unsent.len() < 40, "one caller has the whole budget");
        let first_frame = async {
            let (head, mut body) =
                client.send(Method::POST, "/mcp", call(client, json!({ "n": LARGE }))).await.into_parts();
            (head, body.frame().await.unwrap().unwrap().into_data().unwrap())
        };
        let (head, reply) = impatiently(rig, rig.server.requests() + 1, first_frame).await;
        if reply.len() < LARGE {
            return (unsent, Answer::read(Response::from_parts(head, reply.into())).await);
        }
        unsent.push(reply);
    }
}

#[tokio::test]
async fn unread_replies_hold_room_and_cost_only_their_caller() {
    for streams in [false, true] {
        let rig = rig(streams).await;
        let (ann, bob) = (rig.agent("ann"), rig.agent("bob"));
        let (unsent, withheld) = hoard(&rig, &bob).await;
        assert_eq!(withheld.code(), "unavailable");
        assert!(withheld.said().contains("has run") && withheld.said().contains("max_buffered_bytes"), "{withheld:?}");
        assert_eq!(rig.server.runs(), unsent.len() + 2);
        assert_eq!(rig.statuses().await.last().unwrap(), "errored");

        assert_eq!(ann.call("read", json!({ "n": LARGE / 2 })).await.code(), "ok");
        assert_eq!(bob.call("read", json!({})).await.code(), "ok");
        let runs = rig.server.runs();
        let refused = impatiently(&rig, 0, bob.call("read", json!({ "text": " ".repeat(LARGE * 3) }))).await;
        assert_eq!((refused.status, refused.code()), (StatusCode::SERVICE_UNAVAILABLE, "unavailable"));
        assert_eq!(rig.server.runs(), runs);

        drop(unsent);
        assert_eq!(bob.call("read", json!({ "n": LARGE })).await.code(), "ok");
        let after = rig.another().await;
        rig.guard.close().await.unwrap();
        let events = json!(after.guard.events(None, 100).await.unwrap()).to_string();
        assert!(events.contains(r#"{"limits.max_buffered_bytes":1}"#), "{events}");
    }
}

#[tokio::test]
async fn more_replies_than_fit_take_turns() {
    for (kind, declares_length) in
        [("application/json", true), ("application/json", false), ("text/event-stream", false)]
    {
        let rig = rig(false).await;
        rig.server.on("tools/call", move |seen| {
            let answer = seen.answer(text_result(&" ".repeat(LARGE / 2)));
            let text = if kind == "application/json" { answer.to_string() } else { event(&answer) };
            let chunks = stream::iter(Vec::from_iter(text.as_bytes().chunks(10_000).map(Bytes::copy_from_slice)));
            let chunks = chunks.then(async |chunk| {
                tokio::task::yield_now().await;
                Ok::<_, Infallible>(chunk)
            });
            response(kind, if declares_length { text.into() } else { Body::from_stream(chunks) })
        });
        let bob = rig.agent("bob");
        for answer in join_all((0..100).map(|_| bob.call("read", json!({})))).await {
            assert_eq!(answer.code(), "ok", "{kind}");
        }
    }
}

#[tokio::test]
async fn an_open_call_does_not_keep_a_large_request() {
    let rig = rig(false).await;
    let mock = rig.server.clone();
    let server = tower::service_fn(move |request: Request<Body>| {
        let mock = mock.clone();
        async move {
            if http_body::Body::size_hint(request.body()).lower() > 1000 {
                Ok(response("text/event-stream", Body::from_stream(stream::pending::<Result<Bytes, Infallible>>())))
            } else {
                mock.oneshot(request).await
            }
        }
    });
    let bob = Client::new(rig.guard.layer().layer(server)).token("token-of-bob");
    let mut open = Vec::new();
    for _ in 0..80 {
        let request = Arc::<[u8]>::from(call(&bob, json!({ "text": " ".repeat(LARGE * 2) })).into_bytes());
        open.push(bob.send(Method::POST, "/mcp", Bytes::from_owner(Arc::clone(&request))).await);
        assert_eq!((open.last().unwrap().status(), Arc::strong_count(&request)), (StatusCode::OK, 1));
    }
}

#[tokio::test]
async fn the_guards_own_list_needs_room_too() {
    let rig = rig(false).await;
    let bob = rig.agent("bob");
    let _unsent = hoard(&rig, &bob).await;
    let runs = rig.server.runs();
    rig.server.on_result("tools/list", |_| json!({ "tools": [], "padding": " ".repeat(LARGE * 3) }));
    rig.clock.advance(86_400);
    let answer = impatiently(&rig, rig.server.requests() + 1, bob.call("read", json!({}))).await;
    assert!(answer.code() == "unavailable" && answer.said().contains("max_buffered_bytes"), "{answer:?}");
    assert_eq!(rig.server.runs(), runs);
}

#[tokio::test]
async fn a_message_larger_than_the_budget_passes_alone() {
    let answer = rig(false).await.agent("bob").call("read", json!({ "n": 5_000_000 })).await;
    assert_eq!(answer.code(), "ok");
}

#[tokio::test]
async fn no_secret_passes_among_more_than_can_be_masked_one_by_one() {
    let (rig, key) = (rig(false).await, fake_key(1));
    let (bob, many) = (rig.agent("bob"), [vec!["a://b:cde@f".to_owned(); 100_001], vec![key.clone()]].concat());

    let text = text_result(&many.join(" "));
    rig.server.on_result("tools/call", move |_| text.clone());
    let answer = bob.call("read", json!({})).await;
    assert!(answer.text.len() < 1000 && answer.said().starts_with("[REDACTED:"));

    rig.server.on_result("tools/call", move |_| json!({ "content": [], "structuredContent": { "many": many } }));
    let answer = bob.call("read", json!({})).await;
    assert!(answer.code() == "output_blocked" && !answer.text.contains(&key));
}

#[tokio::test]
async fn a_secret_is_masked_among_a_great_many_values() {
    let (rig, key) = (rig(false).await, fake_key(1));
    let rows = json!({ "content": [], "structuredContent": { "rows": [vec![0; 200_000], [{ "note": key }]] } });
    rig.server.on_result("tools/call", move |_| rows.clone());
    let answer = rig.agent("bob").call("read", json!({})).await;
    let rows = &answer.message["result"]["structuredContent"]["rows"];
    assert_eq!(rows[0], json!(vec![0; 200_000]));
    assert!(rows[1][0]["note"].as_str().unwrap().starts_with("[REDACTED:"));
}
