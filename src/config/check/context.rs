//! Checks on context rules. One with a misspelt label or effect would never stop anything.

use std::collections::BTreeSet;

use super::items;
use crate::settings::problem::{KeyPath, Problems, suggestion};
use crate::settings::{ContextCondition, ContextSettings};

pub(super) fn check(context: &ContextSettings, problems: &mut Problems) {
    let from_tools = context.tools.values().flat_map(|tool| &tool.adds_on_result);
    let from_resources = context.resources.values().flat_map(|resource| &resource.adds_on_result);
    let labels = BTreeSet::from_iter(from_tools.chain(from_resources).map(String::as_str));
    let effects = BTreeSet::from_iter(context.tools.values().flat_map(|tool| &tool.effects).map(String::as_str));

    let mut ids = BTreeSet::new();
    for (at, rule) in items(KeyPath::new("context_guard.rules"), &context.rules) {
        problems.require(!rule.id.trim().is_empty(), at.key("id"), "must not be empty");
        problems.require(ids.insert(&rule.id), at.key("id"), "an earlier context rule has this id");
        let at = at.key("when");
        problems.require(
            rule.when != ContextCondition::default(),
            at.clone(),
            "give at least one of `context_has_any`, `context_has_all` and `target_has_any`",
        );
        for (key, names, known, source) in [
            ("context_has_any", &rule.when.context_has_any, &labels, "adds_on_result"),
            ("context_has_all", &rule.when.context_has_all, &labels, "adds_on_result"),
            ("target_has_any", &rule.when.target_has_any, &effects, "effects"),
        ] {
            for (at, name) in items(at.key(key), names).filter(|(_, name)| !known.contains(name.as_str())) {
                let nearest = suggestion(name, known.iter().copied());
                problems.add(at, format_args!("nothing under `context_guard` has `{name}` in its `{source}`{nearest}"));
            }
        }
    }
}
