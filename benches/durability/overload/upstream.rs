//! Servers whose tools and lists misbehave as their names say: over HTTP, and as a child.

use std::convert::Infallible;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::json;

use super::on_own_thread;
use crate::rig::{response, tool};

const TOOLS: [&str; 10] =
    ["small", "large", "streamed", "numbers", "secrets", "open", "held", "silent", "deaf", "junk"];

static LARGE: LazyLock<Bytes> = LazyLock::new(|| text(&"lorem ipsum dolor sit amet, 0123".repeat(1 << 18)));
static SECRETS: LazyLock<Bytes> = LazyLock::new(|| text(&"a://b:cde@f ".repeat(2_500_000)));
static NUMBERS: LazyLock<Bytes> =
    LazyLock::new(|| format!(r#"{{"content":[],"structuredContent":{{"x":[{}0]}}}}"#, "0,".repeat(15_000_000)).into());

pub(super) fn start() -> SocketAddr {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    listener.set_nonblocking(true).unwrap();
    on_own_thread(async {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        let listener = axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
        axum::serve(listener, axum::Router::new().fallback(answer)).await
    });
    address
}

/// A server on stdio.
pub(crate) fn be_child() -> std::io::Result<()> {
    let mut out = std::io::stdout().lock();
    for line in std::io::stdin().lines() {
        let line = line?;
        let Some(start) = start_of_answer(line.as_bytes()) else { continue };
        let is_for = |name: &str| line.contains(&format!("\"{name}\""));
        let result = match () {
            () if is_for("initialize") => {
                let server = json!({ "name": "child", "version": "1" });
                json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": server }).to_string().into()
            }
            () if is_for("tools/list") => usual_list(),
            () if is_for("large") => LARGE.clone(),
            () if is_for("deaf") => return wait_for_parent(),
            () if is_for("junk") => {
                out.write_all("y\n".repeat(200_000).as_bytes())?;
                text("ok")
            }
            () => text("ok"),
        };
        out.write_all(&[start.as_bytes(), &result, b"}\n"].concat())?;
    }
    Ok(())
}

fn wait_for_parent() -> std::io::Result<()> {
    let parent = std::os::unix::process::parent_id();
    while std::os::unix::process::parent_id() == parent {
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    Ok(())
}

async fn answer(request: Request<Body>) -> Response<Body> {
    let (head, mut body) = request.into_parts();
    let (mut start, mut cursor) = (None, None);
    while let Some(Ok(frame)) = body.frame().await {
        cursor = cursor.or_else(|| kind_of_cursor(frame.data_ref()?));
        start = start.or_else(|| start_of_answer(frame.data_ref()?));
    }
    let tool = head.headers.get("mcp-name").and_then(|name| name.to_str().ok());
    let result = match (head.uri.path(), tool) {
        (_, Some("silent")) => std::future::pending().await,
        ("/lists", _) => bad_page(cursor.as_deref()).await,
        (_, None) => usual_list(),
        (_, Some("large" | "streamed")) => LARGE.clone(),
        (_, Some("numbers")) => NUMBERS.clone(),
        (_, Some("secrets")) => SECRETS.clone(),
        _ => text("ok"),
    };
    let message = [start.unwrap_or_default().into(), result, "}".into()];
    let length: usize = message.iter().map(Bytes::len).sum();
    let chunks = |chunks: Vec<Bytes>| stream::iter(chunks).map(Ok::<_, Infallible>);
    match tool {
        Some("open") => {
            response("text/event-stream", Body::from_stream(chunks(vec![":\n\n".into()]).chain(stream::pending())))
        }
        Some("streamed") => {
            let event = [&["data: ".into()][..], &message, &["\n\n".into()]].concat();
            response("text/event-stream", Body::from_stream(chunks(event)))
        }
        _ => {
            let mut response = response("application/json", Body::from_stream(chunks(message.into())));
            response.headers_mut().insert(CONTENT_LENGTH, length.into());
            response
        }
    }
}

/// An answer to this request, up to its result. Parsing all of a large request would slow the abuse down.
fn start_of_answer(request: &[u8]) -> Option<String> {
    let start = String::from_utf8_lossy(&request[..request.len().min(200)]);
    let id = start.split_once(r#""id":"#)?.1.split([',', '}']).next()?;
    Some(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"#))
}

fn text(text: &str) -> Bytes {
    format!(r#"{{"resultType":"complete","content":[{{"type":"text","text":"{text}"}}]}}"#).into()
}

fn usual_list() -> Bytes {
    json!({ "resultType": "complete", "tools": TOOLS.map(tool) }).to_string().into()
}

fn kind_of_cursor(request: &[u8]) -> Option<String> {
    let start = String::from_utf8_lossy(&request[..request.len().min(200)]);
    Some(start.split_once(r#""cursor":""#)?.1.split(' ').next()?.into())
}

/// Each new list is of the next kind, and its cursors keep it so.
async fn bad_page(kind: Option<&str>) -> Bytes {
    static LISTS: AtomicUsize = AtomicUsize::new(0);
    match kind.unwrap_or_else(|| ["endless", "fat", "long", "stuck"][LISTS.fetch_add(1, Ordering::Relaxed) % 4]) {
        "endless" => page("endless", 10_000, ""),
        "fat" => page("fat", 1, &"word ".repeat(4 << 20)),
        "long" => page("long", 50, ""),
        _ => std::future::pending().await,
    }
}

/// A page of tools that have never been listed before. There is always another.
fn page(kind: &str, tools: usize, description: &str) -> Bytes {
    static LISTED: AtomicUsize = AtomicUsize::new(0);
    let first = LISTED.fetch_add(tools, Ordering::Relaxed);
    let tool = |number| format!(r#"{{"name":"t{number}","description":"{description}","inputSchema":{{}}}}"#);
    let tools = Vec::from_iter((first..first + tools).map(tool)).join(",");
    format!(r#"{{"resultType":"complete","nextCursor":"{kind} {first}","tools":[{tools}]}}"#).into()
}
