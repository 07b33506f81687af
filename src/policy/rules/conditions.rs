//! A rule's conditions, and one call as they see it.

use std::cell::OnceCell;

use super::arguments::{self, Found};
use super::command::{self, CommandPattern};
use super::evidence::{Digest, Evidence, Inputs};
use super::expression::Expression;
use super::host::{self, Endpoint, HostPattern};
use super::links::{Disk, Disks, Follower};
use super::names::{ArgumentNames, Key, Names, Topic};
use super::path::{self, Base, Reading};
use super::path_pattern::PathPatterns;
use super::shell::Command;
use super::{Flaw, RuleCall, Stance};
use crate::settings::ArgumentConditions;
use crate::settings::problem::{KeyPath, Problems};

/// Conditions that must all hold, cheapest first.
#[derive(Debug)]
pub(crate) struct Conditions {
    all: Vec<(Digest, Condition)>,
    stance: Stance,
    /// None was left out for a mistake.
    complete: bool,
}

#[derive(Debug)]
enum Condition {
    Secrets(bool),
    Paths(Paths),
    Hosts(Vec<HostPattern>),
    Commands(Vec<CommandPattern>),
    When(Box<Expression>),
}

#[derive(Debug)]
pub(super) struct Paths {
    written: PathPatterns,
    /// Those and their real paths, if a folder in one of them was a symlink when the config was loaded.
    on_disk: Option<PathPatterns>,
}

/// Why conditions don't hold.
pub(super) enum Miss {
    Unmet(&'static str),
    Unreadable(String),
}

/// One call, with each kind of value found and normalised when a condition first asks for it.
pub(super) struct Inspection<'a> {
    pub(super) call: RuleCall<'a>,
    pub(super) base: &'a Base,
    pub(super) disk: Option<&'a Disk>,
    all_names: &'a ArgumentNames,
    names: [OnceCell<Names<'a>>; 3],
    paths: OnceCell<Result<Vec<Reading<'a>>, String>>,
    targets: OnceCell<Result<Vec<Reading<'static>>, String>>,
    hosts: OnceCell<Result<Vec<Endpoint>, String>>,
    commands: OnceCell<Result<Vec<Command>, String>>,
}

const ARGUMENTS: Inputs = Inputs { arguments: true, claims: false };

impl Conditions {
    pub(super) fn compile(
        written: &ArgumentConditions,
        stance: Stance,
        disks: &Disks,
        at: &KeyPath,
        problems: &mut Problems,
    ) -> Self {
        let known_problems = problems.0.len();
        let digest = |key, patterns| Digest::of(&(key, patterns, stance == Stance::Allowing));
        let mut all = Vec::new();
        if let Some(wanted) = written.contains_secrets {
            all.push((Digest::of(&"contains_secrets"), Condition::Secrets(wanted)));
        }
        if let Some(paths) = &written.paths {
            let patterns = Paths::compile(paths, stance, disks, at.key("paths"), problems);
            all.push((digest("paths", paths), Condition::Paths(patterns)));
        }
        if let Some(hosts) = &written.hosts {
            all.push((
                digest("hosts", hosts),
                Condition::Hosts(each(hosts, at.key("hosts"), problems, HostPattern::parse)),
            ));
        }
        if let Some(commands) = &written.commands {
            let patterns = each(commands, at.key("commands"), problems, |line| CommandPattern::parse(line, stance));
            all.push((digest("commands", commands), Condition::Commands(patterns)));
        }
        if let Some(source) = &written.when
            && let Some(expression) = problems.check(at.key("when"), Expression::compile(source))
        {
            all.push((Digest::of(&("when", source)), Condition::When(Box::new(expression))));
        }
        Self { all, stance, complete: problems.0.len() == known_problems }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn test(&self, inspection: &Inspection<'_>, evidence: &mut Evidence) -> Result<(), Miss> {
        let stance = self.stance;
        for (digest, condition) in &self.all {
            let asking_of = |topic| digest.with(inspection.names(topic).digest());
            let holds = match condition {
                Condition::Secrets(wanted) => evidence
                    .answer(*digest, ARGUMENTS, || Ok(inspection.call.contains_secrets))
                    .map(|found| found == *wanted),
                Condition::Paths(patterns) => {
                    evidence.answer(asking_of(Topic::Path).with(inspection.base.digest), ARGUMENTS, || {
                        patterns.hold(inspection, stance)
                    })
                }
                Condition::Hosts(patterns) => evidence.answer(asking_of(Topic::Host), ARGUMENTS, || {
                    stance.judge(inspection.hosts()?, |host| Ok(patterns.iter().any(|it| it.matches(host, stance))))
                }),
                Condition::Commands(patterns) => evidence.answer(asking_of(Topic::Command), ARGUMENTS, || {
                    stance.judge(inspection.commands()?, |command| command::matches(patterns, command, stance))
                }),
                Condition::When(expression) => {
                    evidence.answer(*digest, expression.inputs(), || expression.evaluate(&inspection.call))
                }
            };
            if !holds.map_err(Miss::Unreadable)? {
                return Err(Miss::Unmet(condition.unmet(stance)));
            }
        }
        Ok(())
    }

    /// Whether these hold for every call that `later` was written for.
    pub(super) fn cover(&self, later: &Self) -> bool {
        // Several values, of which only one matches, get past an allowing rule, but nobody writes a rule for those.
        let implied = |(digest, condition): &(Digest, Condition)| {
            later.all.iter().any(|(other_digest, other)| match (condition, other) {
                (Condition::Secrets(wanted), Condition::Secrets(other)) => wanted == other,
                (Condition::Paths(patterns), Condition::Paths(other)) => patterns.written.cover(&other.written),
                (Condition::Hosts(patterns), Condition::Hosts(other)) => {
                    other.iter().all(|other| patterns.iter().any(|pattern| pattern.covers(other)))
                }
                (Condition::Commands(patterns), Condition::Commands(other)) => {
                    other.iter().all(|other| patterns.iter().any(|pattern| pattern.covers(other, self.stance)))
                }
                _ => digest == other_digest,
            })
        };
        self.complete && later.complete && self.all.iter().all(implied)
    }
}

impl Paths {
    fn compile(paths: &[String], stance: Stance, disks: &Disks, at: KeyPath, problems: &mut Problems) -> Self {
        let parse = |path: &str| PathPatterns::parse(path, stance);
        let real = Vec::from_iter(paths.iter().filter_map(|path| disks.real_pattern(path)));
        let all = || paths.iter().chain(&real).filter_map(|path| parse(path).ok()).collect();
        Self {
            written: PathPatterns::new(each(paths, at, problems, parse), stance),
            on_disk: (!real.is_empty()).then(|| PathPatterns::new(all(), stance)),
        }
    }

    /// Patterns that follow no link. Those that don't parse match nothing.
    pub(super) fn fixed(paths: &[impl AsRef<str>], stance: Stance) -> Self {
        let patterns = paths.iter().filter_map(|path| PathPatterns::parse(path.as_ref(), stance).ok());
        Self { written: PathPatterns::new(patterns.collect(), stance), on_disk: None }
    }

    /// Where a path leads on the disk is one more reading of it.
    pub(super) fn hold(&self, inspection: &Inspection<'_>, stance: Stance) -> Result<bool, String> {
        let as_written = stance.judge(inspection.paths()?, |path| self.written.matches(path, inspection.base))?;
        let is_settled = as_written == (stance == Stance::Restricting);
        let Some(disk) = inspection.disk.filter(|_| !is_settled) else { return Ok(as_written) };
        let patterns = self.on_disk.as_ref().unwrap_or(&self.written);
        stance.judge(inspection.targets(disk)?, |target| patterns.matches(target, &disk.base))
    }
}

impl Condition {
    fn unmet(&self, stance: Stance) -> &'static str {
        match (self, stance) {
            (Self::Secrets(true), _) => "the arguments hold no secret",
            (Self::Secrets(false), _) => "the arguments hold a secret",
            (Self::Paths(_), Stance::Allowing) => "the call has no path, or one outside its `paths`",
            (Self::Paths(_), Stance::Restricting) => "no path is among its `paths`",
            (Self::Hosts(_), Stance::Allowing) => "the call has no host, or one outside its `hosts`",
            (Self::Hosts(_), Stance::Restricting) => "no host is among its `hosts`",
            (Self::Commands(_), Stance::Allowing) => "the call has no command, or one outside its `commands`",
            (Self::Commands(_), Stance::Restricting) => "no command is among its `commands`",
            (Self::When(_), _) => "its `when` is false",
        }
    }
}

impl<'a> Inspection<'a> {
    pub(super) fn new(
        call: RuleCall<'a>,
        all_names: &'a ArgumentNames,
        base: &'a Base,
        disk: Option<&'a Disk>,
    ) -> Self {
        let (names, paths, targets, hosts, commands) = Default::default();
        Self { call, base, disk, all_names, names, paths, targets, hosts, commands }
    }

    /// The names of this tool's arguments on a topic.
    pub(super) fn names(&self, topic: Topic) -> Names<'a> {
        *self.names[topic as usize].get_or_init(|| self.all_names.of(self.call.tool, topic))
    }

    /// What `key` is for, by a name that `[tools]` gives or else by the usual ones.
    pub(super) fn topic_of(&self, key: &str) -> Option<Topic> {
        let given = Topic::ALL.into_iter().find_map(|topic| self.names(topic).given_key(key));
        given.or_else(|| Key::usual(key)).map(|key| key.topic)
    }

    /// Stands for all the config, besides rules, that bears on this call's conditions.
    pub(super) fn settings(&self) -> Digest {
        Topic::ALL.into_iter().fold(self.base.digest, |digest, topic| digest.with(self.names(topic).digest()))
    }

    pub(super) fn paths(&self) -> Result<&[Reading<'a>], String> {
        self.values(&self.paths, Topic::Path, |found, paths| path::read(found, self.base, paths))
    }

    fn targets(&self, disk: &Disk) -> Result<&[Reading<'static>], String> {
        let mut follower = Follower::new();
        self.values(&self.targets, Topic::Path, |found, targets| follower.read(found, self.base, disk, targets))
    }

    fn hosts(&self) -> Result<&[Endpoint], String> {
        self.values(&self.hosts, Topic::Host, |found, hosts| host::read(&found.text).map(|host| hosts.push(host)))
    }

    fn commands(&self) -> Result<&[Command], String> {
        self.values(&self.commands, Topic::Command, |found, commands| command::read(&found.text, commands))
    }

    fn values<'s, T>(
        &self,
        cell: &'s OnceCell<Result<Vec<T>, String>>,
        topic: Topic,
        mut read: impl FnMut(Found<'a>, &mut Vec<T>) -> Result<(), Flaw>,
    ) -> Result<&'s [T], String> {
        let values = cell.get_or_init(|| {
            let mut values = Vec::new();
            arguments::search(self.names(topic), self.call.args, &mut |found| read(found, &mut values))?;
            Ok(values)
        });
        values.as_deref().map_err(String::clone)
    }
}

/// The patterns that parse. The others become problems.
fn each<T>(
    patterns: &[String],
    at: KeyPath,
    problems: &mut Problems,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Vec<T> {
    if patterns.is_empty() {
        problems.add(at.clone(), super::lint::EMPTY_LIST);
    }
    let parsed = patterns.iter().map(|pattern| parse(pattern));
    parsed.enumerate().filter_map(|(position, parsed)| problems.check(at.index(position), parsed)).collect()
}
