//! A stricter policy is tried on recorded calls. Replay shows what it would change, and runs no tool.
//!
//! ```sh
//! cargo run --example replay
//! ```

mod support;

use rmcp::{tool, tool_router};
use serde_json::json;
use support::{Result, Runs, connect, open_guard};
use tower_mcp_guard::{Config, Query, Verdict};

const CANDIDATE: &str = r#"
defaults.decision = "allow"

[[rules]]
id = "large-refunds"
tools = ["refund"]
when = "args.amount > 500"
decision = "deny"
"#;

#[tokio::main]
async fn main() -> Result {
    let (folder, refunds) = (tempfile::tempdir()?, Runs::default());
    let guard = open_guard(&folder, "version = 1").await?;
    let agent = connect(&guard, Shop(refunds.clone()), None).await?;

    println!("With no rules, every refund runs.");
    for amount in [40, 900, 15] {
        agent.call("refund", json!({ "amount": amount })).await?.expect("ok");
    }
    refunds.expect(3);

    println!("\nReplayed under the same policy, nothing changes.");
    let report = guard.replay_all(&Query::new(), None, "operator", |_| {}).await?;
    println!("  {} of {} calls would change.", report.changed, report.calls);
    assert_eq!((report.changed, report.calls), (0, 3));

    println!("\nReplayed under a candidate that caps refunds, one call does.");
    let candidate = Config::from_toml(CANDIDATE)?;
    let report = guard.replay_all(&Query::new(), Some(&candidate), "operator", |_| {}).await?;
    println!("  {} of {} calls would change.", report.changed, report.calls);
    assert_eq!((report.changed, report.calls), (1, 3));

    let id = report.changes[0].example;
    let (call, replayed) = (guard.call(id).await?, guard.replay(id, Some(&candidate), "operator").await?);
    let arguments = call.arguments.expect("arguments are stored by default");
    println!("  refund {arguments} was {}. Now: {}", call.status, replayed.current);
    assert_eq!(arguments.get(), r#"{"amount":900}"#);
    assert_eq!((replayed.original.verdict, replayed.current.verdict), (Verdict::Allow, Verdict::Deny));
    refunds.expect(3);
    Ok(guard.close().await?)
}

#[derive(Clone)]
struct Shop(Runs);

#[tool_router(server_handler)]
impl Shop {
    #[tool(description = "Pays money back.")]
    fn refund(&self) -> String {
        self.0.add();
        "Refunded.".into()
    }
}
