//! `serve` refuses what is too large, too deep or too slow within 256 MiB, while other calls go on.
//!
//! `MCP_GUARD_TEST_DATA_MIB` sets its hard limit, which also counts what is reserved and never used.

use std::convert::Infallible;

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::databases::Database;
use crate::databases::fleet::{Fleet, Load, Replica, scale, soon};
use crate::rig::{response, text_result};

const CAP_KIB: u64 = 256 << 10;
const LIMITS: &str = "limits = { read_timeout_seconds = 5, write_timeout_seconds = 1, max_buffered_bytes = 134217728 }";
const LARGEST_REQUEST: usize = 4 << 20;

/// Runs `abuse`, which may call `drop` as `bob`, beside `ann`'s normal calls.
async fn under_the_cap(abuse: impl AsyncFnOnce(&Fleet, &Replica)) {
    let database = Database::sqlite();
    let fleet = Fleet::new(&database, LIMITS).await;
    let hard_limit = scale("MCP_GUARD_TEST_DATA_MIB", 1024) << 10;
    // The number of threads, each with its own stack, must not depend on the machine.
    let replica = fleet.start_after(&format!("ulimit -d {hard_limit} && export TOKIO_WORKER_THREADS=2")).await;
    let mut load = Load::start(&[replica.agent("ann")], 1);
    load.sees(1, "ok").await;
    soon(abuse(&fleet, &replica)).await;
    load.sees(5, "ok").await;
    assert_eq!(load.codes(), ["ok"]);

    let peak = peak_of(&replica);
    println!("peak memory: {} MiB", peak >> 10);
    assert!(peak < CAP_KIB);
}

fn head(replica: &Replica, framing: &str) -> String {
    format!(
        "POST /mcp HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer token-of-bob\r\n\
         Content-Type: application/json\r\n{framing}\r\n\r\n",
        replica.address
    )
}

/// Sends a head and then `pieces` until it is answered, and gives the status, or `None` for a reset.
async fn upload(replica: &Replica, framing: &str, pieces: impl IntoIterator<Item = &[u8]>) -> Option<u16> {
    let (mut reader, mut writer) = TcpStream::connect(&replica.address).await.unwrap().into_split();
    writer.write_all(head(replica, framing).as_bytes()).await.unwrap();
    let send = async {
        for piece in pieces {
            if writer.write_all(piece).await.is_err() {
                break;
            }
        }
        std::future::pending().await
    };
    let mut start = [0; "HTTP/1.1 200".len()];
    tokio::select! {
        read = reader.read_exact(&mut start) => read.ok()?,
        never = send => never,
    };
    Some(str::from_utf8(&start[9..]).unwrap().parse().unwrap())
}

/// On loopback an answer arrives before the reset that follows it, so each upload must have had one.
#[track_caller]
fn assert_refused(answers: &[Option<u16>], statuses: &[u16]) {
    assert!(answers.iter().all(|answer| answer.is_some_and(|status| statuses.contains(&status))), "{answers:?}");
}

/// The most memory that the process has had, in KiB.
fn peak_of(replica: &Replica) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", replica.process.id().unwrap())).unwrap();
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap().trim().parse().unwrap()
}

#[tokio::test]
async fn oversized_and_over_deep_requests() {
    under_the_cap(async |fleet, replica| {
        assert_eq!(upload(replica, "Content-Length: 10000000000", []).await, Some(413));
        let chunk = [b"10000\r\n", &[b' '; 0x10000][..], b"\r\n"].concat();
        let gibibyte = || upload(replica, "Transfer-Encoding: chunked", std::iter::repeat_n(&chunk[..], 1 << 14));
        assert_refused(&join_all((0..100).map(|_| gibibyte())).await, &[408, 413]);

        let client = replica.agent("bob");
        let message = client.message("tools/call", json!({ "name": "drop", "arguments": { "n": "HERE" } }));
        let depth = LARGEST_REQUEST / 2 - 1000;
        let deep = Bytes::from(message.to_string().replace("\"HERE\"", &("[".repeat(depth) + &"]".repeat(depth))));
        for answer in join_all((0..8).map(|_| client.post(deep.clone()))).await {
            assert_eq!(answer.status, StatusCode::BAD_REQUEST, "{}", answer.text);
        }
        assert!(fleet.runs_of("drop").is_empty());
    })
    .await;
}

#[tokio::test]
async fn requests_that_never_finish() {
    under_the_cap(async |_, replica| {
        let (length, almost_all) = (format!("Content-Length: {LARGEST_REQUEST}"), vec![b' '; LARGEST_REQUEST - 1]);
        let large = join_all((0..100).map(|_| upload(replica, &length, [&almost_all[..]])));
        let small = join_all((0..200).map(|_| upload(replica, "Content-Length: 200", [&b"{"[..]])));
        let (large, small) = tokio::join!(large, small);
        assert_refused(&large, &[408]);
        assert_eq!(small, [Some(408); 200]);
    })
    .await;
}

#[tokio::test]
async fn replies_that_never_end() {
    under_the_cap(async |fleet, replica| {
        for (kind, start) in [("text/event-stream", "data: "), ("application/json", "{")] {
            fleet.server.on("tools/call", move |seen| {
                if seen.params()["name"] == "read" {
                    return response("application/json", seen.answer(text_result("ok")).to_string());
                }
                let gibibyte = stream::repeat(Bytes::from_static(&[b' '; 1 << 16])).take(1 << 14);
                response(kind, Body::from_stream(stream::iter([start.into()]).chain(gibibyte).map(Ok::<_, Infallible>)))
            });
            let answer = replica.agent("bob").call("drop", json!({})).await;
            assert_eq!(answer.code(), "output_blocked", "{answer:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_client_that_stops_reading_is_dropped() {
    under_the_cap(async |fleet, replica| {
        let feed = fleet.server.feed("resources/list");
        let request = replica.agent("bob").message("resources/list", json!({})).to_string();
        let mut client = TcpStream::connect(&replica.address).await.unwrap();
        let head = head(replica, &format!("Content-Length: {}", request.len()));
        client.write_all((head + &request).as_bytes()).await.unwrap();

        let comment = Bytes::from(format!(":{}\n\n", " ".repeat(1 << 16)));
        (0..2000).for_each(|_| feed.bytes(comment.clone()));
        feed.closed().await;
    })
    .await;
}

#[tokio::test]
async fn one_reply_takes_at_most_three_times_its_size() {
    const SIZE: usize = 16 << 20;
    // The base64 of `a://b:cde@f `, and of spaces.
    let blob = (r#"{"uri":"a","blob":"YTovL2I6Y2RlQGYg"#, "ICAg", r#""}"#);
    for (start, item, end) in [("[", "0,", "0]"), ("\"", "a://b:cde@f ", "\""), ("[", r#""a://b:cde@f","#, "0]"), blob]
    {
        let database = Database::sqlite();
        let fleet = Fleet::new(&database, "").await;
        let replica = fleet.start_after("export TOKIO_WORKER_THREADS=2").await;
        let bob = replica.agent("bob");
        assert_eq!(bob.call("read", json!({})).await.code(), "ok");
        fleet.server.on("tools/call", move |seen| {
            let answer = seen.answer(json!({ "content": [], "structuredContent": { "all": "HERE" } })).to_string();
            let all = [start, &item.repeat(SIZE / item.len()), end].concat();
            response("application/json", answer.replace("\"HERE\"", &all))
        });
        let before = peak_of(&replica);
        let call = bob.message("tools/call", json!({ "name": "read" })).to_string();
        assert_eq!(bob.send(http::Method::POST, "/mcp", call).await.status(), StatusCode::OK);
        let taken = peak_of(&replica) - before;
        println!("{item} took {} MiB", taken >> 10);
        assert!(taken << 10 <= 3 * SIZE as u64);
    }
}
