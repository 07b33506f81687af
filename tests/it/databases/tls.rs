//! TLS to a server whose certificate, for 127.0.0.1 alone, comes from an authority that `.ci/databases` makes.

use std::process::Command;

use super::{Database, on_every_server, provided};

on_every_server!(a_url_that_asks_for_verification_gets_it);

async fn a_url_that_asks_for_verification_gets_it(database: Database) {
    let authority = |name: &str| format!("{}/{name}.pem", provided("MCP_GUARD_TEST_CERTIFICATES"));
    let (right, wrong, home) = (authority("authority"), authority("stranger"), tempfile::tempdir().unwrap());
    let migrate = |url: &str, system_roots: &str| {
        std::fs::write(home.path().join("mcp-guard.toml"), format!("database_url = '{url}'")).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_mcp-guard"));
        command.arg("migrate").current_dir(&home).env_remove("MCP_GUARD_CONFIG").env("SSL_CERT_FILE", system_roots);
        let output = command.output().unwrap();
        if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
    };
    let (modes, root) = match database.url.starts_with("mysql") {
        true => (["ssl-mode=REQUIRED", "ssl-mode=VERIFY_CA", "ssl-mode=VERIFY_IDENTITY"], "ssl-ca"),
        false => (["sslmode=require", "sslmode=verify-ca", "sslmode=verify-full"], "sslrootcert"),
    };
    let url = &database.url;
    for mode in modes.into_iter().chain([""]) {
        assert_eq!(migrate(&format!("{url}?{mode}&{root}={right}"), &wrong), Ok(()), "{mode}");
        let error = migrate(&format!("{url}?{mode}&{root}={wrong}"), &wrong).unwrap_err();
        assert!(error.contains("UnknownIssuer"), "{mode}: {error}");
        let by_another_name = url.replace("127.0.0.1", "localhost");
        let error = migrate(&format!("{by_another_name}?{mode}&{root}={right}"), &wrong).unwrap_err();
        assert!(error.contains("not valid for name"), "{mode}: {error}");
    }
    assert_eq!(migrate(&format!("{url}?{}", modes[2]), &right), Ok(()));
    assert!(migrate(&format!("{url}?{}", modes[2]), &wrong).is_err());
}
