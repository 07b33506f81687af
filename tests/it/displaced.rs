//! SQLite's file is deleted, or a backup is moved over it, while a guard has it open.

use std::fs;

use http::StatusCode;
use serde_json::json;
use tower_mcp_guard::NewToken;

use crate::databases::run;
use crate::rig::*;

const CONFIG: &str = "agents.ann = { token = 'token-of-ann', allow = ['*'] }";

#[tokio::test]
async fn calls_are_refused_and_then_recorded_in_the_file_that_is_there() {
    for how in ["deleted", "restored", "moved over", "log deleted"] {
        let rig = Rig::new(CONFIG).await;
        let call = async |client: Client| client.call("read", json!({})).await;
        assert_eq!(call(rig.agent("ann")).await.code(), "ok");
        rig.guard.flush().await.unwrap();
        let database = rig.database().await;
        run(&database, &format!("VACUUM INTO '{}'", rig.path("backup").display())).await;
        database.close().await.unwrap();
        let token = rig.guard.create_token(NewToken::for_agent("ann"), "eve").await.unwrap();
        assert_eq!(call(rig.client().token(&token.secret)).await.code(), "ok");
        rig.guard.flush().await.unwrap();

        let (removed, kept_calls): (&[&str], _) = match how {
            "deleted" => (&["", "-wal", "-shm"], 0),
            "restored" => (&["", "-wal", "-shm"], 1),
            "moved over" => (&[], 1),
            _ => (&["-wal"], 2),
        };
        removed.iter().for_each(|suffix| fs::remove_file(rig.path(&format!("mcp-guard.db{suffix}"))).unwrap());
        if kept_calls == 1 {
            fs::rename(rig.path("backup"), rig.path("mcp-guard.db")).unwrap();
        }
        assert_eq!((call(rig.agent("ann")).await.code(), rig.server.runs()), ("unavailable", 2), "{how}");

        rig.guard.refresh().await.unwrap();
        assert_eq!(call(rig.agent("ann")).await.code(), "ok", "{how}");
        rig.guard.flush().await.unwrap();
        let fresh = rig.another().await;
        let allowed = fresh.statuses().await.iter().filter(|status| *status == "allowed").count();
        assert_eq!((allowed, fresh.guard.verify().await.unwrap().is_intact()), (kept_calls + 1, true), "{how}");
        let is_unknown = call(rig.client().token(&token.secret)).await.status == StatusCode::UNAUTHORIZED;
        assert_eq!(is_unknown, kept_calls < 2, "{how}");
    }
}

#[tokio::test]
async fn a_file_of_another_key_is_not_served() {
    let (rig, foreign) = (Rig::new(CONFIG).await, Rig::new(CONFIG).await);
    foreign.guard.close().await.unwrap();
    fs::rename(foreign.path("mcp-guard.db"), rig.path("mcp-guard.db")).unwrap();
    assert!(rig.guard.refresh().await.unwrap_err().to_string().contains("another key"));
    assert_eq!((rig.agent("ann").call("read", json!({})).await.code(), rig.server.runs()), ("unavailable", 0));
}
