//! PgBouncer with its default settings, in front of PostgreSQL.

use serde_json::json;
use tower_mcp_guard::{Config, Guard};
use url::Url;

use super::{Database, provided};

/// A database with its tables, by way of the pooler whose port is in this environment variable.
async fn behind(pooler: &str) -> String {
    let database = Database::on("MCP_GUARD_TEST_POSTGRES").await;
    database.migrated().await;
    let mut url = Url::parse(&database.url).unwrap();
    url.set_port(provided(pooler).parse().ok()).unwrap();
    format!("database_url = '{url}'")
}

#[tokio::test]
#[ignore = "needs PgBouncer: run .ci/databases"]
async fn session_mode_works() {
    let rig = crate::rig::Rig::new(&behind("MCP_GUARD_TEST_POOLER_SESSION").await).await;
    for rig in [&rig, &rig.another().await] {
        assert_eq!(rig.client().call("read", json!({})).await.code(), "ok");
        assert!(rig.guard.verify().await.unwrap().is_intact());
    }
}

#[tokio::test]
#[ignore = "needs PgBouncer: run .ci/databases"]
async fn transaction_mode_is_refused_by_name() {
    let (folder, config) = (tempfile::tempdir().unwrap(), behind("MCP_GUARD_TEST_POOLER_TRANSACTION").await);
    let file = folder.path().join("mcp-guard.toml");
    std::fs::write(&file, config).unwrap();
    let error = Guard::open(Config::load(file).unwrap()).await.err().unwrap();
    assert!(error.to_string().contains("PgBouncer, in transaction mode"), "{error}");
}
