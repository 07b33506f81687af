use serde::Serialize;
use serde_json::Value;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::guard::{Call, Guard};
use crate::identity::Caller;
use crate::integrity::INSTRUCTIONS;
use crate::mcp::json::{Document, Strictness};
use crate::policy::{Code, Decision, Facts, Question, TargetKind, Trace, Verdict};
use crate::settings::{RuleDecision, TestSettings};

/// How one of a config's `[[tests]]` went.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TestResult {
    /// The test's `name`, or else its agent and tool.
    pub name: String,
    /// Whether the decision was the expected one.
    pub passed: bool,
    /// What the test expects.
    pub expected: Verdict,
    /// What policy decided.
    pub actual: Decision,
}

/// # Asking without calling
///
/// These use the tool's pin, the caller's labels and the hooks, as a live call would. They spend
/// nothing, record nothing, and don't look at limits or at approvals already given.
impl Guard {
    /// The decision that a call would get, with its trace.
    pub async fn check(&self, mut call: Call) -> Result<Decision> {
        let config = self.config();
        if call.server.is_empty() {
            call.server = match self.find_tool(call.tool()).await {
                Ok(tool) => tool.server,
                Err(Error::NotFound(_)) => config.only_server().into(),
                Err(error) => return Err(error),
            };
        }
        let (server, text) = (self.server(&call.server), call.arguments().to_string());
        let arguments = read_arguments(&text, &config)?;
        let (question, mut facts) = ask(&call, &arguments, &config);
        self.add_labels(&mut facts, call.caller(), &question, &config).await?;
        let pins = server.catalogue.pins().await?;
        facts.add_pin(call.tool(), None, &pins);
        facts.unlisted = pins.get(call.tool()).is_none() && pins.has_any_but(INSTRUCTIONS);
        let mut decision = config.policy().decide(&question, &mut facts, Trace::ON);
        if pins.get(call.tool()).is_none() && !facts.unlisted {
            decision.trace.push(
                "note: the server has not listed its tools yet, so their annotations and pins are unknown".into(),
            );
        }
        self.run_hooks(call.caller(), &question, &mut decision).await;
        Ok(decision)
    }

    /// Whether the call would run at once.
    pub async fn allows(&self, call: Call) -> Result<bool> {
        Ok(self.check(call).await?.is_allowed())
    }

    /// Whether the call would be refused or held.
    pub async fn denies(&self, call: Call) -> Result<bool> {
        Ok(!self.allows(call).await?)
    }

    /// For `?`: the decision is the error unless the call would run at once. Doubt is a denial too.
    pub async fn authorize(&self, call: Call) -> Result<(), Box<Decision>> {
        let decision =
            self.check(call).await.unwrap_or_else(|error| Decision::deny(Code::Unavailable, error.to_string()));
        if decision.is_allowed() { Ok(()) } else { Err(decision.into()) }
    }
}

impl Config {
    /// Runs the config's `[[tests]]`. They need no database, so they know of no annotations or pins.
    pub fn run_tests(&self) -> Vec<TestResult> {
        let run = |test: &TestSettings| {
            let actual = self.decide_test(test).unwrap_or_else(|error| Decision::deny(Code::Denied, error.to_string()));
            let expected = match test.expect {
                RuleDecision::Allow => Verdict::Allow,
                RuleDecision::AllowWithTransform => Verdict::AllowWithTransform,
                RuleDecision::RequireApproval => Verdict::RequireApproval,
                RuleDecision::Deny => Verdict::Deny,
            };
            let unnamed =
                || format!("{} calls {}", test.agent.as_deref().unwrap_or("an unidentified caller"), test.tool);
            TestResult {
                name: test.name.clone().unwrap_or_else(unnamed),
                passed: actual.verdict == expected,
                expected,
                actual,
            }
        };
        self.settings().tests.iter().map(run).collect()
    }

    /// The server that a tool's bare name means.
    pub(super) fn only_server(&self) -> &str {
        let upstreams = &self.settings().upstreams;
        upstreams.keys().next().filter(|_| upstreams.len() == 1).unwrap_or(&self.settings().server)
    }

    fn decide_test(&self, test: &TestSettings) -> Result<Decision> {
        let caller = test.agent.as_ref().map_or_else(|| self.credentials().stranger(), Caller::new);
        let mut call = Call::by(caller.with_claims(test.claims.clone()), &test.tool);
        if call.server.is_empty() {
            call.server = self.only_server().into();
        }
        let text = Value::Object(test.args.clone()).to_string();
        let arguments = read_arguments(&text, self)?;
        let (question, facts) = ask(&call, &arguments, self);
        Ok(self.policy().decide(&question, &mut Facts { labels: test.labels.clone(), ..facts }, Trace::ON))
    }
}

fn read_arguments<'a>(text: &'a str, config: &Config) -> Result<Document<'a>> {
    let document = Document::parse(text, Strictness::request(config.settings().limits.max_depth));
    match document.map_err(|error| Error::Invalid(format!("the arguments would be refused: {error}")))? {
        document if document.root().is_object() => Ok(document),
        _ => Err(Error::Invalid("the arguments must be a JSON object".into())),
    }
}

fn ask<'a>(call: &'a Call, arguments: &'a Document<'a>, config: &Config) -> (Question<'a>, Facts) {
    let (agent, claims, arguments) = (call.caller().agent(), call.caller().claims(), Some(arguments.root()));
    let question =
        Question { agent, claims, server: call.server(), kind: TargetKind::Tool, name: call.tool(), arguments };
    let mut facts = Facts::of(call.caller(), config.settings().upstreams.contains_key(call.server()));
    facts.inspect_arguments(&question, config);
    (question, facts)
}
