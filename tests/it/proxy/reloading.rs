//! Upstreams that come, change and go while the guard runs.

use reqwest::Method;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::guards::{Events, Home, Serve, StdioGuard, first, send};
use super::servers::{Children, Remote};
use super::{assert_error, call, echo, stateless};

const AGENTS: &str = "agents.a = { token = 'token-of-a', allow = ['*'] }\n";

#[tokio::test(flavor = "multi_thread")]
async fn upstreams_come_and_go_while_another_is_under_load() {
    let (mut steady, mut passing) = (Children::new().await, Children::new().await);
    let mut serve = Serve::start(steady.config()).await;
    let session = serve.at("/mcp/mock").begin_session().await;
    let mut child = steady.next().await;
    child.greeted().await;
    let done = CancellationToken::new();
    let load = tokio::spawn(done.clone().run_until_cancelled_owned(async move {
        for id in 1..100_000 {
            let response = session.post(call(id, json!({ "n": id })));
            child.send_echo().await;
            assert_eq!(first(response.await.unwrap()).await["result"]["structuredContent"]["n"], id);
        }
    }));

    for name in ["first", "second"] {
        let table = passing.config().replace("upstreams.mock", &format!("upstreams.{name}"));
        serve.home.edit(|config| format!("{config}{table}"));
        serve.logged(&format!("serving `{name}`")).await;
        let client = serve.at(&format!("/mcp/{name}")).begin_session().await;
        let mut peer = passing.next().await;
        peer.greeted().await;
        let mut stream = Events::of(send(client.request(Method::GET)).await);
        let (open, asked) = (client.post(call(1, json!({ "late": true }))), peer.next().await);

        serve.home.edit(|config| config.replace(&table, ""));
        serve.logged(&format!("`{name}` is no longer served")).await;
        assert_eq!(send(client.message(call(2, json!({})))).await.status(), 404);
        while stream.next().await.is_some() {}
        peer.send(echo(&asked));
        assert_eq!(first(open.await.unwrap()).await["result"]["structuredContent"]["late"], true);
        peer.gone().await;
        assert!(serve.home.run(&["reload"]).await.status.success());
    }
    done.cancel();
    load.await.unwrap();
    assert!(steady.no_more());
}

#[tokio::test]
async fn an_agent_and_an_upstream_go_in_one_save() {
    let (mut kept, removed) = (Remote::new().await, Remote::new().await);
    let (agent, upstream) =
        (AGENTS.replace("s.a", "s.b").replace("of-a", "of-b"), removed.config().replace("mock", "old"));
    let mut serve = Serve::start(format!("{AGENTS}{agent}{}{upstream}", kept.config())).await;
    serve.home.edit(|config| config.replace(&agent, "").replace(&upstream, ""));
    serve.logged("`old` is no longer served").await;

    let ask = |path, token| serve.at(path).message(call(1, json!({}))).bearer_auth(token);
    assert_eq!(send(ask("/mcp/mock", "token-of-b")).await.status(), 401);
    assert_eq!(send(ask("/mcp/old", "token-of-a")).await.status(), 404);
    assert!(kept.no_more() && removed.no_more());
    let response = tokio::spawn(send(ask("/mcp/mock", "token-of-a")));
    kept.next_post().await.echo();
    assert_eq!(response.await.unwrap().status(), 200);
}

#[tokio::test]
async fn an_upstream_that_lost_a_setting_waits_for_sighup() {
    let mut remote = Remote::new().await;
    let mut serve = Serve::start(format!("{}headers.X-Read-Only = 'yes'\n", remote.config())).await;
    serve.home.edit(|config| config.replace("headers.X-Read-Only = 'yes'\n", ""));
    serve.logged("`mock` is no longer served").await;
    assert_eq!(send(serve.client.message(call(1, json!({})))).await.status(), 404);
    assert!(remote.no_more());

    serve.signal("HUP");
    serve.logged("the config was reloaded").await;
    while send(serve.client.request(Method::PUT)).await.status() == 404 {}
    let response = serve.client.post(call(1, json!({})));
    let exchange = remote.next_post().await;
    assert_eq!(exchange.header("x-read-only"), None);
    exchange.echo();
    assert_eq!(response.await.unwrap().status(), 200);

    serve.ask_to_stop();
    serve.stopped().await;
    let events = serve.home.run(&["audit", "events", "--json"]).await.stdout;
    assert!(String::from_utf8(events).unwrap().contains("SIGHUP"));
}

#[tokio::test]
async fn stdio_follows_its_upstream_and_says_when_it_is_gone() {
    let mut children = Children::new().await;
    let home = Home::new(format!("version = 1\n{}", children.config()));
    let mut guard = StdioGuard::in_session(&home).await;
    let mut old = children.next().await;
    old.greeted().await;

    home.edit(|config| format!("{config}env.ADDED = 'yes'\n"));
    old.gone().await;
    // The front begins a new session by itself.
    let mut new = children.next().await;
    assert_eq!(new.next().await["method"], "initialize");

    home.edit(|_| "version = 1\n".into());
    while new.is_there().await {}
    guard.send(call(7, json!({}))).await;
    let answer = loop {
        match guard.next().await {
            answer if answer["id"] == 7 => break answer,
            _ => {}
        }
    };
    assert_error(&answer, 7, "removed from the guard's config");
    assert!(children.no_more());
}

#[tokio::test]
async fn stdio_that_is_launched_on_a_file_in_doubt_runs_nothing_until_it_is_confirmed() {
    const LAST_LINE: &str = "[approval]\napprove_all_mutating = true\n";
    let mut remote = Remote::new().await;
    let mut serve = Serve::start(format!("{}{LAST_LINE}", remote.config())).await;
    serve.home.edit(|config| config.replace(LAST_LINE, ""));
    while !String::from_utf8_lossy(&serve.home.run(&["doctor"]).await.stdout).contains("mcp-guard reload") {}

    let mut guard = StdioGuard::start(&serve.home);
    guard.send(stateless(call(1, json!({})))).await;
    assert!(guard.next_text().await.contains("half-saved") && remote.no_more());

    assert!(serve.home.run(&["reload"]).await.status.success());
    serve.logged("the config was reloaded").await;
    loop {
        guard.send(stateless(call(2, json!({})))).await;
        tokio::select! {
            exchange = remote.next_post() => break exchange.echo(),
            refusal = guard.next_text() => assert!(refusal.contains("half-saved")),
        }
    }
}

#[tokio::test]
async fn sighup_reads_the_env_file_again() {
    let (mut remote, env) = (Remote::new().await, tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&env, "TOKEN=the-old-token\n").unwrap();
    let agents = AGENTS.replace("token-of-a", "${TOKEN}");
    let mut serve = Serve::start(format!("env_file = {:?}\n{agents}{}", env.path(), remote.config())).await;

    std::fs::write(&env, "TOKEN=the-new-token\n").unwrap();
    serve.signal("HUP");
    serve.logged("the config was reloaded").await;
    assert_eq!(send(serve.with_token("the-old-token").message(call(1, json!({})))).await.status(), 401);
    assert!(remote.no_more());
    let response = serve.with_token("the-new-token").post(call(1, json!({})));
    remote.next_post().await.echo();
    assert_eq!(response.await.unwrap().status(), 200);
}
