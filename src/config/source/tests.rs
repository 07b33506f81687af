use proptest::prelude::*;

use super::*;
use crate::settings::OutputMode;
use crate::settings::problem::KeyPath;

fn env(name: &str) -> Option<String> {
    let known = [("TOKEN", "from-the-environment\r\n"), ("EMPTY", ""), ("TEN", "10"), ("HOME", "/home/me")];
    known.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
}

fn toml(text: &str) -> Result<Settings, ConfigError> {
    Source::from_text(text, Format::Toml).settings(Needs::ALL, &env)
}

fn yaml(text: &str) -> Result<Settings, ConfigError> {
    Source::from_text(text, Format::Yaml).settings(Needs::ALL, &env)
}

fn message(result: Result<Settings, ConfigError>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn an_empty_config_has_the_defaults() {
    for text in ["", "\n", "# nothing yet\n", "\u{feff}"] {
        assert_eq!(toml(text).unwrap(), yaml(text).unwrap());
        assert!(toml(text).unwrap().enabled);
    }
}

#[test]
fn an_unknown_key_is_shown_at_its_line_with_the_nearest_key() {
    let expected = "\
agents.bot.alow: unknown key; did you mean `allow`?
 --> config:3:1
  |
3 | alow = [\"***\"]
  | ^^^^";
    assert_eq!(message(toml("# é\r\n[agents.bot]\r\nalow = [\"a\"]\r\n")), expected);
    let shown = message(yaml("# é\nagents:\n  bot:\n    alow: [a]\n"));
    assert!(shown.contains("did you mean `allow`") && shown.contains("4 |     alow: [***]"), "{shown}");
}

#[test]
fn a_wrong_value_is_explained_in_plain_words() {
    for (text, expected) in [
        ("mode = \"shadwo\"", "did you mean `shadow`?"),
        ("mode = \"shadwo\"", "1 | mode = \"shadwo\""),
        ("agents.a.allow = \"x\"", "agents.a.allow: expected a list"),
        ("rate_limits.default = { limit = 0, per = \"day\" }", "limit: expected a whole number from 1"),
        ("[[agents.a]]", "agents.a: expected a table, found a list"),
        ("\n[[rules]]\nid = \"a\"", "rules[0]: `decision` is missing\n --> config:2:1"),
        ("audit.retention_days = 0", "audit.retention_days: expected a number of days"),
        ("```toml\nmode = 'shadow'\n```", "remove the ``` lines"),
        ("mode = “shadow”", "curly quotes"),
        ("server = \"${env:NAME}\"", "a variable is written"),
    ] {
        assert!(message(toml(text)).contains(expected), "{}", message(toml(text)));
    }
    assert!(message(yaml("mode: shadow\nmode: enforce\n")).contains("config:2:1"));
    assert!(message(yaml("version:\u{a0}1\nmode: shadow\n")).contains("no-break space"));
    let unquoted = message(yaml("agents:\n  a:\n    allow: [*]\n"));
    assert!(unquoted.contains("quotes"), "{unquoted}");
}

#[test]
fn a_problem_found_later_is_shown_at_its_line() {
    for (format, text) in [
        (Format::Toml, "[[rules]]\nid = \"a\"\n[[rules]]\ntools = [\"x\", \"y\"]\n"),
        (Format::Yaml, "rules:\n  - id: a\n  - id: b\n    tools: [\"x\", \"y\"]\n"),
    ] {
        let mut problems = Problems::default();
        problems.add(KeyPath::new("rules").index(1).key("tools").index(1), "no good");
        problems.add(KeyPath::new("defaults.decision"), "is missing");
        let shown = Source::from_text(text, format).report(problems).to_string();
        assert!(shown.contains("config:4:") && shown.contains("[\"x\", \"y\"]") && shown.contains(" ^^^"), "{shown}");
        assert!(shown.contains("defaults.decision: is missing"), "{shown}");
    }
}

#[test]
fn no_report_shows_a_secret() {
    let mut shown = Vec::from(
        [
            "agents.a.tokn = \"hunter2\"",
            "agents.a = \"hunter2\"",
            "agents.a.token = hunter2",
            "agents.a.token = \"hunter2",
            "agents.a.token=hunter2==",
            "agents.a.token \"hunter2\"",
            "agents.a = { token = \"hunter2\", mode = \"x\" }",
            "agents.a = { mode = \"x\", tokn = \"hunter2\" } # hunter2",
            "upstreams.a.headers = \"Bearer hunter2\"",
            "upstreams.a.args = [\n\"hunter2==\" \"b\"]",
            "database_url = \"postgres://me:hunter2@${UNSET}/db\"",
        ]
        .map(|text| message(toml(text))),
    );
    shown.extend(
        [
            "agents:\n  a:\n    token: [hunter2]",
            "agents:\n  a:\n    token: \"hunter2",
            "agents:\n  a:\n    token: hunter2: b",
            "agents:\n  a:\n    token: *hunter2",
            "agents:\n  a:\n    token: !hunter2",
            "agents:\n  a:\n    token:hunter2",
        ]
        .map(|text| message(yaml(text))),
    );
    let mut problems = Problems::default();
    problems.add(KeyPath::new("approval.notify").index(0).key("format"), "no good");
    let text = "approval.notify = [{ url = \"https://hunter2\", format = \"slack\", secret = \"hunter2\" }]";
    shown.push(Source::from_text(text, Format::Toml).report(problems).to_string());
    for shown in shown {
        assert!(!shown.contains("hunter2") && shown.contains("config:"), "{shown}");
    }
}

#[test]
fn variables_are_filled_in() {
    let settings = toml(
        r#"server = "${UNSET:-a}${EMPTY:-b}$${c}$d"
        agents.a.token = "${TOKEN}"
        approval = { wait_seconds = "${TEN}", enabled = "${UNSET:-false}" }"#,
    )
    .unwrap();
    assert_eq!(settings.server, "ab${c}$d");
    assert_eq!(settings.agents["a"].token.as_ref().unwrap().expose(), "from-the-environment");
    assert_eq!((settings.approval.wait_seconds, settings.approval.enabled), (10, false));
}

#[test]
fn a_variable_can_supply_either_kind_of_retention() {
    for (default, written) in [("7", "7"), ("forever", "'forever'")] {
        let supplied = toml(&format!("audit.retention_days = '${{NO_SUCH_VARIABLE:-{default}}}'")).unwrap();
        assert_eq!(supplied.audit, toml(&format!("audit.retention_days = {written}")).unwrap().audit);
    }
}

#[test]
fn every_unset_or_empty_variable_is_reported() {
    let shown = message(toml("server = \"${UNSET}\"\n[[rules]]\npaths = [\"${EMPTY}/**\"]"));
    assert!(shown.contains("UNSET is unset") && shown.contains("EMPTY is unset or empty"), "{shown}");
}

#[test]
fn a_command_does_without_what_it_does_not_need() {
    let source = Source::from_text(
        r#"agents.a = { token = "${UNSET}", allow = ["up:x"] }
        jwt = { issuer = "${UNSET}", audience = "b", public_key_file = "${UNSET}" }
        upstreams.up = { url = "${UNSET}", headers = { A = "${UNSET}", B = "b" }, trust_annotations = false }
        approval.notify = [{ url = "${UNSET}" }]
        serve.listen = "${UNSET}""#,
        Format::Toml,
    );
    assert_eq!(message(source.settings(Needs::ALL, &env)).matches("UNSET is unset").count(), 7);
    let settings = source.settings(Needs::POLICY, &env).unwrap();
    assert!(settings.agents["a"].token.is_none() && settings.jwt.is_some() && settings.approval.notify.is_empty());
    assert!(!settings.upstreams["up"].trust_annotations);
    let mut problems = Problems::default();
    crate::config::check::check(&settings, &mut problems);
    assert_eq!(problems.0, []);

    let rule = Source::from_text("[[rules]]\nid = 'a'\npaths = ['${UNSET}/**']\ndecision = 'allow'", Format::Toml);
    assert!(rule.settings(Needs::POLICY, &env).is_err() && rule.settings(Needs::STORE, &env).is_ok());
    let retention = Source::from_text("audit.retention_days = '${UNSET}'", Format::Toml);
    assert!(retention.settings(Needs::STORE, &env).is_err());
}

#[test]
fn yaml_is_read_as_people_mean_it() {
    let settings = yaml(
        "enabled: yes\noutput_security: {mode: off}\nagents:\n  bare:\nupstreams:\n  a: &base\n    command: x\n    \
         args: [--port, 8080, 1.10, 007, no]\n  b:\n    <<: *base\nrules:\n  - id: r\n    decision: allow\n    paths:\n",
    )
    .unwrap();
    assert_eq!(settings.output_security.mode, OutputMode::Off);
    assert!(settings.enabled && settings.agents.contains_key("bare"));
    assert_eq!(settings.upstreams["b"].args, ["--port", "8080", "1.10", "007", "no"]);
    assert_eq!(settings.rules[0].paths, Some(Vec::new()));
    assert!(message(yaml("jwt:\n")).contains("`issuer` is missing"));
}

#[test]
fn the_environment_can_switch_the_guard_off() {
    let with = |value: &'static str| {
        Source::from_text("", Format::Toml)
            .settings(Needs::ALL, &|_| Some(value.into()))
            .map(|settings| settings.enabled)
    };
    assert!(!with("False").unwrap() && with("").unwrap() && with("maybe").is_err());
}

#[test]
fn relative_paths_start_at_the_files_folder() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("100% mine?");
    std::fs::create_dir(&folder).unwrap();
    let text =
        "key_file = '~/key'\nupstreams.a = { command = './bin/a', path_root = 'work' }\nupstreams.b.command = 'npx'";
    let utf16 = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes);
    std::fs::write(folder.join("a.TOML"), Vec::from_iter(utf16)).unwrap();

    let settings = Source::read(&folder.join("a.TOML")).unwrap().settings(Needs::ALL, &env).unwrap();
    assert_eq!(
        settings.database_url.expose(),
        format!("sqlite://{}/100%25 mine%3F/mcp-guard.db", root.path().display())
    );
    assert_eq!(settings.key_file, Path::new("/home/me/key"));
    let (a, b) = (&settings.upstreams["a"], &settings.upstreams["b"]);
    assert_eq!(
        (a.command.as_deref(), a.path_root.as_deref()),
        (folder.join("bin/a").to_str(), folder.join("work").to_str())
    );
    assert_eq!((b.command.as_deref(), b.cwd.as_ref()), (Some("npx"), Some(&folder)));
}

#[test]
fn the_env_file_fills_in_what_the_environment_lacks() {
    let folder = tempfile::tempdir().unwrap();
    let text = "env_file = 'a.env'\nserver = '${NAME}${TEN}'\nupstreams.a.url = '${URL}'\nupstreams.b.url = '${UNSET}'";
    std::fs::write(folder.path().join("a.toml"), text).unwrap();
    let settings = |lines: &str, upstream| {
        std::fs::write(folder.path().join("a.env"), lines).unwrap();
        Source::read(&folder.path().join("a.toml")).unwrap().settings(Needs::POLICY.with_upstream(upstream), &env)
    };
    let lines = "\u{feff}NAME=a\r\n# note\r\nexport TEN=11\r\nURL='http://$x'\r\n";
    assert_eq!(settings(lines, "a").unwrap().server, "a10");
    assert_eq!(settings(lines, "a").unwrap().upstreams["a"].url, Some("http://$x".into()));
    assert!(message(settings(lines, "b")).contains("UNSET is unset"));
    let broken = message(settings("NAME=a\nURL=hunter2 b\n", "a"));
    assert!(broken.contains("the entry after NAME") && !broken.contains("hunter2"), "{broken}");
}

proptest! {
    #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn any_text_gives_settings_or_a_message(text in r#"(mode|agents|é|😀|[ =:\[\]{}"'\\\r\n\t.,#$*&|-]){0,16}"#) {
        for result in [toml(&text), yaml(&text)] {
            prop_assert!(result.err().is_none_or(|error| !error.to_string().is_empty()));
        }
    }
}
