//! Many callers change their state at once, with the database some way off.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use super::{Database, column, on_every_database};

on_every_database!(callers_share_commits_and_none_is_refused, large_tickets_come_last_and_by_the_page);

const CALLERS: usize = 200;
const ONE_WAY: Duration = Duration::from_micros(2500);
const HOLD: &str = "approval.tools.drop.requires_approval = true\n";

/// Puts a relay in front of a server, which makes each round trip take 5 ms.
async fn far_away(database: &mut Database) {
    let mut url = Url::parse(&database.url).unwrap();
    let Some(port) = url.port() else { return };
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_port(Some(relay.local_addr().unwrap().port())).unwrap();
    database.url = url.into();
    tokio::spawn(async move {
        while let Ok((guard, _)) = relay.accept().await {
            let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            [&guard, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
            let ((from_guard, to_guard), (from_server, to_server)) = (guard.into_split(), server.into_split());
            tokio::spawn(delay(from_guard, to_server));
            tokio::spawn(delay(from_server, to_guard));
        }
    });
}

async fn delay(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> std::io::Result<()> {
    let mut bytes = Vec::with_capacity(1 << 20);
    while from.read_buf(&mut bytes).await? > 0 {
        tokio::time::sleep(ONE_WAY).await;
        to.write_all(&bytes).await?;
        bytes.clear();
    }
    Ok(())
}

async fn callers_share_commits_and_none_is_refused(mut database: Database) {
    let direct = database.connect().await;
    far_away(&mut database).await;
    let agents = (0..CALLERS).map(|n| format!("agents.a{n} = {{ token = 'token-of-a{n}', allow = ['*'] }}\n"));
    let labels = "context_guard.tools.read.adds_on_result = ['untrusted']";
    let rig = database.rig(&format!("{}{HOLD}{labels}", String::from_iter(agents))).await;
    let clients = Vec::from_iter((0..CALLERS).map(|n| rig.agent(&format!("a{n}"))));
    let all_get = async |tool, code| {
        for answer in join_all(clients.iter().map(|client| client.call(tool, json!({})))).await {
            assert_eq!(answer.code(), code, "{answer:?}");
        }
    };
    let commits = async |topic: &str| {
        column::<i64>(&direct, &format!("SELECT number FROM mcp_guard_meta WHERE name = '{topic}'")).await[0] as usize
    };

    all_get("read", "ok").await;
    let contexts = rig.guard.contexts().await.unwrap();
    assert_eq!(contexts.iter().filter(|context| context.labels == ["untrusted"]).count(), CALLERS);
    all_get("drop", "pending_approval").await;
    assert!(commits("contexts").await + commits("approvals").await < CALLERS / 2);

    for ticket in rig.guard.pending().await.unwrap() {
        rig.guard.approve(&ticket.ticket, "eve", None).await.unwrap();
    }
    let before = commits("approvals").await;
    all_get("drop", "ok").await;
    assert!(commits("approvals").await - before < CALLERS / 4);
    assert_eq!(rig.server.runs(), 2 * CALLERS);
    assert!(rig.guard.verify().await.unwrap().is_intact());
}

async fn large_tickets_come_last_and_by_the_page(database: Database) {
    let rig = database.rig(HOLD).await;
    let mut held = Vec::new();
    for (n, words) in [600_000; 6].into_iter().chain([1]).enumerate() {
        let answer = rig.client().call("drop", json!({ "n": n, "text": "word ".repeat(words) })).await;
        held.push(answer.ticket().to_owned());
        rig.clock.advance(1);
    }
    held.rotate_right(1);
    let ids = |page: Vec<tower_mcp_guard::Ticket>| Vec::from_iter(page.into_iter().map(|ticket| ticket.ticket));
    assert_eq!(ids(rig.guard.pending().await.unwrap()), held[..6]);
    rig.guard.reject(&held[5], "eve", None).await.unwrap();
    assert_eq!(ids(rig.guard.pending_after(&held[5]).await.unwrap()), held[6..]);
    assert!(rig.guard.pending_after(&held[6]).await.unwrap().is_empty());
}
