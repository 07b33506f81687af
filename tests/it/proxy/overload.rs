//! An upstream's deadline and budgets, and the log's.

use std::process::Stdio;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::children::{AGENTS, round_trip, session};
use super::guards::{Client, Events, Home, Serve, StdioGuard, first, send};
use super::servers::{Children, Remote, event};
use super::{answer, assert_error, call, echo, initialize, log, notification, request, soon, stateless};

const MUTE_CHILD: &str = "[upstreams.mute]\ncommand = 'sleep'\nargs = ['100']\n";

#[track_caller]
fn assert_unavailable(answer: &Value, mentions: &str) {
    assert_eq!(answer["result"]["_meta"]["mcp-guard/decision"]["code"], "unavailable", "{answer}");
    assert!(answer["result"]["content"][0]["text"].as_str().unwrap().contains(mentions), "{answer}");
}

fn cancellation(id: &Value) -> Value {
    notification("notifications/cancelled", json!({ "requestId": id }))
}

#[tokio::test]
async fn a_silent_call_is_cancelled_and_told_that_it_may_have_run_while_a_listening_stream_stays() {
    let mut remote = Remote::new().await;
    let mut serve = Serve::start(format!("{}timeout_seconds = 1", remote.config())).await;
    let client = serve.client.begin_session().await;
    let listening = tokio::spawn(send(client.request(Method::GET)));
    let news = remote.next().await.stream();

    let response = client.post(call(1, json!({})));
    let _unanswered = remote.next().await;
    assert_unavailable(&first(response.await.unwrap()).await, "may have run");
    let cancelled = remote.next().await;
    assert_eq!((&cancelled.message, cancelled.header("mcp-session-id")), (&cancellation(&json!(1)), Some("s1")));

    let response = client.post(call(2, json!({})));
    let stream = remote.next().await.stream();
    stream.send(event("1", log("begun"))).unwrap();
    let mut events = Events::of(response.await.unwrap());
    assert_eq!(events.next().await, Some(log("begun")));
    assert_error(&events.next().await.unwrap(), 2, "may have run");
    assert_eq!(remote.next().await.message, cancellation(&json!(2)));

    news.send(event("2", log("news"))).unwrap();
    assert_eq!(first(listening.await.unwrap()).await, log("news"));
    serve.ask_to_stop();
    serve.stopped().await;
    assert_eq!(serve.home.statuses().await, ["errored", "errored"]);
}

#[tokio::test]
async fn a_child_is_told_of_a_timeout_in_either_era() {
    let mut children = Children::new().await;
    let serve = Serve::start(format!("{}timeout_seconds = 3", children.config())).await;
    let (client, in_session) = session(&serve.client, &mut children).await;
    let responses = [client.post(call("a", json!({}))), serve.client.post(stateless(call("a", json!({}))))];
    for (response, mut child) in responses.into_iter().zip([in_session, children.next().await]) {
        let heard = child.next().await;
        assert_unavailable(&first(response.await.unwrap()).await, "timeout_seconds");
        assert_eq!(child.next().await, cancellation(&heard["id"]));
    }
}

#[tokio::test]
async fn stdio_answers_a_silent_initialize() {
    let home = Home::new(format!("{MUTE_CHILD}timeout_seconds = 1"));
    let mut guard = StdioGuard::start(&home);
    guard.send(initialize()).await;
    assert_error(&guard.next().await, 0, "timeout_seconds");
    guard.finish().await;
}

#[tokio::test]
async fn stdio_does_not_outlive_its_input_during_initialize() {
    let home = Home::new(MUTE_CHILD);
    let mut guard = StdioGuard::start(&home);
    guard.send(initialize()).await;
    guard.send(call(1, json!({}))).await;
    guard.finish().await;
}

#[tokio::test]
async fn a_caller_at_its_share_of_calls_is_refused_but_can_still_answer_and_others_can_call() {
    let mut remote = Remote::new().await;
    let mut serve = Serve::start(format!("{AGENTS}{}max_concurrent_calls = 8", remote.config())).await;
    let (a, b) = (serve.with_token("token-of-a"), serve.with_token("token-of-b"));
    let mut stuck = Vec::new();
    for id in 0..7 {
        a.post(stateless(call(id, json!({}))));
        stuck.push(remote.next().await);
    }
    assert_unavailable(&first(send(a.message(stateless(call(7, json!({}))))).await).await, "max_concurrent_calls");
    assert!(remote.no_more());

    let response = b.post(stateless(call(1, json!({}))));
    let last_slot = remote.next().await;
    for message in [answer(&json!({ "id": 1 }), json!({})), stateless(request(9, "subscriptions/listen", json!({})))] {
        a.post(&message);
        assert_eq!(remote.next().await.message, message);
    }
    last_slot.echo();
    assert_eq!(first(response.await.unwrap()).await, echo(&call(1, json!({}))));
    drop(stuck);
    serve.ask_to_stop();
    serve.stopped().await;
    assert_eq!(serve.home.statuses().await[7], "errored");
}

#[tokio::test]
async fn a_call_that_is_cancelled_while_it_waits_for_a_slot_never_runs() {
    let mut remote = Remote::new().await;
    let serve = Serve::start(format!("{}max_concurrent_calls = 1", remote.config())).await;
    serve.client.post(call(1, json!({})));
    let in_the_slot = remote.next().await;
    let waiting = serve.client.post(call(2, json!({})));
    while serve.home.statuses().await.len() < 2 {}
    serve.client.post(notification("notifications/cancelled", json!({ "requestId": 2 })));
    assert_eq!(remote.next().await.message["method"], "notifications/cancelled");
    in_the_slot.echo();
    assert!(first(waiting.await.unwrap()).await.to_string().contains("cancelled"));
    assert!(remote.no_more());
}

#[tokio::test]
async fn a_child_that_has_stopped_reading_is_replaced_and_its_successor_gets_no_stale_request() {
    let mut children = Children::new().await;
    let deaf = children.config_after("[ -e again ] || { touch again; sleep 100; }; ");
    let mut serve = Serve::start(format!("{deaf}timeout_seconds = 2")).await;
    let ping = |size: usize| stateless(request(1, "ping", json!({ "text": "x".repeat(size) })));
    for response in [(); 3].map(|()| serve.client.post(ping(1 << 20))) {
        assert_error(&first(response.await.unwrap()).await, 1, "upstream `mock`");
    }
    serve.logged("stopped reading its input").await;
    serve.client.post(ping(1));
    assert_eq!(children.next().await.next().await["params"]["text"], "x");
}

#[tokio::test]
async fn one_agents_listening_sessions_give_way_to_each_other_and_not_to_another_agents() {
    let mut children = Children::new().await;
    let mut serve = Serve::start(format!("{AGENTS}{}max_children = 3", children.config())).await;
    let (b, mut child_of_b) = session(&serve.with_token("token-of-b"), &mut children).await;
    let mut littered = Vec::new();
    for _ in 0..6 {
        let (a, child) = session(&serve.with_token("token-of-a"), &mut children).await;
        littered.push((Events::of(send(a.request(Method::GET)).await), child));
    }
    assert_eq!(littered[0].0.next().await, None);
    session(&serve.with_token("token-of-b"), &mut children).await;
    round_trip(&b, &mut child_of_b, call(1, json!({}))).await;
    serve.logged(r#"set `isolation = "none"`"#).await;
}

#[tokio::test]
async fn a_busy_agent_cannot_take_every_child_and_is_counted_when_turned_away() {
    let mut children = Children::new().await;
    let config = format!("{AGENTS}agents.idle.token = 'token-of-idle'\n{}max_children = 8", children.config());
    let mut serve = Serve::start(config).await;
    let (hog, mut busy) = (serve.with_token("token-of-idle"), Vec::new());
    for _ in 0..7 {
        let (client, mut child) = session(&hog, &mut children).await;
        client.post(request(1, "ping", json!({})));
        child.next().await;
        busy.push(child);
    }
    let refused = first(send(hog.message(initialize())).await).await;
    assert_error(&refused, 0, "max_children");
    assert_eq!(refused["error"]["data"]["code"], "unavailable");
    assert!(children.no_more());
    session(&serve.with_token("token-of-b"), &mut children).await;

    drop(busy);
    serve.ask_to_stop();
    serve.stopped().await;
    let trail = String::from_utf8(serve.home.run(&["audit", "events", "--json"]).await.stdout).unwrap();
    assert!(trail.contains("turned_away") && trail.contains("upstreams.max_children"), "{trail}");
}

#[tokio::test]
async fn junk_from_a_child_takes_no_more_than_its_part_of_the_log() {
    let mut children = Children::new().await;
    let mut serve = Serve::start(children.config()).await;
    let (client, mut child) = session(&serve.client, &mut children).await;
    child.send("y\n".repeat(50_000));
    round_trip(&client, &mut child, call(1, json!({}))).await;
    assert!(serve.logged("too much of it").await.len() < 300_000);
}

#[tokio::test]
async fn serve_answers_and_stops_while_nobody_reads_its_log() {
    let children = Children::new().await;
    let chatty = children.config_after("yes some words | head -n 20000 >&2; ");
    let home = Home::new(format!("serve.listen = '127.0.0.1:0'\n{chatty}"));
    let mut process = home.command(&["serve"]).stderr(Stdio::piped()).spawn().unwrap();
    let mut stderr = BufReader::new(process.stderr.take().unwrap()).lines();
    let url = loop {
        if let Some((_, url)) = soon(stderr.next_line()).await.unwrap().unwrap().split_once("`mock` at ") {
            break url.into();
        }
    };
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    Client { http, url, token: None, session: None }.begin_session().await;
    let kill = format!("kill {}", process.id().unwrap());
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    assert!(soon(process.wait()).await.unwrap().success());
}
