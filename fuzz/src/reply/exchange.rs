//! One request from a client on stdio, and a server that answers it with the fuzzer's bytes.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response};
use serde_json::{Value, json};
use tokio::runtime::{self, Runtime};
use tower_mcp_guard::{Config, Guard, fuzzing};

use super::leaks::SECRET;

const METHODS: [&str; 4] = ["tools/list", "tools/call", "initialize", "ping"];
const STATUSES: [u16; 8] = [200, 202, 204, 307, 400, 404, 429, 500];
const MEDIA_TYPES: [&str; 4] =
    ["application/json", "text/event-stream", "text/html", "application/json; charset=utf-7"];

/// A stream that ends with no answer leaves the front waiting to resume it, for as long as the stream asks.
const PATIENCE: Duration = Duration::from_millis(100);

/// The first five bytes of an input choose all but the body, which is the rest.
#[derive(Clone)]
pub(crate) struct Case {
    method: &'static str,
    is_stateless: bool,
    status: u16,
    media_type: &'static str,
    chunks: Vec<Bytes>,
}

/// The guard keeps neither records nor pins, so that one input has no effect on the next.
pub(crate) struct Rig {
    guard: Guard,
    runtime: Runtime,
}

impl Case {
    pub(crate) fn read(input: &[u8]) -> Option<Self> {
        let [method, era, status, media_type, chunk_size, body @ ..] = input else { return None };
        Some(Self {
            method: pick(&METHODS, *method),
            is_stateless: pick(&[false, true], *era),
            status: pick(&STATUSES, *status),
            media_type: pick(&MEDIA_TYPES, *media_type),
            chunks: body.chunks(usize::from(*chunk_size) + 1).map(Bytes::copy_from_slice).collect(),
        })
    }

    pub(crate) fn lists_tools(&self) -> bool {
        self.method == "tools/list"
    }

    fn request(&self) -> Value {
        let mut params = if self.method == "tools/call" { json!({ "name": "shown" }) } else { json!({}) };
        if self.is_stateless {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": {},
            });
        }
        json!({ "jsonrpc": "2.0", "id": 1, "method": self.method, "params": params })
    }

    /// The guard's own requests get a plain list, so that a call gets as far as the server.
    async fn respond(self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let body = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap();
        let id = serde_json::from_slice::<Value>(&body).unwrap_or_default()["id"].clone();
        let response = if id == 1 {
            let chunks = futures_util::stream::iter(self.chunks.into_iter().map(Ok::<_, Infallible>));
            Response::builder()
                .status(self.status)
                .header("content-type", self.media_type)
                .body(Body::from_stream(chunks))
        } else {
            let list =
                json!({ "jsonrpc": "2.0", "id": id, "result": { "tools": [{ "name": "shown", "inputSchema": {} }] } });
            Response::builder().header("content-type", "application/json").body(list.to_string().into())
        };
        Ok(response.unwrap())
    }
}

impl Rig {
    pub(crate) fn new() -> Self {
        let config = format!(
            "database_url = 'sqlite::memory:'
             audit.enabled = false
             tool_integrity.mode = 'disabled'
             agents.bot = {{ token = '{SECRET}', allow = ['shown'] }}"
        );
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { guard: runtime.block_on(Guard::open(Config::from_toml(&config).unwrap())).unwrap(), runtime }
    }

    /// What the client reads.
    pub(crate) fn run(&self, case: &Case) -> String {
        let (input, mut output, case) = (case.request().to_string(), Vec::new(), case.clone());
        let server = tower::service_fn(move |request| case.clone().respond(request));
        let front = fuzzing::run_front(&self.guard, "bot", server, input.as_bytes(), &mut output);
        let _ = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, front).await });
        String::from_utf8(output).unwrap()
    }
}

fn pick<T: Copy>(choices: &[T], byte: u8) -> T {
    choices[usize::from(byte) % choices.len()]
}
