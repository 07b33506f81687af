//! Trying a policy before it bites: replay, drafts, shadow mode and reload.

use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::{Value, json};
use tower_mcp_guard::{Code, Config, Query, Status, Verdict};

use crate::rig::*;

const POLICY: &str = r#"
audit.max_arguments_length = 100
defaults.decision = "deny"

[agents]
a = { token = "token-of-a", allow = ["*"], resources = ["docs://*"] }
b = { token = "token-of-b", allow = ["*"], mode = "read-only" }

[[rules]]
id = "no-keys"
contains_secrets = true
decision = "deny"

[[rules]]
id = "weak"
when = "has(args.password) && size(args.password) < 5"
decision = "require_approval"

[[rules]]
id = "project"
paths = ["/project/**"]
decision = "allow"
"#;

fn arguments() -> impl Strategy<Value = Value> {
    let path = prop_oneof![
        Just(json!("/project/a")),
        Just(json!("/project/../etc")),
        Just(json!(7)),
        Just(json!(format!("/project/{}", "x".repeat(200))))
    ];
    let password =
        prop_oneof![Just(json!("abc")), Just(json!("long enough")), Just(json!(fake_key(1))), Just(json!(null))];
    (path, password).prop_map(|(path, password)| json!({ "password": password, "path": path }))
}

fn calls() -> impl Strategy<Value = Vec<(&'static str, &'static str, Value)>> {
    let (agents, tools) = (
        prop::sample::select(&["a", "b"][..]),
        prop::sample::select(&["read", "drop", "a:b", "*", "${x}", "unknown"][..]),
    );
    prop::collection::vec((agents, tools, arguments()), 20..60)
}

async fn make(calls: &[(&str, &str, Value)]) -> Rig {
    let rig = Rig::new(POLICY).await;
    rig.server.set_tools([read_only_tool("read"), tool("drop"), tool("a:b"), tool("*"), tool("${x}")]);
    rig.agent("a").request("resources/read", json!({ "uri": "docs://1" })).await;
    for (agent, tool, arguments) in calls {
        rig.agent(agent).call(tool, arguments.clone()).await;
    }
    rig
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn replay_under_the_same_rules_changes_nothing(calls in calls()) {
        block_on(async {
            let rig = make(&calls).await;
            let requests = rig.server.requests();
            let reworded = Config::from_toml(&POLICY.replace("id = \"weak\"", "id = \"short\"")).unwrap();
            for policy in [None, Some(&reworded)] {
                let report = rig.guard.replay_all(&Query::new(), policy, "op", |_| {}).await.unwrap();
                assert_eq!((report.calls, report.changed, report.uncertain), (calls.len() as u64 + 1, 0, 0));
            }
            assert_eq!(rig.server.requests(), requests);
        });
    }

    #[test]
    fn a_draft_allows_exactly_what_each_agent_used(calls in calls()) {
        block_on(async {
            let rig = make(&calls).await;
            let ran = rig.guard.calls(&Query::new().status(Status::Allowed)).await.unwrap();
            let used: BTreeSet<_> = ran.into_iter().map(|call| (call.agent.unwrap(), call.tool.unwrap())).collect();
            let draft = rig.guard.suggest_policy(&Query::new()).await.unwrap();
            for (agent, tool, _) in calls.iter().filter(|(agent, ..)| draft.contains(&format!("[agents.{agent}]"))) {
                let test = format!("[[tests]]\nagent = '{agent}'\ntool = 'default:{}'\nexpect = 'allow'", tool.replace("${", "$${"));
                let is_allowed = Config::from_toml(&format!("{draft}\n{test}")).unwrap().run_tests()[0].passed;
                assert_eq!(is_allowed, *tool != "*" && used.contains(&(agent.to_string(), tool.to_string())), "{agent} {tool}\n{draft}");
            }
        });
    }
}

#[tokio::test]
async fn replay_shows_what_a_candidate_would_change_and_where_it_cannot_be_sure() {
    let call = |path| ("a", "read", json!({ "path": path, "password": "long enough" }));
    let rig = make(&[call("/project/src/a"), call("/project/b"), call("/project/c"), call("/etc")]).await;
    let narrower = Config::from_toml(&POLICY.replace("/project/**", "/project/src/**")).unwrap();
    let report = rig.guard.replay_all(&Query::new().tool("read"), Some(&narrower), "op", |_| {}).await.unwrap();
    assert_eq!((report.calls, report.changed, report.changes[0].calls), (4, 2, 2));
    assert_eq!(
        (report.changes[0].original.verdict, report.changes[0].current.verdict),
        (Verdict::Allow, Verdict::Deny)
    );

    let on_redacted = Config::from_toml(&POLICY.replace("< 5", "< 11")).unwrap();
    let replayed = rig.guard.replay(report.changes[0].example, Some(&on_redacted), "op").await.unwrap();
    assert!(replayed.uncertain && !replayed.executed && !replayed.current.trace.is_empty());
    assert_eq!((rig.server.runs(), rig.guard.pending().await.unwrap().len()), (3, 0));
}

#[tokio::test]
async fn a_rule_on_arguments_hides_no_tool() {
    let rules = "defaults.decision = 'deny'\nrules = [{ id = 'one', tools = ['read'], when = 'args.a == 1', decision = 'allow' }]";
    let rig = Rig::new(rules).await;
    assert_eq!(rig.client().tools().await, ["read"]);
    assert_eq!((rig.client().call("read", json!({ "a": 2 })).await.code(), rig.server.runs()), ("rule", 0));
    assert_eq!(rig.client().call("read", json!({ "a": 1 })).await.code(), "ok");
}

#[tokio::test]
async fn shadow_mode_records_what_would_have_happened_and_lets_it_run() {
    let rig =
        Rig::new(&format!("mode = 'shadow'\nrate_limits.default = {{ limit = 1, per = 'minute' }}\n{POLICY}")).await;
    let fine = json!({ "path": "/project/a" });
    for (agent, tool, arguments) in
        [("b", "drop", &fine), ("a", "drop", &json!({ "password": "a" })), ("a", "read", &fine), ("a", "read", &fine)]
    {
        assert_eq!(rig.agent(agent).call(tool, arguments.clone()).await.code(), "ok");
    }
    let shadowed = rig.guard.calls(&Query::new().shadowed().status(Status::Allowed).oldest_first()).await.unwrap();
    let codes: Vec<_> = shadowed.iter().map(|record| record.code.unwrap()).collect();
    assert_eq!(codes, [Code::ReadOnly, Code::PendingApproval, Code::RateLimited]);
    assert_eq!((rig.agent("b").tools().await.len(), rig.guard.pending().await.unwrap().len()), (2, 0));

    assert_eq!(rig.client().call("read", json!({})).await.status, 401);
    assert_eq!(rig.agent("b").call("drop", json!({ "path": rig.path("mcp-guard.key") })).await.code(), "denied");
    assert_eq!(rig.server.runs(), 4);
}

#[tokio::test]
async fn a_saved_file_is_taken_up_and_clients_are_told() {
    let rig = Rig::new(POLICY).await;
    let (client, feed) = (rig.agent("a").session().await, rig.server.feed("GET"));
    let mut stream = client.get_stream().await;
    feed.bytes(": open\n\n");
    stream.event().await;

    rig.save(&POLICY.replace("resources =", "deny = ['drop'], resources ="));
    assert_eq!(stream.message().await["method"], "notifications/tools/list_changed");
    assert_eq!((client.call("drop", json!({ "path": "/project/a" })).await.code(), rig.server.runs()), ("denied", 0));
    assert_eq!(rig.records().await[0].policy_digest, rig.guard.config().digest());

    rig.save(&POLICY.replace("token-of-a", "another-token"));
    assert_eq!(stream.event().await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn reloading_under_load_drops_no_call() {
    let rig = Rig::new(POLICY).await;
    let callers: Vec<_> = (0..8)
        .map(|_| rig.agent("a"))
        .map(|client| {
            tokio::spawn(async move {
                for _ in 0..50 {
                    assert_eq!(client.call("read", json!({ "path": "/project/a" })).await.code(), "ok");
                }
            })
        })
        .collect();
    for version in (0..).take_while(|_| !callers.iter().all(|caller| caller.is_finished())) {
        rig.save(&POLICY.replace("weak", &format!("weak-{version}")));
        rig.guard.reload().await.unwrap();
    }
    futures_util::future::try_join_all(callers).await.unwrap();
    assert_eq!((rig.server.runs(), rig.records().await.len()), (400, 400));
}
