//! Grants, and what an approver can see of a ticket.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tower_mcp_guard::{Error, Grant, NewGrant, NewToken};

use crate::databases::{Database, on_every_database, run};
use crate::rig::*;

on_every_database!(a_grant_for_7_runs_7_and_each_record_names_it);

const HELD: &str = "
    agents = { ann = { token = 'token-of-ann', allow = ['*'] }, bob = { token = 'token-of-bob', allow = ['*'] } }
    approval.approve_all_mutating = true
";

fn an_hour() -> NewGrant {
    NewGrant::lasting(Duration::from_secs(3600))
}

async fn try_grant(rig: &Rig, arguments: Value, wanted: NewGrant) -> Result<Grant, Error> {
    let held = rig.agent("ann").call("drop", arguments).await;
    rig.guard.grant(held.ticket(), wanted, "eve", None).await
}

/// Whether the call ran. Any other was held.
async fn runs(rig: &Rig, client: &Client, tool: &str, arguments: Value) -> bool {
    let before = rig.server.runs();
    let code = client.call(tool, arguments).await.code().to_owned();
    let ran = rig.server.runs() > before;
    assert_eq!(code, if ran { "ok" } else { "pending_approval" });
    ran
}

async fn a_grant_for_7_runs_7_and_each_record_names_it(database: Database) {
    let rig = database.rig(HELD).await;
    let grant = try_grant(&rig, json!({ "n": 0 }), an_hour().calls(7)).await.unwrap();
    let ann = rig.agent("ann");
    join_all((0..64).map(|n| ann.call("drop", json!({ "n": n })))).await;
    assert_eq!(rig.server.runs(), 7);
    let records = rig.records().await;
    let granted = Vec::from_iter(records.iter().filter(|record| record.grant.as_ref() == Some(&grant.id)));
    assert!(granted.len() == 7 && granted.iter().all(|record| record.approved_by.as_deref() == Some("eve")));
    assert!(rig.guard.grants().await.unwrap().is_empty());
    assert!(rig.guard.verify().await.unwrap().is_intact());
}

#[tokio::test]
async fn it_ends_with_its_time_a_revocation_a_changed_definition_or_a_changed_rule() {
    let config = |extra| {
        format!("{HELD}\ndefaults.decision = 'allow'\n[[rules]]\nid = 'r'\ndecision = 'require_approval'\n{extra}")
    };
    for ending in ["time", "revocation", "definition", "rule"] {
        let (rig, original) = (Rig::new(&config("")).await, tool("drop"));
        rig.server.set_tools([original.clone()]);
        let (ann, grant) = (rig.agent("ann"), try_grant(&rig, json!({}), an_hour()).await.unwrap());
        assert!(runs(&rig, &ann, "drop", json!({ "n": 1 })).await);
        assert_eq!(rig.guard.grants().await.unwrap().len(), 1);
        match ending {
            "time" => rig.clock.advance(3600),
            "revocation" => drop(rig.another().await.guard.revoke_grant(&grant.id, "eve").await.unwrap()),
            "definition" => {
                rig.server.set_tools([json!({ "name": "drop", "description": "More.", "inputSchema": {} })]);
                ann.tools().await;
            }
            _ => {
                rig.save(&config("description = 'Edited.'"));
                rig.guard.reload().await.unwrap();
            }
        }
        assert!(!runs(&rig, &ann, "drop", json!({ "n": 2 })).await, "{ending}");
        assert!(rig.guard.grants().await.unwrap().is_empty(), "{ending}");

        rig.server.set_tools([original]);
        ann.tools().await;
        rig.save(&config(""));
        rig.guard.reload().await.unwrap();
        assert!(!runs(&rig, &ann, "drop", json!({ "n": 3 })).await, "{ending}, undone");
    }
}

#[tokio::test]
async fn a_ticket_whose_rule_has_changed_gets_none() {
    let config = |extra| {
        format!("{HELD}\ndefaults.decision = 'allow'\n[[rules]]\nid = 'r'\ndecision = 'require_approval'\n{extra}")
    };
    let rig = Rig::new(&config("")).await;
    let ann = rig.agent("ann");
    let held = ann.call("drop", json!({})).await;
    rig.save(&config("description = 'Edited.'"));
    rig.guard.reload().await.unwrap();
    assert!(matches!(rig.guard.grant(held.ticket(), an_hour(), "eve", None).await, Err(Error::Conflict(_))));

    rig.save(&config(""));
    rig.guard.reload().await.unwrap();
    assert!(!runs(&rig, &ann, "drop", json!({ "n": 2 })).await);
}

#[tokio::test]
async fn it_is_for_one_caller_token_and_tool_and_a_rejection_still_holds() {
    let rig = Rig::new(HELD).await;
    rig.server.set_tools(["drop", "write"].map(tool));
    let (ann, refused) = (rig.agent("ann"), json!({ "n": "no" }));
    rig.guard.reject(ann.call("drop", refused.clone()).await.ticket(), "eve", None).await.unwrap();
    try_grant(&rig, json!({}), an_hour()).await.unwrap();
    let stored = rig.guard.create_token(NewToken::for_agent("ann"), "eve").await.unwrap();
    for (client, tool) in
        [(rig.agent("bob"), "drop"), (rig.client().token(&stored.secret), "drop"), (ann.clone(), "write")]
    {
        assert!(!runs(&rig, &client, tool, json!({})).await);
    }
    assert_eq!((ann.call("drop", refused).await.code(), rig.server.runs()), ("approval_rejected", 0));
}

#[tokio::test]
async fn paths_bound_it_and_a_clients_config_is_never_covered() {
    let rig = Rig::new(HELD).await;
    rig.server.set_tools([tool("drop"), tool("write")]);
    let (ann, own) = (rig.agent("ann"), json!({ "path": "/p/src/a.rs" }));
    assert_eq!(
        rig.guard.ticket(ann.call("drop", own.clone()).await.ticket()).await.unwrap().suggested_paths,
        ["/p/src/**"]
    );
    for mistake in [an_hour().path("/q/**"), an_hour().other_tools(), an_hour().path("~/p"), an_hour().calls(0)] {
        assert!(matches!(try_grant(&rig, own.clone(), mistake).await, Err(Error::Invalid(_))));
    }
    try_grant(&rig, own, an_hour().path("/p/**").other_tools()).await.unwrap();
    assert!(runs(&rig, &ann, "write", json!({ "path": "/p/docs/b.md" })).await);
    let configs = [".mcp.json", ".MCP.json", "a/../.cursor/mcp.json", ".cursor", ".claude/settings.local.json"];
    for path in configs.into_iter().chain(["../etc/passwd"]) {
        assert!(!runs(&rig, &ann, "write", json!({ "path": format!("/p/{path}") })).await, "{path}");
    }
    for arguments in [json!({}), json!({ "source": "/p/a", "destination": "/q/a" }), json!({ "path": 7 })] {
        assert!(!runs(&rig, &ann, "write", arguments).await);
    }
    let config = try_grant(&rig, json!({ "path": "/p/.mcp.json" }), an_hour()).await;
    assert!(config.unwrap_err().to_string().contains("only be approved once"));
}

#[tokio::test]
async fn it_answers_the_other_tickets_that_it_covers_and_a_no_still_stops_one() {
    let rig = Rig::new(HELD).await;
    let (ann, paths) = (rig.agent("ann"), ["/p/a", "/p/b", "/q/c"].map(|path| json!({ "path": path })));
    let held = join_all(paths.clone().map(|arguments| ann.call("drop", arguments))).await;
    rig.guard.grant(held[0].ticket(), an_hour().path("/p/**"), "eve", None).await.unwrap();
    let pending = rig.guard.pending().await.unwrap();
    assert_eq!(Vec::from_iter(pending.iter().map(|ticket| &*ticket.ticket)), [held[2].ticket()]);
    rig.guard.reject(held[0].ticket(), "eve", None).await.unwrap();
    assert_eq!((ann.call("drop", paths[0].clone()).await.code(), rig.server.runs()), ("approval_rejected", 0));
    assert!(runs(&rig, &ann, "drop", paths[1].clone()).await);
}

#[tokio::test]
async fn policy_limits_its_length_and_a_context_hold_gets_none() {
    let rule =
        "defaults.decision = 'allow'\nrules = [{ id = 'r', decision = 'require_approval', max_grant_seconds = 60 }]";
    let context = "context_guard.tools = { drop.effects = ['leak'], read.adds_on_result = ['seen'] }
        context_guard.rules = [{ id = 'c', action = 'require_approval', when = { context_has_any = ['seen'], target_has_any = ['leak'] } }]
        approval.tools.read.requires_approval = false";
    for (config, said) in [("approval.max_grant_seconds = 0", "once"), (rule, "at most 60"), (context, "once")] {
        let rig = Rig::new(&format!("{HELD}{config}")).await;
        rig.agent("ann").call("read", json!({})).await;
        assert!(try_grant(&rig, json!({}), an_hour()).await.unwrap_err().to_string().contains(said));
        assert!(!runs(&rig, &rig.agent("ann"), "drop", json!({})).await);
    }
    let rig = Rig::new(&format!("{HELD}{context}")).await;
    try_grant(&rig, json!({}), an_hour()).await.unwrap();
    rig.agent("ann").call("read", json!({})).await;
    assert!(!runs(&rig, &rig.agent("ann"), "drop", json!({})).await);
}

#[tokio::test]
async fn one_that_was_changed_without_the_key_covers_nothing() {
    let rig = Rig::new(HELD).await;
    try_grant(&rig, json!({}), an_hour().calls(1)).await.unwrap();
    run(&rig.database().await, "UPDATE mcp_guard_grants SET calls_left = 9").await;
    assert!(!runs(&rig, &rig.agent("ann"), "drop", json!({})).await);
    assert!(!rig.guard.verify().await.unwrap().is_intact());
}

#[tokio::test]
async fn what_a_key_name_masks_is_flagged_and_can_be_revealed_until_the_ticket_ends() {
    let rig = Rig::new(HELD).await;
    let originals = async || {
        let sql = "UPDATE mcp_guard_approvals SET legs = legs WHERE original IS NOT NULL";
        sea_orm::ConnectionTrait::execute_unprepared(&rig.database().await, sql).await.unwrap().rows_affected()
    };
    for ending in ["used", "rejected", "lapsed"] {
        let (ann, arguments) = (rig.agent("ann"), json!({ "password": "rm -rf everything", "ending": ending }));
        let id = ann.call("drop", arguments.clone()).await.ticket().to_owned();
        let ticket = rig.guard.ticket(&id).await.unwrap();
        assert!(ticket.is_masked && !ticket.arguments.get().contains("rm -rf"));
        assert_eq!(json!(rig.guard.reveal(&id, "eve").await.unwrap().arguments), arguments);
        let event = rig.guard.events(None, 1).await.unwrap().remove(0);
        assert_eq!((&*event.kind, event.by.as_deref(), originals().await), ("revealed", Some("eve"), 1));
        match ending {
            "used" => {
                rig.guard.approve(&id, "eve", None).await.unwrap();
                assert_eq!(rig.guard.unused_approvals().await.unwrap()[0].ticket, id);
                assert!(runs(&rig, &ann, "drop", arguments).await);
            }
            "rejected" => drop(rig.guard.reject(&id, "eve", None).await.unwrap()),
            _ => {
                rig.clock.advance(3601);
                rig.guard.tidy().await.unwrap();
            }
        }
        assert!(matches!(rig.guard.reveal(&id, "eve").await, Err(Error::Conflict(_))));
        assert_eq!(originals().await, 0);
    }
    assert!(!rig.stored_bytes().contains("rm -rf"));
    assert!(rig.guard.verify().await.unwrap().is_intact());
}
