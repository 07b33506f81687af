mod commands;
mod hosts;
#[cfg(unix)]
mod links;
mod mistakes;
mod paths;
mod replay;
mod when;

use serde_json::json;

use super::*;
use crate::mcp::json::{Document, Strictness};

const OWN_FILES: [&str; 3] = ["/srv/app/guard/config.toml", "/srv/app/guard/mcp-guard.key", "/srv/data/mcp-guard.db"];

struct Policy(Rules);

fn compile(toml: &str) -> (Rules, Vec<String>) {
    let mut problems = Problems::default();
    let rules = Rules::compile(&toml::from_str(toml).unwrap(), &OWN_FILES.map(PathBuf::from), &mut problems);
    (rules, problems.0.iter().map(|problem| format!("{}: {}", problem.at, problem.message)).collect())
}

fn with_call<T>(agent: Option<&str>, tool: &str, args: &Value, run: impl FnOnce(&RuleCall<'_>) -> T) -> T {
    let text = args.to_string();
    let document = Document::parse(&text, Strictness::STORED).unwrap();
    let claims = json!({"groups": ["staff"], "level": 3});
    let (server, name) = tool.split_once(':').unwrap_or(("default", tool));
    run(&RuleCall {
        agent,
        tool: Name { server, name },
        args: Some(document.root()),
        claims: claims.as_object(),
        contains_secrets: text.contains("SECRET"),
    })
}

/// The rule's id, `default`, `own file`, or `unreadable` and the reason.
fn outcome(ruling: Ruling<'_>) -> String {
    match ruling {
        Ruling::Default => "default".into(),
        Ruling::Matched(rule) => rule.id.clone(),
        Ruling::Unreadable { reason, .. } => format!("unreadable: {reason}"),
        Ruling::OwnFile => "own file".into(),
    }
}

impl Policy {
    fn new(toml: &str) -> Self {
        let (rules, problems) = compile(&format!("defaults.decision = 'deny'\n{toml}"));
        assert_eq!(problems, [""; 0]);
        Self(rules)
    }

    /// One rule whose id is its decision, and whatever follows it.
    fn of(decision: &str, rest: &str) -> Self {
        Self::new(&format!("[[rules]]\nid = '{decision}'\ndecision = '{decision}'\n{rest}"))
    }

    fn call(&self, agent: Option<&str>, tool: &str, args: &Value) -> String {
        with_call(agent, tool, args, |call| outcome(self.0.evaluate(call, &mut Evidence::default(), None)))
    }

    fn on(&self, args: Value) -> String {
        self.call(None, "files:move_file", &args)
    }

    #[track_caller]
    fn expect(&self, expected: &str, calls: impl IntoIterator<Item = Value>) {
        for args in calls {
            let outcome = self.on(args.clone());
            assert!(outcome.starts_with(expected), "{args}: expected {expected}, got {outcome}");
        }
    }

    #[track_caller]
    fn expect_for(&self, expected: &str, key: &str, values: &[&str]) {
        self.expect(expected, values.iter().map(|value| json!({key: value})));
    }
}

const ORDERED: &str = "rules = [
    { id = 'no-keys', contains_secrets = true, decision = 'deny' },
    { id = 'bots', agents = ['bot-*'], tools = ['orders.*'], decision = 'deny' },
    { id = 'refunds', tools = ['shop:orders.refund'], when = 'args.amount > 500', decision = 'require_approval' },
    { id = 'orders', agents = ['*'], tools = ['orders.get', 'orders.refund'], decision = 'allow' },
]";

#[test]
fn the_first_match_wins() {
    let policy = Policy::new(ORDERED);
    assert_eq!(policy.call(Some("bot-1"), "orders.get", &json!({"note": "SECRET"})), "no-keys");
    assert_eq!(policy.call(Some("bot-1"), "orders.get", &json!({})), "bots");
    assert_eq!(policy.call(Some("ann"), "shop:orders.refund", &json!({"amount": 501})), "refunds");
    assert_eq!(policy.call(Some("ann"), "other:orders.refund", &json!({"amount": 501})), "orders");
    assert_eq!(policy.call(None, "orders.get", &json!({})), "orders");
    assert_eq!(policy.call(Some("ann"), "orders.delete", &json!({})), "default");
}

#[test]
fn a_trace_says_why_and_quotes_nothing() {
    let (policy, mut trace) = (Policy::new(ORDERED), Vec::new());
    with_call(Some("ann"), "shop:orders.refund", &json!({"amount": 77}), |call| {
        policy.0.evaluate(call, &mut Evidence::default(), Some(&mut trace));
    });
    assert_eq!(
        trace,
        [
            "rule `no-keys` does not match: the arguments hold no secret",
            "rule `refunds` does not match: its `when` is false",
            "rule `orders` matches"
        ]
    );
}

#[test]
fn only_a_tool_that_is_always_denied_is_hidden() {
    let policy = Policy::new(ORDERED);
    let could_allow = |agent, name| policy.0.could_allow(Some(agent), Name { server: "shop", name });
    assert!(could_allow("ann", "orders.get") && could_allow("ann", "orders.refund"));
    assert!(!could_allow("bot-1", "orders.get") && !could_allow("ann", "orders.delete"));
    assert!(compile("").0.could_allow(None, Name { server: "shop", name: "anything" }));
    assert!(Policy::of("allow", "when = 'args.a == 1'").0.could_allow(None, Name { server: "shop", name: "read" }));
}

#[test]
fn a_call_meets_only_the_rules_for_its_tool_and_agent() {
    let rule = |n| format!("[[rules]]\nid='r{n}'\nagents=['a{}']\ntools=['t{}.*']\ndecision='allow'\n", n % 40, n / 40);
    let policy = Policy::new(&(0..1000).map(rule).collect::<String>());
    assert_eq!(policy.0.index.candidates(Some("a7"), Name { server: "s", name: "t11.get" }), [447]);
}

#[test]
fn conditions_outside_a_rule_read_as_an_allowing_rule_does() {
    let (rules, mut problems) = (compile("").0, Problems::default());
    let known = ArgumentConditions { hosts: Some(vec!["example.com".into()]), ..ArgumentConditions::default() };
    let known = rules.compile_conditions(&known, &KeyPath::default(), &mut problems);
    let holds = |args| with_call(None, "send", &args, |call| rules.holds(&known, call, &mut Evidence::default()));
    assert_eq!(holds(json!({"url": "https://example.com/a"})), Ok(true));
    assert_eq!(holds(json!({"urls": ["https://example.com/a", "https://other.test"]})), Ok(false));
    assert_eq!(holds(json!({})), Ok(false));
    assert!(holds(json!({"url": 7})).is_err());
    assert_eq!(problems.0, []);
}

#[test]
fn values_are_found_by_their_usual_names_at_any_depth() {
    let policy = Policy::of("deny", "paths = ['/etc/**']");
    let keys = ["path", "paths", "source", "destination", "filePath", "repo_path", "REPOPATH", "outfile", "cwd"];
    policy.expect("deny", keys.map(|key| json!({key: "/etc/passwd"})));
    policy.expect(
        "deny",
        [
            json!({"paths": ["/tmp/a", "/etc/passwd"]}),
            json!({"steps": [{"options": {"path": "/etc/passwd"}}]}),
            json!({"files": [{"path": "/etc/passwd", "content": "x"}]}),
            json!({"url": "file:///etc/passwd"}),
        ],
    );
    policy.expect(
        "default",
        [
            json!({"xpath": "/etc/a", "profile": "a", "data_source": "a", "pattern": "/etc/*", "url": "https://a.test"}),
            json!({"path": null, "max_files": 3, "is_directory": true}),
            json!({"path": "/tmp/a.json", "content": r#"{"path": "/etc/passwd"}"#}),
        ],
    );
}

#[test]
fn what_servers_could_coerce_or_misread_is_refused() {
    for decision in ["allow", "deny"] {
        Policy::of(decision, "paths = ['/project/**']").expect(
            "unreadable",
            [
                json!({"path": 7}),
                json!({"file_path": true}),
                json!({"repo_path": 7}),
                json!({"path": {"path": "/project/a"}}),
                json!({"paths": ["/project/a", ["/etc"]]}),
                json!({"paths": ["/project/a", null]}),
                json!({"files": [{"name": "/etc"}]}),
                json!({"paths": r#" ["/etc/passwd"]"#}),
                json!({"path": "/project/a", "options": r#"{"p\u0061th": "/etc"}"#}),
                json!({"path": "/project/a", "options": r#"{"path": "/etc", "n": NaN}"#}),
                json!({"path": "/project/a", "Path": "/project/b"}),
                json!({"paths": vec!["/project/a"; 30_000]}),
                json!({"PATH": "/project/a"}),
                json!({"pathſ": ["/project/a"]}),
            ],
        );
    }
}

#[test]
fn a_reason_quotes_neither_the_value_nor_the_key() {
    assert_eq!(
        Policy::of("allow", "paths = ['/project/**']").on(json!({"hunter2_path": "/hunter2\n"})),
        "unreadable: the argument `*path` can't be read as a path: it has a control character"
    );
}

#[test]
fn names_under_tools_replace_the_usual_ones() {
    let policy = Policy::of("allow", "paths = ['/project/**']\n[tools.'move_*']\npath_args = ['from', 'options.to']");
    policy.expect("allow", [json!({"from": "/project/a", "options": {"to": "/project/b"}, "source": "web"})]);
    policy.expect("default", [json!({"from": "/project/a", "options": {"to": "/etc"}}), json!({"path": "/project/a"})]);
    policy.expect("unreadable", [json!({"from": "/project/a", "To": "/project/b"})]);
    assert_eq!(policy.call(None, "read", &json!({"path": "/project/a", "from": "/etc"})), "allow");
}

#[test]
fn the_guards_own_files_are_refused_with_no_rules() {
    let policy = Policy::new("");
    let spellings = [
        "/srv/app/guard/config.toml",
        "/srv/app/x/../guard//./MCP-Guard.key",
        "/srv/app/guard/mcp-guard.\u{212a}ey",
        "/srv/app/guard/mcp%2Dguard.key",
        "/srv/app/guard/mcp-guard.key\0.txt",
        "/srv/data/mcp-guard.db-wal",
        "file:///srv/data/mcp-guard.db",
        "file:///srv/data/mcp-gu\tard.db",
        "/proc/self/cwd/mcp-guard.db",
        "guard/config.toml",
        "../guard/config.toml",
        "~/config.toml",
    ];
    policy.expect_for("own file", "path", &spellings);
    policy.expect_for("own file", "source", &["/srv/app/guard", "/srv", "app/guard", "~/guard"]);
    policy.expect(
        "own file",
        [
            json!({"database": "/srv/data/mcp-guard.db"}),
            json!({"url": "file:///srv/data/mcp-guard.db"}),
            json!({"paths": r#"["/srv/data/mcp-guard\u002edb"]"#}),
            json!({"command": "mcp-guard --config=/srv/app/guard/config.toml approve x"}),
            json!({"command": "cat", "args": ["mcp-guard.key"]}),
        ],
    );
    policy.expect_for(
        "default",
        "path",
        &["/srv/app/guard", "/other/config.toml", "web/config.toml", "my-config.toml"],
    );
    policy.expect_for("default", "content", &["see /srv/app/guard/config.toml", "config.toml"]);
    assert_eq!(policy.call(None, "track_event", &json!({"source": "app"})), "default");
}
