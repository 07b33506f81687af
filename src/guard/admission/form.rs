//! The form with which a client asks its user about a held call.

use std::time::Duration;

use serde_json::{Value, json};

use crate::approvals::{NewGrant, Offer, Part, PartBody, Row, parts_of};
use crate::mcp::json::Json;
use crate::text::inert;

/// The form's one field. It has no default, since some clients accept a form that needs no input by themselves.
const FIELD: &str = "answer";
/// What is approved must be shown whole, so a longer call is left to the terminal and the console.
const LONGEST_MESSAGE: usize = 64 << 10;
const LONGEST_GIST: usize = 200;
const GRANT_SECONDS: u32 = 3600;

pub(super) enum Choice {
    Once,
    Grant(NewGrant),
    No,
}

/// The parameters of `elicitation/create`. The arguments are not masked: they come from this very client.
pub(super) fn form(ticket: &Row, arguments: Option<Json<'_>>) -> Option<Value> {
    if arguments.is_some_and(|arguments| arguments.raw().len() > LONGEST_MESSAGE) {
        return None;
    }
    let message = message(ticket, &arguments.map(parts_of).unwrap_or_default());
    let more = format!("If the call is cut short here, `mcp-guard pending` shows all of ticket {}.", ticket.ticket);
    let choices = choices(ticket);
    let values = Vec::from_iter(choices.iter().map(|(value, ..)| value));
    let titles = Vec::from_iter(choices.iter().map(|(_, title, _)| inert(title)));
    let field =
        json!({ "type": "string", "title": "Your answer", "description": more, "enum": values, "enumNames": titles });
    let schema = json!({ "type": "object", "properties": { FIELD: field }, "required": [FIELD] });
    Some(json!({ "mode": "form", "message": message, "requestedSchema": schema }))
}

/// Some clients render Markdown, so all is in a fence, which no line in it can start with. Some show only three
/// lines, so those have the tool, the target and the gist.
fn message(ticket: &Row, parts: &[Part]) -> String {
    let (targets, rest) = parts.split_at(parts.partition_point(|part| matches!(part.body, PartBody::Target(_))));
    let [targets, rest] = [targets, rest].map(|parts| String::from_iter(parts.iter().map(|part| format!("{part}\n"))));
    let changes = Vec::from_iter(rest.lines().filter(|line| !line.starts_with("    ")).map(str::trim)).join(" ");
    let gist = match changes.char_indices().nth(LONGEST_GIST) {
        _ if rest.lines().count() <= 1 => String::new(),
        Some((cut, _)) => format!("in short: {}…\n", &changes[..cut]),
        None => format!("in short: {changes}\n"),
    };
    let (tool, why) = (format!("{}:{}", inert(&ticket.server), inert(&ticket.tool)), inert(&ticket.reason));
    format!("~~~ Allow this call? {tool}\n{targets}{gist}{rest}\ntool: {tool}\nheld: {why}\n~~~")
}

/// What the user chose, if the client's `result` shows that they chose something that was offered.
pub(super) fn chosen(result: Json<'_>, ticket: &Row) -> Option<Choice> {
    let value =
        result.get("content")?.get_str(FIELD).filter(|_| result.get_str("action").as_deref() == Some("accept"))?;
    choices(ticket).into_iter().find(|(offered, ..)| *offered == value).map(|(.., choice)| choice)
}

/// Each with its value in the form, and its words.
fn choices(ticket: &Row) -> Vec<(&'static str, String, Choice)> {
    let Offer { max_grant_seconds, has_paths, folders, project, server_folder, .. } = ticket.offer();
    let mut choices = vec![("once", "Yes, this once".to_owned(), Choice::Once)];
    let seconds = max_grant_seconds.min(GRANT_SECONDS);
    let length = match seconds {
        GRANT_SECONDS => "an hour".into(),
        120.. if seconds % 60 == 0 => format!("{} minutes", seconds / 60),
        _ => format!("{seconds} s"),
    };
    let mut offer = |value, other_tools: bool, paths: &[String]| {
        let grant = paths.iter().fold(NewGrant::lasting(Duration::from_secs(seconds.into())), NewGrant::path);
        let what = if other_tools { "any change".into() } else { ticket.tool.clone() };
        // A client may cut a long choice short, and the end of a path says the most.
        let brief =
            |path: &String| match server_folder.as_ref().and_then(|folder| path.strip_prefix(&format!("{folder}/"))) {
                Some("**") => "the project".into(),
                below => below.unwrap_or(path).to_owned(),
            };
        let place = if paths.is_empty() {
            format!("on {}", ticket.server)
        } else {
            format!("in {}", Vec::from_iter(paths.iter().map(brief)).join(", "))
        };
        let grant = if other_tools { grant.other_tools() } else { grant };
        choices.push((value, format!("Yes, and {what} {place} for {length}"), Choice::Grant(grant)));
    };
    if seconds > 0 && has_paths != folders.is_empty() {
        offer("tool", false, &folders);
        offer("server", true, &folders);
    }
    if let Some(project) = project.filter(|project| seconds > 0 && folders != [project.clone()]) {
        offer("project", true, &[project]);
    }
    choices.push(("no", "No".into(), Choice::No));
    choices
}
