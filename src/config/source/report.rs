//! Mistakes shown at their lines. A line may hold a secret, so it shows only the parts that are
//! known not to be one.

use std::sync::LazyLock;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use regex::Regex;

use super::tree::{self, Node, Span, SyntaxError, Value};
use super::{Format, Source};
use crate::config::error::ConfigError;
use crate::settings::problem::{KeyPath, Problem, Problems, Step};
use crate::text::inert;

const MAX_REPORTED: usize = 20;

/// The keys at or below which a credential may be written.
const SECRET_KEYS: [&str; 8] = ["token", "secret", "database_url", "url", "headers", "command", "args", "env"];

/// Which values a report may show. Until all keys are known, a secret could be under a misspelt one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shown {
    AllButSecrets,
    /// The value that is at fault, unless it is a secret.
    Blamed,
    Nothing,
    /// No value either, and the key is at fault.
    Key,
}

pub(super) fn problems(source: &Source, problems: Problems, shown: Shown) -> ConfigError {
    let Ok(tree) = tree::parse(&source.text, source.format) else { return problems.into() };
    let mut reports = Vec::from_iter(problems.0.iter().take(MAX_REPORTED).map(|problem| {
        let (key, node) = tree.nearest(&problem.at);
        let is_scalar = matches!(node.value, Value::Text(_) | Value::Plain(..));
        let blamed = key.filter(|_| shown == Shown::Key || !is_scalar).unwrap_or(&node.span);
        let mut visible = Vec::new();
        find_visible(&tree, &KeyPath::default(), problem, shown, &mut visible);
        let place = (!std::ptr::eq(node, &tree)).then(|| (blamed.clone(), visible));
        (blamed.start, render(source, &problem.to_string(), place))
    }));
    reports.sort_by_key(|(position, _)| *position);
    let more = problems.0.len() - reports.len();
    let reports = reports.into_iter().map(|(_, report)| report).chain((more > 0).then(|| format!("and {more} more")));
    finish(&Vec::from_iter(reports).join("\n\n"))
}

pub(super) fn syntax(source: &Source, error: &SyntaxError) -> ConfigError {
    let line = line_at(&source.text, error.span.start);
    let above = source.text[..line.start].lines().next_back().unwrap_or_default();
    let line = &source.text[line];
    // A YAML tag may be a password that lacks its quotes.
    let message = error.message.split(" `!").next().unwrap_or_default();
    let title = format!("{message}{}", likely_cause(line, above, source.format));
    finish(&render(source, &title, Some((error.span.clone(), Vec::new()))))
}

/// The key or table header that a line starts with. It is found by its look, as the text may not parse.
fn leading_key(text: &str, line: Span) -> Option<Span> {
    static LEADING_KEY: LazyLock<Regex> = LazyLock::new(|| {
        let key = r#"(?:[\w-]+|"[^"]*")(?:\.(?:[\w-]+|"[^"]*"))*"#;
        let pattern = format!(r"^\s*(?:\[+(\w[\w.-]*)|(?:- )?({key})\s*(?:=[^=]|\s=$|:\s|:$))");
        Regex::new(&pattern).expect("the pattern is valid")
    });
    let key = LEADING_KEY.captures(&text[line.clone()])?.iter().skip(1).flatten().next()?.range();
    Some(line.start + key.start..line.start + key.end)
}

fn likely_cause(line: &str, above: &str, format: Format) -> &'static str {
    match format {
        _ if line.contains(['“', '”', '‘', '’']) => {
            "; this line has curly quotes, where straight ones are needed"
        }
        _ if line.contains('\u{a0}') => "; this line has a no-break space",
        _ if line.starts_with("```") => "; remove the ``` lines that were copied with the config",
        Format::Yaml if above.contains(":\u{a0}") => "; the line above has a no-break space after its colon",
        Format::Toml if line.contains('\\') => "; text with backslashes goes in 'single quotes'",
        Format::Toml if line.trim_start().starts_with("//") => "; comments start with #",
        Format::Yaml if line.contains('\t') => "; YAML is indented with spaces, not tabs",
        Format::Yaml if line.contains(['*', '!', '$']) => "; a value with *, ! or ${...} may need \"quotes\"",
        _ => "",
    }
}

/// Whoever prints an error puts a word of their own in front.
fn finish(report: &str) -> ConfigError {
    ConfigError(report.trim_start_matches("error: ").into())
}

fn find_visible(node: &Node, path: &KeyPath, problem: &Problem, shown: Shown, visible: &mut Vec<Span>) {
    match &node.value {
        Value::Table(entries) => {
            for entry in entries {
                visible.push(entry.key_span.clone());
                find_visible(&entry.node, &path.key(&entry.key), problem, shown, visible);
            }
        }
        Value::List(items) => {
            for (index, item) in items.iter().enumerate() {
                find_visible(item, &path.index(index), problem, shown, visible);
            }
        }
        _ => {
            let secret = path.0.iter().any(|step| matches!(step, Step::Key(key) if SECRET_KEYS.contains(&&**key)));
            if !secret && (shown == Shown::AllButSecrets || shown == Shown::Blamed && *path == problem.at) {
                visible.push(node.span.clone());
            }
        }
    }
}

fn render(source: &Source, title: &str, place: Option<(Span, Vec<Span>)>) -> String {
    let title = inert(title);
    let path = source.path().map_or("config".into(), |path| inert(&path.to_string_lossy()).into_owned());
    let mut group = Group::with_title(Level::ERROR.primary_title(&*title));
    let Some((blamed, mut visible)) = place else {
        return Renderer::plain().render(&[group.element(annotate_snippets::Origin::path(path))]);
    };
    let text = source.text.as_str();
    let line = line_at(text, blamed.start);
    visible.extend(leading_key(text, line.clone()));
    let within = |offset: usize| text.floor_char_boundary(offset.clamp(line.start, line.end));
    let (start, end) = (within(blamed.start), within(blamed.end.max(blamed.start)));
    let [before, marked, after] =
        [line.start..start, start..end, end..line.end].map(|part| masked(text, part, &visible));
    let snippet = Snippet::source(format!("{before}{marked}{after}"))
        .path(path)
        .line_start(text[..line.start].matches('\n').count() + 1)
        .annotation(AnnotationKind::Primary.span(before.len()..before.len() + marked.len()));
    group = group.element(snippet);
    Renderer::plain().render(&[group])
}

/// The line that holds `offset`, without its ending.
fn line_at(text: &str, offset: usize) -> Span {
    let offset = text.floor_char_boundary(offset.min(text.trim_end().len()));
    let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    start..start + text[start..].lines().next().map_or(0, str::len)
}

/// That part of the text, with each word outside `visible` starred out. Variables' names stay.
fn masked(text: &str, part: Span, visible: &[Span]) -> String {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?<kept>\$\{\w+|-\s)|[^\s\[\]{}"',.=:#$]+"#).expect("the pattern is valid"));
    let visible = Vec::from_iter(visible.iter().filter(|span| span.start < part.end && part.start < span.end));
    let starred = WORD.replace_all(&text[part.clone()], |found: &regex::Captures<'_>| {
        let word = found.get_match();
        let is_visible = |offset| visible.iter().any(|span| span.contains(&(part.start + offset)));
        let kept = found.name("kept").is_some() || is_visible(word.start()) && is_visible(word.end() - 1);
        if kept { word.as_str().to_owned() } else { "***".into() }
    });
    inert(&starred).into_owned()
}
