//! What the API does, and how it says no.

use super::*;

#[tokio::test]
async fn a_rejections_reason_reaches_the_agent_and_a_second_answer_conflicts() {
    let Scene { rig, ana, ticket, .. } = Scene::new().await;
    post(&ana, &format!("/api/approvals/{ticket}/reject"), json!({ "reason": "Wrong table." })).await;
    assert!(rig.agent("a").call("drop", json!({ "table": "orders" })).await.said().contains("Wrong table."));
    let late = post(&ana, &format!("/api/approvals/{ticket}/approve"), json!({})).await;
    assert!(late.status == 409 && late.message["error"].as_str().unwrap().contains("answered by ana"));
    assert_eq!(rig.server.runs(), 1);
}

#[tokio::test]
async fn a_new_token_has_its_abilities_and_its_lifetime() {
    let Scene { rig, ana, .. } = Scene::new().await;
    let wanted = json!({ "agent": "a", "name": "ci", "abilities": ["read"], "expires": "2d" });
    let agent = rig.client().token(post(&ana, "/api/tokens", wanted).await.message["token"].as_str().unwrap());
    rig.clock.advance(47 * 3600);
    assert_eq!(agent.tools().await, ["read"]);
    rig.clock.advance(3600);
    assert_eq!(agent.call("read", json!({})).await.status, 401);
}

#[tokio::test]
async fn a_mistake_gets_an_error_that_names_it() {
    let Scene { ana, context, ticket, .. } = Scene::new().await;
    let (reset, approve) = (format!("/api/contexts/{context}/reset"), format!("/api/approvals/{ticket}/approve"));
    for (path, body, status, words) in [
        ("/api/approvals/nothing/approve", json!({}), 404, "no such ticket"),
        (&approve, json!({ "by": "someone else" }), 400, "unknown field `by`"),
        (&reset, json!({ "revision": 1 }), 400, "needs a reason"),
        (&reset, json!({ "revision": 7, "reason": "r" }), 409, "revision 1"),
        ("/api/tools/added/trust", json!({ "fingerprint": "abc" }), 409, "fingerprint"),
        ("/api/tokens", json!({ "agent": "raeder" }), 400, "reader"),
        ("/api/tokens", json!({ "agent": "a", "expires": "-1d" }), 400, "expires"),
        ("/api/check", json!({ "agent": "a", "tool": "t", "arguments": [] }), 400, "arguments"),
        ("/api/nothing", json!({}), 404, "no such"),
    ] {
        let answer = post(&ana, path, body).await;
        assert!(answer.status == status && answer.message["error"].as_str().unwrap().contains(words), "{answer:?}");
    }
    let answer = get(&ana, "/api/calls?status=sleepy").await;
    assert!(answer.status == 400 && answer.message["error"].as_str().unwrap().contains("rate_limited"));
}

#[tokio::test]
async fn what_an_agent_can_reach_is_what_its_own_list_shows() {
    let Scene { rig, ana, .. } = Scene::new().await;
    for agent in get(&ana, "/api/agents").await.message.as_array().unwrap() {
        let mut listed = rig.agent(agent["name"].as_str().unwrap()).tools().await;
        listed.sort();
        assert_eq!(agent["reaches"], json!(listed.iter().map(|tool| format!("default:{tool}")).collect::<Vec<_>>()));
    }
}

#[tokio::test]
async fn the_policy_shows_no_credential() {
    let notify = "approval.notify = [{ url = 'http://127.0.0.1:1/hook-path', secret = 'hook-secret' }]";
    let rig = Rig::new(&format!("{CONFIG}{notify}")).await;
    let mut console = Console::new(rig.guard.clone());
    let token = console.launch_token("ana");
    let ana = visitor(console).token(&token);
    for path in ["/policy", "/api/policy", "/agents", "/api/agents"] {
        let answer = get(&ana, path).await;
        assert_eq!(answer.status, 200);
        assert!(
            !["hook-path", "hook-secret", "token-of"].iter().any(|secret| answer.text.contains(secret)),
            "{answer:?}"
        );
    }
}

#[tokio::test]
async fn an_answer_to_a_ticket_in_another_state_than_was_seen_changes_nothing() {
    let Scene { rig, ana, ticket, .. } = Scene::new().await;
    let reject = format!("/api/approvals/{ticket}/reject");
    rig.guard.approve(&ticket, "ben", Some("fine; see `x`")).await.unwrap();
    let late = post(&ana, &reject, json!({ "state": "pending" })).await;
    assert!(late.status == 409 && late.text.contains("by ben, who approved it (fine; see `x`)"), "{late:?}");
    assert_eq!(rig.guard.ticket(&ticket).await.unwrap().state.to_string(), "approved");
    assert_eq!(post(&ana, &reject, json!({ "state": "approved" })).await.message["state"], "rejected");
}

#[tokio::test]
async fn an_answer_for_a_tool_in_another_state_than_was_seen_changes_nothing() {
    let Scene { rig, ana, fingerprint, .. } = Scene::new().await;
    let seen = |state| json!({ "fingerprint": fingerprint, "state": state });
    rig.guard.reject_tool("added", &fingerprint, "ben").await.unwrap();
    let late = post(&ana, "/api/tools/added/trust", seen("new")).await;
    assert!(late.status == 409 && late.text.contains("ben has rejected default:added"), "{late:?}");
    assert_eq!((rig.agent("a").call("added", json!({})).await.code(), rig.server.runs()), ("quarantined", 1));
    assert_eq!(post(&ana, "/api/tools/added/trust", seen("rejected")).await.message["state"], "trusted");
}

#[tokio::test]
async fn no_error_cites_a_command() {
    let Scene { ana, .. } = Scene::new().await;
    for path in ["/api/approvals/x", "/api/tools/x", "/api/contexts/x", "/api/contexts?after=x"] {
        let answer = get(&ana, path).await;
        assert!(answer.status == 404 && !answer.text.contains('`'), "{answer:?}");
    }
}

#[tokio::test]
async fn a_token_that_cannot_work_says_why_and_one_with_an_empty_ability_is_not_made() {
    let Scene { rig, ana, .. } = Scene::new().await;
    assert_eq!(post(&ana, "/api/tokens", json!({ "agent": "a", "abilities": [" ,"] })).await.status, 400);
    for wanted in [
        json!({ "agent": "a", "abilities": ["re*", "dorp"] }),
        json!({ "agent": "a", "expires": "1h" }),
        json!({ "agent": "reader" }),
    ] {
        rig.clock.advance(1);
        post(&ana, "/api/tokens", wanted).await;
    }
    rig.clock.advance(3600);
    rig.save(&CONFIG.replace("agents.reader", "agents.other"));
    rig.guard.reload().await.unwrap();
    let tokens = get(&ana, "/api/tokens").await.message;
    let marks =
        tokens.as_array().unwrap().iter().map(|it| json!([it["state"], it["warnings"].as_array().unwrap().len()]));
    assert_eq!(Value::from_iter(marks), json!([["live", 0], ["live", 1], ["expired", 0], ["agent_gone", 0]]));
}
