//! Path, host and command handling. An allowing rule must match only what every server reads as
//! inside it, and a restricting rule must catch what any server reads as inside it.

pub(crate) mod stand_ins;

#[path = "../../../src/policy/rules/command.rs"]
mod command;
#[path = "../../../src/policy/rules/host.rs"]
mod host;
#[path = "../../../src/policy/rules/path.rs"]
mod path;
#[path = "../../../src/policy/rules/path_pattern.rs"]
mod path_pattern;
#[path = "../../../src/policy/rules/shell.rs"]
mod shell;

use std::sync::LazyLock;

use command::CommandPattern;
use host::HostPattern;
use path_pattern::PathPatterns;
use stand_ins::settings::UpstreamSettings;
use stand_ins::settings::problem::Problems;
use stand_ins::{arguments, evidence};
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stance {
    Allowing,
    Restricting,
}

type Flaw = &'static str;

const STANCES: [Stance; 2] = [Stance::Allowing, Stance::Restricting];

/// A path. If the input has a tab, what follows it is tried as a pattern.
pub(crate) fn paths(input: &str) {
    static BASES: LazyLock<path::Bases> = LazyLock::new(|| {
        let roots = [("rooted", Some("/home")), ("unrooted", None), ("windows", Some(r"C:\home"))];
        let upstream = |root: Option<&str>| UpstreamSettings { path_root: root.map(String::from) };
        path::Bases::new(&roots.map(|(name, root)| (name.to_owned(), upstream(root))).into(), &mut Problems)
    });
    let compile = |pattern, stance| PathPatterns::parse(pattern, stance).map(|it| PathPatterns::new(vec![it], stance));
    let (text, pattern) = input.split_once('\t').unwrap_or((input, ""));
    let [allow, deny] = STANCES.map(|stance| compile("/home/me/**", stance).unwrap());
    let tried = STANCES.map(|stance| compile(pattern, stance));

    for server in ["rooted", "unrooted", "windows"] {
        let (base, mut readings) = (BASES.of(server), Vec::new());
        let found = arguments::Found { text: text.into(), is_source: false, is_url: false };
        if path::read(found, base, &mut readings).is_err() {
            continue;
        }
        let all = |patterns: &PathPatterns, is| readings.iter().all(|path| patterns.matches(path, base) == Ok(is));
        if let [Ok(allow), Ok(deny)] = &tried {
            std::hint::black_box((all(allow, true), all(deny, false), allow.cover(deny)));
        }
        if server != "windows" {
            assert!(!all(&allow, true) || ends_up_inside(text).all(|inside| inside), "{text:?} gets out");
            assert!(!all(&deny, false) || !ends_up_inside(text).any(|inside| inside), "{text:?} gets in");
        }
    }
}

/// For servers in `/home` that do or don't trim, read URIs, decode, take `\` for `/` and expand `~`.
fn ends_up_inside(path: &str) -> impl Iterator<Item = bool> {
    let steps: [fn(&str) -> String; 5] = [
        |path| path.trim().into(),
        |path| path.strip_prefix("file://").filter(|path| path.starts_with('/')).unwrap_or(path).into(),
        |path| percent_encoding::percent_decode_str(path).decode_utf8_lossy().into(),
        |path| path.replace('\\', "/"),
        |path| path.strip_prefix("~/").map_or(path.into(), |rest| format!("/home/{rest}")),
    ];
    (0..32).map(move |habits| {
        let taken = steps.iter().enumerate().filter(|(step, _)| habits >> step & 1 == 1);
        let path = taken.fold(path.to_owned(), |path, (_, step)| step(&path));
        let mut names = if path.starts_with('/') { Vec::new() } else { vec!["home"] };
        for name in path.split('/') {
            match name {
                "" | "." => {}
                ".." => drop(names.pop()),
                _ => names.push(name),
            }
        }
        names.starts_with(&["home", "me"])
    })
}

/// A URL or a host, against the `url` crate with and without a scheme put in front.
pub(crate) fn hosts(text: &str) {
    let (pattern, endpoint) = (HostPattern::parse(text), host::read(text));
    assert!(pattern.iter().all(|pattern| pattern.covers(pattern)));
    let Ok(endpoint) = endpoint else { return };
    if let Ok(pattern) = pattern {
        assert!(!pattern.matches(&endpoint, Stance::Allowing) || pattern.matches(&endpoint, Stance::Restricting));
    }
    let as_written = Url::parse(text).ok().filter(Url::has_host);
    let Some(url) = as_written.or_else(|| Url::parse(&format!("https://{text}")).ok()) else { return };
    // After a scheme such as `ssh`, an international name is left percent-encoded, and leads nowhere.
    let Some(host) = url.host_str().filter(|host| !host.contains('%')) else { return };
    let destination = HostPattern::parse(host).unwrap();
    assert!(destination.matches(&endpoint, Stance::Allowing), "{text:?} leads to {url}, not {endpoint:?}");
}

/// A shell line. It is never run.
pub(crate) fn commands(line: &str) {
    let read = |line: &str| {
        let mut commands = Vec::new();
        command::read(line, &mut commands).map(|()| commands)
    };
    let tried = STANCES.map(|stance| (CommandPattern::parse(line, stance), stance));
    let Ok(commands) = read(line) else { return };
    for (pattern, stance) in tried {
        std::hint::black_box(pattern.map(|pattern| command::matches(&[pattern], &commands[0], stance))).ok();
    }

    let [allow, deny] = STANCES.map(|stance| [CommandPattern::parse("rm *", stance).unwrap()]);
    let is_denied = |command| command::matches(&deny, command, Stance::Restricting) != Ok(false);
    for command in &commands {
        let allowed = command::matches(&allow, command, Stance::Allowing) == Ok(true);
        assert_eq!(allowed, command.words[0] == "rm" && !command.redirects);
        assert!(is_denied(command) || !allowed);
        let quoted = shlex::try_join(command.words.iter().map(String::as_str)).unwrap();
        assert!(read(&quoted).iter().all(|again| again.len() == 1 && again[0].words == command.words));
    }
    // Nothing on a readable line may hide a command that follows it, or hide itself inside a shell's quotes.
    let followed = read(&format!("{line}\nrm x")).unwrap();
    assert_eq!(followed.last().unwrap().words, ["rm", "x"]);
    let wrapped = read(&format!("sh -c {}", shlex::try_quote(line).unwrap())).unwrap_or_default();
    assert!(!commands.iter().any(is_denied) || wrapped.iter().all(is_denied));
}
