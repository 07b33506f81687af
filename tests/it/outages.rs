//! While something that the guard needs is away, calls are refused. When it is back, so is the guard.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::UNIX_EPOCH;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::*;
use futures_util::future::join_all;
use http::StatusCode;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use url::Url;

use crate::databases::fleet::{Fleet, Load, soon};
use crate::databases::{Database, on_every_server, provided, run};
use crate::rig::Rig;

on_every_server!(a_server_that_goes_silent);

const CALLERS: u64 = 16;

/// Runs `begin` and then `end` under load, for one agent with a stored limit and one without.
/// It says how many of two calls in between ran.
async fn outage(database: &Database, begin: impl AsyncFnOnce(), end: impl AsyncFnOnce()) -> usize {
    let fleet = Fleet::new(database, "rate_limits.agents.bob = { limit = 1000000, per = 'day' }").await;
    let replica = fleet.start().await;
    let clients = [replica.agent("ann"), replica.agent("bob")];
    let mut load = Load::start(&clients, CALLERS as usize);
    load.sees(50, "ok").await;

    begin().await;
    load.sees(CALLERS, "unavailable").await;
    let during = join_all(clients.iter().map(|client| client.call("drop", json!({ "n": 0, "pad": "x ".repeat(900) }))));
    let ran = soon(during).await.iter().filter(|answer| answer.code() != "unavailable").count();
    assert_eq!(fleet.runs_of("drop").len(), ran);

    end().await;
    load.sees(50, "ok").await;
    for client in &clients {
        soon(async { while client.call("drop", json!({ "n": 1 })).await.code() != "ok" {} }).await;
    }
    assert_eq!(load.codes(), ["ok", "unavailable"]);
    let (answers, slowest) = (load.answers.borrow().clone(), *load.slowest.lock());
    drop(load);
    println!("{answers:?}, the slowest after {slowest:.1?}; {} calls recorded", fleet.assert_all_recorded().await);
    ran
}

#[tokio::test]
async fn a_locked_sqlite_file() {
    let (database, lock) = (Database::sqlite(), tokio::sync::OnceCell::new());
    let take = async || {
        let connection = lock.get_or_init(|| database.connect()).await;
        // SQLite's lock has no queue, so a busy writer can keep it for a while.
        while sea_orm::ConnectionTrait::execute_unprepared(connection, "BEGIN IMMEDIATE").await.is_err() {}
    };
    let release = async || run(lock.get().unwrap(), "ROLLBACK").await;
    assert_eq!(outage(&database, async || soon(take()).await, release).await, 0);
}

#[tokio::test]
#[ignore = "needs a small disk: run .ci/databases"]
async fn a_full_disk() {
    let disk = provided("MCP_GUARD_TEST_SMALL_DISK");
    let (database, ballast) = (Database::sqlite_in(Path::new(&disk)), Path::new(&disk).join("ballast"));
    let fill = async || {
        let error = std::fs::write(&ballast, vec![1; 64 << 20]).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    };
    // A record may still fit in the room that the files already have.
    outage(&database, fill, async || std::fs::remove_file(&ballast).unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run .ci/databases"]
async fn a_postgres_crash_and_restart() {
    let pg_ctl = async |action| {
        let line = format!("{} {action}", provided("MCP_GUARD_TEST_PG_CTL"));
        assert!(tokio::process::Command::new("sh").args(["-c", &line]).status().await.unwrap().success());
    };
    let database = Database::on("MCP_GUARD_TEST_RESTARTED_POSTGRES").await;
    let (crash, start) = (async || pg_ctl("stop --mode immediate").await, async || pg_ctl("start").await);
    assert_eq!(outage(&database, crash, start).await, 0);
}

/// The connections drop, and those made in the meantime stay read-only for as long as they last.
#[tokio::test]
#[ignore = "needs PostgreSQL: run .ci/databases"]
async fn a_failover_through_a_read_only_standby() {
    let database = Database::on("MCP_GUARD_TEST_POSTGRES").await;
    let (admin, name) = (database.connect().await, database.url.rsplit('/').next().unwrap());
    let read_only = async |is_on: bool| {
        run(&admin, &format!("ALTER DATABASE {name} SET default_transaction_read_only = {is_on}")).await;
    };
    let fail_over = async || {
        read_only(true).await;
        let others = format!("FROM pg_stat_activity WHERE datname = '{name}' AND pid <> pg_backend_pid()");
        run(&admin, &format!("SELECT pg_terminate_backend(pid, 5000) {others}")).await;
    };
    assert_eq!(outage(&database, fail_over, async || read_only(false).await).await, 0);
}

/// As after a failover: the old connections are never answered or closed, and only new ones work.
async fn a_server_that_goes_silent(mut database: Database) {
    let (relay, mut url) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Url::parse(&database.url).unwrap());
    let server = url.socket_addrs(|| None).unwrap()[0];
    url.set_port(Some(relay.local_addr().unwrap().port())).unwrap();
    database.url = url.into();
    let (silence, is_silent) = watch::channel(false);
    tokio::spawn(async move {
        while let Ok((mut guard, _)) = relay.accept().await {
            let mut is_silent = is_silent.clone();
            tokio::spawn(async move {
                let mut server = TcpStream::connect(server).await.unwrap();
                [&guard, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
                tokio::select! {
                    biased;
                    _ = is_silent.wait_for(|&silent| silent) => {}
                    _ = tokio::io::copy_bidirectional(&mut guard, &mut server) => return,
                }
                std::future::pending().await
            });
        }
    });
    assert_eq!(outage(&database, async || silence.send(true).unwrap(), async || silence.send(false).unwrap()).await, 0);
}

#[tokio::test]
async fn an_issuer_that_hangs_delays_only_those_whose_key_is_unknown() {
    let (pair, listener) = (Ed25519KeyPair::generate().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let rig = Rig::new(&format!(
        "agents.ann = {{ token = 'token-of-ann', allow = ['*'] }}
        jwt = {{ issuer = 'https://id.test', audience = 'https://mcp.test', jwks_url = 'http://{}/' }}",
        listener.local_addr().unwrap()
    ))
    .await;
    let key = json!({ "kty": "OKP", "crv": "Ed25519", "x": BASE64_URL_SAFE_NO_PAD.encode(pair.public_key()) });
    let (fetches, count) = (Arc::new(AtomicUsize::new(0)), watch::Sender::new(0));
    let (mut fetched, keys) = (count.subscribe(), json!({ "keys": [key] }).to_string());
    let issuer = async move || {
        let number = fetches.fetch_add(1, Ordering::SeqCst) + 1;
        count.send_replace(number);
        if number == 2 { keys } else { std::future::pending().await }
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(issuer)).into_future());
    let user = || {
        let expiry = rig.clock.now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600;
        let claims = json!({ "iss": "https://id.test", "aud": "https://mcp.test", "sub": "ann", "exp": expiry });
        let signer = EncodingKey::from_ed_der(pair.to_pkcs8v1().unwrap().as_ref());
        rig.client().token(&jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, &signer).unwrap())
    };

    let waiting =
        tokio::spawn(join_all(vec![user(); 20].into_iter().map(async |user| user.call("read", json!({})).await)));
    soon(fetched.wait_for(|&count| count == 1)).await.unwrap();
    assert_eq!(rig.agent("ann").call("read", json!({})).await.code(), "ok");
    assert!(soon(waiting).await.unwrap().iter().all(|answer| answer.status == StatusCode::SERVICE_UNAVAILABLE));
    assert_eq!((*fetched.borrow(), rig.server.runs()), (1, 1));

    for _fresh_then_stale_then_while_the_fetch_hangs in 0..3 {
        rig.clock.advance(600);
        assert_eq!(user().call("read", json!({})).await.code(), "ok");
    }
    soon(fetched.wait_for(|&count| count >= 3)).await.unwrap();
}
