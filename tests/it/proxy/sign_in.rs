//! The way into the console of a `serve` whose stderr is a log.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::call;
use super::guards::{Serve, first, send};
use super::servers::Remote;

const FILE: &str = "mcp-guard.key.sign-in";

#[tokio::test]
async fn the_link_is_in_a_private_file_that_no_tool_gets_and_that_goes_with_the_guard() {
    let remote = Remote::new().await;
    let mut serve = Serve::start(format!("console.listen = '127.0.0.1:0'\n{}", remote.config())).await;
    let (log, file) = (serve.logged(FILE).await, serve.home.path(FILE));
    let link = std::fs::read_to_string(&file).unwrap();
    let (url, token) = link.trim().split_once("/#token=").unwrap();
    assert!(!log.contains(token), "{log}");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(send(serve.client.http.get(format!("{url}/api/tools")).bearer_auth(token)).await.status(), 200);

    let refusal = first(send(serve.client.message(call(1, json!({ "path": file })))).await).await;
    assert_eq!(refusal["result"]["_meta"]["mcp-guard/decision"]["code"], "denied");
    assert!(remote.no_more());

    serve.ask_to_stop();
    serve.stopped().await;
    assert!(!file.exists());
}

#[tokio::test]
async fn where_the_file_cannot_be_written_the_log_names_another_way_in() {
    // Permissions don't bind root, but nobody can put a file in a folder's place.
    let (keys, remote) = (tempfile::tempdir().unwrap(), Remote::new().await);
    std::fs::create_dir(keys.path().join(FILE)).unwrap();
    let settings = format!("key_file = '{}/mcp-guard.key'\nconsole.listen = '127.0.0.1:0'", keys.path().display());
    let log = Serve::start(format!("{settings}\n{}", remote.config())).await.logged("token create --operator").await;
    assert!(!log.contains("token="), "{log}");
}
