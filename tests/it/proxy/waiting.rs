//! `wait_seconds` over real sockets and pipes: a call runs when it is approved, unless its client has gone.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::guards::{Home, Serve, StdioGuard, first};
use super::servers::{Children, Remote};
use super::{call, echo, notification, request, soon, stateless};

const HOLD: &str = "approval = { approve_all_mutating = true, wait_seconds = 55 }\n";

async fn held_ticket(home: &Home) -> String {
    loop {
        let output = home.run(&["pending", "--json"]).await;
        let pending: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        if let Some(ticket) = pending[0]["ticket"].as_str() {
            return ticket.into();
        }
    }
}

async fn approve(home: &Home, ticket: &str) {
    assert!(home.run(&["approve", ticket]).await.status.success());
}

/// Hangs up on a waiting call, and returns once the guard has closed its own end.
async fn leave(serve: &Serve, session: Option<&str>, call: &Value) -> String {
    let (address, body) = (serve.url.trim_start_matches("http://"), call.to_string());
    let session = session.map(|id| format!("mcp-session-id: {id}\r\n")).unwrap_or_default();
    let head = format!("POST /mcp HTTP/1.1\r\nhost: {address}\r\ncontent-type: application/json\r\n{session}");
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(format!("{head}content-length: {}\r\n\r\n{body}", body.len()).as_bytes()).await.unwrap();
    let ticket = soon(held_ticket(&serve.home)).await;
    socket.shutdown().await.unwrap();
    assert_eq!(soon(socket.read(&mut [0])).await.unwrap(), 0);
    ticket
}

#[tokio::test]
async fn over_http_a_call_whose_client_left_or_cancelled_never_runs_and_one_that_stayed_does() {
    let mut remote = Remote::new().await;
    let serve = Serve::start(format!("{HOLD}{}", remote.config())).await;
    let client = serve.client.begin_session().await;
    let session = client.session.as_deref();

    for (session, call) in [(None, stateless(call(1, json!({ "n": 1 })))), (session, call(2, json!({ "n": 2 })))] {
        approve(&serve.home, &leave(&serve, session, &call).await).await;
    }
    let cancelled = client.post(call(3, json!({ "n": 3 })));
    let ticket = soon(held_ticket(&serve.home)).await;
    let cancel = client.post(notification("notifications/cancelled", json!({ "requestId": 3 })));
    assert_eq!(first(cancelled.await.unwrap()).await["result"]["isError"], true);
    approve(&serve.home, &ticket).await;
    cancel.abort();

    let stays = call(4, json!({ "n": 4 }));
    let answer = client.post(&stays);
    approve(&serve.home, &soon(held_ticket(&serve.home)).await).await;
    loop {
        let heard = remote.next_post().await;
        if heard.message["method"] == "tools/call" {
            assert_eq!(heard.message, stays, "no earlier call ran");
            break heard.echo();
        }
    }
    assert_eq!(first(answer.await.unwrap()).await, echo(&stays));
    assert_eq!(serve.home.statuses().await.iter().filter(|status| *status != "pending_approval").count(), 1);
}

#[tokio::test]
async fn on_stdio_a_cancelled_call_never_runs_in_either_era_and_one_that_stayed_does() {
    for in_session in [true, false] {
        let mut children = Children::new().await;
        let home = Home::new(format!("{HOLD}{}", children.config()));
        let mut guard = if in_session { StdioGuard::in_session(&home).await } else { StdioGuard::start(&home) };
        let in_era = |message| if in_session { message } else { stateless(message) };

        guard.send(in_era(call(1, json!({ "n": 1 })))).await;
        let ticket = soon(held_ticket(&home)).await;
        guard.send(notification("notifications/cancelled", json!({ "requestId": 1 }))).await;
        guard.send(in_era(request(2, "tools/list", json!({})))).await;
        assert_eq!(guard.next().await["id"], 2);
        approve(&home, &ticket).await;

        guard.send(in_era(call(3, json!({ "n": 3 })))).await;
        approve(&home, &soon(held_ticket(&home)).await).await;
        let (mut child, mut heard) = (children.next().await, Value::Null);
        while heard["method"] != "tools/call" {
            heard = child.next().await;
        }
        assert_eq!(heard["params"]["arguments"]["n"], 3, "the cancelled call did not run");
        child.send(echo(&heard));
        assert_eq!(guard.next().await["id"], 3);
        guard.finish().await;
        assert_eq!(home.statuses().await, ["pending_approval", "pending_approval", "allowed"]);
    }
}

#[tokio::test]
async fn on_stdio_a_call_stops_waiting_when_its_client_closes_the_input() {
    for in_session in [true, false] {
        let children = Children::new().await;
        let home = Home::new(format!("{HOLD}{}", children.config()));
        let mut guard = if in_session { StdioGuard::in_session(&home).await } else { StdioGuard::start(&home) };
        guard.send(if in_session { call(1, json!({})) } else { stateless(call(1, json!({}))) }).await;
        let ticket = soon(held_ticket(&home)).await;
        guard.close_input();
        assert_eq!(guard.next().await["result"]["_meta"]["mcp-guard/decision"]["code"], "pending_approval");
        approve(&home, &ticket).await;
        guard.finish().await;
        assert_eq!(home.statuses().await, ["pending_approval"]);
    }
}

#[tokio::test]
async fn an_approval_is_for_the_server_that_its_call_was_held_for() {
    let (staging, mut production) = (Remote::new().await, Remote::new().await);
    let mut serve = Serve::start(format!("{HOLD}{}", staging.config())).await;
    let waiting = serve.client.post(stateless(call(1, json!({}))));
    let ticket = soon(held_ticket(&serve.home)).await;
    serve.home.edit(|config| config.replace(&staging.config(), &production.config()));
    serve.logged("the config was reloaded").await;
    approve(&serve.home, &ticket).await;
    assert_eq!(first(waiting.await.unwrap()).await["result"]["isError"], true);

    let repeat = serve.client.post(stateless(call(2, json!({}))));
    let held_anew = soon(held_ticket(&serve.home)).await;
    assert!(held_anew != ticket && staging.no_more() && production.no_more());
    approve(&serve.home, &held_anew).await;
    production.next_post().await.echo();
    assert_eq!(first(repeat.await.unwrap()).await["result"]["isError"], Value::Null);
    assert!(staging.no_more());
}
