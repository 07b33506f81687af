//! Databases that released versions wrote must still open, verify and mean the same.
//!
//! To write one: `MCP_GUARD_NEW_FIXTURE=tests/fixtures/schema-1 cargo test --test it fixture::write -- --ignored`.
//! A released version's folder is never written again.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::StatusCode;
use jiff::Timestamp;
use sea_orm::ConnectionTrait;
use sea_orm::sea_query::{DynIden, Expr, IntoIden, Query as Sql};
use sea_orm_migration::{MigrationTrait, MigratorTrait};
use serde_json::{Value, json};
use tempfile::TempDir;
use tower::Layer;
use tower_mcp_guard::{Config, Guard, Migrator, NewToken, Query};

use crate::databases::{Database, provided, run};
use crate::rig::{Client, Mock, Rig, fake_key, text_result, tool};

const CONFIG: &str = "\
agents.ann = { token = 'token-of-ann', allow = ['read', 'drop', 'once', 'changing'] }
approval.tools.drop.requires_approval = true
rate_limits.tools.once = { limit = 1, per = 'day' }
context_guard.tools.read.adds_on_result = ['untrusted']
tool_integrity.mode = 'tofu'
audit.retention_days = 'forever'
";

fn time(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_798_761_600 + seconds)
}

fn tools(description: &str) -> [Value; 4] {
    let mut tools = ["changing", "read", "drop", "once"].map(tool);
    tools[0]["description"] = description.into();
    tools
}

/// All that an operator can read.
async fn contents(guard: &Guard) -> Value {
    json!({
        "calls": guard.calls(&Query::new()).await.unwrap(),
        "events": guard.events(None, 1000).await.unwrap(),
        "tokens": guard.tokens().await.unwrap(),
        "pending": guard.pending().await.unwrap(),
        "tools": guard.tools().await.unwrap(),
        "contexts": guard.contexts().await.unwrap(),
    })
}

/// Later versions may add fields.
#[track_caller]
fn assert_holds(found: &Value, expected: &Value) {
    match expected {
        Value::Object(fields) => fields.iter().for_each(|(name, value)| assert_holds(&found[name], value)),
        Value::Array(items) => {
            assert_eq!(found.as_array().map(Vec::len), Some(items.len()), "{found}");
            items.iter().enumerate().for_each(|(at, item)| assert_holds(&found[at], item));
        }
        _ => assert_eq!(found, expected),
    }
}

const SCHEMA_1: &str = "tests/fixtures/schema-1";

/// A copy of the fixture's files, and what it is expected to hold.
fn schema_1() -> (TempDir, Value) {
    let (source, folder) = (Path::new(SCHEMA_1), tempfile::tempdir().unwrap());
    for file in ["mcp-guard.toml", "mcp-guard.db", "mcp-guard.key"] {
        std::fs::copy(source.join(file), folder.path().join(file)).unwrap();
    }
    (folder, serde_json::from_slice(&std::fs::read(source.join("expected.json")).unwrap()).unwrap())
}

/// The same, with every row moved into the first schema of another database.
pub(crate) async fn schema_1_in(database: &Database) -> (TempDir, Value) {
    struct First;
    impl MigratorTrait for First {
        fn migrations() -> Vec<Box<dyn MigrationTrait>> {
            Migrator::list().into_iter().take(1).collect()
        }

        fn migration_table_name() -> DynIden {
            "mcp_guard_migrations".into_iden()
        }
    }
    let ((folder, kept), target) = (schema_1(), database.connect().await);
    let source =
        sea_orm::Database::connect(format!("sqlite://{}/mcp-guard.db", folder.path().display())).await.unwrap();
    First::up(&target, None).await.unwrap();
    run(&target, "DELETE FROM mcp_guard_meta").await;
    for table in ["meta", "trail", "heads", "tokens", "approvals", "pins", "contexts", "owners", "windows"] {
        let table = format!("mcp_guard_{table}");
        for row in source.query_all(Sql::select().expr(Expr::cust("*")).from(table.clone())).await.unwrap() {
            let value = |name: &String| {
                let text = || row.try_get::<Option<String>>("", name).ok().map(|text| text.map(Expr::value));
                let number = || row.try_get::<i64>("", name).ok().map(|number| Some(Expr::value(number)));
                text().or_else(number).unwrap_or_else(|| Some(Expr::value(row.try_get::<Vec<u8>>("", name).unwrap())))
            };
            let present = row.column_names().into_iter().filter_map(|name| value(&name).map(|value| (name, value)));
            let (names, values): (Vec<_>, Vec<_>) = present.unzip();
            target.execute(Sql::insert().into_table(table.clone()).columns(names).values_panic(values)).await.unwrap();
        }
    }
    std::fs::write(folder.path().join("mcp-guard.toml"), format!("database_url = '{}'\n{CONFIG}", database.url))
        .unwrap();
    (folder, kept)
}

pub(crate) async fn open(folder: &Path) -> Guard {
    Guard::builder(Config::load(folder.join("mcp-guard.toml")).unwrap()).clock(|| time(600)).open().await.unwrap()
}

#[tokio::test]
async fn schema_1_opens_verifies_and_still_governs() {
    let (folder, kept) = schema_1();
    assert_whole(&open(folder.path()).await, &kept).await;
}

pub(crate) async fn assert_whole(guard: &Guard, kept: &Value) {
    assert_holds(&contents(guard).await, &kept["contents"]);
    let statuses = kept["contents"]["calls"].as_array().unwrap().iter().map(|call| call["status"].as_str());
    assert_eq!(BTreeSet::from_iter(statuses).len(), 7);
    let replayed = guard.replay_all(&Query::new(), None, "eve", |_| {}).await.unwrap();
    assert!(replayed.calls > 0 && replayed.changed == 0, "{replayed:?}");

    let server = Mock::default();
    server.set_tools(tools("new"));
    let client = Client::new(guard.layer().layer(server.clone())).token(kept["token"].as_str().unwrap());
    for (tool, n, code) in [
        ("drop", 1, "ok"),
        ("drop", 2, "approval_rejected"),
        ("drop", 3, "pending_approval"),
        ("once", 0, "rate_limited"),
        ("changing", 0, "quarantined"),
    ] {
        assert_eq!(client.call(tool, json!({ "n": n })).await.code(), code);
    }
    let revoked = client.clone().token(kept["revoked"].as_str().unwrap());
    assert_eq!(revoked.call("read", json!({})).await.status, StatusCode::UNAUTHORIZED);
    assert_eq!(server.runs(), 1);
    let in_session = json!({ "jsonrpc": "2.0", "id": 1, "method": "ping" }).to_string();
    assert_eq!(client.header("mcp-session-id", "session-0").post(in_session).await.code(), "ok");

    let checkpoint = serde_json::from_value(kept["checkpoint"].clone()).unwrap();
    let verification = guard.verify_with(Some(&checkpoint), |_| {}).await.unwrap();
    assert!(verification.is_intact() && verification.pruned_before.is_some(), "{verification:?}");
}

#[tokio::test]
#[ignore = "writes the fixture that MCP_GUARD_NEW_FIXTURE names"]
async fn write() {
    let target = std::path::absolute(provided("MCP_GUARD_NEW_FIXTURE")).unwrap();
    let start = std::time::Instant::now();
    let rig = Rig::with(CONFIG, |guard| guard.clock(move || time(0) + start.elapsed())).await;
    let (guard, client) = (&rig.guard, rig.agent("ann"));
    client.call("pruned", json!({})).await;
    assert!(guard.prune(Some(Timestamp::MAX), "eve").await.unwrap() > 0);

    rig.server.set_tools(tools("old"));
    client.session().await.tools().await;
    let token = guard.create_token(NewToken::for_agent("ann"), "eve").await.unwrap();
    let revoked = guard.create_token(NewToken::for_agent("ann").ability("read"), "eve").await.unwrap();
    guard.revoke_token(&revoked.stored.id, "eve").await.unwrap();
    rig.client().call("read", json!({})).await;
    for tool in ["read", "once", "once", "forbidden"] {
        client.call(tool, json!({ "password": "hunter2", "text": "é😀", "long": "word ".repeat(5000) })).await;
    }
    let context = guard.contexts().await.unwrap().remove(0);
    guard.reset_context(&context.id, context.revision, "eve", "checked").await.unwrap();
    guard.approve(client.call("drop", json!({ "n": 1 })).await.ticket(), "eve", None).await.unwrap();
    guard.reject(client.call("drop", json!({ "n": 2 })).await.ticket(), "eve", Some("no")).await.unwrap();
    client.call("drop", json!({ "n": 3 })).await;
    for result in [text_result(&fake_key(1)), json!({ "content": [], "isError": true })] {
        rig.server.on_result("tools/call", move |_| result.clone());
        client.call("read", json!({})).await;
    }
    rig.server.set_tools(tools("new"));
    client.tools().await;
    let pinned = guard.tools().await.unwrap().into_iter().find(|pinned| pinned.tool == "changing").unwrap();
    guard.reject_tool("changing", &pinned.fingerprint, "eve").await.unwrap();
    guard.replay_all(&Query::new(), None, "eve", |_| {}).await.unwrap();
    rig.save(&format!("mode = 'shadow'\n{CONFIG}"));
    guard.reload().await.unwrap();
    client.call("forbidden", json!({})).await;
    let mut unanswered = Vec::new();
    for _ in 0..2 {
        let _feed = rig.server.feed("tools/call");
        unanswered.push(client.stream(&client.message("tools/call", json!({ "name": "read" }))).await);
    }
    unanswered.pop();
    guard.flush().await.unwrap();
    let checkpoint = guard.checkpoint("eve", |_| {}).await.unwrap();

    std::fs::create_dir_all(&target).unwrap();
    let kept = json!({
        "contents": contents(guard).await,
        "checkpoint": checkpoint,
        "token": token.secret,
        "revoked": revoked.secret,
    });
    std::fs::write(target.join("expected.json"), format!("{kept:#}\n")).unwrap();
    std::fs::write(target.join("mcp-guard.toml"), CONFIG).unwrap();
    std::fs::copy(rig.path("mcp-guard.key"), target.join("mcp-guard.key")).unwrap();
    run(&rig.database().await, &format!("VACUUM INTO '{}'", rig.path("copy.db").display())).await;
    std::fs::copy(rig.path("copy.db"), target.join("mcp-guard.db")).unwrap();
}
