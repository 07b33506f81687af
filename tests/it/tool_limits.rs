//! Lists that are endless, fat, long or stuck, and forgetting pins.

use futures_util::FutureExt;
use serde_json::json;
use tower_mcp_guard::{Error, PinnedTool, ToolState};

use crate::databases::{Database, on_every_database, run};
use crate::rig::*;

on_every_database!(a_forgotten_tool_awaits_review_and_only_a_forgotten_server_is_trusted_anew);

const TOFU: &str = "tool_integrity.mode = 'tofu'\n";

/// Lists `pages` pages of ten tools each.
fn page_tools(rig: &Rig, prefix: &'static str, pages: u64) {
    rig.server.on_result("tools/list", move |seen| {
        let page = seen.params()["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
        let tools = Vec::from_iter((0..10).map(|n| tool(&format!("{prefix}{page}_{n}"))));
        match page + 1 {
            next if next < pages => json!({ "tools": tools, "nextCursor": next.to_string() }),
            _ => json!({ "tools": tools }),
        }
    });
}

async fn assert_verifies(rig: &Rig) {
    let verification = rig.guard.verify().await.unwrap();
    assert!(verification.is_intact(), "{verification:?}");
}

#[tokio::test]
async fn a_list_past_a_limit_is_refused_until_the_server_is_repaired() {
    for (limit, value) in [("max_tools", 30), ("max_list_bytes", 3000), ("max_definition_bytes", 50)] {
        let rig = Rig::new(&format!("{TOFU}tool_integrity.{limit} = {value}")).await;
        page_tools(&rig, "t", u64::MAX);
        let refused = rig.client().call("t0_0", json!({})).await;
        assert_eq!((refused.code(), rig.server.runs()), ("unavailable", 0));
        assert!(refused.said().contains(limit), "{refused:?}");
        assert!(rig.guard.tools().await.unwrap().len() < 40);

        rig.server.on_result("tools/list", |_| json!({ "tools": [{ "name": "read" }] }));
        assert_eq!(rig.client().call("read", json!({})).await.code(), "ok");
    }
}

#[tokio::test]
async fn full_pins_make_room_but_keep_what_was_trusted_or_rejected() {
    let rig = Rig::new(&format!("{TOFU}tool_integrity.max_tools = 20")).await;
    assert_eq!(rig.client().tools().await, ["read", "drop"]);
    page_tools(&rig, "t", u64::MAX);
    let page = async |number: u32| rig.client().request("tools/list", json!({ "cursor": number.to_string() })).await;
    for number in 0..3 {
        assert_eq!(page(number).await.code(), "ok");
    }
    let fingerprint = rig.guard.tool_diff("t0_0").await.unwrap().tool.fingerprint;
    rig.guard.reject_tool("t0_0", &fingerprint, "eve").await.unwrap();
    assert!(page(3).await.said().contains("tools forget"));
    let kept = Vec::from_iter(rig.guard.tools().await.unwrap().into_iter().map(|tool| tool.tool));
    assert_eq!(kept, ["drop", "read", "t0_0"]);

    assert!(page(1).await.names("tools", "name").is_empty());
    assert_eq!(rig.guard.tool_diff("t1_0").await.unwrap().tool.state, ToolState::New);
    assert_verifies(&rig).await;
}

#[tokio::test]
async fn a_long_list_is_pinned_whole_and_forgotten_whole() {
    let rig = Rig::new(TOFU).await;
    page_tools(&rig, "t", 120);
    for tool in ["t0_0", "t57_3", "t119_9"] {
        assert_eq!(rig.client().call(tool, json!({})).await.code(), "ok");
    }
    let pages: Vec<_> = futures_util::TryStreamExt::try_collect(rig.guard.tool_pages()).await.unwrap();
    assert_eq!(Vec::from_iter(pages.iter().map(Vec::len)), [1000, 200]);
    assert!(pages.concat().is_sorted_by(|one, next| one.tool < next.tool));
    let server = pages[0][0].server.clone();
    assert_eq!(rig.guard.forget_server(&server, "eve").await.unwrap(), 1200);
    assert!(matches!(rig.guard.forget_server(&server, "eve").await, Err(Error::NotFound(_))));
    assert_verifies(&rig).await;
}

async fn a_forgotten_tool_awaits_review_and_only_a_forgotten_server_is_trusted_anew(database: Database) {
    let rig = database.rig(TOFU).await;
    let call = async || rig.client().call("read", json!({})).await.code().to_owned();
    assert_eq!(call().await, "ok");
    let server = rig.guard.forget_tool("read", "eve").await.unwrap().server;
    assert_eq!((&*call().await, rig.server.runs()), ("quarantined", 1));
    let history = rig.guard.tool_history("read", 2).await.unwrap();
    assert_eq!((&*history[1].kind, history[1].by.as_deref()), ("tool_forgotten", Some("eve")));

    assert_eq!(rig.guard.forget_server(&server, "eve").await.unwrap(), 2);
    assert_eq!(call().await, "ok");
    assert_verifies(&rig).await;

    // A pin that no guard removed still shows, even once it has been made again.
    run(&database.connect().await, "DELETE FROM mcp_guard_pins WHERE tool = 'read'").await;
    rig.another().await.client().tools().await;
    assert!(!rig.guard.verify().await.unwrap().is_intact());
}

#[tokio::test]
async fn one_callers_stuck_lists_hold_up_nobody_else() {
    let agents = ["a", "b"].map(|name| format!("agents.{name} = {{ token = 'token-of-{name}', allow = ['*'] }}\n"));
    let rig = Rig::new(&agents.concat()).await;
    let mut stuck = tokio::task::JoinSet::new();
    rig.server.on("tools/list", |seen| match seen.session() {
        Some(0) => response("application/json", seen.answer(json!({ "tools": [tool("read")] })).to_string()),
        _ => {
            let silence = futures_util::stream::pending::<Result<String, std::convert::Infallible>>();
            response("text/event-stream", axum::body::Body::from_stream(silence))
        }
    });
    let other = rig.agent("b").session().await;
    for _ in 0..40 {
        let session = rig.agent("a").session().await;
        stuck.spawn(async move { session.call("read", json!({})).map(drop).await });
    }
    while rig.server.seen("tools/list").len() < 28 {
        tokio::task::yield_now().await;
    }
    assert_eq!(other.call("read", json!({})).await.code(), "ok");
    assert!(stuck.try_join_next().is_none());
    assert_eq!((rig.server.seen("tools/list").len(), rig.server.runs()), (29, 1));
}

#[tokio::test]
async fn a_long_review_can_be_trusted_a_page_at_a_time() {
    let rig = Rig::new("tool_integrity.mode = 'explicit'").await;
    page_tools(&rig, "t", 51);
    assert_eq!(rig.client().call("t0_0", json!({})).await.code(), "quarantined");
    let digest = PinnedTool::set_digest(&rig.guard.tools().await.unwrap()[..500]);
    assert_eq!(rig.guard.trust_tools(&digest, "eve").await.unwrap().len(), 500);
    assert_eq!(rig.guard.tools().await.unwrap().iter().filter(|tool| tool.awaits_review()).count(), 10);
}
