//! Upstreams that the test plays by hand. They answer `initialize` and `tools/list` by themselves.

use std::convert::Infallible;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use http::request::Parts;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

use super::{answer, soon};

/// Joins a child's stdin and stdout to a socket of the test's. The two `cat`s are its grandchildren,
/// and the socket closes only when all three have gone.
const BRIDGE: &str = "exec 3<>/dev/tcp/127.0.0.1/$PORT; cat <&3 & cat <&0 >&3 & wait -n";

pub(super) struct Children {
    port: u16,
    born: mpsc::UnboundedReceiver<Peer>,
}

/// One child process.
pub(super) struct Peer {
    heard: mpsc::UnboundedReceiver<String>,
    say: mpsc::UnboundedSender<String>,
}

pub(super) struct Remote {
    pub(super) address: SocketAddr,
    requests: mpsc::UnboundedReceiver<Exchange>,
}

/// One HTTP request, waiting for its response.
pub(super) struct Exchange {
    pub(super) head: Parts,
    pub(super) text: String,
    pub(super) message: Value,
    pub(super) respond: oneshot::Sender<Response>,
}

fn routine_answer(message: &Value) -> Option<Value> {
    let region = json!({ "type": "string", "x-mcp-header": "Region" });
    let schema = json!({ "type": "object", "properties": { "place": { "properties": { "region": region } } } });
    let result = match message["method"].as_str()? {
        "initialize" => {
            json!({ "protocolVersion": message["params"]["protocolVersion"], "capabilities": { "tools": {} } })
        }
        "tools/list" => json!({ "tools": [{ "name": "work", "inputSchema": schema }] }),
        _ => return None,
    };
    Some(answer(message, result))
}

fn is_survey(message: &Value) -> bool {
    message["params"]["clientInfo"]["name"] == "mcp-guard"
}

impl Children {
    pub(super) async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (announce, born) = mpsc::unbounded_channel();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                Peer::play(socket, announce.clone());
            }
        });
        Self { port, born }
    }

    /// An upstream's table. More of its keys may follow.
    pub(super) fn config(&self) -> String {
        self.config_after("")
    }

    /// The same, for a child that runs `script` first.
    pub(super) fn config_after(&self, script: &str) -> String {
        let port = self.port;
        format!("[upstreams.mock]\ncommand = 'bash'\nargs = ['-c', '{script}{BRIDGE}']\nenv.PORT = '{port}'\n")
    }

    pub(super) async fn next(&mut self) -> Peer {
        soon(self.born.recv()).await.unwrap()
    }

    pub(super) fn no_more(&self) -> bool {
        self.born.is_empty()
    }
}

impl Peer {
    /// A child is announced with its first line, unless it is the one that the guard surveys on first use.
    fn play(socket: TcpStream, announce: mpsc::UnboundedSender<Self>) {
        let (hear, heard) = mpsc::unbounded_channel();
        let (say, mut said) = mpsc::unbounded_channel::<String>();
        let (reader, mut writer) = socket.into_split();
        let mut lines = BufReader::new(reader).lines();
        let (mut unannounced, mut _surveyed) = (Some(Self { heard, say }), None);
        tokio::spawn(async move {
            loop {
                let reply = tokio::select! {
                    line = lines.next_line() => {
                        let Ok(Some(line)) = line else { break };
                        let message: Value = serde_json::from_str(&line).unwrap();
                        match unannounced.take() {
                            Some(peer) if is_survey(&message) => _surveyed = Some(peer),
                            Some(peer) => _ = announce.send(peer),
                            None => {}
                        }
                        if message["method"] != "tools/list" {
                            let _ = hear.send(line);
                        }
                        routine_answer(&message).map(|answer| answer.to_string())
                    }
                    line = said.recv() => {
                        let Some(line) = line else { break };
                        Some(line)
                    }
                };
                if let Some(reply) = reply {
                    let _ = writer.write_all(format!("{reply}\n").as_bytes()).await;
                }
            }
        });
    }

    /// Checks that a session was begun, and returns its `initialize`.
    pub(super) async fn greeted(&mut self) -> Value {
        let greeting = self.next().await;
        assert_eq!(greeting["method"], "initialize");
        assert_eq!(self.next().await["method"], "notifications/initialized");
        greeting
    }

    pub(super) async fn next(&mut self) -> Value {
        serde_json::from_str(&self.next_text().await).unwrap()
    }

    pub(super) async fn next_text(&mut self) -> String {
        soon(self.heard.recv()).await.expect("the child has gone")
    }

    pub(super) fn send(&self, line: impl Display) {
        self.say.send(line.to_string()).unwrap();
    }

    /// Answers the next call.
    pub(super) async fn send_echo(&mut self) {
        let call = self.next().await;
        self.send(super::echo(&call));
    }

    /// Skips what it hears next. False once all its processes have gone.
    pub(super) async fn is_there(&mut self) -> bool {
        soon(self.heard.recv()).await.is_some()
    }

    /// Waits until all its processes have gone, and checks that it heard nothing more.
    pub(super) async fn gone(&mut self) {
        assert_eq!(soon(self.heard.recv()).await, None);
    }
}

impl Remote {
    /// Its sessions are `s1`, `s2` and so on.
    pub(super) async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (forward, requests) = mpsc::unbounded_channel();
        let sessions = Arc::new(AtomicUsize::new(1));
        let app = axum::Router::new().fallback(async move |request: Request| {
            let (head, body) = request.into_parts();
            let text = String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
            let message: Value = serde_json::from_str(&text).unwrap_or_default();
            match (message["method"].as_str(), routine_answer(&message)) {
                (Some("notifications/initialized"), _) => return StatusCode::ACCEPTED.into_response(),
                (_, Some(answer)) if is_survey(&message) => return json(answer),
                (Some("initialize"), Some(answer)) => {
                    let session = format!("s{}", sessions.fetch_add(1, Ordering::Relaxed));
                    return ([("mcp-session-id", session)], json(answer)).into_response();
                }
                (_, Some(answer)) => return json(answer),
                _ => {}
            }
            let (respond, response) = oneshot::channel();
            let _ = forward.send(Exchange { head, text, message, respond });
            response.await.unwrap_or_else(|_| StatusCode::METHOD_NOT_ALLOWED.into_response())
        });
        tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
        Self { address, requests }
    }

    /// An upstream's table. More of its keys may follow.
    pub(super) fn config(&self) -> String {
        format!("[upstreams.mock]\nurl = 'http://{}/rpc?tenant=7'\n", self.address)
    }

    pub(super) async fn next(&mut self) -> Exchange {
        soon(self.requests.recv()).await.unwrap()
    }

    /// The next POST. What comes before it gets 405.
    pub(super) async fn next_post(&mut self) -> Exchange {
        loop {
            let exchange = self.next().await;
            if exchange.head.method == "POST" {
                return exchange;
            }
        }
    }

    pub(super) fn no_more(&self) -> bool {
        self.requests.is_empty()
    }
}

impl Exchange {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub(super) fn peer(&self) -> SocketAddr {
        self.head.extensions.get::<ConnectInfo<SocketAddr>>().unwrap().0
    }

    pub(super) fn reply(self, response: impl IntoResponse) {
        self.respond.send(response.into_response()).unwrap();
    }

    pub(super) fn echo(self) {
        let echo = super::echo(&self.message);
        self.reply(json(echo));
    }

    /// Begins an event stream. Dropping the sender ends it.
    pub(super) fn stream(self) -> mpsc::UnboundedSender<Bytes> {
        let (sender, mut chunks) = mpsc::unbounded_channel();
        let chunks =
            futures_util::stream::poll_fn(move |cx| chunks.poll_recv(cx).map(|chunk| chunk.map(Ok::<_, Infallible>)));
        self.reply(([("content-type", "text/event-stream")], Body::from_stream(chunks)));
        sender
    }
}

pub(super) fn json(message: impl Display) -> Response {
    ([("content-type", "application/json")], message.to_string()).into_response()
}

pub(super) fn event(id: &str, message: impl Display) -> Bytes {
    format!("id: {id}\nretry: 10\ndata: {message}\n\n").into()
}
