//! What one guard stores, another on the same database obeys.

use futures_util::future::join_all;
use http::StatusCode;
use serde_json::json;
use tower_mcp_guard::{NewToken, Query};

use super::{Database, column, on_every_database};
use crate::rig::tool;

on_every_database!(
    tokens_are_shared,
    an_approval_runs_once_among_racing_guards,
    limits_are_shared_and_lapse,
    pins_are_shared,
    labels_and_sessions_are_shared,
    what_has_lapsed_is_swept_away,
);

const AGENTS: &str = "
    agents.ann = { token = 'token-of-ann', allow = ['*'] }
    agents.bob = { token = 'token-of-bob', allow = ['*'] }\n";

async fn tokens_are_shared(database: Database) {
    let one = database.rig(AGENTS).await;
    let two = one.another().await;
    let issued = one.guard.create_token(NewToken::for_agent("ann").ability("read"), "eve").await.unwrap();
    let client = two.client().token(&issued.secret);
    assert_eq!(client.call("read", json!({})).await.code(), "ok");
    assert_eq!(client.call("drop", json!({})).await.code(), "out_of_scope");
    two.guard.flush().await.unwrap();
    assert!(one.guard.revoke_token(&issued.stored.id, "eve").await.unwrap().last_used_at.is_some());
    two.guard.refresh().await.unwrap();
    assert_eq!(client.call("read", json!({})).await.status, StatusCode::UNAUTHORIZED);
    assert_eq!(one.server.runs(), 1);
}

async fn an_approval_runs_once_among_racing_guards(database: Database) {
    let one = database.rig(&format!("{AGENTS}approval.tools.drop.requires_approval = true")).await;
    let two = one.another().await;
    let clients = [one.agent("ann"), two.agent("ann")];
    let race = || join_all(clients.iter().cycle().take(12).map(|client| client.call("drop", json!({ "id": 1 }))));
    let held = race().await;
    assert!(held.iter().all(|answer| answer.ticket() == held[0].ticket()));
    let approvals = join_all([&one, &two].map(|rig| rig.guard.approve(held[0].ticket(), "eve", None))).await;
    assert_eq!(approvals.iter().flatten().count(), 1);
    assert_eq!(race().await.iter().filter(|answer| answer.code() == "ok").count(), 1);

    let pending = two.guard.pending().await.unwrap();
    assert_eq!(pending.len(), 1);
    two.guard.reject(&pending[0].ticket, "eve", Some("once is enough")).await.unwrap();
    assert!(race().await.iter().all(|answer| answer.said().contains("once is enough")));
    assert_eq!(one.server.runs(), 1);
}

async fn limits_are_shared_and_lapse(database: Database) {
    let one = database.rig(&format!("{AGENTS}rate_limits.default = {{ limit = 7, per = 'hour' }}")).await;
    let two = one.another().await;
    let clients = [one.agent("ann"), one.agent("bob"), two.agent("bob"), two.agent("ann")];
    for hour in 1..=2 {
        let answers = join_all(clients.iter().cycle().take(60).map(|client| client.call("read", json!({})))).await;
        assert_eq!(answers.iter().filter(|answer| answer.code() == "rate_limited").count(), 46);
        assert_eq!(one.server.runs(), 14 * hour);
        one.clock.advance(3601);
    }
}

async fn pins_are_shared(database: Database) {
    let one = database.rig("tool_integrity.mode = 'tofu'").await;
    let two = one.another().await;
    assert_eq!(two.client().call("drop", json!({})).await.code(), "ok");
    let mut changed = tool("drop");
    changed["description"] = format!("\0😀{}", "long ".repeat(20_000)).into();
    one.server.set_tools([changed]);
    assert!(one.client().tools().await.is_empty());
    two.guard.refresh().await.unwrap();
    assert_eq!(two.client().call("drop", json!({})).await.code(), "quarantined");
    assert_eq!(one.server.runs(), 1);

    let pinned = two.guard.tools().await.unwrap().into_iter().find(|pinned| pinned.tool == "drop").unwrap();
    two.guard.trust_tool("drop", &pinned.fingerprint, "eve").await.unwrap();
    one.guard.refresh().await.unwrap();
    assert_eq!(one.client().call("drop", json!({})).await.code(), "ok");
    assert_eq!(one.guard.tool_history("drop", 1).await.unwrap()[0].by.as_deref(), Some("eve"));
}

async fn labels_and_sessions_are_shared(database: Database) {
    let rules = "
        context_guard.tools = { read.adds_on_result = ['untrusted'], drop.effects = ['loss'] }
        [[context_guard.rules]]
        id = 'careful'
        when = { context_has_any = ['untrusted'], target_has_any = ['loss'] }
        action = 'deny'";
    let one = database.rig(&format!("{AGENTS}{rules}")).await;
    let two = one.another().await;
    let here = one.agent("ann").session().await;
    let mut there = two.agent("ann").session().await;
    there.headers = here.headers.clone();
    assert_eq!(there.clone().token("token-of-bob").call("drop", json!({})).await.status, StatusCode::NOT_FOUND);
    assert_eq!(there.call("drop", json!({})).await.code(), "ok");
    assert_eq!(here.call("read", json!({})).await.code(), "ok");
    assert_eq!(there.call("drop", json!({})).await.code(), "context");
    assert_eq!(one.server.runs(), 2);

    let context = two.guard.contexts().await.unwrap().remove(0);
    two.guard.reset_context(&context.id, context.revision, "eve", "checked").await.unwrap();
    assert_eq!(here.call("drop", json!({})).await.code(), "ok");
}

async fn what_has_lapsed_is_swept_away(database: Database) {
    let config = "
        rate_limits.default = { limit = 7, per = 'day' }
        approval.tools.drop.requires_approval = true
        audit.retention_days = 2";
    let (rig, connection) = (database.rig(config).await, database.connect().await);
    let client = rig.client().session().await;
    assert_eq!(client.call("read", json!({})).await.code(), "ok");
    assert_eq!(client.call("drop", json!({})).await.code(), "pending_approval");
    rig.guard.flush().await.unwrap();
    let tables = ["windows", "owners", "approvals"].map(|table| format!("SELECT 'row' FROM mcp_guard_{table}"));
    let left = async || column::<String>(&connection, &tables.join(" UNION ALL ")).await.len();
    assert_eq!(left().await, 3);

    rig.clock.advance(40 * 86_400);
    // Only the days on which a guard ran count.
    for _ in 0..3 {
        rig.guard.checkpoint("eve", |_| {}).await.unwrap();
        rig.clock.advance(86_400);
    }
    let restarted = rig.another().await;
    restarted.guard.tidy().await.unwrap();
    assert_eq!((left().await, restarted.guard.count(&Query::new()).await.unwrap()), (0, 0));
    assert!(restarted.guard.verify().await.unwrap().is_intact());
}
