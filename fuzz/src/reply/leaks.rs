//! What a client must never read, looked for with another parser and as leniently as any client would.

use serde::Deserialize;
use serde_json::Value;

/// The agent's token, which the guard masks wherever it stands.
pub(crate) const SECRET: &str = "Zq7vK2mX9pL4wR8t";
/// A tool outside the agent's scope.
const HIDDEN: &str = "hidden";

/// The guard spares what a client must send back unchanged, and media.
const SPARED_KEYS: &[&str] = &[
    "id",
    "requestState",
    "nextCursor",
    "taskId",
    "progressToken",
    "requestId",
    "elicitationId",
    "io.modelcontextprotocol/subscriptionId",
    "inputRequests",
    "blob",
];

pub(crate) fn assert_none(output: &str, lists_tools: bool) {
    for line in output.lines() {
        let mut reader = serde_json::Deserializer::from_str(line);
        reader.disable_recursion_limit();
        // A `Value` can hold neither half a surrogate pair nor every number.
        let Ok(message) = Value::deserialize(&mut reader) else { continue };
        assert!(!holds_secret(&message), "the secret reached the client: {line}");
        assert!(!(lists_tools && lists_hidden_tool(&message)), "the hidden tool reached the client: {line}");
    }
}

fn holds_secret(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(SECRET),
        Value::Array(items) => items.iter().any(holds_secret),
        Value::Object(members) => {
            let is_media = members.get("type").is_some_and(|kind| kind == "image" || kind == "audio" || kind == "blob");
            let is_spared = |key: &str| SPARED_KEYS.contains(&key) || (is_media && key == "data");
            members.iter().any(|(key, member)| key.contains(SECRET) || (!is_spared(key) && holds_secret(member)))
        }
        _ => false,
    }
}

fn lists_hidden_tool(message: &Value) -> bool {
    let lists = members(message, "result").flat_map(|result| members(result, "tools"));
    lists.filter_map(Value::as_array).flatten().flat_map(|tool| members(tool, "name")).any(|name| name == HIDDEN)
}

/// Some clients match keys whatever their case.
fn members<'a>(object: &'a Value, wanted: &'a str) -> impl Iterator<Item = &'a Value> {
    let members = object.as_object().into_iter().flatten();
    members.filter(move |(key, _)| key.to_uppercase().to_lowercase() == wanted).map(|(_, value)| value)
}
