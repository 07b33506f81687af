//! Grants, unused approvals and revealing, through the API.

use super::*;

#[tokio::test]
async fn a_grant_is_made_listed_and_revoked_by_an_operator_alone() {
    let Scene { rig, ana, stranger, ticket, .. } = Scene::new().await;
    let approve = format!("/api/approvals/{ticket}/approve");
    let grant = post(&ana, &approve, json!({ "for": "15m", "calls": 3, "state": "pending" })).await.message;
    assert_eq!(rig.agent("a").call("drop", json!({ "table": "other" })).await.code(), "ok");
    let revoke = format!("/api/grants/{}/revoke", grant["id"].as_str().unwrap());
    assert_eq!(post(&stranger, &revoke, json!({})).await.status, 401);
    let listed = get(&ana, "/api/grants").await.message;
    assert_eq!(json!([listed[0]["id"], listed[0]["calls_left"], listed[0]["by"]]), json!([grant["id"], 2, "ana"]));
    let late = post(&ana, &approve, json!({ "for": "1h" })).await;
    assert!(late.status == 409 && late.text.contains("by ana, who approved it, with a grant"), "{late:?}");

    assert_eq!(post(&ana, &revoke, json!({})).await.status, 200);
    assert_eq!((rig.agent("a").call("drop", json!({})).await.code(), rig.server.runs()), ("pending_approval", 2));
}

#[tokio::test]
async fn terms_that_make_no_grant_answer_nothing() {
    let Scene { rig, ana, ticket, .. } = Scene::new().await;
    for (answer, terms) in [
        ("approve", json!({ "calls": 3 })),
        ("approve", json!({ "paths": ["/a/**"] })),
        ("approve", json!({ "other_tools": true })),
        ("approve", json!({ "for": "-1m" })),
        ("approve", json!({ "for": "9000d" })),
        ("approve", json!({ "for": "1m", "calls": 0 })),
        ("reject", json!({ "for": "1m" })),
    ] {
        let refused = post(&ana, &format!("/api/approvals/{ticket}/{answer}"), terms).await;
        assert_eq!(refused.status, 400, "{refused:?}");
    }
    assert_eq!((rig.guard.pending().await.unwrap().len(), rig.guard.grants().await.unwrap().len()), (1, 0));
}

#[tokio::test]
async fn an_approval_is_listed_until_it_is_used() {
    let Scene { rig, ana, ticket, .. } = Scene::new().await;
    post(&ana, &format!("/api/approvals/{ticket}/approve"), json!({})).await;
    assert_eq!(get(&ana, "/api/unused-approvals").await.message[0]["ticket"], ticket);
    rig.agent("a").call("drop", json!({ "table": "orders" })).await;
    assert_eq!(get(&ana, "/api/unused-approvals").await.message, json!([]));
}

#[tokio::test]
async fn only_revealing_shows_what_is_masked() {
    let Scene { rig, ana, .. } = Scene::new().await;
    let held = rig.agent("a").call("drop", json!({ "password": "<all tables>" })).await;
    let path = format!("/approvals/{}", held.ticket());
    for root in ["", "/api"] {
        assert!(!get(&ana, &format!("{root}{path}")).await.text.contains("all tables"));
    }
    assert!(post(&ana, &format!("{path}/reveal"), json!({})).await.text.contains("&#60;all tables"));
    let revealed = post(&ana, &format!("/api{path}/reveal"), json!({})).await.message;
    assert_eq!(revealed["arguments"]["password"], "<all tables>");
}
