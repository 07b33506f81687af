//! A held call that asks the client's own user, in both eras.

use serde_json::{Value, json};

use crate::rig::*;

const ASKS: &str = "
    agents = { ann = { token = 'token-of-ann', allow = ['*'] }, bob = { token = 'token-of-bob', allow = ['*'] } }
    approval = { approve_all_mutating = true, ask_client = true }
";
const KEY: &str = "mcp-guard/approval";

fn asker(rig: &Rig, agent: &str) -> Client {
    rig.agent(agent).capabilities(json!({ "elicitation": {} }))
}

fn accept(answer: &str) -> Value {
    json!({ "action": "accept", "content": { "answer": answer } })
}

/// Results that are no answer.
fn evasions() -> [Value; 5] {
    let declined = json!({ "action": "decline", "content": { "answer": "once" } });
    [
        json!({ "action": "accept" }),
        json!({ "action": "accept", "content": {} }),
        accept("yes"),
        declined,
        json!({ "action": "cancel" }),
    ]
}

fn params() -> Value {
    json!({ "name": "drop", "arguments": { "content": "one\n~~~\n# two", "path": "/p/a.md" } })
}

async fn state_of_question(client: &Client) -> Value {
    client.request("tools/call", params()).await.message["result"]["requestState"].clone()
}

async fn repeat(client: &Client, mut params: Value, state: &Value, result: Value) -> Answer {
    (params["requestState"], params["inputResponses"]) = (state.clone(), json!({ KEY: result }));
    client.request("tools/call", params).await
}

/// The call's stream, and the request with which it began.
async fn ask_in_session(client: &Client) -> (Stream, Value) {
    let mut stream = client.stream(&client.message("tools/call", params())).await;
    let question = stream.message().await;
    assert_eq!(question["method"], "elicitation/create");
    (stream, question)
}

async fn reply(client: &Client, question: &Value, result: Value) {
    let answer = client.post(json!({ "jsonrpc": "2.0", "id": question["id"], "result": result }).to_string()).await;
    assert_eq!(answer.status, 202);
}

async fn assert_still_held(rig: &Rig) {
    assert_eq!((rig.server.runs(), rig.guard.pending().await.unwrap().len()), (0, 1));
}

#[tokio::test]
async fn a_stateless_yes_runs_once_and_the_server_never_sees_it() {
    let rig = Rig::new(ASKS).await;
    let ann = asker(&rig, "ann");
    let asked = ann.request("tools/call", params()).await.message["result"].clone();
    let form = &asked["inputRequests"][KEY]["params"];
    let shown = "~~~ Allow this call? default:drop\npath: /p/a.md\nin short: content: | one | ~~~ | # two\ncontent:\n  | one\n  | ~~~\n  | # two\n";
    assert!(form["message"].as_str().unwrap().starts_with(shown), "{form}");
    assert_eq!(form["requestedSchema"]["properties"]["answer"]["enum"], json!(["once", "tool", "server", "no"]));
    assert_still_held(&rig).await;

    assert_eq!(repeat(&ann, params(), &asked["requestState"], accept("once")).await.code(), "ok");
    let seen = rig.server.seen("tools/call").remove(0);
    assert!(seen.params().get("requestState").is_none() && seen.params().get("inputResponses").is_none());
    assert_eq!(repeat(&ann, params(), &asked["requestState"], accept("once")).await.code(), "denied");
    assert_eq!((rig.server.runs(), rig.records().await[1].approved_by.as_deref()), (1, Some("ann (in the client)")));
}

#[tokio::test]
async fn a_stateless_evasion_forgery_or_replay_runs_nothing_and_leaves_the_ticket_open() {
    let rig = Rig::new(ASKS).await;
    let ann = asker(&rig, "ann");
    for result in evasions() {
        let state = state_of_question(&ann).await;
        assert_eq!(repeat(&ann, params(), &state, result).await.code(), "pending_approval");
        assert_eq!(repeat(&ann, params(), &state, accept("once")).await.code(), "denied");
    }
    let (state, other) =
        (state_of_question(&ann).await, json!({ "name": "drop", "arguments": { "path": "/etc/passwd" } }));
    let forged = json!(format!("{}0", state.as_str().unwrap()));
    for (client, params, state) in
        [(&ann, params(), &forged), (&ann, other, &state), (&asker(&rig, "bob"), params(), &state)]
    {
        assert_eq!(repeat(client, params, state, accept("once")).await.code(), "denied");
    }
    assert_still_held(&rig).await;
    assert_eq!(repeat(&ann, params(), &state, accept("no")).await.code(), "approval_rejected");
    assert_eq!(rig.server.runs(), 0);
}

#[tokio::test]
async fn nobody_is_asked_unless_the_client_the_config_and_the_rule_all_allow() {
    let rule = "defaults.decision = 'allow'\nrules = [{ id = 'r', decision = 'require_approval', ask_client = false }]";
    let forms = json!({ "elicitation": { "form": {} } });
    for (config, capabilities) in [
        (ASKS.into(), json!({})),
        (ASKS.into(), json!({ "elicitation": { "url": {} } })),
        (ASKS.replace(", ask_client = true", ""), forms.clone()),
        (format!("{ASKS}{rule}"), forms),
    ] {
        let rig = Rig::new(&config).await;
        for client in rig.agent("ann").capabilities(capabilities).in_both_eras().await {
            let answer = client.request("tools/call", params()).await;
            assert!(answer.code() == "pending_approval" && !answer.text.contains("elicitation"), "{answer:?}");
        }
        assert_still_held(&rig).await;
    }
}

#[tokio::test]
async fn in_a_session_the_answer_may_reach_another_replica_and_can_make_a_grant() {
    for streams in [false, true] {
        let (rig, answer) = (Rig::new(ASKS).await, accept("tool"));
        rig.server.use_sse(streams);
        let (ann, other) = (asker(&rig, "ann").session().await, rig.another().await);
        let (mut stream, question) = ask_in_session(&ann).await;
        let mut elsewhere = other.client();
        elsewhere.headers = ann.headers.clone();
        reply(&elsewhere, &question, answer).await;
        assert_eq!(stream.message().await["result"]["content"][0]["type"], "text");
        assert_eq!(ann.call("drop", json!({ "path": "/p/b.md" })).await.code(), "ok");
        assert_eq!((rig.server.runs(), rig.server.seen("").len()), (2, 0));
    }
}

#[tokio::test]
async fn in_a_session_an_evasion_or_another_sessions_answer_runs_nothing() {
    let rig = Rig::new(ASKS).await;
    let (ann, bob) = (asker(&rig, "ann").session().await, asker(&rig, "bob").session().await);
    for result in evasions() {
        let (mut stream, question) = ask_in_session(&ann).await;
        reply(&bob, &question, accept("once")).await;
        reply(&ann, &question, result).await;
        reply(&ann, &question, accept("once")).await;
        assert_eq!(stream.message().await["result"]["_meta"]["mcp-guard/decision"]["code"], "pending_approval");
        assert_still_held(&rig).await;
    }
}

#[tokio::test]
async fn an_operators_answer_withdraws_the_question() {
    let rig = Rig::new(ASKS).await;
    let (mut stream, question) = ask_in_session(&asker(&rig, "ann").session().await).await;
    rig.guard.approve(&rig.guard.pending().await.unwrap()[0].ticket, "eve", None).await.unwrap();
    assert_eq!(stream.message().await["params"]["requestId"], question["id"]);
    assert!(stream.message().await["result"].is_object());
    assert_eq!(rig.server.runs(), 1);
}
