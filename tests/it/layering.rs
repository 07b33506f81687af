//! The library's modules depend on each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

/// The modules that this file or folder names, outside its tests.
fn named_in(path: &Path, pattern: &Regex) -> BTreeSet<String> {
    if path.file_stem().is_some_and(|name| name == "tests") {
        return BTreeSet::new();
    }
    if let Ok(entries) = path.read_dir() {
        return entries.flat_map(|entry| named_in(&entry.unwrap().path(), pattern)).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let code = text
        .split("#[cfg(test)]\nmod tests {")
        .next()
        .unwrap()
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| pattern.captures_iter(line));
    paths.flat_map(|found| Vec::from_iter(found[1].split(['{', ',', ' ', '}']).map(String::from))).collect()
}

#[test]
fn no_module_is_in_a_cycle() {
    let pattern = Regex::new(r"crate::(\w+|\{[^}]*\})").unwrap();
    let entries = Path::new("src").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let modules =
        entries.map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), named_in(&path, &pattern)));
    let mut left: BTreeMap<_, _> = modules.collect();
    assert!(left["config"].contains("policy"));
    let is_leaf = |name: &String, left: &BTreeMap<String, BTreeSet<_>>| {
        left[name].iter().all(|used| used == name || !left.contains_key(used))
    };
    while let Some(leaf) = left.keys().find(|name| is_leaf(name, &left)).cloned() {
        left.remove(&leaf);
    }
    assert!(left.is_empty(), "these are in a cycle, or above one: {:?}", left.keys());
}
