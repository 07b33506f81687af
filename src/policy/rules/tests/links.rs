use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use super::{Evidence, Policy, outcome, with_call};

/// `project` holds links that lead out of it, and `alias` is a link to `project`.
struct Disk {
    root: PathBuf,
    _folder: TempDir,
}

impl Disk {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for path in ["project/src", "outside/inner"] {
            std::fs::create_dir_all(root.join(path)).unwrap();
        }
        for (link, target) in [
            ("alias", "project"),
            ("project/code", "src"),
            ("project/notes", "../outside/not-yet-there"),
            ("project/chain", "notes"),
            ("project/door", "../outside/inner"),
            ("project/loop", "loop"),
            ("project/own", super::OWN_FILES[1]),
        ] {
            symlink(target, root.join(link)).unwrap();
        }
        Self { root, _folder: folder }
    }

    fn at(&self, path: &str) -> String {
        self.root.join(path).display().to_string()
    }

    /// One rule, for a `command` upstream named `files` and a `url` upstream named `remote`.
    fn policy(&self, decision: &str, pattern: &str) -> Policy {
        let files = format!("[upstreams.files]\ncommand = 'files'\ncwd = '{}'", self.at("project"));
        Policy::of(decision, &format!("paths = ['{pattern}']\n{files}\n[upstreams.remote]\nurl = 'http://a.test'"))
    }

    #[track_caller]
    fn expect(&self, policy: &Policy, expected: &str, paths: &[&str]) {
        policy.expect(expected, paths.iter().map(|path| json!({ "path": self.at(path) })));
    }
}

const WAYS_OUT: &[&str] = &["project/notes", "project/chain", "project/door/new/file", "project/door/../file"];

#[test]
fn a_link_leads_neither_past_a_denial_nor_out_of_an_allowance() {
    let disk = Disk::new();
    let (deny, allow) = (disk.policy("deny", "**/outside/**"), disk.policy("allow", &disk.at("project/**")));
    disk.expect(&deny, "deny", WAYS_OUT);
    deny.expect_for("deny", "path", &["notes", "src/../door/file"]);
    disk.expect(&allow, "default", WAYS_OUT);
    disk.expect(&allow, "allow", &["project/code/main.rs", "project/new/file"]);
    assert_eq!(deny.call(None, "remote:read", &json!({ "path": disk.at("project/notes") })), "default");
}

#[test]
fn a_pattern_may_name_its_folder_through_a_link() {
    let disk = Disk::new();
    let allow = disk.policy("allow", &disk.at("alias/**"));
    disk.expect(&allow, "allow", &["alias/src/main.rs"]);
    disk.expect(&allow, "default", &["alias/notes"]);
    disk.expect(&disk.policy("deny", &disk.at("alias/src/*.rs")), "deny", &["project/src/main.rs"]);
    disk.policy("allow", "C:/app/**").expect_for("allow", "path", &["C:/app/main.rs"]);
    disk.policy("allow", "src/**").expect_for("allow", "path", &["src/main.rs"]);
}

#[test]
fn a_link_to_the_guards_own_file_and_what_cannot_be_followed_are_refused() {
    let disk = Disk::new();
    let policy = disk.policy("allow", "**");
    policy.expect(
        "own file",
        [
            json!({ "file": 7, "path": disk.at("project/own") }),
            json!({ "path": disk.at("project/loop") }),
            json!({ "paths": vec!["src"; 40_000] }),
        ],
    );
}

#[test]
fn replay_gives_the_recorded_answer_after_a_link_has_changed() {
    let disk = Disk::new();
    let (policy, args) = (disk.policy("allow", &disk.at("project/**")), json!({ "path": disk.at("project/later") }));
    let evaluate = |evidence: &mut _| {
        with_call(None, "files:read", &args, |call| outcome(policy.0.evaluate(call, evidence, None)))
    };
    let mut evidence = Evidence::default();
    assert_eq!(evaluate(&mut evidence), "allow");

    symlink("own", disk.at("project/later")).unwrap();
    assert_eq!([evaluate(&mut evidence), evaluate(&mut Evidence::default())], ["allow", "own file"]);
}
