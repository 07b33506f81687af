//! Who sends a request, and so which child gets it.

use http::HeaderValue;
use http::request::Parts;

use super::headers::SESSION_VERSIONS;
use crate::identity::{Caller, CallerId};
use crate::mcp::version;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    /// `None` with no guard in front, and for a shared child.
    pub(super) caller: Option<CallerId>,
    pub(super) scope: Scope,
}

/// A process locks into the era that it sees first, so the eras never share one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    Session(HeaderValue),
    Sessionless,
    Stateless,
    /// One of the children that all callers share. It has no version in the stateless era.
    Shared {
        lane: usize,
        version: Option<&'static str>,
    },
}

impl Key {
    pub(super) fn of(head: &Parts, scope: Scope) -> Self {
        Self { caller: head.extensions.get::<Caller>().map(Caller::id), scope }
    }

    /// The shared child for this sender. A caller keeps to one lane, where its tasks and cursors are known.
    pub(super) fn shared(&self, lanes: usize) -> Option<Self> {
        let version = match &self.scope {
            Scope::Session(id) => {
                Some(SESSION_VERSIONS.into_iter().find(|version| id.as_bytes().ends_with(version.as_bytes()))?)
            }
            Scope::Sessionless => Some(version::SESSION),
            Scope::Stateless | Scope::Shared { .. } => None,
        };
        let lane = self.caller.map_or(0, |CallerId([first, second, ..])| u16::from_le_bytes([first, second]));
        Some(Self { caller: None, scope: Scope::Shared { lane: usize::from(lane) % lanes, version } })
    }
}

/// The id ends in the version that the client asked for. A session on a shared child needs no other state.
pub(super) fn new_session_id(requested: Option<&str>) -> HeaderValue {
    let version = SESSION_VERSIONS.into_iter().find(|known| Some(*known) == requested).unwrap_or(version::SESSION);
    let id = format!("{}-{version}", hex::encode(crate::key::random::<16>()));
    HeaderValue::try_from(id).expect("hex and a date are valid in a header")
}
