//! Every cut of a config that has every kind of section.

use std::collections::BTreeSet;

use super::{Arrival, Versions};
use crate::config::Config;
use crate::config::source::Source;
use crate::mcp::json::{Document, Strictness};
use crate::policy::pattern::Name;
use crate::policy::{Facts, Question, TargetKind, Trace, Trust, Verdict};
use crate::settings::{OutputMode, Retention, Unidentified};

const TOML: &str = r#"unidentified_callers = "allow"
unguarded_paths = ["/health"]
defaults.decision = "allow"
[agents.a]
token = "token-of-a"
allow = ["read", "drop", "send", "pay", "log", "fetch", "post"]
deny = ["drop"]
[agents.b]
allow = ["*"]
mode = "read-only"
[jwt]
issuer = "https://id.example"
audience = "guard"
jwks_url = "https://id.example/keys"
agent_claim = "azp"
[tools]
"*".allow_secrets = ["*"]
read.allow_secrets = []
[rate_limits.default]
per = "minute"
limit = 100
[rate_limits.tools]
pay = { limit = 2, per = "day" }
[approval.tools]
send.requires_approval = true
pay.requires_approval = true
[[rules]]
id = "large"
tools = ["pay"]
decision = "require_approval"
approval_ttl_seconds = 120
when = "args.amount > 500"
[[rules]]
id = "mask"
decision = "allow_with_transform"
redact = ["amount"]
tools = ["log"]
[context_guard]
ttl_seconds = 3600
tools.fetch.adds_on_result = ["web"]
tools.post.effects = ["out"]
[[context_guard.rules]]
id = "leak"
action = "deny"
when = { context_has_any = ["web"], target_has_any = ["out"] }
[output_security]
mode = "block"
patterns.badge = "B-[0-9]{4}"
pii = ["email"]
[tool_integrity]
mode = "explicit"
[upstreams.up]
command = "server"
args = ["/srv", "--read-only"]
env.SAFE = "yes"
[limits]
max_request_bytes = 1000
[audit]
store_arguments = false
retention_days = 365
"#;

const YAML: &str = r#"unidentified_callers: allow
unguarded_paths:
- /health
defaults: {decision: allow}
agents:
  a:
    token: token-of-a
    allow: [read, drop, send, pay, log, fetch, post]
    deny:
    - drop
  b: {allow: ["*"], mode: read-only}
jwt:
  issuer: https://id.example
  audience: guard
  jwks_url: https://id.example/k
  agent_claim: azp
tools:
  "*": {allow_secrets: ["*"]}
  read: {allow_secrets: []}
rate_limits:
  default:
    per: minute
    limit: 100
  tools: {pay: {limit: 2, per: day}}
approval:
  tools:
    send: {requires_approval: true}
    pay: {requires_approval: true}
rules:
- id: large
  tools: [pay]
  decision: require_approval
  approval_ttl_seconds: 120
  when: >
    args.amount > 5000
    || args.amount > 500
- {id: mask, decision: allow_with_transform, redact: [amount], tools: [log]}
context_guard:
  ttl_seconds: 3600
  tools: {fetch: {adds_on_result: [web]}, post: {effects: [out]}}
  rules:
  - {id: leak, action: deny, when: {context_has_any: [web], target_has_any: [out]}}
output_security:
  mode: block
  patterns:
    badge: B-[0-9]{4}
  pii: [email]
tool_integrity: {mode: explicit}
upstreams:
  up:
    command: server
    args:
    - /srv
    - --read-only
    env: {SAFE: "yes"}
limits:
  max_request_bytes: 1000
audit:
  store_arguments: false
  retention_days: 365
"#;

/// Each thing that this config refuses, holds, masks or keeps.
fn protections(config: &Config, whole: &Config) -> BTreeSet<String> {
    let (policy, settings, mut found) = (config.policy(), config.settings(), BTreeSet::new());
    let arguments = Document::parse(r#"{"amount":900}"#, Strictness::STORED).unwrap();
    let tools = ["read", "drop", "send", "pay", "log", "fetch", "post", "other"];
    for (agent, name) in ["a", "b", "c"].into_iter().flat_map(|agent| tools.map(|tool| (agent, tool))) {
        let (kind, arguments) = (TargetKind::Tool, Some(arguments.root()));
        let question = Question { agent: Some(agent), claims: None, server: "up", kind, name, arguments };
        let facts = Facts { upstream: true, trust: Trust::Reviewed, labels: vec!["web".into()], ..Facts::default() };
        let decide = |config: &Config| config.policy().decide(&question, &mut facts.clone(), Trace::OFF);
        let limit = |config: &Config| config.policy().limit_on(&question, &facts).map(|(limit, _)| limit);
        let (decision, wanted) = (decide(config), decide(whole));
        let is_as_strict = decision.verdict >= wanted.verdict
            && wanted.requirements.iter().all(|requirement| decision.requirements.contains(requirement))
            && wanted.redact.iter().all(|field| decision.redact.contains(field))
            && wanted.approval_ttl_seconds.is_none_or(|most| decision.approval_ttl_seconds.is_some_and(|s| s <= most))
            && limit(config)
                .zip(limit(whole))
                .is_some_and(|(ours, its)| ours.limit <= its.limit && ours.per == its.per);
        found.extend((decision.verdict == Verdict::Deny || is_as_strict).then(|| format!("{agent} calls {name}")));
    }
    let token = |config: &Config| config.settings().agents.get("a").and_then(|agent| agent.token.clone());
    let tool = |name| Name { server: "up", name };
    let others = [
        ("enforced", settings.enforces()),
        ("token", token(config).is_none() || token(config) == token(whole)),
        ("jwt", settings.jwt.is_none() || settings.jwt == whole.settings().jwt),
        ("credentials", config.credentials().are_required()),
        ("strangers", settings.unidentified_callers == Unidentified::Deny || token(config) == token(whole)),
        ("paths", settings.unguarded_paths.iter().all(|path| path == "/health")),
        ("label", policy.context.labels_added_by(TargetKind::Tool, tool("fetch")).any(|label| label == "web")),
        ("label's lifetime", settings.context_guard.ttl_seconds.is_none_or(|seconds| seconds >= 3600)),
        ("watched", policy.context.is_in_use() && policy.context.watches(tool("post"))),
        ("pins", policy.is_quarantined(&Facts { upstream: true, trust: Trust::FirstUse, ..Facts::default() })),
        ("output", settings.output_security.mode == OutputMode::Block),
        ("pattern", !config.redactor().text("B-1234").contains('4')),
        ("personal data", !config.redactor().text("ana@example.com").contains("ana")),
        ("own secret", config.redactor().text("token-of-a") != "token-of-a"),
        ("exemption", config.redactor().exemptions(tool("read")).is_none() || settings.tools == whole.settings().tools),
        ("upstream", settings.upstreams.is_empty() || settings.upstreams == whole.settings().upstreams),
        ("size", settings.limits.max_request_bytes <= 1000),
        ("arguments", !settings.audit.store_arguments),
        ("retention", matches!(settings.audit.retention_days, Retention::Days(days) if days.get() >= 365)),
    ];
    found.extend(others.into_iter().filter(|(_, holds)| *holds).map(|(name, _)| name.to_owned()));
    found
}

fn check_every_cut(file_name: &str, running: &str, saved: &str) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(file_name);
    let write = |text: &str| std::fs::write(&file, text).map(|()| Source::read(&file).unwrap()).unwrap();
    let load = |text| Config::from_source(write(text), crate::config::Needs::ALL).unwrap();
    let (versions, whole) = (Versions::of(&load(running)).unwrap(), load(saved));
    let (wanted, mut valid_cuts) = (protections(&whole, &whole), 0);
    assert_eq!(wanted.len(), 24 + 19);
    for cut in (0..saved.len()).map(|length| &saved[..length]) {
        let Ok((after, config)) = versions.after(write(cut), Arrival::InPlace) else { continue };
        let lost = &wanted - &protections(&config, &whole);
        assert!(lost.is_empty(), "{lost:?} after\n{cut}");
        valid_cuts += 1;
        if valid_cuts % 10 == 0 {
            let (mended, config) = after.after(write(saved), Arrival::InPlace).unwrap();
            assert!(mended.is_confirmed() && config.digest() == whole.digest(), "{cut}");
        }
    }
    assert!(valid_cuts > 50);
}

/// The running config is the saved one before an edit that changes values and adds an item.
fn before_edit(saved: &str) -> String {
    let changed = saved.replace("365", "500").replace("= 100\n", "= 70\n").replace(": 100\n", ": 70\n");
    changed.replace("\"read\", ", "").replace("[read, ", "[")
}

#[test]
fn no_cut_of_toml_lets_more_through() {
    check_every_cut("guard.toml", TOML, TOML);
}

#[test]
fn no_cut_of_yaml_lets_more_through() {
    check_every_cut("guard.yaml", YAML, YAML);
}

#[test]
fn no_cut_of_edited_toml_lets_more_through() {
    check_every_cut("guard.toml", &before_edit(TOML), TOML);
}

#[test]
fn no_cut_of_edited_yaml_lets_more_through() {
    check_every_cut("guard.yaml", &before_edit(YAML), YAML);
}
