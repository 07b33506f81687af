//! An approval runs one call once.

use futures_util::future::join_all;
use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tower_mcp_guard::{Error, TicketState};

use crate::rig::*;

const CONFIG: &str = r#"
agents.a = { token = "token-of-a", allow = ["*"] }
agents.b = { token = "token-of-b", allow = ["*"] }
approval.approve_all_mutating = true
"#;

async fn approved(rig: &Rig, arguments: Value) -> String {
    let held = rig.agent("a").call("drop", arguments).await;
    rig.guard.approve(held.ticket(), "op", None).await.unwrap().ticket
}

/// Starts a call that stays open, and gives its ticket once it has one.
pub(crate) async fn waiting(rig: &Rig, client: &Client, call: &Value) -> (JoinHandle<Answer>, String) {
    let (client, call, records) = (client.clone(), call.to_string(), rig.records().await.len());
    let answer = tokio::spawn(async move { client.post(call).await });
    while rig.records().await.len() == records {}
    (answer, rig.records().await.pop().unwrap().ticket.unwrap())
}

#[tokio::test]
async fn a_held_call_keeps_its_ticket_runs_once_and_is_then_held_anew() {
    let rig = Rig::new(CONFIG).await;
    let (client, arguments) = (rig.agent("a"), json!({ "id": 7, "password": "hunter2" }));
    let held = client.call("drop", arguments.clone()).await;
    assert!(
        held.code() == "pending_approval" && held.said().contains(held.ticket()) && !held.said().contains("mcp-guard")
    );
    assert_eq!(client.session().await.call("drop", arguments.clone()).await.ticket(), held.ticket());
    assert_eq!(rig.guard.pending().await.unwrap()[0].arguments.get(), r#"{"id":7,"password":"[redacted]"}"#);

    rig.another().await.guard.approve(held.ticket(), "op", None).await.unwrap();
    assert_eq!(rig.agent("b").call("drop", arguments.clone()).await.code(), "pending_approval");
    assert_eq!(client.call("drop", json!({ "id": 7, "password": "other" })).await.code(), "pending_approval");
    assert_eq!(rig.server.runs(), 0);

    assert_eq!(client.call("drop", arguments.clone()).await.code(), "ok");
    assert_ne!(client.call("drop", arguments).await.ticket(), held.ticket());
    assert_eq!(rig.server.runs(), 1);
    assert!(matches!(rig.guard.reject(held.ticket(), "op", None).await, Err(Error::Conflict(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn sixty_four_concurrent_retries_on_two_guards_run_it_once() {
    let rig = Rig::new(CONFIG).await;
    let ticket = approved(&rig, json!({})).await;
    let clients = [rig.agent("a"), rig.another().await.agent("a")].into_iter().cycle().take(64);
    let answers =
        join_all(clients.map(|client| tokio::spawn(async move { client.call("drop", json!({})).await }))).await;
    let held = answers.iter().filter(|answer| answer.as_ref().unwrap().code() == "pending_approval");
    assert_eq!((rig.server.runs(), held.count(), rig.guard.pending().await.unwrap().len()), (1, 63, 1));
    assert_eq!(rig.guard.ticket(&ticket).await.unwrap().state, TicketState::Used);
}

#[tokio::test]
async fn a_rejection_reaches_the_agent_and_tickets_and_approvals_lapse() {
    let rig = Rig::new(CONFIG).await;
    let client = rig.agent("a");
    let withdrawn = approved(&rig, json!({ "n": 1 })).await;
    rig.guard.reject(&withdrawn, "op", Some("Wrong order.")).await.unwrap();
    let answer = client.call("drop", json!({ "n": 1 })).await;
    assert!(answer.code() == "approval_rejected" && answer.said().contains("Wrong order."));

    let (unused, unanswered) = (approved(&rig, json!({ "n": 2 })).await, client.call("drop", json!({ "n": 3 })).await);
    rig.clock.advance(3600);
    assert_ne!(client.call("drop", json!({ "n": 2 })).await.ticket(), unused);
    assert!(rig.guard.approve(unanswered.ticket(), "op", None).await.unwrap_err().to_string().contains("expired"));
    assert_eq!(rig.server.runs(), 0);
}

#[tokio::test]
async fn an_approved_call_meets_policy_again_and_a_refusal_does_not_spend_it() {
    let limited = format!("{CONFIG}rate_limits.default = {{ limit = 1, per = 'minute' }}");
    let rig = Rig::new(&limited).await;
    let client = rig.agent("a");
    for n in [1, 2] {
        approved(&rig, json!({ "n": n })).await;
    }
    assert_eq!(client.call("drop", json!({ "n": 1 })).await.code(), "ok");
    assert_eq!(client.call("drop", json!({ "n": 2 })).await.code(), "rate_limited");
    rig.clock.advance(60);
    for (config, code, runs) in [(&limited.replace("[\"*\"]", "[]"), "out_of_scope", 1), (&limited, "ok", 2)] {
        rig.save(config);
        rig.guard.reload().await.unwrap();
        assert_eq!((client.call("drop", json!({ "n": 2 })).await.code(), rig.server.runs()), (code, runs));
    }
}

#[tokio::test]
async fn a_tools_own_setting_wins_and_open_tickets_are_capped() {
    let tools = "approval.tools = { read.requires_approval = true, drop.requires_approval = false }";
    let rig = Rig::new(&format!("{CONFIG}{tools}\nlimits.max_open_tickets = 2")).await;
    for (n, code) in ["pending_approval", "pending_approval", "rate_limited"].into_iter().enumerate() {
        assert_eq!(rig.agent("a").call("read", json!({ "n": n })).await.code(), code);
    }
    assert_eq!((rig.agent("b").call("read", json!({})).await.code(), rig.server.runs()), ("pending_approval", 0));
    assert_eq!(rig.agent("a").call("drop", json!({})).await.code(), "ok");
}

#[tokio::test]
async fn a_waiting_call_gets_its_answer_with_no_repeat() {
    let rig = Rig::new(&format!("{CONFIG}approval.wait_seconds = 55")).await;
    let operator = rig.another().await.guard;
    for (n, client) in rig.agent("a").in_both_eras().await.into_iter().enumerate() {
        let call = client.message("tools/call", json!({ "name": "drop", "arguments": { "n": n } }));
        let (answer, ticket) = waiting(&rig, &client, &call).await;
        operator.approve(&ticket, "op", None).await.unwrap();
        assert_eq!(answer.await.unwrap().code(), "ok");

        let (answer, ticket) = waiting(&rig, &client, &call).await;
        operator.reject(&ticket, "op", None).await.unwrap();
        assert_eq!((answer.await.unwrap().code(), rig.server.runs()), ("approval_rejected", n + 1));
    }
}

#[tokio::test]
async fn a_waiting_call_whose_client_cancelled_or_left_never_runs() {
    let rig = Rig::new(&format!("{CONFIG}approval.wait_seconds = 55")).await;
    let [stateless, session] = rig.agent("a").in_both_eras().await;
    for (n, (client, cancels)) in [(&stateless, false), (&session, false), (&session, true)].into_iter().enumerate() {
        let call = client.message("tools/call", json!({ "name": "drop", "arguments": { "n": n } }));
        let (answer, ticket) = waiting(&rig, client, &call).await;
        if cancels {
            client.notify("notifications/cancelled", json!({ "requestId": call["id"] })).await;
        } else {
            answer.abort();
        }
        rig.guard.approve(&ticket, "op", None).await.unwrap();
        assert_eq!(answer.await.is_ok(), cancels);
        assert_eq!((rig.guard.ticket(&ticket).await.unwrap().state, rig.server.runs()), (TicketState::Approved, 0));
    }
}

proptest! {
    #![proptest_config(seeded(4))]

    #[test]
    fn the_fingerprint_ignores_spelling_and_keeps_every_digit(
        cases in prop::collection::vec((prop::collection::btree_map("[a-zé]{1,4}", any::<String>(), 1..5), (1u128 << 53)..u128::MAX), 8),
    ) {
        block_on(async {
            let rig = Rig::new(CONFIG).await;
            let ticket = async |id: &str, members: &[String]| {
                let params = format!(r#"{{"_meta":{{"progressToken":{id}}},"name":"drop","arguments":{{{}}}}}"#, members.join(","));
                rig.agent("a").post(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#)).await.ticket().to_owned()
            };
            let escaped = |text: &str| text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>();
            for (texts, number) in cases {
                let plain = texts.iter().map(|(key, text)| format!("{}:{}", json!(key), json!(text)));
                let respelled = texts.iter().rev().map(|(key, text)| format!(" \"{}\" :\n\"{}\"", escaped(key), escaped(text)));
                let with = |number: u128, members: &mut dyn Iterator<Item = String>| members.chain([format!("\"N\":{number}")]).collect::<Vec<_>>();
                let first = ticket("1", &with(number, &mut plain.clone())).await;
                assert_eq!(ticket("\"x\"", &with(number, &mut respelled.clone())).await, first);
                assert_ne!(ticket("1", &with(number + 1, &mut plain.clone())).await, first);
            }
            assert_eq!(rig.server.runs(), 0);
        });
    }
}
