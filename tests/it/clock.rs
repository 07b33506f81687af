//! No step of the clock, either way, loses records, blinds a check or locks callers out.

use jiff::Timestamp;
use serde_json::json;
use tower_mcp_guard::Query;

use crate::databases::run;
use crate::rig::*;

const STEP: u64 = 400 * 86_400;
const CONFIG: &str = "
    approval.tools.drop.requires_approval = true
    rate_limits.default = { limit = 3, per = 'minute' }
    limits.max_open_tickets = 1
    context_guard.ttl_seconds = 600
    context_guard.tools.read.adds_on_result = ['untrusted']
";

async fn read(rig: &Rig) -> String {
    rig.client().call("read", json!({})).await.code().into()
}

async fn a_removed_call_is_found(rig: &Rig) {
    assert!(rig.guard.verify().await.unwrap().is_intact());
    let checkpoint = rig.guard.checkpoint("eve", |_| {}).await.unwrap();
    run(&rig.database().await, "DELETE FROM mcp_guard_trail WHERE tool = 'later'").await;
    assert!(!rig.guard.verify_with(Some(&checkpoint), |_| {}).await.unwrap().is_intact());
}

#[tokio::test]
async fn a_start_with_the_clock_far_ahead_removes_nothing() {
    let rig = Rig::new(CONFIG).await;
    read(&rig).await;
    let ticket = rig.guard.reject(rig.client().call("drop", json!({})).await.ticket(), "eve", None).await.unwrap();
    rig.guard.flush().await.unwrap();
    rig.clock.advance(STEP);
    rig.guard.tidy().await.unwrap();
    rig.clock.set_back(STEP);

    assert_eq!(rig.statuses().await, ["allowed", "pending_approval"]);
    assert_eq!(rig.client().call("drop", json!({})).await.ticket(), ticket.ticket);
    rig.client().call("later", json!({})).await;
    a_removed_call_is_found(&rig).await;
}

#[tokio::test]
async fn retention_counts_the_days_on_which_a_guard_ran() {
    let rig = Rig::new("audit.retention_days = 3").await;
    read(&rig).await;
    rig.guard.flush().await.unwrap();
    for kept in [1, 1, 1, 1, 0] {
        rig.clock.advance(86_400);
        rig.guard.tidy().await.unwrap();
        assert_eq!(rig.guard.count(&Query::new()).await.unwrap(), kept);
    }
    assert!(rig.guard.verify().await.unwrap().pruned_before.is_some());
}

#[tokio::test]
async fn records_from_after_a_prune_stay_protected_whatever_the_clock_said_then_or_says_now() {
    for is_ahead_at_the_prune in [true, false] {
        let rig = Rig::new(CONFIG).await;
        let other = rig.another().await;
        read(&rig).await;
        rig.guard.flush().await.unwrap();
        rig.clock.advance(if is_ahead_at_the_prune { STEP } else { 1 });
        assert!(other.guard.prune(Some(Timestamp::MAX), "eve").await.unwrap() > 0);
        rig.clock.set_back(STEP);
        rig.guard.refresh().await.unwrap();
        rig.client().call("later", json!({})).await;
        a_removed_call_is_found(&rig).await;
    }
}

#[tokio::test]
async fn after_the_clock_is_set_back_nothing_lasts_longer_than_it_should() {
    let rig = Rig::new(CONFIG).await;
    rig.clock.advance(STEP);
    assert_eq!([read(&rig).await, read(&rig).await, read(&rig).await], ["ok"; 3]);
    let early = rig.guard.approve(rig.client().call("drop", json!({})).await.ticket(), "eve", None).await.unwrap();
    rig.client().call("drop", json!({ "fills": "the caller's tickets" })).await;
    rig.guard.flush().await.unwrap();
    rig.clock.set_back(STEP);

    let labels = async || rig.guard.contexts().await.unwrap().remove(0).labels.len();
    assert_eq!((&*read(&rig).await, labels().await), ("rate_limited", 1), "the step frees nobody");
    assert_ne!(rig.client().call("drop", json!({})).await.ticket(), early.ticket);
    rig.clock.advance(700);
    assert_eq!((labels().await, &*read(&rig).await, rig.server.runs()), (0, "ok", 4));

    let now = Timestamp::try_from(rig.clock.now()).unwrap();
    let misdated = rig.guard.count(&Query::new().since(now + jiff::SignedDuration::from_mins(1))).await.unwrap();
    assert_eq!(misdated, 5, "only the calls from before the step");
    assert!(rig.guard.verify().await.unwrap().is_intact());
}
