//! A client that costs next to nothing, even in a debug build: requests are made once, and replies are not kept.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::time::{sleep, timeout};

/// How many requests ended in each way.
pub(super) type Outcomes = BTreeMap<String, u64>;

#[derive(Clone)]
pub(super) struct Request {
    bytes: Bytes,
    reads_reply: bool,
}

impl Request {
    pub(super) fn call(agent: &str, upstream: &str, tool: &str, arguments: Value) -> Self {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let headers = format!("MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: {tool}\r\n");
        Self::new(
            agent,
            upstream,
            &headers,
            "tools/call",
            json!({ "name": tool, "arguments": arguments, "_meta": meta }),
        )
    }

    pub(super) fn initialize(agent: &str, upstream: &str) -> Self {
        let client = json!({ "name": agent, "version": "1" });
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
        Self::new(agent, upstream, "", "initialize", params)
    }

    /// A connection on which nothing is ever sent.
    pub(super) fn none() -> Self {
        Self { bytes: Bytes::new(), reads_reply: true }
    }

    pub(super) fn unread(self) -> Self {
        Self { reads_reply: false, ..self }
    }

    /// It leaves its connection open, and idle.
    pub(super) fn kept_alive(self) -> Self {
        Self { bytes: String::from_utf8_lossy(&self.bytes).replace("Connection: close\r\n", "").into(), ..self }
    }

    /// Sends it on a new connection, and says how that ended.
    pub(super) async fn send(&self, address: SocketAddr, patience: Duration) -> String {
        match timeout(patience, self.exchange(address, patience)).await {
            Ok(Ok(start)) => outcome(&String::from_utf8_lossy(&start)),
            Ok(Err(error)) => error.kind().to_string(),
            Err(_) => "gave up".into(),
        }
    }

    fn new(agent: &str, upstream: &str, headers: &str, method: &str, params: Value) -> Self {
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#);
        let request = format!(
            "POST /mcp/{upstream} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer token-of-{agent}\r\n\
             Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\nConnection: close\r\n\
             {headers}Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        Self { bytes: request.into(), reads_reply: true }
    }

    /// The start of the response.
    async fn exchange(&self, address: SocketAddr, patience: Duration) -> io::Result<Vec<u8>> {
        let socket = TcpSocket::new_v4()?;
        if !self.reads_reply {
            socket.set_recv_buffer_size(4096)?;
        }
        let mut stream = socket.connect(address).await?;
        // A refusal may come before all of a request has been sent.
        let _ = stream.write_all(&self.bytes).await;
        if !self.reads_reply {
            sleep(patience * 2).await;
        }
        let mut start = Vec::new();
        let read = (&mut stream).take(2000).read_to_end(&mut start).await;
        if start.is_empty() {
            read?;
        }
        let mut rest = vec![0; 1 << 16];
        while stream.read(&mut rest).await.is_ok_and(|length| length > 0) {}
        Ok(start)
    }
}

fn outcome(response: &str) -> String {
    let code = response.split_once(r#""code":""#).and_then(|(_, rest)| rest.split('"').next());
    let reason = response.split_once(r#""text":""#).and_then(|(_, rest)| rest.get(..60)).unwrap_or_default();
    match response.split(' ').nth(1) {
        _ if code == Some("unavailable") && !reason.is_empty() => format!("unavailable: {reason}"),
        _ if let Some(code) = code => code.into(),
        Some("200") if response.contains(r#""result":"#) => "ok".into(),
        Some(status) => format!("HTTP {status} with no result"),
        None => "closed".into(),
    }
}
