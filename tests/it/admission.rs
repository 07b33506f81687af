//! A call runs only on what was decided, reserved and recorded for it, and one that does not run spends nothing.

use http::StatusCode;
use sea_orm::Database;
use serde_json::json;
use tower_mcp_guard::{Call, Code, Hook, NewToken, Status, TicketState};

use crate::approvals::waiting;
use crate::rig::*;

const CONTEXT: &str = "
    approval.wait_seconds = 50
    context_guard.ttl_seconds = 600
    context_guard.tools = { read.adds_on_result = ['untrusted'], drop.effects = ['loss'] }
";
const CONTEXT_RULE: &str = "context_guard.rules = [{ id = 'careful', action = 'require_approval', \
                            when = { context_has_any = ['untrusted'], target_has_any = ['loss'] } }]";
const ONCE_A_DAY: &str = "
    agents.a = { token = 'token-of-a', allow = ['*'] }
    approval.tools.drop.requires_approval = true
    rate_limits.tools.drop = { limit = 1, per = 'day' }
";

async fn reload(rig: &Rig, config: &str) {
    rig.save(config);
    rig.guard.reload().await.unwrap();
}

async fn approve(rig: &Rig, client: &Client) -> String {
    rig.guard.approve(client.call("drop", json!({})).await.ticket(), "eve", None).await.unwrap().ticket
}

async fn state(rig: &Rig, ticket: &str) -> TicketState {
    rig.guard.flush().await.unwrap();
    rig.guard.ticket(ticket).await.unwrap().state
}

/// A call that waits on the context rule, after that has ceased to hold it.
async fn no_longer_held(cause: &str) -> (Rig, tokio::task::JoinHandle<Answer>, String) {
    let rig = Rig::new(&format!("{CONTEXT}{CONTEXT_RULE}")).await;
    let client = rig.client();
    client.call("read", json!({})).await;
    let (answer, ticket) = waiting(&rig, &client, &client.message("tools/call", json!({ "name": "drop" }))).await;
    let context = rig.guard.contexts().await.unwrap().remove(0);
    match cause {
        "reset" => drop(rig.guard.reset_context(&context.id, context.revision, "eve", "checked").await.unwrap()),
        "lapse" => rig.clock.advance(700),
        "shadow" => reload(&rig, &format!("mode = 'shadow'{CONTEXT}{CONTEXT_RULE}")).await,
        _ => reload(&rig, CONTEXT).await,
    }
    (rig, answer, ticket)
}

#[tokio::test]
async fn a_rejection_is_final_whatever_becomes_of_the_hold() {
    for cause in ["reset", "lapse", "shadow", "reload"] {
        let (rig, answer, ticket) = no_longer_held(cause).await;
        rig.guard.reject(&ticket, "eve", Some("not that one")).await.unwrap();
        for answer in [answer.await.unwrap(), rig.another().await.client().call("drop", json!({})).await] {
            assert!(
                answer.code() == "approval_rejected" && answer.said().contains("not that one"),
                "{cause}: {answer:?}"
            );
        }
        let checked = rig.guard.verify().await.unwrap();
        assert_eq!((rig.server.runs(), checked.is_intact()), (1, true), "{cause}");

        assert_eq!(rig.client().call("drop", json!({ "another": 1 })).await.code(), "ok");
        rig.clock.advance(3601);
        assert_eq!(rig.client().call("drop", json!({})).await.code(), "ok", "it lasts as long as its ticket");
    }
}

#[tokio::test]
async fn a_waiting_call_spends_its_approval_even_if_it_is_no_longer_held() {
    let (rig, answer, ticket) = no_longer_held("reload").await;
    rig.guard.approve(&ticket, "eve", None).await.unwrap();
    assert_eq!((answer.await.unwrap().code(), state(&rig, &ticket).await), ("ok", TicketState::Used));
}

#[tokio::test]
async fn an_approval_satisfies_only_what_held_its_call() {
    let rule = |rule: &str| format!("defaults.decision = 'allow'\nrules = [{{ tools = ['drop'], {rule} }}]\n");
    let lenient = rule("id = 'lenient', decision = 'require_approval'");
    let holds_too = "approval.tools.drop.requires_approval = true";
    let masking = rule("id = 'mask', decision = 'allow_with_transform', redact = ['to']") + holds_too;
    for (before, after) in [
        (&lenient, rule("id = 'strict', decision = 'require_approval'")),
        (&lenient, rule("id = 'lenient', decision = 'require_approval', approval_ttl_seconds = 5")),
        (&lenient, lenient.clone() + holds_too),
        (&masking, holds_too.into()),
    ] {
        let rig = Rig::new(before).await;
        let ticket = approve(&rig, &rig.client()).await;
        reload(&rig, &after).await;
        let held = rig.client().call("drop", json!({})).await;
        assert!(held.code() == "pending_approval" && held.ticket() != ticket && rig.server.runs() == 0, "{after}");

        reload(&rig, before).await;
        assert_eq!(rig.client().call("drop", json!({})).await.code(), "ok");
    }
}

#[tokio::test]
async fn a_hook_that_begins_to_hold_is_a_new_requirement() {
    let rig = Rig::new(ONCE_A_DAY).await;
    approve(&rig, &rig.agent("a")).await;
    let hooked = rig.another_with(|guard| guard.before(async |_| Hook::Hold("It is Friday.".into()))).await;
    let held = hooked.agent("a").call("drop", json!({})).await;
    assert_eq!(rig.guard.ticket(held.ticket()).await.unwrap().held_by, ["[approval]", "hook 1"]);
    assert_eq!(rig.server.runs(), 0);
}

#[tokio::test]
async fn a_ticket_belongs_to_its_token_and_records_name_the_token_and_the_approver() {
    let rig = Rig::new(ONCE_A_DAY).await;
    let token = async |token: NewToken| rig.guard.create_token(token, "eve").await.unwrap();
    let (laptop, ci) = (token(NewToken::for_agent("a").name("laptop")).await, token(NewToken::for_agent("a")).await);
    let client = rig.client().token(&laptop.secret);
    let ticket = approve(&rig, &client).await;
    for other in [rig.client().token(&ci.secret), rig.agent("a")] {
        assert_ne!(other.call("drop", json!({})).await.ticket(), ticket);
    }
    assert_eq!(rig.server.runs(), 0);

    assert_eq!(client.call("drop", json!({})).await.code(), "ok");
    let record = json!(rig.records().await.pop());
    let named = ["token_id", "token_name", "approved_by"].map(|field| record[field].as_str().unwrap());
    assert_eq!(named, [&laptop.stored.id, "laptop", "eve"]);

    // With a subject it is a caller of its own, and so has its own quota.
    let own = rig.client().token(&token(NewToken::for_agent("a").subject("bo")).await.secret);
    approve(&rig, &own).await;
    assert_eq!(own.call("drop", json!({})).await.code(), "ok");
    assert_eq!(rig.records().await.pop().unwrap().subject.as_deref(), Some("bo"));
}

#[tokio::test]
async fn wherever_a_caller_leaves_its_call_runs_or_spends_nothing() {
    for unheard in [false, true] {
        let rig = Rig::new(ONCE_A_DAY).await;
        let (client, mut wakings) = (rig.agent("a"), 0);
        let ticket = approve(&rig, &client).await;
        while rig.server.runs() == 0 {
            assert_eq!(state(&rig, &ticket).await, TicketState::Approved, "after {wakings} wakings");
            assert!(!rig.statuses().await.contains(&"unknown".into()), "after {wakings} wakings");
            let answer = leave_after(wakings, unheard, client.call("drop", json!({}))).await;
            assert!(answer.as_ref().is_none_or(|answer| answer.code() == "ok"), "{answer:?}");
            wakings += 1;
        }
        assert!(wakings > 3, "it left at each wait");
        assert_eq!((state(&rig, &ticket).await, rig.server.runs()), (TicketState::Used, 1));
    }
}

#[tokio::test]
async fn a_server_that_is_not_ready_or_has_failed_costs_a_call_nothing() {
    let (rig, faults) = (Rig::new(ONCE_A_DAY).await, Faults::default());
    let client = rig.faulty_client(&faults).token(&token_of("a"));
    let ticket = approve(&rig, &client).await;

    faults.set(Readiness::NotReady);
    tokio::select! {
        answer = client.call("drop", json!({})) => panic!("{answer:?}"),
        () = faults.is_awaited() => {}
    }
    assert_eq!(state(&rig, &ticket).await, TicketState::Approved);
    faults.set(Readiness::Broken);
    assert_eq!(client.call("drop", json!({})).await.status, INNER_ERROR);
    assert_eq!((state(&rig, &ticket).await, rig.server.runs()), (TicketState::Approved, 0));

    faults.set(Readiness::NotReady);
    let recover = async {
        faults.is_awaited().await;
        faults.set(Readiness::Ready);
    };
    assert_eq!(tokio::join!(client.call("drop", json!({})), recover).0.code(), "ok");
    assert_eq!(rig.statuses().await, ["pending_approval", "cancelled", "errored", "allowed"]);
}

#[tokio::test]
async fn only_the_error_of_a_clients_own_request_is_passed_on() {
    let (rig, faults) = (Rig::new("").await, Faults::default());
    faults.fail("tools/list");
    assert_eq!(rig.faulty_client(&faults).call("read", json!({})).await.code(), "ok");
    faults.fail("tools/call");
    assert_eq!(rig.faulty_client(&faults).call("read", json!({})).await.status, INNER_ERROR);
    assert_eq!(rig.statuses().await, ["allowed", "errored"]);
}

#[tokio::test]
async fn a_closed_guard_refuses_calls_and_ends_streams_on_a_hosts_pool_too() {
    let pool = Database::connect("sqlite::memory:").await.unwrap();
    let rig = Rig::with("", |guard| guard.connection(pool)).await;
    let _feed = rig.server.feed("GET");
    let mut stream = rig.client().get_stream().await;
    rig.guard.close().await.unwrap();
    assert_eq!((rig.client().call("read", json!({})).await.code(), rig.server.runs()), ("unavailable", 0));
    assert_eq!(stream.event().await, None);
}

#[tokio::test]
async fn a_stream_ends_when_its_stored_token_expires() {
    let rig = Rig::new(ONCE_A_DAY).await;
    let token = NewToken::for_agent("a").expires_in(std::time::Duration::from_secs(60));
    let client = rig.client().token(&rig.guard.create_token(token, "eve").await.unwrap().secret);
    let (feed, note) = (rig.server.feed("GET"), json!({ "jsonrpc": "2.0", "method": "notifications/message" }));
    let mut stream = client.get_stream().await;
    feed.message(&note);
    assert_eq!(stream.message().await, note);
    rig.clock.advance(61);
    assert_eq!(stream.event().await, None);
    assert_eq!(client.call("read", json!({})).await.status, StatusCode::UNAUTHORIZED);
}

#[tokio::test]
async fn processes_on_one_file_share_a_limit_of_any_size_and_period() {
    for (limit, per) in [(5, "second"), (5, "minute"), (2048, "minute")] {
        let one =
            Rig::new(&format!("audit.enabled = false\nrate_limits.default = {{ limit = {limit}, per = '{per}' }}"))
                .await;
        let two = one.another().await;
        let exhaust = async |client: Client| while client.call("read", json!({})).await.code() == "ok" {};
        futures_util::future::join_all((0..32).map(|n| exhaust([&one, &two][n % 2].client()))).await;
        tokio::join!(one.guard.flush(), two.guard.flush()).0.unwrap();
        exhaust(one.client()).await;
        assert_eq!(one.server.runs(), limit);
    }
}

#[tokio::test]
async fn check_tells_of_wrong_names_tickets_and_limits() {
    let rig = Rig::new(ONCE_A_DAY).await;
    let check = async |agent: &str, tool: &str| rig.guard.check(Call::new(agent, tool)).await.unwrap();
    let says = async |agent, tool, words: &str| {
        let trace = check(agent, tool).await.trace;
        assert!(trace.iter().any(|step| step.contains(words)), "{trace:?}");
    };
    approve(&rig, &rig.agent("a")).await;
    assert_eq!(check("a", "typo:drop").await.code, Some(Code::UnknownTool));
    says("a", "dropp", "did you mean `drop`?").await;
    says("b", "drop", "no agent `b`").await;
    says("a", "drop", "is approved, so the call would run once").await;
    rig.agent("a").call("drop", json!({})).await;
    says("a", "drop", "would be refused just now").await;
    rig.guard.reject(rig.agent("a").call("drop", json!({})).await.ticket(), "eve", None).await.unwrap();
    assert_eq!(check("a", "drop").await.code, Some(Code::ApprovalRejected));
    assert_eq!(rig.guard.count(&tower_mcp_guard::Query::new().status(Status::Allowed)).await.unwrap(), 1);
}
