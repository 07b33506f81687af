//! `serve` in front of child processes.

use reqwest::Method;
use serde_json::{Value, json};

use super::guards::{Client, Events, Serve, first, send};
use super::servers::{Children, Peer};
use super::{answer, assert_error, call, echo, initialize, log, notification, request, stateless};

pub(super) const AGENTS: &str =
    "agents.a = { token = 'token-of-a', allow = ['*'] }\nagents.b = { token = 'token-of-b', allow = ['*'] }\n";

async fn start(upstream_keys: &str) -> (Serve, Children) {
    let children = Children::new().await;
    (Serve::start(format!("{}{upstream_keys}", children.config())).await, children)
}

pub(super) async fn session(client: &Client, children: &mut Children) -> (Client, Peer) {
    let client = client.begin_session().await;
    let mut child = children.next().await;
    child.greeted().await;
    (client, child)
}

pub(super) async fn round_trip(client: &Client, child: &mut Peer, call: Value) {
    let response = client.post(&call);
    child.send_echo().await;
    assert_eq!(first(response.await.unwrap()).await, echo(&call));
}

#[tokio::test]
async fn no_child_serves_two_callers_two_sessions_or_two_eras() {
    let mut children = Children::new().await;
    let serve = Serve::start(format!("{AGENTS}{}", children.config())).await;
    let (a, b) = (serve.with_token("token-of-a"), serve.with_token("token-of-b"));
    let mut seen = Vec::new();
    for (client, call) in
        [(&a, stateless(call(1, json!({})))), (&b, stateless(call(1, json!({})))), (&a, call(1, json!({})))]
    {
        let response = client.post(&call);
        let mut child = children.next().await;
        child.send_echo().await;
        response.await.unwrap();
        round_trip(client, &mut child, call).await;
        seen.push(child);
    }
    let (one, mut first_child) = session(&a, &mut children).await;
    let (two, mut second_child) = session(&a, &mut children).await;
    round_trip(&one, &mut first_child, call(1, json!({}))).await;
    round_trip(&two, &mut second_child, call(1, json!({}))).await;

    let intruder = Client { token: b.token, ..one.clone() };
    assert_eq!(send(intruder.message(call(2, json!({})))).await.status(), 404);
    send(one.request(Method::DELETE)).await;
    first_child.gone().await;
}

#[tokio::test]
async fn two_hundred_calls_with_one_id_share_a_child_and_each_gets_its_own_progress_and_answer() {
    let (serve, mut children) = start("").await;
    let numbered = |n: usize| {
        let mut call = stateless(call(1, json!({ "n": n })));
        call["params"]["_meta"]["progressToken"] = 1.into();
        call
    };
    let responses = Vec::from_iter((0..200).map(|n| serve.client.post(numbered(n))));
    let mut child = children.next().await;
    let mut open = Vec::new();
    while open.len() < 200 {
        open.push(child.next().await);
    }
    let progress = |call: &Value| {
        let (token, n) = (&call["params"]["_meta"]["progressToken"], &call["params"]["arguments"]["n"]);
        notification("notifications/progress", json!({ "progressToken": token, "progress": n }))
    };
    open.iter().for_each(|call| child.send(progress(call)));
    open.iter().rev().for_each(|call| child.send(echo(call)));
    for (n, response) in responses.into_iter().enumerate() {
        let mut events = Events::of(response.await.unwrap());
        assert_eq!(events.next().await, Some(progress(&numbered(n))));
        assert_eq!(events.next().await, Some(echo(&numbered(n))));
        assert_eq!(events.next().await, None);
    }
    assert!(children.no_more());
}

#[tokio::test]
async fn a_cancelled_calls_late_answer_is_not_given_to_the_next_with_its_id() {
    let (serve, mut children) = start("").await;
    let abandoned = serve.client.post(stateless(call(1, json!({ "late": true }))));
    let mut child = children.next().await;
    let late = child.next().await;
    abandoned.abort();
    assert_eq!(child.next().await, notification("notifications/cancelled", json!({ "requestId": late["id"] })));

    let next = stateless(call(1, json!({})));
    let response = serve.client.post(&next);
    let heard = child.next().await;
    child.send(echo(&late));
    child.send(echo(&heard));
    assert_eq!(first(response.await.unwrap()).await, echo(&next));
}

#[tokio::test]
async fn in_a_session_a_cancellation_names_the_id_that_the_child_knows() {
    let (serve, mut children) = start("").await;
    let (client, mut child) = session(&serve.client, &mut children).await;
    let response = client.post(call("text", json!({})));
    let heard = child.next().await;
    client.post(notification("notifications/cancelled", json!({ "requestId": "text" })));
    assert_eq!(child.next().await["params"]["requestId"], heard["id"]);
    assert_eq!(Events::of(response.await.unwrap()).next().await, None);
}

#[tokio::test]
async fn a_broken_stream_is_resumed_and_news_waits_for_the_get_stream() {
    let (serve, mut children) = start("").await;
    let (client, mut child) = session(&serve.client, &mut children).await;
    let response = client.post(call(1, json!({})));
    let heard = child.next().await;
    child.send(log("one"));
    let mut events = Events::of(response.await.unwrap());
    assert_eq!(events.next().await, Some(log("one")));
    let last_id = events.last_id.take().unwrap();
    child.send(log("two"));
    assert_eq!(events.next().await, Some(log("two")));
    drop(events);
    child.send(echo(&heard));
    child.send(log("news"));

    assert_eq!(first(send(client.request(Method::GET)).await).await, log("news"));
    let mut resumed = Events::of(send(client.request(Method::GET).header("last-event-id", last_id)).await);
    assert_eq!(resumed.next().await, Some(log("two")));
    assert_eq!(resumed.next().await, Some(echo(&heard)));
    assert_eq!(resumed.next().await, None);
}

#[tokio::test]
async fn subscriptions_with_one_id_each_get_their_own_notifications() {
    let (serve, mut children) = start("").await;
    let listen =
        stateless(request(1, "subscriptions/listen", json!({ "notifications": { "promptsListChanged": true } })));
    let news = |id: &Value, n: usize| {
        let meta = json!({ "io.modelcontextprotocol/subscriptionId": id });
        notification("notifications/prompts/list_changed", json!({ "_meta": meta, "n": n }))
    };
    let one = serve.client.post(&listen);
    let mut child = children.next().await;
    let first_id = child.next().await["id"].take();
    let two = serve.client.post(&listen);
    child.send(log("for neither"));
    let second_id = child.next().await["id"].take();
    child.send(news(&second_id, 2));
    child.send(news(&first_id, 1));
    assert_eq!(first(one.await.unwrap()).await, news(&json!(1), 1));
    assert_eq!(first(two.await.unwrap()).await, news(&json!(1), 2));
}

#[tokio::test]
async fn a_crash_fails_open_calls_and_the_session_goes_on_with_a_new_child() {
    let (mut serve, mut children) = start("").await;
    let (client, mut child) = session(&serve.client, &mut children).await;
    let response = client.post(call(1, json!({ "first": true })));
    child.next().await;
    drop(child);
    assert_error(&first(response.await.unwrap()).await, 1, "`mock` ended");

    let response = client.post(call(2, json!({})));
    let mut child = children.next().await;
    child.greeted().await;
    child.send_echo().await;
    assert_eq!(first(response.await.unwrap()).await, echo(&call(2, json!({}))));

    serve.ask_to_stop();
    serve.stopped().await;
    child.gone().await;
    assert_eq!(serve.home.statuses().await, ["errored", "allowed"]);
}

#[tokio::test]
async fn a_command_that_cannot_start_is_named() {
    let serve = Serve::start("upstreams.a.command = 'no-such-program'").await;
    let response = send(serve.client.message(initialize())).await;
    assert_eq!(response.headers().get("mcp-session-id"), None);
    assert_error(&first(response).await, 0, "`no-such-program`");
}

#[tokio::test]
async fn junk_on_stdout_is_dropped_and_an_oversized_answer_is_an_error() {
    let mut children = Children::new().await;
    let serve = Serve::start(format!("limits.max_message_bytes = 2000\n{}", children.config())).await;
    let (client, mut child) = session(&serve.client, &mut children).await;
    child.send("Listening on stdio\n{\"level\":\"info\"}");
    let response = client.post(call(1, json!({ "text": "x".repeat(2000) })));
    child.send_echo().await;
    assert_error(&first(response.await.unwrap()).await, 1, "max_message_bytes");
    round_trip(&client, &mut child, call(2, json!({}))).await;
}

#[tokio::test]
async fn a_child_gets_a_minimal_environment_and_its_stderr_is_logged_without_secrets() {
    let children = Children::new().await;
    let key = format!("ghp_{}", "aB3dE5gH7jK9".repeat(3));
    let upstream = children.config_after(r#"echo "[$ONLY_FOR_THE_GUARD] [$GIVEN] $KEY $(type -t cat)" >&2; "#);
    let mut serve = Serve::start(format!("{upstream}env.GIVEN = 'yes'\nenv.KEY = '{key}'")).await;
    serve.client.begin_session().await;
    let log = serve.logged(" file\n").await;
    assert!(log.contains("mock: [] [yes] [REDACTED:") && !log.contains(&key), "{log}");
}

#[tokio::test]
async fn a_private_key_on_a_childs_stderr_stays_out_of_the_log() {
    let children = Children::new().await;
    let lines = r#"echo "-----BEGIN $KIND KEY-----"; echo MIIEvQIBADANBg; echo "-----END $KIND KEY-----"; echo after"#;
    let upstream = children.config_after(&format!("({lines}) >&2; "));
    let mut serve = Serve::start(format!("{upstream}env.KIND = 'PRIVATE'")).await;
    serve.client.begin_session().await;
    let log = serve.logged("mock: after\n").await;
    assert!(log.contains("[REDACTED:private-key]") && !log.contains("MIIE"), "{log}");
}

#[tokio::test]
async fn roots_reach_a_child_only_if_its_config_allows() {
    let (serve, mut children) = start("").await;
    serve.client.begin_session().await;
    let mut child = children.next().await;
    assert_eq!(child.greeted().await["params"]["capabilities"], json!({ "sampling": {} }));
    child.send(request(7, "roots/list", json!({})));
    assert_error(&child.next().await, 7, "roots");

    let (serve, mut children) = start("allow_roots = true").await;
    let client = serve.client.begin_session().await;
    let mut child = children.next().await;
    assert_eq!(child.greeted().await, initialize());
    child.send(request(7, "roots/list", json!({})));
    let roots = answer(&first(send(client.request(Method::GET)).await).await, json!({ "roots": [] }));
    assert_eq!(send(client.message(&roots)).await.status(), 202);
    assert_eq!(child.next().await, roots);
}

#[tokio::test]
async fn a_line_break_in_a_request_cannot_smuggle_a_second_message() {
    let (serve, mut children) = start("").await;
    let smuggled = call(2, json!({}));
    serve
        .client
        .post(format!("{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\",\"params\":{{\"a\":\r{smuggled}\n}}}}"));
    let line = children.next().await.next_text().await;
    assert!(!line.contains('\r') && line.contains("ping") && line.contains("tools/call"), "{line}");
}

#[tokio::test]
async fn a_client_that_falls_back_to_a_session_keeps_the_child_that_it_probed() {
    let (serve, mut children) = start("").await;
    let probe = serve.client.post(stateless(request(1, "server/discover", json!({}))));
    let mut child = children.next().await;
    let id = child.next().await["id"].take();
    child.send(json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32601, "message": "Method not found" } }));
    assert_eq!(probe.await.unwrap().status(), 404);
    serve.client.begin_session().await;
    child.greeted().await;
}

#[tokio::test]
async fn at_the_cap_an_idle_child_gives_way_and_a_busy_one_does_not() {
    let (serve, mut children) = start("max_children = 2").await;
    let (busy, mut busy_child) = session(&serve.client, &mut children).await;
    let open_call = busy.post(call(1, json!({})));
    let heard = busy_child.next().await;
    let (idle, mut idle_child) = session(&serve.client, &mut children).await;
    let (newcomer, mut new_child) = session(&serve.client, &mut children).await;
    idle_child.gone().await;
    assert_eq!(send(idle.message(request(1, "ping", json!({})))).await.status(), 404);

    newcomer.post(call(1, json!({})));
    new_child.next().await;
    let refused = send(serve.client.message(initialize())).await;
    assert_eq!(refused.status(), 503);
    assert_error(&first(refused).await, 0, "max_children");
    busy_child.send(echo(&heard));
    assert_eq!(first(open_call.await.unwrap()).await, echo(&call(1, json!({}))));
}

#[tokio::test]
async fn after_five_hundred_abandoned_sessions_no_child_is_left() {
    let (serve, mut children) = start("idle_seconds = 1").await;
    let mut all = Vec::new();
    for _ in 0..500 {
        assert_eq!(send(serve.client.message(initialize())).await.status(), 200);
        let mut child = children.next().await;
        all.push(tokio::spawn(async move {
            child.next().await;
            child.gone().await;
        }));
    }
    futures_util::future::try_join_all(all).await.unwrap();
}

#[tokio::test]
async fn a_child_that_ignores_its_input_ending_and_sigterm_is_killed_with_its_group() {
    let mut children = Children::new().await;
    let stubborn = children.config_after(r#"trap "" TERM; wait() { sleep 100; }; "#);
    let serve = Serve::start(stubborn).await;
    let (client, mut child) = session(&serve.client, &mut children).await;
    assert_eq!(send(client.request(Method::DELETE)).await.status(), 200);
    child.gone().await;
}
