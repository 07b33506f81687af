//! What someone who can write to the database, and has no key, can't do unseen.

use jiff::Timestamp;
use sea_orm::sea_query::{Expr, ExprTrait, Query as Sql};
use sea_orm::{ConnectionTrait, DatabaseConnection};
use serde_json::json;
use tower_mcp_guard::{Checkpoint, NewToken, RecordId};

use crate::databases::{Database, column, on_every_database, run};
use crate::rig::{Rig, text_result};

on_every_database!(
    a_change_to_any_column_of_any_record_is_found,
    a_removal_a_reordering_and_a_forgery_are_found,
    a_checkpoint_shows_a_cut_tail_and_a_removed_chain,
    a_chain_hashed_with_another_key_is_found,
    a_prune_is_no_tampering_even_beside_calls,
);

/// A trail with every kind of record, and a copy to restore it from.
struct Scene {
    rig: Rig,
    connection: DatabaseConnection,
    checkpoint: Checkpoint,
    ids: Vec<i64>,
}

impl Scene {
    async fn new(database: &Database) -> Self {
        let config = "
            agents.ann = { token = 'token-of-ann', allow = ['read', 'drop'] }
            approval.tools.drop.requires_approval = true
            tool_integrity.mode = 'disabled'";
        let (rig, connection) = (database.rig(config).await, database.connect().await);
        let client = rig.agent("ann");
        client.call("read", json!({ "soon": "pruned" })).await;
        rig.guard.flush().await.unwrap();
        rig.clock.advance(10);
        assert!(rig.guard.prune(Timestamp::try_from(rig.clock.now()).ok(), "eve").await.unwrap() >= 2);
        rig.clock.advance(10);
        rig.guard.create_token(NewToken::for_agent("ann"), "eve").await.unwrap();
        client.call("read", json!({})).await;
        client.call("forbidden", json!({})).await;
        rig.guard.approve(client.call("drop", json!({})).await.ticket(), "eve", None).await.unwrap();
        rig.server.on_result("tools/call", |_| json!({ "content": [], "isError": true }));
        client.call("drop", json!({})).await;
        assert_eq!(rig.statuses().await, ["allowed", "denied", "pending_approval", "errored"]);
        let checkpoint = rig.guard.checkpoint("eve", |_| {}).await.unwrap();
        rig.guard.flush().await.unwrap();
        for table in ["trail", "heads"] {
            run(&connection, &format!("CREATE TABLE saved_{table} AS SELECT * FROM mcp_guard_{table}")).await;
        }
        let ids = column(&connection, "SELECT id FROM mcp_guard_trail ORDER BY id").await;
        Self { rig, connection, checkpoint, ids }
    }

    /// Runs `statements`, and gives the record that is blamed. Then it restores the trail.
    async fn blamed_after(&self, statements: &str, checkpoint: Option<&Checkpoint>) -> Option<RecordId> {
        run(&self.connection, statements).await;
        let found = self.rig.guard.verify_with(checkpoint, |_| {}).await.unwrap().tampering;
        let restore =
            |table| format!("DELETE FROM mcp_guard_{table}; INSERT INTO mcp_guard_{table} SELECT * FROM saved_{table}");
        run(&self.connection, &["trail", "heads"].map(restore).join("; ")).await;
        found.map(|tampering| tampering.record)
    }

    async fn ids_where(&self, condition: &str) -> Vec<i64> {
        column(&self.connection, &format!("SELECT id FROM mcp_guard_trail WHERE {condition} ORDER BY id")).await
    }
}

fn record(id: i64) -> Option<RecordId> {
    format!("{id:x}").parse().ok()
}

async fn a_change_to_any_column_of_any_record_is_found(database: Database) {
    let scene = Scene::new(&database).await;
    let row = scene.connection.query_one(Sql::select().expr(Expr::cust("*")).from("mcp_guard_trail")).await;
    let (columns, prune) = (row.unwrap().unwrap().column_names(), scene.ids_where("about = 'pruning'").await[0]);
    let mut changes = 0;
    for (name, &id) in columns.iter().flat_map(|name| scene.ids.iter().map(move |id| (name, id))) {
        let is_null = scene.ids_where(&format!("{name} IS NULL")).await.contains(&id);
        let mut values = match name.as_str() {
            "link" | "hash" => {
                let sql = format!("SELECT {name} FROM mcp_guard_trail WHERE id = {id}");
                let mut bytes: Vec<u8> = column(&scene.connection, &sql).await.remove(0);
                bytes[changes % 32] ^= 1;
                vec![Expr::value(bytes)]
            }
            "id" | "kind" | "call_id" | "duration_us" if is_null => vec![Expr::value(0)],
            "id" | "kind" | "call_id" | "duration_us" => vec![Expr::cust(format!("{name} + 4"))],
            _ if is_null => vec![Expr::value("")],
            _ => vec![Expr::cust(format!("CONCAT({name}, ' ')"))],
        };
        if !is_null && !["id", "kind", "body", "link", "hash"].contains(&name.as_str()) {
            values.push(Expr::cust("NULL"));
        }
        for value in values {
            let mut update = Sql::update();
            update.table("mcp_guard_trail").value(name.clone(), value).and_where(Expr::col("id").eq(id));
            scene.connection.execute(&update).await.unwrap();
            let blamed = scene.blamed_after("SELECT 1", None).await;
            match name.as_str() {
                "id" => assert_eq!(blamed, record(id + 4)),
                // Without its prune, the first thing wrong may be a missing record.
                "about" if id == prune => assert!(blamed.is_some()),
                _ => assert_eq!(blamed, record(id), "{name}"),
            }
            changes += 1;
        }
    }
    for change in ["chain = 'x'", "record_id = record_id - 1", "hash = 'x'", "seal = 'x'"] {
        for chain in column::<String>(&scene.connection, "SELECT chain FROM mcp_guard_heads").await {
            let sql = format!("UPDATE mcp_guard_heads SET {change} WHERE chain = '{chain}'");
            assert!(scene.blamed_after(&sql, None).await.is_some(), "{sql}");
            changes += 1;
        }
    }
    assert_eq!(scene.blamed_after("SELECT 1", Some(&scene.checkpoint)).await, None);
    println!("{changes} changes to {} records were found", scene.ids.len());
}

async fn a_removal_a_reordering_and_a_forgery_are_found(database: Database) {
    let scene = Scene::new(&database).await;
    let prune = scene.ids_where("about = 'pruning'").await[0];
    let rest = "kind, call_id, agent, server, tool, status, about, duration_us, body, link, hash";
    let copy = |from, to| format!("INSERT INTO mcp_guard_trail SELECT {to}, {rest} FROM saved_trail WHERE id = {from}");
    for &id in &scene.ids {
        let blamed = scene.blamed_after(&format!("DELETE FROM mcp_guard_trail WHERE id = {id}"), None).await;
        assert!(blamed == record(id) || (id == prune && blamed.is_some()), "{id:x}: {blamed:?}");
        assert_eq!(scene.blamed_after(&copy(id, id + 4), None).await, record(id + 4));
    }
    for &[a, b] in scene.ids.array_windows() {
        let swap = format!("DELETE FROM mcp_guard_trail WHERE id IN ({a}, {b}); {}; {}", copy(a, b), copy(b, a));
        assert_eq!(scene.blamed_after(&swap, None).await, record(a));
    }
    // Removing the oldest calls is no prune, since nobody signed for it.
    let calls = scene.ids_where("kind = 1").await;
    let unsigned = format!("DELETE FROM mcp_guard_trail WHERE kind < 3 AND id <= {}", calls[0]);
    assert_eq!(scene.blamed_after(&unsigned, None).await, record(calls[0]));
}

async fn a_checkpoint_shows_a_cut_tail_and_a_removed_chain(database: Database) {
    let scene = Scene::new(&database).await;
    let last = *scene.ids_where("kind < 3").await.last().unwrap();
    for rows in [format!("id = {last}"), "kind < 3".into()] {
        let cut = format!("DELETE FROM mcp_guard_trail WHERE {rows}");
        assert!(scene.blamed_after(&cut, None).await.is_some(), "{cut}");
        let with_heads = format!("{cut}; DELETE FROM mcp_guard_heads");
        assert_eq!(scene.blamed_after(&with_heads, None).await, None, "only a checkpoint can show this");
        assert!(scene.blamed_after(&with_heads, Some(&scene.checkpoint)).await.is_some(), "{cut}");
    }
    let wipe = "DELETE FROM mcp_guard_trail; DELETE FROM mcp_guard_heads";
    assert!(scene.blamed_after(wipe, None).await.is_some(), "the state is left without its anchors");
    let mut shortened = json!(scene.checkpoint);
    shortened["heads"].as_array_mut().unwrap().pop();
    let error = scene.rig.guard.verify_with(Some(&serde_json::from_value(shortened).unwrap()), |_| {}).await;
    assert!(error.unwrap_err().to_string().contains("changed since it was signed"));

    run(&scene.connection, &format!("DELETE FROM mcp_guard_trail WHERE id = {last}")).await;
    assert!(scene.rig.guard.checkpoint("eve", |_| {}).await.is_err());
}

async fn a_chain_hashed_with_another_key_is_found(database: Database) {
    let scene = Scene::new(&database).await;
    let wipe = "DELETE FROM mcp_guard_trail; DELETE FROM mcp_guard_heads; UPDATE mcp_guard_meta SET text = NULL";
    run(&scene.connection, wipe).await;
    for table in ["tokens", "approvals", "pins", "meta WHERE name LIKE 'baselines:%'"] {
        run(&scene.connection, &format!("DELETE FROM mcp_guard_{table}")).await;
    }
    let forger = database.rig("").await;
    assert_eq!(forger.client().call("read", json!({})).await.code(), "ok");
    assert!(forger.guard.verify().await.unwrap().is_intact());

    assert!(!scene.rig.guard.verify().await.unwrap().is_intact());
    let error = forger.guard.verify_with(Some(&scene.checkpoint), |_| {}).await.unwrap_err();
    assert!(error.to_string().contains("another key"));
}

async fn a_prune_is_no_tampering_even_beside_calls(database: Database) {
    let Scene { rig, checkpoint, .. } = Scene::new(&database).await;
    let other = rig.another().await;
    rig.server.on_result("tools/call", |_| text_result("ok"));
    let call = async |rig: &Rig| {
        for _ in 0..40 {
            assert_eq!(rig.agent("ann").call("read", json!({})).await.code(), "ok");
        }
    };
    let prune = async {
        for _ in 0..10 {
            rig.clock.advance(1);
            rig.guard.prune(Timestamp::try_from(rig.clock.now()).ok(), "eve").await.unwrap();
        }
    };
    let verify = async {
        for _ in 0..20 {
            let verification = other.guard.verify_with(Some(&checkpoint), |_| {}).await.unwrap();
            assert!(verification.is_intact(), "{verification:?}");
        }
    };
    tokio::join!(call(&rig), call(&other), prune, verify);
    assert!(rig.guard.verify_with(Some(&checkpoint), |_| {}).await.unwrap().is_intact());
}
