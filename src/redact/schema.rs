//! What becomes of a result whose output schema a mask would break.

use crate::mcp::json::{Edits, Json};

/// Clients throw away a result that does not fit its schema, but show the text of an error.
pub(crate) fn turn_into_error(result: Json<'_>, edits: &mut Edits) {
    match (
        result.get("isError"),
        result.entries().find(|(key, _)| key.as_str().as_deref() == Some("structuredContent")),
    ) {
        (None, Some((key, value))) => edits.replace(key.span().start..value.span().end, r#""isError":true"#),
        (Some(flag), _) => {
            edits.replace(flag.span(), "true");
            edits.retain_members(result, |key| key != "structuredContent");
        }
        (None, None) => {}
    }
}
