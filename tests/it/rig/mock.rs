//! An MCP server that counts what reaches it, and answers as a test tells it to.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

/// By default it lists a read-only tool `read` and a tool `drop`, and answers each call with `ok`.
#[derive(Clone, Default)]
pub struct Mock(Arc<State>);

#[derive(Default)]
struct State {
    tools: Mutex<Option<Vec<Value>>>,
    seen: Mutex<Vec<Seen>>,
    answers: Mutex<Vec<(String, Answerer)>>,
    streams: AtomicBool,
    sessions: AtomicUsize,
}

type Answerer = Arc<dyn Fn(&Seen) -> Response<Body> + Send + Sync>;

/// A request that reached the server.
#[derive(Clone)]
pub struct Seen {
    pub head: Parts,
    pub body: Bytes,
    pub message: Value,
}

/// The sending end of a streamed reply.
#[derive(Clone)]
pub struct Feed(mpsc::UnboundedSender<Bytes>);

impl Mock {
    pub fn set_tools(&self, tools: impl IntoIterator<Item = Value>) {
        *self.0.tools.lock() = Some(tools.into_iter().collect());
    }

    /// Whether results come as SSE rather than JSON.
    pub fn use_sse(&self, streams: bool) {
        self.0.streams.store(streams, Ordering::SeqCst);
    }

    /// Answers an MCP method, or `GET` or `DELETE`, with a whole response.
    pub fn on(&self, method: &str, answer: impl Fn(&Seen) -> Response<Body> + Send + Sync + 'static) {
        self.0.answers.lock().insert(0, (method.into(), Arc::new(answer)));
    }

    /// Answers a method with a result.
    pub fn on_result(&self, method: &str, result: impl Fn(&Seen) -> Value + Send + Sync + 'static) {
        let state = Arc::downgrade(&self.0);
        self.on(method, move |seen| Self(state.upgrade().unwrap()).reply(seen, result(seen)));
    }

    /// Answers the next request of this method with a stream that the test feeds.
    pub fn feed(&self, method: &str) -> Feed {
        let (feed, chunks) = mpsc::unbounded_channel();
        let chunks = Mutex::new(Some(chunks));
        self.on(method, move |_| {
            let mut chunks = chunks.lock().take().expect("a feed serves one request");
            let stream = futures_util::stream::poll_fn(move |cx| {
                chunks.poll_recv(cx).map(|chunk| chunk.map(Ok::<_, Infallible>))
            });
            response("text/event-stream", Body::from_stream(stream))
        });
        Feed(feed)
    }

    /// The requests of one method that have reached it.
    pub fn seen(&self, method: &str) -> Vec<Seen> {
        self.0.seen.lock().iter().filter(|seen| seen.method() == method).cloned().collect()
    }

    /// How many requests of any kind have reached it.
    pub fn requests(&self) -> usize {
        self.0.seen.lock().len()
    }

    /// How many times a tool has run.
    pub fn runs(&self) -> usize {
        self.seen("tools/call").len()
    }

    fn answer(&self, seen: &Seen) -> Response<Body> {
        let special =
            self.0.answers.lock().iter().find(|(method, _)| method == seen.method()).map(|(_, answer)| answer.clone());
        let result = match seen.method() {
            _ if let Some(answer) = special => return answer(seen),
            "GET" => return status(StatusCode::METHOD_NOT_ALLOWED),
            "DELETE" => return status(StatusCode::OK),
            _ if seen.message["id"].is_null() || seen.message["method"].is_null() => {
                return status(StatusCode::ACCEPTED);
            }
            "initialize" => json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} } }),
            "tools/list" => {
                json!({ "tools": self.0.tools.lock().clone().unwrap_or_else(|| vec![read_only_tool("read"), tool("drop")]) })
            }
            "tools/call" => text_result("ok"),
            _ => json!({}),
        };
        self.reply(seen, result)
    }

    fn reply(&self, seen: &Seen, result: Value) -> Response<Body> {
        let mut response = match self.0.streams.load(Ordering::SeqCst) {
            true => response("text/event-stream", event(&seen.answer(result))),
            false => response("application/json", seen.answer(result).to_string()),
        };
        if seen.method() == "initialize" {
            let session = format!("session-{}", self.0.sessions.fetch_add(1, Ordering::SeqCst));
            response.headers_mut().insert("mcp-session-id", session.parse().unwrap());
        }
        response
    }
}

impl tower::Service<Request<Body>> for Mock {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (mock, (head, body)) = (self.clone(), request.into_parts());
        Box::pin(async move {
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            let seen = Seen { head, message: serde_json::from_slice(&body).unwrap_or_default(), body };
            mock.0.seen.lock().push(seen.clone());
            Ok(mock.answer(&seen))
        })
    }
}

impl Seen {
    /// The MCP method, or else the HTTP one.
    pub fn method(&self) -> &str {
        self.message["method"].as_str().unwrap_or(self.head.method.as_str())
    }

    /// Which of the mock's sessions it came in, from 0.
    pub fn session(&self) -> Option<usize> {
        self.head.headers.get("mcp-session-id")?.to_str().ok()?.strip_prefix("session-")?.parse().ok()
    }

    pub fn params(&self) -> &Value {
        &self.message["params"]
    }

    pub fn answer(&self, result: Value) -> Value {
        json!({ "jsonrpc": "2.0", "id": self.message["id"], "result": result })
    }
}

impl Feed {
    pub fn bytes(&self, chunk: impl Into<Bytes>) {
        self.0.send(chunk.into()).unwrap();
    }

    pub fn message(&self, message: &Value) {
        self.bytes(event(message));
    }

    pub async fn closed(&self) {
        self.0.closed().await;
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

pub fn tool(name: &str) -> Value {
    json!({ "name": name, "description": format!("The {name} tool."), "inputSchema": { "type": "object" } })
}

pub fn read_only_tool(name: &str) -> Value {
    let mut tool = tool(name);
    tool["annotations"] = json!({ "readOnlyHint": true });
    tool
}

pub fn text_result(text: &str) -> Value {
    json!({ "resultType": "complete", "content": [{ "type": "text", "text": text }] })
}

pub fn event(message: &Value) -> String {
    format!("event: message\ndata: {message}\n\n")
}

pub fn response(content_type: &str, body: impl Into<Body>) -> Response<Body> {
    Response::builder().header("content-type", content_type).body(body.into()).unwrap()
}

pub fn status(status: StatusCode) -> Response<Body> {
    Response::builder().status(status).body(Body::empty()).unwrap()
}
