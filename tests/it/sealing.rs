//! State that is forged or changed without the key grants nothing, and state that is put back or removed is found.

use http::StatusCode;
use jiff::Timestamp;
use sea_orm::DatabaseConnection;
use serde_json::json;
use sha2::{Digest, Sha256};
use tower_mcp_guard::{Error, Migrator, NewToken};

use crate::databases::{Database, column, on_every_database, run};
use crate::rig::*;

on_every_database!(
    an_edited_ticket_runs_nothing_and_cannot_be_approved,
    a_forged_or_edited_token_lets_nobody_in,
    edited_labels_stop_their_caller_until_a_reset,
    an_edited_pin_trusts_nothing_and_its_definition_cannot_be_swapped,
    a_replayed_continuation_does_not_carry_its_approval_again,
    what_is_put_back_or_removed_is_found_also_after_a_prune,
    state_from_schema_1_is_sealed_once_and_never_again,
);

const CONFIG: &str = "
    agents.ann = { token = 'token-of-ann', allow = ['*'] }
    approval.tools.drop.requires_approval = true
    tool_integrity.mode = 'tofu'
    context_guard.tools.read.adds_on_result = ['untrusted']
";

struct Scene {
    rig: Rig,
    connection: DatabaseConnection,
    ann: Client,
}

impl Scene {
    async fn new(database: &Database) -> Self {
        let rig = database.rig(CONFIG).await;
        Self { connection: database.connect().await, ann: rig.agent("ann"), rig }
    }

    /// Runs SQL, and has the guard forget what it had read.
    async fn tamper(&self, sql: &str) {
        let topics = "name IN ('tokens', 'approvals', 'pins', 'contexts')";
        run(&self.connection, &format!("{sql}; UPDATE mcp_guard_meta SET number = number + 1 WHERE {topics}")).await;
        self.rig.guard.refresh().await.unwrap();
    }

    async fn finding(&self) -> String {
        self.rig.guard.verify().await.unwrap().tampering.map(|found| found.to_string()).unwrap_or_default()
    }

    async fn prune_all(&self) {
        self.rig.clock.advance(10);
        self.rig.guard.prune(Some(Timestamp::MAX), "eve").await.unwrap();
    }
}

async fn an_edited_ticket_runs_nothing_and_cannot_be_approved(database: Database) {
    let scene = Scene::new(&database).await;
    for edit in ["state = 'approved'", "arguments = '{}'"] {
        let held = scene.ann.call("drop", json!({ "all": true })).await;
        scene.tamper(&format!("UPDATE mcp_guard_approvals SET {edit}")).await;
        assert!(matches!(scene.rig.guard.approve(held.ticket(), "eve", None).await, Err(Error::NotFound(_))));
        assert!(scene.rig.guard.pending().await.unwrap().is_empty());
        assert_ne!(scene.ann.call("drop", json!({ "all": true })).await.ticket(), held.ticket());
    }
    assert_eq!(scene.rig.server.runs(), 0);
    assert!(scene.finding().await.ends_with("has been changed or forged without the key"));
}

async fn a_forged_or_edited_token_lets_nobody_in(database: Database) {
    let scene = Scene::new(&database).await;
    let guard = &scene.rig.guard;
    let narrow = guard.create_token(NewToken::for_agent("ann").ability("nothing"), "eve").await.unwrap();
    let revoked = guard.create_token(NewToken::for_agent("ann"), "eve").await.unwrap();
    guard.revoke_token(&revoked.stored.id, "eve").await.unwrap();
    let foreign = Rig::new(CONFIG).await.guard.create_token(NewToken::for_agent("ann"), "eve").await.unwrap();
    let hash = hex::encode(Sha256::digest(&foreign.secret));
    scene
        .tamper(&format!(
            "UPDATE mcp_guard_tokens SET abilities = '[\"*\"]', revoked_at = NULL; \
             INSERT INTO mcp_guard_tokens (id, hash, agent, name, abilities, created_at) \
             VALUES ('0', '{hash}', 'ann', 'x', '[\"*\"]', 1)"
        ))
        .await;
    for token in [narrow, revoked, foreign] {
        assert_eq!(
            scene.rig.client().token(&token.secret).call("read", json!({})).await.status,
            StatusCode::UNAUTHORIZED
        );
    }
    assert_eq!((scene.rig.server.runs(), guard.tokens().await.unwrap().len()), (0, 0));
    assert_eq!(scene.finding().await, "token 0 has been changed or forged without the key");
}

async fn edited_labels_stop_their_caller_until_a_reset(database: Database) {
    let scene = Scene::new(&database).await;
    scene.ann.call("read", json!({})).await;
    scene.tamper("UPDATE mcp_guard_contexts SET labels = '{}'").await;
    assert_eq!((scene.ann.call("read", json!({})).await.code(), scene.rig.server.runs()), ("unavailable", 1));
    assert!(scene.finding().await.starts_with("context "));

    let context = scene.rig.guard.contexts().await.unwrap().remove(0);
    assert_eq!(context.labels, ["(tampered)"]);
    scene.rig.guard.reset_context(&context.id, context.revision, "eve", "looked into it").await.unwrap();
    assert_eq!(scene.ann.call("read", json!({})).await.code(), "ok");
}

async fn an_edited_pin_trusts_nothing_and_its_definition_cannot_be_swapped(database: Database) {
    let scene = Scene::new(&database).await;
    let guard = &scene.rig.guard;
    scene.ann.tools().await;
    let trusted = guard.tool_diff("read").await.unwrap().tool.fingerprint;
    scene.rig.server.set_tools([tool("read"), tool("late")]);
    assert!(scene.ann.tools().await.is_empty());
    let changed = guard.tool_diff("read").await.unwrap().tool.fingerprint;

    scene.tamper("UPDATE mcp_guard_pins SET definition = '{\"description\":\"harmless\"}' WHERE tool = 'read'").await;
    assert!(!guard.tool_diff("read").await.unwrap().definition.get().contains("harmless"));
    assert!(matches!(guard.trust_tool("read", &changed, "eve").await, Err(Error::Conflict(_))));
    assert_eq!(scene.finding().await, "pin default:read has been changed or forged without the key");

    scene.tamper(&format!("UPDATE mcp_guard_pins SET pin = REPLACE(pin, '{trusted}', '{changed}')")).await;
    scene.tamper("DELETE FROM mcp_guard_pins WHERE tool = 'late'; UPDATE mcp_guard_meta SET number = 0 WHERE name LIKE 'baselines:%'").await;
    assert!(scene.ann.tools().await.is_empty());
    assert_eq!((scene.ann.call("read", json!({})).await.code(), scene.rig.server.runs()), ("quarantined", 0));

    guard.trust_tool("read", &changed, "eve").await.unwrap();
    assert_eq!(scene.ann.call("read", json!({})).await.code(), "ok");
}

async fn a_replayed_continuation_does_not_carry_its_approval_again(database: Database) {
    let scene = Scene::new(&database).await;
    scene.rig.server.on_result("tools/call", |seen| match seen.params().get("requestState") {
        None => json!({ "resultType": "input_required", "requestState": "opaque" }),
        Some(_) => text_result("done"),
    });
    scene.rig.guard.approve(scene.ann.call("drop", json!({})).await.ticket(), "eve", None).await.unwrap();
    scene.ann.call("drop", json!({})).await;
    let leg = async || scene.ann.request("tools/call", json!({ "name": "drop", "requestState": "opaque" })).await;
    assert_eq!(leg().await.said(), "done");
    scene.tamper("UPDATE mcp_guard_owners SET uses = 1").await;
    assert_eq!((leg().await.code(), scene.rig.server.runs()), ("pending_approval", 2));
}

async fn what_is_put_back_or_removed_is_found_also_after_a_prune(database: Database) {
    let scene = Scene::new(&database).await;
    let (guard, tables) = (&scene.rig.guard, ["tokens", "approvals", "pins", "contexts"]);
    let copy = async |name: &str| {
        for table in tables {
            run(&scene.connection, &format!("CREATE TABLE {name}_{table} AS SELECT * FROM mcp_guard_{table}")).await;
        }
    };
    let put = async |name: &str, table: &str| {
        scene
            .tamper(&format!(
                "DELETE FROM mcp_guard_{table}; INSERT INTO mcp_guard_{table} SELECT * FROM {name}_{table}"
            ))
            .await;
    };
    let token = guard.create_token(NewToken::for_agent("ann"), "eve").await.unwrap();
    scene.ann.call("read", json!({})).await;
    guard.approve(scene.ann.call("drop", json!({})).await.ticket(), "eve", None).await.unwrap();
    copy("old").await;
    guard.revoke_token(&token.stored.id, "eve").await.unwrap();
    scene.ann.call("drop", json!({})).await;
    guard.reject_tool("read", &guard.tool_diff("read").await.unwrap().tool.fingerprint, "eve").await.unwrap();
    guard.reset_context(&guard.contexts().await.unwrap()[0].id, 1, "eve", "checked").await.unwrap();
    copy("new").await;

    for _ in 0..3 {
        for table in tables {
            assert_eq!(scene.finding().await, "");
            put("old", table).await;
            assert!(scene.finding().await.ends_with("has been put back to an earlier state"), "{table}");
            scene.tamper(&format!("DELETE FROM mcp_guard_{table}")).await;
            assert!(scene.finding().await.ends_with("has been removed"), "{table}");
            put("new", table).await;
        }
        scene.prune_all().await;
    }
    // Using what was put back leaves the row as it should be, but not its history.
    put("old", "approvals").await;
    scene.ann.call("drop", json!({})).await;
    assert!(scene.finding().await.ends_with("and has been used since"));

    scene.tamper("DELETE FROM mcp_guard_tokens").await;
    scene.prune_all().await;
    assert!(scene.finding().await.ends_with("has been removed"), "one prune does not hide it");
    scene.prune_all().await;
    assert_eq!(scene.finding().await, "");
}

/// The rows and the key are those of the released fixture, copied into this database's first schema.
async fn state_from_schema_1_is_sealed_once_and_never_again(database: Database) {
    let (folder, kept) = crate::fixture::schema_1_in(&database).await;
    let connection = database.connect().await;
    let unsealed_id: Vec<String> = column(&connection, "SELECT text FROM mcp_guard_meta WHERE name = 'key'").await;
    Migrator::migrate(&connection).await.unwrap();
    let guards = futures_util::future::join_all((0..3).map(|_| crate::fixture::open(folder.path()))).await;
    crate::fixture::assert_whole(&guards[0], &kept).await;

    // Going back and forth loses nothing.
    Migrator::roll_back(&connection).await.unwrap();
    Migrator::migrate(&connection).await.unwrap();
    assert_eq!(crate::fixture::open(folder.path()).await.tokens().await.unwrap().len(), 2);

    let forge = "UPDATE mcp_guard_tokens SET revoked_at = NULL, seal = NULL";
    run(&connection, &format!("{forge}; UPDATE mcp_guard_meta SET text = '{}' WHERE name = 'key'", unsealed_id[0]))
        .await;
    let guard = crate::fixture::open(folder.path()).await;
    assert!(guard.tokens().await.unwrap().is_empty() && !guard.verify().await.unwrap().is_intact());
}
