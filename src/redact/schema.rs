//! What becomes of a result whose output schema a mask would break.

use serde_json::json;

use super::Redactor;
use crate::mcp::json::{Edits, Json};
use crate::secrets::Exemptions;

const NOTICE: &str = "The call ran, so do not repeat it. It is shown as an error only because a value in its \
                      result was masked, and the mask does not fit the tool's output schema.";

impl Redactor {
    /// Clients throw away a result that does not fit its schema, but show the text of an error.
    pub(crate) fn turn_into_error(&self, result: Json<'_>, exempt: Option<&Exemptions>, edits: &mut Edits) {
        let structured = result.entries().find(|(key, _)| key.as_str().as_deref() == Some("structuredContent"));
        let Some((key, structured)) = structured else { return };
        let content = result.get("content");
        let last_item = content.and_then(|content| content.items().last());
        let text = match last_item {
            Some(_) => NOTICE.into(),
            None => format!("{NOTICE}\n{}", self.masked_json(structured, exempt.unwrap_or(&Exemptions::NONE))),
        };
        let notice = json!({ "type": "text", "text": text });

        // The members that the result lacks take the place of `structuredContent`.
        let mut added = Vec::new();
        match (content, last_item) {
            (_, Some(item)) => edits.replace(item.span().end..item.span().end, format!(",{notice}")),
            (Some(content), None) => edits.replace(content.span(), format!("[{notice}]")),
            (None, None) => added.push(format!(r#""content":[{notice}]"#)),
        }
        match result.get("isError") {
            Some(flag) => edits.replace(flag.span(), "true"),
            None => added.push(r#""isError":true"#.into()),
        }
        if added.is_empty() {
            edits.retain_members(result, |key| key != "structuredContent");
        } else {
            edits.replace(key.span().start..structured.span().end, added.join(","));
        }
    }
}
