//! A config's `[[tests]]`.

use serde::Serialize;
use serde_json::Value;

use super::check::{ask, read_arguments};
use crate::config::Config;
use crate::error::Result;
use crate::guard::Call;
use crate::identity::Caller;
use crate::policy::{Code, Decision, Facts, Trace, Verdict};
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
