//! A running guard and its config file: cut saves, emergency edits, and confirmation.

use std::time::Duration;

use serde_json::json;
use tower_mcp_guard::{Config, Event};

use crate::rig::*;

const WHOLE: &str = "\
[agents.a]
token = 'token-of-a'
allow = ['*']
deny = ['drop']

[approval]
tools.send.requires_approval = true

[agents.b]
allow = ['*']
token = 'token-of-b'
";

async fn rig(config: &str) -> Rig {
    let rig = Rig::new(config).await;
    rig.server.set_tools(["read", "drop", "send"].map(tool));
    rig
}

fn before<'a>(text: &'a str, cut: &str) -> &'a str {
    text.split_once(cut).unwrap().0
}

impl Rig {
    /// Does something, and gives the event by which the guard has then reloaded, or has not.
    async fn reload_after(&self, action: impl FnOnce()) -> Event {
        let latest = async || {
            let events = self.guard.events(None, 100).await.unwrap();
            events.into_iter().find(|event| event.kind.starts_with("reload") && event.kind != "reload_confirmed")
        };
        let earlier = latest().await.map(|event| event.id);
        action();
        for _ in 0..3000 {
            match latest().await {
                Some(event) if Some(event.id) != earlier => return event,
                _ => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
        panic!("the guard took no notice");
    }

    pub(crate) async fn write_in_place(&self, config: &str) -> String {
        self.reload_after(|| std::fs::write(self.path("mcp-guard.toml"), config).unwrap()).await.kind
    }

    async fn outcome(&self, agent: &str, tool: &str) -> String {
        let answer = self.agent(agent).call(tool, json!({})).await;
        if answer.status == 401 { "401".into() } else { answer.code().into() }
    }
}

#[tokio::test]
async fn a_cut_save_opens_nothing_until_it_is_confirmed() {
    let rig = rig(WHOLE).await;
    for cut in [before(WHOLE, "[approval]"), &format!("# Edited.\n{}", before(WHOLE, "deny"))] {
        assert_eq!(rig.write_in_place(cut).await, "reload_unconfirmed");
        assert_eq!([rig.outcome("a", "drop").await, rig.outcome("a", "send").await], ["denied", "pending_approval"]);
        assert_eq!((rig.agent("a").tools().await, rig.server.runs()), (vec!["read".into(), "send".into()], 0));
    }
    assert!(rig.guard.reload().await.unwrap());
    assert_eq!([rig.outcome("a", "drop").await, rig.outcome("a", "send").await], ["ok", "ok"]);
    assert!(!rig.guard.reload().await.unwrap());
}

#[tokio::test]
async fn an_empty_or_invalid_file_leaves_the_policy() {
    let rig = rig(WHOLE).await;
    for text in ["", " \n# Only a comment.\n", &WHOLE.replace("deny", "dney")] {
        assert_eq!(rig.write_in_place(text).await, "reload_refused");
        assert!(rig.guard.reload().await.is_err() && Config::load(rig.path("mcp-guard.toml")).is_err());
        assert_eq!((rig.outcome("a", "drop").await, rig.server.runs()), ("denied".into(), 0));
    }
    assert!(Config::from_toml("").is_ok());
}

#[tokio::test]
async fn deleting_the_last_line_shuts_its_token_out() {
    let rig = rig(WHOLE).await;
    rig.write_in_place(before(WHOLE, "token = 'token-of-b'")).await;
    assert_eq!((rig.outcome("b", "read").await, rig.server.runs()), ("401".into(), 0));
    assert_eq!(rig.outcome("a", "read").await, "ok");
}

#[tokio::test]
async fn removing_the_last_agent_or_switching_off_needs_confirmation_even_by_rename() {
    let one = "version = 1\nagents.a = { token = 'token-of-a', allow = ['*'] }\n";
    for (open, outcome) in
        [("version = 1\n".into(), "401"), (format!("enabled = false\n{}", one.replace('*', "x")), "out_of_scope")]
    {
        let rig = rig(one).await;
        assert_eq!(rig.reload_after(|| rig.save(&open)).await.kind, "reload_unconfirmed");
        assert_eq!([rig.outcome("a", "read").await, rig.outcome("stranger", "read").await], [outcome, "401"]);
        assert!(rig.guard.denies(tower_mcp_guard::Call::new("a", "read")).await.unwrap());
        assert_eq!(rig.server.runs(), 0);
        rig.guard.reload().await.unwrap();
        assert_eq!(rig.outcome("stranger", "read").await, "ok");
    }
}

#[tokio::test]
async fn no_confirmation_opens_a_public_address_to_everyone() {
    let rig = rig(&format!("serve.listen = '0.0.0.0:1'\n{WHOLE}")).await;
    rig.write_in_place("serve.listen = '0.0.0.0:1'\n").await;
    assert!(rig.guard.reload().await.unwrap_err().to_string().contains("anyone who can reach it"));
    assert_eq!((rig.outcome("a", "read").await, rig.server.runs()), ("401".into(), 0));
}

#[tokio::test]
async fn later_saves_lose_neither_the_whole_policy_nor_an_emergency_edit() {
    let rig = rig(WHOLE).await;
    let emergency = before(WHOLE, "[approval]").replace("['drop']", "['drop', 'read']");
    let cut_again = before(&emergency, "deny");
    rig.write_in_place(&emergency).await;
    rig.write_in_place(cut_again).await;
    // As `sed -i` would edit what the cut has left.
    assert_eq!(rig.reload_after(|| rig.save(&format!("{cut_again}label = 'A'\n"))).await.kind, "reload_unconfirmed");
    assert_eq!([rig.outcome("a", "read").await, rig.outcome("a", "send").await], ["denied", "pending_approval"]);
    assert_eq!(rig.server.runs(), 0);
}

#[tokio::test]
async fn additions_and_changes_apply_at_once_and_so_does_the_rest_of_a_slow_save() {
    let rig = rig(WHOLE).await;
    assert_eq!(rig.write_in_place(before(WHOLE, "deny")).await, "reload_unconfirmed");
    let edited = format!("{}[agents.c]\ntoken = 'token-of-c'\nallow = ['read']\n", WHOLE.replace("true", "false"));
    assert_eq!(rig.write_in_place(&edited).await, "reloaded");
    assert_eq!([rig.outcome("a", "send").await, rig.outcome("c", "read").await], ["ok", "ok"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_rename_needs_no_confirmation_unless_it_mends_an_invalid_cut() {
    let rig = rig(WHOLE).await;
    let wider = WHOLE.replace("deny = ['drop']\n", "");
    assert_eq!(rig.reload_after(|| rig.save(&wider)).await.kind, "reloaded");
    assert_eq!(rig.outcome("a", "drop").await, "ok");

    assert_eq!(rig.write_in_place(before(&wider, "roval]")).await, "reload_refused");
    assert_eq!(rig.reload_after(|| rig.save(before(&wider, "[approval]"))).await.kind, "reload_unconfirmed");
    assert_eq!((rig.outcome("a", "send").await, rig.server.runs()), ("pending_approval".into(), 1));
}

#[tokio::test]
async fn leaving_shadow_mode_does_not_enforce_the_trial_policy() {
    let rig = rig("mode = 'shadow'\nagents.a = { token = 'token-of-a' }\n").await;
    rig.write_in_place("agents.a = { token = 'token-of-a', allow = ['read'] }\n").await;
    assert_eq!([rig.outcome("a", "read").await, rig.outcome("a", "drop").await], ["ok", "out_of_scope"]);
    assert_eq!(rig.server.runs(), 1);
}

#[cfg(feature = "cli")]
mod command {
    use sea_orm::ConnectionTrait;
    use serde_json::Value;

    use super::*;

    async fn run(rig: &Rig, line: &str) -> (i32, Value) {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_mcp-guard"));
        let command = command.args(line.split(' ')).args(["--json", "--config"]).arg(rig.path("mcp-guard.toml"));
        let output = command.output().await.unwrap();
        (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap_or_default())
    }

    async fn doctor_warns(rig: &Rig) -> bool {
        run(rig, "doctor").await.1.as_array().unwrap().iter().any(|finding| finding["check"] == "reload")
    }

    #[tokio::test]
    async fn reload_shows_what_widens_and_confirms_that_file_to_every_guard() {
        let rig = rig(WHOLE).await;
        let other = rig.another().await;
        rig.write_in_place(before(WHOLE, "[approval]")).await;
        assert!(doctor_warns(&rig).await);

        let (_, shown) = run(&rig, "reload --dry-run").await;
        assert_eq!((&shown["widens"], &shown["confirmed"]), (&json!(["approval is removed"]), &json!(false)));
        assert_eq!(run(&rig, "reload --digest 0123456789abcdef").await.0, 1);
        assert_eq!((other.outcome("a", "send").await, rig.server.runs()), ("pending_approval".into(), 0));

        let (code, done) =
            run(&rig, &format!("reload --by ana --digest {}", shown["file_digest"].as_str().unwrap())).await;
        assert_eq!((code, done["guards"].as_array().unwrap().len()), (0, 2), "{done}");
        assert_eq!([rig.outcome("a", "send").await, other.outcome("a", "send").await], ["ok", "ok"]);
        let events = rig.guard.events(None, 100).await.unwrap();
        assert!(events.iter().any(|event| event.kind == "reload_confirmed" && event.by.as_deref() == Some("ana")));
        assert!(!doctor_warns(&rig).await);
    }

    #[tokio::test]
    async fn a_guard_with_another_file_is_not_confirmed() {
        let rig = rig(WHOLE).await;
        rig.write_in_place(before(WHOLE, "deny")).await;
        std::fs::write(rig.path("copy.toml"), WHOLE).unwrap();
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_mcp-guard"));
        let output = command.args(["reload", "--config"]).arg(rig.path("copy.toml")).output().await.unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_eq!((rig.outcome("a", "drop").await, rig.server.runs()), ("denied".into(), 0));
    }

    #[tokio::test]
    async fn a_confirmation_can_be_neither_forged_nor_used_again() {
        let (rig, cut) = (rig(WHOLE).await, before(WHOLE, "deny"));
        let database = rig.database().await;
        let keep = "CREATE TABLE kept (text); CREATE TRIGGER keep AFTER INSERT ON mcp_guard_meta \
                    WHEN new.name LIKE '%:confirmed' BEGIN INSERT INTO kept VALUES (new.text); END";
        database.execute_unprepared(keep).await.unwrap();
        rig.write_in_place(cut).await;
        assert_eq!(run(&rig, "reload").await.0, 0);
        rig.write_in_place(WHOLE).await;

        rig.write_in_place(cut).await;
        let replay = "INSERT INTO mcp_guard_meta (name, number, text) SELECT replace(name, ':0000', ':confirmed'), number, \
                      (SELECT text FROM kept) FROM mcp_guard_meta WHERE name LIKE 'drift:%:0000'";
        assert_eq!(database.execute_unprepared(replay).await.unwrap().rows_affected(), 1);
        // The guard looks for an answer several times while this waits.
        assert_eq!(run(&rig, "reload --dry-run").await.1["guards"].as_array().unwrap().len(), 1);
        assert_eq!((rig.outcome("a", "drop").await, rig.server.runs()), ("denied".into(), 0));
    }

    #[tokio::test]
    async fn a_guard_that_has_ended_leaves_no_warning() {
        let rig = rig(WHOLE).await;
        rig.write_in_place(before(WHOLE, "deny")).await;
        rig.guard.close().await.unwrap();
        assert!(!doctor_warns(&rig).await);

        // One that was killed removes nothing. This one last wrote its report a minute ago.
        let minute_ago = std::time::SystemTime::now() - Duration::from_secs(60);
        let killed = Rig::with(WHOLE, |guard| guard.clock(move || minute_ago)).await;
        killed.write_in_place(before(WHOLE, "deny")).await;
        assert!(!doctor_warns(&killed).await);
    }
}
