//! Children that callers share: `isolation = "none"`.

use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};

use super::children::AGENTS;
use super::guards::{Client, Events, Serve, first, send};
use super::servers::{Children, Peer};
use super::{answer, assert_error, call, echo, initialize, log, notification, request, stateless};

async fn start(agents: &str, upstream_keys: &str) -> (Serve, Children) {
    let children = Children::new().await;
    (Serve::start(format!("{agents}{}isolation = 'none'\n{upstream_keys}", children.config())).await, children)
}

/// Skips the pings that stand for `initialize`, and answers them.
async fn next_of_substance(child: &mut Peer) -> Value {
    loop {
        match child.next().await {
            ping if ping["method"] == "ping" => child.send(answer(&ping, json!({}))),
            other => return other,
        }
    }
}

/// Two agents' sessions on one child.
async fn two_sessions() -> (Serve, [Client; 2], Peer) {
    let (serve, mut children) = start(AGENTS, "max_children = 1").await;
    let clients = ["token-of-a", "token-of-b"].map(|token| serve.with_token(token));
    let sessions = tokio::spawn(async move { [clients[0].begin_session().await, clients[1].begin_session().await] });
    let mut child = children.next().await;
    assert_eq!(child.greeted().await["params"]["capabilities"], json!({}));
    for _ in 0..2 {
        let ping = child.next().await;
        child.send(answer(&ping, json!({})));
    }
    (serve, sessions.await.unwrap(), child)
}

fn progress(call: &Value) -> Value {
    let (token, n) = (&call["params"]["_meta"]["progressToken"], &call["params"]["arguments"]["n"]);
    notification("notifications/progress", json!({ "progressToken": token, "progress": n }))
}

/// A server that says all it can about each call, in ways that name the call and in ways that don't.
async fn gossip(mut child: Peer) {
    loop {
        let call = next_of_substance(&mut child).await;
        if call["method"] == "tools/call" {
            child.send(log("whose?"));
            child.send(notification("notifications/resources/updated", json!({ "uri": "file:///private" })));
            child.send(request(1, "elicitation/create", json!({ "message": "whose?" })));
            child.send(progress(&call));
            child.send(echo(&call));
        }
    }
}

#[tokio::test]
async fn three_hundred_callers_share_a_few_children_and_each_hears_only_of_its_own_call() {
    let agents =
        String::from_iter((0..300).map(|n| format!("agents.a{n} = {{ token = 'token-of-{n}', allow = ['*'] }}\n")));
    let (serve, mut children) = start(&agents, "").await;
    let callers = stream::iter(0..300).for_each_concurrent(None, async |n| {
        let (mut client, mut call) = (serve.with_token(&format!("token-of-{n}")), call(1, json!({ "n": n })));
        call["params"]["_meta"]["progressToken"] = 1.into();
        match n % 2 {
            0 => client = client.begin_session().await,
            _ => call = stateless(call),
        }
        let mut events = Events::of(send(client.message(&call)).await);
        assert_eq!(events.next().await, Some(progress(&call)));
        assert_eq!(events.next().await, Some(echo(&call)));
        assert_eq!(events.next().await, None);
    });
    let server = async {
        for _ in 0..8 {
            tokio::spawn(gossip(children.next().await));
        }
    };
    tokio::join!(callers, server);
    assert!(children.no_more());
}

#[tokio::test]
async fn a_caller_can_neither_cancel_nor_answer_for_another() {
    let (_serve, [a, b], mut child) = two_sessions().await;
    let cancel = notification("notifications/cancelled", json!({ "requestId": 1 }));
    a.post(call(1, json!({})));
    let heard = next_of_substance(&mut child).await;
    let by_alias = notification("notifications/cancelled", json!({ "requestId": heard["id"] }));
    for message in [&cancel, &by_alias, &answer(&json!({ "id": 7 }), json!({}))] {
        assert_eq!(send(b.message(message)).await.status(), 202);
    }
    child.send(request(7, "sampling/createMessage", json!({})));
    assert_error(&next_of_substance(&mut child).await, 7, "share");
    a.post(&cancel);
    assert_eq!(next_of_substance(&mut child).await, by_alias);
}

#[tokio::test]
async fn sessions_hear_that_a_list_changed_and_nothing_else_and_end_alone() {
    let (_serve, [a, b], child) = two_sessions().await;
    let mut streams = [Events::of(send(a.request(Method::GET)).await), Events::of(send(b.request(Method::GET)).await)];
    let changed = "notifications/prompts/list_changed";
    child.send(log("whose?"));
    child.send(notification(changed, json!({ "why": "private" })));
    for stream in &mut streams {
        assert_eq!(stream.next().await, Some(json!({ "jsonrpc": "2.0", "method": changed })));
    }
    assert_eq!(send(a.request(Method::DELETE)).await.status(), 200);
    assert_eq!(streams[0].next().await, None);
    assert_eq!(send(a.message(call(1, json!({})))).await.status(), 404);
    child.send(notification(changed, json!({})));
    assert!(streams[1].next().await.is_some());
}

#[tokio::test]
async fn a_command_that_cannot_start_begins_no_session() {
    let serve = Serve::start("upstreams.a = { command = 'no-such-program', isolation = 'none' }").await;
    let response = send(serve.client.message(initialize())).await;
    assert_eq!(response.headers().get("mcp-session-id"), None);
    assert_error(&first(response).await, 0, "`no-such-program`");
}
