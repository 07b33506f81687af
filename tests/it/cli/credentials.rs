//! What `init` and `doctor` do about credentials.

use serde_json::json;

use super::Project;

#[test]
fn a_new_config_holds_reads_of_credential_files() {
    let project = Project::new();
    project.write(".mcp.json", r#"{"mcpServers": {"files": {"command": "files"}}}"#);
    project.ok("init --from .mcp.json");
    project.write(".env", "A=1");
    let rule_for = |file: &str| {
        let args = json!({ "path": project.path(file) });
        let said = project.run(&format!("check --agent assistant --tool files:read_text_file --args '{args}'")).out;
        ["credential-files", "env-templates"].into_iter().find(|rule| said.contains(&format!("`{rule}` matches")))
    };
    for file in [".env", ".env.local", "api/.env.production", "tls/server.key", ".aws/credentials", ".ssh/id_ed25519"] {
        assert_eq!(rule_for(file), Some("credential-files"), "{file}");
    }
    assert_eq!([rule_for(".env.example"), rule_for("src/env.rs")], [Some("env-templates"), None]);

    #[cfg(unix)]
    for link in ["notes.txt", ".env.sample"] {
        std::os::unix::fs::symlink(".env", project.path(link)).unwrap();
        assert_eq!(rule_for(link), Some("credential-files"), "{link}");
    }
}

#[test]
fn doctor_names_a_credential_that_is_too_plain_to_mask() {
    let env = "PGPASSWORD = 'letmein', API_KEY = 'k7Qz2mXv9RtB', PGUSER = 'postgres'";
    let project = Project::with_config(&format!("upstreams.db = {{ command = 'db', env = {{ {env} }} }}"));
    let said = project.run("doctor").says("PGPASSWORD in upstreams.db.env is too plain to mask").out;
    assert!(!["letmein", "API_KEY", "PGUSER"].iter().any(|word| said.contains(word)), "{said}");
}
