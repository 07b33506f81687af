//! The process-wide crypto providers are the host's to choose.

use std::process::Command;

use aws_lc_rs::hmac;
use base64::prelude::*;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tower_mcp_guard::{Config, Guard};

use crate::rig::*;

const ALONE: &str = "MCP_GUARD_TEST_IS_ALONE";
const SECRET: &str = "a shared secret of thirty-two bytes or more";

/// Both libraries install a provider as soon as they are asked for the default, and it is that same request which
/// panics in a build with two. So this also shows that such a build does not panic.
#[tokio::test]
async fn a_host_can_install_its_own_after_the_guard_has_used_jwts_and_tls() {
    if std::env::var_os(ALONE).is_none() {
        let name = "providers::a_host_can_install_its_own_after_the_guard_has_used_jwts_and_tls";
        let alone = Command::new(std::env::current_exe().unwrap()).args(["--exact", name]).env(ALONE, "1").output();
        let report = String::from_utf8(alone.unwrap().stdout).unwrap();
        return assert!(report.contains(" 1 passed"), "{report}");
    }
    let jwt = "agents.app.allow = ['*']\njwt.issuer = 'i'\njwt.audience = 'a'";
    let rig = Rig::new(&format!("{jwt}\njwt.secret = '{SECRET}'")).await;
    assert_eq!(rig.client().token(&token()).call("read", json!({})).await.code(), "ok");

    let address = offer_tls_and_hang_up().await;
    let rig = Rig::new(&format!("{jwt}\njwt.jwks_url = 'https://{address}/'")).await;
    assert_eq!(rig.client().token(&token()).call("read", json!({})).await.status, 503);
    for mode in ["require", "verify-ca", "verify-full"] {
        let config = Config::from_toml(&format!("database_url = 'postgres://me@{address}/a?sslmode={mode}'"));
        assert!(Guard::open(config.unwrap()).await.is_err());
    }

    assert!(rustls::crypto::aws_lc_rs::default_provider().install_default().is_ok());
    assert!(jsonwebtoken::crypto::aws_lc::DEFAULT_PROVIDER.install_default().is_ok());
}

/// Signed by hand, since `jsonwebtoken::encode` would install a provider.
fn token() -> String {
    let parts = [json!({ "alg": "HS256" }), json!({ "iss": "i", "aud": "a", "sub": "app", "exp": 1u64 << 40 })];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()), signed.as_bytes());
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

/// Goes just far enough for a client to set up TLS. PostgreSQL's asks in eight bytes, and `S` is yes.
async fn offer_tls_and_hang_up() -> std::net::SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let _ = socket.read_u64().await;
            let _ = socket.write_all(b"S").await;
        }
    });
    address
}
