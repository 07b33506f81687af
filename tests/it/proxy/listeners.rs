//! What `serve` offers beside MCP: the console, metrics and exported spans.

use serde_json::json;

use super::guards::{Serve, first, send};
use super::servers::Remote;
use super::{call, stateless};

#[tokio::test]
async fn the_console_and_the_metrics_each_show_a_call_on_their_own_address() {
    let mut remote = Remote::new().await;
    let listeners = "serve.metrics_listen = '127.0.0.1:0'\nconsole.listen = '127.0.0.1:0'";
    let mut serve = Serve::start(format!("{listeners}\n{}", remote.config())).await;
    let answer = serve.client.post(stateless(call(1, json!({}))));
    remote.next_post().await.echo();
    first(answer.await.unwrap()).await;

    let log = serve.logged("/metrics").await;
    let word = |part| log.split_whitespace().find(|word| word.contains(part)).unwrap();
    let link = std::fs::read_to_string(serve.home.path("mcp-guard.key.sign-in")).unwrap();
    let (console, token) = link.trim().split_once("#token=").unwrap();
    let calls = first(send(serve.client.http.get(format!("{console}api/calls")).bearer_auth(token)).await).await;
    assert_eq!(calls["calls"][0]["tool"], "work");
    let metrics = send(serve.client.http.get(word("/metrics"))).await.text().await.unwrap();
    let mut buckets = metrics.lines().filter(|line| line.starts_with("mcp_guard_call_duration_seconds_bucket"));
    assert!(buckets.any(|line| line.contains(r#"tool="work""#) && line.ends_with(r#"le="+Inf"} 1"#)), "{metrics}");

    serve.ask_to_stop();
    serve.stopped().await;
}

#[cfg(feature = "otlp")]
#[tokio::test]
async fn an_exported_span_continues_the_callers_trace() {
    use tokio::io::AsyncWriteExt;

    let (export, mut exported) = tokio::sync::mpsc::unbounded_channel();
    let collector = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", collector.local_addr().unwrap());
    let collect = axum::routing::post(async move |body: bytes::Bytes| export.send(body).unwrap());
    tokio::spawn(axum::serve(collector, axum::Router::new().route("/v1/traces", collect)).into_future());

    let remote = Remote::new().await;
    let home = super::guards::Home::new(format!("stdio_agent = 'a'\nagents.a.allow = []\n{}", remote.config()));
    let mut command = home.command(&["stdio"]);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).env("NO_PROXY", "*");
    let mut guard = command.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::null()).spawn().unwrap();
    let (trace, parent, mut call) = ("a trace's own id", "a parent", stateless(call(1, json!({}))));
    call["params"]["_meta"]["traceparent"] = json!(format!("00-{}-{}-01", hex::encode(trace), hex::encode(parent)));
    guard.stdin.take().unwrap().write_all(format!("{call}\n").as_bytes()).await.unwrap();

    // In protobuf, a span's fields 1, 4 and 5 are its trace, its parent and its name.
    let body = String::from_utf8_lossy(&super::soon(exported.recv()).await.unwrap()).into_owned();
    for part in [&format!("\x0a\x10{trace}"), &format!("\x22\x08{parent}"), "\x2a\x0ftools/call work", "out_of_scope"] {
        assert!(body.contains(part), "{part:?} in {body:?}");
    }
}
