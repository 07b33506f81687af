//! The limits on one definition, one list and one server's pins.

use crate::error::{Error, Result};
use crate::mcp::json::Json;
use crate::settings::IntegritySettings;
use crate::telemetry;

/// How many whole lists fit in a server's pins, which keep the tools that it no longer lists too.
const LISTS_IN_PINS: usize = 2;

/// Of some definitions.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Size {
    tools: usize,
    bytes: usize,
}

impl Size {
    /// What a definition adds to the pins, given the bytes that its tool's pin has, if there is one.
    pub(super) fn of_growth(pinned: Option<usize>, bytes: usize) -> Self {
        Self { tools: pinned.is_none().into(), bytes: bytes.saturating_sub(pinned.unwrap_or(0)) }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self { tools: self.tools + other.tools, bytes: self.bytes.saturating_add(other.bytes) }
    }

    /// Adds a page to a list, unless that takes it past a limit.
    pub(crate) fn add_page<'a>(
        &mut self,
        definitions: impl IntoIterator<Item = Json<'a>>,
        limits: &IntegritySettings,
    ) -> Result<()> {
        for bytes in definitions.into_iter().map(|definition| definition.raw().len()) {
            if bytes > limits.max_definition_bytes {
                let what = format!("One of the server's definitions has {bytes} bytes, which");
                return Err(refuse(&what, "tool_integrity.max_definition_bytes", ""));
            }
            *self = self.plus(Self { tools: 1, bytes });
        }
        self.limit_passed(1, limits).map_or(Ok(()), |limit| Err(refuse("The server's list of tools", limit, "")))
    }

    /// Pins that are past a limit which has since been lowered can still change, though not grow.
    pub(super) fn check_room_for(self, growth: Self, limits: &IntegritySettings) -> Result<()> {
        let passed = self.plus(growth).limit_passed(LISTS_IN_PINS, limits).filter(|_| growth != Self::default());
        let advice = " Try again. If that fails too, an operator can make room with `mcp-guard tools forget`.";
        passed.map_or(Ok(()), |limit| Err(refuse("All that the server has ever listed", limit, advice)))
    }

    fn limit_passed(self, lists: usize, limits: &IntegritySettings) -> Option<&'static str> {
        let tools = (self.tools > limits.max_tools.saturating_mul(lists)).then_some("tool_integrity.max_tools");
        tools.or((self.bytes > limits.max_list_bytes.saturating_mul(lists)).then_some("tool_integrity.max_list_bytes"))
    }
}

fn refuse(what: &str, limit: &'static str, advice: &str) -> Error {
    telemetry::count_overload(limit);
    Error::TooLarge(format!("{what} is more than `{limit}` allows, so the request was refused.{advice}"))
}
